"""The parts of the report that need the detector: run it on a few images, before and after."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from mmuda.datasets.pixels import read_picture
from mmuda.datasets.sampling import fixed_sample, objects_in
from mmuda.inference.predictor import Predictor, as_rows
from mmuda.report.analysis import THRESHOLDS, Observation, hits, project_features, suggest_threshold
from mmuda.report.charts import line_chart
from mmuda.report.page import data_url

# Images per domain on which both detectors run, and target images for the threshold.
_COMPARED, _THRESHOLDED = 8, 24
_LARGE_PIXELS = 500_000  # Samples of images above this size are half as many.
_SHOWN, _BOXES_SHOWN = 6, 300
_GRID, _STRIDE = (4, 6), 16


def compare(before: Predictor | None, after: Predictor, source: Any, target: Any) -> dict[str, Any]:
    """`source` and `target` are data sets under the test pipeline. `before` is None if the same."""
    shrink = 2 if target[0]["inputs"][0].numel() > _LARGE_PIXELS else 1
    target_ids = fixed_sample(target, _THRESHOLDED // shrink)
    source_ids = fixed_sample(source, _COMPARED // shrink)
    compared = min(len(source_ids), len(target_ids))
    sources, targets = [source[i] for i in source_ids], [target[i] for i in target_ids]

    in_source, in_target = (
        [_observe(after, each) for each in images] for images in (sources, targets)
    )
    seen = {"After" if before else "Exported": (in_source, in_target)}
    if before:
        few = (sources[:compared], targets[: _COMPARED // shrink])
        in_source_before, in_target_before = (
            [_observe(before, each) for each in images] for images in few
        )
        seen = {"Before": (in_source_before, in_target_before)} | seen

    right = [
        hits(found.boxes, _truth(source, index))
        for found, index in zip(in_source, source_ids, strict=True)
    ]
    threshold = suggest_threshold(_scores(in_target), _scores(in_source), np.concatenate(right))
    shared = min(len(found) for _, found in seen.values())
    counts = {
        name: [(at, (_scores(found[:shared]) >= at).sum() / shared) for at in THRESHOLDS]
        for name, (_, found) in seen.items()
    }
    marks = {"suggested": threshold} if threshold else None
    pictures = [
        _picture(path, {n: seen[n][1][row] for n in seen})
        for row, index in enumerate(target_ids[: min(_SHOWN, shared)])
        if Path(path := target.get_data_info(index)["img_path"]).is_file()  # It may be deleted.
    ]
    drawn = (box for each in pictures for boxes in each["boxes"].values() for box in boxes)
    return dict(
        labels=sorted({int(box[5]) for box in drawn}),
        threshold=threshold,
        sizes=dict(threshold=len(targets), source=len(sources), compared=compared),
        counts=line_chart("Boxes per target image", counts, "score", marks=marks),
        images=pictures,
        features={n: project_features(*(found[:compared] for found in seen[n])) for n in seen},
    )


def _observe(predictor: Predictor, image: dict[str, Any]) -> Observation:
    passes: list[tuple[Tensor, Any]] = []
    backbone, sample = predictor.detector.backbone, image["data_samples"]
    with backbone.register_forward_hook(lambda _, inputs, maps: passes.append((inputs[0], maps))):
        boxes = as_rows(predictor.predict_image(image))
    [(pixels, maps), *_] = passes
    maps = [maps] if isinstance(maps, Tensor) else maps
    level = min(maps, key=lambda each: abs(pixels.shape[-1] / each.shape[-1] - _STRIDE))
    stride = pixels.shape[-1] / level.shape[-1]
    height, width = (max(int(side / stride), 1) for side in sample.img_shape[:2])  # no padding
    patches = adaptive_avg_pool2d(level[0, :, :height, :width].float(), _GRID).flatten(1).T
    return Observation(
        boxes[boxes[:, 4].argsort(descending=True)].cpu().numpy(), patches.cpu().numpy()
    )


def _scores(observations: Sequence[Observation]) -> np.ndarray:
    return np.concatenate([found.boxes[:, 4] for found in observations])


def _truth(dataset: Any, index: int) -> np.ndarray:
    boxes = objects_in(dataset, index)
    return np.array([[*box["bbox"], box["bbox_label"]] for box in boxes]).reshape(-1, 5)


def _picture(path: str, observations: dict[str, Observation]) -> dict[str, Any]:
    picture = read_picture(path)
    boxes = {
        name: found.boxes[found.boxes[:, 4] >= THRESHOLDS[0]][:_BOXES_SHOWN].tolist()
        for name, found in observations.items()
    }
    return dict(name=Path(path).name, size=picture.size, url=data_url(picture), boxes=boxes)
