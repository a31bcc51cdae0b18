#!/usr/bin/env bash
# One task per GPU. The job may be requeued: it continues in WORK_DIR, and saves on SIGTERM.
set -euo pipefail
usage="usage: [GPUS=8] slurm_train.sh PARTITION JOB_NAME CONFIG WORK_DIR [options of tools/train.py]"
source "$(dirname "$0")/find_python.sh"
gpus=${GPUS:-8}
per_node=${GPUS_PER_NODE:-$((gpus < 8 ? gpus : 8))}

# shellcheck disable=SC2086 # SRUN_ARGS holds several words.
exec srun --partition="${1:?$usage}" --job-name="${2:?$usage}" \
    --gres="gpu:$per_node" --ntasks="$gpus" --ntasks-per-node="$per_node" \
    --cpus-per-task="${CPUS_PER_TASK:-5}" --kill-on-bad-exit=1 ${SRUN_ARGS:-} \
    "$python" -u "$root/tools/train.py" "${3:?$usage}" --work-dir "${4:?$usage}" \
    --resume --launcher slurm "${@:5}"
