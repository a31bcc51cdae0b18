"""Turn off the flips that would turn one class into another, such as left and right arrows.

Each flipped object is classified by its nearest neighbours among the source's unflipped objects.
If the flip keeps the classes, the accuracy is at worst that of chance. If it swaps two classes, the
accuracy on that pair is below chance.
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

from mmuda.config import Settings
from mmuda.config.flips import flip_directions, remove_flips
from mmuda.datasets.images.headers import UnreadableImage
from mmuda.datasets.pixels import read_pixels
from mmuda.datasets.sampling import fixed_sample, objects_in
from mmuda.errors import UserError, some_of

# The axes of an (N, C, H, W) batch that each of mmdet's flip directions reverses.
_FLIPPED_AXES = {"horizontal": [3], "vertical": [2], "diagonal": [2, 3]}
_MAX_IMAGES, _MAX_OBJECTS_PER_CLASS, _MAX_OBJECTS = 20_000, 100, 4000
_MIN_BOX_SIDE, _CROP_SIZE, _CELL_SIZE, _ORIENTATIONS = 8, 32, 8, 8
_NEIGHBOURS = 3
_SIGNIFICANCE = 0.01


def fit_flips(cfg: Settings, source: BaseDataset, wanted: object) -> list[str]:
    """Remove flips from `cfg`, and return lines that describe the result.

    `wanted` is the user's `flips` option: True keeps all flips, False removes all, and None removes
    those that swap classes.
    """
    if wanted not in (None, True, False):
        raise UserError(f"flips={wanted}: give True or False.")
    notes = []
    if wanted is False:
        remove_flips(cfg, flip_directions(cfg))
    elif wanted is None and (directions := flip_directions(cfg)):
        for direction, (first, second) in swapped_classes(source, directions).items():
            remove_flips(cfg, [direction])
            notes.append(f"flips: no {direction} ones, since they turn '{first}' into '{second}'")
    if directions := flip_directions(cfg):
        notes.append(f"flips: {some_of(directions)}")
    return notes


def swapped_classes(dataset: BaseDataset, directions: Sequence[str]) -> dict[str, tuple[str, str]]:
    """For each flip direction that swaps any classes, the pair that it swaps most clearly."""
    classes = dataset.metainfo["classes"]
    objects = list(_sample_objects(dataset, len(classes))) if len(classes) > 1 else []
    if len({label for _, label, _ in objects}) < 2:
        return {}
    crops, labels, images = (torch.cat(column) for column in zip(*objects, strict=True))
    present, labels = labels.unique(return_inverse=True)
    features = _gradient_histograms(crops)
    unflipped = _confusion_z_scores(features, features, labels, images)
    pairs = len(present) * (len(present) - 1) / 2
    critical_z = NormalDist().inv_cdf(1 - _SIGNIFICANCE / pairs)  # Bonferroni's correction
    swaps = {}
    for direction in directions:
        flipped = _gradient_histograms(crops.flip(_FLIPPED_AXES[direction]))
        swapped = _confusion_z_scores(flipped, features, labels, images) * (unflipped < 0)
        if swapped.max() > critical_z:
            first, second = divmod(int(swapped.argmax()), len(present))
            swaps[direction] = classes[present[first]], classes[present[second]]
    return swaps


def _sample_objects(dataset: BaseDataset, classes: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """The crop (1, 3, S, S), label (1,) and image number (1,) of some objects of every class."""
    quota = min(_MAX_OBJECTS_PER_CLASS, max(_MAX_OBJECTS // classes, 20))
    counts, read_paths = Counter[int](), set[str]()
    for index in fixed_sample(dataset, _MAX_IMAGES):
        path, pixels = dataset.get_data_info(index)["img_path"], None
        if path in read_paths or counts.total() >= _MAX_OBJECTS:
            continue
        read_paths.add(path)
        with suppress(UnreadableImage):
            for box in objects_in(dataset, index):
                if counts[label := box["bbox_label"]] >= quota:
                    continue
                pixels = read_pixels(path) if pixels is None else pixels
                x1, y1, x2, y2 = np.clip(box["bbox"], 0, None).round().astype(int)
                crop = torch.tensor(pixels[y1:y2, x1:x2]).permute(2, 0, 1)[None].float()
                if min(crop.shape[2:]) >= _MIN_BOX_SIDE:
                    counts[label] += 1
                    crop = interpolate(crop, _CROP_SIZE, mode="bilinear", antialias=True)
                    yield crop, torch.tensor([label]), torch.tensor([index])


def _gradient_histograms(crops: Tensor) -> Tensor:
    """HOG features, (N, features).

    They tell left from right, which the features of a network trained with flips may not.
    """
    dy, dx = torch.gradient(crops.mean(1, keepdim=True), dim=(2, 3))
    centres = torch.arange(_ORIENTATIONS)[:, None, None] * torch.pi / _ORIENTATIONS
    votes = dy.hypot(dx) * (dy.atan2(dx) - centres).cos() ** 8
    cells = avg_pool2d(votes, _CELL_SIZE, _CELL_SIZE // 2)
    return normalize(cells.flatten(1).sqrt())


def _confusion_z_scores(
    queries: Tensor, references: Tensor, labels: Tensor, images: Tensor
) -> Tensor:
    """(K, K): for each pair of classes, the z-score of the balanced error rate against chance.

    It is positive where the two are confused more often than by chance. Objects of one image are
    never each other's neighbours.
    """
    similarity = (queries @ references.T).masked_fill(images[:, None] == images, 0)
    members = one_hot(labels).float()
    nearest = (similarity[:, member > 0].sort(descending=True).values for member in members.T)
    closeness = torch.stack([each[:, :_NEIGHBOURS].mean(1) for each in nearest], 1)
    misclassified = (closeness > closeness.gather(1, labels[:, None])).float()
    counts = members.sum(0)
    errors = members.T @ misclassified / counts[:, None]
    standard_error = (1 / counts + 1 / counts[:, None]).sqrt() / 4
    return ((errors + errors.T) / 2 - 0.5) / standard_error
