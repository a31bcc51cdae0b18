"""The compiled ops of mmcv, in torch and torchvision.

The functions that stand in for `mmcv._ext` have its signatures, so most write their results into
tensors that they are given. They compute in at least float32, also under autocast.
"""

from mmuda.ops.roi_align import pyramid_roi_align

__all__ = ["pyramid_roi_align"]
