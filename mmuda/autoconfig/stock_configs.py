"""Give any mmdet config the form of a preset: our data sets, and a short schedule in iterations."""

import math

from mmuda.autoconfig.image_scale import use_test_pipeline
from mmuda.choices import DETECTORS
from mmuda.config import (
    Settings,
    comparable,
    dataset_chain,
    names_checkpoint,
    plain,
    read_config,
    short_type,
    walk,
)
from mmuda.config.pipelines import inference_pipeline
from mmuda.config.untrusted import registered_name, registered_names
from mmuda.errors import UserError

# The bounds of a converted schedule are the lengths of the two presets.
PRESET_ITERS, _MOST_ITERS = 800, 4000
_BATCH = 4
_KEPT = (
    "activation_checkpointing",
    "compile",
    "custom_imports",
    "default_scope",
    "dss",
    "efficient_conv_bn_eval",
    "fast_path",
    "fresh_weights",
    "load_from",
    "sync_bn",
    "visualizer",
)
# They act between epochs or on val, or average over more steps than the run has.
_LONG_RUN_HOOKS = (
    "EarlyStoppingHook",
    "EMAHook",
    "NumClassCheckHook",
    "PipelineSwitchHook",
    "SetEpochInfoHook",
    "SyncNormHook",
    "YOLOXModeSwitchHook",
)
_MASK_BRANCH = ("mask_head", "mask_roi_extractor", "mask_iou_head", "point_head")
_MORE_THAN_BOXES = {"language_model", "loss_mask", "mask_head", "panoptic_head", "semantic_head"}
# Detectors that distil a teacher trained on COCO, and their students' detector and head.
_STUDENTS = {
    "KnowledgeDistillationSingleStageDetector": ("GFL", "GFLHead"),
    "LAD": ("PAA", "PAAHead"),
}
_MASK_AUGMENTATIONS = ("CopyPaste", "InstaBoost")
_CLASS_WEIGHTS = (
    "*cls*",
    "*.fc_reg.*",
    "*.convs_pred.*",
    "*.heatmap_head.*",
    "*.label_embedding.*",
)


def is_preset(cfg: Settings) -> bool:
    """Whether the config already reads its data as `adapt` does, and counts in iterations."""
    dataset = (cfg.get("train_dataloader") or {}).get("dataset", {})
    has_pipelines = {"train_pipeline", "test_pipeline"} <= cfg.keys()
    in_iterations = "max_iters" in (cfg.get("train_cfg") or {})
    return dataset.get("type") == "LabelledImages" and in_iterations and has_pipelines


def as_preset(cfg: Settings, origin: object, notes: list[str]) -> Settings:
    """The detector, pipelines and optimizer of `cfg`. What it lacks comes from a preset."""
    cfg = plain(cfg)
    _shorten_types(cfg)
    model = _box_detector(cfg, origin, notes)
    settings = read_config(DETECTORS["tiny"])
    is_tiny = comparable(model.get("neck")) == comparable(settings["model"]["neck"])
    if not is_tiny:
        settings = read_config(DETECTORS["r50"])
    test_pipeline = inference_pipeline({"test_pipeline": settings["test_pipeline"]} | cfg)
    use_test_pipeline(settings, test_pipeline)
    # Only None means unset: `dss = dict()` and `fast_path = False` are choices.
    settings |= {key: cfg[key] for key in _KEPT if cfg.get(key) is not None} | {"model": model}
    if settings.get("load_from"):  # Its heads were trained for other classes.
        settings.setdefault("fresh_weights", list(_CLASS_WEIGHTS))
    hooks = cfg.get("custom_hooks") or ()
    settings["custom_hooks"] = [hook for hook in hooks if short_type(hook) not in _LONG_RUN_HOOKS]

    if cfg.get("train_dataloader"):
        _take_train_pipeline(settings, cfg["train_dataloader"]["dataset"])
    elif not is_tiny:
        load, *geometry, _pack = plain(test_pipeline)
        labels, flip = dict(type="LoadAnnotations"), dict(type="RandomFlip", prob=0.5)
        steps = [load, labels, flip, *geometry, dict(type="PackDetInputs")]
        _take_train_pipeline(settings, dict(pipeline=steps))
    if cfg.get("optim_wrapper"):
        _take_optimizer(settings, cfg, notes)
    return settings


def restart_backbone(backbone: Settings) -> None:
    """An export names no pretrained weights, and its frozen layers would stay random."""
    is_resnet = short_type(backbone) == "ResNet"
    frozen = backbone.get("frozen_stages", -1) >= 0 or backbone.get("norm_eval", is_resnet)
    if backbone.get("init_cfg") or not frozen:
        return
    standard = dict(style="pytorch", base_channels=64, deep_stem=False, in_channels=3)
    if is_resnet and all(backbone.get(key, value) == value for key, value in standard.items()):
        checkpoint = f"torchvision://resnet{backbone['depth']}"
        backbone["init_cfg"] = dict(type="Pretrained", checkpoint=checkpoint)
    else:
        backbone.update(frozen_stages=-1, norm_eval=False)


