"""Layers, critics and the adapters that wrap a plain mmdet detector. Importing registers them."""

from mmuda.models import context, dinov2, domain_losses, vgg
from mmuda.models.adapter import Adapter
from mmuda.models.dss import convert_to_dss
