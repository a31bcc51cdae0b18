"""Read and change a detector's `model` config."""

from typing import Any

from mmuda.config.tree import Settings, short_type, walk


def without_pretrained(model_cfg: Settings) -> None:
    """Remove the pretrained weights from a config in place, so that it downloads nothing."""
    for node in walk(model_cfg):
        node.pop("pretrained", None)
        if names_checkpoint(node.get("init_cfg")):
            del node["init_cfg"]


def names_checkpoint(cfg: Any) -> bool:
    """Whether any part has a `checkpoint`. PVT, for one, loads it without `type='Pretrained'`."""
    return any(node.get("checkpoint") for node in walk(cfg))


def set_class_count(model: Settings, count: int) -> None:
    for node in walk([part for key, part in model.items() if key != "rpn_head"]):
        if "num_classes" in node:
            node["num_classes"] = count


def detection_cap(model: Settings) -> int | None:
    """The maximum number of detections per image, or None if there is no limit."""
    nodes = (model, *walk(model.get("test_cfg")))
    limits = (node.get(key) for node in nodes for key in ("max_per_img", "num_queries"))
    return min((limit for limit in limits if limit and limit > 0), default=None)


def describe_model(model: Settings) -> str:
    """For example, "FasterRCNN on ResNet 50"."""
    backbone = model["backbone"]
    return f"{short_type(model)} on {short_type(backbone)} {backbone.get('depth', '')}".strip()
