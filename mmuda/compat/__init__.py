"""Patches that let mmcv, mmdet and mmengine run on a current Python and torch.

Each module mends one break, and does so when it is imported.
"""
