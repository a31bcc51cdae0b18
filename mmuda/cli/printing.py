"""Results as text for a terminal."""

from mmuda.apis.inspection import Inspection
from mmuda.datasets.records import FORMAT_NAMES

_PROBLEMS_SHOWN = 50


def describe_scores(ap50: float, ap: float, per_class: dict[str, float | None]) -> str:
    scores = {
        name: "no box, so left out" if score is None else f"{score:5.1f}"
        for name, score in per_class.items()
    }
    return "\n".join([f"COCO AP50 {ap50:.1f}, AP {ap:.1f}. AP50 per class:", *_table(scores)])


def describe_inspection(found: Inspection) -> str:
    splits = ", ".join(f"{split} {count}" for split, count in found["splits"].items())
    kind = f"{FORMAT_NAMES.get(found['format'], 'no')} labels"
    lines = [f"{found['images']} images, {kind}" + (f"; {splits}" if splits else "")]
    if boxes := found["boxes"]:
        lines.append(f"{sum(boxes.values())} boxes, at most {found['most_boxes']} in an image:")
        lines += _table({name: f"{count:>7}" for name, count in boxes.items()})
    sizes = {"in pixels": "".join(f"{at:>8}" for at in ("least", "5%", "median", "95%", "most"))}
    for name, values in (
        ("image's longer side", found["image_sizes"]),
        ("box's sqrt(area)", found["box_sizes"]),
    ):
        if values:
            sizes[name] = "".join(f"{value:>8.0f}" for value in values)
    lines += ["Sizes:", *_table(sizes), *(f"note: {note}" for note in found["notes"])]
    if problems := found["problems"]:
        lines.append(f"A run would skip these ({len(problems)}):")
        lines += [f"  {problem}" for problem in problems[:_PROBLEMS_SHOWN]]
        if len(problems) > _PROBLEMS_SHOWN:
            lines.append(f"  and {len(problems) - _PROBLEMS_SHOWN} more, which --json lists")
    else:
        lines.append("No problems.")
    return "\n".join(lines)


def _table(rows: dict[str, str]) -> list[str]:
    width = max(map(len, rows))
    return [f"  {name:<{width}}  {value}" for name, value in rows.items()]
