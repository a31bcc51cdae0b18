"""The ops that stand in for mmcv's: against the compiled ones where those run on a CPU, and
otherwise against their definitions, written as loops."""

import math
import os
import subprocess
from itertools import product

import pytest
import stock_ops
import torch
from mmcv import ops
from stock_ops import run_op
from torch.nn.functional import conv2d, grid_sample, unfold

STOCK_PYTHON = os.environ.get("MMUDA_STOCK_PYTHON")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
_generator = torch.Generator().manual_seed(0)


def normal(*shape, gradient=True):
    """Odd multiples of 1/32: exact in bf16, and never whole, where interpolation has a kink."""
    values = (torch.randn(shape, generator=_generator) * 16).round() / 16 + 1 / 32
    return values.requires_grad_(gradient)


def distinct(*shape):
    """Without ties, so that a maximum has one place."""
    values = torch.randperm(math.prod(shape), generator=_generator).view(shape)
    return (values / 64 - 2).requires_grad_()


def boxes(count, spread, least, most):
    corner = torch.rand(count, 2, generator=_generator) * spread
    extent = least + torch.rand(count, 2, generator=_generator) * (most - least)
    return torch.cat([corner, corner + extent], 1)


def rois(count, shift=0):
    images = torch.randint(2, (count, 1), generator=_generator)
    return torch.cat([images, boxes(count, 20, 1, 25) + shift], 1)


def case(name, *arguments, **options):
    return name, arguments, options


def scores(count):
    return torch.rand(count, generator=_generator)


STRIDED = ((2, 1), (1, 2), (1, 2))  # stride, padding, dilation
COMPILED = {
    "dcn": case("deform_conv2d", normal(2, 4, 6, 7), normal(2, 18, 6, 7), normal(6, 4, 3, 3), 1, 1),
    "dcn, strided and grouped": case(
        "deform_conv2d", normal(2, 4, 7, 8), normal(2, 36, 4, 8), normal(6, 2, 3, 3), *STRIDED, 2, 2
    ),
    "dcn, weight alone": case(
        "deform_conv2d",
        normal(1, 2, 5, 5, gradient=False),
        normal(1, 18, 3, 3, gradient=False),
        normal(3, 2, 3, 3),
    ),
    "dcn, as TOOD samples": case(
        "deform_conv2d",
        *(normal(2, 4, 5, 6), normal(2, 8, 5, 6), torch.ones(4, 1, 1, 1)),
        *(1, 0, 1, 4, 4),
    ),
    "dcnv2": case(
        "modulated_deform_conv2d",
        *(normal(2, 4, 7, 8), normal(2, 36, 4, 4), normal(2, 18, 4, 4)),
        *(normal(6, 2, 3, 3), normal(6), 2, 1, 1, 2, 2),
    ),
    "dcnv2, with DyHead's oversized offsets": case(
        "modulated_deform_conv2d",
        *(normal(2, 4, 3, 4), normal(2, 18, 6, 8), normal(2, 9, 6, 8)),
        *(normal(6, 4, 3, 3), None, 1, 1),
    ),
    **{
        f"max RoIAlign, {ratio} samples, aligned={aligned}": case(
            "roi_align", distinct(2, 2, 7, 8), rois(12), (2, 3), 0.15, ratio, "max", aligned
        )
        for ratio, aligned in [(0, True), (0, False), (2, True)]
    },
    **{
        f"soft-NMS, {method}": case(
            "soft_nms", boxes(90, 20, 4, 12), scores(90), 0.3, 0.4, 0.1, method, offset
        )
        for method, offset in [("naive", 0), ("linear", 0), ("gaussian", 1)]
    },
    "soft-NMS of nothing": case("soft_nms", torch.zeros(0, 4), torch.zeros(0)),
    "nms_match": case("nms_match", torch.cat([boxes(60, 20, 4, 12), scores(60)[:, None]], 1), 0.3),
}


def carafe(features, kernels, size, groups, scale):
    images, _, height, width = features.shape
    patches = unfold(features, size, padding=size // 2).view(
        images, groups, -1, size**2, height, width
    )
    patches = patches.repeat_interleave(scale, 4).repeat_interleave(scale, 5)
    return (patches * kernels.unflatten(1, (groups, 1, -1))).sum(3).flatten(1, 2)


def roi_pool(features, rois, size, scale):
    output = features.new_zeros(len(rois), features.shape[1], *size)
    for index, (image, x1, y1, x2, y2) in enumerate(rois.tolist()):
        tall, wide = (y2 + 1 - y1) * scale / size[0], (x2 + 1 - x1) * scale / size[1]
        for row, column in product(*map(range, size)):
            top, left = y1 * scale + row * tall, x1 * scale + column * wide
            rows = slice(max(math.floor(top), 0), max(math.ceil(top + tall), 0))
            columns = slice(max(math.floor(left), 0), max(math.ceil(left + wide), 0))
            if (pixels := features[int(image), :, rows, columns]).numel():
                output[index, :, row, column] = pixels.amax((1, 2))
    return output


