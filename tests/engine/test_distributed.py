import os
import re
import signal
import sys

import pytest
import torch
from helpers import (
    CONFIGS_OF_ALL_STAGES,
    ROOT,
    changed,
    config_with_attributes,
    edited_copy,
    stage_names,
    weights,
)
from launching import free_port, launch, output_of, start

from mmuda.apis import evaluate, train
from mmuda.apis.demo import DETECTOR
from mmuda.cli.parser import build_parser
from mmuda.config import plain, read_config, walk, write_config
from mmuda.engine.stage.optim import build_synced_wrapper

PROBED = """
custom_imports = dict(imports=["rank_probe"])
default_hooks = dict(probe=dict(type="RankProbeHook"))
"""


def probed(write, path, scenes, options=None):
    write(path.with_name("stages.py"), scenes, 2, options)
    path.write_text(f"_base_ = 'stages.py'{PROBED}")
    return path


def assert_ranks_agree(run):
    """Returns what each rank saw in each stage."""
    assert len(stage_names(run)) >= 7
    probes = [
        [torch.load(run / stage / f"rank{rank}.pt") for rank in (0, 1)]
        for stage in stage_names(run)
    ]
    for first, second in probes:
        assert set(first["images"]).isdisjoint(second["images"])
        assert changed(first["start"], {key: first["end"][key] for key in first["start"]})
        assert not changed(first["end"], second["end"])
    return probes


@pytest.mark.gpu
@pytest.mark.parametrize("write", CONFIGS_OF_ALL_STAGES)
def test_two_gpus_cross_every_stage_with_equal_weights(write, scenes, tmp_path):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    config = probed(write, tmp_path / "c.py", scenes)
    launch("dist_train.sh", config, 2, "--work-dir", "run", "--amp", cwd=tmp_path)
    assert_ranks_agree(tmp_path / "run")


@pytest.mark.parametrize("write", CONFIGS_OF_ALL_STAGES)
def test_two_nodes_keep_equal_weights_that_match_one_process_accumulating(write, scenes, tmp_path):
    def empty_half(coco):
        coco["annotations"] = [box for box in coco["annotations"] if box["image_id"] % 2]

    options = {
        "train_dataloader.dataset.data_root": str(
            edited_copy(scenes.source, tmp_path / "half.json", empty_half)
        ),
        "train_dataloader.batch_size": 1,
        "model.backbone.norm_eval": True,
        "dss": dict(mode="normalize"),
        # The source stage counts batches, as mmdet does. Keep it free of what counts along.
        "param_scheduler": None,
        "stages.source.added_hooks": [dict(type="StrongViewHook")],
    }
    val = plain(config_with_attributes(DETECTOR).val_dataloader)
    val["dataset"]["data_root"] = str(scenes.val)
    options["stages.source.val_dataloader"] = val | dict(_delete_=True)
    config, port = probed(write, tmp_path / "c.py", scenes, options), free_port()
    command = [ROOT / "tools/dist_train.sh", config, 1, "--work-dir", tmp_path / "my run"]
    nodes = []
    for rank in "01":  # Nodes share the work folder, but not their working directory.
        (tmp_path / rank).mkdir()
        nodes.append(start(command, tmp_path / rank, PORT=port, NNODES="2", NODE_RANK=rank))

    cfg = read_config(tmp_path / "stages.py")
    cfg["train_cfg"]["max_iters"] *= 2
    for node in walk(cfg):
        if "optimizer" in node:
            node["accumulative_counts"] = 2
    write_config(tmp_path / "one.py", cfg)
    train(tmp_path / "one.py", work_dir=tmp_path / "one")

    logs = [output_of(node) for node in nodes]
    assert "Global batch: 2 images of each domain (1 a batch x 2 ranks x 1 accumulated)" in logs[0]
    assert "target AP50 after source" in logs[0]
    probes = assert_ranks_agree(tmp_path / "my run")
    steps = [pair for one, two in probes for pair in zip(one["boxes"], two["boxes"], strict=True)]
    assert any(min(boxes) == 0 < max(boxes) for boxes in steps)
    for stage in stage_names(tmp_path / "one"):
        alone, together = (
            weights(tmp_path / run / stage / "final.pth") for run in ("one", "my run")
        )
        torch.testing.assert_close(alone, together, atol=2e-5, rtol=0, msg=lambda m, s=stage: s + m)


def test_when_one_rank_of_adapt_dies_the_other_exits(scenes, tmp_path):
    command = [sys.executable, "-m", "mmuda", "adapt", "--source", scenes.source, "--out", "run"]
    command += ["--target", scenes.target, "--detector", DETECTOR, "--method", "source"]
    command += ["--cfg-options", "default_hooks.probe.type=rank_probe.RankProbeHook"]
    world = dict(MASTER_ADDR="127.0.0.1", MASTER_PORT=free_port(), WORLD_SIZE="2", PROBE_KILLS="1")
    ranks = [start(command, tmp_path, RANK=rank, LOCAL_RANK=rank, **world) for rank in "01"]
    logs = [rank.communicate(timeout=120)[0] for rank in ranks]
    assert [rank.returncode for rank in ranks] == [1, -signal.SIGKILL], logs
    assert not (tmp_path / "run/summary.json").exists()


def test_two_ranks_score_exactly_as_one_process(trained, scenes, tmp_path):
    log = launch("dist_test.sh", trained / "config.py", trained / "detector.pth", 2, cwd=tmp_path)
    [printed] = re.findall(r"coco/ap50: ([\d.]+)", log)
    assert float(printed) == pytest.approx(evaluate(trained, scenes.val)["ap50"], abs=1e-3)


def _step_on_rank(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    weights = torch.nn.ParameterList(torch.ones(2) for _ in range(3))
    optimizer = dict(type="SGD", lr=1.0, weight_decay=0.5)
    loss = (rank + 1) * weights[0].sum() + (4 * weights[1].sum() if rank else 0)
    wrapper = build_synced_wrapper(weights, dict(optimizer=optimizer))
    wrapper.update_params(loss)
    wrapper.update_params(weights[2].sum() + (float("inf") if rank else 0))  # Both must skip it.
    torch.save([weight[0].item() for weight in weights], folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()


def test_ranks_average_unused_weights_too_and_skip_a_non_finite_loss_together(tmp_path):
    torch.multiprocessing.spawn(_step_on_rank, (tmp_path,), nprocs=2)
    for rank in (0, 1):
        assert torch.load(tmp_path / f"{rank}.pt") == [1 - 1.5 - 0.5, 1 - 2 - 0.5, 1]


def test_the_slurm_script_asks_for_a_task_per_gpu_and_a_run_that_can_be_requeued(tmp_path):
    (srun := tmp_path / "srun").write_text('#!/bin/sh\nprintf "%s\\n" "$@"')
    srun.chmod(0o755)
    command = [ROOT / "tools/slurm_train.sh", "part", "job", "c.py", "my run", "--amp"]
    path = f"{tmp_path}:{os.environ['PATH']}"
    words = output_of(start(command, tmp_path, PATH=path, GPUS="16")).splitlines()
    assert {"--partition=part", "--ntasks=16", "--gres=gpu:8"} <= set(words)
    arguments = build_parser().parse_args(["train", *words[words.index("c.py") :]])
    assert (arguments.work_dir, arguments.resume, arguments.launcher) == ("my run", True, "slurm")
    assert arguments.amp
