"""Tell the masks, previews and thumbnails in a folder from the images that they were made from.

A word such as `mask` in a path is only a hint, since `masks/` may hold photos of face masks. The
files with a hint are therefore also compared with the other images, by name and by their pixels.
"""

import os
import re
from collections.abc import Callable, Sequence
from functools import cache
from itertools import takewhile

lazy import cv2
lazy import numpy as np

from mmuda.datasets.discovery.tree import folder_of, group_by, is_image
from mmuda.datasets.images.headers import UnreadableImage
lazy from mmuda.datasets.pixels import read_pixels

# Files with these hints are derived if they are named after other images.
_COPY = re.compile(r"thumb(nail)?s?|previews?|overlays?|visuali[sz](ations?|ed)|viz|annotated")
# The same holds for these, unless the name has more words, as `depth_10m` does.
_DEPTH = re.compile(r"depths?|disparity")
# Files with these hints are derived if they look like masks. `vis` may also mean visible light.
_MASK = re.compile(
    r"masks?|mattes?|trimaps?|alphas?|seg(s|m|maps?|masks?|ments?|mentations?)?|semantics?"
    r"|instances?|panoptic|label(s|maps?|ids)?|ann(s|otations?)?|gts?|(ground)?truths?|vis"
)
_HINT = re.compile("|".join(each.pattern for each in (_COPY, _DEPTH, _MASK)))
_GENERIC_WORD = re.compile(r"im(g|age)s?|rgb|maps?")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W_A-Za-z]+")
_COMPARED_FILES, _SIDE = 5, 64
_MAX_MASK_COLOURS = 24

Hints = tuple[str, ...]  # a path's folder names that have a hint, then the hints in its file name


def find_derived(root: str, paths: Sequence[str]) -> set[str]:
    """Return the derived images among `paths`. Only hints below `root` are considered."""
    folder_hints = cache(lambda folder: tuple(filter(_hint_words, folder.split(os.sep))))

    def hints_of(path: str) -> Hints:
        return folder_hints(folder_of(path)[len(root) :]) + _hint_words(os.path.basename(path))

    groups = group_by(paths, hints_of)
    fewest = min(map(len, groups))  # The files with the fewest hints are taken as the originals.
    suspects = {hints: group for hints, group in groups.items() if len(hints) > fewest}
    if not suspects:
        return set()
    others = (path for hints in groups if hints not in suspects for path in groups[hints])
    originals = {_base_names(path)[0]: path for path in others}
    derived = (group for hints, group in suspects.items() if _is_derived(group, hints, originals))
    return set().union(*derived)


def _is_derived(group: list[str], hints: Hints, originals: dict[str, str]) -> bool:
    matches = (
        (path, next(filter(None, map(originals.get, _base_names(path))), "")) for path in group
    )
    pairs = [(path, original) for path, original in matches if original]
    if 2 * len(pairs) >= len(group):
        words = [word for hint in hints for word in _hint_words(hint)]
        if any(map(_COPY.fullmatch, words)):
            return True
        if any(_DEPTH.search(hint.lower()) and not _base_names(hint)[0] for hint in hints):
            return True
        if "vis" in words and _mostly(_is_drawn_on, pairs):
            return True
    any_original = next(iter(originals.values()))
    return _mostly(_is_mask, pairs or [(path, any_original) for path in group])


def _hint_words(name: str) -> Hints:
    if not _HINT.search(name.lower()):  # This quick test rules out most names.
        return ()
    return tuple(filter(_HINT.fullmatch, map(str.lower, _WORD.findall(name))))


def _base_names(path: str) -> tuple[str, str]:
    """A file's name without its hints, and up to its first hint: `a 2` and `a` for a_mask_2.png."""
    name = path.rpartition(os.sep)[2]
    while is_image(name):
        name = name.rpartition(".")[0]
    words = [
        word for word in map(str.lower, _WORD.findall(name)) if not _GENERIC_WORD.fullmatch(word)
    ]
    return (
        " ".join(word for word in words if not _HINT.fullmatch(word)),
        " ".join(takewhile(lambda word: not _HINT.fullmatch(word), words)),
    )


def _mostly(test: Callable[[np.ndarray, np.ndarray], bool], pairs: list[tuple[str, str]]) -> bool:
    """Whether most pairs in a small sample pass the test, which then stands for the group."""
    votes = []
    for pair in pairs[:: len(pairs) // _COMPARED_FILES + 1]:
        try:
            votes.append(test(*map(_shrunk, pair)))
        except UnreadableImage:
            continue
    return 2 * sum(votes) > len(votes)


def _shrunk(path: str) -> np.ndarray:
    return cv2.resize(read_pixels(path), (_SIDE, _SIDE), interpolation=cv2.INTER_NEAREST)


def _is_mask(pixels: np.ndarray, original: np.ndarray) -> bool:
    colours = _main_colours(pixels)
    plainer = 3 * colours <= _main_colours(original) or _is_grey(pixels) > _is_grey(original)
    return colours <= _MAX_MASK_COLOURS and plainer


def _is_drawn_on(pixels: np.ndarray, original: np.ndarray) -> bool:
    return bool(np.median(cv2.absdiff(pixels, original)) <= 4)


def _main_colours(pixels: np.ndarray) -> int:
    """Count the colours that cover 90% of the image, which leaves out a JPEG's edge artefacts."""
    _, counts = np.unique(pixels.reshape(-1, 3), axis=0, return_counts=True)
    return int(np.searchsorted(np.sort(counts)[::-1].cumsum(), 0.9 * _SIDE**2)) + 1


def _is_grey(pixels: np.ndarray) -> bool:
    return bool((pixels == pixels[..., :1]).all())
