"""mmdet's CrowdDet assumes CrowdHuman: one class, and at least two boxes in every image."""

from typing import Any

from mmdet.models import MultiInstanceRoIHead
from mmdet.models.roi_heads.bbox_heads import MultiInstanceBBoxHead
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData

from mmuda.errors import UserError

_stock_init = MultiInstanceBBoxHead.__init__
_stock_predict = MultiInstanceBBoxHead._predict_by_feat_single
_stock_loss = MultiInstanceRoIHead.loss


def _init(head: MultiInstanceBBoxHead, *args: Any, **kwargs: Any) -> None:
    _stock_init(head, *args, **kwargs)
    if head.num_classes != 1:
        raise UserError(
            f"CrowdDet detects one class, but there are {head.num_classes}. "
            "Choose one with --classes, or use another detector."
        )
    # For a batch without objects, the box loss gives a scalar where the head expects no rows.
    head.loss_bbox.register_forward_hook(lambda _loss, inputs, loss: loss.expand_as(inputs[0]))


def _predict(head: MultiInstanceBBoxHead, *args: Any, **kwargs: Any) -> InstanceData:
    """mmdet gives both the boxes and the labels in other types than every other head does."""
    detections = _stock_predict(head, *args, **kwargs)
    detections.bboxes = detections.bboxes.float()
    if "labels" in detections:
        detections.labels = detections.labels.long()
    return detections


def _loss(head: MultiInstanceRoIHead, maps: Any, proposals: Any, samples: Any) -> Any:
    return _stock_loss(head, maps, proposals, [_padded(s, head.num_instance) for s in samples])


def _padded(sample: DetDataSample, least: int) -> DetDataSample:
    """Add ignored boxes outside the image, until each proposal has `least` boxes to match."""
    truth, ignored = sample.gt_instances, sample.get("ignored_instances")
    if (missing := least - len(truth) - len(ignored or ())) <= 0:
        return sample
    outside = InstanceData(
        bboxes=truth.bboxes.new_tensor([[-3, -3, -2, -2]] * missing),
        labels=truth.labels.new_full((missing,), -1),
    )
    ignored = InstanceData.cat([ignored, outside]) if ignored else outside
    return DetDataSample(metainfo=sample.metainfo, gt_instances=truth, ignored_instances=ignored)


MultiInstanceBBoxHead.__init__ = _init
MultiInstanceBBoxHead._predict_by_feat_single = _predict
MultiInstanceRoIHead.loss = _loss
