import json
from pathlib import Path

import torch
from mmengine.config import Config

from mmuda.autoconfig.schedule import scale_schedules
from mmuda.choices import METHODS
from mmuda.config import plain, read_config, walk, without_pretrained, write_config

ROOT = Path(__file__).parent.parent


def weights(path, part="state_dict"):
    return torch.load(path, weights_only=True)[part]


def changed(before, after):
    assert before.keys() == after.keys()
    return {key for key in before if not torch.equal(before[key], after[key])}


def summary(run):
    return json.loads((run / "summary.json").read_text())


def edited_copy(labels, destination, edit):
    """A changed COCO file in another folder, with the same images."""
    coco = json.loads(labels.read_text())
    edit(coco)
    destination.parent.mkdir(parents=True, exist_ok=True)
    destination.write_text(json.dumps(coco))
    destination.with_suffix("").symlink_to(labels.with_suffix(""))
    return destination


def short_config(path, scenes, extra="", bases=("mmuda::presets/demo.py",)):
    """A user's config, outside the checkout, with a few iterations per stage."""
    path.write_text(
        f"""
_base_ = {[*bases, "mmuda::_base_/methods/wasserstein.py"]}
train_dataloader = dict(batch_size=2, dataset=dict(data_root={str(scenes.source)!r}))
target_dataset = dict(data_root={str(scenes.target)!r})
val_dataloader = dict(dataset=dict(data_root={str(scenes.val)!r}))
train_cfg = dict(max_iters=4)
stages = dict(
    global_align=dict(train_cfg=dict(max_iters=4, warmup_iters=1)),
    local_align=dict(train_cfg=dict(max_iters=3)),
)
{extra}
"""
    )
    return path


# A labeller with random weights, which needs no download.
SMALL_LABELLER = {
    "stages.labeller.model.backbone.size": (16, 1, 2),
    "stages.labeller.model.roi_head.bbox_head.fc_out_channels": 16,
    "stages.labeller.model.train_cfg.rcnn.sampler.num": 16,
    "stages.labeller.adapter.crop": (8, 12),
}


def every_stage_config(path, scenes, iters=4, options=None):
    """One guarded run through alignment and self-training, with teachers that find boxes."""
    cfg = read_config("mmuda::presets/demo.py") | read_config(METHODS["auto"])
    for method in ("wasserstein", "da-faster"):
        cfg["stages"] = plain(config_with_attributes(METHODS[method]).stages) | cfg["stages"]
    cfg["stages"]["mean_teacher"] = plain(
        config_with_attributes(METHODS["mean-teacher"]).stages.self_training
    )
    cfg = Config(cfg)
    settings = _short_run(cfg, scenes, iters) | {
        "stages.global_align.train_cfg.warmup_iters": 1,
        "stages.labeller.train_cfg.warmup_iters": 1,
        "stages.labeller.train_cfg.rounds": 1,
        "stages.labeller.adapter.threshold": 0.36,
        "stages.self_training.model_labels.threshold": 0.3,
        "stages.mean_teacher.adapter.threshold": 0.1,
        "stages.mean_teacher.adapter.soft": True,
        **SMALL_LABELLER,
    }
    cfg.merge_from_dict(settings | (options or {}))
    write_config(path, cfg)
    return path


SMALL_TRANSLATOR = dict(model=dict(width=4, blocks=1), adapter=dict(crop=32, history=3))


def comparators_config(path, scenes, iters=4, options=None):
    """One run through the stages of DivMatch, Progressive DA, SCDA and HTCN, under the guard."""
    cfg = read_config("mmuda::presets/demo.py") | read_config(METHODS["divmatch"])
    for method in ("progressive", "scda", "htcn"):
        stages = plain(config_with_attributes(METHODS[method]).stages)
        cfg["stages"] |= {method if name == "joint" else name: stages[name] for name in stages}
    cfg = Config(cfg)
    translators = [name for name in cfg.stages if cfg.stages[name].get("translator")]
    small = {f"stages.{name}": SMALL_TRANSLATOR for name in translators}
    cfg.merge_from_dict(_short_run(cfg, scenes, iters))
    for settings in (small, options or {}):
        cfg.merge_from_dict(settings)
    write_config(path, cfg)
    return path


# Between them, the stages of every method.
CONFIGS_OF_ALL_STAGES = (every_stage_config, comparators_config)


def _short_run(cfg, scenes, iters):
    return {
        "train_dataloader.dataset.data_root": str(scenes.source),
        "train_dataloader.batch_size": 2,
        "target_dataset.data_root": str(scenes.target),
        "val_dataloader": None,
        "select": "guard",
        "guard": dict(images=2, checks=2),
        "train_cfg.max_iters": iters,
        **{f"stages.{name}.train_cfg.max_iters": iters for name in cfg.stages if name != "source"},
    }


def shrunk(path):
    """The same parts, narrower, on small images, for two iterations and with no download."""
    cfg = read_config(path)
    without_pretrained(cfg["model"])
    scale_schedules(cfg, 1e-9)
    small = dict(scale=(128, 64), fc_out_channels=16, num_workers=0, max_iters=2, critic_steps=1)
    small |= dict(batch_size=2, val_interval=2, num=16, max_per_img=16, proposals=4, lr=1e-5)
    small |= dict(width=4, blocks=1, crop=32, members=8, fusion=8)
    for node in walk(cfg):
        node.update({key: value for key, value in small.items() if key in node})
    if cfg["model"]["backbone"]["type"] == "ResNet":
        cfg["model"]["backbone"]["base_channels"] = 8
        cfg["model"]["neck"]["in_channels"] = [32, 64, 128, 256]
    return cfg


def stage_names(run):
    return [stage["name"] for stage in summary(run)["stages"]]


def config_with_attributes(path):
    return Config(read_config(path))
