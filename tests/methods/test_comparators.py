"""HTCN, SCDA, DivMatch and Progressive DA."""

import math
from copy import deepcopy

import numpy as np
import pytest
import torch
from helpers import SMALL_TRANSLATOR, config_with_attributes, weights
from mmengine.config import ConfigDict
from mmengine.registry import MODELS
from torch import nn

from mmuda import apis
from mmuda.apis.demo import DETECTOR
from mmuda.choices import METHODS
from mmuda.config import read_config
from mmuda.engine.run.stage_configs import stage_config
from mmuda.methods.adversarial.adapter import JointAdversarial
from mmuda.methods.scda import region_alignment
from mmuda.methods.scda.region_alignment import clusters
from mmuda.models.roi_vectors import best_rois

DETECTION = ("loss_rpn_cls", "loss_rpn_bbox", "loss_cls", "loss_bbox")


def model_of(method, name="joint", **changes):
    cfg = read_config(DETECTOR) | read_config(METHODS[method])
    stage = ConfigDict(stage_config(cfg, name, cfg["stages"][name]))
    stage.model.roi_head.bbox_head.num_classes = 2
    stage.model.backbone.zero_init_residual = False
    detector = MODELS.build(dict(stage.model, **changes))
    detector.init_weights()
    return MODELS.build(stage.adapter, default_args=dict(detector=detector))


def reached(model, loss):
    """The parts, such as detector.neck or detector.backbone.layer1, that get a gradient."""
    model.zero_grad()
    loss.backward(retain_graph=True)
    names = [key for key, w in model.named_parameters() if w.grad is not None and w.grad.any()]
    deeper = {"backbone": 3, "context": 4, "roi_head": 4}
    return {".".join(key.split(".")[: deeper.get(key.split(".")[1], 2)]) for key in names}


def backbone_to(last):
    layers = ["conv1", "bn1", *(f"layer{index}" for index in range(1, last + 1))]
    return {f"detector.backbone.{layer}" for layer in layers}


UP_TO_ROI_VECTORS = {*backbone_to(4), "detector.neck", "detector.roi_head.bbox_head.shared_fcs"}


def decide(layer, chances):
    layer.weight.data.zero_()
    layer.bias.data.copy_(torch.tensor(chances).logit())


def entropy(chance):
    return -chance * math.log(chance) - (1 - chance) * math.log(1 - chance)


def test_htcns_losses_at_known_outputs_and_where_their_gradients_go(raw_batches):
    model = model_of("htcn")
    batch = model.prepare(*raw_batches)
    losses = model.losses(batch)
    local, middle, image = (f"detector.context.heads.{n}" for n in ("local", "middle", "image"))
    assert reached(model, losses["loss_local"]) == {*backbone_to(2), local}
    assert reached(model, losses["loss_middle"]) == {*backbone_to(2), middle}
    assert reached(model, losses["loss_image"]) == {*backbone_to(3), image}
    through_context = {local, middle, image, "own_heads.instance"}
    assert reached(model, losses["loss_instance"]) == UP_TO_ROI_VECTORS | through_context

    for head in model.heads.values():
        decide(head.discriminator.classifier, 0.8)
    focal = -(0.8**3) * math.log(0.2) - 0.2**3 * math.log(0.8)  # the source's, then the target's
    expected = dict(
        loss_local=0.5 * (0.8**2 + 0.2**2),
        loss_middle=-0.075 * (math.log(0.2) + math.log(0.8)),
        loss_image=0.5 * focal,
        loss_instance=0.25 * focal,
    )
    losses = model.losses(batch)
    assert {name: losses[name].item() for name in expected} == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("neutral", [False, True])
def test_htcn_reweights_its_maps_by_the_verdicts_entropy(detector, neutral):
    ours, pixels = model_of("htcn", neutral_start=neutral).detector, torch.randn(2, 3, 64, 96)
    detector.load_state_dict(ours.state_dict(), strict=False)
    for module in (ours, detector):
        module.eval()
    decide(ours.context.heads["middle"].discriminator.classifier, 0.9)
    nn.init.normal_(ours.context.heads["local"].discriminator.classifier.weight, std=3)
    plain_map = detector.backbone(pixels)[0]
    chance = ours.context.heads["local"].discriminator(plain_map).sigmoid()
    factor = (2 - torch.distributions.Bernoulli(chance).entropy()) * (1 + entropy(0.9))
    factor = factor / ((2 - math.log(2)) * (1 + math.log(2)) if neutral else 1)
    assert factor.std() > 1e-3
    early, later, _ = ours.backbone(pixels)
    torch.testing.assert_close(early, plain_map * factor[:, None])
    torch.testing.assert_close(later, detector.backbone.layer3(early))


