import json
import shutil
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from helpers import SMALL_LABELLER, changed, summary, weights
from huggingface_hub import hf_hub_download
from mmengine.structures import InstanceData
from PIL import Image

from mmuda.apis import evaluate, export
from mmuda.datasets.scenes import write_scenes
from mmuda.engine.stage import processing
from mmuda.errors import UserError
from mmuda.methods.self_training import labeller_stage
from mmuda.methods.self_training.augmentation import StrongAugmentation
from mmuda.methods.self_training.distillation import distillation_losses
from mmuda.methods.self_training.labeller import Labeller
from mmuda.methods.self_training.pseudo_labels import ModelLabelled
from mmuda.methods.self_training.student import SelfTraining, _merge_boxes
from mmuda.models.dinov2 import DINOv2


def test_strong_augmentation_changes_colours_and_moves_nothing():
    image = torch.zeros(3, 40, 60, dtype=torch.uint8)
    image[:, 10:20, 30:50] = torch.tensor([250, 160, 90])[:, None, None]
    views = []
    for seed in range(20):
        np.random.seed(seed)
        views.append(StrongAugmentation()(image))
        light = views[-1].float().mean(0)
        rows, columns = (light > (light.max() + light.min()) / 2).nonzero().float().T
        assert (rows.mean(), columns.mean()) == (14.5, 39.5)
    assert len({view.sum().item() for view in views}) > 15
    assert views[0].dtype == image.dtype


def test_masking_hides_its_share_in_blocks():
    np.random.seed(0)
    hidden = StrongAugmentation(masked=0.3, block=4)(torch.full((3, 200, 200), 128.0))[0] == 0
    assert hidden.float().mean() == pytest.approx(0.3, abs=0.03)
    assert torch.equal(hidden[::4, ::4], hidden[3::4, 3::4])


def student(detector, **options):
    model = SelfTraining(detector, source_view={}, target_view=dict(masked=1.0), **options)
    model.use_ema(deepcopy(detector))
    return model


def unlabelled(batch):
    for sample in batch["data_samples"]:
        sample.gt_instances = sample.gt_instances[:0]
    return batch


def test_the_student_gets_what_the_teacher_finds_in_the_weak_view(detector, raw_batches):
    source, target = raw_batches[0], unlabelled(raw_batches[1])
    weak = detector.data_preprocessor(deepcopy(target))
    expected = detector.eval().predict(*weak.values(), rescale=False)[0].pred_instances
    threshold = expected.scores[5:7].mean().item()
    batch = student(detector, threshold=threshold).prepare(source, target)
    torch.testing.assert_close(batch.samples[2].gt_instances.bboxes, expected.bboxes[:6])
    assert batch.pixels[2].std((1, 2)).max() < 1e-5 < batch.pixels[0].std((1, 2)).min()


def test_a_calibrated_threshold_keeps_the_same_boxes_on_any_scale_of_scores(detector, raw_batches):
    def pseudo_labels(power):
        model = student(deepcopy(detector), threshold="calibrated", boxes_per_object=1.0)
        predict = model.teacher.predict

        def rescaled(*args, **options):
            results = predict(*args, **options)
            for result in results:
                result.pred_instances.scores **= power
            return results

        model.teacher.predict = rescaled
        model.calibrate(iter([deepcopy(raw_batches[0])]))
        batch = model.prepare(deepcopy(raw_batches[1]), unlabelled(deepcopy(raw_batches[0])))
        return torch.cat([sample.gt_instances.bboxes for sample in batch.samples[2:]])

    objects = sum(len(sample.gt_instances) for sample in raw_batches[0]["data_samples"])
    assert len(pseudo_labels(1)) == objects
    assert torch.equal(pseudo_labels(0.2), pseudo_labels(5))


def test_a_teachers_box_is_added_only_where_the_labeller_has_none():
    given = InstanceData(bboxes=torch.tensor([[0.0, 0, 10, 10]]), labels=torch.tensor([0]))
    boxes = torch.tensor([[1.0, 0, 10, 10], [20, 20, 30, 30], [5, 5, 5, 9]])
    joined = _merge_boxes(given, InstanceData(bboxes=boxes, labels=torch.tensor([1, 1, 1])))
    assert joined.bboxes.tolist() == [[0, 0, 10, 10], [20, 20, 30, 30]]


