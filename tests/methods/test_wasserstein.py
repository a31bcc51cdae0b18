from copy import deepcopy

import pytest
import torch
from helpers import changed, config_with_attributes, short_config, weights
from mmengine.hooks import Hook
from mmengine.registry import HOOKS, MODELS

from mmuda.apis import train
from mmuda.errors import UserError
from mmuda.methods.wasserstein.global_alignment import GlobalAlignment, GlobalAlignmentLoop
from mmuda.methods.wasserstein.local_alignment import LocalAlignment
from mmuda.models.gradient_reversal import GradientReversal


def under(keys, *prefixes):
    return {key for key in keys if key.startswith(prefixes)}


@HOOKS.register_module()
class WatchStateHook(Hook):
    """Records which of the live model's tensors a stage changes, buffers included."""

    changes = {}  # noqa: RUF012

    def before_train(self, runner):
        self.start = deepcopy(runner.model.state_dict())

    def after_train(self, runner):
        self.changes[runner.stage.name] = changed(self.start, runner.model.state_dict())


def test_each_phase_changes_only_its_own_weights_and_no_bn_statistics(scenes, tmp_path):
    watch = [dict(type="WatchStateHook")]
    options = {f"stages.{name}.custom_hooks": watch for name in ("global_align", "local_align")}
    options["model.neck.norm_cfg"] = dict(type="BN")
    train(short_config(tmp_path / "c.py", scenes), work_dir=tmp_path / "run", cfg_options=options)

    for stage, parts in {
        "global_align": ("critics.", "detector.backbone."),
        "local_align": ("critic.", "detector.rpn_head.", "detector.roi_head."),
    }.items():
        moved = WatchStateHook.changes[stage]
        assert moved == under(moved, *parts)
        assert all(under(moved, part) for part in parts)
        assert not [key for key in moved if "running_" in key or "num_batches" in key]


def test_stages_pass_on_both_backbones(trained):
    source, phase_1, phase_2 = (
        trained / stage / "final.pth" for stage in ("source", "global_align", "local_align")
    )
    moved = changed(weights(source), weights(phase_1))
    assert moved and moved == under(moved, "backbone.")
    assert not [key for key in moved if ".bn" in key]
    assert not under(changed(weights(phase_1), weights(phase_2)), "backbone.", "neck.")
    for key in under(weights(source), "backbone."):
        assert torch.equal(weights(phase_2, "adapter")[f"source_{key}"], weights(source)[key])
    assert not changed(weights(phase_2), weights(trained / "detector.pth"))


def test_both_phases_leave_frozen_what_the_config_froze(detector):
    detector.backbone.frozen_stages = 1
    detector.rpn_head.rpn_reg.requires_grad_(False)
    phase_1 = GlobalAlignment(deepcopy(detector), dict(type="PatchCritic"), taps=[8]).train()
    phase_2 = LocalAlignment(deepcopy(detector), dict(type="RoICritic")).train()

    def trained(module):
        return {name.split(".")[0] for name, w in module.named_parameters() if w.requires_grad}

    assert trained(phase_1.detector.backbone) == {"layer2", "layer3", "layer4"}
    assert trained(phase_2.detector.rpn_head) == {"rpn_conv", "rpn_cls"}
    detector.backbone.frozen_stages = 2
    with pytest.raises(UserError, match="nothing to train"):
        GlobalAlignment(detector, dict(type="PatchCritic"), taps=[8])


def test_phase_1_steps_move_the_estimate_in_opposite_directions(detector, raw_batches):
    model = GlobalAlignment(detector, dict(type="PatchCritic"), taps=[8, 32])
    batch = model.eval().prepare(*raw_batches)

    def critic_loss():
        return model.critic_loss(model.source_features(batch), model.target_features(batch))

    def distance():
        return critic_loss()["distance"].item()

    def descend(part, losses):
        model.zero_grad()
        model.parse_losses(losses)[0].backward()
        torch.optim.SGD(model.optimized_parts()[part].parameters(), 1e-3).step()

    start = distance()
    descend("critic", critic_loss())
    widened = distance()
    descend("backbone", model.alignment_loss(model.target_features(batch)))
    assert start < widened > distance()


@pytest.mark.parametrize(("fresh", "batches"), [(False, 4), (True, 3 + 3 * 4)])
def test_phase_1_order_of_updates(scenes, tmp_path, monkeypatch, fresh, batches):
    steps, drawn = [], []
    step, prepare = GlobalAlignmentLoop.step, GlobalAlignment.prepare
    monkeypatch.setattr(GlobalAlignmentLoop, "step", lambda *a: steps.append(a[1]) or step(*a))
    monkeypatch.setattr(GlobalAlignment, "prepare", lambda *a: drawn.append(1) or prepare(*a))
    options = {
        "stages.global_align.train_cfg": dict(critic_steps=3, fresh_batches=fresh),
        "stages.local_align": None,
    }
    train(short_config(tmp_path / "c.py", scenes), work_dir=tmp_path / "run", cfg_options=options)
    assert steps == ["critic"] * 3 + (["critic"] * 3 + ["backbone"]) * 3
    assert len(drawn) == batches


def test_phase_2_reaches_the_rpn_reversed_and_neither_backbone(detector, raw_batches):
    model = LocalAlignment(detector, dict(type="RoICritic")).eval()
    model.requires_grad_(True)  # So that a leak into a backbone would show.
    batch = model.prepare(*raw_batches)

    def gradients():
        model.zero_grad()
        model.critic_loss(*model.features(batch))["loss_critic"].backward()
        return {name: w.grad for name, w in model.named_parameters() if w.grad is not None}

    assert isinstance(model.reversal, GradientReversal)
    reversed_ = gradients()
    model.reversal = torch.nn.Identity()
    straight = gradients()

    rpn, critic = under(reversed_, "detector.rpn_head.rpn_conv"), under(reversed_, "critic.")
    assert reversed_.keys() == rpn | critic
    assert reversed_["detector.rpn_head.rpn_conv.weight"].abs().sum() > 0
    assert all(torch.equal(reversed_[name], -straight[name]) for name in rpn)
    assert critic and all(torch.equal(reversed_[name], straight[name]) for name in critic)


def test_phase_2_detection_loss_is_mmdets_through_the_source_backbone(detector, raw_batches):
    reference = deepcopy(detector).eval()
    model = LocalAlignment(detector, dict(type="RoICritic")).train()
    detector.backbone.conv1.weight.data.zero_()
    batch = model.prepare(*raw_batches)
    torch.manual_seed(1)
    ours = model.detection_loss(model.features(batch)[0])
    torch.manual_seed(1)
    torch.testing.assert_close(ours, reference.loss(*batch.source))


def test_phase_2_refuses_a_detector_without_an_rpn():
    retinanet = config_with_attributes("mmdet::retinanet/retinanet_r18_fpn_1x_coco.py").model
    with pytest.raises(UserError, match=r"RetinaNet.*local_align=None"):
        LocalAlignment(MODELS.build(retinanet), dict(type="RoICritic"))


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # torch.compile itself reads it.
def test_compile_reaches_an_adaptation_stage_and_keeps_its_taps(quick_adapt, trained, tmp_path):
    graphs = []
    torch._dynamo.register_backend(lambda graph, _: graphs.append(graph) or graph, name="counting")
    for name, options in (("eager", None), ("compiled", dict(backend="counting"))):
        options = {"compile": options, "stages.local_align": None}
        quick_adapt(tmp_path / name, weights=trained, iters=4, cfg_options=options)
    assert graphs
    assert not changed(*(weights(tmp_path / run / "detector.pth") for run in ("eager", "compiled")))
