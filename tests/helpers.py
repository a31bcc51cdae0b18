import json
from pathlib import Path

import torch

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
