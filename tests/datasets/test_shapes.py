"""Shapes and flags that a reader must turn into the right boxes, or refuse."""

import csv
import io
import json
import random

import cv2
import numpy as np
import pytest
from exports import coco, cvat, flat, studio_task, voc, write

from mmuda.apis import convert, inspect
from mmuda.datasets.discovery.labelled import read_everything, read_labelled
from mmuda.datasets.mmdet_datasets import LabelledImages
from mmuda.errors import UserError
from mmuda.evaluation import ImageResult, coco_ap

NAMED = {"classes.txt": "car"}


def read(folder, files):
    data = read_everything(write(folder, {"1.jpg": None} | files))
    return flat(data.records[0]), data.problems


def in_cvat(shapes):
    return {"annotations.xml": cvat(('name="1.jpg"', shapes))}


def in_studio(*regions):
    return {"tasks.json": json.dumps([studio_task("1.jpg", *regions)])}


def in_labelme(*shapes):
    return {"1.json": json.dumps(dict(shapes=shapes))}


def shape(kind, *points, label="car", group=None):
    return dict(label=label, shape_type=kind, points=points, group_id=group)


def enclosing(points):
    return [*np.min(points, axis=0), *np.max(points, axis=0)]


@pytest.mark.parametrize("degrees", [30, 90, 200.5])
def test_a_rotated_box_gives_the_box_that_encloses_it(tmp_path, degrees):
    points = cv2.boxPoints(((20, 10), (16, 6), degrees))
    x, y = min(points.tolist(), key=lambda p: np.dot(np.subtract(p, (20, 10)), diagonal(degrees)))
    rotation = f"<attribute><name>rotation</name><value>{degrees}</value></attribute>"
    attributes = f"<attributes>{rotation}</attributes></object>"
    studio = dict(x=x / 0.4, y=y / 0.2, width=40, height=30, rectanglelabels=["car"])
    for index, files in enumerate(
        [
            {"a.json": coco("1.jpg", bbox=[12, 7, 16, 6], attributes=dict(rotation=degrees))},
            {"1.xml": voc(("car", 12, 7, 28, 13)).replace("</object>", attributes)},
            in_cvat(f'<box label="car" xtl="12" ytl="7" xbr="28" ybr="13" rotation="{degrees}"/>'),
            in_studio(dict(studio, rotation=degrees)),  # x and y are the rotated top left corner.
        ]
    ):
        [(_, *corners)], _ = read(tmp_path / str(index), files)
        assert corners == pytest.approx(enclosing(points), abs=0.011), files


def diagonal(degrees):
    """From a rotated rectangle's top left corner towards its bottom right one."""
    return np.cos(np.radians(degrees + 45)), np.sin(np.radians(degrees + 45))


def test_an_ellipse_gives_the_box_that_encloses_it(tmp_path):
    outline = cv2.ellipse2Poly((20_000, 10_000), (8000, 3000), 30, 0, 360, 1) / 1000
    studio = dict(x=50, y=50, radiusX=20, radiusY=15, rotation=30, ellipselabels=["car"])
    in_xml = in_cvat('<ellipse label="car" cx="20" cy="10" rx="8" ry="3" rotation="30"/>')
    for index, files in enumerate([in_xml, in_studio(studio)]):
        [(_, *corners)], _ = read(tmp_path / str(index), files)
        assert corners == pytest.approx(enclosing(outline), abs=0.02)


