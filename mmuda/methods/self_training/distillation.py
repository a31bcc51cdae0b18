"""A two-stage student follows its teacher's outputs on the same anchors and proposals."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models import BBoxHead, RPNHead, StandardRoIHead
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox2roi
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from mmuda.models.adapter import Losses


def can_distil(detector: Any) -> bool:
    rpn = getattr(detector, "rpn_head", None)
    head: Any = getattr(detector, "roi_head", None)
    if not (isinstance(rpn, RPNHead) and rpn.use_sigmoid_cls and type(head) is StandardRoIHead):
        return False
    box_head = head.bbox_head
    plain = isinstance(box_head, BBoxHead) and not box_head.custom_cls_channels
    resized = detector.data_preprocessor.batch_augments is not None
    return plain and not resized and not getattr(box_head.loss_cls, "use_sigmoid", False)


def distillation_losses(
    student: Any,
    maps: Sequence[Tensor],
    teacher: Any,
    teacher_maps: Sequence[Tensor],
    samples: list[DetDataSample],
) -> Losses:
    """The samples' boxes decide only which anchors and proposals are compared."""
    truths, metas = [s.gt_instances for s in samples], [s.metainfo for s in samples]
    outputs = student.rpn_head(maps)
    with torch.no_grad():
        rpn_targets = teacher.rpn_head(teacher_maps)
        cfg = student.train_cfg.get("rpn_proposal", student.test_cfg.rpn)
        proposals = student.rpn_head.predict_by_feat(*outputs, batch_img_metas=metas, cfg=cfg)
        rois = _sample_rois(student.roi_head, proposals, truths)
        roi_targets = teacher.roi_head._bbox_forward(teacher_maps, rois)
    losses = _rpn_losses(student.rpn_head, outputs, rpn_targets, truths, metas)
    return losses | _roi_losses(student.roi_head._bbox_forward(maps, rois), roi_targets)


def _rpn_losses(rpn: Any, outputs: Any, targets: Any, truths: Any, metas: Any) -> Losses:
    objects = [InstanceData(bboxes=t.bboxes, labels=torch.zeros_like(t.labels)) for t in truths]
    sizes = [level.shape[2:] for level in outputs[0]]
    anchors = rpn.get_anchors(sizes, metas, device=outputs[0][0].device)
    _, sampled, _, positive, count = rpn.get_targets(*anchors, objects, metas)
    sampled, positive = (torch.cat(each, 1).flatten() > 0 for each in (sampled, positive))
    (logits, deltas), (teacher_logits, teacher_deltas) = map(_by_anchor, (outputs, targets))
    objectness = binary_cross_entropy_with_logits(
        logits[sampled], teacher_logits[sampled].sigmoid(), reduction="sum"
    )
    return {
        "loss_soft_rpn_cls": objectness / max(count, 1),
        "loss_soft_rpn_bbox": (deltas - teacher_deltas)[positive].abs().sum() / max(count, 1),
    }


def _by_anchor(outputs: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    return [
        torch.cat([level.permute(0, 2, 3, 1).flatten(1) for level in levels], 1).flatten()
        for levels in outputs
    ]


def _sample_rois(head: Any, proposals: list[InstanceData], truths: list[InstanceData]) -> Tensor:
    sampled = []
    for image, truth in zip(proposals, truths, strict=True):
        priors = InstanceData(priors=image.bboxes)
        assigned = head.bbox_assigner.assign(priors, truth)
        sampled.append(head.bbox_sampler.sample(assigned, priors, truth).priors)
    rois: Tensor = bbox2roi(sampled)
    return rois


def _roi_losses(outputs: dict[str, Tensor], targets: dict[str, Tensor]) -> Losses:
    probabilities = targets["cls_score"].softmax(1)
    count, classes = max(len(probabilities), 1), probabilities.shape[1] - 1
    labels = probabilities.argmax(1)
    gaps = (outputs["bbox_pred"] - targets["bbox_pred"]).unflatten(1, (-1, 4))[labels < classes]
    own = labels[labels < classes].clamp(max=gaps.shape[1] - 1)  # One box may serve all classes.
    classification = cross_entropy(outputs["cls_score"], probabilities, reduction="sum")
    regression = gaps[torch.arange(len(own)), own].abs().sum()
    return {"loss_soft_cls": classification / count, "loss_soft_bbox": regression / count}
