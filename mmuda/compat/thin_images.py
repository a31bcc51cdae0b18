"""mmcv rounds the short side of a thin strip to 0 pixels when it resizes, which OpenCV refuses."""

from typing import Any

import mmcv
from mmcv.image import geometric
from mmdet.datasets.transforms import transforms

_stock_imresize = geometric.imresize


def _imresize(img: Any, size: tuple[int, int], *args: Any, **options: Any) -> Any:
    return _stock_imresize(img, (max(size[0], 1), max(size[1], 1)), *args, **options)


# Every resizing transform of mmcv and mmdet ends in `imresize`, under one of these names.
for module in (mmcv, mmcv.image, geometric, transforms):
    vars(module)["imresize"] = _imresize