@pytest.mark.parametrize(
    "files",
    [
        in_labelme(
            shape("circle", (20, 10), (23, 14)),
            shape("polygon", (2, 2), (4, 2), (3, 5), group=0),
            shape("polygon", (6, 6), (9, 6), (7, 8), group=0),
            shape("point", (3, 3)),
            shape("rectangle", (0, 0), (40, 20), label="_background_"),
        ),
        in_cvat(
            '<mask label="car" left="15" top="5" width="10" height="10"/><tag label="day"/>'
            '<polygon label="car" points="2,2;4,2;3,5" group_id="1"/>'
            '<polygon label="car" points="6,6;9,6;7,8" group_id="1"/>'
            '<points label="car" points="3,3"/>'
        ),
        in_studio(
            dict(x=37.5, y=25, width=25, height=50, labels=["car"]),
            dict(points=[[5, 10], [22.5, 30], [10, 40]], polygonlabels=["car"]),
            dict(x=3, y=3, width=1, keypointlabels=["car"]),
            dict(choices=["day"]),
        ),
    ],
    ids=["labelme", "cvat", "label studio"],
)
def test_shapes_with_an_area_give_boxes_and_a_point_is_named(tmp_path, files):
    boxes, [problem] = read(tmp_path, files)
    assert boxes == [("car", 15, 5, 25, 15), ("car", 2, 2, 9, 8)]
    assert "no box" in problem


def test_label_studio_gives_one_submitted_annotation_of_each_task(tmp_path):
    def annotation(label, **facts):
        region = dict(x=0, y=0, width=50, height=50, rectanglelabels=[label])
        return studio_task("", region, **facts)["annotations"][0]

    old, new = annotation("old", updated_at="2024"), annotation("new", updated_at="2025")
    skipped, truth = (
        annotation("skipped", was_cancelled=True),
        annotation("truth", ground_truth=True),
    )
    tasks = [
        dict(data=dict(image=f"{at}.jpg"), annotations=annotations, predictions=[old])
        for at, annotations in enumerate([[new, old, skipped], [truth, new], [skipped], []])
    ]
    files = {f"{at}.jpg": None for at in range(4)} | {"tasks.json": json.dumps(tasks)}
    found = inspect(write(tmp_path, files))
    assert (found["images"], found["boxes"]) == (2, {"new": 1, "truth": 1})
    assert [problem[-27:] for problem in found["problems"]] == [
        f"{at}.jpg has not been labelled" for at in (2, 3)
    ]


def test_label_studios_csv_reads_as_its_json(tmp_path):
    region = dict(x=37.5, y=25, width=25, height=50, rectanglelabels=["car"])
    regions = json.dumps([dict(region, original_width=40, original_height=20)])
    rows = [["annotation_id", "image", "label"], [1, "/data/upload/1/1.jpg", regions]]
    csv.writer(text := io.StringIO()).writerows(rows)
    assert read(tmp_path, {"project.csv": text.getvalue()}) == ([("car", 15, 5, 25, 15)], [])


def test_difficult_objects_are_counted_and_trained_on_but_not_scored(tmp_path):
    easy, hard, other = [2, 2, 9, 9], [20, 2, 29, 9], [30, 10, 39, 19]
    labels = voc(("car", *easy), ("car", *hard), ("bus", *other))
    labels = labels.replace("</object>\n<object>", "</object>\n<object><difficult>1</difficult>")
    original = write(tmp_path / "voc", {"1.jpg": None, "1.xml": labels})
    convert(original, tmp_path / "out.json")
    for data in (original, tmp_path / "out.json"):
        assert inspect(data)["boxes"] == {"bus": 1, "car": 2}
        assert not any(box.crowd for box in read_labelled(data, "train").records[0].boxes)
        scored = LabelledImages(str(data), ["car", "bus"], test_mode=True)
        truth = scored.get_data_info(0)["instances"]
        for found in ([easy], [hard, easy]):  # Neither a miss nor a false detection.
            result = ImageResult(truth, found, [0.9, 0.8][: len(found)], [0] * len(found))
            per_class = coco_ap([result], ["car", "bus"])["per_class"]
            assert per_class == {"car": pytest.approx(100), "bus": None}


def coco_boxes(boxes, **extra):
    annotations = [dict(image_id=0, category_id=1, bbox=box, **extra) for box in boxes]
    return {"a.json": json.dumps(json.loads(coco("1.jpg")) | dict(annotations=annotations))}


