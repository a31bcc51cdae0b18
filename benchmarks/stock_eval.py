"""Score a run's export with mmdet and pycocotools alone: python stock_eval.py RUN DATA/val.json

It imports nothing of mmuda, so that it can check an export where mmuda is not installed.
"""

import json
import sys
from pathlib import Path

import torch
from mmdet.apis import inference_detector, init_detector
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def main(run: Path, labels: Path) -> None:
    model = init_detector(run / "detector.py", str(run / "detector.pth"), device="cpu")
    stored = torch.load(run / "detector.pth", weights_only=True)
    model.load_state_dict(stored["state_dict"], strict=True)

    coco = json.loads(labels.read_text())
    groups = model.cfg.class_groups
    label_of = {name: label for label, (_, names) in enumerate(groups) for name in names}
    new_id = {entry["id"]: label_of.get(entry["name"], -1) for entry in coco["categories"]}
    coco["categories"] = [dict(id=label, name=name) for label, (name, _) in enumerate(groups)]
    for box in coco["annotations"]:
        box["category_id"] = new_id[box["category_id"]]
    truth = COCO()
    truth.dataset = coco
    truth.createIndex()

    results = []
    for image in coco["images"]:
        path = labels.with_suffix("") / image["file_name"]
        found = inference_detector(model, str(path)).pred_instances
        for (x1, y1, x2, y2), label, score in zip(
            found.bboxes.tolist(), found.labels.tolist(), found.scores.tolist(), strict=True
        ):
            bbox = [x1, y1, x2 - x1, y2 - y1]
            results.append(dict(image_id=image["id"], category_id=label, bbox=bbox, score=score))
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    print(json.dumps(dict(ap50=100 * evaluation.stats[1], ap=100 * evaluation.stats[0])))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
