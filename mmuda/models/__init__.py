"""Layers, critics and the adapters that wrap a plain mmdet detector. Importing registers them."""

from mmuda.models.adapter import Adapter, DomainBatch
from mmuda.models.context import with_context
from mmuda.models.critics import PatchCritic, RoICritic
from mmuda.models.discriminators import GlobalDiscriminator, PixelDiscriminator, RoIDiscriminator
from mmuda.models.domain_losses import DomainCrossEntropy, DomainFocal, DomainLeastSquares
from mmuda.models.dss import DSSConv, convert_to_dss
from mmuda.models.global_alignment import GlobalAlignment
from mmuda.models.gradient_reversal import GradientReversal
from mmuda.models.joint_adversarial import JointAdversarial
from mmuda.models.local_alignment import LocalAlignment
from mmuda.models.vgg import VGG16, VGG16BBoxHead

__all__ = [
    "VGG16",
    "Adapter",
    "DSSConv",
    "DomainBatch",
    "DomainCrossEntropy",
    "DomainFocal",
    "DomainLeastSquares",
    "GlobalAlignment",
    "GlobalDiscriminator",
    "GradientReversal",
    "JointAdversarial",
    "LocalAlignment",
    "PatchCritic",
    "PixelDiscriminator",
    "RoICritic",
    "RoIDiscriminator",
    "VGG16BBoxHead",
    "convert_to_dss",
    "with_context",
]
