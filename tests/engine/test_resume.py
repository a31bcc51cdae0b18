import errno
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
from itertools import pairwise

import pytest
import torch
from helpers import CONFIGS_OF_ALL_STAGES, ROOT, changed, short_config, stage_names, weights
from mmengine.dataset import DefaultSampler, InfiniteSampler
from torch.utils.data import DataLoader

from benchmarks.soak import differences
from mmuda.apis import train
from mmuda.engine.hooks import resume_points
from mmuda.engine.hooks.resume_points import ResumePointHook, Stopped
from mmuda.engine.run.folder import RunFolder
from mmuda.engine.stage import data_stream
from mmuda.engine.stage.data_stream import DataStream
from mmuda.errors import UserError
from mmuda.methods.wasserstein.global_alignment import GlobalAlignment


class Noisy:
    """Each sample is its index and a random draw, and the loads are counted."""

    loads = 0

    def __len__(self):
        return 7

    def __getitem__(self, index):
        self.loads += 1
        return index, float(torch.rand(()))


def stream_of(sampler, drawn=0, **options):
    data = Noisy()
    loader = DataLoader(data, 2, sampler=sampler(data, seed=3), collate_fn=list, **options)
    stream = DataStream(loader, seed=5)
    stream.load_state_dict({"batches": drawn})
    return stream


def take(stream, count):
    batches = stream.forever()
    taken = [(next(batches), float(torch.rand(()))) for _ in range(count)]
    stream.close()
    return taken


@pytest.mark.parametrize("sampler", [InfiniteSampler, DefaultSampler])
def test_a_stream_starts_anywhere_without_loading_what_came_before(sampler):
    whole = take(stream_of(sampler), 12)
    assert len({draw for batch, _ in whole for _, draw in batch}) > 20
    for start in (1, 4, 6):
        stream = stream_of(sampler, start)
        assert take(stream, 12 - start) == whole[start:]
        assert stream.dataset.loads == sum(len(batch) for batch, _ in whole[start:])
    assert take(stream_of(sampler, num_workers=2), 5) == whole[:5]


def test_ranks_take_turns_in_the_stream_of_one_process(monkeypatch):
    whole = take(stream_of(InfiniteSampler), 12)
    for rank in range(3):
        monkeypatch.setattr(data_stream, "get_dist_info", lambda rank=rank: (rank, 3))
        assert take(stream_of(InfiniteSampler, 6), 2) == whole[6 + rank :: 3]


def stopping_at(monkeypatch, should_stop):
    """Send this process a SIGTERM before each iteration that `should_stop`."""

    def send(_hook, runner, **_):
        if should_stop(runner):
            os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(ResumePointHook, "before_train_iter", send)


@pytest.mark.parametrize("write", CONFIGS_OF_ALL_STAGES)
def test_every_stage_stopped_moved_and_resumed_ends_bit_for_bit(
    write, scenes, tmp_path, monkeypatch
):
    config = write(tmp_path / "c.py", scenes)
    train(config, work_dir=tmp_path / "whole")
    stopping_at(monkeypatch, lambda runner: runner.iter == 1)
    run = tmp_path / "cut"
    for name in stage_names(tmp_path / "whole"):
        with pytest.raises(Stopped):
            train(config, work_dir=run, resume=True)
        assert [path.name for path in run.glob(f"{name}/resume_*")] == ["resume_2.pth"]
        run = run.rename(tmp_path / name)
    train(config, work_dir=run, resume=True)
    assert differences(tmp_path / "whole", run) == []
    assert not list(run.glob("*/resume_*"))


def test_a_stock_epoch_schedule_resumes_inside_an_epoch_and_at_its_end(
    scenes, tmp_path, monkeypatch
):
    options = {
        "stages.global_align": None,
        "stages.local_align": None,
        "val_dataloader": None,
        "train_cfg": dict(_delete_=True, type="EpochBasedTrainLoop", max_epochs=2),
        "train_dataloader.sampler.type": "DefaultSampler",
        "train_dataloader.num_batch_per_epoch": 4,
        "optim_wrapper.accumulative_counts": 2,
        "param_scheduler": [dict(type="MultiStepLR", milestones=[1], gamma=0.1)],
    }
    config = short_config(tmp_path / "c.py", scenes)
    train(config, work_dir=tmp_path / "whole", cfg_options=options)
    stopping_at(monkeypatch, lambda runner: runner.iter in (0, 3))
    for saved in ("resume_2.pth", "resume_4.pth"):
        with pytest.raises(Stopped):
            train(config, work_dir=tmp_path / "cut", resume=True, cfg_options=options)
        assert (tmp_path / "cut/source" / saved).exists()
    train(config, work_dir=tmp_path / "cut", resume=True, cfg_options=options)
    assert differences(tmp_path / "whole", tmp_path / "cut") == []


