import shutil

import pytest
import torch
from helpers import ROOT, changed, short_config, summary, weights
from mmengine.config import Config

from mmuda.apis import train
from mmuda.autoconfig.schedule import length_factors, scale_schedules
from mmuda.choices import METHODS
from mmuda.config import plain, read_config, write_config
from mmuda.engine.run.stage_configs import stage_config, stage_entries
from mmuda.engine.stage.trainer import StageTrainer
from mmuda.errors import UserError


def test_an_interrupted_and_moved_run_continues_in_its_stage(trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "moved")
    shutil.rmtree(run / "local_align")
    for name in (
        "summary.json",
        "detector.pth",
        "global_align/final.pth",
        "global_align/result.json",
    ):
        (run / name).unlink()
    cut_at = read_last(run / "global_align")
    source_time = (run / "source/final.pth").stat().st_mtime_ns

    stages = train(run / "config.py", work_dir=run, resume=True)["stages"]
    assert [s["iters"] for s in stages] == [s["iters"] for s in summary(trained)["stages"]]
    assert (run / "source/final.pth").stat().st_mtime_ns == source_time
    assert f"{cut_at.name}\n" in max(run.glob("global_align/*/*.log")).read_text()
    name = "source_backbone.conv1.weight"
    assert torch.equal(
        weights(run / "local_align/final.pth", "adapter")[name], weights(cut_at, "adapter")[name]
    )


def read_last(folder):
    return folder / (folder / "last_checkpoint").read_text().rpartition("/")[2]


def test_resume_restores_the_optimizer_the_schedule_and_the_count(scenes, tmp_path):
    config = short_config(
        tmp_path / "c.py", scenes, "default_hooks = dict(checkpoint=dict(interval=2))"
    )
    train(config, work_dir=tmp_path / "whole")
    train(config, work_dir=tmp_path / "cut", resume=str(tmp_path / "whole/source/iter_2.pth"))
    assert not (tmp_path / "cut/source/iter_2.pth").exists()
    whole, cut = (torch.load(tmp_path / run / "source/iter_4.pth") for run in ("whole", "cut"))
    assert cut["optimizer"]["param_groups"] == whole["optimizer"]["param_groups"]
    assert cut["optimizer"]["state"][0]["step"] == 4


def test_resume_starts_a_new_run_leaves_a_finished_one_and_refuses_other_settings(
    quick_adapt, tmp_path
):
    first = quick_adapt(tmp_path, iters=2, resume=True)
    assert quick_adapt(tmp_path, iters=2, resume=True) == first
    with pytest.raises(UserError, match=r"adapt.seed was 0, and is now 1"):
        quick_adapt(tmp_path, iters=2, resume=True, seed=1)


def test_load_from_replaces_the_source_stage(trained, scenes, tmp_path):
    config = short_config(tmp_path / "c.py", scenes, f"load_from = '{trained}/detector.pth'")
    options = {"stages.source": None, "stages.local_align": None}
    [stage] = train(config, work_dir=tmp_path / "run", cfg_options=options)["stages"]
    assert (stage["name"], stage["iters"]) == ("global_align", 4)
    moved = changed(weights(trained / "detector.pth"), weights(tmp_path / "run/detector.pth"))
    assert {key.partition(".")[0] for key in moved} == {"backbone"}

    options["train_dataloader.dataset.classes"] = ["tree", "car"]
    with pytest.raises(
        UserError, match="detects car, tree, but the source's classes are tree, car"
    ):
        train(config, work_dir=tmp_path / "swapped", cfg_options=options)


def test_amp_and_lr_scaling_reach_every_stage(scenes, tmp_path, monkeypatch):
    seen, scale_lr = {}, StageTrainer.scale_lr

    def record(runner, wrapper, settings):
        wrappers = list(wrapper.values()) if runner.cfg.get("adapter") else [wrapper]
        before = [each.param_groups[0]["lr"] for each in wrappers]
        scale_lr(runner, wrapper, settings)
        pairs = zip(wrappers, before, strict=True)
        seen[runner.stage.name] = {(w.cast_dtype, w.param_groups[0]["lr"] / lr) for w, lr in pairs}

    monkeypatch.setattr(StageTrainer, "scale_lr", record)
    config = short_config(tmp_path / "c.py", scenes)
    train(config, work_dir=tmp_path / "run", amp=True, auto_scale_lr=True)
    assert list(seen.values()) == [{(torch.bfloat16, 2 / 4)}] * 3


