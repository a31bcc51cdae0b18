"""Draw small street scenes, clear or foggy, whose boxes are known exactly."""

import colorsys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from mmuda.files import write_json

CLASSES = ("car", "tree")
WIDTH, HEIGHT = 160, 96
_HORIZON = 36

Corners = tuple[int, int, int, int]


def write_scenes(folder: Path, count: int, *, foggy: bool, seed: list[int]) -> Path:
    """Write `folder/*.png` and a COCO file beside the folder, and return that file's path."""
    folder.mkdir(parents=True)
    rng = np.random.default_rng(seed)
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for index in range(1, count + 1):
        picture, objects = _scene(rng)
        _add_fog_and_noise(picture, rng, foggy).save(folder / f"{index:04d}.png")
        images.append(dict(id=index, file_name=f"{index:04d}.png", width=WIDTH, height=HEIGHT))
        for label, (x1, y1, x2, y2) in objects:
            annotations.append(
                dict(
                    id=len(annotations) + 1,
                    image_id=index,
                    category_id=label + 1,
                    bbox=[x1, y1, x2 - x1, y2 - y1],
                    area=(x2 - x1) * (y2 - y1),
                    iscrowd=0,
                )
            )
    categories = [dict(id=label, name=name) for label, name in enumerate(CLASSES, 1)]
    labels = folder.with_suffix(".json")
    write_json(labels, dict(images=images, annotations=annotations, categories=categories))
    return labels


def _scene(rng: np.random.Generator) -> tuple[Image.Image, list[tuple[int, Corners]]]:
    picture = Image.new("RGB", (WIDTH, HEIGHT), _colour(rng.uniform(0.53, 0.62), 0.45, 0.95))
    pen = ImageDraw.Draw(picture)
    for left in rng.integers(-10, WIDTH, 7).tolist():
        roof = (left, int(rng.integers(6, 28)), left + int(rng.integers(12, 30)), _HORIZON)
        pen.rectangle(roof, _colour(rng.random(), 0.25, rng.uniform(0.4, 0.8)))
    pen.rectangle((0, _HORIZON, WIDTH, HEIGHT), _colour(rng.random(), 0.1, rng.uniform(0.35, 0.55)))
    lane = int(rng.integers(55, 85))
    for left in range(-rng.integers(24), WIDTH, 24):
        pen.line((left, lane, left + 12, lane), (225, 225, 215), 2)

    objects = []
    slots = rng.permutation(4)[: rng.integers(2, 5)]  # One object per column, so none is hidden.
    for bottom, slot in sorted(zip(rng.integers(48, HEIGHT - 1, len(slots)), slots, strict=True)):
        label = int(rng.integers(len(CLASSES)))
        long = int(bottom * rng.uniform(0.4, 0.5))  # Lower objects are nearer, and so larger.
        width, height = (long, long * 5 // 9) if label == 0 else (long * 2 // 3, long)
        left = int(np.clip(20 + 40 * slot + rng.integers(-7, 8) - width // 2, 0, WIDTH - width))
        corners = (left, int(bottom) - height, left + width, int(bottom))
        (_car, _tree)[label](pen, corners, rng)
        objects.append((label, corners))
    return picture, objects


def _car(pen: ImageDraw.ImageDraw, box: Corners, rng: np.random.Generator) -> None:
    paint = _colour(rng.random(), 0.85, rng.uniform(0.7, 1))
    pen.rounded_rectangle(_part(box, 0.2, 0, 0.8, 0.5), 2, paint)
    pen.rounded_rectangle(_part(box, 0, 0.35, 1, 0.82), 2, paint)
    pen.rectangle(_part(box, 0.28, 0.1, 0.72, 0.38), (190, 225, 240))
    for left in (0.12, 0.66):
        pen.ellipse(_part(box, left, 0.6, left + 0.22, 1), (20, 20, 20))


def _tree(pen: ImageDraw.ImageDraw, box: Corners, rng: np.random.Generator) -> None:
    pen.rectangle(_part(box, 0.4, 0.5, 0.6, 1), (85, 55, 30))
    pen.ellipse(
        _part(box, 0, 0, 1, 0.7), _colour(rng.uniform(0.2, 0.4), 0.8, rng.uniform(0.4, 0.75))
    )


def _part(box: Corners, left: float, top: float, right: float, bottom: float) -> list[float]:
    x, y, width, height = box[0], box[1], box[2] - box[0] - 1, box[3] - box[1] - 1
    return [x + left * width, y + top * height, x + right * width, y + bottom * height]


def _colour(hue: float, saturation: float, value: float) -> tuple[int, ...]:
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, saturation, value))


def _add_fog_and_noise(picture: Image.Image, rng: np.random.Generator, foggy: bool) -> Image.Image:
    pixels = np.asarray(picture, dtype=np.float64)
    if foggy:  # The fog is denser towards the horizon.
        visible = np.linspace(0.7, 1, HEIGHT)[:, None, None] * rng.uniform(0.25, 0.4)
        pixels = pixels * visible + rng.uniform(190, 215) * (1 - visible)
    noisy = pixels + rng.normal(0, 2, pixels.shape)
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))
