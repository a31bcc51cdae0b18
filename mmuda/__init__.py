"""Unsupervised domain-adaptive object detection on MMDetection.

This import stays free of torch, so that the command line starts at once. It only makes mmdet
importable without compiled mmcv; `mmuda.engine` registers the rest.
"""

from mmuda.compat import find_loader, mmcv_ext

__version__ = "0.4.0"
