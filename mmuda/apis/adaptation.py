"""`mmuda adapt`: build a config from the arguments and the data, and run it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmuda.apis.runs import Options
from mmuda.autoconfig.compose import Request, compose
from mmuda.choices import DEFAULT_METHOD
from mmuda.datasets.cache import caching_datasets
from mmuda.datasets.combining import DataRoots
from mmuda.device import use_device
from mmuda.engine import StagedRunner
from mmuda.errors import UserError
from mmuda.files import StrPath

Paths = StrPath | Sequence[StrPath]


@caching_datasets()
def adapt(
    source: Paths,
    target: Paths,
    out: StrPath,
    *,
    method: str = DEFAULT_METHOD,
    detector: StrPath | None = None,
    weights: StrPath | None = None,
    val: Paths | None = None,
    classes: Sequence[str] | None = None,
    select: str = "guard",
    iters: int | None = None,
    seed: int = 0,
    resume: bool = False,
    device: str | None = None,
    cfg_options: Options = None,
) -> dict[str, Any]:
    """Train on the labelled `source`, adapt to the images in `target`, and export into `out`.

    `source`, `target` and `val` may each be several paths. `method` and `detector` are names or
    configs. `weights`, a trained checkpoint, replaces the source stage. `val` is used only to
    report AP. Returns the content of summary.json.
    """
    if select not in ("guard", "last"):
        raise UserError(f"There is no --select '{select}'. Choose guard or last.")
    use_device(device)
    request = Request(
        source=_absolute(source),
        target=_absolute(target),
        weights=str(weights) if weights else None,
        val=_absolute(val) if val else None,
        method=method,
        detector=str(detector) if detector else None,
        classes=classes,
        select=select,
        iters=iters,
        seed=seed,
        cfg_options=cfg_options or None,
    )
    cfg = compose(request) | dict(work_dir=str(Path(out)), resume=resume)
    stored = vars(request) | dict(weights=weights and os.path.abspath(weights))
    return StagedRunner(cfg, quiet=True, request=stored).train()


def _absolute(paths: Paths) -> DataRoots:
    """The distinct absolute paths, as a string if there is only one."""
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    absolute = list(dict.fromkeys(os.path.abspath(path) for path in listed))
    return absolute[0] if len(absolute) == 1 else absolute
