"""What can be said of a detector without any target label."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torchvision.ops import box_iou

THRESHOLDS = np.arange(1, 20) / 20
_BINS, _PRIOR_BOXES, _NEIGHBOURS = 10, 10, 5


class Observation(NamedTuple):
    """What one detector made of one image."""

    boxes: np.ndarray  # (N, 6): corners, score and class, best first
    patches: np.ndarray  # (P, C): the backbone's mean features on a grid over the image


def hits(boxes: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Which of `boxes` find an object of `truth`, (M, 5): corners and class, at an IoU of 0.5."""
    corners = (torch.tensor(each[:, :4], dtype=torch.float32) for each in (boxes, truth))
    overlaps = box_iou(*corners).nan_to_num().numpy() * (boxes[:, 5:] == truth[:, 4])
    right = np.zeros(len(boxes), dtype=bool)
    for index, row in enumerate(overlaps):
        if row.max(initial=0) >= 0.5:
            right[index] = True
            overlaps[:, row.argmax()] = 0
    return right


def suggest_threshold(
    target_scores: np.ndarray, source_scores: np.ndarray, source_hits: np.ndarray
) -> float | None:
    """The score at which the expected F1 on the target is highest.

    A box is taken to be right as often as source boxes of about its score are. Where the source
    has few of those, the score itself stands in.
    """
    if not (target_scores >= THRESHOLDS[0]).any():
        return None
    source_bins, target_bins = (
        np.clip(scores * _BINS, 0, _BINS - 1).astype(int)
        for scores in (source_scores, target_scores)
    )
    seen = np.bincount(source_bins, minlength=_BINS)[target_bins]
    right = np.bincount(source_bins, source_hits, minlength=_BINS)[target_bins]
    chance = (right + _PRIOR_BOXES * target_scores) / (seen + _PRIOR_BOXES)
    kept = target_scores >= THRESHOLDS[:, None]
    expected_f1 = 2 * (kept @ chance) / (kept.sum(axis=1) + chance.sum())
    best = THRESHOLDS[expected_f1 >= expected_f1.max() - 1e-9]
    return float(best[len(best) // 2])  # the middle of a gap between the scores


def project_features(
    source: Sequence[Observation], target: Sequence[Observation]
) -> tuple[np.ndarray, np.ndarray, float | None]:
    """Each domain's patches on two principal axes, from 0 to 1, and how far the domains keep apart.

    That is the share of a patch's nearest patches, among other images and in all dimensions, that
    are of its own domain: about a half when the domains mix, and 1 when they don't.
    """
    observations = [*source, *target]
    image = np.concatenate([[index] * len(each.patches) for index, each in enumerate(observations)])
    in_target = image >= len(source)
    features = np.nan_to_num(np.concatenate([each.patches for each in observations]).astype(float))
    features /= np.linalg.norm(features, axis=1, keepdims=True) + 1e-9  # or contrast would rule
    features = (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-6)
    products = features @ features.T
    values, vectors = np.linalg.eigh(products)
    points = vectors[:, :-3:-1] * np.sqrt(values[:-3:-1].clip(0))
    points *= np.where(points[in_target].mean(axis=0) < 0, -1, 1)  # the target to the right
    points = (points - points.min(axis=0)) / (np.ptp(points, axis=0) + 1e-9)

    apart = None
    if min(len(source), len(target)) > 1:
        distances = products.diagonal() - 2 * products
        distances[image[:, None] == image] = np.inf
        nearest = distances.argsort(axis=1)[:, :_NEIGHBOURS]
        apart = float((in_target[nearest] == in_target[:, None]).mean())
    return points[~in_target], points[in_target], apart
