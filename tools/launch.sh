#!/usr/bin/env bash
# Usage: launch.sh PROCESSES SCRIPT [ARGUMENTS...]
# One process per GPU over NCCL or, where there is no GPU, CPU processes over gloo.
set -euo pipefail
source "$(dirname "$0")/find_python.sh"

exec "$python" -m torch.distributed.run \
    --nnodes="${NNODES:-1}" \
    --node_rank="${NODE_RANK:-0}" \
    --master_addr="${MASTER_ADDR:-127.0.0.1}" \
    --master_port="${PORT:-29500}" \
    --nproc_per_node="$1" \
    "$root/tools/$2" --launcher pytorch "${@:3}"
