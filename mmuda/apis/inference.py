"""Use an exported detector."""

import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from mmdet.structures import DetDataSample
from mmengine.dataset import pseudo_collate
from mmengine.device import get_device
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, init_default_scope
from tqdm import tqdm

from mmuda.apis.runs import StrPath
from mmuda.datasets.classes import ClassMap
from mmuda.datasets.mmdet_datasets import ImageFolder, LabelledImages
from mmuda.engine.checkpoints import classes_of, read_checkpoint
from mmuda.engine.config_io import read_config
from mmuda.engine.console import report_problems
from mmuda.engine.export import CONFIG_FILE, WEIGHTS_FILE
from mmuda.engine.weights import load_weights
from mmuda.errors import UserError
from mmuda.evaluation import ImageResult, Scores, coco_ap
from mmuda.files import write_json
from mmuda.models.fast_path import speed_up

Detection = dict[str, Any]


class ExportedDetector:
    """The detector in a run's folder. It runs in float32, one image at a time, as mmdet's does."""

    def __init__(self, folder: StrPath) -> None:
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
        self.pipeline = cfg.test_dataloader.dataset.pipeline
        self.model = revert_sync_batchnorm(MODELS.build(cfg.model))
        load_weights(self.model, checkpoint["state_dict"], weights)
        speed_up(self.model.to(get_device()).eval())

    def detect(self, dataset: ImageFolder) -> Iterator[DetDataSample]:
        report_problems(dataset.problems)
        for index in tqdm(range(len(dataset)), unit="image", leave=False, disable=None):
            with torch.no_grad():
                [sample] = self.model.test_step(pseudo_collate([dataset[index]]))
            yield sample


def predict(
    model: StrPath, images: StrPath, out: StrPath | None = None, *, min_score: float = 0.0
) -> list[Detection]:
    """Detect objects in a folder of images. With `out`, also write the list as JSON."""
    if out is not None:
        _check_replaceable(Path(out))
    detector = ExportedDetector(model)
    dataset = ImageFolder(str(images), detector.pipeline, test_mode=True)
    detections = []
    for sample in detector.detect(dataset):
        found = sample.pred_instances[sample.pred_instances.scores >= min_score]
        name = Path(sample.img_path).relative_to(images).as_posix()
        detections += [
            dict(
                file_name=name,
                category=detector.classes[label],
                bbox=[round(side, 3) for side in (x1, y1, x2 - x1, y2 - y1)],
                score=score,
            )
            for (x1, y1, x2, y2), label, score in zip(
                found.bboxes.tolist(), found.labels.tolist(), found.scores.tolist(), strict=True
            )
        ]
    if out is not None:
        write_json(Path(out), detections)
    return detections


def evaluate(model: StrPath, data: StrPath, *, classes: Sequence[str] | None = None) -> Scores:
    """COCO's AP on labelled images. `classes` replaces the class mapping of the run."""
    detector = ExportedDetector(model)
    class_map = ClassMap.parse(classes) if classes else detector.class_map
    groups = class_map.in_order(detector.classes).groups
    dataset = LabelledImages(str(data), groups, pipeline=detector.pipeline, test_mode=True)
    print(f"scoring {len(dataset)} images in {dataset.origin}", file=sys.stderr)
    results = [ImageResult.of(sample.to_dict()) for sample in detector.detect(dataset)]
    return coco_ap(results, detector.classes)


def _check_replaceable(path: Path) -> None:
    """Earlier predictions may be replaced. Anything else, such as labels, may not."""
    if not path.exists():
        return
    try:
        earlier = json.loads(path.read_bytes() or "[]")
    except (OSError, ValueError):
        earlier = None
    keys = {"file_name", "category", "bbox", "score"}
    if not isinstance(earlier, list) or any(
        not isinstance(entry, dict) or entry.keys() != keys for entry in earlier
    ):
        raise UserError(f"{path} exists and is not a file of predictions. Choose another --out.")
