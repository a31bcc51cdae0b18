import json
import os
import shutil
from statistics import mean, stdev
from types import SimpleNamespace

import pytest
from helpers import SMALL_LABELLER, changed, edited_copy, summary, weights

from mmuda import apis
from mmuda.apis.demo import DETECTOR
from mmuda.benchmark import launching
from mmuda.benchmark.suite import read_suite
from mmuda.cli import main
from mmuda.config import write_config
from mmuda.datasets.pixels import read_picture
from mmuda.datasets.scenes import write_scenes
from mmuda.engine.hooks.resume_points import ResumePointHook
from mmuda.engine.run import reuse
from mmuda.errors import UserError
from mmuda.models.dinov2 import DINOv2

QUICK = {"train_dataloader.batch_size": 2, "guard.checks": 2}


def suite_of(path, data, **settings):
    pair = dict(source=data.source, target=data.target, val=data.val, oracle=data.val)
    pair = {key: str(value) for key, value in pair.items()}
    pairs = {name: pair | own for name, own in settings.pop("pairs", {"fog": {}}).items()}
    defaults = dict(detector=DETECTOR, iters=2, seeds=[0], methods=[], pairs=pairs)
    write_config(path, defaults | dict(cfg_options=QUICK) | settings)
    return path


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Very few scenes, since each job reads, scores and draws all of them."""
    root = tmp_path_factory.mktemp("few")
    write_scenes(root / "foggy", 2, foggy=True, seed=[1]).unlink()
    return SimpleNamespace(
        source=write_scenes(root / "clear", 4, foggy=False, seed=[0]),
        target=root / "foggy",
        val=write_scenes(root / "val", 3, foggy=False, seed=[0]),
    )


@pytest.fixture
def without_plot(monkeypatch):
    monkeypatch.setattr("mmuda.apis.benchmarking.draw_comparison", lambda _, path: path.touch())


@pytest.fixture
def stages_run(monkeypatch, jobs_in_this_process):
    """Lists each stage that did run, with its iterations."""
    ran, train_stage = [], reuse.train_stage

    def record(stage, *args):
        ran.append((stage.name, stage.config.train_cfg.max_iters))
        return train_stage(stage, *args)

    monkeypatch.setattr(reuse, "train_stage", record)
    return ran


def test_a_suite_shares_source_stages_resumes_and_equals_adapt(
    quick_adapt, data, tmp_path, stages_run
):
    val = edited_copy(data.val, tmp_path / "v.json", lambda coco: coco["annotations"].pop())
    pairs = dict(fog={}, other=dict(val=str(val), seeds=[0]))
    methods = dict(bdc=dict(audit_guard=True))
    suite = suite_of(tmp_path / "s.py", data, iters=20, seeds=[0, 1], pairs=pairs, methods=methods)
    out = tmp_path / "out"
    results = apis.benchmark(suite, out, methods=["source", "bdc"], seeds=[0])
    assert stages_run == [("source", 20), ("source", 0), ("joint", 12), ("joint", 12)]
    assert {job["method"] for job in results["not_run"]} == {
        "source",
        "strong-source",
        "bdc",
        "oracle",
    }

    alone = quick_adapt(
        tmp_path / "alone",
        data.source,
        data.target,
        method="bdc",
        iters=20,
        val=val,
        cfg_options=QUICK,
    )
    assert not changed(
        *(weights(run / "detector.pth") for run in (tmp_path / "alone", out / "other/bdc/seed0"))
    )
    run = next(r for r in results["runs"] if (r["method"], r["pair"]) == ("bdc", "other"))
    assert list(run["stages"].values()) == [stage["target_ap50"] for stage in alone["stages"]]
    assert run["best_ap50"] >= run["ap50"] > 0
    first, second = (run for run in results["runs"] if run["method"] == "source")
    assert first["training_seconds"] == second["training_seconds"] > 0
    assert first["ap50"] != second["ap50"]

    stages_run.clear()
    results = apis.benchmark(suite, out, methods=["source"])
    assert stages_run == [("source", 20)]
    scores = [summary(out / f"fog/source/seed{n}")["stages"][0]["target_ap50"] for n in (0, 1)]
    assert (
        f"| `source` | **{mean(scores):.1f} ± {stdev(scores):.1f}**, guard "
        in (out / "results.md").read_text()
    )
    assert "1 of 2 seeds" in (out / "results.md").read_text()
    assert json.loads((out / "results.json").read_text()) == results
    assert read_picture(out / "results.png").width > 500

    suite_of(suite, data, iters=21, pairs=pairs)
    with pytest.raises(UserError, match="other settings"):
        apis.benchmark(suite, out, methods=["source"])


def test_a_source_is_reused_until_labels_or_pixels_change(data, tmp_path, stages_run, without_plot):
    shutil.copytree(data.source.with_suffix(""), tmp_path / "data")
    labels = shutil.copy(data.source, tmp_path / "data.json")
    pairs = {name: dict(source=str(labels)) for name in "abcde"}
    suite = suite_of(tmp_path / "s.py", data, pairs=pairs)
    coco = json.loads(labels.read_text())
    coco["annotations"][0]["bbox"][0] += 1
    image, other = sorted((tmp_path / "data").iterdir())[:2]
    for name, change, trains in (
        ("a", lambda: None, True),
        ("b", lambda: None, False),
        ("c", lambda: labels.write_text(json.dumps(coco)), True),
        ("d", lambda: os.utime(image, (0, 0)), False),
        ("e", lambda: shutil.copy(other, image), True),
    ):
        change()
        stages_run.clear()
        apis.benchmark(suite, tmp_path / "out", methods=["source"], pairs=[name])
        assert stages_run == [("source", 2)] * trains


def test_a_job_interrupted_in_its_source_stage_takes_the_finished_one_of_another(
    data, tmp_path, stages_run, without_plot, monkeypatch
):
    val = edited_copy(data.val, tmp_path / "v.json", lambda coco: coco["annotations"].pop())
    suite = suite_of(tmp_path / "s.py", data, pairs=dict(a={}, b=dict(val=str(val))))
    with monkeypatch.context() as interrupting, pytest.raises(KeyboardInterrupt):
        interrupting.setattr(
            ResumePointHook, "before_train_iter", lambda hook, *_, **__: hook.stop_soon(15, None)
        )
        apis.benchmark(suite, tmp_path, methods=["source"], pairs=["b"])
    apis.benchmark(suite, tmp_path, methods=["source"])
    assert [iters for _, iters in stages_run] == [2, 2, 0]
    assert not changed(*(weights(tmp_path / pair / "source/seed0/detector.pth") for pair in "ab"))


def test_a_labeller_and_its_feature_maps_are_shared_and_their_time_counts(
    data, tmp_path, stages_run, without_plot, monkeypatch
):
    passes, encode = [], DINOv2._encode
    monkeypatch.setattr(DINOv2, "_encode", lambda *args: passes.append(1) or encode(*args))
    rounds = dict(config="auto", cfg_options={"stages.labeller.train_cfg.rounds": 1})
    student = dict(config="auto", cfg_options={"stages.self_training.adapter.recolour": 0})
    methods = dict(auto={}, student=student, rounds=rounds)
    suite = suite_of(tmp_path / "s.py", data, methods=methods, cfg_options=QUICK | SMALL_LABELLER)
    apis.benchmark(suite, tmp_path / "out", methods=["auto"])
    first = len(passes)
    stages_run.clear()
    apis.benchmark(suite, tmp_path / "out", methods=["student", "rounds"])
    assert [name for name, _ in stages_run] == ["self_training", "labeller", "self_training"]
    assert len(passes) == first > 0


def test_a_watching_guard_stops_nothing_and_says_what_it_would_export(
    trained, tmp_path, monkeypatch
):
    monkeypatch.setattr("mmuda.engine.guard.hook.guard_score", lambda *_: (-50, 4, "it collapsed"))
    options = {
        "weights": str(trained / "source/final.pth"),
        "select": "watch",
        "guard": dict(images=2),
        "stages.local_align": None,
        "stages.global_align.train_cfg": dict(max_iters=30, warmup_iters=1),
    }
    result = apis.train(trained / "config.py", work_dir=tmp_path, cfg_options=options)
    source, aligned = result["stages"]
    assert (result["selected"], aligned["iters"]) == ("global_align", 30)
    assert [bool(entry["verdict"]) for entry in result["guard_advice"]["ratings"]] == [True]
    assert result["guard_advice"]["target_ap50"] == source["target_ap50"] != aligned["target_ap50"]


def test_the_command_goes_past_a_failed_job_and_the_oracle_has_both_domains(
    data, tmp_path, capsys, without_plot
):
    (broken := tmp_path / "broken.py").write_text(
        "_base_ = 'mmuda::_base_/methods/bdc.py'\nstages = dict(joint=dict(adapter=dict(colour=1)))"
    )
    suite = suite_of(tmp_path / "s.py", data, methods=dict(mine=str(broken)))
    out = tmp_path / "my out"
    assert main(["benchmark", str(suite), "--out", str(out), "--methods", "mine", "oracle"]) == 1
    [row] = (line for line in capsys.readouterr().out.splitlines() if "**Failed" in line)
    assert "`mine` on fog, seed 0: The config of the stage 'joint' is wrong" in row
    log = (out / "fog/oracle/seed0.log").read_text()
    assert "source: 4 images" in log and "source: 3 images" in log
    assert "StrongViewHook" in (out / "fog/oracle/seed0/config.py").read_text()


def test_a_job_on_two_ranks_reuses_a_source_and_shares_its_own_scores(
    data, tmp_path, jobs_in_this_process, without_plot, monkeypatch
):
    val = edited_copy(data.val, tmp_path / "v.json", lambda coco: coco["annotations"].pop())
    pairs = dict(a={}, b=dict(val=str(val)))
    suite = suite_of(tmp_path / "s.py", data, pairs=pairs, methods=["bdc"], gpus_per_job=2)
    # Launching ranks is slow, so this process trains the source stage and files it as two would.
    monkeypatch.setattr(reuse, "get_world_size", lambda: 2)
    apis.benchmark(suite, tmp_path, methods=["source"], pairs=["a"])

    monkeypatch.setattr("mmuda.apis.benchmarking.run_jobs", launching.run_jobs)
    results = apis.benchmark(suite, tmp_path, methods=["bdc"], pairs=["b"], jobs=1)
    assert not results["failed"], results["failed"]
    assert "source: reusing" in (tmp_path / "b/bdc/seed0.log").read_text()
    assert "x 2 ranks" in next(tmp_path.glob("b/bdc/seed0/joint/*/*.log")).read_text()
    first, second = tmp_path.glob(".reuse/source_*/*/final.pth")
    assert not changed(weights(first), weights(second))


def test_jobs_get_their_own_gpus(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 5)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,2,4,6,7")
    monkeypatch.setattr(launching, "on_gpu", lambda: True)
    for ranks, gpu, expected in ((2, None, ["1,2", "4,6"]), (1, 2, ["4"])):
        places = launching._slots(ranks, None, gpu)
        assert [place["CUDA_VISIBLE_DEVICES"] for place in places] == expected
    with pytest.raises(UserError, match="gpus_per_job is 8"):
        launching._slots(8, None, None)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(method=["auto"]), "unexpected keyword argument 'method'"),
        (dict(methods=["magic"]), "no method 'magic'"),
        (dict(methods=["../x.py"]), "can't name a folder"),
        (dict(methods=["oracle"]), "Don't list 'oracle'"),
        (dict(methods=dict(auto=dict(pairs=["rain"]))), "names rain"),
        (dict(methods=dict(auto=dict(seeds=[7]))), "names 7"),
        (dict(methods="auto"), "a list of names or a dict"),
        (dict(seeds=3), "a list of whole numbers"),
        (dict(pairs=dict(fog=dict(val="nowhere"))), "nowhere does not exist"),
        (dict(pairs=dict(fog=dict(val=None))), "needs `source`, `target` and `val`"),
    ],
)
def test_a_wrong_suite_is_refused_before_any_job(data, tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        apis.benchmark(suite_of(tmp_path / "s.py", data, **settings), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_standard_suite_runs_on_miniatures(benchmarks, stages_run, without_plot):
    small = {
        "model.roi_head.bbox_head.fc_out_channels": 8,
        "model.roi_head.bbox_head.pretrained": None,
        "model.backbone.init_cfg": None,
        "model.train_cfg.rcnn.sampler.num": 8,
        "train_dataloader.num_workers": 0,
        "train_dataloader.dataset.pipeline.2.scale": (64, 32),
        "val_dataloader.dataset.pipeline.1.scale": (64, 32),
    }
    write_config(
        benchmarks / "s.py", dict(_base_="mmuda::suites/standard.py", iters=2, cfg_options=small)
    )
    results = apis.benchmark(benchmarks / "s.py", "out", methods=["oracle"], seeds=[0])
    assert len(results["pairs"]) == 3
    assert [run["ap50"] >= 0 for run in results["runs"]] == [True] * 3


@pytest.mark.parametrize(
    ("name", "pairs", "rows"), [("small", 6, 14), ("auto-ablation", 3, 11), ("dss-ablation", 2, 9)]
)
def test_a_suite_for_the_small_domains_lists_its_jobs(tmp_path, name, pairs, rows):
    for domain in ("dhaka", "dhaka_fog", "carla", "dawn", "pbc", "raabin"):
        (tmp_path / domain / "train").mkdir(parents=True)
    jobs = read_suite(f"mmuda::suites/{name}.py", tmp_path)
    assert (len({job.pair for job in jobs}), len({job.row for job in jobs})) == (pairs, rows)
