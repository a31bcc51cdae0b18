"""Find classes that a flip turns into each other, such as left and right arrows.

Each object is classified by its nearest neighbours among the source's other objects. If a flip
only changes how objects look, flipped ones are at worst classified by chance. If it turns one class
into another, they are classified worse than by chance.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from statistics import NormalDist

import numpy as np
import torch
from mmengine.dataset import BaseDataset
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, normalize, one_hot

from mmuda.datasets.images.headers import UnreadableImage
from mmuda.datasets.pixels import read_pixels
from mmuda.datasets.sampling import fixed_sample, objects_in

# The axes of an (N, C, H, W) batch that each of mmdet's flip directions reverses.
_FLIPPED_AXES = {"horizontal": [3], "vertical": [2], "diagonal": [2, 3]}
_SCANNED_IMAGES, _OBJECTS_PER_CLASS, _OBJECTS = 20_000, 100, 4000
_SMALLEST_BOX, _CROP_SIZE, _CELL_SIZE, _ORIENTATIONS = 8, 32, 8, 8
_NEIGHBOURS = 3
_FALSE_ALARM_CHANCE = 0.01


def find_mirror_classes(
    dataset: BaseDataset, directions: Sequence[str]
) -> dict[str, tuple[str, str]]:
    """For each flip direction that swaps any classes, the pair that it swaps most clearly."""
    classes = dataset.metainfo["classes"]
    objects = list(_sample_objects(dataset, len(classes))) if len(classes) > 1 else []
    if len({label for _, label, _ in objects}) < 2:
        return {}
    crops, labels, images = (torch.cat(column) for column in zip(*objects, strict=True))
    present, labels = labels.unique(return_inverse=True)
    features = _gradient_histograms(crops)
    upright = _confusion_z_scores(features, features, labels, images)
    pairs = len(present) * (len(present) - 1) / 2
    significant = NormalDist().inv_cdf(1 - _FALSE_ALARM_CHANCE / pairs)
    found = {}
    for direction in directions:
        flipped = _gradient_histograms(crops.flip(_FLIPPED_AXES[direction]))
        swapped = _confusion_z_scores(flipped, features, labels, images) * (upright < 0)
        if swapped.max() > significant:
            first, second = divmod(int(swapped.argmax()), len(present))
            found[direction] = classes[present[first]], classes[present[second]]
    return found


def _sample_objects(dataset: BaseDataset, classes: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """The crop (1, 3, S, S), label (1,) and image number (1,) of some objects of every class."""
    quota = min(_OBJECTS_PER_CLASS, max(_OBJECTS // classes, 20))
    counts, seen = Counter[int](), set[str]()
    for index in fixed_sample(dataset, _SCANNED_IMAGES):
        path, pixels = dataset.get_data_info(index)["img_path"], None
        if path in seen or counts.total() >= _OBJECTS:
            continue
        seen.add(path)
        with suppress(UnreadableImage):
            for box in objects_in(dataset, index):
                if counts[label := box["bbox_label"]] >= quota:
                    continue
                pixels = read_pixels(path) if pixels is None else pixels
                x1, y1, x2, y2 = np.clip(box["bbox"], 0, None).round().astype(int)
                crop = torch.tensor(pixels[y1:y2, x1:x2]).permute(2, 0, 1)[None].float()
                if min(crop.shape[2:]) >= _SMALLEST_BOX:
                    counts[label] += 1
                    crop = interpolate(crop, _CROP_SIZE, mode="bilinear", antialias=True)
                    yield crop, torch.tensor([label]), torch.tensor([index])


def _gradient_histograms(crops: Tensor) -> Tensor:
    """Histograms of oriented gradients, (N, features). Unlike the features of a network that was
    trained with flips, they tell left from right."""
    down, across = torch.gradient(crops.mean(1, keepdim=True), dim=(2, 3))
    centres = torch.arange(_ORIENTATIONS)[:, None, None] * torch.pi / _ORIENTATIONS
    votes = down.hypot(across) * (down.atan2(across) - centres).cos() ** 8
    cells = avg_pool2d(votes, _CELL_SIZE, _CELL_SIZE // 2)
    return normalize(cells.flatten(1).sqrt())


def _confusion_z_scores(
    queries: Tensor, references: Tensor, labels: Tensor, images: Tensor
) -> Tensor:
    """For each two classes, how far the balanced error of telling them apart is above one half,
    in standard errors. Objects of one image are never each other's neighbours."""
    similarity = (queries @ references.T).masked_fill(images[:, None] == images, 0)
    members = one_hot(labels).float()
    nearest = (similarity[:, member > 0].sort(descending=True).values for member in members.T)
    closeness = torch.stack([each[:, :_NEIGHBOURS].mean(1) for each in nearest], 1)
    mistaken = (closeness > closeness.gather(1, labels[:, None])).float()
    counts = members.sum(0)
    errors = members.T @ mistaken / counts[:, None]
    standard_error = (1 / counts + 1 / counts[:, None]).sqrt() / 4
    return ((errors + errors.T) / 2 - 0.5) / standard_error