def shorten_schedule(settings: Settings, cfg: Settings, images: int) -> str:
    """The epochs of the stock config `cfg` over the user's images, within the presets' range."""
    loop = cfg.get("train_cfg") or {}
    iters = loop.get("max_iters")
    if not iters:
        repeats = math.prod(node.get("times", 1) for node in walk(cfg.get("train_dataloader")))
        seen = (loop.get("max_epochs") or 12) * repeats * images
        iters = max(round(seen / settings["train_dataloader"]["batch_size"], -2), PRESET_ITERS)
    iters = int(min(iters, _MOST_ITERS))
    settings["train_cfg"].update(max_iters=iters, val_interval=iters)
    settings["param_scheduler"][0]["end"] = max(iters // 8, 2)
    note = (
        f"schedule: a warm-up and a cosine, over {iters} iterations unless --iters says otherwise"
    )
    if names_checkpoint(settings["model"]) or settings.get("load_from"):
        return note
    return f"{note}. The config names no pretrained weights, so it may need many more"


def _shorten_types(cfg: Settings) -> None:
    """Pure-Python configs name classes by their paths."""
    names = registered_names()
    for node in walk([part for key, part in cfg.items() if key != "optim_wrapper"]):
        if "." in str(node.get("type")):
            node["type"] = registered_name(node["type"], names) or node["type"]


def _box_detector(cfg: Settings, origin: object, notes: list[str]) -> Settings:
    model = cfg.get("model")
    if not isinstance(model, dict) or "backbone" not in model:
        raise UserError(
            f"{origin} has no model with a backbone. Give the config of one mmdet detector, "
            "such as mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py."
        )
    if short_type(model) in _STUDENTS:
        model = _student_of(model)
        notes.append(f"teacher: left out, so the student is trained as a plain {model['type']}")
    roi_head = model.get("roi_head") or {}
    if roi_head.get("mask_head") and roi_head["type"] in ("StandardRoIHead", "CascadeRoIHead"):
        model["roi_head"] = {key: roi_head[key] for key in roi_head if key not in _MASK_BRANCH}
        notes.append("masks: the mask branch is left out, since mmuda learns from boxes alone")
    needs = any(node.get(key) for node in walk(model) for key in _MORE_THAN_BOXES)
    finds_objects = model.get("bbox_head") or (roi_head and model.get("rpn_head"))
    if needs or not finds_objects:
        cause = "it needs masks or text" if needs else "it is half of a detector"
        raise UserError(
            f"{origin}: {short_type(model)} can't be trained on boxes alone, as {cause}. "
            "Give the config of a box detector, or of Mask R-CNN, whose masks are left out."
        )
    for node in walk(model.get("data_preprocessor")):
        node.update({key: False for key in ("pad_mask", "pad_seg") if key in node})
    for node in walk(model):
        if node.get("type") == "MMSyncBN":  # Stock mmdet builds it only in a distributed run.
            node["type"] = "SyncBN"
        if "initial_epoch" in node:  # TOOD would wait for an epoch that never comes.
            node["initial_epoch"] = 0
    return model


def _student_of(model: Settings) -> Settings:
    """An export must stand alone, and the teacher's weights are for other classes."""
    detector, head = _STUDENTS[short_type(model)]
    student = {key: value for key, value in model.items() if "teacher" not in key}
    student["bbox_head"].pop("loss_ld", None)
    student["bbox_head"]["type"] = head
    return student | dict(type=detector)


def _take_train_pipeline(settings: Settings, stock: Settings) -> None:
    """Repeating and concatenating wrappers go. The one for mosaics holds half of the pipeline."""
    *wrappers, leaf = dataset_chain(stock)
    dataset = settings["train_dataloader"]["dataset"]
    dataset["pipeline"] = leaf["pipeline"]
    for wrapper in wrappers:
        if short_type(wrapper) == "MultiImageMixDataset":
            settings["train_dataloader"]["dataset"] = dict(wrapper, dataset=dataset)
    for node in walk(settings["train_dataloader"]["dataset"]):
        if "pipeline" in node:
            node["pipeline"] = [
                s for s in node["pipeline"] if short_type(s) not in _MASK_AUGMENTATIONS
            ]
        node.update({key: False for key in ("with_mask", "with_seg", "by_mask") if key in node})
    settings["train_pipeline"] = plain(settings["train_dataloader"]["dataset"]["pipeline"])


def _take_optimizer(settings: Settings, cfg: Settings, notes: list[str]) -> None:
    """mmdet's learning rates are for many GPUs. A config with its own classes is already tuned."""
    loader = cfg.get("train_dataloader") or {}
    tuned_for = loader.get("batch_size", _BATCH)
    scaling = cfg.get("auto_scale_lr") or {}
    if scaling.get("enable") or not any(node.get("metainfo") for node in walk(loader)):
        tuned_for = scaling.get("base_batch_size", tuned_for)
    batch = min(_BATCH, tuned_for)
    wrapper = {k: v for k, v in cfg["optim_wrapper"].items() if k != "accumulative_counts"}
    optimizer = wrapper["optimizer"]
    if short_type(optimizer) in ("SGD", "Adam", "AdamW"):
        optimizer["type"] = short_type(optimizer)
    if "lr" in optimizer and batch != tuned_for:
        was = optimizer["lr"]
        power = 1 if optimizer["type"] == "SGD" else 0.5  # For Adam, use the square root.
        optimizer["lr"] = float(f"{was * (batch / tuned_for) ** power:.3g}")
        notes.append(
            f"batch: {batch} images at the learning rate {optimizer['lr']:g}, "
            f"in place of {tuned_for} at {was:g}"
        )
    wrapper["clip_grad"] = wrapper.get("clip_grad") or dict(max_norm=35)
    settings["optim_wrapper"] = dict(wrapper, type="OptimWrapper")
    settings["train_dataloader"]["batch_size"] = batch
    settings["auto_scale_lr"]["base_batch_size"] = batch
