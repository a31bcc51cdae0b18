"""The compiled ops of mmcv, in torch and torchvision."""

from mmuda.ops.roi_align import pyramid_roi_align

__all__ = ["pyramid_roi_align"]
