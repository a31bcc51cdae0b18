"""Find out whether stock mmdet would read a run's images as training does."""

from collections import defaultdict
from itertools import islice
from pathlib import Path
from typing import Any

from mmuda.datasets.headers import UnreadableImage, read_header
from mmuda.datasets.images import read_image_folder
from mmuda.datasets.labelled import read_labelled
from mmuda.datasets.memory import remembered
from mmuda.datasets.pixels import read_differently_by_stock
from mmuda.engine.config_io import walk

_HEADERS_READ, _DECODED_PER_KIND, _NAMED = 5000, 8, 3


def unusual_images(cfg: dict[str, Any]) -> list[str]:
    """The names of a few source and target images that mmdet's own loader sees otherwise."""
    sources = (n for n in walk(cfg.get("train_dataloader")) if n.get("type") == "LabelledImages")
    roots = [(leaf["data_root"], True) for leaf in sources]
    target = cfg.get("target_dataset")
    if target and target.get("type", "ImageFolder") == "ImageFolder":
        roots.append((target["data_root"], False))
    names = []
    for root, labelled in roots:
        if Path(root).exists():  # A config can be exported far from its data.
            names += _in_data(Path(root), labelled)
    return names[:_NAMED]


@remembered
def _in_data(root: Path, labelled: bool) -> list[str]:
    records = (read_labelled(root, "train") if labelled else read_image_folder(root)).records
    kinds = defaultdict(list)  # Decoding is slow, and images of one kind fare alike.
    for record in records[:: len(records) // _HEADERS_READ + 1]:
        try:
            header = read_header(record.path)
        except UnreadableImage:
            continue
        if not header.ordinary:
            kinds[record.path.suffix, header.deep, header.orientation].append(record.path)
    suspects = (path for paths in kinds.values() for path in paths[:_DECODED_PER_KIND])
    return [path.name for path in islice(read_differently_by_stock(suspects), _NAMED)]
