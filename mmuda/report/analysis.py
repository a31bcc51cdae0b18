"""The report's estimates, none of which needs a target label."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torchvision.ops import box_iou

THRESHOLDS = np.arange(1, 20) / 20
_BINS, _PRIOR_BOXES, _NEIGHBOURS = 10, 10, 5


class Observation(NamedTuple):
    """One detector's detections and features for one image."""

    boxes: np.ndarray  # (N, 6): x1, y1, x2, y2, score and class, by falling score
    patches: np.ndarray  # (P, C): the backbone's mean features on a grid over the image


def true_positives(boxes: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """(N,): which detections match a box of `truth` at an IoU of 0.5.

    `truth` is (M, 5): x1, y1, x2, y2 and class. Each of its boxes is matched at most once.
    """
    corners = (torch.tensor(each[:, :4], dtype=torch.float32) for each in (boxes, truth))
    overlaps = box_iou(*corners).nan_to_num().numpy() * (boxes[:, 5:] == truth[:, 4])
    matched = np.zeros(len(boxes), dtype=bool)
    for index, row in enumerate(overlaps):
        if row.max(initial=0) >= 0.5:
            matched[index] = True
            overlaps[:, row.argmax()] = 0
    return matched


def suggest_threshold(
    target_scores: np.ndarray, source_scores: np.ndarray, source_correct: np.ndarray
) -> float | None:
    """The score at which the expected F1 on the target is highest.

    The probability that a detection is correct is the precision of source detections in the same
    score bin. Where a bin has few of those, it is smoothed towards the score itself.
    """
    if not (target_scores >= THRESHOLDS[0]).any():
        return None
    source_bins, target_bins = (
        np.clip(scores * _BINS, 0, _BINS - 1).astype(int)
        for scores in (source_scores, target_scores)
    )
    total = np.bincount(source_bins, minlength=_BINS)[target_bins]
    correct = np.bincount(source_bins, source_correct, minlength=_BINS)[target_bins]
    probability = (correct + _PRIOR_BOXES * target_scores) / (total + _PRIOR_BOXES)
    kept = target_scores >= THRESHOLDS[:, None]
    expected_f1 = 2 * (kept @ probability) / (kept.sum(axis=1) + probability.sum())
    best = THRESHOLDS[expected_f1 >= expected_f1.max() - 1e-9]
    return float(best[len(best) // 2])  # Of equally good thresholds, take the middle one.


def project_features(
    source: Sequence[Observation], target: Sequence[Observation]
) -> tuple[np.ndarray, np.ndarray, float | None]:
    """Project both domains' patches on their two principal components.

    Returns the source's and the target's points, (P, 2) from 0 to 1, and the separation: the
    fraction of a patch's nearest neighbours in other images that are from its own domain. It is
    about 0.5 when the domains mix, and 1 when they don't. It is None for a single image.
    """
    observations = [*source, *target]
    image = np.concatenate([[index] * len(each.patches) for index, each in enumerate(observations)])
    in_target = image >= len(source)
    features = np.nan_to_num(np.concatenate([each.patches for each in observations]).astype(float))
    features /= np.linalg.norm(features, axis=1, keepdims=True) + 1e-9  # Discount the contrast.
    features = (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-6)
    gram = features @ features.T
    values, vectors = np.linalg.eigh(gram)
    points = vectors[:, :-3:-1] * np.sqrt(values[:-3:-1].clip(0))
    points *= np.where(points[in_target].mean(axis=0) < 0, -1, 1)  # Put the target on the right.
    points = (points - points.min(axis=0)) / (np.ptp(points, axis=0) + 1e-9)

    separation = None
    if min(len(source), len(target)) > 1:
        distances = gram.diagonal() - 2 * gram
        distances[image[:, None] == image] = np.inf
        nearest = distances.argsort(axis=1)[:, :_NEIGHBOURS]
        separation = float((in_target[nearest] == in_target[:, None]).mean())
    return points[~in_target], points[in_target], separation
