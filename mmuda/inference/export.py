"""Write a plain mmdet detector: a config and its weights."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from mmuda.checkpoint import write_checkpoint
from mmuda.config import write_config
from mmuda.distributed import say
from mmuda.errors import some_of
from mmuda.inference.spec import DetectorSpec
from mmuda.models.dss import fold_scales

CONFIG_FILE, WEIGHTS_FILE = "detector.py", "detector.pth"
LOADER_ADVICE = """\
mmdet's own loader reads some of this run's images differently from how training saw them, so
this detector loads image files with mmuda. Where mmuda is not installed, a path is an error:
pass 8-bit BGR arrays, as mmuda.datasets.pixels.read_pixels(path, stretch_contrast=...) gives
them with the stretch_contrast of detector.py."""


def export_detector(detector: DetectorSpec, state: Mapping[str, Tensor], folder: Path) -> None:
    config, unusual = detector.to_config(), detector.unusual_images
    meta = dict(dataset_meta=config["test_dataloader"]["dataset"]["metainfo"])
    state = {key: value.contiguous() for key, value in fold_scales(state).items()}
    write_checkpoint(folder / WEIGHTS_FILE, dict(state_dict=state, meta=meta))
    write_config(folder / CONFIG_FILE, config, comment=LOADER_ADVICE if unusual else "")
    if unusual:
        say(f"Note, for images such as {some_of(unusual)}:\n{LOADER_ADVICE}")
