"""The views of an image in which the guard runs a detector."""

from typing import Any, NamedTuple

import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_flip
from torch import Tensor
from torch.nn.functional import interpolate

from mmuda.inference.predictor import Predictor, as_rows


class View(NamedTuple):
    """The image, shrunk by `zoom` on a canvas of its own size, as some detectors need that size."""

    zoom: float
    position: float  # From 0, the canvas's top left corner, to 1, its bottom right one.
    flipped: bool

    def apply(self, image: Tensor) -> Tensor:
        """From (3, H, W) to the same shape."""
        (top, left), (height, width) = self._place(image)
        canvas = image.float().mean((1, 2), keepdim=True).expand(image.shape).clone()
        canvas[:, top : top + height, left : left + width] = interpolate(
            image[None].float(), (height, width), mode="bilinear", antialias=True
        )[0]
        return canvas.flip(2) if self.flipped else canvas

    def restore(self, boxes: Tensor, image: Tensor) -> Tensor:
        """(N, 4) boxes of the view, in the coordinates of `image`."""
        (top, left), (height, width) = self._place(image)
        boxes = bbox_flip(boxes, image.shape[1:]) if self.flipped else boxes
        zoom = boxes.new_tensor([width / image.shape[2], height / image.shape[1]] * 2)
        return (boxes - boxes.new_tensor([left, top] * 2)).div(zoom)

    def _place(self, image: Tensor) -> tuple[list[int], list[int]]:
        size = [max(round(side * self.zoom), 1) for side in image.shape[1:]]
        room = (side - used for side, used in zip(image.shape[1:], size, strict=True))
        return [round(self.position * free) for free in room], size


def guard_views(flip: bool) -> list[View]:
    return [View(1.0, 0, False), View(0.9, 0.5, flip), View(0.8, 1, False)]


def detect_in_views(
    predictor: Predictor, packed: dict[str, Any], views: list[View]
) -> list[list[list[float]]]:
    """For each view of a pipeline's output, its detections as rows of box, score and class."""
    # CenterNet and CornerNet subtract their padding's `border`, but views are of the padded image.
    image, meta = packed["inputs"], packed["data_samples"].metainfo | dict(border=(0, 0, 0, 0))
    samples = [DetDataSample(metainfo=meta)] * len(views)
    detections, _ = predictor.predict([view.apply(image) for view in views], samples)
    return [
        torch.column_stack([view.restore(rows[:, :4], image), rows[:, 4:]]).tolist()
        for view, rows in zip(views, map(as_rows, detections), strict=True)
    ]
