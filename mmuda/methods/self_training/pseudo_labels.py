"""Target images with a labeller stage's pseudo-labels, as a data set."""

import json
from pathlib import Path
from typing import Any

from mmengine.registry import DATASETS

from mmuda.datasets.mmdet_datasets import StageOutputImages
from mmuda.datasets.records import Box, Collection, Record, class_name
from mmuda.errors import UserError
from mmuda.files import checksum


@DATASETS.register_module()
class ModelLabelled(StageOutputImages):
    """`data_root` holds a labeller's files. Boxes that score over `threshold` count as objects."""

    def __init__(self, threshold: float, **options: Any) -> None:
        self.threshold = threshold
        super().__init__(**options)

    def read(self) -> Collection:
        files = sorted(Path(self.data_root).glob("[0-9]*.json"))
        images = (image for file in files for image in json.loads(file.read_bytes()))
        # The target may have changed before a resume. Release 0.3.0 stored no checksum.
        records = {
            image["path"]: self._record(**image)
            for image in images
            if (now := checksum(image["path"])) is not None and image.pop("checksum", now) == now
        }
        if not records:
            raise UserError(
                f"The images that {self.data_root} has pseudo-labels for are gone, or have "
                "changed. Put them back, or start a new run in another folder."
            )
        return Collection(Path(self.data_root), list(records.values()))

    def _record(self, path: str, width: int, height: int, found: list[list[Any]]) -> Record:
        boxes = (
            Box(class_name(self.class_map.names[label]), (x1, y1, x2, y2))
            for x1, y1, x2, y2, score, label in found
            if score > self.threshold and x2 > x1 and y2 > y1
        )
        return Record(Path(path), width, height, tuple(boxes))