@pytest.mark.parametrize("soft", [False, True])
def test_a_teacher_that_finds_nothing_gives_finite_losses_and_gets_no_gradient(
    detector, raw_batches, soft
):
    model = student(detector, threshold=1.0, soft=soft)
    losses = model.losses(model.prepare(raw_batches[0], unlabelled(raw_batches[1])))
    loss, log_vars = model.parse_losses(losses)
    loss.backward()
    assert log_vars["target_boxes"] == 0
    assert ("loss_soft_cls" in losses) == soft
    assert all(weight.grad.isfinite().all() for weight in detector.parameters())
    assert all(weight.grad is None for weight in model.teacher.parameters())


def test_distillation_pulls_a_student_to_its_teacher_and_leaves_it_there(detector, raw_batches):
    batch = detector.data_preprocessor(raw_batches[0], True)
    maps = [level.detach() for level in detector.extract_feat(batch["inputs"])]
    teacher, head = deepcopy(detector), detector.roi_head.bbox_head
    with torch.no_grad():
        for each in (teacher, detector):
            each.roi_head.bbox_head.fc_cls.weight.zero_()
            each.roi_head.bbox_head.fc_cls.bias.copy_(torch.tensor([1.0, 0.0, -1.0]))

    def losses():
        detector.zero_grad()
        found = distillation_losses(detector, maps, teacher, maps, batch["data_samples"])
        sum(found.values()).backward()
        return found

    beliefs = torch.tensor([1.0, 0.0, -1.0]).softmax(0)
    assert losses()["loss_soft_cls"].item() == pytest.approx(-(beliefs * beliefs.log()).sum())
    assert max(w.grad.abs().max() for w in detector.parameters() if w.grad is not None) < 1e-5
    with torch.no_grad():
        head.fc_reg.bias[:4] += 0.25  # The teacher sees class 0 in every RoI.
        head.fc_reg.bias[4:] += 9
        detector.rpn_head.rpn_cls.bias += 1
        detector.rpn_head.rpn_reg.bias -= 1
    assert losses()["loss_soft_bbox"].item() == pytest.approx(4 * 0.25)
    assert (
        detector.rpn_head.rpn_cls.bias.grad.min() >= 0 > detector.rpn_head.rpn_reg.bias.grad.sum()
    )


def test_the_labellers_augmentation_keeps_boxes_on_their_tokens(detector):
    model = Labeller(detector, zoom=(0.7, 1.5), crop=(16, 20), threshold=0.5)
    tokens = torch.zeros(1, 20, 30)
    tokens[:, 6:12, 9:17] = 1
    truth = InstanceData(bboxes=14 * torch.tensor([[9.0, 6, 17, 12]]), labels=torch.tensor([0]))
    checked = 0
    for _ in range(30):
        moved, sample = model._augment(tokens, truth)
        rows, columns = (moved[0] > 0.5).numpy().nonzero()
        if len(rows):
            extent = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
            assert (sample.gt_instances.bboxes[0] / 14).tolist() == pytest.approx(extent, abs=1)
            checked += 1
    assert checked > 20


def test_cached_feature_maps_equal_fresh_ones_and_stay_within_the_limit():
    images = torch.randn(4, 1, 3, 28, 42)
    backbone = DINOv2((16, 1, 2), cache_bytes=2 * 16 * 6 * 4)
    for image in (*images, *images):
        assert torch.equal(backbone(image)[0], backbone._encode(image))
    assert len(backbone._cache) == 2


def download_or_skip(repository):
    """Only a failed download skips a test. Weights that load wrongly must fail it."""
    try:
        hf_hub_download(repository, "model.safetensors")
    except Exception as error:  # The hub client raises its HTTP library's errors too.
        pytest.skip(f"needs Hugging Face: {error}")


