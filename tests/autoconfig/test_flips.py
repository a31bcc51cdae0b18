import json

import numpy as np
import pytest
from helpers import SMALL_LABELLER
from mmcv.transforms import RandomFlip
from PIL import Image, ImageDraw

from mmuda.autoconfig.flips import swapped_classes
from mmuda.config.flips import flip_directions, remove_flips
from mmuda.datasets.mmdet_datasets import LabelledImages
from mmuda.engine.guard import views
from mmuda.methods.self_training import labeller

SHAPES = {
    "left": [(0, 0.5), (1, 0), (1, 1)],
    "right": [(1, 0.5), (0, 0), (0, 1)],
    "up": [(0.5, 0), (0, 1), (1, 1)],
    "down": [(0.5, 1), (0, 0), (1, 0)],
    "diamond": [(0.5, 0), (1, 0.5), (0.5, 1), (0, 0.5)],
}


def draw_shapes(folder, names, seed=0):
    """A COCO file of 30 noisy images with three shapes each. A class is a shape's first word."""
    rng, images, boxes = np.random.default_rng(seed), [], []
    folder.mkdir()
    for number in range(30):
        picture = Image.fromarray(rng.integers(0, 110, (96, 160, 3), np.uint8))
        for lane in range(3):
            label, size = int(rng.integers(len(names))), rng.integers(20, 48, 2)
            corner = np.array([52 * lane, rng.integers(48)])
            points = np.array(SHAPES[names[label].split()[0]]) * size + corner
            ImageDraw.Draw(picture).polygon(points.ravel().tolist(), (200, 160, 230))
            box = dict(image_id=number, category_id=label, bbox=np.append(corner, size).tolist())
            boxes.append(box | dict(id=len(boxes)))
        picture.save(folder / f"{number}.png")
        images.append(dict(id=number, file_name=f"{number}.png", width=160, height=96))
    categories = [dict(id=label, name=name) for label, name in enumerate(names)]
    coco = dict(images=images, annotations=boxes, categories=categories)
    folder.with_suffix(".json").write_text(json.dumps(coco))
    return folder.with_suffix(".json")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("names", "swapped"),
    [
        (["diamond", "left", "up", "right"], {"horizontal": ("left", "right")}),
        (["up", "down"], {"vertical": ("up", "down")}),
        (["left", "up", "diamond"], {}),
        (["left one", "left two"], {}),
    ],
    ids=["left and right among others", "up and down", "no twins", "classes that look alike"],
)
def test_only_a_flip_that_swaps_classes_is_found(tmp_path, names, swapped, seed):
    dataset = LabelledImages(str(draw_shapes(tmp_path / "shapes", names, seed)))
    assert swapped_classes(dataset, ["horizontal", "vertical"]) == swapped


@pytest.mark.parametrize("prob", [0.8, [0.4, 0.4]])
def test_removing_one_direction_keeps_the_chance_of_the_other(prob):
    step = dict(type="RandomFlip", prob=prob, direction=["horizontal", "vertical"])
    cfg = dict(train_dataloader=dict(dataset=dict(pipeline=[step])))
    remove_flips(cfg, ["horizontal"])
    flip = RandomFlip(step["prob"], step["direction"])
    np.random.seed(0)
    drawn = [flip(dict(img=np.zeros((2, 2, 3))))["flip_direction"] for _ in range(500)]
    assert set(drawn) == {None, "vertical"} and flip_directions(cfg) == ["vertical"]
    assert drawn.count("vertical") == pytest.approx(200, abs=30)


@pytest.mark.parametrize("names", [["left", "right"], ["up", "diamond"]])
def test_training_the_labeller_and_the_guard_flip_only_if_that_keeps_the_labels(
    quick_adapt, tmp_path, monkeypatch, names
):
    flipping = set()

    def watch(owner, name):
        flip = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: flipping.add(owner) or flip(*args))

    watch(labeller, "bbox_flip")
    watch(views, "bbox_flip")
    monkeypatch.setattr("mmcv.imflip", lambda image, **_: flipping.add("pipeline") or image)
    source, options = draw_shapes(tmp_path / "shapes", names), {"guard.images": 2, **SMALL_LABELLER}
    quick_adapt(
        tmp_path / "run", source, method="auto", iters=2, select="guard", cfg_options=options
    )
    assert flipping == (set() if "left" in names else {labeller, views, "pipeline"})
