"""mmcv's `MMSyncBN` is a compiled op, and can't be built outside a distributed run.

It exists because torch's `SyncBatchNorm` once refused empty batches. Their weights are the same.
"""

import mmcv.ops  # noqa: F401 (mmcv must register the name first, or it raises an error)
from mmengine.registry import MODELS
from torch import nn

MODELS.register_module("MMSyncBN", force=True, module=nn.SyncBatchNorm)
