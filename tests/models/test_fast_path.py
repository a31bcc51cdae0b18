from copy import deepcopy

import pytest
import torch
from helpers import config_with_attributes
from mmcv.ops import RoIAlign
from mmdet.models import ResNet
from mmdet.structures import DetDataSample
from mmengine.config import ConfigDict
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS

from mmuda.config import plain, walk, without_pretrained
from mmuda.engine.stage.optim import build_synced_wrapper
from mmuda.models.fast.folded_norm import fixed_weights
from mmuda.models.fast.roi_extractor import GatherRoIExtractor
from mmuda.models.fast.sparse_rpn import SparseRPNHead
from mmuda.models.fast.speed_up import speed_up


def test_the_fast_model_has_the_stock_losses_and_gradients(detector, raw_batches):
    fast = deepcopy(detector)
    speed_up(fast)
    assert isinstance(fast.roi_head.bbox_roi_extractor, GatherRoIExtractor)
    assert fast.neck.fpn_convs[0].conv.weight.is_contiguous(memory_format=torch.channels_last)
    for layer in detector.modules():
        if isinstance(layer, RoIAlign):
            layer.use_torchvision = True
    batch = detector.data_preprocessor(raw_batches[0], True)
    results = []
    for model in (fast, detector):
        torch.manual_seed(1)
        loss, log_vars = model.parse_losses(model.loss(batch["inputs"], batch["data_samples"]))
        loss.backward()
        results.append((dict(log_vars), {name: w.grad for name, w in model.named_parameters()}))
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("kind", "dtype"), [("OptimWrapper", torch.float32), ("AmpOptimWrapper", torch.bfloat16)]
)
def test_only_amp_lowers_precision_and_never_for_boxes(detector, raw_batches, kind, dtype):
    speed_up(detector)
    wrapper = build_synced_wrapper(detector, dict(type=kind, optimizer=dict(type="SGD", lr=0.1)))
    batch = detector.data_preprocessor(raw_batches[0], True)
    with wrapper.optim_context(detector):
        maps = detector.extract_feat(batch["inputs"])
        proposals = detector.rpn_head.predict(maps, batch["data_samples"])
        scores, deltas = detector.roi_head.bbox_head(torch.randn(3, 32, 7, 7))
    assert maps[0].dtype == dtype
    assert {t.dtype for t in (proposals[0].scores, scores, deltas)} == {torch.float32}


@pytest.mark.parametrize(
    ("kind", "options"), [("AdamW", {}), ("SGD", dict(momentum=0.9, weight_decay=0.1))]
)
def test_a_fused_optimizer_on_channels_last_weights_equals_the_plain_one(kind, options):
    plain = torch.nn.Conv2d(4, 6, 3)
    fast = deepcopy(plain)
    speed_up(fast)
    wrapper = build_synced_wrapper(fast, dict(optimizer=dict(type=kind, lr=0.001, **options)))
    reference = getattr(torch.optim, kind)(plain.parameters(), lr=0.001, **options)
    for step, pixels in enumerate(torch.randn(3, 2, 4, 8, 8)):
        for layer in (fast, plain):
            layer.bias.requires_grad_(step > 0)
        wrapper.update_params(fast(pixels).square().sum())
        plain(pixels).square().sum().backward()
        reference.step()
        reference.zero_grad()
    assert wrapper.optimizer.defaults["fused"]
    torch.testing.assert_close(fast.state_dict(), plain.state_dict())


def outputs_and_gradients(model, run, inputs):
    leaves = [tensor.clone().requires_grad_() for tensor in inputs]
    outputs = run(model, leaves)
    torch.manual_seed(2)
    # A gradient at few positions, as the sampled anchors give.
    sum((y * torch.randn(y.shape) * (torch.rand(y.shape) < 0.02)).sum() for y in outputs).backward()
    return outputs, [leaf.grad for leaf in leaves], {n: w.grad for n, w in model.named_parameters()}


