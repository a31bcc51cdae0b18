"""Find validation images that are also training images, even under another name."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

lazy import cv2
lazy import numpy as np

from mmuda.datasets.images.headers import UnreadableImage
lazy from mmuda.datasets.pixels import read_pixels

# Comparing pixels means decoding every image, so larger sets are compared by their bytes only.
_MAX_BYTES, _MAX_IMAGES = 1 << 30, 20_000
# Two thumbnail sizes, each with the most grey levels by which re-saving changes a pixel.
_COARSE, _COARSE_NOISE = 8, 6
_FINE, _FINE_NOISE = 64, 16


def find_overlap(scored: Sequence[Path], trained: Sequence[Path]) -> dict[Path, Path]:
    """Map each scored image to an identical, re-saved or resized copy among the training images."""
    found = exact_copies(scored, trained)
    rest = [image for image in scored if image not in found]
    everything = [*rest, *trained]
    too_large = len(everything) > _MAX_IMAGES or sum(map(os.path.getsize, everything)) > _MAX_BYTES
    if too_large or not (rest and trained):
        return found
    trained_coarse = np.stack([_coarse(_thumbnail(image)) for image in trained])
    for image in rest:
        fine = _thumbnail(image)
        if np.ptp(fine) <= _FINE_NOISE:  # Blank frames all look alike.
            continue
        distances = np.abs(trained_coarse - _coarse(fine)).max(axis=1)
        # A fixed camera's frames also match at the coarse size, so confirm at the fine size.
        for nearest in np.argsort(distances)[:3]:
            other = trained[nearest]
            if distances[nearest] <= _COARSE_NOISE and _same(fine, _thumbnail(other)):
                found[image] = other
                break
    return found


def exact_copies(images: Sequence[Path], among: Sequence[Path]) -> dict[Path, Path]:
    """Map each of `images` to the first file in `among` that has the same bytes."""
    # Each key is slower to compute than the last, and is needed only for the files that remain.
    for key in (os.path.getsize, _middle_block, _digest):
        keys = {path: key(path) for path in {*images, *among}}
        first = {keys[path]: path for path in reversed(among)}
        images = [path for path in images if keys[path] in first]
        matched = {keys[path] for path in images}
        among = [path for path in among if keys[path] in matched]
    return {path: first[keys[path]] for path in images}


def _middle_block(path: Path) -> int:
    with open(path, "rb") as file:
        file.seek(os.path.getsize(path) // 2)
        return hash(file.read(4096))


def _digest(path: Path) -> int:
    return int.from_bytes(hashlib.sha256(path.read_bytes()).digest())


def _thumbnail(image: Path) -> np.ndarray:
    """The thumbnail is grey, because JPEG stores colour only approximately."""
    try:
        grey = cv2.cvtColor(read_pixels(image), cv2.COLOR_BGR2GRAY)
    except UnreadableImage:
        return np.zeros((_FINE, _FINE), np.uint8)
    return cv2.resize(grey, (_FINE, _FINE), interpolation=cv2.INTER_AREA)


def _coarse(fine: np.ndarray) -> np.ndarray:
    small = cv2.resize(fine, (_COARSE, _COARSE), interpolation=cv2.INTER_AREA)
    return small.astype(np.int16).ravel()


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    difference = first.astype(np.float32) - second
    return bool(np.abs(cv2.blur(difference, (2, 2))).max() <= _FINE_NOISE)
