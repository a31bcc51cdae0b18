"""mmcv's `MMSyncBN` is a compiled op, and can't be built outside a distributed run.

It exists because torch's `SyncBatchNorm` once refused empty batches. Their weights are the same.
"""

from importlib import import_module

from mmengine.registry import MODELS
from torch import nn


def use_torch_sync_batch_norm() -> None:
    import_module("mmcv.ops")  # It registers the name, and would refuse to do so second.
    MODELS.register_module("MMSyncBN", force=True, module=nn.SyncBatchNorm)
