"""Everything that defines a plain detector, apart from its weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from mmdet.registry import MODELS, TASK_UTILS, TRANSFORMS

from mmuda.config import Settings, plain, walk, without_pretrained
from mmuda.config.pipelines import LOADER, inference_pipeline, with_our_decoder
from mmuda.datasets.loading import LoadPixels
from mmuda.inference.drawing import palette

_REGISTRIES = (MODELS, TASK_UTILS, TRANSFORMS)
_STOCK_PACKAGES = ("mmcv", "mmdet", "mmengine", "torch")


@dataclass(frozen=True)
class DetectorSpec:
    """What a checkpoint's `meta.detector` and an export's detector.py say.

    Attributes:
        pipeline: The test pipeline, with mmdet's own image loader.
        class_groups: Each class's name, and the names that it has in label files.
        stretch_contrast: How training read 16-bit and float images. Detectors from before release
            0.4.0 don't record it, and were trained without.
        unusual_images: The names of a few training images that mmdet's own loader misreads.
    """

    model: Settings
    pipeline: list[Settings]
    class_groups: Sequence[tuple[str, list[str]]]
    stretch_contrast: bool
    unusual_images: Sequence[str]

    @classmethod
    def from_config(cls, cfg: Settings) -> DetectorSpec:
        return cls(
            _plain_model(cfg["model"]),
            _without_scopes(inference_pipeline(cfg)),
            cfg.get("class_groups", ()),
            cfg.get("stretch_contrast") is True,
            cfg.get("unusual_images", ()),
        )

    def with_model(self, model: Settings) -> DetectorSpec:
        return replace(self, model=_plain_model(model))

    @property
    def classes(self) -> list[str]:
        return [name for name, _ in self.class_groups]

    @property
    def image_size(self) -> list[int] | None:
        """The one or two sides to which images are resized, if they are."""
        scale = next((step["scale"] for step in walk(self.pipeline) if step.get("scale")), None)
        return [scale] if isinstance(scale, int) else scale and list(scale)

    @property
    def exact_pipeline(self) -> list[Settings]:
        """The test pipeline with our decoder, which gives exactly the pixels that training saw."""
        return with_our_decoder(self.pipeline, self.stretch_contrast)

    @cached_property
    def custom_modules(self) -> list[str]:
        """The modules, ours or the user's, that define the types which stock mmdet lacks."""
        types = (node.get("type") for node in walk([self.model, self.pipeline]))
        names = {name for name in types if isinstance(name, str)} - {LOADER}
        kinds = (registry.get(name) for name in names for registry in _REGISTRIES)
        modules = {kind.__module__ for kind in kinds if kind}
        return sorted(name for name in modules if name.partition(".")[0] not in _STOCK_PACKAGES)

    def to_config(self) -> Settings:
        """A flat config, with the keys that `init_detector`, `DetInferencer` and MMDeploy read."""
        pipeline = self.exact_pipeline if self.unusual_images else self.pipeline
        dataset = dict(
            type="CocoDataset",
            metainfo=dict(classes=tuple(self.classes), palette=palette(len(self.classes))),
            ann_file="",
            data_prefix=dict(img=""),
            test_mode=True,
            pipeline=pipeline,
        )
        sampler = dict(type="DefaultSampler", shuffle=False)
        config: Settings = dict(
            default_scope="mmdet",
            class_groups=self.class_groups,
            model=self.model,
            test_dataloader=dict(batch_size=1, sampler=sampler, dataset=dataset),
            test_evaluator=dict(type="CocoMetric", metric="bbox"),
            test_cfg=dict(type="TestLoop"),
            stretch_contrast=self.stretch_contrast,
        )
        modules = self.custom_modules
        if self.unusual_images:  # Without mmuda, such a detector still works on arrays.
            config["unusual_images"] = list(self.unusual_images)
            imports = [*modules, LoadPixels.__module__]
            config["custom_imports"] = dict(imports=imports, allow_failed_imports=not modules)
        elif modules:
            config["custom_imports"] = dict(imports=list(modules))
        visualizer = dict(type="DetLocalVisualizer", name="visualizer")
        return config | dict(test_pipeline=pipeline, visualizer=visualizer, default_hooks={})


def _plain_model(model: Settings) -> Settings:
    """A copy that downloads nothing, and that has plain convolutions in place of `DSSConv`."""
    copy: Settings = _without_scopes(plain(model))
    without_pretrained(copy)
    for node in walk(copy):
        if (node.get("conv_cfg") or {}).get("type") == "DSSConv":
            del node["conv_cfg"]
    return copy


def _without_scopes[Part](part: Part) -> Part:
    for node in walk(part):
        node.pop("_scope_", None)
    return part
