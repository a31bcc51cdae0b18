"""Find files with the same bytes."""

import hashlib
import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path


def exact_copies(images: Iterable[Path], among: Iterable[Path]) -> dict[Path, Path]:
    """Map each of `images` to a copy of it in `among`, reading only files of equal size."""
    digest = cache(lambda path: hashlib.sha256(path.read_bytes()).digest())
    sizes = {image: os.path.getsize(image) for image in images}
    wanted = set(sizes.values())
    others = {other: size for other in among if (size := os.path.getsize(other)) in wanted}
    shared_sizes = set(others.values())
    # Uncompressed frames all have the same size, so first compare a block from the middle.
    samples = {_sample(image, size) for image, size in sizes.items() if size in shared_sizes}
    by_digest: dict[bytes, Path] = {}
    for other, size in others.items():
        if _sample(other, size) in samples:
            by_digest.setdefault(digest(other), other)
    return {
        image: by_digest[digest(image)]
        for image, size in sizes.items()
        if by_digest and size in shared_sizes and digest(image) in by_digest
    }


def _sample(path: Path, size: int) -> int:
    with open(path, "rb") as file:
        file.seek(size // 2)
        return hash(file.read(4096))