def test_a_loop_that_does_not_suit_its_adapter_is_refused_before_training(scenes, tmp_path):
    options = {"stages.local_align.train_cfg.type": "JointLoop"}
    config = short_config(tmp_path / "c.py", scenes)
    with pytest.raises(UserError, match="JointLoop calls `losses`, which the adapter lacks"):
        train(config, work_dir=tmp_path / "run", cfg_options=options)
    assert not (tmp_path / "run").exists()


def test_a_diverged_stage_is_not_exported(scenes, tmp_path):
    options = {"stages.global_align.optim_wrapper.backbone.optimizer.lr": 1e38}
    with pytest.raises(UserError, match="'global_align' diverged"):
        train(
            short_config(tmp_path / "c.py", scenes), work_dir=tmp_path / "run", cfg_options=options
        )
    assert not (tmp_path / "run/detector.pth").exists()


def test_adaptation_inherits_neither_the_schedule_nor_the_custom_hooks(scenes, tmp_path):
    extra = "custom_hooks = [dict(type='CheckInvalidLossHook')]"
    cfg = read_config(short_config(tmp_path / "c.py", scenes, extra))
    del cfg["stages"]["global_align"]["custom_hooks"]
    source, phase_1, _ = (stage_config(cfg, *stage) for stage in stage_entries(cfg).items())
    assert {"custom_hooks", "param_scheduler"} <= source.keys() - phase_1.keys()
    assert phase_1["optim_wrapper"].keys() == {"critic", "backbone"}


def test_iters_scales_every_stage_and_what_is_counted_in_it():
    cfg = read_config("mmuda::wasserstein/wasserstein_faster-rcnn_r18_800i_folders.py")
    before = plain(cfg)
    scale_schedules(cfg, 2)
    assert cfg["train_cfg"]["max_iters"] == 2 * before["train_cfg"]["max_iters"]
    assert cfg["param_scheduler"][0]["end"] == 2 * before["param_scheduler"][0]["end"]
    now, was = (config["stages"]["global_align"] for config in (cfg, before))
    assert now["train_cfg"]["max_iters"] == 2 * was["train_cfg"]["max_iters"]
    assert now["train_cfg"]["warmup_iters"] == 2 * was["train_cfg"]["warmup_iters"]
    assert now["custom_hooks"][-1]["momentum"] == was["custom_hooks"][-1]["momentum"] / 2


@pytest.mark.parametrize("path", sorted((ROOT / "configs").rglob("*.py")), ids=lambda p: p.stem)
def test_a_written_config_reads_back_the_same(path, tmp_path):
    cfg = read_config(path)
    write_config(tmp_path / "copy.py", cfg)
    assert repr(plain(Config.fromfile(tmp_path / "copy.py"))) == repr(cfg)


def test_adapting_a_runs_source_checkpoint_equals_the_whole_run(quick_adapt, tmp_path):
    quick_adapt(tmp_path / "whole")
    options = {"stages.source": None, "load_from": str(tmp_path / "whole/source/final.pth")}
    quick_adapt(tmp_path / "part", cfg_options=options)
    assert not changed(*(weights(tmp_path / run / "detector.pth") for run in ("whole", "part")))


@pytest.mark.parametrize(
    ("sources", "targets", "lengths"),
    [(20, 20, (800, 330)), (3200, 3000, (1600, 990)), (10**6, 50_000, (3200, 1320))],
)
def test_default_lengths_follow_the_data_within_bounds(sources, targets, lengths):
    cfg = read_config("mmuda::wasserstein/wasserstein_faster-rcnn_r18_800i_folders.py")
    scale_schedules(cfg, *length_factors(cfg, sources, targets))
    stages = (cfg, cfg["stages"]["global_align"])
    assert tuple(stage["train_cfg"]["max_iters"] for stage in stages) == lengths


def test_adapt_resumes_its_stored_config_when_the_defaults_have_changed(
    quick_adapt, tmp_path, monkeypatch
):
    first = quick_adapt(tmp_path, iters=2, method="source")
    (tmp_path / "summary.json").unlink()
    monkeypatch.setitem(METHODS, "source", METHODS["wasserstein"])
    assert quick_adapt(tmp_path, iters=2, method="source", resume=True) == first
