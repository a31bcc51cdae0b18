"""Print what the functions of `mmuda.apis` return."""

import json
import sys
from typing import Any

from mmuda.apis.inspection import Inspection
from mmuda.datasets.records import FORMAT_NAMES
from mmuda.errors import report_problems

_INSPECT_JSON = ("format", "images", "boxes", "dropped", "problems")
_PROBLEMS_SHOWN = 50


def print_result(command: str, result: Any, options: dict[str, Any], as_json: bool) -> None:
    """Commands that train or test print as they go, so nothing is added for them."""
    match command:
        case "eval" if as_json:
            print(json.dumps(result))
        case "eval":
            print(f"COCO AP50 {result['ap50']:.1f}, AP {result['ap']:.1f}. AP50 per class:")
            absent, scores = "no box, so left out", result["per_class"].items()
            _print_table({name: absent if ap is None else f"{ap:5.1f}" for name, ap in scores})
        case "inspect" if as_json:
            report_problems((), result["notes"])
            print(json.dumps({key: result[key] for key in _INSPECT_JSON}))
        case "inspect":
            _print_inspection(result)
        case "convert":
            report_problems(result.problems, result.notes)
            if len(result.splits) > 1:
                print(f"note: the splits {', '.join(result.splits)} are now one", file=sys.stderr)
            boxes = sum(len(record.boxes) for record in result.records)
            print(f"{len(result.records)} images and {boxes} boxes are in {options['out']}")
        case "predict":  # `result` is a generator, so the detector runs here.
            count = sum(len(detections) for _, detections in result)
            what = "detections" if options["format"] == "list" else "model-labelled boxes"
            print(f"{count} {what} are in {options['out']}")
            if options["draw"]:
                print(f"The pictures are in {options['draw']}")
        case "fetch":
            print(f"In this machine's caches: {', '.join(result) or 'nothing is needed'}")
        case "export":
            print(f"The detector is in {options['out']}")


def _print_inspection(data: Inspection) -> None:
    splits = ", ".join(f"{split} {count}" for split, count in data["splits"].items())
    labels = f"{FORMAT_NAMES.get(data['format'], 'no')} labels"
    print(f"{data['images']} images, {labels}" + (f"; {splits}" if splits else ""))
    if boxes := data["boxes"]:
        print(f"{sum(boxes.values())} boxes, at most {data['most_boxes']} in an image:")
        _print_table({name: f"{count:>7}" for name, count in boxes.items()})
    print("Sizes:")
    rows = {
        "in pixels": ["least", "5%", "median", "95%", "most"],
        "image's longer side": [f"{size:.0f}" for size in data["image_sizes"]],
        "box's sqrt(area)": [f"{size:.0f}" for size in data["box_sizes"]],
    }
    _print_table({name: "".join(f"{cell:>8}" for cell in row) for name, row in rows.items() if row})
    for note in data["notes"]:
        print(f"note: {note}")
    problems = data["problems"]
    print(f"A run would skip these ({len(problems)}):" if problems else "No problems.")
    for problem in problems[:_PROBLEMS_SHOWN]:
        print(f"  {problem}")
    if len(problems) > _PROBLEMS_SHOWN:
        print(f"  and {len(problems) - _PROBLEMS_SHOWN} more, which --json lists")


def _print_table(rows: dict[str, str]) -> None:
    width = max(map(len, rows))
    for name, value in rows.items():
        print(f"  {name:<{width}}  {value}")
