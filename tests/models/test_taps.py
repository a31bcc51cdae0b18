import pytest
import torch
from mmengine.registry import MODELS

from mmuda.errors import UserError
from mmuda.models.taps import find_tap, tapping


@pytest.mark.parametrize(
    "config",
    [
        dict(type="ResNet", depth=18, base_channels=8),
        dict(type="SwinTransformer", embed_dims=12, depths=(1, 1, 1, 1)),
    ],
)
def test_a_stride_gives_the_backbones_own_output(config):
    backbone, pixels = MODELS.build(config), torch.randn(1, 3, 64, 96)
    backbone.eval()
    taps = [find_tap(backbone, stride) for stride in (8, 16)]
    with tapping(backbone, taps, then_stop=True) as maps:
        backbone(pixels)
    torch.testing.assert_close([maps[tap] for tap in taps], list(backbone(pixels)[1:3]))
    assert [tap.channels for tap in taps] == [maps[tap].shape[1] for tap in taps]


def test_layers_after_the_last_tap_do_not_run(detector):
    backbone, ran = detector.backbone, []
    tap = find_tap(backbone, "layer1")
    assert backbone.norm1.training and backbone.norm1.num_batches_tracked == 0
    for name in ("layer1", "layer2"):
        getattr(backbone, name).register_forward_pre_hook(lambda *_, name=name: ran.append(name))
    with tapping(backbone, [tap], then_stop=True):
        backbone(torch.randn(1, 3, 64, 64))
    assert ran == ["layer1"]
    with pytest.raises(UserError, match=r"no layer 'conv3'.*layer4"):
        find_tap(backbone, "conv3")
