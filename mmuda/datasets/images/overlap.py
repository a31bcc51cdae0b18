"""Find the images that are both trained on and scored, under whatever name."""

import os
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from mmuda.datasets.images.copies import exact_copies
from mmuda.datasets.images.headers import UnreadableImage
from mmuda.datasets.pixels import read_pixels

# Up to here pictures are compared too, which means decoding every one of them.
_MAX_BYTES, _MAX_IMAGES = 1 << 30, 20_000
# A side in pixels, and the largest difference there that saving again explains, of 255.
_COARSE, _COARSE_NOISE = 8, 6
_FINE, _FINE_NOISE = 64, 16


def find_overlap(scored: Sequence[Path], trained: Sequence[Path]) -> dict[Path, Path]:
    """Each scored image with a training image that has its bytes, or is it re-saved or resized."""
    found = exact_copies(scored, trained)
    rest = [image for image in scored if image not in found]
    everything = [*rest, *trained]
    if not (rest and trained) or len(everything) > _MAX_IMAGES:
        return found
    if sum(map(os.path.getsize, everything)) > _MAX_BYTES:
        return found
    known = np.stack([_coarse(_thumbnail(image)) for image in trained])
    for image in rest:
        fine = _thumbnail(image)
        if np.ptp(fine) <= _FINE_NOISE:  # Blank frames all look alike.
            continue
        gaps = np.abs(known - _coarse(fine)).max(axis=1)
        for nearest in np.argsort(gaps)[:3]:  # From afar, so do a fixed camera's.
            other = trained[nearest]
            if gaps[nearest] <= _COARSE_NOISE and _same(fine, _thumbnail(other)):
                found[image] = other
                break
    return found


def _thumbnail(image: Path) -> np.ndarray:
    """In grey, since JPEG keeps colour only roughly."""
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
