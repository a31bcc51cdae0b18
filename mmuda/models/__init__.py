"""What the methods share: the base of adapters, and every layer that can be inside a detector.

Exports name these modules in their `custom_imports`, so a module that registers a type can't move.
Importing this package registers the layers, and mends mmdet's own models.
"""

from mmuda.compat import checkpointing, crowddet, dense_heads, sync_batch_norm
from mmuda.models import context, dinov2, domain_losses, vgg
from mmuda.models.adapter import Adapter
from mmuda.models.dss import convert_to_dss
