from copy import deepcopy

import pytest
import torch
from mmcv.ops import RoIAlign

from mmuda.engine.optim import build_synced_wrapper
from mmuda.models.fast.roi_extractor import GatherRoIExtractor
from mmuda.models.fast_path import speed_up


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


def test_fused_adamw_on_channels_last_weights_equals_the_plain_one():
    plain = torch.nn.Conv2d(4, 6, 3)
    fast = deepcopy(plain)
    speed_up(fast)
    wrapper = build_synced_wrapper(fast, dict(optimizer=dict(type="AdamW", lr=0.01)))
    reference = torch.optim.AdamW(plain.parameters(), lr=0.01)
    for pixels in torch.randn(3, 2, 4, 8, 8):
        wrapper.update_params(fast(pixels).square().sum())
        plain(pixels).square().sum().backward()
        reference.step()
        reference.zero_grad()
    assert wrapper.optimizer.defaults["fused"]
    torch.testing.assert_close(fast.weight, plain.weight)
