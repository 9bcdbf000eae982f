# shellcheck shell=bash
# The half of tpu.sh that runs on each worker. It is sent there appended to common.sh.
# shellcheck disable=SC2317,SC2329  # The last line calls the functions by name.
set -euo pipefail
own=$HOME/.tsr-launch
python=3.14
# Named by its Python, so that a worker which an earlier release set up gets a new one.
venv=$own/venv-$python
code=$HOME/tsr-code

# A lock, unlike a process id, cannot outlive the job or a reboot.
running() { ! flock --shared --nonblock "$own/lock" true; }
require_idle() { if running; then die "a job is running on $HOSTNAME. Wait for it, or use stop."; fi; }

do_check() {
    local corpus
    require_idle
    # Over the old copy, since work directories may be inside it.
    tar -xzf "$HOME/tsr-code.tar.gz"
    bash -e "$HOME/tsr-setup.sh" || die "the setup script failed on $HOSTNAME."
    check_storage on_own_disk "$@"
    corpus=$(flag_value --config.data.source "$@")
    [ -e "$(absolute "$corpus")" ] || die "the corpus $corpus is not on $HOSTNAME. Mount or copy it with --setup."
}

do_install() {
    PATH=$PATH:$own/uv/bin
    # The image's own Python is too old for the job, so uv brings another.
    command -v uv >/dev/null || python3 -m pip install --quiet --target "$own/uv" uv
    [ -d "$venv" ] || uv venv --python "$python" "$venv"
    # From a clean copy, so that files removed since the last run are not installed.
    rm -rf "$own/build"
    mkdir "$own/build"
    cd "$own/build"
    tar -xzf "$HOME/tsr-code.tar.gz"
    uv pip install --python "$venv/bin/python" --reinstall-package tsr_jax '.[tpu,gcs]'
}

do_start() {
    local workdir
    if [ "$1" -gt 1 ]; then export TSR_DISTRIBUTED=1; fi
    shift
    exec 9>"$own/lock"
    flock --wait 1 9 || die "a job is running on $HOSTNAME."
    workdir=$(flag_value --workdir "$@")
    if [ -n "$workdir" ] && on_own_disk "$workdir"; then printf '%s\0' "$(absolute "$workdir")" >>"$own/workdirs"; fi
    rm -f "$own/pid" "$own/exit"
    # Holding none of ssh's streams lets ssh return, and the job survive it.
    setsid bash "$HOME/tsr-worker.sh" supervise "$@" </dev/null >>"$own/log" 2>&1 &
    while [ ! -s "$own/pid" ] && kill -0 $! 2>/dev/null; do sleep 0.1; done
    [ -s "$own/pid" ] || die "the job did not start on $HOSTNAME."
}

do_supervise() {
    local status=0
    say "== $(date -u +%FT%TZ) $(quote tsr "$@")"
    PYTHONUNBUFFERED=1 "$venv/bin/tsr" "$@" 9>&- &
    echo $! >"$own/pid"
    wait $! || status=$?
    echo "$status" >"$own/exit"
}

do_status() {
    if running; then
        echo "$HOSTNAME: the job is running"
    elif [ -s "$own/exit" ]; then
        echo "$HOSTNAME: the job exited with status $(cat "$own/exit")"
    else
        echo "$HOSTNAME: no job is running"
    fi
}

await_end() { flock --shared --wait 600 "$own/lock" true || die "the job on $HOSTNAME has not ended."; }

do_logs() {
    [ -f "$own/log" ] || die "no job has been started on $HOSTNAME."
    if running; then tail -n +1 -f --pid="$(cat "$own/pid")" "$own/log"; else cat "$own/log"; fi
    await_end
    do_status
    exit "$(cat "$own/exit" 2>/dev/null || echo 1)"
}

do_stop() {
    if running; then kill -TERM "$(cat "$own/pid")" || true; fi
    await_end
    do_status
}

# Lists the work directories on this disk in $own/results: those that `run` named, and any other in the home folder.
list_results() {
    local folder
    {
        cat "$own/workdirs"
        find "$HOME" -mindepth 1 -xdev \( -name '.*' -o ! -readable \) -prune -o \
            \( -name run.json -o -name results.json \) -printf '%h\0'
    } | sort -zu | while IFS= read -r -d '' folder; do
        if [ -d "$folder" ]; then printf '%s\0' "$folder"; fi
    done >"$own/results"
}

# Names, sizes and times of the results' files, to tell whether a fetched copy is still current.
inventory() {
    local folder
    list_results || exit
    while IFS= read -r -d '' folder; do find "$folder/" -type f -printf '%p %s %T@\n' || exit; done <"$own/results" |
        LC_ALL=C sort -u
}

do_pack() {
    require_idle
    inventory >"$own/packed"
    [ -s "$own/packed" ] || die "$HOSTNAME has no results on its own disk."
    # Real paths, so that a work directory reached through a link is copied and not just named.
    xargs -0 realpath -z --relative-to=/ <"$own/results" | tar -cf "$HOME/tsr-results.tar" -C / --null -T -
}

do_fetched() {
    mv "$own/packed" "$own/fetched"
    rm "$HOME/tsr-results.tar"
}

do_disposable() {
    local unfetched
    require_idle
    unfetched=$(inventory | LC_ALL=C comm -23 - "$own/fetched")
    if [ -n "$unfetched" ]; then
        die "$HOSTNAME holds the only copy of results. Use fetch. Its work directories:" \
            $'\n'"$(tr '\0' '\n' <"$own/results")"
    fi
}

mkdir -p "$own" "$code"
touch "$own/workdirs" "$own/fetched"
cd "$code"
# On one line, because the next command uploads this file again while a job is still reading it.
"do_$1" "${@:2}"; exit
