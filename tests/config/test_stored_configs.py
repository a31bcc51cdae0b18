"""Nothing in a checkpoint gets run: not its pickle, not its config, not the export made from it."""

import os
import sys

import pytest
import torch
from composing import composed
from helpers import config_with_attributes
from mmengine.config import Config

from mmuda.apis import export
from mmuda.apis.demo import DETECTOR
from mmuda.checkpoint import read_checkpoint
from mmuda.config import plain, read_config, write_config
from mmuda.config.files import PrintedConfig
from mmuda.config.untrusted import parse_literals
from mmuda.errors import UserError
from mmuda.inference.spec import DetectorSpec

EDITS = {
    "dotted type": lambda model: model["backbone"].update(type="bystander.Net"),
    "bare module": lambda model: model["backbone"].update(type="bystander"),
    "under a stock package": lambda model: model["neck"].update(type="torch.hub.load"),
    "another argument": lambda model: model["neck"].update(padding_mode="bystander"),
    "evaluated": lambda model: model["test_cfg"]["rcnn"]["nms"].update(type="print('ran')"),
    "no plain value": lambda model: model.update(neck=torch.ones(1)),
}


@pytest.fixture
def described():
    groups = [("car", ["car"]), ("tree", ["tree"])]
    return DetectorSpec.from_config(read_config(DETECTOR) | dict(class_groups=groups)).to_config()


@pytest.fixture(autouse=True)
def _bystander_stays_unimported(tmp_path, monkeypatch):
    (tmp_path / "bystander.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    assert sys.modules.pop("bystander", None) is None


def checkpoint(path, **meta):
    meta["dataset_meta"] = dict(classes=("car", "tree"))
    torch.save(dict(state_dict={"backbone.conv1.weight": torch.ones(1)}, meta=meta), path)
    return path


@pytest.mark.parametrize("edit", EDITS)
def test_a_stored_model_that_could_name_code_is_refused(described, scenes, tmp_path, edit):
    EDITS[edit](described["model"])
    path = checkpoint(tmp_path / "a.pth", detector=described)
    with pytest.raises(UserError, match=r"--config RUN/config\.py"):
        export(path, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    with pytest.raises(UserError, match="--detector CONFIG"):
        composed(scenes.source, weights=path, detector=None)


def test_only_the_detector_is_taken_from_a_stored_config(described, scenes, tmp_path):
    clean = plain(described)
    described |= {"custom_imports": dict(imports=["bystander"]), "_base_": "bystander.py"}
    described["import bystander\nx"] = 1
    described["model"]["_scope_"] = "bystander"
    described["model"]["backbone"]["type"] = "mmdet.models.backbones.ResNet"
    described["test_dataloader"]["dataset"]["type"] = "bystander.Data"
    export(checkpoint(tmp_path / "a.pth", detector=described), tmp_path / "out")
    assert read_config(tmp_path / "out/detector.py") == clean

    write_config(tmp_path / "flat.py", clean)
    text = "import bystander\ny = __import__('bystander')\n" + (tmp_path / "flat.py").read_text()
    cfg = composed(scenes.source, weights=checkpoint(tmp_path / "b.pth", cfg=text), detector=None)
    assert cfg["model"] == clean["model"]


def test_a_users_own_module_is_exported_from_the_runs_config(described, tmp_path):
    described["model"]["backbone"]["type"] = "MyBackbone"
    write_config(tmp_path / "config.py", described)
    path = checkpoint(tmp_path / "a.pth", detector=described)
    export(path, tmp_path / "out", config=tmp_path / "config.py")
    assert config_with_attributes(tmp_path / "out/detector.py").model.backbone.type == "MyBackbone"


def test_parsing_a_dumped_config_gives_what_running_it_does():
    cfg = config_with_attributes("mmdet::yolox/yolox_nano_8xb8-300e_coco.py")
    cfg.odd = {"a.b": (-1, float("inf"))}
    assert parse_literals(Config(plain(cfg), format_python_code=False).pretty_text) == plain(cfg)


def test_a_config_that_mmengine_dumps_keeps_users_text(tmp_path):
    PrintedConfig(dict(classes=["{{fileDirname}}"])).dump(tmp_path / "dumped.py")
    assert config_with_attributes(tmp_path / "dumped.py").classes == ["{{fileDirname}}"]


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.makedirs, (str(self.path),)


@pytest.mark.parametrize("name", ["torchvision://alexnet", "open-mmlab://resnet18_v1c"])
def test_model_zoos_go_through_the_safe_reader(tmp_path, monkeypatch, name):
    def download(_url, path):
        torch.save({"w": MakesAFolder(tmp_path / "ran")}, path)

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", download)
    with pytest.raises(UserError, match="would run code"):
        read_checkpoint(name)
    assert not (tmp_path / "ran").exists()
