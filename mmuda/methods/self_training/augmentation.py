"""Strong augmentation. It moves no pixel, so an image's boxes stay valid."""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from torch import Tensor

from mmuda.engine.stage.trainer import StageTrainer

_GREY = np.array([0.114, 0.587, 0.299], np.float32)  # of B, G and R


@dataclass(frozen=True)
class StrongAugmentation:
    """Colour jitter, grey, and blur for a `blurred` share of images; then up to `erased` boxes of
    noise, and black blocks of `block` pixels over a `masked` share of the image.

    Draws from numpy's global generator.
    """

    jitter: float = 0.4
    blurred: float = 0.5
    erased: int = 0
    masked: float = 0.0
    block: int = 32

    def __call__(self, image: Tensor) -> Tensor:
        """(3, H, W) in BGR from 0 to 255, as mmdet's pipelines pack it."""
        pixels: np.ndarray = image.permute(1, 2, 0).contiguous().numpy().astype(np.float32)
        pixels = self._jitter_colours(pixels)
        if np.random.rand() < self.blurred:
            pixels = cv2.GaussianBlur(pixels, (0, 0), np.random.uniform(0.1, 2.0))
        for _ in range(self.erased):
            if np.random.rand() < 0.5:
                _erase(pixels)
        height, width = pixels.shape[:2]
        hidden = np.random.rand(-(-height // self.block), -(-width // self.block)) < self.masked
        pixels[hidden.repeat(self.block, 0).repeat(self.block, 1)[:height, :width]] = 0
        return torch.from_numpy(pixels).permute(2, 0, 1).to(image.dtype)

    def _jitter_colours(self, pixels: np.ndarray) -> np.ndarray:
        spread = self.jitter * (np.random.rand() < 0.8)
        contrast, brightness, saturation = 1 + spread * np.random.uniform(-1, 1, 3)
        saturation *= np.random.rand() >= 0.2
        mixing = saturation * np.eye(3) + (1 - saturation) * _GREY
        offset = np.full((3, 1), (1 - contrast) * np.mean(cv2.mean(pixels)[:3]))
        matrix = brightness * np.hstack([contrast * mixing, offset])
        return cv2.transform(pixels, matrix).clip(0, 255)


def transfer_colours(image: Tensor, other: Tensor) -> Tensor:
    """`image` with each channel's mean and standard deviation taken from `other`."""
    std, mean = torch.std_mean(image.float(), (1, 2), keepdim=True)
    wanted_std, wanted_mean = torch.std_mean(other.float(), (1, 2), keepdim=True)
    moved = (image - mean) * (wanted_std / std.clamp(min=1)) + wanted_mean
    return moved.clamp(0, 255).to(image.dtype)


def _erase(pixels: np.ndarray) -> None:
    height, width = pixels.shape[:2]
    area, aspect = np.random.uniform(0.02, 0.2) * height * width, math.exp(np.random.uniform(-2, 2))
    tall, wide = min(int((area * aspect) ** 0.5), height), min(int((area / aspect) ** 0.5), width)
    top, left = np.random.randint(height - tall + 1), np.random.randint(width - wide + 1)
    pixels[top : top + tall, left : left + wide] = np.random.randint(256, size=(tall, wide, 3))


@HOOKS.register_module()
class StrongViewHook(Hook):
    """Applies `StrongAugmentation` to each training image, after any pipeline."""

    def __init__(self, **options: Any) -> None:
        self.augment = StrongAugmentation(**options)

    def before_train_iter(
        self, runner: StageTrainer, batch_idx: int, data_batch: Any = None
    ) -> None:
        data_batch["inputs"] = [self.augment(image) for image in data_batch["inputs"]]
