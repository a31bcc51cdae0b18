"""Continue from the checkpoint in `--weights`, with its architecture, image size and classes."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmengine.config import ConfigDict
from mmengine.registry import MODELS, init_default_scope

from mmuda.autoconfig.image_scale import use_test_pipeline
from mmuda.checkpoint import classes_of
from mmuda.checkpoint.foreign import read_mmdet_checkpoint
from mmuda.choices import DETECTORS
from mmuda.config import Settings, comparable, plain, untrusted, walk, without_pretrained
from mmuda.config.pipelines import inference_pipeline
from mmuda.config.untrusted import UntrustedConfig, parse_literals, validated
from mmuda.datasets.classes import ClassMap
from mmuda.datasets.combining import as_paths, combine
from mmuda.datasets.discovery.labelled import read_labelled
from mmuda.engine.run.image_reading import stored_detector
from mmuda.errors import UserError, some_of
from mmuda.inference.export import WEIGHTS_FILE

# A mismatch in these settings would spoil the predictions, though all the weights would load.
_TRAINED_WITH = (
    "anchor_generator",
    "bbox_coder",
    "bgr_to_rgb",
    "mean",
    "rgb_to_bgr",
    "std",
    "style",
)
_IGNORED_WEIGHTS = re.compile(
    r"^(ema_|data_preprocessor\.|roi_head\.mask_)|\.(dss_scale|num_batches_tracked)$"
)


class TrainedDetector:
    """A checkpoint and what it says about itself.

    `name` is a checkpoint's path or URL, or the folder of a run or an export.
    """

    def __init__(self, name: str) -> None:
        path = Path(name).expanduser()
        if path.is_dir():
            path /= WEIGHTS_FILE
            if not path.is_file():
                raise UserError(f"--weights {name} is a folder. Give a checkpoint, a .pth file.")
        self.name = name if "://" in name else os.path.abspath(path)
        checkpoint = read_mmdet_checkpoint(self.name)
        meta = checkpoint["meta"]
        self.classes, self.weight_names = classes_of(checkpoint), list(checkpoint["state_dict"])
        self.from_mmdet_2 = "mmdet_version" in meta and "dataset_meta" not in meta
        self.stored: Settings = {}  # The stored config. Validate whatever is taken from it.
        if isinstance(meta.get("detector"), dict):
            self.stored = plain(meta["detector"])
        elif isinstance(meta.get("cfg"), str):
            self.stored = parse_literals(meta["cfg"])
        elif not self.from_mmdet_2:
            self.stored = stored_detector(path)

    def own_config(self) -> Settings:
        """The stored model and test pipeline, and the train pipeline if it can be trusted."""
        self._refuse_mmdet_2()
        try:
            cfg = untrusted.validated_detector(self.stored)
        except UntrustedConfig as error:
            cause = f"its config can't be used, as {error}" if self.stored else "it has no config"
            raise UserError(
                f"The architecture of {self.name} isn't known: {cause}. Add --detector CONFIG, "
                "the config that it was trained with; mmdet leaves a copy in the work folder."
            ) from error
        with suppress(UntrustedConfig, KeyError, TypeError):
            dataset = self.stored["train_dataloader"]["dataset"]
            if dataset["type"] != "MultiImageMixDataset":
                pipeline = next((n["pipeline"] for n in walk(dataset) if n.get("pipeline")), None)
                if isinstance(pipeline, list):
                    cfg["train_dataloader"] = dict(dataset=dict(pipeline=validated(pipeline)))
        return cfg

    def configure(self, cfg: Settings, detector: str | None, notes: list[str]) -> None:
        """Make `cfg` start from these weights. `detector` is the user's `--detector`, if any."""
        if detector in DETECTORS:
            self._refuse_mmdet_2()
        try:
            if detector and (keys := self._restore_settings(cfg, preset=detector in DETECTORS)):
                notes.append(f"kept from the checkpoint, not from --detector: {some_of(keys)}")
        except UntrustedConfig as error:
            raise UserError(
                f"{self.name} was trained with other settings than --detector has, and {error}. "
                "Give the config that it was trained with."
            ) from error
        without_pretrained(cfg["model"])
        cfg.pop("load_from", None)
        cfg.pop("fresh_weights", None)
        cfg["weights"] = self.name

    def match_classes(
        self, source: Settings, requested: Sequence[str] | None, cfg: Settings, notes: list[str]
    ) -> None:
        """Give the data set config `source` the checkpoint's classes, in the checkpoint's order.

        `requested` is `--classes`. The config `cfg` names the classes if the checkpoint doesn't.
        """
        class_map = self._class_map(requested, self.classes or _classes_in(cfg))
        data = combine([read_labelled(root, "train") for root in as_paths(source["data_root"])])
        present = data.classes_with_boxes()
        # A class that is merely spelled differently would silently be trained as background.
        if not requested and (unknown := [n for n in present if n not in class_map.labels]):
            raise UserError(
                f"{data.path} has boxes of {some_of(unknown)}, but {self.name} detects "
                f"{some_of(class_map.names, 30)}. Say which to use with --classes: "
                f"'{class_map.names[0]}=NAME1,NAME2' maps the source's names to one of the "
                "checkpoint's, and names that aren't listed are left out. To learn new classes, "
                "leave out --weights."
            )
        source["classes"] = class_map.groups
        if absent := [name for name, group in class_map.groups if set(group).isdisjoint(present)]:
            source["allow_absent"] = True
            notes.append(
                f"no source box for {some_of(absent)}: the detector keeps these outputs, "
                "but adaptation may weaken them"
            )

    def check_all_used(self, model: Settings) -> None:
        """Refuse weights that `model` has no place for.

        For example, a ResNet-101 checkpoint fills every weight of a ResNet-50, which then detects
        nothing.
        """
        init_default_scope("mmdet")
        try:
            known = MODELS.build(ConfigDict(plain(model))).state_dict()
        except (KeyError, TypeError, ValueError, AssertionError) as error:
            raise UserError(f"The model for {self.name} can't be built: {error}") from error
        extra = (name for name in self.weight_names if name not in known)
        if unused := [name for name in extra if not _IGNORED_WEIGHTS.search(name)]:
            raise UserError(
                f"{self.name} has weights that the detector has no place for: "
                f"{some_of(unused, 4)}. Give --detector the config that it was trained with."
            )

    def _refuse_mmdet_2(self) -> None:
        if self.from_mmdet_2:
            raise UserError(
                f"{self.name} is from mmdet 2, whose configs mmdet 3 can't read. Add --detector "
                "with the mmdet 3 config of the same detector, such as "
                "mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py, or leave out --weights to "
                "train a new one on --source."
            )

    def _restore_settings(self, cfg: Settings, *, preset: bool) -> list[str]:
        """Copy into `cfg` the settings that the weights depend on. Returns the changed keys."""
        changed, keys = [], (*_TRAINED_WITH, "test_cfg") if preset else _TRAINED_WITH
        for node, key, value in _differences(cfg["model"], self.stored.get("model"), keys):
            node[key] = validated({key: value})[key]
            changed.append(key)
        pipeline = cfg["test_pipeline"]
        with suppress(UserError, AttributeError, TypeError):  # The stored config may have none.
            pipeline = inference_pipeline(self.stored)
        # The last step only packs the image, so a difference there doesn't count.
        if comparable(pipeline[:-1]) != comparable(cfg["test_pipeline"][:-1]):
            use_test_pipeline(cfg, validated(pipeline))
            changed.append("test_pipeline")
        return list(dict.fromkeys(changed))

    def _class_map(self, requested: Sequence[str] | None, names: list[str]) -> ClassMap:
        """The detector's classes `names`, each with the names that it has in label files."""
        if requested:
            class_map = ClassMap.parse(requested)
            return class_map.in_order(names) if names else class_map
        if not names:
            raise UserError(
                f"{self.name} doesn't name its classes. List them in its order: --classes A B …"
            )
        with suppress(UntrustedConfig):
            groups = untrusted.validated_groups(self.stored.get("class_groups"))
            if [name for name, _ in groups] == names:
                # A class also answers to its own name, unless some group already has that name.
                taken = {member for _, members in groups for member in members}
                return ClassMap((n, members + [n] * (n not in taken)) for n, members in groups)
        return ClassMap(names)


def _differences(ours: Any, theirs: Any, keys: Sequence[str]) -> Iterator[tuple[Any, str, Any]]:
    """Where two configs differ in one of `keys`: our dict, the key, and their value."""
    if isinstance(ours, list) and isinstance(theirs, list):
        for pair in zip(ours, theirs, strict=False):
            yield from _differences(*pair, keys)
    elif isinstance(ours, dict) and isinstance(theirs, dict):
        for key, value in theirs.items():
            if key not in keys:
                yield from _differences(ours.get(key), value, keys)
            elif comparable(ours.get(key)) != comparable(value):
                yield ours, key, value


def _classes_in(cfg: Settings) -> list[str]:
    nodes = walk([cfg.get("train_dataloader"), cfg.get("test_dataloader")])
    metainfo: Any = next((node["metainfo"] for node in nodes if node.get("metainfo")), {})
    return classes_of(dict(meta=dict(dataset_meta=metainfo)))
