"""Run the detector on a few images, before and after adaptation, for the report's pictures."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.dataset import BaseDataset
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from mmuda.datasets.pixels import read_picture
from mmuda.datasets.sampling import fixed_sample, objects_in
from mmuda.inference.predictor import Predictor, as_rows
from mmuda.report import analysis
from mmuda.report.analysis import THRESHOLDS, Observation
from mmuda.report.charts import line_chart
from mmuda.report.page import data_url

_COMPARED_IMAGES = 8  # Both detectors run on this many images of each domain.
_THRESHOLD_IMAGES = 24  # The threshold is estimated on this many target images.
_LARGE_PIXELS = 500_000  # Both numbers are halved for larger images.
_PICTURES_SHOWN, _BOXES_SHOWN = 6, 300
_GRID, _STRIDE = (4, 6), 16


def compare(
    before: Predictor | None, after: Predictor, source: BaseDataset, target: BaseDataset
) -> dict[str, Any]:
    """The content of the report's sections on pictures, the threshold and the features.

    The data sets use the test pipeline. `before` is None if adaptation changed nothing.
    """
    divisor = 2 if target[0]["inputs"][0].numel() > _LARGE_PIXELS else 1
    target_ids = fixed_sample(target, _THRESHOLD_IMAGES // divisor)
    source_ids = fixed_sample(source, _COMPARED_IMAGES // divisor)
    compared = min(len(source_ids), len(target_ids))
    source_images, target_images = [source[i] for i in source_ids], [target[i] for i in target_ids]

    last = "After" if before else "Exported"
    on_source = {last: [_observe(after, image) for image in source_images]}
    on_target = {last: [_observe(after, image) for image in target_images]}
    if before:
        target_images = target_images[: _COMPARED_IMAGES // divisor]
        on_source["Before"] = [_observe(before, image) for image in source_images[:compared]]
        on_target = {"Before": [_observe(before, image) for image in target_images]} | on_target

    correct = []
    for observation, index in zip(on_source[last], source_ids, strict=True):
        truth = [[*box["bbox"], box["bbox_label"]] for box in objects_in(source, index)]
        correct.append(analysis.true_positives(observation.boxes, np.reshape(truth, (-1, 5))))
    threshold = analysis.suggest_threshold(
        _scores(on_target[last]), _scores(on_source[last]), np.concatenate(correct)
    )
    shared = len(target_images)  # Every detector has run on these.
    counts = {
        name: [(at, (_scores(observations[:shared]) >= at).sum() / shared) for at in THRESHOLDS]
        for name, observations in on_target.items()
    }
    marks = {"suggested": threshold} if threshold else None
    pictures = [
        _picture(path, {name: on_target[name][row] for name in on_target})
        for row, index in enumerate(target_ids[: min(_PICTURES_SHOWN, shared)])
        if Path(path := target.get_data_info(index)["img_path"]).is_file()  # It may be deleted.
    ]
    drawn = (box for picture in pictures for boxes in picture["boxes"].values() for box in boxes)
    features = {
        name: analysis.project_features(on_source[name][:compared], on_target[name][:compared])
        for name in on_target
    }
    return dict(
        labels=sorted({int(box[5]) for box in drawn}),
        threshold=threshold,
        sizes=dict(threshold=len(target_ids), source=len(source_ids), compared=compared),
        counts=line_chart("Boxes per target image", counts, "score", marks=marks),
        images=pictures,
        features=features,
    )


def _observe(predictor: Predictor, image: dict[str, Any]) -> Observation:
    """Detect objects, and pool the backbone's feature map whose stride is nearest to `_STRIDE`."""
    calls: list[tuple[Tensor, Any]] = []
    backbone, sample = predictor.detector.backbone, image["data_samples"]
    with backbone.register_forward_hook(lambda _, args, output: calls.append((args[0], output))):
        boxes = as_rows(predictor.predict_image(image))
    pixels, feature_maps = calls[0]
    feature_maps = [feature_maps] if isinstance(feature_maps, Tensor) else feature_maps
    level = min(feature_maps, key=lambda each: abs(pixels.shape[-1] / each.shape[-1] - _STRIDE))
    stride = pixels.shape[-1] / level.shape[-1]
    height, width = (max(int(side / stride), 1) for side in sample.img_shape[:2])  # Skip padding.
    patches = adaptive_avg_pool2d(level[0, :, :height, :width].float(), _GRID).flatten(1).T
    boxes = boxes[boxes[:, 4].argsort(descending=True)]
    return Observation(boxes.cpu().numpy(), patches.cpu().numpy())


def _scores(observations: Sequence[Observation]) -> np.ndarray:
    return np.concatenate([each.boxes[:, 4] for each in observations])


def _picture(path: str, observations: dict[str, Observation]) -> dict[str, Any]:
    picture = read_picture(path)
    boxes = {
        name: each.boxes[each.boxes[:, 4] >= THRESHOLDS[0]][:_BOXES_SHOWN].tolist()
        for name, each in observations.items()
    }
    return dict(name=Path(path).name, size=picture.size, url=data_url(picture), boxes=boxes)
