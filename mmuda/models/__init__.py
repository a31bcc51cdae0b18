"""Layers, critics and the adapters that wrap a plain mmdet detector. Importing registers them."""

from mmuda.models.adapter import Adapter, DomainBatch
from mmuda.models.context import with_context
from mmuda.models.critics import PatchCritic, RoICritic
from mmuda.models.dinov2 import DINOv2, TokenPyramid
from mmuda.models.discriminators import GlobalDiscriminator, PixelDiscriminator, RoIDiscriminator
from mmuda.models.domain_losses import DomainCrossEntropy, DomainFocal, DomainLeastSquares
from mmuda.models.dss import DSSConv, convert_to_dss
from mmuda.models.global_alignment import GlobalAlignment
from mmuda.models.gradient_reversal import GradientReversal
from mmuda.models.joint_adversarial import JointAdversarial
from mmuda.models.labeller import Labeller
from mmuda.models.local_alignment import LocalAlignment
from mmuda.models.self_training import SelfTraining
from mmuda.models.vgg import VGG16, VGG16BBoxHead

__all__ = [
    "VGG16",
    "Adapter",
    "DINOv2",
    "DSSConv",
    "DomainBatch",
    "DomainCrossEntropy",
    "DomainFocal",
    "DomainLeastSquares",
    "GlobalAlignment",
    "GlobalDiscriminator",
    "GradientReversal",
    "JointAdversarial",
    "Labeller",
    "LocalAlignment",
    "PatchCritic",
    "PixelDiscriminator",
    "RoICritic",
    "RoIDiscriminator",
    "SelfTraining",
    "TokenPyramid",
    "VGG16BBoxHead",
    "convert_to_dss",
    "with_context",
]
