#!/usr/bin/env bash
# Usage: launch.sh PROCESSES SCRIPT [ARGUMENTS...]
# One process per GPU over NCCL or, where there is no GPU, CPU processes over gloo.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)

# The active environment if it has mmdet, or else the one that `make install` built.
python=${PYTHON:-python}
has_mmdet='import importlib.util, sys; sys.exit(not importlib.util.find_spec("mmdet"))'
if [[ -z ${PYTHON:-} && -x $root/.venv/bin/python ]] && ! python -c "$has_mmdet" 2>/dev/null; then
    python=$root/.venv/bin/python
fi

PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH} exec "$python" -m torch.distributed.run \
    --nnodes="${NNODES:-1}" \
    --node_rank="${NODE_RANK:-0}" \
    --master_addr="${MASTER_ADDR:-127.0.0.1}" \
    --master_port="${PORT:-29500}" \
    --nproc_per_node="$1" \
    "$root/tools/$2" --launcher pytorch "${@:3}"