@pytest.mark.parametrize(
    "files",
    [
        coco_boxes([[2, 2, 9, 9], [25, 3, 35, 9], [5, 12, 15, 19]]),
        coco_boxes([[4, 2, 14, 8]], area=60),  # It would fit its image either way.
    ],
)
def test_coco_boxes_that_are_corners_are_refused(tmp_path, files):
    with pytest.raises(UserError, match=r"a.json: its boxes seem to be corners"):
        read(tmp_path, files)


@pytest.mark.parametrize(
    "boxes",
    [
        [[2, 2, 30, 15], [5, 1, 20, 18], [0, 0, 40, 20]],  # large, and inside the image
        [[35, 2, 9, 9], [30, 15, 15, 9], [-3, 4, 9, 9]],  # small, and across its border
        [[0, 0, 1, 1]],
    ],
)
def test_unusual_coco_boxes_that_are_right_are_read(tmp_path, boxes):
    expected = [("car", x, y, x + width, y + height) for x, y, width, height in boxes]
    assert read(tmp_path, coco_boxes(boxes)) == (expected, [])


def yolo_rows(seed, make_row):
    """Eight rows about random boxes, and those boxes in pixels."""
    rng, rows, boxes = random.Random(seed), [], []
    for _ in range(8):
        width, height = rng.uniform(0.1, 0.4), rng.uniform(0.1, 0.4)
        x1, y1 = rng.uniform(0, 1 - width), rng.uniform(0, 1 - height)
        rows.append(" ".join(map(str, [0, *make_row(rng, x1, y1, width, height)])))
        boxes.append([40 * x1, 20 * y1, 40 * (x1 + width), 20 * (y1 + height)])
    return {"1.txt": "\n".join(rows)}, boxes


def pose(*flags):
    def make_row(rng, x1, y1, width, height):
        points = [(x1 + rng.random() * width, y1 + rng.random() * height, *f) for f in flags]
        return x1 + width / 2, y1 + height / 2, width, height, *sum(points, ())

    return make_row


def polygon(rng, x1, y1, width, height):
    """It touches each side of its box."""
    x, y = (lambda: x1 + rng.random() * width), (lambda: y1 + rng.random() * height)
    return x(), y1, x1 + width, y(), x(), y1 + height, x1, y()


@pytest.mark.parametrize("make_row", [pose([2], [1]), pose([1], [0], [1]), polygon])
def test_yolo_poses_with_flags_and_polygons_give_their_own_boxes(tmp_path, make_row):
    for seed in range(20):
        files, expected = yolo_rows(seed, make_row)
        boxes, _ = read(tmp_path, NAMED | files)
        np.testing.assert_allclose([box[1:] for box in boxes], expected, atol=0.01)


@pytest.mark.parametrize(("flags", "kpt_shape"), [([[]] * 3, "[3, 2]"), ([[0.9]] * 2, "[2, 3]")])
def test_yolo_poses_without_flags_need_data_yaml(tmp_path, flags, kpt_shape):
    for seed in range(20):
        files, expected = yolo_rows(seed, pose(*flags))
        with pytest.raises(UserError, match=r"1.txt, line .*a box with keypoints"):
            read(tmp_path, NAMED | files)
    boxes, _ = read(tmp_path, {"data.yaml": f"names: [car]\nkpt_shape: {kpt_shape}"})
    np.testing.assert_allclose([box[1:] for box in boxes], expected, atol=0.01)
    assert read(tmp_path, {"data.yaml": "names: [car]\ntask: segment"})[0] != boxes


def test_a_pose_that_fills_its_image_is_not_taken_for_a_polygon(tmp_path):
    head, hands, feet = "0.5 0.15", "0.3 0.5 0.7 0.5", "0.4 0.85 0.6 0.85"
    with pytest.raises(UserError, match=r"kpt_shape: \[5, 2\]"):
        read(tmp_path, NAMED | {"1.txt": f"0 0.5 0.5 0.45 0.8 {head} {hands} {feet}"})
