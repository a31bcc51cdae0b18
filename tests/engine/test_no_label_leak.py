import random
import shutil

import pytest
from helpers import (
    CONFIGS_OF_ALL_STAGES,
    changed,
    config_with_attributes,
    edited_copy,
    short_config,
    summary,
    weights,
)

from benchmarks.soak import differences
from mmuda.apis import train
from mmuda.config import plain
from mmuda.errors import UserError
from mmuda.methods.wasserstein.global_alignment import GlobalAlignment

# Validating in mid-stage gives it every chance to disturb what follows.
OFTEN = {
    f"{stage}train_cfg.val_interval": 2
    for stage in ("", "stages.global_align.", "stages.local_align.")
} | {"stages.local_align.train_cfg.max_iters": 4}


@pytest.fixture(scope="module")
def without_labels(quick_adapt, tmp_path_factory):
    out = tmp_path_factory.mktemp("without_labels")
    quick_adapt(out, cfg_options=OFTEN)
    return out


def scramble(coco):
    rng = random.Random(0)
    for box in coco["annotations"]:
        box.update(image_id=rng.choice(coco["images"])["id"], category_id=rng.choice([1, 2]))
    del coco["annotations"][::3]


@pytest.mark.parametrize("edit", [lambda coco: None, scramble], ids=["true", "scrambled"])
def test_val_labels_change_no_weight(quick_adapt, scenes, without_labels, tmp_path, edit):
    val = edited_copy(scenes.val, tmp_path / "val.json", edit)
    quick_adapt(tmp_path / "run", val=val, cfg_options=OFTEN)
    assert all(stage["target_ap50"] is not None for stage in summary(tmp_path / "run")["stages"])
    assert all(stage["target_ap50"] is None for stage in summary(without_labels)["stages"])
    assert not changed(
        *(weights(run / "detector.pth") for run in (without_labels, tmp_path / "run"))
    )


def test_label_files_at_the_target_change_no_weight(quick_adapt, scenes, without_labels, tmp_path):
    target = shutil.copytree(scenes.target, tmp_path / "foggy")
    for labels in (tmp_path / "foggy.json", target / "_annotations.coco.json"):
        shutil.copy(scenes.val, labels)
    quick_adapt(tmp_path / "run", target=target, cfg_options=OFTEN)
    assert not changed(
        *(weights(run / "detector.pth") for run in (without_labels, tmp_path / "run"))
    )


def test_the_seed_and_the_target_images_do_change_weights(
    quick_adapt, scenes, without_labels, tmp_path
):
    quick_adapt(tmp_path / "seed", seed=1, cfg_options=OFTEN)
    quick_adapt(tmp_path / "target", target=scenes.val.with_suffix(""), cfg_options=OFTEN)
    for run in ("seed", "target"):
        assert changed(
            weights(without_labels / "detector.pth"), weights(tmp_path / run / "detector.pth")
        )


def test_methods_share_their_source_stage(quick_adapt, without_labels, tmp_path):
    quick_adapt(tmp_path, method="source")
    assert not changed(
        weights(without_labels / "source/final.pth"), weights(tmp_path / "detector.pth")
    )


def test_source_and_target_are_shuffled_independently(quick_adapt, scenes, tmp_path, monkeypatch):
    pairs, prepare = [], GlobalAlignment.prepare

    def record(model, source, target):
        paths = ([sample.img_path for sample in side["data_samples"]] for side in (source, target))
        pairs.extend(zip(*paths, strict=True))
        assert all(len(sample.gt_instances) == 0 for sample in target["data_samples"])
        return prepare(model, source, target)

    monkeypatch.setattr(GlobalAlignment, "prepare", record)
    options = {"stages.global_align.train_cfg.max_iters": 15}
    quick_adapt(tmp_path, target=scenes.source.with_suffix(""), cfg_options=options)
    assert [len(set(side)) for side in zip(*pairs, strict=True)] == [60, 60]
    assert sum(source == target for source, target in pairs) < 6


def test_a_hook_that_validation_would_steer_is_refused(scenes, tmp_path):
    extra = "custom_hooks = [dict(type='EarlyStoppingHook', monitor='coco/ap50', rule='greater')]"
    with pytest.raises(UserError, match="EarlyStoppingHook would let target labels steer"):
        train(short_config(tmp_path / "c.py", scenes, extra), work_dir=tmp_path / "run")


@pytest.mark.parametrize("write", CONFIGS_OF_ALL_STAGES)
def test_val_labels_steer_no_stage_and_not_the_guard(write, scenes, tmp_path):
    val = edited_copy(scenes.val, tmp_path / "val.json", scramble)
    loader = plain(config_with_attributes("mmuda::presets/demo.py").val_dataloader)
    loader["dataset"]["data_root"] = str(val)
    options = {"val_dataloader": dict(loader, _delete_=True), "train_cfg.val_interval": 1}
    stages = config_with_attributes(write(tmp_path / "c.py", scenes)).stages
    options |= {f"stages.{name}.train_cfg.val_interval": 1 for name in stages if name != "source"}
    for run, settings in (("with", options), ("without", None)):
        train(write(tmp_path / "c.py", scenes, 2, settings), work_dir=tmp_path / run)
    for stage in summary(tmp_path / "with")["stages"]:
        assert (stage["target_ap50"] is None) == ("translator" in stages[stage["name"]])
    assert differences(tmp_path / "with", tmp_path / "without") == []
    assert (
        len({str(summary(tmp_path / run)["guard"]["ratings"]) for run in ("with", "without")}) == 1
    )
