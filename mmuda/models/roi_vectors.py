"""The feature vector that a two-stage detector's box head computes for each proposal."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from mmdet.models import BaseDetector, BBoxHead
from mmdet.structures import DetDataSample
from mmengine.config import ConfigDict
from torch import Tensor

from mmuda.errors import UserError


class RoIs(NamedTuple):
    vectors: Tensor  # (R, C): the input of the box head's classifier
    boxes: Tensor  # (R, 4), each image's best first
    image: Tensor  # (R,): its place in the batch


def best_rois(
    detector: Any, maps: Sequence[Tensor], samples: list[DetDataSample], count: int
) -> RoIs:
    """Each image's `count` best proposals, so that labels don't shape one domain's sample."""
    rpn, vectors = detector.rpn_head, []
    with torch.no_grad():
        proposals = rpn.predict_by_feat(
            *rpn(maps),
            batch_img_metas=[sample.metainfo for sample in samples],
            cfg=ConfigDict(detector.test_cfg.rpn, max_per_img=count),
        )
    classifier = box_head(detector).fc_cls
    with classifier.register_forward_pre_hook(lambda _, inputs: vectors.append(inputs[0])):
        detector.roi_head(maps, proposals, samples)
    counts = torch.tensor([len(image) for image in proposals], device=maps[0].device)
    boxes = torch.cat([image.bboxes for image in proposals])
    return RoIs(vectors[0], boxes, torch.repeat_interleave(counts))


def box_head(detector: BaseDetector) -> BBoxHead:
    head = next((module for module in detector.modules() if isinstance(module, BBoxHead)), None)
    if head is None:
        raise UserError(
            f"This method works on RoI features, and {type(detector).__name__} has none. "
            "Use a two-stage detector, or only heads that tap the backbone."
        )
    return head
