"""Hand parsed arguments to `mmuda.apis`, and print what comes back."""

import gc
import json
import warnings
from typing import Any


def run(command: str, options: dict[str, Any]) -> None:
    # mmengine and mmdet use torch APIs that are now deprecated. Users can do nothing about that.
    warnings.filterwarnings("ignore", module=r"(mmengine|mmdet|mmcv|torch)(\.|$)")
    from mmuda import apis  # Seconds of imports, which --help should not pay.

    gc.freeze()  # mmengine collects garbage for each data set; spare it all that was imported.
    options.pop("local_rank", None)  # Launchers also set LOCAL_RANK, which is what mmengine reads.
    if command == "eval":
        as_json = options.pop("json")
        scores = apis.evaluate(**options)
        print(json.dumps(scores) if as_json else _describe(**scores))
    elif command == "predict":
        print(f"{len(apis.predict(**options))} detections are in {options['out']}")
    elif command == "export":
        apis.export(**options)
        print(f"The detector is in {options['out']}")
    elif command == "demo":
        apis.run_demo(**options)
    else:
        getattr(apis, command)(**options)


def _describe(ap50: float, ap: float, per_class: dict[str, float | None]) -> str:
    width = max(map(len, per_class))
    rows = (
        f"  {name:<{width}}  " + ("no box, so left out" if score is None else f"{score:5.1f}")
        for name, score in per_class.items()
    )
    return "\n".join([f"COCO AP50 {ap50:.1f}, AP {ap:.1f}. AP50 per class:", *rows])
