"""What `--detector` and `--weights` mean for a run on one source."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.registry import DATASETS

from mmuda.autoconfig.fitting import (
    SourceBoxes,
    check_boxes_survive,
    fit_anchors,
    fit_cap,
    fit_scale,
)
from mmuda.autoconfig.image_scale import longer_side, rescale
from mmuda.autoconfig.mirror_classes import find_mirror_classes
from mmuda.autoconfig.stock_configs import as_preset, is_preset, restart_backbone, shorten_schedule
from mmuda.autoconfig.trained_detector import TrainedDetector
from mmuda.choices import DETECTORS
from mmuda.config import (
    CONFIG_SUFFIXES,
    Settings,
    detection_cap,
    plain,
    read_config,
    short_type,
    walk,
    without_pretrained,
)
from mmuda.config.flips import flip_directions, remove_flips
from mmuda.config.pipelines import inference_pipeline
from mmuda.datasets.classes import ClassMap
from mmuda.datasets.combining import DataRoots, as_paths, combine
from mmuda.datasets.discovery.labelled import read_labelled
from mmuda.device import on_gpu
from mmuda.engine.run.stage_configs import LAUNCH_KEYS
from mmuda.errors import UserError, some_of

# Keys of --cfg-options that only `adapt` has.
IMAGE_SIZE, FLIPS = "image_size", "flips"
_DATA_SETS = "mmuda::_base_/datasets/folders_512.py"
# Keys of an earlier run's config.py that don't describe its detector.
_OF_ONE_RUN = {*LAUNCH_KEYS, "stages", "weights"}


class DetectorChoice:
    """`settings` is a config in the form of a preset, on `source`. `notes` tell what was chosen."""

    def __init__(
        self,
        detector: str | Path | None,
        weights: str | Path | None,
        source: DataRoots,
        classes: Sequence[str] | None,
    ) -> None:
        self.source = source
        self.notes: list[str] = []
        self.trained = None if weights is None else TrainedDetector(weights)
        if detector is None and self.trained:
            self.origin, cfg = self.trained.name, self.trained.own_config()
        else:
            self.origin = str(detector or ("r50" if on_gpu() else "tiny"))
            cfg = _read_detector(self.origin)
        if is_preset(cfg):
            self.settings = {key: value for key, value in cfg.items() if key not in _OF_ONE_RUN}
            self.settings["test_pipeline"] = inference_pipeline(cfg)
        else:
            self.settings = as_preset(cfg, self.origin, self.notes)

        leaf = source_leaf(self.settings)
        leaf.update(data_root=source, classes=ClassMap.parse(classes).groups if classes else None)
        if self.trained:
            self._keep_trained(self.trained, cfg, classes, named=detector is not None)
        elif not cfg.get("train_dataloader"):
            restart_backbone(self.settings["model"]["backbone"])
        self.dataset = DATASETS.build(dict(leaf, pipeline=[]))
        self.boxes = SourceBoxes.of(self.dataset)
        if not is_preset(cfg) and not self.trained:
            self.notes.append(shorten_schedule(self.settings, cfg, len(self.dataset)))

    def val_loader(self, data_root: DataRoots) -> Settings:
        stock = self.settings if self.settings.get("val_dataloader") else read_config(_DATA_SETS)
        loader: Settings = plain(stock["val_dataloader"])
        loader["dataset"].update(data_root=data_root, pipeline=self.settings["test_pipeline"])
        loader["dataset"].pop("classes", None)
        return loader

    def fit(self, settings: Settings, image_size: Any, overridden: Sequence[str]) -> None:
        """Let a new detector follow the data, in all that the `overridden` keys don't set."""

        def free(*words: str) -> bool:
            return not self.trained and not any(w in key for key in overridden for w in words)

        def sets(start: str) -> bool:
            return any(key.startswith(start) for key in overridden)

        # A config holds each pipeline twice, and an option changes only one of the copies.
        if sets("train_pipeline") and not sets("train_dataloader.dataset.pipeline"):
            settings["train_dataloader"]["dataset"]["pipeline"] = plain(settings["train_pipeline"])
        if sets("val_dataloader.dataset.pipeline") and not sets("test_pipeline"):
            settings["test_pipeline"] = inference_pipeline(settings)

        if self.trained:
            self.trained.check_all_used(settings["model"])
        own_side = longer_side(settings["test_pipeline"])
        if image_size is not None:
            if type(image_size) is not int or image_size < 32 or own_side is None:
                raise UserError(
                    f"{IMAGE_SIZE}={image_size}: give the longer side in pixels, at least 32, "
                    "for a detector whose test_pipeline has a Resize step."
                )
            rescale(settings, image_size / own_side)
        elif free("pipeline"):
            fit_scale(settings, self.boxes)
        if settings["val_dataloader"]:
            settings["val_dataloader"]["dataset"]["pipeline"] = plain(settings["test_pipeline"])
        check_boxes_survive(settings, self.boxes, self.dataset.origin)
        anchors = fit_anchors(settings, self.boxes, move=free("anchor_generator"))
        if free("max_per_img", "num_queries", "num_proposals"):
            fit_cap(settings, self.boxes)

        side = longer_side(settings["test_pipeline"])
        scale = f"longer side up to {side}" if side else "as they are"
        scale += f" (the config's own: {own_side})" if side != own_side else ""
        cap = detection_cap(settings["model"]) or "any number"
        median = self.boxes.side(settings, 0.5)
        self.notes[:0] = [
            f"detector: {short_type(settings['model'])} from {self.origin}",
            f"image size: {scale}; the source's median box is then {median:.0f} pixels",
            *([anchors] if anchors else []),
            f"detections per image: {cap}; the source has up to {self.boxes.most_per_image}",
        ]

    def fit_flips(self, settings: Settings, wanted: object) -> None:
        """Leave out the flips that would make labels wrong. `wanted` is the user's choice, if
        any."""
        if wanted not in (None, True, False):
            raise UserError(f"{FLIPS}={wanted}: give True or False.")
        if wanted is False:
            remove_flips(settings, flip_directions(settings))
        elif wanted is None and (directions := flip_directions(settings)):
            swapped = find_mirror_classes(self.dataset, directions)
            remove_flips(settings, swapped)
            self.notes += [
                f"flips: no {direction} ones, since they turn '{first}' into '{second}'"
                for direction, (first, second) in swapped.items()
            ]
        if directions := flip_directions(settings):
            self.notes.append(f"flips: {some_of(directions)}")

    def _keep_trained(
        self, trained: TrainedDetector, cfg: Settings, classes: Sequence[str] | None, named: bool
    ) -> None:
        settings, preset = self.settings, self.origin in DETECTORS
        if preset:
            trained.check_is_current()
        if named and (changed := trained.impose_on(settings, preset=preset)):
            self.notes.append(f"kept from the checkpoint, not from --detector: {some_of(changed)}")
        without_pretrained(settings["model"])
        for key in ("load_from", "fresh_weights"):
            settings.pop(key, None)
        settings["weights"] = trained.name

        class_map = trained.class_map(classes, cfg)
        source = combine([read_labelled(root, "train") for root in as_paths(self.source)])
        present = source.classes_with_boxes()
        if not classes:
            trained.check_knows(class_map, present, source.path)
        source_leaf(settings)["classes"] = class_map.groups
        if absent := [name for name, group in class_map.groups if set(group).isdisjoint(present)]:
            source_leaf(settings)["allow_absent"] = True
            self.notes.append(
                f"no source box for {some_of(absent)}: the detector keeps these outputs, "
                "but adaptation may weaken them"
            )


def source_leaf(settings: Settings) -> Settings:
    return next(n for n in walk(settings["train_dataloader"]) if n.get("type") == "LabelledImages")


def _read_detector(name: str) -> Settings:
    if name not in DETECTORS and Path(name).suffix not in CONFIG_SUFFIXES:
        raise UserError(
            f"--detector {name} is neither a preset ({some_of(DETECTORS)}) nor a config, such as "
            "my_detector.py or mmdet::retinanet/retinanet_r50_fpn_1x_coco.py. A checkpoint or "
            "a run's folder goes in --weights."
        )
    return read_config(DETECTORS.get(name, name))
