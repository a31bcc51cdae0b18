"""Bridges from mmcv, mmengine and mmdet to a current torch and Python: one file per break."""