def test_htcn_fuses_each_roi_with_its_own_images_context(raw_batches):
    model = model_of("htcn").eval()
    detector, head, images = model.detector, model.heads["instance"], model.prepare(*raw_batches)[0]
    rois = best_rois(detector, detector.extract_feat(images.pixels), images.samples, 3)
    first, second = (
        model.state_without_detector()[f"own_heads.instance.fusion.{n}"]
        for n in ("first", "second")
    )
    context = detector.context.vectors()[[0, 0, 0, 1, 1, 1]]
    assert context.shape == (6, 384) and 0 <= first.min() < first.max() < 1
    expected = (rois.vectors @ first) * (context @ second) / 16
    torch.testing.assert_close(head.read_rois(detector, rois), expected)


def test_divmatch_sums_four_detection_losses_and_five_cross_entropies(raw_batches):
    model = model_of("divmatch")
    batch = model.prepare(*(deepcopy(raw_batches[index]) for index in (0, 1, 1, 0, 1)))
    assert reached(model, model.losses(batch)["loss_image"]) == {*backbone_to(3), "own_heads.image"}

    chances, classifier = [0.1, 0.4, 0.2, 0.25, 0.05], model.heads["image"].discriminator.classifier
    classifier.weight.data.zero_()
    classifier.bias.data.copy_(torch.tensor(chances).log())
    torch.manual_seed(1)
    ours = model.losses(batch)
    assert ours["loss_image"].item() == pytest.approx(-0.1 * np.log(chances).sum())
    torch.manual_seed(1)
    labelled = [batch.source, *batch.others]
    stock = [model.parse_losses(model.detector.loss(*images))[1] for images in labelled]
    for name in DETECTION:
        torch.testing.assert_close(ours[name], sum(losses[name] for losses in stock))

    head = model.heads["image"]
    logits = torch.tensor(chances).log()[None, :, None, None]
    assert [head.loss(logits, d).item() for d in range(5)] == pytest.approx(-np.log(chances))


def test_progressive_weights_each_images_detection_loss_and_keeps_its_head(raw_batches):
    earlier, model = model_of("progressive"), model_of("progressive", "onward")
    model.start_from(earlier.state_without_detector())
    torch.testing.assert_close(model.state_without_detector(), earlier.state_without_detector())

    model.detector.backbone.eval()  # So that an image's features are its own.
    batch = model.prepare(*raw_batches)
    assert reached(model, model.losses(batch)["loss_image"]) == {*backbone_to(3), "own_heads.image"}
    decide(model.heads["image"].discriminator.classifier, 0.8)
    pixels, samples = batch.source
    for sample, weight in zip(samples, (0.3, 1.2), strict=True):
        sample.set_metainfo(dict(loss_weight=weight))
    torch.manual_seed(1)
    ours = model.losses(batch)
    assert ours["loss_image"].item() == pytest.approx(-0.05 * (math.log(0.2) + math.log(0.8)))
    torch.manual_seed(1)
    first, second = (
        model.parse_losses(model.detector.loss(pixels[[i]], [samples[i]]))[1] for i in (0, 1)
    )
    for name in DETECTION:
        torch.testing.assert_close(ours[name], (0.3 * first[name] + 1.2 * second[name]) / 2)


def test_scdas_gradients_reach_each_steps_own_weights(raw_batches):
    model = model_of("scda", "regions")
    mined = model.prepare(*raw_batches)

    def parts(losses):
        return {part.partition(".")[0] for part in reached(model, sum(losses.values()))}

    assert parts(model.discriminator_losses(mined)) == {"discriminators"}
    assert parts(model.estimator_losses(mined)) == {"estimator"}
    assert parts(model.decoder_losses(mined)) == {"decoders", "discriminators"}  # It steps one.
    aligned = reached(model, model.detector_losses(mined)["loss_alignment"])
    assert {p for p in aligned if p.startswith(("detector", "estimator"))} == UP_TO_ROI_VECTORS


