#!/usr/bin/env bash
# Submits the job to a Slurm cluster, with one task for each GPU. See docs/launching.md.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source-path=SCRIPTDIR
. "$here/common.sh"

usage="usage: $0 [--dry-run] [--gpus-per-node=[TYPE:]N] [SBATCH_FLAG ...] -- TSR_ARGUMENT ..."
dry_run='' gpus=1 flags=()
while [ $# -gt 0 ] && [ "$1" != -- ]; do
    case $1 in
        -h | --help) echo "$usage" && exit ;;
        --dry-run) dry_run=yes ;;
        --gpus-per-node=*) gpus=${1#*=} ;;
        --gpus-per-node) die "write $1=N." ;;
        *) flags+=("$1") ;;
    esac
    shift
done
[ $# -gt 1 ] || die "the job's arguments are missing. $usage"
shift
[[ ${gpus##*:} =~ ^[1-9][0-9]*$ ]] || die "--gpus-per-node takes a count, such as 4 or a100:4."
tsr=$(command -v tsr) || die "tsr is not on PATH. Activate the environment that it is installed in."

# --gres shows every task all of its node's GPUs, from which JAX picks one by the task's local id.
# The early SIGTERM leaves time for a checkpoint before the time limit.
act sbatch --job-name=tsr --nodes=1 "--ntasks-per-node=${gpus##*:}" "--gres=gpu:$gpus" --cpus-per-task=8 \
    --signal=TERM@180 --requeue --open-mode=append ${flags[@]+"${flags[@]}"} \
    "$here/slurm-job.sh" "$here" "$(absolute "$tsr")" "$@"
