"""Cityscapes, Foggy Cityscapes, SIM10k and KITTI, read in the layouts of their downloads."""

import hashlib
import json
import os
import random
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.registry import DATASETS
from PIL import Image
from scipy.ndimage import find_objects

from mmuda.datasets.discovery.archives import cache_folder
from mmuda.datasets.formats.kitti import expand_dont_care, parse_kitti
from mmuda.datasets.formats.voc import parse_voc
from mmuda.datasets.mmdet_datasets import ImageFolder, LabelledImages
from mmuda.datasets.records import Box, Collection, Record
from mmuda.datasets.validation import usable_boxes
from mmuda.errors import UserError, some_of
from mmuda.files import write_text

CITYSCAPES_CLASSES = {
    24: "person",
    25: "rider",
    26: "car",
    27: "truck",
    28: "bus",
    31: "train",
    32: "motorcycle",
    33: "bicycle",
}
FOG_LEVELS = (0.005, 0.01, 0.02)
# These are in lower case, so that "car" matches the class of Cityscapes.
KITTI_CLASSES = ["car", "van", "truck", "pedestrian", "person_sitting", "cyclist", "tram", "misc"]


@DATASETS.register_module()
class CityscapesImages(ImageFolder):
    """The train split as an unlabelled target. `fog` lists the fog levels, or is None for clear."""

    def __init__(self, fog: Sequence[float] | None = None, **options: Any) -> None:
        self.fog = fog
        super().__init__(**options)

    def read(self) -> Collection:
        return _cityscapes_images(Path(self.data_root), "train", self.fog)


@DATASETS.register_module()
class Cityscapes(LabelledImages):
    """Boxes come from the instance masks. `fog` lists the fog levels, or is None for clear."""

    def __init__(self, fog: Sequence[float] | None = None, **options: Any) -> None:
        self.fog = fog
        super().__init__(**options)

    def read_labels(self, root: Path, split: str) -> Collection:
        data = _cityscapes_images(root, split, self.fog)
        _find(root, f"gtFine/{split}/*/*_gtFine_instanceIds.png", "Cityscapes")
        masks = []
        for image, *_ in data.records:
            name = image.name.partition("_leftImg8bit")[0] + "_gtFine_instanceIds.png"
            masks.append(_require(root / "gtFine" / split / image.parent.name / name, image))
        boxes = _cached_boxes(sorted(set(masks)))
        data.records = [
            r._replace(boxes=boxes[m]) for r, m in zip(data.records, masks, strict=True)
        ]
        data.classes = list(CITYSCAPES_CLASSES.values())
        return data


@DATASETS.register_module()
class SIM10k(LabelledImages):
    """The cars in a random fraction `share` of the images, which depends only on `seed`."""

    def __init__(self, share: float = 1.0, seed: int = 0, **options: Any) -> None:
        if not 0 < share <= 1:
            raise UserError(f"share={share}: give the fraction to use, above 0 and up to 1.")
        self.share, self.seed = share, seed
        super().__init__(**options)

    def read_labels(self, root: Path, split: str) -> Collection:
        images = _find(root, "VOC2012/JPEGImages/*.jpg", "SIM10k")
        _find(root, "VOC2012/Annotations/*.xml", "SIM10k")
        count = max(round(self.share * len(images)), 1)
        data = Collection(root / "VOC2012", [], ["car"])
        for image in sorted(random.Random(self.seed).sample(images, count)):
            labels = parse_voc(str(_require(root / f"VOC2012/Annotations/{image.stem}.xml", image)))
            labels.boxes = [box for box in labels.boxes if box.name == "car"]
            data.records.append(_record(image, usable_boxes(data, labels)))
        return data.for_scoring() if split == "val" else data


