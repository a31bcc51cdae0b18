"""Score a checkpoint on a config's test data, as mmdet's tools/test.py does."""

from pathlib import Path

from mmengine.config import ConfigDict

from mmuda.checkpoint import classes_of, read_checkpoint
from mmuda.config import Settings, leaf_datasets, plain, without_pretrained
from mmuda.datasets.classes import ClassMap
from mmuda.engine.hooks.validation import FixedWeightsHook
from mmuda.engine.run.data import apply_classes
from mmuda.engine.run.image_reading import stored_detector, use_detectors_pixels
from mmuda.engine.run.stage_configs import model_of_stage
from mmuda.engine.stage.kinds import StageKind
from mmuda.engine.stage.spec import StageSpec
from mmuda.engine.stage.trainer import StageTrainer

_TRAINING_KEYS = ("train_dataloader", "train_cfg", "optim_wrapper", "param_scheduler", "dss")
_VALIDATION_KEYS = ("val_dataloader", "val_cfg", "val_evaluator")


def score_checkpoint(cfg: Settings, *, tta: bool) -> dict[str, float]:
    """`load_from` may be any stage's checkpoint, or an export's."""
    cfg, weights = plain(cfg) | dict(fresh_weights=()), cfg["load_from"]
    checkpoint = read_checkpoint(weights)
    cfg["model"] = model_of_stage(cfg, checkpoint["meta"].get("stage"))
    if classes := classes_of(checkpoint):
        groups = checkpoint["meta"].get("detector", {}).get("class_groups")
        source = (cfg.get("train_dataloader") or {}).get("dataset", {}).get("classes")
        class_map = ClassMap(groups or source or classes).in_order(classes)
        apply_classes(cfg, class_map, ("test_dataloader",))
    without_pretrained(cfg["model"])
    stored = stored_detector(Path(weights))
    if tta:
        _use_test_time_augmentation(cfg)
    use_detectors_pixels(cfg, stored.get("stretch_contrast") is True, "unusual_images" in stored)
    config = ConfigDict(cfg | dict.fromkeys((*_TRAINING_KEYS, *_VALIDATION_KEYS)))
    trainer = StageTrainer(
        StageSpec("test", StageKind(), Path(cfg["work_dir"]), config, weights=weights)
    )
    trainer.register_hook(FixedWeightsHook())
    return dict(trainer.test())


def _use_test_time_augmentation(cfg: Settings) -> None:
    """By default, as in mmdet, an image's detections are merged with those of its flipped copy."""
    merging = dict(nms=dict(type="nms", iou_threshold=0.5), max_per_img=100)
    wrapper = cfg.get("tta_model", dict(type="DetTTAModel", tta_cfg=merging))
    cfg["model"] = dict(wrapper, module=cfg["model"])
    for dataset in leaf_datasets(cfg["test_dataloader"]):
        *steps, pack = dataset["pipeline"]
        if keys := pack.get("meta_keys"):  # The merge must know which copy was flipped.
            pack = dict(pack, meta_keys=(*keys, "flip", "flip_direction"))
        flips = [dict(type="RandomFlip", prob=prob) for prob in (1.0, 0.0)]
        both_ways = dict(type="TestTimeAug", transforms=[flips, [pack]])
        dataset["pipeline"] = cfg.get("tta_pipeline") or [*steps, both_ways]
