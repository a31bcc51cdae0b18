"""Cityscapes and Foggy Cityscapes, as they are downloaded."""

import hashlib
import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy.ndimage import find_objects

from mmuda.datasets.discovery.archives import cache_folder
from mmuda.datasets.formats.layout import expect, expect_beside
from mmuda.datasets.images.folder import stated_size
from mmuda.datasets.records import Box, Collection, Record
from mmuda.errors import UserError
from mmuda.files import write_text

CLASSES = {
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


def read_cityscapes_images(root: Path, split: str, fog: Sequence[float] | None) -> Collection:
    """The clear images, or the foggy ones at the levels in `fog`. No label is opened."""
    if fog is None:
        folder, endings = "leftImg8bit", ["leftImg8bit.png"]
    elif isinstance(fog, list | tuple) and fog and set(fog) <= set(FOG_LEVELS):
        folder = "leftImg8bit_foggy"
        endings = [f"leftImg8bit_foggy_beta_{level}.png" for level in sorted(set(fog))]
    else:
        raise UserError(f"fog={fog}: give a list of levels from {FOG_LEVELS}, or None for clear.")
    name = "Foggy Cityscapes" if fog else "Cityscapes"
    paths = [path for end in endings for path in expect(root, f"{folder}/{split}/*/*_{end}", name)]
    records = [Record(path, *stated_size(path)) for path in sorted(paths)]
    return Collection(root / folder / split, records, protocol=f"fog {list(fog)}" if fog else "")


def read_cityscapes(root: Path, split: str, fog: Sequence[float] | None) -> Collection:
    data = read_cityscapes_images(root, split, fog)
    expect(root, f"gtFine/{split}/*/*_gtFine_instanceIds.png", "Cityscapes")
    masks = [expect_beside(_mask_of(root, record.path), record.path) for record in data.records]
    boxes = _cached_boxes(sorted(set(masks)))
    data.records = [
        record._replace(boxes=tuple(Box(name, tuple(at), crowd) for name, at, crowd in boxes[mask]))
        for record, mask in zip(data.records, masks, strict=True)
    ]
    data.classes = list(CLASSES.values())
    return data


def _mask_of(root: Path, image: Path) -> Path:
    split, city, name = image.parts[-3:]
    scene = name.partition("_leftImg8bit")[0]
    return root / "gtFine" / split / city / f"{scene}_gtFine_instanceIds.png"


def _cached_boxes(masks: list[Path]) -> dict[Path, list[Any]]:
    """Decoding every mask takes minutes. The cache is the user's, as the data may be read-only."""
    stamps = [(str(mask.resolve()), mask.stat().st_mtime_ns, mask.stat().st_size) for mask in masks]
    digest = hashlib.sha256(repr(stamps).encode()).hexdigest()[:16]
    cache = cache_folder() / f"cityscapes_{digest}.json"
    if cache.exists():
        boxes = json.loads(cache.read_bytes())
    else:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            boxes = list(pool.map(_boxes_of_mask, masks))
        with suppress(OSError):
            write_text(cache, json.dumps(boxes))
    return dict(zip(masks, boxes, strict=True))


def _boxes_of_mask(path: Path) -> list[Any]:
    """A pixel is `class * 1000 + instance`, or a bare class id for a group."""
    try:
        with Image.open(path) as mask:
            regions = find_objects(np.asarray(mask))
    except OSError as error:
        raise UserError(f"{path} is damaged: {error}. Unpack it again.") from error
    boxes = []
    for value, region in enumerate(regions, 1):
        if region and (name := CLASSES.get(value // 1000 or value)):
            rows, columns = region
            boxes.append((name, (columns.start, rows.start, columns.stop, rows.stop), value < 1000))
    return boxes
