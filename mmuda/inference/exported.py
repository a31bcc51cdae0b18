"""Load the detector that a run or `mmuda export` wrote."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from mmdet.structures import DetDataSample
from mmengine.device import get_device
from mmengine.registry import init_default_scope
from mmengine.structures import InstanceData
from tqdm import tqdm

from mmuda.checkpoint import classes_of, read_checkpoint
from mmuda.config import read_config
from mmuda.device import use_device
from mmuda.errors import UserError
from mmuda.files import StrPath
from mmuda.inference.export import CONFIG_FILE, WEIGHTS_FILE
from mmuda.inference.predictor import Predictor
from mmuda.inference.spec import DetectorSpec
from mmuda.models.fast.folded_norm import fixed_weights
from mmuda.models.fast.speed_up import half_precision, has_fast_bfloat16


class ExportedDetector:
    """It computes in float32, unless `amp` asks for bf16 on hardware that has it."""

    def __init__(self, folder: StrPath, *, amp: bool = False, device: str | None = None) -> None:
        use_device(device)
        self.device, self.amp = get_device(), amp and has_fast_bfloat16()
        config, weights = Path(folder, CONFIG_FILE), Path(folder, WEIGHTS_FILE)
        if not (config.is_file() and weights.is_file()):
            raise UserError(
                f"{folder} is not a folder with {CONFIG_FILE} and {WEIGHTS_FILE}. Give the folder "
                "of a finished run, or make one from a checkpoint with `mmuda export`."
            )
        self.spec = DetectorSpec.from_config(read_config(config))
        checkpoint = read_checkpoint(weights)
        init_default_scope("mmdet")
        self.classes = classes_of(checkpoint)
        self.predictor = Predictor.from_weights(self.spec.model, checkpoint["state_dict"], weights)

    def detect(
        self, images: Iterable[dict[str, Any]], total: int
    ) -> Iterator[tuple[DetDataSample, InstanceData]]:
        """Each pipeline output's sample and detections, one image at a time."""
        with fixed_weights(self.predictor.detector):
            for packed in tqdm(images, total=total, unit="image", leave=False, disable=None):
                with torch.autocast(self.device, half_precision(), self.amp):
                    detections = self.predictor.predict_image(packed)
                yield packed["data_samples"], detections
