"""The VGG16 parts of the original Faster R-CNN, which mmdet lacks."""

from typing import Any

from mmdet.models import Shared2FCBBoxHead
from mmengine.model import BaseModule
from mmengine.registry import MODELS
from mmengine.runner import CheckpointLoader
from torch import Tensor, nn
from torchvision.models import vgg

from mmuda.errors import UserError

# The names of fc6 and fc7 in timm's and in torchvision's checkpoints.
_FC_NAMES = (("pre_logits.fc1", "pre_logits.fc2"), ("classifier.0", "classifier.3"))


@MODELS.register_module()
class VGG16(BaseModule):
    """Up to conv5_3, at stride 16, with torchvision's names: `features.15` is conv3_3's ReLU."""

    def __init__(self, frozen_convs: int = 3, init_cfg: Any = None) -> None:
        super().__init__(init_cfg or dict(type="Kaiming", layer="Conv2d"))
        self.features = vgg.make_layers(vgg.cfgs["D"][:-1])
        convolutions = [layer for layer in self.features if isinstance(layer, nn.Conv2d)]
        for layer in convolutions[:frozen_convs]:
            layer.requires_grad_(False)

    def forward(self, pixels: Tensor) -> tuple[Tensor]:
        return (self.features(pixels),)


@MODELS.register_module()
class VGG16BBoxHead(Shared2FCBBoxHead):
    """VGG16's fc6 and fc7 with their dropout, starting from the classifier in `pretrained`."""

    def __init__(
        self, pretrained: str | None = None, fc_out_channels: int = 4096, **head: Any
    ) -> None:
        super().__init__(fc_out_channels=fc_out_channels, **head)
        self.relu = nn.Sequential(nn.ReLU(), nn.Dropout(0.5))
        self.pretrained = pretrained

    def init_weights(self) -> None:
        super().init_weights()
        if self.pretrained is None:
            return
        state = CheckpointLoader.load_checkpoint(self.pretrained, "cpu")
        names = next((pair for pair in _FC_NAMES if f"{pair[0]}.weight" in state), None)
        if names is None:
            raise UserError(f"{self.pretrained} lacks VGG16's fc6 and fc7. Give the whole network.")
        for layer, name in zip(self.shared_fcs, names, strict=True):
            weight, bias = state[f"{name}.weight"].flatten(1), state[f"{name}.bias"]
            layer.load_state_dict(dict(weight=weight, bias=bias))
