import json
import math
from copy import deepcopy

import numpy as np
import pytest
import torch
import torchvision
from helpers import changed, config_with_attributes, summary, weights
from mmengine.registry import MODELS

from mmuda import apis
from mmuda.apis.demo import DETECTOR
from mmuda.choices import METHODS
from mmuda.datasets.pixels import read_picture
from mmuda.methods.adversarial.adapter import JointAdversarial
from mmuda.methods.dss.gradient_histograms import EDGES
from mmuda.models.domain_losses import DomainCrossEntropy, DomainFocal, DomainLeastSquares

JOINT_METHODS = ["bdc", "da-faster", "swda", "dss"]


def adapter_of(method):
    return config_with_attributes(METHODS[method]).stages.joint.adapter


def gradients(model, batch, name):
    torch.manual_seed(1)
    model.zero_grad()
    model.losses(batch)[name].backward()
    return {key: w.grad for key, w in model.named_parameters() if w.grad is not None}


@pytest.mark.parametrize("is_target", [False, True])
def test_domain_losses_equal_their_definitions(is_target):
    logits = torch.randn(50) * 3
    labels = torch.full_like(logits, is_target)
    cross_entropy = torch.nn.functional.binary_cross_entropy_with_logits
    for ours, reference in (
        (DomainCrossEntropy(), cross_entropy(logits, labels, reduction="none")),
        (DomainLeastSquares(), (logits.sigmoid() - labels) ** 2),
        (DomainFocal(5), torchvision.ops.sigmoid_focal_loss(logits, labels, -1, 5)),
    ):
        torch.testing.assert_close(ours(logits, is_target), reference)


@pytest.mark.parametrize(
    ("method", "head", "last", "spared"),
    [
        ("bdc", "image", "backbone.layer3", ("backbone.layer4", "neck", "rpn_head", "roi_head")),
        ("swda", "local", "backbone.layer2", ("backbone.layer3", "neck", "rpn_head", "roi_head")),
        (
            "da-faster",
            "instance",
            "roi_head.bbox_head.shared_fcs",
            ("rpn_head", "roi_head.bbox_head.fc_"),
        ),
    ],
)
def test_a_head_reaches_the_layers_below_its_tap_reversed(
    detector, raw_batches, method, head, last, spared
):
    model = MODELS.build(adapter_of(method), default_args=dict(detector=detector))
    batch = model.prepare(*raw_batches)
    reversed_ = gradients(model, batch, f"loss_{head}")
    factor, model.heads[head].reversal = model.heads[head].reversal.weight, torch.nn.Identity()
    straight = gradients(model, batch, f"loss_{head}")

    reached = {key.removeprefix("detector.") for key in reversed_ if key.startswith("detector.")}
    assert any(key.startswith(last) and reversed_[f"detector.{key}"].any() for key in reached)
    assert "backbone.conv1.weight" in reached
    assert not [key for key in reached if key.startswith(spared)]
    for key, gradient in reversed_.items():
        expected = -factor * straight[key] if key.startswith("detector.") else straight[key]
        assert key.startswith(("detector.", f"own_heads.{head}."))
        torch.testing.assert_close(gradient, expected, atol=1e-4 * expected.abs().max(), rtol=1e-3)


def test_da_fasters_losses_at_known_outputs(detector, raw_batches):
    model = MODELS.build(adapter_of("da-faster"), default_args=dict(detector=detector))
    batch = model.prepare(*raw_batches)
    before = gradients(model, batch, "loss_consistency")
    for head in model.heads.values():
        head.reversal.ramp = 0
    after = gradients(model, batch, "loss_consistency")
    assert after["detector.backbone.conv1.weight"].any()
    torch.testing.assert_close(before, after)  # It passes through no reversal.

    for name, chance in (("image", 0.8), ("instance", 0.5)):
        classifier = model.heads[name].discriminator.classifier
        classifier.weight.data.zero_()
        classifier.bias.data.fill_(math.log(chance / (1 - chance)))
    losses = model.losses(batch)
    assert losses["loss_image"].item() == pytest.approx(-(math.log(0.8) + math.log(0.2)) / 2)
    assert losses["loss_instance"].item() == pytest.approx(math.log(2))
    assert losses["loss_consistency"].item() == pytest.approx(0.1 * 0.3)


