import pytest
import torch
import torchvision
from mmcv import ops
from mmdet.models import SingleRoIExtractor
from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss
from mmengine.utils.dl_utils import mmcv_full_available

from mmuda.errors import UserError
from mmuda.models.fast.roi_extractor import GatherRoIExtractor
from mmuda.ops import pyramid_roi_align

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def random_rois(count, dtype=torch.float64):
    """From sub-pixel to larger than a 96x128 image, some of them outside it, one a point."""
    corner = torch.rand(count, 2, dtype=dtype) * 170 - 30
    extent = 200 ** torch.rand(count, 2, dtype=dtype) - 0.9
    extent[0] = 0
    return torch.cat([torch.randint(2, (count, 1)), corner, corner + extent], 1)


def assert_same_value_and_gradient(ours, reference, inputs, **tolerance):
    torch.testing.assert_close(ours, reference, **tolerance)
    upstream = torch.randn_like(reference)
    torch.testing.assert_close(
        torch.autograd.grad(ours, inputs, upstream),
        torch.autograd.grad(reference, inputs, upstream),
        **tolerance,
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("aligned", [True, False])
@pytest.mark.parametrize("ratio", [0, 1, 2])
@pytest.mark.parametrize("size", [(7, 7), (2, 5)])
def test_gather_equals_torchvision_on_a_pyramid(device, aligned, ratio, size):
    strides = (2, 8, 32)
    maps = [
        torch.randn(2, 3, 96 // s, 128 // s, dtype=torch.float64).to(device).requires_grad_()
        for s in strides
    ]
    rois, levels = random_rois(200).to(device), torch.randint(3, (200,)).to(device)
    options = dict(output_size=size, sampling_ratio=ratio, aligned=aligned)
    per_level = [
        torchvision.ops.roi_align(level, rois, spatial_scale=1 / stride, **options)
        for level, stride in zip(maps, strides, strict=True)
    ]
    reference = torch.stack(per_level)[levels, torch.arange(200)]
    ours = pyramid_roi_align(maps, rois, levels, scales=[1 / s for s in strides], **options)
    assert_same_value_and_gradient(ours, reference, maps)


def test_no_rois_give_an_empty_result_and_a_zero_gradient():
    level = torch.randn(2, 3, 8, 8, requires_grad=True)
    pooled = ops.RoIAlign(7)(level, torch.zeros(0, 5))
    pooled.sum().backward()
    assert pooled.shape == (0, 3, 7, 7)
    assert not level.grad.any()


def test_mmcv_roi_align_equals_torchvision():
    level, rois = torch.randn(2, 3, 24, 32, requires_grad=True), random_rois(50, torch.float32)
    reference = torchvision.ops.roi_align(level, rois, 7, 0.25, 0, True)
    ours = ops.RoIAlign(7, 0.25)(level, rois)
    assert_same_value_and_gradient(ours, reference, [level], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("factor", [None, 1.5])
def test_extractor_equals_mmdets_and_keeps_boxes_exact_under_bf16(factor):
    layer = dict(type="RoIAlign", output_size=7, sampling_ratio=0, use_torchvision=True)
    options = dict(roi_layer=layer, out_channels=3, featmap_strides=[4, 8], finest_scale=16)
    maps = [torch.randn(2, 3, 96 // s, 128 // s).bfloat16() for s in (4, 8)]
    rois = random_rois(100, torch.float32)
    reference = SingleRoIExtractor(**options)([level.float() for level in maps], rois, factor)
    ours = GatherRoIExtractor(**options)(maps, rois, factor)
    torch.testing.assert_close(ours, reference.bfloat16(), atol=1e-4, rtol=2**-7)


@pytest.mark.parametrize("offset", [0, 1])
def test_nms_equals_the_greedy_definition(offset):
    corner = torch.rand(80, 2) * 20
    boxes, scores = torch.cat([corner, corner + 2 + torch.rand(80, 2) * 9], 1), torch.rand(80)
    overlaps = torchvision.ops.box_iou(*[boxes + torch.tensor([0, 0, offset, offset])] * 2)
    expected = []
    for index in scores.argsort(descending=True).tolist():
        if all(overlaps[index, kept] <= 0.4 for kept in expected):
            expected.append(index)
    assert 5 < len(expected) < 80
    assert ops.nms(boxes, scores, 0.4, offset)[1].tolist() == expected


def test_focal_loss_equals_mmdets_python_version():
    logits, labels = torch.randn(40, 3, requires_grad=True), torch.randint(4, (40,))
    one_hot = torch.nn.functional.one_hot(labels, 4)[:, :3]
    reference = py_sigmoid_focal_loss(logits, one_hot, gamma=1.5, alpha=0.3, reduction="none")
    ours = ops.sigmoid_focal_loss(logits, labels, 1.5, 0.3, None, "none")
    assert_same_value_and_gradient(ours, reference, [logits])


def test_an_op_that_is_not_supplied_names_itself():
    assert not mmcv_full_available()
    with pytest.raises(UserError, match="box_iou_rotated"):
        ops.box_iou_rotated(torch.rand(1, 5), torch.rand(1, 5))


def test_deformable_attention_equals_bilinear_sampling():
    value = torch.randn(1, 12, 1, 5, requires_grad=True)  # one 3x4 map, one head
    at = torch.rand(1, 6, 1, 1, 2, 2, requires_grad=True)
    weights = torch.rand(1, 6, 1, 1, 2, requires_grad=True)
    level = value.view(1, 3, 4, 5).permute(0, 3, 1, 2)
    sampled = torch.nn.functional.grid_sample(
        level, 2 * at.view(1, 6, 2, 2) - 1, align_corners=False
    )
    reference = (sampled * weights.view(6, 2)).sum(-1).transpose(1, 2)
    ours = ops.multi_scale_deform_attn.MultiScaleDeformableAttnFunction.apply(
        value, torch.tensor([[3, 4]]), torch.tensor([0]), at, weights, 1
    )
    assert_same_value_and_gradient(ours, reference, [value, at, weights])
