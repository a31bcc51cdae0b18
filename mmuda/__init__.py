"""Unsupervised domain-adaptive object detection on MMDetection.

This import stays free of torch, so that the command line starts at once. It only makes mmdet
importable without compiled mmcv; `mmuda.engine` registers the rest.
"""

from mmuda.compat.find_loader import supply_find_loader
from mmuda.compat.mmcv_ext import supply_mmcv_ext

__version__ = "0.4.0"

supply_find_loader()
supply_mmcv_ext()