def test_the_detection_loss_is_mmdets_on_the_source_alone(detector, raw_batches):
    model = JointAdversarial(deepcopy(detector), adapter_of("swda").heads)
    batch = model.prepare(*raw_batches)
    torch.manual_seed(1)
    ours = model.losses(batch)
    torch.manual_seed(1)
    reference = detector.loss(*batch.source)
    assert ours.keys() - reference.keys() == {"loss_local", "loss_image"}
    reference = detector.parse_losses(reference)[1]
    for key in ("loss_rpn_cls", "loss_rpn_bbox", "loss_cls", "loss_bbox"):
        torch.testing.assert_close(ours[key], reference[key])


def test_context_equals_concatenating_each_images_vectors_to_its_rois():
    config = config_with_attributes(DETECTOR).model
    detector = MODELS.build(
        dict(config, type="WithContext", context=adapter_of("swda").heads)
    ).eval()
    torch.nn.init.normal_(detector.context.weight)
    pixels, rois = torch.randn(2, 3, 64, 64), torch.tensor([[1.0, 0, 0, 30, 30], [0, 5, 5, 40, 60]])
    head, vectors = detector.roi_head.bbox_head, []
    head.fc_cls.register_forward_pre_hook(lambda _, inputs: vectors.append(inputs[0]))
    scores = detector.roi_head._bbox_forward(detector.extract_feat(pixels), rois)["cls_score"]

    pairs = zip(detector.context.heads.values(), detector.backbone(pixels), strict=False)
    context = torch.cat([each.discriminator.context(level) for each, level in pairs], 1)
    widened = torch.cat([head.fc_cls.weight, detector.context.weight[: scores.shape[1]]], 1)
    expected = torch.cat([vectors[0], context[[1, 0]]], 1) @ widened.T + head.fc_cls.bias
    assert context.shape == (2, 256)
    torch.testing.assert_close(scores, expected)


@pytest.mark.parametrize("method", JOINT_METHODS)
def test_a_method_adapts_blind_to_val_and_exports_a_plain_detector(
    quick_adapt, scenes, tmp_path, method
):
    often = {"stages.joint.train_cfg.val_interval": 2}
    quick_adapt(tmp_path / "blind", method=method, iters=5)
    quick_adapt(tmp_path / "val", method=method, iters=5, val=scenes.val, cfg_options=often)
    exported = weights(tmp_path / "val/detector.pth")
    assert not changed(weights(tmp_path / "blind/detector.pth"), exported)
    assert changed(weights(tmp_path / "val/source/final.pth"), exported)
    assert summary(tmp_path / "val")["method"] == method
    assert "mmuda" not in (tmp_path / "val/detector.py").read_text()


def test_histograms_count_every_sampled_gradient_and_compare_runs(quick_adapt, tmp_path):
    hook = dict(type="GradientHistogramHook", layers=["backbone.layer2.*.conv1"], interval=5)
    quick_adapt(tmp_path / "plain", method="source", cfg_options={"custom_hooks": [hook]})
    plain = tmp_path / "plain/source/gradient_histograms.json"
    options = {"custom_hooks": [dict(hook, compare={"plain": str(plain)})], "dss": {}}
    quick_adapt(tmp_path / "dss", method="source", cfg_options=options)

    counts, state = (
        json.loads(plain.read_text())["counts"],
        weights(tmp_path / "plain/detector.pth"),
    )
    assert list(counts) == ["backbone.layer2.0.conv1", "backbone.layer2.1.conv1"]
    for layer, bins in counts.items():
        assert sum(bins) == 3 * state[f"{layer}.weight"].numel()  # iterations 0, 5 and 10
        assert len(bins) == len(EDGES) - 1 and np.count_nonzero(bins) > 10
    assert read_picture(tmp_path / "dss/source/gradient_histograms.png").width > 500


def test_a_context_export_says_that_it_needs_mmuda(quick_adapt, scenes, tmp_path, capsys):
    options = {
        "stages.joint.model": dict(type="WithContext", context=adapter_of("swda").heads),
        "stages.joint.adapter.heads": dict(local=None, image=None),
        "stages.joint.fresh_weights": ["context.*"],
    }
    run = tmp_path / "run"
    stages = quick_adapt(run, method="swda", iters=60, val=scenes.val, cfg_options=options)[
        "stages"
    ]
    assert "imports mmuda.models.context" in capsys.readouterr().out
    assert weights(run / "detector.pth")["context.weight"].any()
    assert apis.evaluate(run, scenes.val)["ap50"] == pytest.approx(stages[-1]["target_ap50"])
    for stage in stages:
        scores = apis.test(run / "config.py", run / stage["name"] / "final.pth", work_dir=tmp_path)
        assert scores["coco/ap50"] == pytest.approx(stage["target_ap50"])
