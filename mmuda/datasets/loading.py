"""Load images with `read_pixels` in an mmdet pipeline, whose config names `LoadImageFromFile`."""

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

_MAX_MISSING_IN_A_ROW = 500  # mmengine raises an unexplained Exception after 1,000.


@TRANSFORMS.register_module(LOADER)
class LoadPixels(LoadImageFromFile):
    """mmcv's loader, with `read_pixels` as two more values of `imdecode_backend`.

    It is registered under the stock name, because mmdet's `DetInferencer` looks for that name.
    Without mmuda, a config with these backends fails on a path, but still works on an array.

    With `ignore_empty`, an unreadable image is reported, and training draws another. If
    `keep_place` is also set, a blank image replaces it, for callers that need one result per image.
    """

    def __init__(self, *args: Any, keep_place: bool = False, **options: Any) -> None:
        super().__init__(*args, **options)
        self.keep_place = keep_place
        self.reported: set[str] = set()
        self.missing_in_a_row = 0

    def transform(self, results: dict[str, Any]) -> dict[str, Any] | None:
        path = results["img_path"]
        try:
            pixels = self._read(path)
            self.missing_in_a_row = 0
        except UnreadableImage as error:
            if not self.ignore_empty:
                raise UserError(f"{path} can't be loaded: {error}.") from error
            self._report(path, error)
            if not self.keep_place:
                return None
            pixels = np.zeros((results["height"], results["width"], 3), np.uint8)
        pixels = pixels.astype(np.float32) if self.to_float32 else pixels
        results.update(img=pixels, img_shape=pixels.shape[:2], ori_shape=pixels.shape[:2])
        return results

    def _read(self, path: str) -> np.ndarray:
        if self.imdecode_backend in BACKENDS.values():
            return read_pixels(path, stretch_contrast=self.imdecode_backend == BACKENDS[True])
        if (loaded := super().transform(dict(img_path=path))) is None:
            raise MissingImage("missing or unreadable")
        return np.asarray(loaded["img"])

    def _report(self, path: str, error: UnreadableImage) -> None:
        self.missing_in_a_row += isinstance(error, MissingImage)
        if self.missing_in_a_row >= _MAX_MISSING_IN_A_ROW:
            raise UserError(
                f"The images are gone: {path} is missing, like the {_MAX_MISSING_IN_A_ROW - 1} "
                "tried before it. Put them back or correct their path, and resume the run."
            )
        if path not in self.reported:
            self.reported.add(path)
            print(f"skipped {path}: {error}", file=sys.stderr)


def build_pipeline(steps: Sequence[Any], *, keep_place: bool = False) -> Compose:
    """Build a pipeline that skips unreadable images, and decodes colour ones with `read_pixels`.

    A config that asks for grey or unchanged pixels keeps mmcv's decoder.
    """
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
