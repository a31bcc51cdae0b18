"""`mmuda export`: the plain detector of any stage's checkpoint."""

from pathlib import Path

from mmengine.registry import init_default_scope

from mmuda.checkpoint import read_checkpoint
from mmuda.config import read_config
from mmuda.config.untrusted import UntrustedConfig, validated_detector, validated_groups
from mmuda.engine.run.stage_configs import model_of_stage
from mmuda.errors import UserError
from mmuda.files import StrPath
from mmuda.inference.export import CONFIG_FILE, WEIGHTS_FILE, export_detector
from mmuda.inference.spec import DetectorSpec


def export(checkpoint: StrPath, out: StrPath, *, config: StrPath | None = None) -> None:
    """Write the plain detector of any stage's checkpoint into the folder `out`.

    The config inside a checkpoint is never allowed to import anything. So a detector with the
    user's own modules also needs `config`, the run's config.py.
    """
    for taken in (Path(out, CONFIG_FILE), Path(out, WEIGHTS_FILE)):
        if taken.exists():
            raise UserError(f"{taken} already exists. Choose another --out.")
    stored = read_checkpoint(checkpoint)
    if not (detector := stored["meta"].get("detector")):
        raise UserError(
            f"{checkpoint} is not a detector from an mmuda stage. Give one such as "
            "RUN/source/final.pth. A detector.pth, or one from mmdet, is already plain."
        )
    init_default_scope("mmdet")
    try:
        groups = validated_groups(isinstance(detector, dict) and detector.get("class_groups"))
        cfg = validated_detector(detector) if config is None else read_config(config)
    except UntrustedConfig as error:
        raise UserError(
            f"{checkpoint} has a config that can't be trusted: {error}. If the run is yours, add "
            "--config RUN/config.py."
        ) from error
    if config is not None:
        cfg["model"] = model_of_stage(cfg, stored["meta"].get("stage"))
    unusual = detector.get("unusual_images")
    cfg["unusual_images"] = list(map(str, unusual)) if isinstance(unusual, list) else []
    cfg.update(class_groups=groups, stretch_contrast=detector.get("stretch_contrast"))
    export_detector(DetectorSpec.from_config(cfg), stored["state_dict"], Path(out))
