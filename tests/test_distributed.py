import os
import re
import socket
import subprocess
import sys

import pytest
import torch
from helpers import ROOT, changed, short_config, summary

from mmuda.apis import evaluate
from mmuda.engine.optim import build_synced_wrapper

PROBED = """
custom_imports = dict(imports=["rank_probe"])
default_hooks = dict(probe=dict(type="RankProbeHook"))
"""


def launch(script, *arguments, cwd):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    variables = dict(PORT=str(port), PYTHON=sys.executable, PYTHONPATH=str(ROOT / "tests"))
    done = subprocess.run(
        [ROOT / "tools" / script, *map(str, arguments)],
        env=os.environ | variables,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout


@pytest.mark.parametrize("backend", ["gloo", pytest.param("nccl", marks=pytest.mark.gpu)])
def test_two_ranks_cross_every_stage_with_equal_weights(scenes, tmp_path, backend):
    if backend == "nccl" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    run = tmp_path / "my run"
    config = short_config(tmp_path / "c.py", scenes, PROBED)
    launch("dist_train.sh", config, 2, "--work-dir", run, "--amp", cwd=tmp_path)

    stages = [stage["name"] for stage in summary(run)["stages"]]
    assert stages == ["source", "global_align", "local_align"]
    for stage in stages:
        first, second = (torch.load(run / stage / f"rank{rank}.pt") for rank in (0, 1))
        assert set(first["images"]).isdisjoint(second["images"])
        assert changed(first["start"], {key: first["end"][key] for key in first["start"]})
        assert not changed(first["end"], second["end"])


def test_two_ranks_stay_equal_in_a_joint_stage_with_dss(quick_adapt, tmp_path):
    quick_adapt(tmp_path / "one", method="da-faster", iters=6)
    config = tmp_path / "c.py"
    config.write_text(f"_base_ = 'one/config.py'\ndss = dict(mode='normalize')\n{PROBED}")
    launch("dist_train.sh", config, 2, "--work-dir", "two", cwd=tmp_path)
    first, second = (torch.load(tmp_path / f"two/joint/rank{rank}.pt") for rank in (0, 1))
    assert any(key.startswith("own_heads.") for key in first["end"])
    assert not changed(first["end"], second["end"])


def test_two_ranks_score_exactly_as_one_process(trained, scenes, tmp_path):
    log = launch("dist_test.sh", trained / "config.py", trained / "detector.pth", 2, cwd=tmp_path)
    [printed] = re.findall(r"coco/ap50: ([\d.]+)", log)
    assert float(printed) == pytest.approx(evaluate(trained, scenes.val)["ap50"], abs=1e-3)


def _step_on_rank(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    weights = torch.nn.ParameterList(torch.ones(2) for _ in range(3))
    optimizer = dict(type="SGD", lr=1.0, weight_decay=0.5)
    loss = (rank + 1) * weights[0].sum() + (4 * weights[1].sum() if rank else 0)
    build_synced_wrapper(weights, dict(optimizer=optimizer)).update_params(loss)
    torch.save([weight[0].item() for weight in weights], folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()


def test_a_step_takes_the_mean_gradient_also_of_weights_that_a_rank_skipped(tmp_path):
    torch.multiprocessing.spawn(_step_on_rank, (tmp_path,), nprocs=2)
    for rank in (0, 1):
        assert torch.load(tmp_path / f"{rank}.pt") == [1 - 1.5 - 0.5, 1 - 2 - 0.5, 1]
