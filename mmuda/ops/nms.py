"""Non-maximum suppression: greedy, soft (Bodla et al., ICCV 2017), and grouping."""

import numpy as np
import torch
import torchvision
from torch import Tensor

__all__ = ["nms", "nms_match", "softnms"]

_LINEAR, _GAUSSIAN = 1, 2  # mmcv's numbers for soft-NMS's methods. 0 is greedy.


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    kept: Tensor = torchvision.ops.nms(_widened(boxes, offset), scores.float(), iou_threshold)
    return kept


def softnms(
    boxes: Tensor,
    scores: Tensor,
    detections: Tensor,
    *,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: int,
    offset: int,
) -> Tensor:
    """Return the kept indices, and write their boxes and decayed scores into `detections`."""
    corners = _corners(_widened(boxes, offset))
    decayed = scores.detach().float().numpy().copy()
    remaining, kept = np.arange(len(boxes)), []
    while len(remaining):
        kept.append(best := remaining[decayed[remaining].argmax()])
        remaining = remaining[remaining != best]
        iou = _iou(corners[:, best], corners[:, remaining])
        if method == _GAUSSIAN:
            decayed[remaining] *= np.exp(-(iou**2) / sigma)
        else:
            decay = 1 - iou if method == _LINEAR else 0
            decayed[remaining] *= np.where(iou >= iou_threshold, decay, 1)
        remaining = remaining[decayed[remaining] >= min_score]
    indices = torch.tensor(kept, dtype=torch.long)
    detections[: len(kept)] = torch.cat([boxes, torch.from_numpy(decayed)[:, None]], 1)[indices]
    return indices


def nms_match(detections: Tensor, iou_threshold: float) -> list[list[int]]:
    """For each box that NMS keeps: its index, then those of the boxes that it suppresses."""
    corners = _corners(detections[:, :4])
    remaining, groups = detections[:, 4].argsort(descending=True).numpy(), []
    while len(remaining):
        matched = _iou(corners[:, remaining[0]], corners[:, remaining]) >= iou_threshold
        matched[0] = True
        groups.append(remaining[matched].tolist())
        remaining = remaining[~matched]
    return groups


def _widened(boxes: Tensor, offset: int) -> Tensor:
    """With an offset of 1, a box includes its last row and column."""
    boxes = boxes.float()
    return boxes + boxes.new_tensor([0, 0, offset, offset]) if offset else boxes


def _corners(boxes: Tensor) -> np.ndarray:
    """(4, N), in numpy: the loops take a step per box, and torch's calls cost far more."""
    return boxes.detach().float().T.contiguous().numpy()


def _iou(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    sides = np.minimum(box[2:, None], others[2:]) - np.maximum(box[:2, None], others[:2])
    shared = sides.clip(min=0).prod(0)
    union = (box[2:] - box[:2]).prod() + (others[2:] - others[:2]).prod(0) - shared
    return np.asarray(shared / union.clip(min=np.finfo(np.float32).tiny))
