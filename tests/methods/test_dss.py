from copy import deepcopy

import pytest
import torch
import torchvision
from helpers import changed, short_config, summary, weights
from mmcv.cnn import build_conv_layer
from mmengine.config import Config
from mmengine.registry import MODELS
from torch import nn

from mmuda import apis
from mmuda.engine.stage.optim import build_synced_wrapper
from mmuda.errors import UserError
from mmuda.models import convert_to_dss
from mmuda.models.dss import DSSConv, fold_scales
from mmuda.models.fast.speed_up import speed_up

SHAPES = [dict(), dict(groups=2), dict(groups=4), dict(dilation=2, padding=2, bias=False)]


def plain_gradient(layer, weight, pixels, upstream):
    weight = weight.detach().requires_grad_()
    output = nn.functional.conv2d(
        pixels, weight, layer.bias, layer.stride, layer.padding, layer.dilation, layer.groups
    )
    return output, torch.autograd.grad(output, weight, upstream)[0]


def suppressed(gradient, weight, strength=1.0):
    """Equation 4."""
    unit = weight / weight.norm()
    return gradient - strength * (gradient * unit).sum() * unit


def check_gradient(options, shape, fast):
    layer = build_conv_layer(dict(type="DSSConv", **options), 4, 4, 3, **shape)
    pixels = torch.randn(2, 4, 9, 9)
    if fast:
        speed_up(layer)
    else:
        layer, pixels = layer.double(), pixels.double()
    kind = "AmpOptimWrapper" if fast else "OptimWrapper"
    wrapper = build_synced_wrapper(layer, dict(type=kind, optimizer=dict(type="SGD", lr=1.0)))
    first_norm = layer.weight.detach().norm()
    layer(pixels)
    layer.weight.data *= 3  # So that the scale and the norm differ.
    weight = layer.weight.detach().clone()
    gain = options.get("scale", first_norm) / weight.norm() if "mode" in options else 1

    with wrapper.optim_context(layer):
        output = layer(pixels)
        upstream = output.detach() + torch.randn_like(output)  # Much of it lies along the weight.
        expected_output, gradient = plain_gradient(layer, gain * weight, pixels, upstream)
    output.backward(upstream)
    wrapper.step()
    tolerance = dict(atol=1e-3, rtol=1e-3) if fast else dict(atol=1e-11, rtol=1e-11)
    assert output.dtype == (torch.bfloat16 if fast else torch.float64)
    torch.testing.assert_close(output, expected_output, **tolerance)
    expected = gain * suppressed(gradient, weight, options.get("strength", 1.0))
    torch.testing.assert_close(weight - layer.weight.detach(), expected, **tolerance)


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("strength", [0.0, 0.3, 1.0, 2.0])
def test_project_steps_along_equation_4(strength, shape, fast):
    check_gradient(dict(strength=strength), shape, fast)


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("scale", [{}, {"scale": 1.0}])
def test_normalize_steps_along_the_scale_times_equation_6(scale, shape, fast):
    check_gradient(dict(mode="normalize", **scale), shape, fast)


def test_normalize_has_the_true_gradient_of_its_forward_pass():
    layer = DSSConv(2, 2, 3, mode="normalize", scale=0.7).double()
    pixels = torch.randn(1, 2, 5, 5).double()
    assert torch.autograd.gradcheck(
        lambda weight: torch.func.functional_call(layer, {"weight": weight}, pixels),
        layer.weight.detach().requires_grad_(),
    )


@pytest.mark.parametrize("mode", ["project", "normalize"])
def test_a_weight_of_zeros_learns_as_a_plain_one(mode):
    layer, pixels = DSSConv(2, 2, 3, mode=mode), torch.randn(1, 2, 5, 5)
    nn.init.zeros_(layer.weight)
    layer(pixels).sum().backward()
    expected = plain_gradient(layer, layer.weight, pixels, torch.ones(1, 2, 3, 3))[1]
    torch.testing.assert_close(layer.weight.grad, expected)
    layer.weight.data += 1
    torch.testing.assert_close(layer(pixels), layer._conv_forward(pixels, layer.weight, layer.bias))


@pytest.mark.parametrize("mode", ["project", "normalize"])
def test_conv_cfg_loads_a_plain_checkpoint_and_keeps_its_function(mode):
    plain, pixels = torchvision.models.resnet18().eval(), torch.randn(1, 3, 64, 64)
    backbone = MODELS.build(dict(type="ResNet", depth=18, conv_cfg=dict(type="DSSConv", mode=mode)))
    backbone.eval()
    backbone(pixels)  # Loading must replace the scales that this takes from the random weights.
    assert not backbone.load_state_dict(plain.state_dict(), strict=False).missing_keys
    assert sum(isinstance(layer, DSSConv) for layer in backbone.modules()) == 20
    expected = nn.Sequential(*list(plain.children())[:-2])(pixels)
    torch.testing.assert_close(backbone(pixels)[-1], expected)


BACKBONES = [
    dict(type="ResNeXt", depth=50, groups=4, base_width=4, base_channels=16),
    dict(type="RegNet", arch="regnetx_400mf"),
    dict(type="MobileNetV2", widen_factor=0.5),
    dict(type="SSDVGG", depth=16),
    dict(type="SwinTransformer", embed_dims=12, depths=(1, 1, 1, 1), drop_path_rate=0),
    dict(
        type="HRNet",
        extra={
            f"stage{n}": dict(
                num_modules=1,
                num_branches=n,
                block="BASIC",
                num_blocks=(1,) * n,
                num_channels=(8, 16, 32, 64)[:n],
            )
            for n in (1, 2, 3, 4)
        },
    ),
]


