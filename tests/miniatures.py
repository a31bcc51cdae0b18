"""The standard benchmarks in their real layouts, with a few small drawn images."""

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 128, 64
CITYSCAPES_IDS = (24, 25, 26, 27, 28, 31, 32, 33)


def _picture(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(list(path.name.encode()))
    Image.fromarray(rng.integers(0, 256, (HEIGHT, WIDTH, 3), dtype=np.uint8)).save(path)


def _text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def cityscapes(root):
    """The first scene of a split has one object per class and a group of cars; the second, none."""
    for split, city in (("train", "aachen"), ("val", "lindau")):
        for index in range(2):
            scene = f"{split}/{city}/{city}_00000{index}_000019"
            _picture(root / f"leftImg8bit/{scene}_leftImg8bit.png")
            for beta in (0.005, 0.01, 0.02):
                _picture(root / f"leftImg8bit_foggy/{scene}_leftImg8bit_foggy_beta_{beta}.png")
            mask = np.full((HEIGHT, WIDTH), 7, np.uint16)
            if index == 0:
                for slot, class_id in enumerate(CITYSCAPES_IDS):
                    mask[4:30, 16 * slot : 16 * slot + 12] = class_id * 1000
                mask[40, 35] = 26000  # A part of the car that something cuts off.
                mask[50:64, 100:128] = 26
                mask[50:60, 0:9] = 29001  # A caravan, which is no class of the benchmark.
            (root / "gtFine" / split / city).mkdir(parents=True, exist_ok=True)
            Image.fromarray(mask).save(root / f"gtFine/{scene}_gtFine_instanceIds.png")


def sim10k(root):
    box = "<bndbox><xmin>10</xmin><ymin>12</ymin><xmax>50.5</xmax><ymax>40</ymax></bndbox>"
    objects = "".join(f"<object><name>{name}</name>{box}</object>" for name in ("motorbike", "car"))
    (root / "VOC2012/ImageSets").mkdir(parents=True)
    for index in range(3384645, 3384655):
        _picture(root / f"VOC2012/JPEGImages/{index}.jpg")
        _text(root / f"VOC2012/Annotations/{index}.xml", f"<annotation>{objects}</annotation>")


def kitti(root):
    lines = [
        f"{name} 0.00 0 -1.57 {left}.00 10.50 {left + 25}.25 40.00 1.6 1.7 3.6 -0.6 1.7 46 -1.5"
        for name, left in (("Car", 2), ("Van", 30), ("Pedestrian", 60), ("DontCare", 90))
    ]
    for index in range(2):
        _picture(root / f"training/image_2/00000{index}.png")
        _text(root / f"training/label_2/00000{index}.txt", "\n".join(lines) + "\n")
