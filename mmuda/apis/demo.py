"""`mmuda demo`: the whole job on generated scenes, with no download."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mmuda.apis.adaptation import adapt
from mmuda.apis.prediction import predict
from mmuda.apis.runs import export
from mmuda.datasets.scenes import write_scenes
from mmuda.device import use_device
from mmuda.engine.run.folder import FINAL_FILE, RunFolder
from mmuda.engine.run.plan import SOURCE
from mmuda.files import StrPath
from mmuda.inference.drawing import captioned_rows, draw_detections
from mmuda.inference.export import palette

DETECTOR = "mmuda::presets/demo.py"
# From random weights, this detector trains at about seven times tiny's rate; so does its Phase 1.
_ALIGNMENT_RATE = {"stages.global_align.optim_wrapper.backbone.optimizer.lr": 2e-4}
_SCENES, _PICTURE = "scenes", "before_after.png"
_SHOWN, _SHOWN_SCORE = 4, 0.5


def run_demo(
    out: StrPath | None = None, *, seed: int = 0, device: str | None = None
) -> dict[str, Any]:
    out = Path(out or time.strftime("work_dirs/demo_%Y%m%d_%H%M%S"))
    RunFolder(out).check_free([_SCENES, _PICTURE])
    use_device(device)  # Before anything is written.
    scenes = out / _SCENES
    # Three independent draws: no foggy scene has a clear twin.
    clear = write_scenes(scenes / "clear", 300, foggy=False, seed=[abs(seed), 0])
    write_scenes(scenes / "foggy", 300, foggy=True, seed=[abs(seed), 1]).unlink()
    val = write_scenes(scenes / "foggy_val", 100, foggy=True, seed=[abs(seed), 2])

    summary = adapt(
        clear,
        scenes / "foggy",
        out,
        method="wasserstein",
        detector=DETECTOR,
        val=val,
        seed=seed,
        device=device,
        cfg_options=_ALIGNMENT_RATE,
    )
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
            found = predict(model, images, min_score=_SHOWN_SCORE, device=device)
            rows[f"{title} adaptation: AP50 {scored['target_ap50']:.1f}"] = [
                draw_detections(path, (d for d in found if d["file_name"] == path.name), colours, 2)
                for path in sorted(images.iterdir())[:_SHOWN]
            ]
    captioned_rows(rows).save(run / _PICTURE)