def test_scdas_losses_at_known_outputs(raw_batches, monkeypatch):
    monkeypatch.setattr(region_alignment, "_REAL", (0.9, 0.9))
    monkeypatch.setattr(region_alignment, "_FAKE", (0.15, 0.15))
    model = model_of("scda", "regions")
    mined = model.prepare(*raw_batches)
    decide(model.discriminators["source"][-1], 0.6)
    decide(model.discriminators["target"][-1], 0.3)
    model.estimator = nn.Sequential(nn.Flatten(), nn.Linear(16 * 12 * 12, 1))
    decide(model.estimator[1], 0.25)

    def error(chance, label):
        return -label * math.log(chance) - (1 - label) * math.log(1 - chance)

    expected = dict(
        loss_discriminator_source=4 * (error(0.6, 0.9) + error(0.6, 0.15)),
        loss_discriminator_target=4 * (error(0.3, 0.9) + 0.25 * error(0.3, 0.15)),
        loss_estimator=error(0.25, 0.9) + error(0.25, 0.15),
        loss_decoder_source=4 * error(0.6, 1),
        loss_decoder_target=4 * 0.25 * error(0.3, 1),
        loss_alignment=0.1 * (error(0.3, 1) + 4 * 0.25 * error(0.6, 1)),
    )
    steps = ("discriminator", "estimator", "decoder", "detector")
    losses = {k: v for step in steps for k, v in getattr(model, f"{step}_losses")(mined).items()}
    assert {name: losses[name].item() for name in expected} == pytest.approx(expected, rel=1e-5)


def test_scda_cuts_its_patches_from_the_image_around_its_clusters(raw_batches, monkeypatch):
    middles = [(80, 50), (3, 95)]
    found = [(middle, np.arange(16)) for middle in middles]
    monkeypatch.setattr(region_alignment, "clusters", lambda *_: found)
    rgb = raw_batches[0]["inputs"][1].flip(0) / 127.5 - 1
    patches = model_of("scda", "regions").prepare(*raw_batches).source.patches
    torch.testing.assert_close(patches[2:], torch.stack([rgb[:, 26:74, 56:104], rgb[:, 48:, :48]]))


@pytest.mark.parametrize("seed", range(5))
def test_clusters_have_a_fixed_size_and_only_members_nearest_to_them(seed):
    np.random.seed(seed)
    points = np.random.randn(seed * 15, 2) + 50 * np.random.randint(2, size=(seed * 15, 2))
    found = clusters(points, 4, 10)
    assert len(found) <= 4 and bool(found) == bool(seed)
    for index, (_, members) in enumerate(found):
        gaps = np.linalg.norm(points[members, None] - [middle for middle, _ in found], axis=2)
        assert len(members) == 10 and (gaps.argmin(1) == index).all()


@pytest.mark.parametrize("method", ["htcn", "divmatch", "progressive"])
def test_each_domain_draws_from_the_data_that_it_should(
    quick_adapt, scenes, tmp_path, monkeypatch, method
):
    seen, losses = [], JointAdversarial.losses

    def record(model, batch):
        domains = [batch.source, batch.target, *batch.others]
        seen.append([{s.img_path.rsplit("/", 1)[0] for s in each.samples} for each in domains])
        assert not any(len(sample.gt_instances) for sample in batch.target.samples)
        return losses(model, batch)

    monkeypatch.setattr(JointAdversarial, "losses", record)
    stages = config_with_attributes(METHODS[method]).stages
    options = {
        f"stages.{name}": SMALL_TRANSLATOR for name in stages if "translator" in stages[name]
    }
    summary = quick_adapt(tmp_path, method=method, val=scenes.val, cfg_options=options)

    clear, foggy = str(scenes.source.with_suffix("")), str(scenes.target)
    fogged, cleared, colour, cycle = (
        str(tmp_path / folder)
        for folder in (
            "translation/source",
            "translation/target",
            "colour_kept/source",
            "cycle_kept/source",
        )
    )
    if method == "progressive":
        assert [seen[0], seen[-1]] == [[{clear}, {fogged}], [{fogged}, {foggy}]]
    else:
        pools = dict(
            htcn=[{clear, fogged}, {foggy, cleared}],
            divmatch=[{clear}, {foggy}, {colour}, {cycle}, {fogged}],
        )
        assert [set.union(*domain) for domain in zip(*seen, strict=True)] == pools[method]
    assert ("mmuda" in (tmp_path / "detector.py").read_text()) == (method == "htcn")
    assert not any("fusion" in key for key in weights(tmp_path / "detector.pth"))
    assert apis.evaluate(tmp_path, scenes.val)["ap50"] == summary["stages"][-1]["target_ap50"]
