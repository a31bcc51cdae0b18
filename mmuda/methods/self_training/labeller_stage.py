"""The kind of stage that trains a labeller, and leaves pseudo-labels for the target."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from mmengine.dataset import BaseDataset
from torch import nn

from mmuda.config import Settings, detection_cap, leaf_datasets, replace_dataset, set_class_count
from mmuda.config.flips import flips_horizontally
from mmuda.distributed import say
from mmuda.engine.stage.kinds import STAGE_KINDS, DataStage
from mmuda.engine.stage.processing import (
    LOAD,
    PACK,
    process_images,
    read_whole_images,
    request_images,
)
from mmuda.engine.stage.spec import StageSpec
from mmuda.engine.stage.trainer import StageTrainer
from mmuda.errors import UserError
from mmuda.files import checksum
from mmuda.inference.predictor import Predictor, as_rows
from mmuda.inference.spec import DetectorSpec
from mmuda.models.dinov2 import dinov2_architecture

LABELS_FOLDER = "labels"


class LabellerStage(DataStage):
    consumer_key = "model_labels"

    def configure(self, config: Settings, detector: DetectorSpec) -> DetectorSpec:
        """Give the labeller the run's classes, as many detections as the run's `detector` gives,
        and whole images at `labeller.zoom` times its size."""
        model, options = config["model"], config["labeller"]
        cap, limits = detection_cap(detector.model) or 0, model["test_cfg"]
        if cap > limits["rcnn"]["max_per_img"]:
            limits["rcnn"]["max_per_img"] = cap
            limits["rpn"].update(nms_pre=3 * cap, max_per_img=3 * cap)
        config["adapter"].setdefault("flip", flips_horizontally(config))
        config["dss"] = None
        set_class_count(model, len(detector.classes))
        model["neck"]["in_channels"] = dinov2_architecture(model["backbone"]["size"])["embed_dim"]

        sides = [options["zoom"] * side for side in detector.image_size or (1333, 800)]
        longer = min(max(sides), options["longest_side"])
        # Attention costs the square of the area, so square images get no more area than wide ones.
        scale = (round(longer), round(min(*sides, longer * 2 / 3)))
        read_whole_images(config, resize := dict(type="Resize", scale=scale, keep_ratio=True))
        for leaf in leaf_datasets(config.get("val_dataloader")):
            leaf["pipeline"] = [LOAD, resize, PACK]
        return replace(detector.with_model(model), pipeline=[LOAD, resize, PACK])

    def connect(
        self, consumer: Settings, producers: dict[str, Settings], classes: list[str]
    ) -> None:
        if not producers:
            raise UserError(
                "A stage learns from a labeller, and the run has none. Keep the labeller, or set "
                "that stage's model_labels=None."
            )
        *_, labeller = producers.values()
        replace_dataset(
            consumer["target_dataloader"]["dataset"],
            type="ModelLabelled",
            data_root=str(Path(labeller["work_dir"], LABELS_FOLDER)),
            classes=classes,
            threshold=consumer["model_labels"]["threshold"],
        )
        request_images(labeller, "target", consumer)

    def check(self, stage: StageSpec, model: nn.Module, classes: list[str]) -> None:
        try:
            super().check(stage, model, classes)
        except UserError as error:
            raise UserError(
                f"The labeller has no weights. {str(error).splitlines()[0]}\n"
                "To work offline, run `mmuda fetch` on a machine with a network and copy its "
                f"Hugging Face cache here, or give the file as --cfg-options stages.{stage.name}."
                "model.backbone.weights=model.safetensors. --method mean-teacher needs no labeller."
            ) from error

    def run(self, trainer: StageTrainer) -> None:
        if trainer.stage.reuse_dir:
            trainer.detector.backbone.shared_cache = trainer.stage.reuse_dir / "maps"
        trainer.train()

    def write_output(self, trainer: StageTrainer) -> None:
        label = partial(_pseudo_label, Predictor(trainer.detector))
        process_images(trainer, "target", trainer.stage.folder / LABELS_FOLDER, label)
        trainer.reused_seconds = trainer.detector.backbone.reused_seconds
        done, size = trainer.cfg.images_wanted["target"], len(trainer.streams["target"].dataset)
        say(f"{trainer.stage.name} pseudo-labelled {done} of {size} target images")


STAGE_KINDS["labeller"] = LabellerStage()


def _pseudo_label(predictor: Predictor, dataset: BaseDataset, index: int) -> dict[str, Any]:
    packed = dataset[index]
    path, (height, width) = packed["data_samples"].img_path, packed["data_samples"].ori_shape
    rows = [
        [*(round(x, 2) for x in box), round(score, 4), int(label)]
        for *box, score, label in as_rows(predictor.predict_image(packed)).tolist()
    ]
    return dict(path=path, checksum=checksum(path), width=width, height=height, found=rows)
