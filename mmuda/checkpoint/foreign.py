"""Recognise other frameworks' checkpoints, so that their refusal can show the way forward."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from mmuda.checkpoint.files import Checkpoint, read_checkpoint
from mmuda.compat.safe_load import UnreadableCheckpoint
from mmuda.errors import UserError

_BY_SUFFIX = {
    ".onnx": "an ONNX model",
    ".engine": "a TensorRT engine",
    ".torchscript": "a TorchScript model",
    ".weights": "a Darknet model",
    ".pdparams": "a Paddle checkpoint",
    **dict.fromkeys((".pb", ".tflite", ".h5", ".keras"), "a TensorFlow model"),
}
# How the names of their weights, or of the classes that they pickle, begin.
_BY_NAME = {
    "an Ultralytics YOLO checkpoint": ("ultralytics.", "models.yolo.", "model.0.", "model.model."),
    "a detectron2 checkpoint": (
        "detectron2.",
        "backbone.bottom_up.",
        "backbone.stem.conv1.norm.",
        "proposal_generator.",
    ),
    "a torchvision checkpoint": ("torchvision.", "backbone.body.", "head.classification_head."),
    "a Hugging Face Transformers checkpoint": ("transformers.", "model.backbone."),
}


def read_mmdet_checkpoint(name: str) -> Checkpoint:
    suffix = Path(name).suffix.lower()
    if suffix in _BY_SUFFIX:
        raise _refusal(name, _BY_SUFFIX[suffix])
    try:
        checkpoint = read_checkpoint(name)
    except UnreadableCheckpoint as error:
        if kind := _kind_of([error.needs]):
            raise _refusal(name, kind) from error
        if suffix == ".pkl":
            raise _refusal(name, "a pickle, as detectron2's model zoo has them") from error
        raise
    state = checkpoint["state_dict"]
    if kind := _kind_of(list(_weight_names(state))):
        raise _refusal(name, kind)
    if not any(key.startswith("backbone.") and isinstance(state[key], Tensor) for key in state):
        raise _refusal(
            name,
            "not an mmdet detector's checkpoint",
            " A backbone's weights go in --cfg-options model.backbone.init_cfg.checkpoint=FILE.",
        )
    return checkpoint


def _weight_names(state: Mapping[str, Any]) -> Iterator[str]:
    """Training scripts keep the weights under a key of their own, such as `model`."""
    for key, value in state.items():
        yield from map(str, value) if isinstance(value, Mapping) else [key]


def _kind_of(names: list[str]) -> str | None:
    kinds = (kind for kind, starts in _BY_NAME.items() if any(n.startswith(starts) for n in names))
    return next(kinds, None)


def _refusal(name: str, kind: str, more: str = "") -> UserError:
    return UserError(
        f"{name} is {kind}, and only mmdet's can be adapted. Leave out --weights: a detector is "
        "then trained on --source, which can be the data set that this model was trained on, in "
        f"COCO, VOC, YOLO or any other format that `mmuda inspect` reads.{more}"
    )
