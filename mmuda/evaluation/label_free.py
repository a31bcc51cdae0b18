"""Rate a detector on unlabelled images, against the unadapted one.

A detector that works finds much, is sure of it, finds it again in the mirrored image, and still
finds what the unadapted one found both ways.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.ops import box_iou

# For each image, its detections as it is and mirrored back: rows of x1, y1, x2, y2, score, class.
Findings = Sequence[Sequence[Sequence[Sequence[float]]]]

NOISE = 4  # Ratings stray about this far when the target is the source.
_SAME_OBJECT_IOU = 0.5
_FLOOD = 10  # Times the objects that the source or the unadapted detector would suggest.


class Rating(NamedTuple):
    value: float  # 0 for the unadapted detector.
    collapse: str | None


class _Sums(NamedTuple):
    """Per class."""

    scores: Tensor
    confirmed: Tensor  # Each score times that of its twin in the mirrored image.
    kept: Tensor  # Each confirmed unadapted box's weight times the score that it has now.

    def merit(self) -> Tensor:
        """The odds of being confirmed stand for precision, and the other two terms for recall.
        The constants steady a class that has few boxes."""
        odds = (self.confirmed + 0.5) / (self.scores - self.confirmed + 1.5)
        return (odds * (self.kept + 1) * (self.confirmed + 1).sqrt()).log()


def rate(
    findings: Findings, unadapted: Findings, classes: Sequence[str], source_density: float
) -> Rating:
    """`source_density` is the source's boxes per image."""
    now, before = (_sum_up(each, unadapted, len(classes)) for each in (findings, unadapted))
    gains = now.merit() - before.merit()
    # AP weighs classes alike, but a rare one says less.
    weights = (now.scores + before.scores).sqrt()
    value = 100 * float((gains * weights).sum() / weights.sum().clamp(min=1e-6))
    return Rating(round(value, 2), _collapse(now, before, classes, source_density * len(findings)))


def _collapse(now: _Sums, before: _Sums, classes: Sequence[str], expected: float) -> str | None:
    if before.kept.sum() >= 3 and now.kept.sum() < before.kept.sum() / 2:
        return "it lost over half of what the unadapted detector finds"
    # Not by `kept` alone: a class that was given to the wrong objects should move.
    lost = (
        (before.kept >= 5) & (now.kept < before.kept / 4) & (now.confirmed < before.confirmed / 4)
    )
    if lost.any():
        return f"it no longer finds the class '{classes[int(lost.int().argmax())]}'"
    if now.confirmed.sum() > _FLOOD * max(expected, float(before.confirmed.sum())):
        return f"it finds over {_FLOOD} times as many objects as the source's images have"
    return None


def _sum_up(findings: Findings, unadapted: Findings, classes: int) -> _Sums:
    sums = _Sums(*torch.zeros(3, classes, dtype=torch.float64))
    for views, earlier_views in zip(findings, unadapted, strict=True):
        found, mirrored, earlier, earlier_mirrored = (
            torch.tensor(view, dtype=torch.float64).view(-1, 6) for view in (*views, *earlier_views)
        )
        labels, scores = found[:, 5].long(), found[:, 4]
        sums.scores.index_add_(0, labels, scores)
        sums.confirmed.index_add_(0, labels, scores * _twin_scores(found, mirrored))
        weights = earlier[:, 4] * _twin_scores(earlier, earlier_mirrored)
        sums.kept.index_add_(0, earlier[:, 5].long(), weights * _twin_scores(earlier, found))
    return sums


def _twin_scores(boxes: Tensor, others: Tensor) -> Tensor:
    """For each box, the best score among the others that are the same object, or 0."""
    overlapping = box_iou(boxes[:, :4], others[:, :4]) > _SAME_OBJECT_IOU
    scores = (overlapping & (boxes[:, 5:] == others[:, 5])) * others[:, 4]
    return torch.nn.functional.pad(scores, (0, 1)).amax(1)
