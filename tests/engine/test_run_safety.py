"""A run loses none of the user's files, trusts no damaged one, and never hangs."""

import json
import multiprocessing
import os
import shutil

import pytest
import torch
from helpers import changed, every_stage_config, short_config, weights
from test_resume import stopping_at
from torch.utils.data import DataLoader

from mmuda.apis import benchmark, train
from mmuda.checkpoint import read_checkpoint, write_checkpoint
from mmuda.engine.hooks.resume_points import Stopped
from mmuda.engine.run.folder import latest_checkpoint
from mmuda.engine.stage.data_stream import SupervisedLoader
from mmuda.errors import UserError
from mmuda.files import write_text
from mmuda.methods.self_training.pseudo_labels import ModelLabelled

PLAIN = dict(stages=None, val_dataloader=None)


def damage(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def test_a_checkpoint_with_one_wrong_bit_is_refused_and_an_earlier_one_resumed(tmp_path):
    for name, iteration in (("iter_2.pth", 2), ("resume_3.pth", 3)):
        state = dict(weight=torch.ones(10_000))
        write_checkpoint(tmp_path / name, dict(state_dict=state, meta=dict(iter=iteration)))
    (tmp_path / "last_checkpoint").write_text("iter_2.pth")
    assert latest_checkpoint(tmp_path).name == "resume_3.pth"
    damage(tmp_path / "resume_3.pth")
    with pytest.raises(UserError, match=r"resume_3\.pth is damaged"):
        read_checkpoint(tmp_path / "resume_3.pth")
    assert latest_checkpoint(tmp_path).name == "iter_2.pth"
    damage(tmp_path / "iter_2.pth")
    with pytest.raises(UserError, match="no other checkpoint"):
        latest_checkpoint(tmp_path)


def test_a_file_is_on_the_disk_before_it_gets_its_name(tmp_path, monkeypatch):
    synced, file = [], tmp_path / "a.txt"
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, file.exists())))
    write_text(file, "text")
    assert synced == [(file.stat().st_ino, False), (tmp_path.stat().st_ino, True)]


def test_a_users_file_that_a_run_would_replace_stops_it(quick_adapt, scenes, tmp_path):
    config = short_config(tmp_path / "c.py", scenes)
    suite = tmp_path / "suite.py"
    pair = dict.fromkeys(("source", "target", "val", "oracle"), str(scenes.source))
    suite.write_text(f"pairs = dict(a={pair})\nmethods = []")
    commands = {
        "request.json": quick_adapt,
        "results.md": lambda out: benchmark(suite, out),
        **dict.fromkeys(
            ("final.pth", "result.json", "resume_best.pth"),
            lambda out: train(config, work_dir=out, cfg_options=PLAIN),
        ),
    }
    for name, command in commands.items():
        (out := tmp_path / f"with_{name}").mkdir()
        (out / name).write_text("mine")
        with pytest.raises(UserError, match=rf"\b{name}"):
            command(out)
        assert (out / name).read_text() == "mine"


def test_reusing_a_plain_configs_stage_neither_deletes_nor_shares_the_users_files(scenes, tmp_path):
    config = short_config(tmp_path / "c.py", scenes, f"reuse_dir = {str(tmp_path / 'shared')!r}")
    for run in ("first", "second"):
        write_text(tmp_path / run / f"{run}.txt", "mine")
        train(config, work_dir=tmp_path / run, cfg_options=PLAIN)
        assert (tmp_path / run / "config.py").exists()
    assert sorted(path.parent.name for path in tmp_path.rglob("*.txt")) == ["first", "second"]
    assert not list(tmp_path.glob("second/*/*.log"))  # It trained nothing.
    assert not changed(*(weights(tmp_path / run / "detector.pth") for run in ("first", "second")))


def test_mmdets_ways_to_ask_for_a_resume_work(scenes, tmp_path, monkeypatch):
    config, run = short_config(tmp_path / "c.py", scenes), tmp_path / "run"
    train(config, work_dir=tmp_path / "whole", cfg_options=PLAIN, resume="auto")
    stopping_at(monkeypatch, lambda runner: runner.iter == 1)
    with pytest.raises(Stopped):
        train(config, work_dir=run, cfg_options=PLAIN)
    named = shutil.move(run / "resume_2.pth", tmp_path / "named.pth")
    for folder in (run, tmp_path / "new"):  # Starting again would meet the signal.
        train(config, work_dir=folder, cfg_options=PLAIN | dict(resume=True, load_from=str(named)))
        assert not changed(weights(tmp_path / "whole/final.pth"), weights(folder / "final.pth"))


def test_a_run_resumes_on_a_target_that_has_changed(scenes, tmp_path, monkeypatch):
    target, run = shutil.copytree(scenes.target, tmp_path / "target"), tmp_path / "run"
    dropped = ("global_align", "local_align", "joint", "mean_teacher")
    options = {f"stages.{name}": None for name in dropped} | {"guard.images": 30}
    options["target_dataset.data_root"] = str(target)
    options["stages.self_training.optim_wrapper.joint.like_source"] = 0.0
    options["model.backbone.norm_eval"] = True
    config = every_stage_config(tmp_path / "c.py", scenes, options=options)
    stopping_at(
        monkeypatch, lambda runner: runner.stage.name == "self_training" and not runner.iter
    )
    with pytest.raises(Stopped):
        train(config, work_dir=run)

    [labels] = run.glob("labeller/labels/*.json")
    replaced, removed, *kept = (image["path"] for image in json.loads(labels.read_text()))
    shutil.copy(scenes.source.with_suffix("") / "0001.png", replaced)
    os.remove(removed)
    dataset = ModelLabelled(0.3, data_root=str(labels.parent), classes=["car", "tree"])
    assert [dataset.get_data_info(index)["img_path"] for index in range(len(dataset))] == kept
    guard = train(config, work_dir=run, resume=True)["guard"]
    # No weight has moved, so the detector must equal the unadapted one on the new images too.
    assert (guard["stage"], guard["ratings"][-1]["rating"]) == ("self_training", 0)


class Failing(list):
    def __getitem__(self, index):
        raise super().__getitem__(index)


@pytest.mark.filterwarnings("ignore:This (process|DataLoader)")
@pytest.mark.parametrize("error", [KeyError("a bug"), UserError("a.png is gone.")])
def test_an_error_in_a_worker_ends_the_workers(error):
    with pytest.raises(type(error)) as caught:  # It keeps the traceback, and so the loader, alive.
        list(SupervisedLoader(DataLoader(Failing([error]), num_workers=1)))
    assert multiprocessing.active_children() == []
    assert not isinstance(error, UserError) or str(caught.value) == str(error)
