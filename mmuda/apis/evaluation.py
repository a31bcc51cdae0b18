"""Use an exported detector."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from mmdet.structures import DetDataSample
from mmengine.dataset import pseudo_collate
from mmengine.device import get_device
from mmengine.registry import init_default_scope
from tqdm import tqdm

from mmuda.checkpoint.files import classes_of, read_checkpoint
from mmuda.config.files import read_config
from mmuda.datasets.classes import ClassMap
from mmuda.datasets.loading import build_pipeline
from mmuda.datasets.mmdet_datasets import ImageFolder, LabelledImages
from mmuda.device import use_device
from mmuda.engine.hooks.progress import report_problems
from mmuda.engine.run.image_reading import exported_pipeline
from mmuda.engine.stage.building import build_for_inference
from mmuda.errors import UserError
from mmuda.evaluation import ImageResult, Scores, coco_ap
from mmuda.files import StrPath
from mmuda.inference.export import CONFIG_FILE, WEIGHTS_FILE, detection_cap
from mmuda.models.fast.allocator import keep_freed_memory
from mmuda.models.fast.folded_norm import fixed_weights
from mmuda.models.fast_path import half_precision, has_fast_bfloat16


class ExportedDetector:
    """The detector in a run's folder. It runs one image at a time, as mmdet's does, and in float32
    unless `amp` asks for bf16 on hardware that has it."""

    def __init__(self, folder: StrPath, *, amp: bool = False, device: str | None = None) -> None:
        use_device(device)
        self.device = get_device()
        keep_freed_memory()
        self.halved = amp and has_fast_bfloat16()
        config, weights = Path(folder, CONFIG_FILE), Path(folder, WEIGHTS_FILE)
        if not (config.is_file() and weights.is_file()):
            raise UserError(
                f"{folder} is not a folder with {CONFIG_FILE} and {WEIGHTS_FILE}. Give the folder "
                "of a finished run, or make one from a checkpoint with `mmuda export`."
            )
        cfg, checkpoint = read_config(config), read_checkpoint(weights)
        init_default_scope("mmdet")
        self.classes = classes_of(checkpoint)
        self.class_map = ClassMap(cfg.get("class_groups", self.classes))
        self.pipeline = exported_pipeline(cfg)
        self.max_detections = detection_cap(cfg.model)
        self.model = build_for_inference(cfg.model, checkpoint["state_dict"], weights)

    def detect(self, dataset: ImageFolder) -> Iterator[DetDataSample]:
        report_problems(dataset.problems, dataset.notes)
        return self._infer((dataset[index] for index in range(len(dataset))), len(dataset))

    def detect_files(self, paths: Iterable[str], total: int) -> Iterator[DetDataSample]:
        """Holds no list of the images. One that can't be read is named, and gives no result."""
        load = build_pipeline(self.pipeline)
        inputs = (
            load(dict(img_path=path, img_id=at, instances=[])) for at, path in enumerate(paths)
        )
        return self._infer(filter(None, inputs), total)

    def _infer(self, inputs: Iterable[dict[str, Any]], total: int) -> Iterator[DetDataSample]:
        with fixed_weights(self.model):
            for packed in tqdm(inputs, total=total, unit="image", leave=False, disable=None):
                with torch.no_grad(), torch.autocast(self.device, half_precision(), self.halved):
                    [sample] = self.model.test_step(pseudo_collate([packed]))
                yield sample


def evaluate(
    model: StrPath,
    data: StrPath,
    *,
    classes: Sequence[str] | None = None,
    device: str | None = None,
) -> Scores:
    """COCO's AP on labelled images. `classes` replaces the class mapping of the run."""
    detector = ExportedDetector(model, device=device)
    class_map = ClassMap.parse(classes) if classes else detector.class_map
    groups = class_map.in_order(detector.classes).groups
    dataset = LabelledImages(str(data), groups, pipeline=detector.pipeline, test_mode=True)
    print(f"scoring {len(dataset)} images in {dataset.origin}", file=sys.stderr)
    results = [ImageResult.of(sample.to_dict()) for sample in detector.detect(dataset)]
    densest = max(sum(not box["ignore_flag"] for box in result.truth) for result in results)
    if detector.max_detections and densest > detector.max_detections:
        print(
            f"note: an image has {densest} boxes, but the detector gives at most "
            f"{detector.max_detections}. Raise max_per_img in {Path(model, CONFIG_FILE)}.",
            file=sys.stderr,
        )
    return coco_ap(results, detector.classes)
