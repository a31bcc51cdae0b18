"""Any labelled data set, whatever its format."""

from pathlib import Path

from mmuda.datasets.coco import read_coco
from mmuda.datasets.memory import remembered
from mmuda.datasets.records import Collection


@remembered
def read_labelled(path: Path, split: str) -> Collection:
    """The images and boxes of `split`: "train" or "val"."""
    return read_coco(path, split)
