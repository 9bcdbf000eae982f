#!/usr/bin/env bash
# Manages a TPU VM and the job on it, from your own machine. See docs/launching.md.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source-path=SCRIPTDIR
. "$here/common.sh"

usage() {
    cat <<USAGE
usage: $0 COMMAND NAME --zone=ZONE [--project=PROJECT] [--dry-run] ...

  create --accelerator-type=TYPE [--spot] [GCLOUD_FLAG ...]   create the VM
  run [--setup=SCRIPT] -- TSR_ARGUMENT ...   install this checkout and start the job on all workers
  logs [--worker=N]   follow the job's output until it ends
  status              say what each worker is doing
  stop                make the job save a checkpoint and exit
  resume              start the last job again, on a new VM if this one was preempted
  fetch --to=DIR      copy the results on the VM's own disk into a new folder
  delete [--force]    delete the VM, unless a job or unfetched results would be lost
USAGE
}

tpu() { act gcloud compute tpus tpu-vm "$@" "${where[@]}"; }
upload() { tpu scp "$@" "$name:" --worker=all; }

# on WORKERS ACTION ARGUMENT...: calls a function of worker.sh.
on() {
    local workers=$1
    shift
    tpu ssh "$name" "--worker=$workers" "--command=$(quote bash tsr-worker.sh "$@")"
}

hint() { quote "$0" "$1" "$name" "${where[@]}"; }

# Sets state (ABSENT if there is no such VM), hosts and spot. Unlike `describe`, `list` tells absence from an error.
look_up() {
    local fields='name.basename(),state,networkEndpoints.len(),schedulingConfig.spot,schedulingConfig.preemptible'
    local rows row preemptible
    rows=$(tpu list "--format=csv[no-heading]($fields)") || return
    row=$(grep "^$name," <<<"$rows") || row=$name,ABSENT,0
    if [ -n "$dry_run" ]; then
        printf '%s\n' "$rows"
        row=$(cat "$saved/seen" 2>/dev/null) || row=$name,READY,1
    elif [ -d "$saved" ] && [ "$row" != "$name,ABSENT,0" ]; then
        printf '%s\n' "$row" >"$saved/seen"
    fi
    IFS=, read -r _ state hosts spot preemptible <<<"$row"
    case $spot$preemptible in *[Tt]rue*) spot=spot ;; *) spot='' ;; esac
    # Such a VM cannot be started again, so its disk is already lost.
    if [ -n "$spot" ] && [ "$state" = TERMINATED ]; then state=PREEMPTED; fi
}

connect() {
    [ "$state" = READY ] || die "$name is $state, not READY."
    # One file, so that the VM needs nothing else to answer.
    cat "$here/common.sh" "$here/worker.sh" >"$scratch/tsr-worker.sh"
    upload "$scratch/tsr-worker.sh"
}

# Runs on every exit, since a forgotten VM is the expensive mistake.
finish() {
    rm -rf "$scratch"
    [ -z "$dry_run" ] || return 0
    if [ -n "$starting" ]; then say "The job may be running on some workers. Stop it with: $(hint stop)"; fi
    look_up || state=UNKNOWN
    case $state in
        ABSENT) say "There is no VM $name in $zone, so it is not being billed." ;;
        PREEMPTED) say "$name was preempted. Continue with: $(hint resume)" ;;
        READY) say "$name is running in $zone and being billed, job or no job, until: $(hint delete)" ;;
        *) say "$name in $zone is in state $state and may still be billed, until: $(hint delete)" ;;
    esac
}

# Words are kept NUL-separated, which no argument can contain.
save_words() { printf '%s\0' "${words[@]}" >"$1"; }
load_words() {
    local word
    words=()
    while IFS= read -r -d '' word; do words+=("$word"); done <"$1"
}

do_create() {
    local type version
    type=$(flag_value --accelerator-type ${words[@]+"${words[@]}"})
    [ -n "$type" ] || die "create needs --accelerator-type, such as --accelerator-type=v6e-8."
    if [ -z "$(flag_value --version "${words[@]}")" ]; then
        case $type in
            v6e-*) version=v2-alpha-tpuv6e ;;
            v5p-*) version=v2-alpha-tpuv5 ;;
            v5litepod-*) version=v2-alpha-tpuv5-lite ;;
            v4-*) version=tpu-ubuntu2204-base ;;
            *) die "no runtime version is known for $type. Give --version." ;;
        esac
        words+=("--version=$version")
    fi
    look_up
    if [ -z "$dry_run" ]; then
        [ "$state" = ABSENT ] || die "$name already exists."
        rm -rf "$saved"
        mkdir -p "$saved"
        save_words "$saved/create"
    fi
    tpu create "$name" "${words[@]}"
}

