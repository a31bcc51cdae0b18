"""The flat configs of benchmarks/speed.py, which stock mmdet can run too, except VGG16's."""

import json
from pathlib import Path
from typing import Any

import torch

from mmuda.checkpoint import read_checkpoint
from mmuda.choices import METHODS
from mmuda.config import read_config, walk, write_config

DETECTORS = {
    "faster-rcnn": "mmuda::_base_/models/faster-rcnn_r50_fpn.py",
    "retinanet": "mmdet::_base_/models/retinanet_r50_fpn.py",
    "vgg16": "mmuda::_base_/models/faster-rcnn_vgg16.py",
}
STAGES = {
    "global_align": "wasserstein",
    "local_align": "wasserstein",
    "self_training": "mean-teacher",
}


def training_config(
    labels: Path, out: Path, detector: str, size: tuple[int, ...], task: str, steps: int
) -> Path:
    """Two images a step, of exactly `size`, from a pretrained backbone."""
    classes = [category["name"] for category in json.loads(labels.read_bytes())["categories"]]
    load, pack = dict(type="LoadImageFromFile"), dict(type="PackDetInputs")
    resize = dict(type="Resize", scale=size, keep_ratio=False)
    dataset = dict(
        type="CocoDataset",
        metainfo=dict(classes=classes),
        ann_file=str(labels),
        data_prefix=dict(img=str(labels.with_suffix(""))),
        pipeline=[
            load,
            dict(type="LoadAnnotations"),
            resize,
            dict(type="RandomFlip", prob=0.5),
            pack,
        ],
    )
    cfg: dict[str, Any] = dict(
        default_scope="mmdet",
        model=_model(detector, len(classes), out),
        test_pipeline=[load, resize, pack],
        train_dataloader=dict(
            batch_size=2,
            num_workers=4 if torch.cuda.is_available() else 0,
            sampler=dict(type="InfiniteSampler"),
            dataset=dataset,
        ),
        train_cfg=dict(type="IterBasedTrainLoop", max_iters=steps),
        optim_wrapper=dict(
            type="OptimWrapper",
            optimizer=dict(type="SGD", lr=1e-4, momentum=0.9, weight_decay=1e-4),
        ),
        default_hooks=dict(logger=dict(type="LoggerHook", interval=1), checkpoint=None),
        log_processor=dict(window_size=1, by_epoch=False),
        visualizer=dict(type="DetLocalVisualizer", vis_backends=[dict(type="LocalVisBackend")]),
        randomness=dict(seed=0),
    )
    cfg["default_hooks"]["logger"]["log_metric_by_epoch"] = False
    if task in STAGES:
        stage = read_config(METHODS[STAGES[task]])["stages"][task] | dict(param_scheduler=None)
        stage["train_cfg"]["max_iters"] = steps
        stage["train_cfg"].pop("warmup_iters", None)
        cfg["stages"] = {"source": dict(train_cfg=dict(max_iters=1)), task: stage}
        cfg["target_dataset"] = dict(data_root=str(labels.with_suffix("")))
    write_config(out / "config.py", cfg)
    return out / "config.py"


def _model(detector: str, classes: int, out: Path) -> dict[str, Any]:
    model: dict[str, Any] = read_config(DETECTORS[detector])["model"]
    for node in walk(model):
        node.pop("_scope_", None)
        if "num_classes" in node:
            node["num_classes"] = classes
        for key in ("checkpoint", "pretrained"):
            if isinstance(name := node.get(key), str):
                name = name.replace("torchvision://resnet50", "hf://timm/resnet50.tv_in1k")
                node[key] = str(out / f"{Path(name).name}.pth")  # Stock mmdet can't read hf://.
                if not Path(node[key]).exists():
                    torch.save(read_checkpoint(name)["state_dict"], node[key])
    return model
