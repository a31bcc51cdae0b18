"""Patches that let mmcv, mmdet and other libraries run on a current Python and torch.

Each module applies its patches when it is imported.
"""
