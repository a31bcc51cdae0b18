"""The one way in which mmuda runs a detector on images."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmdet.models import BaseDetector
from mmdet.structures import DetDataSample
from mmengine.config import ConfigDict
from mmengine.device import get_device
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS
from mmengine.structures import InstanceData
from torch import Tensor

from mmuda.checkpoint import load_weights
from mmuda.config import Settings, plain
from mmuda.models.adapter import reusing_features
from mmuda.models.dss import fold_scales
from mmuda.models.fast.speed_up import speed_up


class Predictor:
    """Runs an mmdet detector without gradients, in the mode and under the autocast that it finds.

    `predict` and `eval`, the guard, the teachers, pseudo-labelling and the report all use it.
    """

    def __init__(self, detector: BaseDetector) -> None:
        self.detector = detector

    @staticmethod
    def from_weights(model: Settings, state: Mapping[str, Tensor], origin: object) -> Predictor:
        """Build the detector on the current device. Errors name `origin` as the weights' source."""
        detector = revert_sync_batchnorm(MODELS.build(ConfigDict(plain(model))))
        load_weights(detector, fold_scales(state), origin)
        speed_up(detector.to(get_device()).eval())
        return Predictor(detector)

    def predict_image(self, packed: dict[str, Any]) -> InstanceData:
        """The detections for one output of a pipeline, in the image file's own pixels."""
        return self.predict([packed["inputs"]], [packed["data_samples"]], rescale=True)[0][0]

    @torch.no_grad()
    def predict(
        self, images: Sequence[Tensor], samples: Sequence[DetDataSample], *, rescale: bool = False
    ) -> tuple[list[InstanceData], Sequence[Tensor]]:
        """Each image's detections, and the batch's feature maps.

        `images` are (3, H, W) from a pipeline, and boxes are in their pixels unless `rescale`
        undoes its resizing. Labels in `samples` are neither read nor changed.
        """
        blank = [DetDataSample(metainfo=sample.metainfo) for sample in samples]
        batch = self.detector.data_preprocessor(dict(inputs=images, data_samples=blank), False)
        features = self.detector.extract_feat(batch["inputs"])
        results = self.predict_features(features, batch["data_samples"], batch["inputs"], rescale)
        return results, features

    @torch.no_grad()
    def predict_features(
        self,
        features: Sequence[Tensor],
        samples: list[DetDataSample],
        pixels: Tensor | None = None,
        rescale: bool = False,
    ) -> list[InstanceData]:
        """Each image's detections, from the neck's feature maps."""
        with reusing_features(self.detector, features):
            results = self.detector.predict(pixels, samples, rescale=rescale)
        return [result.pred_instances for result in results]


def as_rows(detections: InstanceData) -> Tensor:
    """(N, 6): x1, y1, x2, y2, score and class. All are finite, as JSON needs."""
    columns = [detections.bboxes, detections.scores, detections.labels]
    return torch.column_stack(columns).float().nan_to_num()
