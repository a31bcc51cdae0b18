"""Sample the images and boxes of an mmdet data set."""

import random
from typing import Any


def fixed_sample(dataset: Any, count: int) -> list[int]:
    """The indices of up to `count` random images, the same ones on every call."""
    return random.Random(0).sample(range(len(dataset)), min(count, len(dataset)))


def objects_in(dataset: Any, index: int) -> list[dict[str, Any]]:
    """The boxes of one image, without the regions to ignore."""
    return [box for box in dataset.get_data_info(index)["instances"] if not box.get("ignore_flag")]
