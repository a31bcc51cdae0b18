"""Layers, critics and the adapters that wrap a plain mmdet detector. Importing registers them."""

from mmuda.models.adapter import Adapter, DomainBatch
from mmuda.models.critics import PatchCritic, RoICritic
from mmuda.models.global_alignment import GlobalAlignment
from mmuda.models.gradient_reversal import GradientReversal
from mmuda.models.local_alignment import LocalAlignment

__all__ = [
    "Adapter",
    "DomainBatch",
    "GlobalAlignment",
    "GradientReversal",
    "LocalAlignment",
    "PatchCritic",
    "RoICritic",
]
