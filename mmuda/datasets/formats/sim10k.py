"""SIM10k, as it is downloaded."""

import random
from pathlib import Path

from mmuda.datasets.formats.layout import expect, expect_beside
from mmuda.datasets.formats.voc import read_voc_boxes
from mmuda.datasets.images.folder import stated_size
from mmuda.datasets.records import Collection, Record
from mmuda.errors import UserError


def read_sim10k(root: Path, share: float, seed: int) -> Collection:
    """The cars in a random `share` of the images, chosen by `seed` alone."""
    images = expect(root, "VOC2012/JPEGImages/*.jpg", "SIM10k")
    expect(root, "VOC2012/Annotations/*.xml", "SIM10k")
    if not 0 < share <= 1:
        raise UserError(f"share={share}: give the share of SIM10k to use, above 0 and up to 1.")
    chosen = sorted(random.Random(seed).sample(images, max(round(share * len(images)), 1)))
    data = Collection(root / "VOC2012", [], ["car"])
    for image in chosen:
        labels = expect_beside(root / "VOC2012/Annotations" / f"{image.stem}.xml", image)
        cars = [box for box in read_voc_boxes(labels)[0] if box.name == "car"]
        boxes = data.usable_boxes(cars, labels)
        data.records.append(Record(image, *stated_size(image), boxes))
    return data
