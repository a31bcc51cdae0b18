import functools
import http.server
import importlib
import os
import re
import selectors
import socket
import threading
from copy import deepcopy

import pytest
import torch
import torchvision
from helpers import ROOT, changed, config_with_attributes, short_config, weights
from huggingface_hub import constants as hub_constants
from mmengine.logging import HistoryBuffer
from mmengine.registry import MODELS

from mmuda.apis import train
from mmuda.checkpoint import init_weights, loaders, read_checkpoint
from mmuda.compat import hub_timeout
from mmuda.errors import UserError
from mmuda.models import convert_to_dss
from mmuda.models.dinov2 import DINOv2


def tiny_detector(checkpoint=None):
    model = config_with_attributes("mmuda::presets/tiny.py").model
    if checkpoint:
        model.backbone.init_cfg.checkpoint = str(checkpoint)
    return MODELS.build(model)


def test_a_whole_backbone_checkpoint_loads(tmp_path):
    state = torchvision.models.resnet18().state_dict()
    torch.save(state, tmp_path / "r18.pth")
    detector = tiny_detector(tmp_path / "r18.pth")
    init_weights(detector)
    del state["fc.weight"], state["fc.bias"]
    assert not changed(state, detector.backbone.state_dict())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda state: state.pop("layer3.0.conv1.weight"), r"layer3.0.conv1.weight \(missing"),
        (lambda state: state.pop("bn1.running_var"), r"bn1.running_var \(missing"),
        (lambda state: state.update({"bn1.bias": torch.zeros(3)}), r"bn1.bias \(shape \(3,\)"),
    ],
)
def test_a_backbone_weight_that_is_not_supplied_is_an_error(tmp_path, damage, message):
    state = torchvision.models.resnet18().state_dict()
    damage(state)
    torch.save(state, tmp_path / "r18.pth")
    with pytest.raises(UserError, match=f"r18.pth does not fit the model: backbone.{message}"):
        init_weights(tiny_detector(tmp_path / "r18.pth"))


def test_a_detector_weight_may_be_absent_only_if_the_config_says_so(trained, scenes, tmp_path):
    state = weights(trained / "detector.pth")
    state["roi_head.bbox_head.fc_cls.weight"] = torch.zeros(81, 128)
    torch.save(state, tmp_path / "other.pth")
    config = short_config(tmp_path / "c.py", scenes, f"load_from = '{tmp_path}/other.pth'")
    with pytest.raises(UserError, match=r"fc_cls.weight \(shape \(81, 128\), not \(3, 128\)"):
        train(config, work_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()

    options = {"fresh_weights": ["*.fc_cls.*"], "optim_wrapper.optimizer.lr": 0.0}
    train(config, work_dir=tmp_path / "run", cfg_options=options)
    name = "backbone.conv1.weight"
    assert torch.equal(weights(tmp_path / "run/source/final.pth")[name], state[name])


def test_the_tiny_presets_backbone_comes_from_hugging_face_and_survives_dss():
    detector = tiny_detector()
    try:
        init_weights(detector)
    except UserError as error:
        if "can't be downloaded" not in str(error):
            raise
        pytest.skip("Hugging Face can't be reached")
    published = read_checkpoint("hf://timm/resnet18.tv_in1k")["state_dict"]
    assert torch.equal(detector.backbone.layer4[1].conv2.weight, published["layer4.1.conv2.weight"])

    pixels, converted = torch.randn(1, 3, 64, 64), deepcopy(detector.backbone)
    convert_to_dss(converted, mode="normalize")
    converted.train()  # BN stays frozen.
    detector.eval()
    torch.testing.assert_close(converted(pixels), detector.backbone(pixels))


@pytest.mark.filterwarnings("ignore:Implicitly cleaning up <HTTPError")  # torch leaves it open.
def test_a_url_is_downloaded_once(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    torch.save({"state_dict": {"module.w": torch.ones(1)}}, tmp_path / "model.pth")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        read_checkpoint(f"{url}/model.pth")
        with pytest.raises(UserError, match=r"absent.pth can't be downloaded"):
            read_checkpoint(f"{url}/absent.pth")
        server.shutdown()
    assert read_checkpoint(f"{url}/model.pth")["state_dict"] == {"w": 1}


def test_mmengines_checkpoints_are_read_without_their_log_history(tmp_path):
    history = {"log_scalars": {"loss": HistoryBuffer([1.0], [1])}}
    torch.save({"state_dict": {"w": torch.ones(1)}, "message_hub": history}, tmp_path / "a.pth")
    checkpoint = read_checkpoint(tmp_path / "a.pth")
    assert checkpoint["state_dict"] == {"w": 1}
    assert not isinstance(checkpoint["message_hub"]["log_scalars"]["loss"], HistoryBuffer)


def test_reading_a_checkpoint_runs_no_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.makedirs, (str(tmp_path / "ran"),)

    torch.save({"state_dict": {}, "meta": MakesAFolder()}, tmp_path / "a.pth")
    with pytest.raises(UserError, match="would run code"):
        read_checkpoint(tmp_path / "a.pth")
    assert not (tmp_path / "ran").exists()


def test_every_checkpoint_of_a_run_passes_a_bare_safe_load(trained):
    stored = [torch.load(path, weights_only=True) for path in trained.rglob("*.pth")]
    assert sum("optimizer" in checkpoint for checkpoint in stored) >= 3
    assert all("backbone.conv1.weight" in checkpoint["state_dict"] for checkpoint in stored)


def test_the_hub_models_that_mmuda_names_are_downloaded_at_pinned_revisions(monkeypatch):
    asked = {}
    monkeypatch.setattr(loaders, "_load_file", lambda _: {})
    monkeypatch.setattr(
        loaders, "hf_hub_download", lambda model, _, revision: asked.update({model: revision})
    )
    texts = "".join(path.read_text() for path in ROOT.glob("configs/**/*.py"))
    names = {
        *re.findall(r"hf://[\w./-]+", texts),
        *map(DINOv2.pretrained_weights, ("small", "base", "large")),
    }
    for name in (*names, "hf://someone/model@v2/weights.pth"):
        read_checkpoint(name)
    assert asked.pop("someone/model") == "v2"
    assert len(asked) >= 7 and all(re.fullmatch("[0-9a-f]{40}", each) for each in asked.values())


def test_an_endless_hub_timeout_becomes_one_that_the_system_accepts(monkeypatch):
    monkeypatch.setattr(hub_constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    importlib.reload(hub_timeout)
    first, second = socket.socketpair()
    with first, second, selectors.DefaultSelector() as selector:
        selector.register(first, selectors.EVENT_WRITE)
        assert selector.select(hub_constants.HF_HUB_ETAG_TIMEOUT)
