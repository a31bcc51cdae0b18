"""Layers, critics and the adapters that wrap a plain mmdet detector. Importing registers them."""

from mmuda.models.adapter import Adapter, DomainBatch
from mmuda.models.context import with_context
from mmuda.models.critics import PatchCritic, RoICritic
from mmuda.models.cycle_gan import CycleGAN
from mmuda.models.dinov2 import DINOv2, TokenPyramid
from mmuda.models.discriminators import GlobalDiscriminator, PixelDiscriminator, RoIDiscriminator
from mmuda.models.domain_losses import (
    DomainCrossEntropy,
    DomainFocal,
    DomainLeastSquares,
    DomainSoftmax,
)
from mmuda.models.dss import DSSConv, convert_to_dss
from mmuda.models.global_alignment import GlobalAlignment
from mmuda.models.gradient_reversal import GradientReversal
from mmuda.models.joint_adversarial import JointAdversarial
from mmuda.models.labeller import Labeller
from mmuda.models.local_alignment import LocalAlignment
from mmuda.models.region_alignment import RegionAlignment
from mmuda.models.self_training import SelfTraining
from mmuda.models.translator import Translator
from mmuda.models.vgg import VGG16, VGG16BBoxHead

__all__ = [
    "VGG16",
    "Adapter",
    "CycleGAN",
    "DINOv2",
    "DSSConv",
    "DomainBatch",
    "DomainCrossEntropy",
    "DomainFocal",
    "DomainLeastSquares",
    "DomainSoftmax",
    "GlobalAlignment",
    "GlobalDiscriminator",
    "GradientReversal",
    "JointAdversarial",
    "Labeller",
    "LocalAlignment",
    "PatchCritic",
    "PixelDiscriminator",
    "RegionAlignment",
    "RoICritic",
    "RoIDiscriminator",
    "SelfTraining",
    "TokenPyramid",
    "Translator",
    "VGG16BBoxHead",
    "convert_to_dss",
    "with_context",
]
