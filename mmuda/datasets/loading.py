"""Our pixels in an mmdet pipeline, whose config still names `LoadImageFromFile`."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from mmcv.transforms import LoadImageFromFile
from mmdet.registry import TRANSFORMS
from mmengine.dataset import Compose

import mmuda.compat.thin_images  # noqa: F401
from mmuda.config.pipelines import BACKENDS, LOADER
from mmuda.datasets.images.headers import MissingImage, UnreadableImage
from mmuda.datasets.pixels import read_pixels
from mmuda.errors import UserError

_MAX_MISSING_IN_A_ROW = 500  # mmengine gives up after 1,000, with a bare Exception.


@TRANSFORMS.register_module(LOADER)
class LoadPixels(LoadImageFromFile):
    """mmcv's loader, with `read_pixels` as two more values of `imdecode_backend`.

    It has the stock name because mmdet's `DetInferencer` looks for that. Without mmuda, a config
    with these backends fails on a path, and still works on an array.

    With `ignore_empty`, an image that can't be read is named, and training draws another. With
    `keep_place` too, for callers that count on one result per image, it is blank instead.
    """

    def __init__(self, *args: Any, keep_place: bool = False, **options: Any) -> None:
        super().__init__(*args, **options)
        self.keep_place = keep_place
        self.named: set[str] = set()
        self.missing_in_a_row = 0

    def transform(self, results: dict[str, Any]) -> dict[str, Any] | None:
        path = results["img_path"]
        try:
            results = self._load(results)
            self.missing_in_a_row = 0
            return results
        except UnreadableImage as error:
            if not self.ignore_empty:
                raise UserError(f"{path} can't be loaded: {error}.") from error
            self._pass_over(path, error)
        if not self.keep_place:
            return None
        return self._with(results, np.zeros((results["height"], results["width"], 3), np.uint8))

    def _load(self, results: dict[str, Any]) -> dict[str, Any]:
        if self.imdecode_backend in BACKENDS.values():
            stretch = self.imdecode_backend == BACKENDS[True]
            return self._with(results, read_pixels(results["img_path"], stretch_contrast=stretch))
        if (loaded := super().transform(results)) is None:
            raise MissingImage("missing or unreadable")
        return loaded

    def _with(self, results: dict[str, Any], pixels: np.ndarray) -> dict[str, Any]:
        pixels = pixels.astype(np.float32) if self.to_float32 else pixels
        results.update(img=pixels, img_shape=pixels.shape[:2], ori_shape=pixels.shape[:2])
        return results

    def _pass_over(self, path: str, error: UnreadableImage) -> None:
        self.missing_in_a_row += isinstance(error, MissingImage)
        if self.missing_in_a_row >= _MAX_MISSING_IN_A_ROW:
            raise UserError(
                f"The images are gone: {path} is missing, like the {_MAX_MISSING_IN_A_ROW - 1} "
                "tried before it. Put them back or correct their path, and resume the run."
            )
        if path not in self.named:
            self.named.add(path)
            print(f"skipped {path}: {error}", file=sys.stderr)


def build_pipeline(steps: Sequence[Any], *, keep_place: bool = False) -> Compose:
    """A config that asks for grey or unchanged pixels keeps mmcv's decoder."""
    pipeline = Compose(steps)
    for index, step in enumerate(pipeline.transforms):
        if type(step) in (LoadImageFromFile, LoadPixels):
            backend = step.imdecode_backend
            if step.color_type.startswith("color") and backend not in BACKENDS.values():
                backend = BACKENDS[True]
            pipeline.transforms[index] = LoadPixels(
                step.to_float32, step.color_type, backend, ignore_empty=True, keep_place=keep_place
            )
    return pipeline
