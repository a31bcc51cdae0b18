# Sets `root` and `python`: the active environment if it has mmdet, or else `make install`'s.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
python=${PYTHON:-python}
has_mmdet='import importlib.util, sys; sys.exit(not importlib.util.find_spec("mmdet"))'
if [[ -z ${PYTHON:-} && -x $root/.venv/bin/python ]] && ! python -c "$has_mmdet" 2>/dev/null; then
    python=$root/.venv/bin/python
fi
export PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH}
