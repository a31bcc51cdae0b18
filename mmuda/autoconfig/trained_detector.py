"""What `--weights` brings with it: an architecture, an image scale, and classes in an order."""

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
from mmuda.config import Settings, comparable, plain, walk
from mmuda.config.pipelines import inference_pipeline
from mmuda.config.untrusted import (
    UntrustedConfig,
    parse_literals,
    vetted,
    vetted_detector,
    vetted_groups,
)
from mmuda.datasets.classes import ClassMap
from mmuda.engine.run.image_reading import stored_detector
from mmuda.errors import UserError, some_of
from mmuda.inference.export import WEIGHTS_FILE

# What changes the meaning of weights without changing their shapes.
_LEARNED_WITH = (
    "anchor_generator",
    "bbox_coder",
    "bgr_to_rgb",
    "mean",
    "rgb_to_bgr",
    "std",
    "style",
)
_UNNEEDED = re.compile(
    r"^(ema_|data_preprocessor\.|roi_head\.mask_)|\.(dss_scale|num_batches_tracked)$"
)


class TrainedDetector:
    """`name` is a checkpoint's path or URL, or the folder of a run or an export."""

    def __init__(self, name: str | Path) -> None:
        path = Path(name).expanduser()
        if path.is_dir():
            path /= WEIGHTS_FILE
            if not path.is_file():
                raise UserError(f"--weights {name} is a folder. Give a checkpoint, a .pth file.")
        self.name = str(name) if "://" in str(name) else os.path.abspath(path)
        checkpoint = read_mmdet_checkpoint(self.name)
        meta = checkpoint["meta"]
        self.classes, self.weight_names = classes_of(checkpoint), list(checkpoint["state_dict"])
        self.from_mmdet_2 = "mmdet_version" in meta and "dataset_meta" not in meta
        self.stored: Settings = {}  # This is untrusted, so whatever is taken from it gets vetted.
        if isinstance(meta.get("detector"), dict):
            self.stored = plain(meta["detector"])
        elif isinstance(meta.get("cfg"), str):
            self.stored = parse_literals(meta["cfg"])
        elif not self.from_mmdet_2:
            self.stored = stored_detector(path)

    def own_config(self) -> Settings:
        """The detector as the checkpoint describes it, and its augmentation if that is stock."""
        self.check_is_current()
        try:
            cfg = vetted_detector(self.stored)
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
                    cfg["train_dataloader"] = dict(dataset=dict(pipeline=vetted(pipeline)))
        return cfg

    def check_is_current(self) -> None:
        if self.from_mmdet_2:
            raise UserError(
                f"{self.name} is from mmdet 2, whose configs mmdet 3 can't read. Add --detector "
                "with the mmdet 3 config of the same detector, such as "
                "mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py, or leave out --weights to "
                "train a new one on --source."
            )

    def impose_on(self, settings: Settings, *, preset: bool) -> list[str]:
        """Put what the weights were trained with into a config. Returns what that changed."""
        changed = []
        try:
            keys = (*_LEARNED_WITH, "test_cfg") if preset else _LEARNED_WITH
            for node, key, value in _differences(settings["model"], self.stored.get("model"), keys):
                node[key] = vetted({key: value})[key]
                changed.append(key)
            pipeline = settings["test_pipeline"]
            with suppress(UserError, AttributeError, TypeError):  # It may have no pipeline.
                pipeline = inference_pipeline(self.stored)
            if _geometry(pipeline) != _geometry(settings["test_pipeline"]):
                changed.append("test_pipeline")
                use_test_pipeline(settings, vetted(pipeline))
        except UntrustedConfig as error:
            raise UserError(
                f"{self.name} was trained with other settings than --detector has, and {error}. "
                "Give the config that it was trained with."
            ) from error
        return list(dict.fromkeys(changed))

    def check_all_used(self, model: Settings) -> None:
        """ResNet-101's weights would fill a ResNet-50 without a gap, and detect nothing."""
        init_default_scope("mmdet")
        try:
            known = MODELS.build(ConfigDict(plain(model))).state_dict()
        except (KeyError, TypeError, ValueError, AssertionError) as error:
            raise UserError(f"The model for {self.name} can't be built: {error}") from error
        unused = [n for n in self.weight_names if n not in known and not _UNNEEDED.search(n)]
        if unused:
            raise UserError(
                f"{self.name} has weights that the detector has no place for: "
                f"{some_of(unused, 4)}. Give --detector the config that it was trained with."
            )

    def class_map(self, asked: Sequence[str] | None, cfg: Settings) -> ClassMap:
        """The checkpoint's classes, in its order, with the names that they have in the data."""
        names = self.classes or _classes_in(cfg)
        if asked:
            class_map = ClassMap.parse(asked)
            return class_map.in_order(names) if names else class_map
        if not names:
            raise UserError(
                f"{self.name} doesn't name its classes. List them in its order: --classes A B …"
            )
        with suppress(UntrustedConfig):
            groups = vetted_groups(self.stored.get("class_groups"))
            if [name for name, _ in groups] == names:
                claimed = {member for _, members in groups for member in members}
                return ClassMap((n, rest + [n] * (n not in claimed)) for n, rest in groups)
        return ClassMap(names)

    def check_knows(self, class_map: ClassMap, present: Sequence[str], source: object) -> None:
        """A name that is merely spelled otherwise would silently be trained as background."""
        if unknown := [name for name in present if name not in class_map.labels]:
            raise UserError(
                f"{source} has boxes of {some_of(unknown)}, but {self.name} detects "
                f"{some_of(class_map.names, 30)}. Say which to use with --classes: "
                f"'{class_map.names[0]}=NAME1,NAME2' maps the source's names to one of the "
                "checkpoint's, and names that aren't listed are left out. To learn new classes, "
                "leave out --weights."
            )


def _differences(ours: Any, theirs: Any, keys: Sequence[str]) -> Iterator[tuple[Any, str, Any]]:
    if isinstance(ours, list) and isinstance(theirs, list):
        for pair in zip(ours, theirs, strict=False):
            yield from _differences(*pair, keys)
    elif isinstance(ours, dict) and isinstance(theirs, dict):
        for key, value in theirs.items():
            if key not in keys:
                yield from _differences(ours.get(key), value, keys)
            elif comparable(ours.get(key)) != comparable(value):
                yield ours, key, value


def _geometry(pipeline: list[Settings]) -> Any:
    return comparable(pipeline[:-1])  # The last step only packs.


def _classes_in(cfg: Settings) -> list[str]:
    nodes = walk([cfg.get("train_dataloader"), cfg.get("test_dataloader")])
    described: Any = next((node["metainfo"] for node in nodes if node.get("metainfo")), {})
    return classes_of(dict(meta=dict(dataset_meta=described)))