def test_a_slow_stage_saves_by_the_clock(scenes, tmp_path, monkeypatch):
    saved = []
    monkeypatch.setattr(resume_points, "_LONGEST_GAP_SECONDS", 0)
    monkeypatch.setattr(ResumePointHook, "save", lambda _, runner, done, epoch: saved.append(done))
    stopping_at(monkeypatch, lambda runner: runner.iter == 2)
    with pytest.raises(Stopped):
        config = short_config(tmp_path / "c.py", scenes)
        train(config, work_dir=tmp_path / "run", cfg_options={"train_cfg.max_iters": 1000})
    assert saved == [1, 2, 3]


def test_the_soak_script_loses_nothing_to_sigkill(scenes, tmp_path):
    extra = "val_dataloader = None\ntrain_cfg = dict(max_iters=24)"
    config = short_config(tmp_path / "c.py", scenes, extra)
    command = [sys.executable, "-m", "benchmarks.soak", config, "--out", tmp_path, "--kills", "4"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-3000:]
    assert done.stdout.endswith(" kills; 0 weights differ\n")
    assert "\n0 kills" not in done.stdout


def test_two_runs_cannot_share_a_folder(trained, tmp_path, monkeypatch):
    run = shutil.copytree(trained, tmp_path / "run")
    (run / "summary.json").unlink()
    monkeypatch.setattr("mmuda.engine.run.folder._LOCK_WAIT_SECONDS", 0)
    with RunFolder(run).locked(), pytest.raises(UserError, match="Another run is using"):
        train(run / "config.py", work_dir=run, resume=True)
    assert train(run / "config.py", work_dir=run, resume=True)["format"] == 1


def poisoning(monkeypatch, is_bad):
    loss, calls = GlobalAlignment.alignment_loss, []

    def poisoned(model, target):
        calls.append({key: w.clone() for key, w in model.detector.backbone.state_dict().items()})
        factor = float("nan") if is_bad(len(calls)) else 1
        return {name: value * factor for name, value in loss(model, target).items()}

    monkeypatch.setattr(GlobalAlignment, "alignment_loss", poisoned)
    return calls


def test_a_non_finite_loss_skips_its_step_and_several_stop_the_run(scenes, tmp_path, monkeypatch):
    calls = poisoning(monkeypatch, lambda call: call == 2 or call > 3)
    monkeypatch.setattr(resume_points, "_SHORTEST_GAP_ITERS", 1)
    options = {"stages.global_align.train_cfg.max_iters": 12}
    with pytest.raises(UserError, match=r"5 steps .* loss_alignment is not finite on .*clear/\d+"):
        train(short_config(tmp_path / "c.py", scenes), work_dir=tmp_path, cfg_options=options)
    moved = [bool(changed(*pair)) for pair in pairwise(calls)]
    assert moved == [True, False, True, False, False, False, False]
    last_good = weights(tmp_path / "global_align/resume_4.pth")
    assert all(weight.isfinite().all() for weight in last_good.values())


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), "is full. Free some space"),
        (torch.cuda.OutOfMemoryError("CUDA out of memory"), "lower train_dataloader.batch_size"),
    ],
)
def test_a_shortage_says_what_to_do(scenes, tmp_path, monkeypatch, error, advice):
    def fail(*_):
        raise error

    monkeypatch.setattr(torch, "save", fail)
    with pytest.raises(UserError, match=advice):
        train(short_config(tmp_path / "c.py", scenes), work_dir=tmp_path / "run")
    assert not list(tmp_path.glob("run/*/*.pth*"))


def test_one_cycle_and_the_best_score_resume(scenes, tmp_path, monkeypatch):
    options = {
        "stages": dict(global_align=None, local_align=None),
        "train_cfg": dict(max_iters=6, val_interval=2),
        "param_scheduler": [dict(type="OneCycleLR", eta_max=0.01, total_steps=6, by_epoch=False)],
        "default_hooks.checkpoint": dict(save_best="coco/ap50", rule="greater"),
    }
    config = short_config(tmp_path / "c.py", scenes)
    train(config, work_dir=tmp_path / "whole", cfg_options=options)
    stopping_at(monkeypatch, lambda runner: runner.iter == 2)
    with pytest.raises(Stopped):
        train(config, work_dir=tmp_path / "cut", cfg_options=options)
    train(config, work_dir=tmp_path / "cut", cfg_options=options, resume=True)
    assert differences(tmp_path / "whole", tmp_path / "cut") == []
    whole, cut = ([p.name for p in tmp_path.glob(f"{run}/*/best_*")] for run in ("whole", "cut"))
    assert whole == cut and len(cut) == 1


def test_a_signal_to_every_process_during_validation_still_saves(scenes, tmp_path, monkeypatch):
    def signal_all(_hook, _runner, batch_idx, **_):
        if batch_idx == 0:
            for process in (*multiprocessing.active_children(), multiprocessing.current_process()):
                os.kill(process.pid, signal.SIGTERM)

    monkeypatch.setattr(ResumePointHook, "before_val_iter", signal_all)
    options = {
        "train_cfg.val_interval": 2,
        "val_dataloader": dict(num_workers=1, persistent_workers=True),
    }
    with pytest.raises(Stopped):
        train(
            short_config(tmp_path / "c.py", scenes), work_dir=tmp_path / "run", cfg_options=options
        )
    assert (tmp_path / "run/source/resume_3.pth").exists()
    assert not multiprocessing.active_children()
