import json
import random

import pytest
from helpers import edited_copy, summary
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmuda.apis import evaluate, predict
from mmuda.evaluation import ImageResult, coco_ap
from mmuda.evaluation.voc import voc_ap50


def pycocotools_scores(labels, detections):
    """AP50, AP and AP50 per class, from a clean file and `mmuda predict`'s output."""
    truth = COCO(labels)
    image_ids = {image["file_name"]: image["id"] for image in truth.dataset["images"]}
    class_ids = {entry["name"]: entry["id"] for entry in truth.dataset["categories"]}
    results = [
        dict(
            found, image_id=image_ids[found["file_name"]], category_id=class_ids[found["category"]]
        )
        for found in detections
    ]
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    per_class = 100 * evaluation.eval["precision"][0, :, :, 0, -1].mean(0)
    return 100 * evaluation.stats[1], 100 * evaluation.stats[0], list(per_class)


def assert_equal_scores(ours, reference, tolerance):
    assert 5 < reference[1] < reference[0] < 99.9
    assert (ours["ap50"], ours["ap"]) == pytest.approx(reference[:2], abs=tolerance)
    assert list(ours["per_class"].values()) == pytest.approx(reference[2], abs=tolerance)


def empty_two_images_and_add_a_crowd(coco):
    coco["annotations"] = [box for box in coco["annotations"] if box["image_id"] not in (2, 5)]
    coco["annotations"][3]["iscrowd"] = 1


def renumber(coco):
    """Ids that trip naive code: swapped categories, and an annotation and an image with id 0."""
    for category in coco["categories"]:
        category["id"] = {1: 70, 2: 0}[category["id"]]
    coco["categories"].reverse()
    for image in coco["images"]:
        image["id"] -= 1
    for index, box in enumerate(coco["annotations"]):
        box.update(
            id=index, image_id=box["image_id"] - 1, category_id={1: 70, 2: 0}[box["category_id"]]
        )


def test_eval_equals_pycocotools_whatever_the_ids(trained, scenes, tmp_path):
    clean = edited_copy(scenes.val, tmp_path / "clean.json", empty_two_images_and_add_a_crowd)
    awkward = edited_copy(clean, tmp_path / "awkward.json", renumber)
    reference = pycocotools_scores(clean, predict(trained, scenes.val.with_suffix("")))
    for labels in (clean, awkward):
        assert_equal_scores(evaluate(trained, labels), reference, 1e-6)


@pytest.mark.parametrize("crowd", [0, 1])
def test_only_objects_count_against_the_cap_on_detections(trained, scenes, tmp_path, capsys, crowd):
    def fill(coco):
        first = dict(coco["annotations"][0], iscrowd=crowd)
        coco["annotations"] += [dict(first, bbox=[at / 2, 0, 9, 9]) for at in range(200)]

    evaluate(trained, edited_copy(scenes.val, tmp_path / "val.json", fill))
    assert ("Raise max_per_img" in capsys.readouterr().err) == (not crowd)


def test_the_summary_reports_the_exported_detectors_score(trained, scenes):
    reported = summary(trained)["stages"][-1]["target_ap50"]
    assert reported == pytest.approx(evaluate(trained, scenes.val)["ap50"])


@pytest.mark.parametrize("seed", range(5))
def test_random_detections_score_as_in_pycocotools(scenes, seed):
    rng, coco, names = random.Random(seed), json.loads(scenes.source.read_text()), ["car", "tree"]
    results, detections = [], []
    for image in coco["images"]:
        result = ImageResult([], [], [], [])
        for box in (box for box in coco["annotations"] if box["image_id"] == image["id"]):
            x, y, w, h = box["bbox"]
            label = box["category_id"] - 1
            result.truth.append(
                dict(bbox=[x, y, x + w, y + h], bbox_label=label, ignore_flag=False)
            )
            for _ in range(rng.randrange(4)):
                x, y, score = x + rng.randint(-3, 3), y + rng.randint(-3, 3), rng.random()
                guess = label if rng.random() < 0.9 else 1 - label
                result.boxes.append([x, y, x + w, y + h])
                result.scores.append(score)
                result.labels.append(guess)
                detections.append(
                    dict(image, category=names[guess], bbox=[x, y, w, h], score=score)
                )
        results.append(result)
    assert_equal_scores(
        coco_ap(results, names), pycocotools_scores(scenes.source, detections), 1e-9
    )


