"""The staged runner, its loops and its hooks. Importing this registers all of mmuda."""

import mmuda.datasets.benchmarks
import mmuda.datasets.model_labels
import mmuda.datasets.translated  # noqa: F401
from mmuda.compat.config_paths import resolve_package_prefixes
from mmuda.compat.ssd_head import let_ssd_predict
from mmuda.engine.checkpoints import register_checkpoint_schemes
from mmuda.engine.gradient_histograms import GradientHistogramHook
from mmuda.engine.hooks import DetectorEMAHook, FreezeHook, ReversalRampHook, StrongViewHook
from mmuda.engine.loops import (
    AdaptationLoop,
    CycleGANLoop,
    GlobalAlignmentLoop,
    JointLoop,
    LabellerLoop,
    LocalAlignmentLoop,
    RegionAlignmentLoop,
)
from mmuda.engine.staged_runner import StagedRunner

__all__ = [
    "AdaptationLoop",
    "CycleGANLoop",
    "DetectorEMAHook",
    "FreezeHook",
    "GlobalAlignmentLoop",
    "GradientHistogramHook",
    "JointLoop",
    "LabellerLoop",
    "LocalAlignmentLoop",
    "RegionAlignmentLoop",
    "ReversalRampHook",
    "StagedRunner",
    "StrongViewHook",
]

resolve_package_prefixes()
register_checkpoint_schemes()
let_ssd_predict()