# What can be refused without asking the VM. It checks the other paths itself.
under_home() { case $1 in gs://* | /*) return 1 ;; esac }

pack_checkout() (
    cd "$here/.."
    git ls-files -z --cached --others --exclude-standard -- . ':!runs' ':!.venv' |
        while IFS= read -r -d '' file; do
            # Git also lists tracked files that have been removed.
            if [ -e "$file" ]; then printf './%s\0' "$file"; fi
        done |
        COPYFILE_DISABLE=1 tar -czf "$1" --null -T -
)

# launch FOLDER: runs the job in `words` with the code and setup script in FOLDER.
launch() {
    check_storage under_home "$hosts" "$spot" "${words[@]}"
    upload "$1/tsr-code.tar.gz" "$1/tsr-setup.sh"
    on all check "$hosts" "$spot" "${words[@]}"
    # Only now, so that a refused job does not replace the one that `resume` continues.
    if [ -z "$dry_run" ] && [ "$1" != "$saved" ]; then
        mkdir -p "$saved"
        cp "$1/tsr-code.tar.gz" "$1/tsr-setup.sh" "$saved"
        save_words "$saved/run"
    fi
    # Apart from `start`, so that no worker waits for one whose installation failed.
    on all install
    starting=yes
    on all start "$hosts" "${words[@]}"
    starting=''
    [ -n "$dry_run" ] || say "The job has started. Follow it with: $(hint logs)"
}

do_run() {
    [ ${#words[@]} -gt 0 ] || die "run needs the job's arguments, such as: -- --config=demo"
    cat "$setup" >"$scratch/tsr-setup.sh"
    pack_checkout "$scratch/tsr-code.tar.gz"
    look_up
    connect
    launch "$scratch"
}

do_resume() {
    [ -f "$saved/run" ] || die "this machine has no record of a job on $name. Start one with run."
    look_up
    if [ -n "$dry_run" ] && [ -n "$spot" ]; then state=PREEMPTED; fi
    # ABSENT too, because an earlier resume may have found no capacity.
    if [ "$state" = PREEMPTED ] || [ "$state" = ABSENT ]; then
        words=()
        if [ -f "$saved/create" ]; then load_words "$saved/create"; fi
        case " ${words[*]-} " in
            *' --spot '* | *' --preemptible '*) ;;
            *) die "$name was not created here as a spot VM. Create it again, then repeat the run command." ;;
        esac
        if [ "$state" = PREEMPTED ]; then tpu delete "$name" --quiet; fi
        tpu create "$name" "${words[@]}"
        look_up
        [ -z "$dry_run" ] || state=READY
    fi
    connect
    load_words "$saved/run"
    launch "$saved"
}

# ask WORKERS ACTION
ask() {
    look_up
    connect
    on "$@"
}

do_logs() { ask "$worker" logs; }
do_status() { ask all status; }
do_stop() { ask all stop; }

do_fetch() {
    [ -n "$to" ] || die "fetch needs --to=DIR."
    to=$(absolute "$to")
    [ ! -e "$to" ] || die "$to already exists."
    ask 0 pack
    # Straight into place: checkpoints may not fit in the temporary folder.
    act mkdir -p "$to"
    tpu scp "$name:tsr-results.tar" "$to" --worker=0
    act tar -xf "$to/tsr-results.tar" -C "$to"
    act rm "$to/tsr-results.tar"
    on 0 fetched
}

do_delete() {
    local refusal="$name was not deleted. To delete it and lose whatever it holds, add --force."
    look_up
    [ "$state" != ABSENT ] || die "there is nothing to delete."
    if [ -z "$force" ] && [ "$state" != PREEMPTED ]; then
        [ "$state" = READY ] || die "the disk of a VM that is $state cannot be checked for results. $refusal"
        { connect && on all disposable; } || die "$refusal"
    fi
    tpu delete "$name" --quiet
    [ -n "$dry_run" ] || rm -rf "$saved"
}

case ${1:-} in
    create | run | logs | status | stop | resume | fetch | delete) command=$1 name=${2:-} ;;
    -h | --help) usage && exit ;;
    *) usage >&2 && exit 1 ;;
esac
case $name in -h | --help) usage && exit ;; esac
[[ $name =~ ^[a-z][a-z0-9-]*$ ]] || die "$command needs the name of one VM: lower-case letters, digits and hyphens."
shift 2

zone=${CLOUDSDK_COMPUTE_ZONE:-} project=${CLOUDSDK_CORE_PROJECT:-}
dry_run='' force='' starting='' to='' setup=/dev/null worker=0 words=()
while [ $# -gt 0 ]; do
    case $command:$1 in
        "$command":-h | "$command":--help) usage && exit ;;
        "$command":--dry-run) dry_run=yes ;;
        "$command":--zone=*) zone=${1#*=} ;;
        "$command":--project=*) project=${1#*=} ;;
        "$command":--zone | "$command":--project) die "write $1=VALUE." ;;
        run:--setup=*) setup=$(absolute "${1#*=}") ;;
        run:--) shift && words=("$@") && break ;;
        logs:--worker=*) worker=${1#*=} ;;
        fetch:--to=*) to=${1#*=} ;;
        delete:--force) force=yes ;;
        create:*) words+=("$1") ;;
        *) die "$command does not take $1. See $0 --help." ;;
    esac
    shift
done
[[ $zone =~ ^[a-z0-9-]+$ ]] || die "give a zone as --zone=ZONE, or set CLOUDSDK_COMPUTE_ZONE."
[[ $project =~ ^([a-z][a-z0-9.:-]*|[0-9]*)$ ]] || die "$project is not a project id."
where=("--zone=$zone" ${project:+"--project=$project"})
saved=${XDG_STATE_HOME:-$HOME/.local/state}/tsr_jax/tpu/${project:-default}/$zone/$name

scratch=$(mktemp -d)
trap finish EXIT
trap 'exit 130' INT
trap 'exit 143' TERM
"do_$command"