@DATASETS.register_module()
class KITTI(LabelledImages):
    """`van_is_car` has no default, because papers differ on whether vans count as cars."""

    def __init__(self, van_is_car: bool, **options: Any) -> None:
        self.van_is_car = van_is_car
        super().__init__(**options)

    def read_labels(self, root: Path, split: str) -> Collection:
        images = _find(root, "training/image_2/*.png", "KITTI")
        _find(root, "training/label_2/*.txt", "KITTI")
        protocol = "vans are cars" if self.van_is_car else "vans are not cars"
        data = Collection(root / "training", [], list(KITTI_CLASSES), protocol=protocol)
        renamed = {"van": "car"} if self.van_is_car else {}
        for image in images:
            labels = parse_kitti(str(_require(root / f"training/label_2/{image.stem}.txt", image)))
            for index, box in enumerate(labels.boxes):
                name = box.name.lower()
                labels.boxes[index] = box._replace(name=renamed.get(name, name))
            data.records.append(_record(image, usable_boxes(data, labels)))
        return expand_dont_care(data)


def _cityscapes_images(root: Path, split: str, fog: Sequence[float] | None) -> Collection:
    if fog is None:
        folder, endings = "leftImg8bit", ["leftImg8bit.png"]
    elif isinstance(fog, list | tuple) and fog and set(fog) <= set(FOG_LEVELS):
        folder = "leftImg8bit_foggy"
        endings = [f"leftImg8bit_foggy_beta_{level}.png" for level in sorted(set(fog))]
    else:
        raise UserError(f"fog={fog}: give a list of levels from {FOG_LEVELS}, or None for clear.")
    name = "Foggy Cityscapes" if fog else "Cityscapes"
    paths = [path for end in endings for path in _find(root, f"{folder}/{split}/*/*_{end}", name)]
    records = [_record(path) for path in sorted(paths)]
    return Collection(root / folder / split, records, protocol=f"fog {list(fog)}" if fog else "")


def _cached_boxes(masks: list[Path]) -> dict[Path, tuple[Box, ...]]:
    """Decoding every mask takes minutes, so keep the boxes in the user's cache folder."""
    stamps = [(str(mask.resolve()), mask.stat().st_mtime_ns, mask.stat().st_size) for mask in masks]
    digest = hashlib.sha256(repr(stamps).encode()).hexdigest()[:16]
    cache = cache_folder() / f"cityscapes_{digest}.json"
    if cache.exists():
        rows = json.loads(cache.read_bytes())
    else:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            rows = list(pool.map(_instances_in_mask, masks))
        with suppress(OSError):
            write_text(cache, json.dumps(rows))
    boxes = (tuple(Box(name, tuple(sides), crowd) for name, sides, crowd in row) for row in rows)
    return dict(zip(masks, boxes, strict=True))


def _instances_in_mask(path: Path) -> list[Any]:
    """A pixel's value is `class * 1000 + instance`, or just the class for a crowd."""
    try:
        with Image.open(path) as mask:
            regions = find_objects(np.asarray(mask))
    except OSError as error:
        raise UserError(f"{path} is damaged: {error}. Unpack it again.") from error
    boxes = []
    for value, region in enumerate(regions, 1):
        if region and (name := CITYSCAPES_CLASSES.get(value // 1000 or value)):
            rows, columns = region
            boxes.append((name, (columns.start, rows.start, columns.stop, rows.stop), value < 1000))
    return boxes


def _record(path: Path, boxes: tuple[Box, ...] = ()) -> Record:
    """Read only the image's size: these data sets are large, and have no EXIF rotation."""
    try:
        with Image.open(path) as image:
            return Record(path, *image.size, boxes)
    except OSError as error:
        raise UserError(f"{path} is not a readable image. Unpack it again.") from error


def _find(root: Path, pattern: str, data_set: str) -> list[Path]:
    """Return the files that match `pattern`, or raise an error that says what is there instead."""
    if files := sorted(path for path in root.glob(pattern) if not path.name.startswith(".")):
        return files
    found = "that folder does not exist"
    if root.is_dir():
        deepest = next(root / part for part in Path(pattern).parents if (root / part).is_dir())
        entries = sorted(entry.name + "/" * entry.is_dir() for entry in deepest.iterdir())
        found = f"{deepest} holds {some_of(entries) or 'nothing'}"
    raise UserError(
        f"{data_set} should have {pattern} in {root}, but {found}. "
        "Set data_root to the folder into which the download was unpacked."
    )


def _require(labels: Path, image: Path) -> Path:
    if not labels.is_file():
        raise UserError(f"{image} needs {labels}, which is missing. Unpack the whole download.")
    return labels
