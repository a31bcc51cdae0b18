"""The staged runner, its loops and its hooks. Importing this registers all of mmuda."""

import mmuda.datasets.benchmarks
import mmuda.methods.self_training.pseudo_labels
import mmuda.methods.translation.dataset
from mmuda.checkpoint.files import register_checkpoint_schemes
from mmuda.compat.centernet_head import let_centernet_predict_without_border
from mmuda.compat.checkpointing import default_to_non_reentrant_checkpoints
from mmuda.compat.config_paths import resolve_package_prefixes
from mmuda.compat.crowddet import let_crowddet_take_other_data
from mmuda.compat.masked_convolution import let_masked_convolutions_take_batches
from mmuda.compat.paa_head import fit_paa_mixtures_in_float64
from mmuda.compat.ssd_head import let_ssd_predict
from mmuda.compat.sync_batch_norm import use_torch_sync_batch_norm
from mmuda.engine.hooks.training import (
    DetectorEMAHook,
    FreezeHook,
    ReversalRampHook,
    StrongViewHook,
)
from mmuda.engine.run.runner import StagedRunner
from mmuda.engine.stage.loops import (
    AdaptationLoop,
    CycleGANLoop,
    GlobalAlignmentLoop,
    JointLoop,
    LabellerLoop,
    LocalAlignmentLoop,
    RegionAlignmentLoop,
)
from mmuda.methods.adversarial import adapter
from mmuda.methods.dss.gradient_histograms import GradientHistogramHook
from mmuda.methods.scda import region_alignment
from mmuda.methods.self_training import labeller, student
from mmuda.methods.translation import cycle_gan
from mmuda.methods.wasserstein import critics, local_alignment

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
fit_paa_mixtures_in_float64()
let_centernet_predict_without_border()
let_masked_convolutions_take_batches()
let_ssd_predict()
let_crowddet_take_other_data()
use_torch_sync_batch_norm()
default_to_non_reentrant_checkpoints()
