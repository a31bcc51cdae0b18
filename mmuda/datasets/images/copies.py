"""Find files with the same bytes."""

import hashlib
import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path


def exact_copies(images: Iterable[Path], among: Iterable[Path]) -> dict[Path, Path]:
    """Each of `images` with a copy of it in `among`. Only files of equal length are read."""
    digest = cache(_digest)
    sizes = {image: os.path.getsize(image) for image in images}
    wanted = set(sizes.values())
    others = {other: size for other in among if (size := os.path.getsize(other)) in wanted}
    met = set(others.values())
    # Uncompressed frames all have one length, so a sample from the middle is compared first.
    samples = {_sample(image, size) for image, size in sizes.items() if size in met}
    twins: dict[bytes, Path] = {}
    for other, size in others.items():
        if _sample(other, size) in samples:
            twins.setdefault(digest(other), other)
    return {
        image: twins[digest(image)]
        for image, size in sizes.items()
        if twins and size in met and digest(image) in twins
    }


def _sample(path: Path, size: int) -> int:
    with open(path, "rb") as file:
        file.seek(size // 2)
        return hash(file.read(4096))


def _digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()
