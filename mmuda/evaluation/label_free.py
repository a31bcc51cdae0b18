"""Rate a detector on unlabelled images, against the unadapted one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torchvision.ops import box_iou


class Rating(NamedTuple):
    value: float
    collapse: str | None


def rate(findings: Any, unadapted: Any, classes: Sequence[str]) -> Rating:
    now, before = (
        sum(float(_stable(*views)[:, 4].sum()) for views in f) for f in (findings, unadapted)
    )
    collapse = "it lost half of the unadapted detector's objects" if now + 5 < before / 2 else None
    return Rating(100 * (now - before) / max(now, before, 1), collapse)


def _stable(plain: Any, mirrored: Any) -> Tensor:
    one, other = (torch.tensor(view).view(-1, 6) for view in (plain, mirrored))
    same = (box_iou(one[:, :4], other[:, :4]) > 0.5) & (one[:, 5:] == other[:, 5])
    one[:, 4] *= torch.cat([same * other[:, 4], one.new_zeros(len(one), 1)], 1).amax(1)
    return one
