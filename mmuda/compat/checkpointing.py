"""mmdet's `with_cp` and mmengine's `activation_checkpointing` don't say which form of activation
checkpointing they want. torch then warns, and takes the older, reentrant form, which refuses a
backward pass to chosen weights."""

from functools import partial

import torch.utils.checkpoint
from mmengine.runner import activation_checkpointing

_non_reentrant = partial(torch.utils.checkpoint.checkpoint, use_reentrant=False)
for module in (torch.utils.checkpoint, activation_checkpointing):
    vars(module)["checkpoint"] = _non_reentrant
