"""Recognise other frameworks' checkpoints, and refuse them with advice on what to do instead."""

from collections.abc import Mapping
from pathlib import Path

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
# Prefixes of the names of their weights, or of the classes that they pickle.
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
    """Like `read_checkpoint`, but anything other than an mmdet detector is a `UserError`."""
    suffix = Path(name).suffix.lower()
    if suffix in _BY_SUFFIX:
        raise _refusal(name, _BY_SUFFIX[suffix])
    try:
        checkpoint = read_checkpoint(name)
    except UnreadableCheckpoint as error:
        if kind := _kind_of([error.needs]):
            raise _refusal(name, kind) from error
        if suffix == ".pkl":
            raise _refusal(name, "a pickle, like those of detectron2's model zoo") from error
        raise
    state = checkpoint["state_dict"]
    # Training scripts often nest the weights under a key such as `model`.
    nested = [state[key] if isinstance(state[key], Mapping) else [key] for key in state]
    if kind := _kind_of([str(key) for keys in nested for key in keys]):
        raise _refusal(name, kind)
    if not any(key.startswith("backbone.") and isinstance(state[key], Tensor) for key in state):
        hint = " A backbone's weights go in --cfg-options model.backbone.init_cfg.checkpoint=FILE."
        raise _refusal(name, "not an mmdet detector's checkpoint", hint)
    return checkpoint


def _kind_of(names: list[str]) -> str | None:
    kinds = (kind for kind, starts in _BY_NAME.items() if any(n.startswith(starts) for n in names))
    return next(kinds, None)


def _refusal(name: str, kind: str, hint: str = "") -> UserError:
    return UserError(
        f"{name} is {kind}, and only mmdet's can be adapted. Leave out --weights: a detector is "
        "then trained on --source, which can be the data set that this model was trained on, in "
        f"COCO, VOC, YOLO or any other format that `mmuda inspect` reads.{hint}"
    )
