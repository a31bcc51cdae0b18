"""Replace mmengine's loaders of files, URLs and model zoos with ones that never run code."""

import hashlib
import re
from pathlib import Path
from typing import Any

import torch
from mmengine.runner import CheckpointLoader
from mmengine.runner import checkpoint as stock_loaders
from safetensors import SafetensorError
from safetensors.torch import load_file
lazy from huggingface_hub import hf_hub_download

from mmuda.compat.safe_load import UnreadableCheckpoint, safe_load
from mmuda.errors import UserError

# The revisions of the models that mmuda's presets and configs name, so that a later upload to
# their repositories can't change a result.
PINNED_REVISIONS = {
    "facebook/detr-resnet-50": "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "facebook/dinov2-large": "47b73eefe95e8d44ec3623f8890bd894b6ea2d6c",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "timm/resnet18.tv_in1k": "bbd144b3e5565108aad885f145491d11bc6ce807",
    "timm/resnet50.tv_in1k": "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
    "timm/vgg16.tv_in1k": "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
}
_ZOOS = ("torchvision://", "modelzoo://", "open-mmlab://", "openmmlab://", "mmcls://")


@CheckpointLoader.register_scheme("", force=True)
def _load_file(name: str, map_location: Any = None) -> Any:
    path = Path(name).expanduser()
    if not path.is_file():
        raise UserError(f"There is no checkpoint file at {path}. Check the path.")
    if path.suffix == ".safetensors":
        try:
            return load_file(path)
        except SafetensorError as error:
            raise UnreadableCheckpoint(path) from error
    return safe_load(path)


@CheckpointLoader.register_scheme(("http://", "https://"), force=True)
def _load_url(url: str, map_location: Any = None) -> Any:
    # Each URL gets a folder of its own, since many files have the same name, such as best.pth.
    folder = Path(torch.hub.get_dir(), "checkpoints", hashlib.sha256(url.encode()).hexdigest()[:12])
    path = folder / Path(url.partition("?")[0]).name
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        try:
            torch.hub.download_url_to_file(url, str(path))
        except OSError as error:
            raise _unreachable(url, error) from error
    return _load_file(str(path))


@CheckpointLoader.register_scheme(_ZOOS, force=True)
def _load_from_zoo(name: str, map_location: Any = None) -> Any:
    """Look the model up in mmengine's tables, and in its cache before downloading."""
    zoo, _, model = name.partition("://")
    if zoo in ("torchvision", "modelzoo"):
        urls = stock_loaders.get_torchvision_models()
    elif zoo == "mmcls":
        urls = stock_loaders.get_mmcls_models()
    else:
        urls = stock_loaders.get_external_models()
        model = stock_loaders.get_deprecated_model_names().get(model, model)
    if model not in urls:
        raise UserError(f"There is no model {name}. Check the name, or give a file or a URL.")
    location = urls[model]
    cached = Path(torch.hub.get_dir(), "checkpoints", Path(location).name)
    if cached.is_file():
        stored = _load_file(str(cached))
    elif re.fullmatch(r"torchvision://resnet\d+", name):
        try:  # Prefer the Hub's copy, as the presets do, so that users need only one host.
            stored = _load_from_hub(f"hf://timm/{model}.tv_in1k")
        except UserError:
            stored = _load_url(location)
    elif location.startswith(("http://", "https://")):
        stored = _load_url(location)
    else:
        stored = _load_file(str(Path(stock_loaders._get_mmengine_home(), location)))
    return stock_loaders._process_mmcls_checkpoint(stored) if zoo == "mmcls" else stored


@CheckpointLoader.register_scheme("hf://", force=True)
def _load_from_hub(name: str, map_location: Any = None) -> Any:
    """Download `hf://OWNER/MODEL[@REVISION][/FILE]` from the Hugging Face Hub."""
    parts = name.removeprefix("hf://").split("/")
    model, _, revision = "/".join(parts[:2]).partition("@")
    file = "/".join(parts[2:]) or "model.safetensors"
    try:
        path = hf_hub_download(model, file, revision=revision or PINNED_REVISIONS.get(model))
    except Exception as error:  # The hub client raises its HTTP library's errors too.
        raise _unreachable(name, error) from error
    return _load_file(path)


def _unreachable(name: str, error: Exception) -> UserError:
    return UserError(
        f"{name} can't be downloaded: {str(error).strip().partition('\n')[0]}\n"
        "Check the name and the network, or copy the file here and put its path in the config, "
        "as in --cfg-options model.backbone.init_cfg.checkpoint=FILE."
    )
