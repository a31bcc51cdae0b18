"""Target images with the boxes that a labeller stage found in them."""

import json
from pathlib import Path
from typing import Any

from mmengine.registry import DATASETS

from mmuda.datasets.mmdet_datasets import RunsOwnImages
from mmuda.datasets.records import Box, Collection, Record, class_name


@DATASETS.register_module()
class ModelLabelled(RunsOwnImages):
    """`data_root` holds a labeller's files. Boxes that score over `threshold` count as objects."""

    def __init__(self, threshold: float, **options: Any) -> None:
        self.threshold = threshold
        super().__init__(**options)

    def read(self) -> Collection:
        files = sorted(Path(self.data_root).glob("[0-9]*.json"))
        images = (image for file in files for image in json.loads(file.read_bytes()))
        return Collection(Path(self.data_root), [self._record(**image) for image in images])

    def _record(self, path: str, width: int, height: int, found: list[list[Any]]) -> Record:
        boxes = (
            Box(class_name(self.class_map.names[label]), (x1, y1, x2, y2))
            for x1, y1, x2, y2, score, label in found
            if score > self.threshold and x2 > x1 and y2 > y1
        )
        return Record(Path(path), width, height, tuple(boxes))
