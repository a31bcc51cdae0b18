"""Our pixels in an mmdet pipeline. The loader is swapped at run time, so configs stay stock."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from mmcv.transforms import LoadImageFromFile
from mmengine.dataset import Compose

from mmuda.datasets.headers import UnreadableImage
from mmuda.datasets.pixels import read_pixels


class LoadPixels:
    """Damage that only decoding reveals must not end a long run, so it is named and passed over.

    Training then draws another image. With `keep_place`, for callers that count on one result per
    image, it is blank instead.
    """

    def __init__(self, to_float32: bool, keep_place: bool) -> None:
        self.dtype = np.float32 if to_float32 else np.uint8
        self.keep_place = keep_place
        self.named: set[str] = set()

    def __call__(self, results: dict[str, Any]) -> dict[str, Any] | None:
        path = results["img_path"]
        try:
            pixels = read_pixels(path)
        except UnreadableImage as error:
            if path not in self.named:
                self.named.add(path)
                print(f"skipped {path}: {error}", file=sys.stderr)
            if not self.keep_place:
                return None
            pixels = np.zeros((results["height"], results["width"], 3), np.uint8)
        shape = pixels.shape[:2]
        results.update(img=pixels.astype(self.dtype, copy=False), img_shape=shape, ori_shape=shape)
        return results


def build_pipeline(steps: Sequence[Any], *, keep_place: bool = False) -> Compose:
    """A config that asks for grey or unchanged pixels keeps mmdet's loader."""
    pipeline = Compose(steps)
    pipeline.transforms = [
        LoadPixels(step.to_float32, keep_place)
        if type(step) is LoadImageFromFile and step.color_type.startswith("color")
        else step
        for step in pipeline.transforms
    ]
    return pipeline