@pytest.mark.parametrize("seed", range(3))
def test_crowds_ties_and_many_detections_score_as_in_pycocotools(seed):
    rng, results, truth, found = random.Random(seed), [], [], []

    def entry(image, corners, label, **extra):
        x1, y1, x2, y2 = corners
        box = dict(bbox=[x1, y1, x2 - x1, y2 - y1], area=(x2 - x1) * (y2 - y1))
        return dict(box, image_id=image, category_id=label, **extra)

    # Whole coordinates on a small canvas tie IoUs, and put some of them exactly on a threshold.
    for image, (objects, detections) in enumerate([(25, 250), (0, 5), (4, 0), (8, 20)]):
        results.append(result := ImageResult([], [], [], []))
        for index in range(objects + detections):
            x, y, label = rng.randrange(8), rng.randrange(8), rng.randrange(2)
            corners = [x, y, x + rng.randint(4, 8), y + rng.randint(4, 8)]
            if index < objects:
                crowd = rng.random() < 0.2
                result.truth.append(dict(bbox=corners, bbox_label=label, ignore_flag=crowd))
                truth.append(entry(image, corners, label, iscrowd=int(crowd), id=len(truth) + 1))
            else:
                result.boxes.append(corners)
                result.labels.append(label)
                result.scores.append(score := rng.randrange(1, 6) / 5)
                found.append(entry(image, corners, label, score=score))
    coco = COCO()
    images, categories = ([dict(id=at) for at in range(count)] for count in (4, 2))
    coco.dataset = dict(info={}, images=images, categories=categories, annotations=truth)
    coco.createIndex()
    reference = COCOeval(coco, coco.loadRes(found), "bbox")
    reference.params.maxDets, reference.params.areaRng = [1000], reference.params.areaRng[:1]
    reference.evaluate()
    reference.accumulate()
    precision = 100 * reference.eval["precision"][..., 0, 0]  # (IoU, recall, class)
    expected = precision[0].mean(), precision.mean(), list(precision[0].mean(0))
    assert_equal_scores(coco_ap(results, ["a", "b"]), expected, 1e-9)


def test_a_class_without_boxes_is_left_out_and_no_detections_score_zero():
    truth = [dict(bbox=[0, 0, 9, 9], bbox_label=1, ignore_flag=False)]
    found = coco_ap([ImageResult(truth, [[0, 0, 9, 9]] * 2, [0.9, 0.8], [0, 1])], ["a", "b"])
    assert found["ap50"] == pytest.approx(100)
    assert found["per_class"]["a"] is None
    assert coco_ap([ImageResult(truth, [], [], [])], ["a", "b"])["ap50"] == 0


def test_voc_ap_on_a_hand_computed_ranking():
    def at(left, ignored=False):
        return dict(bbox=[left, 0, left + 2, 2], bbox_label=0, ignore_flag=ignored)

    truth = [at(0), at(10), at(20), at(30, ignored=True)]
    # A hit, an ignored box, a repeat, and a hit whose IoU is 1/2 only with sizes + 1.
    boxes = [at(left)["bbox"] for left in (0, 30, 0, 11)]
    results = [
        ImageResult(truth, boxes, [0.9, 0.8, 0.7, 0.6], [0] * 4),
        ImageResult([], [], [], []),
    ]
    assert voc_ap50(results, 0) == pytest.approx(
        {"all_points": 100 * (1 + 2 / 3) / 3, "11_points": 100 * (4 + 3 * 2 / 3) / 11}
    )
    assert voc_ap50(results, 1) is None
    assert voc_ap50([ImageResult(truth, [], [], [])], 0) == {"all_points": 0, "11_points": 0}


def test_ap_is_not_capped_at_a_hundred_boxes():
    boxes = [[10 * at, 0, 10 * at + 9, 9] for at in range(150)]
    truth = [dict(bbox=box, bbox_label=0, ignore_flag=False) for box in boxes]
    scores = coco_ap([ImageResult(truth, boxes, [0.9] * 150, [0] * 150)], ["a"])
    assert (scores["ap50"], scores["ap"]) == pytest.approx((100, 100))