@pytest.mark.parametrize("mode", ["project", "normalize"])
@pytest.mark.parametrize("config", BACKBONES, ids=lambda config: config["type"])
def test_converting_and_exporting_leave_a_backbones_outputs_unchanged(config, mode):
    plain, pixels = MODELS.build(config), torch.randn(1, 3, 64, 64)
    plain.eval()
    backbone = deepcopy(plain)
    converted, skipped = convert_to_dss(backbone, mode=mode)
    assert converted == [name for name, m in plain.named_modules() if isinstance(m, nn.Conv2d)]
    assert converted and not skipped
    torch.testing.assert_close(backbone(pixels), plain(pixels))

    sum(level.square().mean() for level in backbone(pixels)).backward()
    for name in converted:
        weight = backbone.get_submodule(name).weight
        along = (weight.grad.double() * weight).sum().abs()
        assert along <= 1e-3 * weight.grad.double().norm() * weight.norm() + 1e-12
        weight.data += 0.3 * weight.std() * torch.randn_like(weight)
    plain.load_state_dict(fold_scales(backbone.state_dict()), strict=True)
    torch.testing.assert_close(plain(pixels), backbone(pixels), atol=1e-4, rtol=1e-4)


def test_converting_again_applies_new_options_and_keeps_the_function():
    backbone, pixels = nn.Sequential(nn.Conv2d(3, 4, 3)), torch.randn(1, 3, 5, 5)
    [layer] = backbone
    convert_to_dss(backbone, mode="normalize")
    backbone(pixels)
    layer.weight.data *= 3  # So that the scale and the norm differ.
    expected = backbone(pixels)
    for options, mode, strength in [
        (dict(mode="normalize"), "normalize", 1),
        (dict(), "normalize", 1),
        (dict(mode="project", strength=0.5), "project", 0.5),
        (dict(mode="project"), "project", 0.5),
        (dict(strength=0.25), "project", 0.25),
        (dict(mode="normalize"), "normalize", 1),
    ]:
        assert convert_to_dss(backbone, **options).converted == ["0"]
        assert (layer.mode, layer.strength) == (mode, strength)
        assert ("dss_scale" in layer.state_dict()) == (mode == "normalize")
        torch.testing.assert_close(backbone(pixels), expected)
    convert_to_dss(backbone, scale=2.0)
    unit = layer.weight / layer.weight.norm()
    torch.testing.assert_close(backbone(pixels), nn.functional.conv2d(pixels, 2 * unit, layer.bias))


def test_only_chosen_stages_convert_and_special_convolutions_are_reported():
    backbone = MODELS.build(dict(type="ResNet", depth=18, base_channels=8))
    backbone.layer4[0].conv2 = build_conv_layer(dict(type="ConvWS"), 64, 64, 3)
    converted, skipped = convert_to_dss(backbone, ["layer3", "layer4"])
    assert {name.partition(".")[0] for name in converted} == {"layer3", "layer4"}
    assert (len(converted), skipped) == (9, ["layer4.0.conv2"])
    assert type(backbone.layer2[0].conv1) is nn.Conv2d
    with pytest.raises(UserError, match="no convolution in 'layer5'"):
        convert_to_dss(backbone, ["layer5"])


@pytest.mark.parametrize(
    "switch",
    [
        "dss = dict(mode='normalize')\ncustom_hooks = [dict(type='EMAHook', momentum=0.2)]",
        "model = dict(backbone=dict(conv_cfg=dict(type='DSSConv', mode='normalize')))",
    ],
)
def test_a_run_keeps_its_scales_and_exports_the_same_function_as_plain(scenes, tmp_path, switch):
    run, config = tmp_path / "run", short_config(tmp_path / "c.py", scenes, switch)
    apis.train(config, work_dir=run, cfg_options={"train_cfg.max_iters": 60})
    first, last = (weights(run / stage / "final.pth") for stage in ("source", "local_align"))
    assert "backbone.conv1.weight" in changed(first, last)
    assert first["backbone.conv1.dss_scale"] == last["backbone.conv1.dss_scale"]

    assert "dss" not in (run / "detector.py").read_text().lower()
    plain = MODELS.build(Config.fromfile(run / "detector.py").model)
    plain.load_state_dict(weights(run / "detector.pth"), strict=True)
    reported = summary(run)["stages"][-1]["target_ap50"]
    assert reported > 0
    assert apis.evaluate(run, scenes.val)["ap50"] == pytest.approx(reported, abs=0.01)
    tested = apis.test(config, run / "local_align/final.pth", work_dir=tmp_path / "test")
    assert tested["coco/ap50"] == pytest.approx(reported, abs=0.01)


def test_a_mode_that_would_bypass_dss_is_refused(scenes, tmp_path):
    extra = "dss = dict()\nefficient_conv_bn_eval = ['backbone']"
    with pytest.raises(UserError, match="would silently bypass DSS"):
        apis.train(short_config(tmp_path / "c.py", scenes, extra), work_dir=tmp_path / "run")
