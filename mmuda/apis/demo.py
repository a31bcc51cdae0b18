"""`mmuda demo`: adapt from generated clear scenes to foggy ones, without any download."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mmuda.apis.adaptation import adapt
from mmuda.apis.exporting import export
from mmuda.apis.prediction import stream_predictions
from mmuda.config import Settings
from mmuda.datasets.scenes import write_scenes
from mmuda.device import use_device
from mmuda.engine.run.folder import RunFolder
from mmuda.engine.stage.spec import FINAL_FILE, SOURCE
from mmuda.files import StrPath
from mmuda.inference.drawing import captioned_rows, draw_detections, palette

DETECTOR = "mmuda::presets/demo.py"
# This detector starts from random weights, so its learning rates are about seven times `tiny`'s.
_ALIGNMENT_LR = {"stages.global_align.optim_wrapper.backbone.optimizer.lr": 2e-4}
_SCENES, _PICTURE = "scenes", "before_after.png"
_SHOWN, _SHOWN_SCORE = 4, 0.5


def run_demo(
    out: StrPath | None = None, *, seed: int = 0, device: str | None = None
) -> dict[str, Any]:
    """Generate the scenes, adapt, and draw before_after.png. Returns the run's summary."""
    out = Path(out or time.strftime("work_dirs/demo_%Y%m%d_%H%M%S"))
    RunFolder(out).check_free([_SCENES, _PICTURE])
    use_device(device)  # Refuse an unusable device before anything is written.
    scenes = out / _SCENES
    # Each set has its own seed, so no foggy scene is a copy of a clear one.
    clear = write_scenes(scenes / "clear", 300, foggy=False, seed=[abs(seed), 0])
    write_scenes(scenes / "foggy", 300, foggy=True, seed=[abs(seed), 1]).unlink()
    val = write_scenes(scenes / "foggy_val", 100, foggy=True, seed=[abs(seed), 2])

    recipe: Settings = dict(method="wasserstein", detector=DETECTOR, cfg_options=_ALIGNMENT_LR)
    summary = adapt(clear, scenes / "foggy", out, val=val, seed=seed, device=device, **recipe)
    _draw_before_and_after(out, scenes / "foggy_val", summary, device)
    print(f"Detections before and after are in {out / _PICTURE}")
    return summary


def _draw_before_and_after(
    run: Path, images: Path, summary: dict[str, Any], device: str | None
) -> None:
    colours = dict(zip(summary["classes"], palette(len(summary["classes"])), strict=True))
    rows = {}
    with TemporaryDirectory() as unadapted:
        export(run / SOURCE / FINAL_FILE, unadapted)
        before, after = summary["stages"][0], summary["guard"]
        for title, model, scored in (("Before", Path(unadapted), before), ("After", run, after)):
            stream = stream_predictions(model, images, min_score=_SHOWN_SCORE, device=device)
            rows[f"{title} adaptation: AP50 {scored['target_ap50']:.1f}"] = [
                draw_detections(images / name, detections, colours, 2)
                for name, detections in list(stream)[:_SHOWN]
            ]
    captioned_rows(rows).save(run / _PICTURE)
