"""Compare a detector with the unadapted one on unlabelled images.

A real object is detected again when the image is flipped, zoomed or shifted, while many false
detections are not. So a detector is judged by how many objects it detects repeatably. As with AP,
only the order of a detector's scores matters, and not their values.
"""

import math
from collections.abc import Sequence
from functools import partial
from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.ops import box_iou

# For each image, its detections in each view, in the image's own coordinates. The first view is
# the image as it is. A detection is a row of x1, y1, x2, y2, score and class.
Detections = Sequence[Sequence[Sequence[Sequence[float]]]]

_SAME_OBJECT_IOU, _SAME_BOX_IOU = 0.5, 0.75
_PRIOR_OBJECTS = 2  # Added to both sides of a ratio, to steady a class with few objects.
_FLOOD = 10  # Times the objects that the source or the unadapted detector would suggest.


class GuardScore(NamedTuple):
    value: float  # 0 for the unadapted detector.
    margin: float  # Two standard errors of `value`, over the images.
    collapse: str | None


class _Repeatability(NamedTuple):
    """One class of one detector, at the score threshold where `net` has the highest sum."""

    net: Tensor  # For each image, its repeated detections minus its unrepeated ones, per view.
    objects: list[Tensor]  # For each image, the boxes of the first view that most views repeat.
    detections: int  # In the first view.


def guard_score(
    adapted: Detections, unadapted: Detections, classes: Sequence[str], source_density: float
) -> GuardScore:
    """The score at an IoU of 0.5, unless the detector only seems to have moved its boxes.

    Badly fitting pseudo-labels can move most boxes and lose no object, which an IoU of 0.5 doesn't
    show. So a detector that is not clearly better there, and that loses most objects at an IoU of
    0.75, gets the lower of the two scores. That doesn't stop its stage, which may still improve.
    """
    score_at = partial(_score_at, adapted, unadapted, classes, source_density)
    loose = score_at(_SAME_OBJECT_IOU)
    if loose.collapse or loose.value > loose.margin:
        return loose
    strict = score_at(_SAME_BOX_IOU)
    moved = strict.collapse and strict.value < loose.value
    return strict._replace(collapse=None) if moved else loose


def _score_at(
    adapted: Detections,
    unadapted: Detections,
    classes: Sequence[str],
    source_density: float,
    iou: float,
) -> GuardScore:
    """For each class, log(ratio of repeatable objects) + log(share of old objects still detected).

    The score is 100 times the mean over the classes. `source_density` is the source's objects per
    image.
    """
    value, weights, influence = 0.0, 0.0, torch.zeros(len(adapted), dtype=torch.float64)
    totals, lost_class = torch.zeros(4), None
    for label, name in enumerate(classes):
        new_views, old_views = _of_class(adapted, label), _of_class(unadapted, label)
        new, old = _repeatability(new_views, iou), _repeatability(old_views, iou)
        known = torch.tensor([len(boxes) for boxes in old.objects], dtype=torch.float64)
        limit = 2 * max(new.detections, old.detections)
        kept = _still_detected(old.objects, new_views, limit, iou)
        # AP weighs classes alike, but a rare one gives less evidence.
        weight = math.sqrt(new.net.sum() + old.net.sum())
        for sign, counts in ((1, new.net), (-1, old.net), (1, kept), (-1, known)):
            total = float(counts.sum()) + _PRIOR_OBJECTS
            value += weight * sign * math.log(total)
            influence += weight * sign * counts / total
        weights += weight
        totals += torch.stack([new.net, old.net, kept, known]).sum(1)
        # Not by `kept` alone: a class that was given to the wrong objects should move.
        if known.sum() >= 10 and kept.sum() < known.sum() / 4 and new.net.sum() < old.net.sum() / 4:
            lost_class = name
    scale = 100 / (weights or 1)
    error = float((influence - influence.mean()).norm())
    new_total, old_total, kept_total, known_total = totals.tolist()
    collapse = _collapse(
        new_total, old_total, kept_total, known_total, lost_class, source_density * len(adapted)
    )
    return GuardScore(round(scale * value, 2), round(2 * scale * error, 2), collapse)


def _collapse(
    new: float, old: float, kept: float, known: float, lost_class: str | None, expected: float
) -> str | None:
    if known >= 6 and kept < known / 2:
        return "it lost over half of the objects that the unadapted detector finds"
    if lost_class:
        return f"it no longer finds the class '{lost_class}'"
    if new > _FLOOD * max(expected, old):
        return f"it finds over {_FLOOD} times as many objects as the source's images have"
    return None


def _of_class(detections: Detections, label: int) -> list[list[Tensor]]:
    return [
        [
            torch.tensor([row for row in view if row[5] == label], dtype=torch.float64).view(-1, 6)
            for view in views
        ]
        for views in detections
    ]


def _repeatability(images: list[list[Tensor]], iou: float) -> _Repeatability:
    """A detection is repeated in another view if its match there is over the threshold too."""
    match = partial(_match_scores, iou=iou)
    pairs = math.comb(len(images[0]), 2)
    # For each image: every score, and the lower score of every match, once for each two views.
    scores = [torch.cat([view[:, 4] for view in views] * (len(views) - 1)) for views in images]
    matches = [
        torch.cat([a[:, 4].minimum(match(a, b)) for a, b in combinations(views, 2)])
        for views in images
    ]

    def net(scores: Tensor, matches: Tensor, thresholds: Tensor) -> Tensor:
        repeated = 2 * _count_from(matches, thresholds)
        return (2 * repeated - _count_from(scores, thresholds)) / (2 * pairs)

    candidates = torch.cat([torch.tensor([math.inf]), torch.cat(scores).unique().flip(0)])
    threshold = candidates[net(torch.cat(scores), torch.cat(matches), candidates).argmax(), None]
    objects, detections = [], 0
    for first, *others in images:
        confident = first[first[:, 4] >= threshold]
        repeats = torch.stack([match(confident, other) >= threshold for other in others])
        objects.append(confident[repeats.double().mean(0) > 0.5])
        detections += len(confident)
    per_image = [net(*each, threshold) for each in zip(scores, matches, strict=True)]
    return _Repeatability(torch.cat(per_image), objects, detections)


def _count_from(values: Tensor, thresholds: Tensor) -> Tensor:
    """How many of `values` reach each threshold."""
    return (len(values) - torch.searchsorted(values.sort().values, thresholds)).double()


def _match_scores(boxes: Tensor, others: Tensor, iou: float) -> Tensor:
    """For each box, the score of the other box that is the same object, or -inf.

    Two boxes match if each overlaps the other most, so duplicates don't count twice.
    """
    if not (len(boxes) and len(others)):
        return boxes.new_full((len(boxes),), -math.inf)
    overlaps = box_iou(boxes[:, :4], others[:, :4]).nan_to_num()
    overlap, nearest = overlaps.max(1)
    mutual = overlaps.argmax(0)[nearest] == torch.arange(len(boxes))
    return others[nearest, 4].where(mutual & (overlap > iou), -math.inf)


def _still_detected(
    objects: list[Tensor], images: list[list[Tensor]], limit: int, iou: float
) -> Tensor:
    """For each image, how many of `objects` are among the detector's `limit` best detections."""
    ranked = torch.cat([views[0][:, 4] for views in images]).sort(descending=True).values
    lowest = ranked[:limit].min() if limit and len(ranked) else math.inf
    pairs = zip(objects, images, strict=True)
    found = (_match_scores(boxes, views[0], iou) for boxes, views in pairs)
    return torch.stack([(scores >= lowest).sum() for scores in found]).double()
