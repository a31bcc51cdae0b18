"""Find validation images that are also training images, even under another name."""

import os
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from mmuda.datasets.images.copies import exact_copies
from mmuda.datasets.images.headers import UnreadableImage
from mmuda.datasets.pixels import read_pixels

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
    if not (rest and trained) or len(everything) > _MAX_IMAGES:
        return found
    if sum(map(os.path.getsize, everything)) > _MAX_BYTES:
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
