import os

import pytest
import torch
from mmengine.device import get_device

from mmuda.cli import main
from mmuda.device import use_device
from mmuda.errors import UserError


@pytest.fixture
def unusable_gpu(tmp_path, monkeypatch):
    """The driver lists a GPU, and torch can't start it."""

    def fail():
        raise RuntimeError("The NVIDIA driver on your system is too old.\nMore advice.")

    (tool := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Tesla K80'\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.cuda, "init", fail)


@pytest.mark.parametrize(
    "command",
    [
        "adapt --source a --target b --out out",
        "predict model {images} --out out",
        "eval model data",
        "train mmuda::presets/demo.py --work-dir out",
        "test mmuda::presets/demo.py a.pth --work-dir out",
        "demo --out out",
    ],
    ids=lambda command: command.split()[0],
)
def test_an_unusable_gpu_stops_a_command_with_the_cause(
    unusable_gpu, scenes, tmp_path, monkeypatch, capsys, command
):
    monkeypatch.chdir(tmp_path)
    assert main(command.format(images=scenes.target).split()) == 2
    message = capsys.readouterr().err
    assert "driver on your system is too old" in message and "--device cpu" in message
    assert not (tmp_path / "out").exists()


def test_the_cpu_can_be_asked_for_or_the_gpu_hidden(unusable_gpu, monkeypatch, capsys):
    use_device("cpu")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    use_device(None)
    assert capsys.readouterr().err.count("device: cpu") == 2


@pytest.mark.parametrize("name", ["gpu", "cuda:x", "cuda:99", "0"])
def test_a_device_that_does_not_exist_is_refused(name):
    with pytest.raises(UserError, match=name):
        use_device(name)


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "used"), [(None, "cuda"), ("cuda:0", "cuda"), ("cpu", "cpu")])
def test_a_run_computes_on_the_device_that_it_names(quick_adapt, tmp_path, capsys, name, used):
    before = torch.cuda.memory_stats().get("allocation.all.allocated", 0)
    quick_adapt(tmp_path, device=name, select="guard")
    allocations = torch.cuda.memory_stats().get("allocation.all.allocated", 0) - before
    assert (get_device(), allocations > 0) == (used, used == "cuda")
    assert f"device: {used}" in capsys.readouterr().err
    use_device(None)
