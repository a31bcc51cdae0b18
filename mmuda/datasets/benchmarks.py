"""The standard benchmarks as mmdet data sets."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.registry import DATASETS

from mmuda.datasets.formats.cityscapes import read_cityscapes, read_cityscapes_images
from mmuda.datasets.formats.kitti import read_kitti
from mmuda.datasets.formats.sim10k import read_sim10k
from mmuda.datasets.mmdet_datasets import ImageFolder, LabelledImages
from mmuda.datasets.records import Collection


@DATASETS.register_module()
class Cityscapes(LabelledImages):
    """`fog` lists Foggy Cityscapes' levels; None is the clear images."""

    def __init__(self, fog: Sequence[float] | None = None, **options: Any) -> None:
        self.fog = fog
        super().__init__(**options)

    def read_labels(self, path: Path, split: str) -> Collection:
        return read_cityscapes(path, split, self.fog)


@DATASETS.register_module()
class CityscapesImages(ImageFolder):
    """The train split as a target: it opens no label."""

    def __init__(self, fog: Sequence[float] | None = None, **options: Any) -> None:
        self.fog = fog
        super().__init__(**options)

    def read(self) -> Collection:
        return read_cityscapes_images(Path(self.data_root), "train", self.fog)


@DATASETS.register_module()
class SIM10k(LabelledImages):
    def __init__(self, share: float = 1.0, seed: int = 0, **options: Any) -> None:
        self.share, self.seed = share, seed
        super().__init__(**options)

    def read_labels(self, path: Path, split: str) -> Collection:
        data = read_sim10k(path, self.share, self.seed)
        return data.for_scoring() if split == "val" else data


@DATASETS.register_module()
class KITTI(LabelledImages):
    """Papers differ on vans, so `van_is_car` has no default."""

    def __init__(self, van_is_car: bool, **options: Any) -> None:
        self.van_is_car = van_is_car
        super().__init__(**options)

    def read_labels(self, path: Path, split: str) -> Collection:
        return read_kitti(path, van_is_car=self.van_is_car)
