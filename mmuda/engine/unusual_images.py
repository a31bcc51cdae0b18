"""Find out whether stock mmdet would read a run's images as training does."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmdet.registry import DATASETS

from mmuda.config.files import Settings, plain
from mmuda.datasets.images.headers import UnreadableImage, read_header
from mmuda.datasets.memory import remembered
from mmuda.datasets.mmdet_datasets import ImageFolder
from mmuda.datasets.pixels import is_misread_by_mmdet
from mmuda.engine.run.data import leaves
from mmuda.errors import UserError

_HEADERS_READ, _DECODED_PER_KIND, _NAMED = 5000, 16, 3


def unusual_images(cfg: Settings, stretch_contrast: bool) -> list[str]:
    """The names of a few source and target images that mmdet's own loader sees otherwise."""
    datasets = leaves(cfg.get("train_dataloader"))
    if target := cfg.get("target_dataset"):
        datasets.append({"type": "ImageFolder", **target})
    names = []
    for dataset in datasets:
        names += _in_dataset(Path(), plain(dataset) | dict(pipeline=[]), stretch_contrast)
    return names[:_NAMED]


@remembered
def _in_dataset(_: Path, config: Settings, stretch_contrast: bool) -> list[str]:
    try:
        dataset: Any = DATASETS.build(config)
    except OSError, UserError:  # A config can be exported far from its data.
        return []
    if not (stretch_contrast or isinstance(dataset, ImageFolder)):
        return []  # It is read by mmdet's own loader.
    kinds = defaultdict(list)  # Decoding is slow, and images of one kind fare alike.
    for index in range(0, len(dataset), len(dataset) // _HEADERS_READ + 1):
        path = Path(dataset.get_data_info(index).get("img_path", ""))
        with suppress(UnreadableImage):
            if not (header := read_header(path)).ordinary:
                kinds[path.suffix, header.deep, header.orientation].append(path)
    names: list[str] = []
    for paths in kinds.values():
        for path in paths[:: len(paths) // _DECODED_PER_KIND + 1]:
            with suppress(UnreadableImage):
                if len(names) < _NAMED and is_misread_by_mmdet(path, stretch_contrast):
                    names.append(path.name)
    return names