def deform_roi_pool(features, rois, offset, size, scale, ratio, gamma):
    output = features.new_zeros(len(rois), features.shape[1], *size)
    limit = torch.tensor([features.shape[3], features.shape[2]])
    for index, roi in enumerate(rois):
        start, extent = roi[1:3] * scale - 0.5, (roi[3:] - roi[1:3]) * scale
        step = extent / torch.tensor(size[::-1])
        counts = [ratio or math.ceil(side) for side in step]
        within = torch.cartesian_prod(*((torch.arange(count) + 0.5) / count for count in counts))
        for row, column in product(*map(range, size)):
            at = start + (torch.tensor([column, row]) + within) * step
            if offset is not None:
                at = at + gamma * extent * offset[index, :, row, column]
            grid = (2 * at / (limit - 1) - 1)[None, None]
            image = features[int(roi[0])][None]
            samples = grid_sample(image, grid, padding_mode="border", align_corners=True)[0, :, 0]
            output[index, :, row, column] = (samples * ((at >= -1) & (at <= limit)).all(1)).mean(1)
    return output


DEFINED = {
    "CARAFE": case("carafe", normal(2, 4, 3, 5), normal(2, 18, 6, 10), 3, 2, 2),
    "CARAFE, 5x5": case("carafe", normal(1, 2, 2, 3), normal(1, 25, 6, 9), 5, 1, 3),
    "RoIPool": case("roi_pool", distinct(2, 2, 7, 8), rois(12, -8), (2, 3), 0.3),
    **{
        f"deformable RoI pooling, {ratio} samples, offsets={moved}": case(
            "deform_roi_pool",
            *(normal(2, 3, 7, 8), rois(8, -5), normal(8, 2, 2, 3) if moved else None),
            *((2, 3), 0.3, ratio, 0.1),
        )
        for ratio, moved in [(0, True), (2, True), (0, False)]
    },
}


@pytest.fixture(scope="module")
def compiled_results(tmp_path_factory):
    if not STOCK_PYTHON:
        pytest.skip("MMUDA_STOCK_PYTHON names no Python with compiled mmcv")
    cases, results = (tmp_path_factory.mktemp("ops") / name for name in ("cases", "results"))
    torch.save(COMPILED, cases)
    subprocess.run([STOCK_PYTHON, "-I", stock_ops.__file__, cases, results], check=True)
    return torch.load(results)


def moved_to(device, arguments, dtype=None):
    """Only the arguments that take a gradient change their type: boxes stay in float32."""
    return [
        value.detach()
        .to(device, dtype if value.requires_grad else None)
        .requires_grad_(value.requires_grad)
        if torch.is_tensor(value)
        else value
        for value in arguments
    ]


@pytest.mark.parametrize("title", COMPILED)
def test_an_op_equals_the_compiled_one(compiled_results, title):
    ours = run_op(*COMPILED[title])
    torch.testing.assert_close(ours, compiled_results[title], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("title", DEFINED)
def test_an_op_equals_its_definition(monkeypatch, title):
    name = DEFINED[title][0]
    ours = run_op(*DEFINED[title])
    monkeypatch.setattr(ops, name, globals()[name])
    torch.testing.assert_close(ours, run_op(*DEFINED[title]), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("title", COMPILED | DEFINED)
def test_an_op_gives_the_same_on_any_device_and_under_autocast(title, dtype, device):
    name, arguments, options = (COMPILED | DEFINED)[title]
    expected = run_op(name, arguments, options)
    with torch.autocast(device, dtype, enabled=dtype != torch.float32):
        results = run_op(name, moved_to(device, arguments, dtype), options)
    for ours, reference in zip(results, expected, strict=True):
        assert ours.device.type == device
        largest = float(reference.abs().max()) if reference.numel() else 0
        error = max(2 * torch.finfo(dtype).eps, 1e-4) * largest * reference.is_floating_point()
        torch.testing.assert_close(ours.cpu().to(reference), reference, atol=error, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_masked_convolution_equals_a_convolution_inside_its_mask(dtype, device):
    layer = ops.MaskedConv2d(3, 4, (3, 5), padding=(1, 2))
    features, mask = torch.randn(1, 3, 6, 7), torch.rand(1, 6, 7) > 0.5
    expected = conv2d(features, layer.weight, layer.bias, padding=(1, 2)) * mask
    with torch.autocast(device, dtype, enabled=dtype != torch.float32):
        ours = layer.to(device)(features.to(device, dtype), mask.to(device))
    error = max(4 * torch.finfo(dtype).eps, 1e-3)
    torch.testing.assert_close(ours.float().cpu(), expected, atol=error, rtol=0)


@pytest.mark.parametrize(
    "layer",
    [ops.RoIPool(2), ops.RoIAlign(2, pool_mode="max"), ops.DeformRoIPool(2)],
    ids=lambda layer: type(layer).__name__,
)
def test_no_rois_give_an_empty_result_and_a_zero_gradient(layer):
    features = torch.randn(2, 3, 8, 8, requires_grad=True)
    pooled = layer(features, torch.zeros(0, 5))
    pooled.sum().backward()
    assert pooled.shape == (0, 3, 2, 2)
    assert not features.grad.any()
