"""Convert any mmdet config to the form of a preset.

A preset reads `LabelledImages`, and trains for a number of iterations that suits one machine.
"""

import math

from mmuda.autoconfig.image_scale import use_test_pipeline
from mmuda.autoconfig.schedule import PRESET_ITERS
from mmuda.choices import DETECTORS
from mmuda.config import Settings, comparable, plain, read_config, short_type, walk
from mmuda.config.data import dataset_chain
from mmuda.config.models import names_checkpoint
from mmuda.config.pipelines import inference_pipeline
from mmuda.config.untrusted import registered_name, registered_names
from mmuda.engine.run.stage_configs import LAUNCH_KEYS
from mmuda.errors import UserError

_MAX_ITERS, _MAX_BATCH = 4000, 4  # These are the `r50` preset's.
# Keys of an earlier run's config.py that don't describe its detector.
_RUN_KEYS = {*LAUNCH_KEYS, "stages", "weights"}
_KEPT_KEYS = (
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
# These hooks act between epochs or on val data, or average over more steps than a short run has.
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
_MASK_OR_TEXT = {"language_model", "loss_mask", "mask_head", "panoptic_head", "semantic_head"}
# Detectors that distil from a teacher trained on COCO, with their student's detector and head.
_STUDENTS = {
    "KnowledgeDistillationSingleStageDetector": ("GFL", "GFLHead"),
    "LAD": ("PAA", "PAAHead"),
}
_MASK_AUGMENTATIONS = ("CopyPaste", "InstaBoost")
_CLASS_DEPENDENT_WEIGHTS = (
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


def as_preset(original: Settings, origin: str, notes: list[str]) -> Settings:
    """A preset with the detector, pipelines and optimizer of `original`, where it has them.

    `origin` names the config in errors. `notes` gets a line for each change that users should know.
    """
    if is_preset(original):
        cfg = {key: value for key, value in original.items() if key not in _RUN_KEYS}
        return cfg | dict(test_pipeline=inference_pipeline(original))
    original, names = plain(original), registered_names()
    for node in walk([part for key, part in original.items() if key != "optim_wrapper"]):
        if "." in str(node.get("type")):  # Pure-Python configs name a class by its whole path.
            node["type"] = registered_name(node["type"], names) or node["type"]
    model = _box_detector(original.get("model"), origin, notes)
    cfg = read_config(DETECTORS["tiny"])
    is_tiny = comparable(model.get("neck")) == comparable(cfg["model"]["neck"])
    if not is_tiny:
        cfg = read_config(DETECTORS["r50"])
    test_pipeline = inference_pipeline({"test_pipeline": cfg["test_pipeline"]} | original)
    use_test_pipeline(cfg, test_pipeline)
    # Only None means unset: `dss = dict()` and `fast_path = False` are choices.
    cfg |= {key: original[key] for key in _KEPT_KEYS if original.get(key) is not None}
    cfg["model"] = model
    if cfg.get("load_from"):  # Its heads were trained for other classes.
        cfg.setdefault("fresh_weights", list(_CLASS_DEPENDENT_WEIGHTS))
    hooks = original.get("custom_hooks") or ()
    cfg["custom_hooks"] = [hook for hook in hooks if short_type(hook) not in _LONG_RUN_HOOKS]

    if original.get("train_dataloader"):
        _copy_train_pipeline(cfg, original["train_dataloader"]["dataset"])
    elif not is_tiny:  # An export has no train pipeline, so derive one from its test pipeline.
        load, *geometry, _pack = plain(test_pipeline)
        labels, flip = dict(type="LoadAnnotations"), dict(type="RandomFlip", prob=0.5)
        steps = [load, labels, flip, *geometry, dict(type="PackDetInputs")]
        _copy_train_pipeline(cfg, dict(pipeline=steps))
    if original.get("optim_wrapper"):
        _copy_optimizer(cfg, original, notes)
    return cfg


def restart_backbone(backbone: Settings) -> None:
    """Make an exported backbone trainable from the start.

    An export names no pretrained weights, so its frozen layers would stay random. Use torchvision's
    weights if they fit, and otherwise unfreeze the layers.
    """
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


def shorten_schedule(cfg: Settings, original: Settings, images: int, notes: list[str]) -> None:
    """Train for as long as `original` would on this many images, within the presets' lengths."""
    loop = original.get("train_cfg") or {}
    iters = loop.get("max_iters")
    if not iters:
        repeats = math.prod(node.get("times", 1) for node in walk(original.get("train_dataloader")))
        samples = (loop.get("max_epochs") or 12) * repeats * images
        iters = max(round(samples / cfg["train_dataloader"]["batch_size"], -2), PRESET_ITERS)
    iters = int(min(iters, _MAX_ITERS))
    cfg["train_cfg"].update(max_iters=iters, val_interval=iters)
    cfg["param_scheduler"][0]["end"] = max(iters // 8, 2)
    notes.append(f"schedule: warm-up and cosine decay, over {iters} iterations by default")
    if not names_checkpoint(cfg["model"]) and not cfg.get("load_from"):
        notes[-1] += ". The config names no pretrained weights, so it may need many more"


def _box_detector(model: Settings | None, origin: str, notes: list[str]) -> Settings:
    """The model without its teacher or its mask branch. One that can't do without is refused."""
    if not isinstance(model, dict) or "backbone" not in model:
        raise UserError(
            f"{origin} has no model with a backbone. Give the config of one mmdet detector, "
            "such as mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py."
        )
    if short_type(model) in _STUDENTS:  # The teacher's weights are for other classes.
        detector, head = _STUDENTS[short_type(model)]
        model = {key: value for key, value in model.items() if "teacher" not in key}
        model["type"], model["bbox_head"]["type"] = detector, head
        model["bbox_head"].pop("loss_ld", None)
        notes.append(f"teacher: left out, so the student is trained as a plain {model['type']}")
    roi_head = model.get("roi_head") or {}
    if roi_head.get("mask_head") and roi_head["type"] in ("StandardRoIHead", "CascadeRoIHead"):
        model["roi_head"] = {key: roi_head[key] for key in roi_head if key not in _MASK_BRANCH}
        notes.append("masks: the mask branch is left out, since mmuda learns from boxes alone")
    needs_more = any(node.get(key) for node in walk(model) for key in _MASK_OR_TEXT)
    is_complete = model.get("bbox_head") or (roi_head and model.get("rpn_head"))
    if needs_more or not is_complete:
        cause = "it needs masks or text" if needs_more else "it is half of a detector"
        raise UserError(
            f"{origin}: {short_type(model)} can't be trained on boxes alone, as {cause}. "
            "Give the config of a box detector, or of Mask R-CNN, whose masks are left out."
        )
    for node in walk(model.get("data_preprocessor")):
        node.update({key: False for key in ("pad_mask", "pad_seg") if key in node})
    for node in walk(model):
        if node.get("type") == "MMSyncBN":  # Stock mmdet builds it only in a distributed run.
            node["type"] = "SyncBN"
        if "initial_epoch" in node:  # TOOD switches assigners then, but our runs count no epochs.
            node["initial_epoch"] = 0
    return model


def _copy_train_pipeline(cfg: Settings, original: Settings) -> None:
    """Take the pipeline of the data set `original`, without the steps that need masks.

    Of its wrappers, only `MultiImageMixDataset` is kept, since it holds half of the pipeline.
    """
    *wrappers, leaf = dataset_chain(original)
    dataset = cfg["train_dataloader"]["dataset"]
    dataset["pipeline"] = leaf["pipeline"]
    for wrapper in wrappers:
        if short_type(wrapper) == "MultiImageMixDataset":
            cfg["train_dataloader"]["dataset"] = dict(wrapper, dataset=dataset)
    for node in walk(cfg["train_dataloader"]["dataset"]):
        if steps := node.get("pipeline"):
            node["pipeline"] = [s for s in steps if short_type(s) not in _MASK_AUGMENTATIONS]
        node.update({key: False for key in ("with_mask", "with_seg", "by_mask") if key in node})
    cfg["train_pipeline"] = plain(cfg["train_dataloader"]["dataset"]["pipeline"])


def _copy_optimizer(cfg: Settings, original: Settings, notes: list[str]) -> None:
    """Take the optimizer of `original`, and scale its learning rate to our batch size.

    mmdet's learning rates are for `base_batch_size` images on many GPUs. A config that lists its
    own classes is a user's, so its learning rate is taken to be for its own `batch_size`.
    """
    loader = original.get("train_dataloader") or {}
    base_batch = loader.get("batch_size", _MAX_BATCH)
    scaling = original.get("auto_scale_lr") or {}
    if scaling.get("enable") or not any(node.get("metainfo") for node in walk(loader)):
        base_batch = scaling.get("base_batch_size", base_batch)
    batch = min(_MAX_BATCH, base_batch)
    wrapper = {k: v for k, v in original["optim_wrapper"].items() if k != "accumulative_counts"}
    optimizer = wrapper["optimizer"]
    if short_type(optimizer) in ("SGD", "Adam", "AdamW"):
        optimizer["type"] = short_type(optimizer)
    if "lr" in optimizer and batch != base_batch:
        old_lr = optimizer["lr"]
        power = 1 if optimizer["type"] == "SGD" else 0.5  # Adam scales with the square root.
        optimizer["lr"] = float(f"{old_lr * (batch / base_batch) ** power:.3g}")
        notes.append(
            f"batch: {batch} images at the learning rate {optimizer['lr']:g}, "
            f"in place of {base_batch} at {old_lr:g}"
        )
    wrapper["clip_grad"] = wrapper.get("clip_grad") or dict(max_norm=35)
    cfg["optim_wrapper"] = dict(wrapper, type="OptimWrapper")
    cfg["train_dataloader"]["batch_size"] = batch
    cfg["auto_scale_lr"]["base_batch_size"] = batch
