"""Look at a few of an mmdet data set's images."""

import random
from typing import Any


def fixed_sample(dataset: Any, count: int) -> list[int]:
    return random.Random(0).sample(range(len(dataset)), min(count, len(dataset)))


def objects_in(dataset: Any, index: int) -> list[dict[str, Any]]:
    """Its boxes, without the regions to ignore."""
    return [box for box in dataset.get_data_info(index)["instances"] if not box.get("ignore_flag")]
