"""The translated images that a translation stage wrote, as a data set."""

import json
from pathlib import Path
from typing import Any

from mmengine.registry import DATASETS

from mmuda.datasets.formats.coco import parse_coco
from mmuda.datasets.formats.listing import read_listing
from mmuda.datasets.mmdet_datasets import StageOutputImages
from mmuda.datasets.records import Collection


@DATASETS.register_module()
class Translated(StageOutputImages):
    """`data_root` is its COCO file, of whose boxes those of `classes` are read. A sample's
    `loss_weight` is the discriminator's score of the copy, or 0 if that is negative."""

    def read(self) -> Collection:
        images = json.loads(Path(self.data_root).read_bytes())["images"]
        self.scores = {image["file_name"]: image["score"] for image in images}
        return read_listing(parse_coco(Path(self.data_root)))

    def prepare_data(self, idx: int) -> Any:
        packed = super().prepare_data(idx)
        if packed and "data_samples" in packed:  # Under a mosaic, it is packed later.
            sample = packed["data_samples"]
            sample.set_metainfo(dict(loss_weight=max(self.scores[Path(sample.img_path).name], 0)))
        return packed
