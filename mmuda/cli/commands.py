"""Hand parsed arguments to `mmuda.apis`, and print what comes back."""

import json
import sys
from typing import Any

from mmuda import apis
from mmuda.cli.printing import describe_inspection, describe_scores
from mmuda.errors import report_problems
from mmuda.process import hide_library_warnings, tune_process

_FUNCTIONS = {"eval": "evaluate", "predict": "stream_predictions", "demo": "run_demo"}
_INSPECT_JSON = ("format", "images", "boxes", "dropped", "problems")


def run(command: str, options: dict[str, Any]) -> int:
    """Returns the exit status."""
    hide_library_warnings()
    function = getattr(apis, _FUNCTIONS.get(command, command))  # Up to seconds of imports.
    tune_process()
    options.pop("local_rank", None)  # Launchers also set LOCAL_RANK, which is what mmengine reads.
    as_json = options.pop("json", False)
    result = function(**options)
    if command == "eval":
        print(json.dumps(result) if as_json else describe_scores(**result))
    elif command == "inspect" and as_json:
        report_problems((), result["notes"])
        print(json.dumps({key: result[key] for key in _INSPECT_JSON}))
    elif command == "inspect":
        print(describe_inspection(result))
    elif command == "convert":
        report_problems(result.problems, result.notes)
        if len(result.splits) > 1:
            print(f"note: the splits {', '.join(result.splits)} are now one", file=sys.stderr)
        boxes = sum(len(record.boxes) for record in result.records)
        print(f"{len(result.records)} images and {boxes} boxes are in {options['out']}")
    elif command == "predict":
        count = sum(len(detections) for _, detections in result)
        what = "detections" if options["format"] == "list" else "model-labelled boxes"
        print(f"{count} {what} are in {options['out']}")
        if options["draw"]:
            print(f"The pictures are in {options['draw']}")
    elif command == "fetch":
        print(f"In this machine's caches: {', '.join(result) or 'nothing is needed'}")
    elif command == "export":
        print(f"The detector is in {options['out']}")
    elif command == "benchmark":
        return int(bool(result["failed"]))
    return 0
