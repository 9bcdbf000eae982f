#!/usr/bin/env bash
# The batch script that slurm.sh submits. Slurm runs a copy of it, so it is told where launch/ is.
set -euo pipefail
here=$1 tsr=$2
shift 2
# shellcheck source-path=SCRIPTDIR
. "$here/common.sh"

# Here and not on submission: a login node may have as its own disk what the compute nodes mount.
check_storage on_own_disk "$SLURM_JOB_NUM_NODES" '' "$@"
# Some versions of srun do not inherit --cpus-per-task from sbatch.
exec srun "--cpus-per-task=$SLURM_CPUS_PER_TASK" "$tsr" "$@"
