"""Detections in the form in which they are rated, drawn and stored."""

import torch
from mmengine.structures import InstanceData
from torch import Tensor


def as_rows(found: InstanceData) -> Tensor:
    """x1, y1, x2, y2, score and class. All are finite, as JSON needs."""
    return torch.column_stack([found.bboxes, found.scores, found.labels]).float().nan_to_num()
