"""A frozen DINOv2 (https://arxiv.org/abs/2304.07193) as an mmdet backbone, and a neck for it."""

import hashlib
import re
import time
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from mmengine.registry import MODELS
from mmengine.runner import CheckpointLoader
from torch import Tensor, nn
lazy from timm.models import VisionTransformer

from mmuda.errors import UserError, some_of
from mmuda.files import atomic

PATCH = 14
_SIZES = {"small": (384, 12, 6), "base": (768, 12, 12), "large": (1024, 24, 16)}
# From the names in Meta's Hugging Face checkpoints to timm's.
_RENAMES = {
    r"embeddings\.cls_token": "cls_token",
    r"embeddings\.position_embeddings": "pos_embed",
    r"embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^layernorm": "norm",
    r"encoder\.layer": "blocks",
    r"attention\.output\.dense": "attn.proj",
    r"attention\.attention": "attn",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
}


def dinov2_architecture(size: str | Sequence[int]) -> dict[str, Any]:
    if isinstance(size, str) and size not in _SIZES:
        raise UserError(f"DINOv2 has no size '{size}'. Choose among {some_of(_SIZES)}.")
    numbers = _SIZES[size] if isinstance(size, str) else size
    return dict(zip(("embed_dim", "depth", "num_heads"), numbers, strict=True))


@MODELS.register_module()
class DINOv2(nn.Module):
    """(N, 3, H, W) -> the last layer's (N, C, H / 14, W / 14).

    Args:
        size: "small", "base" or "large"; or a width, a depth and a number of heads.
        weights: By default, Meta's weights for that name.
        cache_bytes: On a CPU, this much of the feature maps is cached, so that an image costs one
            forward pass however often it is drawn. Runs can share the folder `shared_cache`.
    """

    def __init__(
        self,
        size: str | Sequence[int] = "small",
        weights: str | None = None,
        cache_bytes: float = 2e9,
    ) -> None:
        super().__init__()
        self.weights = self.pretrained_weights(size, weights)
        self.vit: Any = VisionTransformer(
            img_size=518,
            patch_size=PATCH,
            num_classes=0,
            init_values=1.0,
            dynamic_img_size=True,
            weight_init="skip" if self.weights else "",
            **dinov2_architecture(size),
        ).requires_grad_(False)
        self._cache: dict[bytes, Tensor] = {}
        self._room = cache_bytes
        self.shared_cache: Path | None = None
        self.reused_seconds = 0.0  # What the feature maps that it read took to compute.

    @staticmethod
    def pretrained_weights(
        size: object = "small", weights: str | None = None, **_: Any
    ) -> str | None:
        return weights or (f"hf://facebook/dinov2-{size}" if isinstance(size, str) else None)

    def init_weights(self) -> None:
        if not self.weights:
            return
        state = {}
        for key, value in CheckpointLoader.load_checkpoint(self.weights, "cpu", "silent").items():
            for theirs, ours in _RENAMES.items():
                key = re.sub(theirs, ours, key)
            state[key] = value
        for key in [key for key in state if ".attn.query." in key]:
            parts = [state.pop(key.replace("query", part)) for part in ("query", "key", "value")]
            state[key.replace("query", "qkv")] = torch.cat(parts)
        own = self.vit.state_dict()
        if unfit := [key for key in own if getattr(state.get(key), "shape", 0) != own[key].shape]:
            raise UserError(f"{self.weights} is not a DINOv2 of this size: {some_of(unfit, 3)}.")
        self.vit.load_state_dict({key: state[key] for key in own})

    @torch.no_grad()
    def forward(self, pixels: Tensor) -> tuple[Tensor]:
        if not pixels.is_cpu:
            return (self._encode(pixels),)
        key = hashlib.sha256(repr((pixels.shape, torch.is_autocast_enabled("cpu"))).encode())
        key.update(pixels.contiguous().numpy().data)
        if (tokens := self._cache.get(key.digest())) is None:
            tokens = self._read_or_encode(pixels, key.hexdigest())
            self._room -= tokens.nbytes
            if self._room >= 0:
                self._cache[key.digest()] = tokens
        return (tokens,)

    def _read_or_encode(self, pixels: Tensor, name: str) -> Tensor:
        if self.shared_cache is None:
            return self._encode(pixels)
        path = self.shared_cache / self._weights_digest / f"{name}.pth"
        if path.exists():
            tokens, seconds = torch.load(path, weights_only=True)
            self.reused_seconds += seconds
            return torch.as_tensor(tokens)
        began = time.monotonic()
        tokens = self._encode(pixels)
        if self._room > 0:
            with atomic(path) as scratch:
                torch.save((tokens, time.monotonic() - began), scratch)
        return tokens

    @cached_property
    def _weights_digest(self) -> str:
        digest = hashlib.sha256()
        for weight in self.vit.parameters():
            digest.update(weight.contiguous().numpy().data)
        return digest.hexdigest()[:16]

    def _encode(self, pixels: Tensor) -> Tensor:
        in_bfloat16 = pixels.is_cpu and torch.is_autocast_enabled("cpu")
        for block in self.vit.blocks:  # In bf16 on a CPU, plain products beat the fused kernel.
            block.attn.fused_attn = not in_bfloat16
        tokens = self.vit.forward_features(pixels)[:, self.vit.num_prefix_tokens :]
        tokens = tokens.to(torch.bfloat16) if in_bfloat16 else tokens
        return torch.unflatten(tokens, 1, (pixels.shape[2] // PATCH, -1)).permute(0, 3, 1, 2)


@MODELS.register_module()
class TokenPyramid(nn.Module):
    """Feature maps at twice, once and half the resolution of a vision transformer's."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.narrow = nn.Sequential(
            nn.Conv2d(in_channels, out_channels, 1), nn.GroupNorm(8, out_channels), nn.GELU()
        )
        self.enlarge = nn.ConvTranspose2d(out_channels, out_channels, 2, 2)
        self.levels = nn.ModuleList(
            nn.Conv2d(out_channels, out_channels, 3, stride, 1) for stride in (1, 1, 2)
        )

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, ...]:
        tokens = self.narrow(maps[0])
        inputs = (self.enlarge(tokens), tokens, tokens)
        return tuple(level(each) for level, each in zip(self.levels, inputs, strict=True))