def test_auto_gains_ten_points_in_fog(quick_adapt, trained, tmp_path):
    download_or_skip("facebook/dinov2-small")
    val = write_scenes(tmp_path / "foggy_val", 30, foggy=True, seed=[3])
    options = {
        "guard": dict(images=24, checks=1),
        "stages.labeller.adapter.crop": (9, 15),
        "stages.labeller.train_cfg": dict(max_iters=60, warmup_iters=60),
        "stages.labeller.model.train_cfg.rcnn.sampler.num": 32,
    }
    settings = dict(method="auto", iters=32, select="guard", cfg_options=options)
    quick_adapt(tmp_path / "run", weights=trained / "source/final.pth", **settings)
    export(trained / "source/final.pth", tmp_path / "unadapted")
    before, after = (evaluate(tmp_path / name, val)["ap50"] for name in ("unadapted", "run"))
    assert after > before + 10


def test_metas_weights_give_the_features_of_timms_own_conversion():
    name = "vit_small_patch14_dinov2.lvd142m"
    for repository in ("facebook/dinov2-small", f"timm/{name}"):
        download_or_skip(repository)
    ours, pixels = DINOv2("small"), torch.randn(1, 3, 56, 84)
    ours.init_weights()
    reference = timm.create_model(name, pretrained=True, dynamic_img_size=True)
    [expected] = reference.forward_intermediates(pixels, 1, norm=True, intermediates_only=True)
    torch.testing.assert_close(ours(pixels)[0], expected, atol=1e-4, rtol=1e-4)


def test_auto_labels_only_what_the_student_draws_and_resumes_labelling(
    quick_adapt, scenes, tmp_path, monkeypatch
):
    options = SMALL_LABELLER | {"stages.self_training.train_cfg.max_iters": 5}
    label, labelled = labeller_stage._pseudo_label, []

    def failing_once(detector, dataset, index):
        labelled.append(index)
        if len(labelled) == 6:
            raise KeyboardInterrupt
        return label(detector, dataset, index)

    monkeypatch.setattr(labeller_stage, "_pseudo_label", failing_once)
    monkeypatch.setattr(processing, "_IMAGES_PER_FILE", 4)
    with pytest.raises(KeyboardInterrupt):
        quick_adapt(tmp_path, method="auto", iters=3, cfg_options=options)
    quick_adapt(tmp_path, method="auto", iters=3, cfg_options=options, resume=True)

    files = sorted(tmp_path.glob("labeller/labels/*.json"))
    paths = [image["path"] for file in files for image in json.loads(file.read_text())]
    assert (len(set(paths)), len(labelled)) == (10, 10 + 2)
    assert {Path(path).parent for path in paths} == {scenes.target}
    assert summary(tmp_path)["selected"] == "self_training"
    assert changed(weights(tmp_path / "source/final.pth"), weights(tmp_path / "detector.pth"))
    assert "mmuda" not in (tmp_path / "detector.py").read_text()


@pytest.mark.parametrize("method", ["auto", "mean-teacher"])
def test_a_blank_target_ends_with_a_sound_detector(quick_adapt, tmp_path, method):
    (target := tmp_path / "blank").mkdir()
    Image.new("RGB", (160, 96), "grey").save(target / "0.png")
    shutil.copy(target / "0.png", target / "1.png")
    options = SMALL_LABELLER if method == "auto" else {}
    run = tmp_path / "run"
    quick_adapt(run, target=target, method=method, iters=3, select="guard", cfg_options=options)
    for file in ("detector.pth", "self_training/final.pth"):
        assert all(weight.isfinite().all() for weight in weights(run / file).values())


def test_missing_labeller_weights_stop_the_run_before_it_trains(quick_adapt, tmp_path):
    options = SMALL_LABELLER | {"stages.labeller.model.backbone.weights": "none.safetensors"}
    with pytest.raises(UserError, match=r"(?s)labeller has no weights.*To work offline"):
        quick_adapt(tmp_path / "run", method="auto", cfg_options=options)
    assert not (tmp_path / "run").exists()


def test_model_labels_keep_a_class_whose_name_reading_would_normalise(tmp_path):
    (tmp_path / "a.jpg").touch()
    image = dict(path=str(tmp_path / "a.jpg"), width=9, height=9, found=[[1, 1, 5, 5, 0.9, 0]])
    (tmp_path / "0.json").write_text(json.dumps([image]))
    dataset = ModelLabelled(data_root=str(tmp_path), classes=["red\xa0car"], threshold=0.5)
    assert len(dataset.get_data_info(0)["instances"]) == 1