def assert_same_when_fast(stock, run, *inputs):
    fast = deepcopy(stock)
    speed_up(fast)
    fast = deepcopy(fast)  # As a weight average copies it.
    results = (outputs_and_gradients(model, run, inputs) for model in (fast, stock))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
    return fast


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(("depth", "deep_stem"), [(18, False), (50, True)])
def test_folded_norms_give_the_stock_values_and_gradients(depth, deep_stem, training):
    options = dict(base_channels=2, num_stages=2, strides=(1, 2), dilations=(1, 1))
    stock = ResNet(depth, deep_stem=deep_stem, out_indices=(1,), norm_eval=False, **options)
    stock.double().train(training)
    for tensor in stock.state_dict().values():
        if tensor.ndim == 1:
            tensor.uniform_(0.5, 1.5)
    pixels = torch.randn(2, 3, 48, 64).double()
    fast = assert_same_when_fast(stock, lambda model, x: model(*x), pixels)

    fast.eval(), stock.eval()
    for _ in range(2):
        with fixed_weights(fast), torch.profiler.profile() as profile:
            folded = fast(pixels)
        torch.testing.assert_close(folded, stock(pixels))
        assert "aten::batch_norm" not in {event.key for event in profile.key_averages()}
        for model in (fast, stock):
            model.layer1[0].conv1.weight.data *= 2


def test_a_tap_on_a_convolution_still_sees_its_own_output(detector):
    fast, pixels = deepcopy(detector.backbone), torch.randn(1, 3, 64, 64)
    speed_up(fast)
    seen = []
    for backbone in (fast, detector.backbone):
        backbone.bn1.running_mean += 1
        backbone.conv1.register_forward_hook(lambda _, __, output: seen.append(output.clone()))
        backbone.eval()
        backbone(pixels)
    torch.testing.assert_close(*seen)


def test_the_sparse_rpn_gives_the_stock_values_and_gradients(detector):
    # The last map is so small that no position of it has a gradient.
    maps = [torch.randn(2, 32, *size) for size in ((9, 13), (3, 1), (1, 1))]
    fast = assert_same_when_fast(
        detector.rpn_head, lambda rpn, x: [y for part in rpn(x) for y in part], *maps
    )
    assert isinstance(fast, SparseRPNHead)


@pytest.mark.parametrize("rows", [0, 3, 100])
def test_linear_layers_give_the_stock_values_and_gradients(rows):
    layer = torch.nn.Linear(20, 7)
    assert_same_when_fast(layer, lambda model, x: [model(*x)], torch.randn(rows, 20))


def test_nms_level_by_level_gives_the_stock_proposals(detector):
    fast, sizes = deepcopy(detector.rpn_head), ((16, 20), (8, 10), (4, 5))
    speed_up(fast)
    outputs = [[torch.randn(1, 6 * n, *size) / n for size in sizes] for n in (1, 4)]
    options = dict(
        batch_img_metas=[dict(img_shape=(128, 160))],
        cfg=ConfigDict(detector.test_cfg.rpn, nms_pre=2000, max_per_img=500),
    )
    [ours], [stock] = (
        head.predict_by_feat(*outputs, **options) for head in (fast, detector.rpn_head)
    )
    assert len(stock) == 500
    torch.testing.assert_close(ours.bboxes, stock.bboxes)
    assert "split_thr" not in options["cfg"].nms


@pytest.mark.parametrize(
    "name",
    [
        "rtmdet/rtmdet_tiny_8xb32-300e_coco.py",
        "nas_fpn/retinanet_r50_nasfpn_crop640-50e_coco.py",
        "double_heads/dh-faster-rcnn_r50_fpn_1x_coco.py",
        "sabl/sabl-faster-rcnn_r50_fpn_1x_coco.py",
        "grid_rcnn/grid-rcnn_r50_fpn_gn-head_1x_coco.py",
    ],
    ids=lambda name: name.partition("/")[0],
)
def test_unusual_heads_predict_as_in_stock(name):
    cfg = plain(config_with_attributes(f"mmdet::{name}").model)
    without_pretrained(cfg)
    for node in walk(cfg):
        small = dict(num_classes=2, max_per_img=3, score_thr=0, stack_times=1, fc_out_channels=16)
        small["min_bbox_size"] = -1
        node.update({key: small[key] for key in small.keys() & node.keys()})
    stock = revert_sync_batchnorm(MODELS.build(ConfigDict(cfg))).eval()
    for layer in stock.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.running_mean.normal_(0, 0.3)
    fast, pixels = deepcopy(stock), torch.randn(1, 3, 128, 128)
    speed_up(fast)
    shapes = dict.fromkeys(("img_shape", "ori_shape", "pad_shape"), (128, 128))
    with torch.no_grad(), fixed_weights(fast):
        [ours], [theirs] = (
            model.predict(pixels, [DetDataSample(metainfo=shapes)], rescale=False)
            for model in (fast, stock)
        )
    assert len(theirs.pred_instances) > 0
    torch.testing.assert_close(ours.pred_instances.scores, theirs.pred_instances.scores)
