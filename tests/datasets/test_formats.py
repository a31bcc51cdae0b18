import json
import os
import time

import pytest
from exports import LINE, coco, cvat, flat, image, studio_task, voc, write
from helpers import ROOT

from mmuda.apis import inspect
from mmuda.datasets.discovery.labelled import read_everything, read_labelled
from mmuda.errors import UserError

REAL = ROOT.parent / "shared" / "formats"
CAR = ("car", 15, 5, 25, 15)
XML = voc(CAR)
KITTI = "car 0.00 0 -1.5 15 5 25 15 1 1 1 0 0 0 0\n"
NAMED = {"classes.txt": "car\nbus"}
CVAT_CAR = '<box label="car" xtl="15" ytl="5" xbr="25" ybr="15"/>'
STUDIO_CAR = dict(x=37.5, y=25, width=25, height=50, rectanglelabels=["car"])
LABELME = json.dumps(dict(shapes=[dict(label="car", points=[[15, 5], [25, 15]])]))
HEADER = "filename,class,xmin,ymin,xmax,ymax\n"


def names(data, root):
    return [os.path.relpath(record.path, root) for record in data.records]


@pytest.mark.skipif(not REAL.is_dir(), reason="../shared/formats is absent")
def test_real_exports_give_their_known_counts_and_boxes():
    same = []
    for case, expected in json.loads((REAL / "expected.json").read_text()).items():
        found, records = inspect(REAL / expected["path"]), read_everything(REAL / case).records
        for key in ("images", "boxes", "dropped"):
            assert found[key] == expected[key], case
        first = min(records, key=lambda record: record.path.name)
        assert [list(box) for box in flat(first)] == expected["first"]["boxes"], case
        if case.startswith("same_"):
            same.append({record.path.name: sorted(flat(record)) for record in records})
    assert same[0] == same[1] == same[2]


# The files, then the images of train and of val. Every image that is read holds one CAR.
LAYOUTS = {
    "ultralytics, stale absolute paths": (
        {
            "data.yaml": "path: /content/set\ntrain: C:\\me\\set\\images\\a\nval: [images/b]\n"
            "test:\nnames: [car]",
            **{f"images/{part}/1.jpg": None for part in "ab"},
            **{f"labels/{part}/1.txt": LINE for part in "ab"},
            "runs/detect/train/args.yaml": "epochs: 3",
            "runs/detect/predict/1.jpg": None,
            "runs/detect/predict/labels/1.txt": LINE,
        },
        "images/a/1.jpg",
        "images/b/1.jpg",
    ),
    "ultralytics, polygons and lists": (
        {
            "data.yaml": "path: ../datasets/x\ntrain: a.txt\nval: b.txt\nnames: {0: car}",
            "a.txt": "./images/1 a.jpg",
            "b.txt": "data\\images\\2.png",
            **dict.fromkeys(["images/1 a.jpg", "images/2.jpg"]),
            "labels/1 a.txt": "0 0.375 0.25 0.625 0.25 0.5 0.75",
            "labels/2.txt": "0 0.5 0.5 0.25 0.5 0.93",
        },
        "images/1 a.jpg",
        "images/2.jpg",
    ),
    "ultralytics, keypoints": (
        {
            "data.yaml": "kpt_shape: [2, 3]\nnames: [car]",
            "images/1.jpg": None,
            "labels/1.txt": "0 0.5 0.5 0.25 0.5 0.1 0.1 2 0 0 0",
        },
        "images/1.jpg",
        "images/1.jpg",
    ),
    "darknet": (
        {
            "cfg/coco.names": "person\ncar",
            "data/obj.data": "classes= 1\ntrain  = data/train.txt\nvalid = data/test.txt\n"
            "names = data/obj.names\nbackup = backup/",
            "data/obj.names": "car\n",
            "data/train.txt": "/home/me/darknet/data/obj/1.jpg\n",
            "data/test.txt": "data/obj/2.jpg\n",
            **{f"data/obj/{n}.jpg": None for n in "12"},
            **{f"data/obj/{n}.txt": LINE for n in "12"},
        },
        "data/obj/1.jpg",
        "data/obj/2.jpg",
    ),
    "cvat yolo": (
        {
            "obj.data": "train = data/Train.txt\nValidation = data/Validation.txt\n"
            "names = data/obj.names",
            "obj.names": "car",
            **{f"{s}.txt": f"data/obj_{s}_data/frame_0.PNG" for s in ("Train", "Validation")},
            **{f"obj_{s}_data/frame_0.PNG": None for s in ("Train", "Validation")},
            **{f"obj_{s}_data/frame_0.txt": LINE for s in ("Train", "Validation")},
        },
        "obj_Train_data/frame_0.PNG",
        "obj_Validation_data/frame_0.PNG",
    ),
    "cvat coco": (
        {
            **{f"annotations/instances_{s}.json": coco("1.jpg") for s in ("Train", "Test")},
            **dict.fromkeys(["images/Train/1.jpg", "images/Test/1.jpg"]),
            "annotations/captions_Train.json": coco("1.jpg", bbox=None),
        },
        "images/Train/1.jpg",
        "images/Test/1.jpg",
    ),
    "cvat voc, nested names and masks": (
        {
            "labelmap.txt": "# label:color_rgb:parts:actions\ncar:1,2,3::",
            "ImageSets/Main/default.txt": "day/1",
            "ImageSets/Main/car_train.txt": "day/1  1",
            "Annotations/day/1.xml": XML.replace(
                "<object>",
                "<object><attributes><attribute><name>rotation</name></attribute></attributes>"
                "<part><name>wheel</name><bndbox><xmin>1</xmin></bndbox></part>",
            ),
            **dict.fromkeys(["JPEGImages/day/1.jpg", "SegmentationClass/day/1.png"]),
        },
        "JPEGImages/day/1.jpg",
        "JPEGImages/day/1.jpg",
    ),
    "labelme voc": (
        {
            "class_names.txt": "_background_\ncar",
            "Annotations/1.xml": voc(CAR, size=("", "")),
            **dict.fromkeys(["AnnotationsVisualization/1.jpg", "JPEGImages/1.jpg"]),
        },
        "JPEGImages/1.jpg",
        "JPEGImages/1.jpg",
    ),
    "labelme coco, polygons only": (
        {
            "annotations.json": coco(
                "JPEGImages\\1.jpg", bbox=[], segmentation=[[15, 5, 25, 5, 20, 9], [20, 15] * 3]
            ),
            **dict.fromkeys(["Visualization/1.jpg", "JPEGImages/1.jpg"]),
        },
        "JPEGImages/1.jpg",
        "JPEGImages/1.jpg",
    ),
    "label studio coco": (
        {
            "result.json": coco("../../label-studio/media/upload/3/8f-a%20b.jpg", ignore=0),
            "images/8f-a b.jpg": None,
        },
        "images/8f-a b.jpg",
        "images/8f-a b.jpg",
    ),
    "label studio yolo": (
        NAMED | {"notes.json": '{"categories": []}', "images/1.jpg": None, "labels/1.txt": LINE},
        "images/1.jpg",
        "images/1.jpg",
    ),
    "roboflow darknet": (
        {
            f"{split}/{name}": content
            for split in ("train", "valid", "test")
            for name, content in (("_darknet.labels", "car"), ("1.jpg", None), ("1.txt", LINE))
        },
        "train/1.jpg",
        "valid/1.jpg",
    ),
    "fiftyone yolo": (
        {"obj.names": "car", "images.txt": "data/1.jpg", "data/1.jpg": None, "data/1.txt": LINE},
        "data/1.jpg",
        "data/1.jpg",
    ),
    "fiftyone coco": (
        {
            **{f"{split}/labels.json": coco("1.jpg") for split in ("train", "validation")},
            **{f"{split}/data/1.jpg": None for split in ("train", "validation")},
        },
        "train/data/1.jpg",
        "validation/data/1.jpg",
    ),
    "kitti with lists": (
        {
            "ImageSets/train.txt": "000000",
            "ImageSets/val.txt": "000001",
            "ImageSets/test.txt": "000000",
            **{f"training/label_2/00000{n}.txt": KITTI for n in "01"},
            **{f"training/calib/00000{n}.txt": "P0:" + " 0.0" * 12 for n in "01"},
            **{f"training/image_{side}/00000{n}.png": None for side in "23" for n in "01"},
            "testing/image_2/000000.png": None,
        },
        "training/image_2/000000.png",
        "training/image_2/000001.png",
    ),
    "two years of voc, trainval and test": (
        {
            "VOC2007/ImageSets/Main/test.txt": "1",
            "VOC2007/ImageSets/Main/val.txt": "",
            "VOC2012/ImageSets/Main/trainval.txt": "JPEGImages/1.jpg Annotations/1.xml",
            "VOC2012/ImageSets/Segmentation/val.txt": "1",
            **{f"VOC{year}/Annotations/1.xml": XML for year in (2007, 2012)},
            **{f"VOC{year}/JPEGImages/1.jpg": None for year in (2007, 2012)},
        },
        "VOC2012/JPEGImages/1.jpg",
        "VOC2007/JPEGImages/1.jpg",
    ),
    "voc and yolo for one image, yolo alone for another": (
        NAMED
        | dict.fromkeys(["train/1.jpg", "val/2.jpg"])
        | {"train/1.xml": XML, "train/1.txt": LINE, "val/2.txt": LINE},
        "train/1.jpg",
        "val/2.jpg",
    ),
    "flat labels, renamed files and other suffixes": (
        {
            "xml/A.xml": voc(CAR, file_name="stale.png"),
            "xml/renamed.xml": voc(CAR, file_name="C:\\me\\b.png"),
            **dict.fromkeys(["train_set/a.JPEG", "val_set/b.jpg"]),
        },
        "train_set/a.JPEG",
        "val_set/b.jpg",
    ),
    "coco with wrong suffixes, case and accents": (
        {"train.json": coco("A.png"), "val.json": coco("\u00e9.jpg")}
        | dict.fromkeys(["train/a.jpg", "val/e\u0301.jpg"]),
        "train/a.jpg",
        "val/e\u0301.jpg",
    ),
    "cvat project, with subsets": (
        {
            "annotations.xml": cvat(
                *((f'name="1.jpg" subset="{s}"', CVAT_CAR) for s in ("Train", "Validation")),
                meta="<project/>",
            ),
            **dict.fromkeys(["images/Train/1.jpg", "images/Validation/1.jpg"]),
        },
        "images/Train/1.jpg",
        "images/Validation/1.jpg",
    ),
    "label studio coco, local files and signed links": (
        {
            "train.json": coco("/data/local-files/?d=home%2Fme%2Fday%2F1.jpg"),
            "val.json": coco("https://bucket.invalid/night/1.jpg?Signature=a/b.c"),
            **dict.fromkeys(["day/1.jpg", "night/1.jpg"]),
        },
        "day/1.jpg",
        "night/1.jpg",
    ),
    "label studio json, beside the files that were uploaded": (
        {
            "project-1.json": json.dumps(
                [studio_task("/data/upload/1/3a7f10c2-1.jpg", STUDIO_CAR, size=(400, 200))]
            ),
            "photos/1.jpg": None,
        },
        "photos/1.jpg",
        "photos/1.jpg",
    ),
    "roboflow csv, with and without a header": (
        {
            "train/_annotations.csv": HEADER + "1.jpg,car,15,5,25,15",
            "valid/_annotations.csv": "1.jpg,15,5,25,15,car",
            **dict.fromkeys(["train/1.jpg", "valid/1.jpg"]),
        },
        "train/1.jpg",
        "valid/1.jpg",
    ),
    "a spreadsheet with a title, sizes of boxes and a column for the split": (
        {
            "boxes.CSV": "sep=\t\nMy boxes\n\nLabel\tX\tY\tWidth\tHeight\tImage ID\tSplit\n"
            "car\t15\t5\t10\t10\t1\ttrain\n\t\t\ncar\t15\t5\t10\t10\t2\tvalid",
            **dict.fromkeys(["images/1.jpg", "images/2.jpg"]),
        },
        "images/1.jpg",
        "images/2.jpg",
    ),
    "voc, with the table and the labelme files that it was made from": (
        {"1.jpg": None, "1.xml": XML, "1.json": LABELME.replace("car", "old")}
        | {"labels.csv": HEADER + "1.jpg,old,1,1,9,9"},
        "1.jpg",
        "1.jpg",
    ),
    "yolo, with a coco file that has no annotations": (
        NAMED
        | {"1.jpg": None, "1.txt": LINE}
        | {"a.json": json.dumps(json.loads(coco("1.jpg")) | dict(annotations=[]))},
        "1.jpg",
        "1.jpg",
    ),
    "a voc polygon": (
        {
            "1.jpg": None,
            "1.xml": "<annotation><object><name>car</name><polygon><x1>15</x1><y1>15</y1>"
            "<x2>25</x2><y2>5</y2><x3>20</x3><y3>9</y3></polygon></object></annotation>",
        },
        "1.jpg",
        "1.jpg",
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_tools_layouts_give_each_split_its_images(tmp_path, layout):
    files, train, val = LAYOUTS[layout]
    write(tmp_path, files)
    for split, expected in (("train", train), ("val", val)):
        data = read_labelled(tmp_path, split)
        assert (names(data, tmp_path), flat(data.records[0])) == ([expected], [CAR])
        assert data.problems == []
    everything = names(read_everything(tmp_path), tmp_path)
    assert {train, val} <= set(everything) <= {train, val, "test/1.jpg"}
    assert len(everything) == len(set(everything))


@pytest.mark.parametrize("part", ["data.yaml", "images/b", "labels/b"])
def test_a_part_of_a_data_set_finds_the_rest(tmp_path, part):
    write(tmp_path, LAYOUTS["ultralytics, stale absolute paths"][0])
    data = read_labelled(tmp_path / part, "val")
    assert (names(data, tmp_path), flat(data.records[0])) == (["images/b/1.jpg"], [CAR])


def yolo_set(root, *stems):
    files = {f"images/train/{stem}.jpg": None for stem in stems}
    files |= {f"labels/train/{stem}.txt": LINE for stem in stems}
    listed = "\n".join(f"./images/train/{stem}.jpg" for stem in stems)
    return write(root, files | {"all.txt": listed})


@pytest.mark.parametrize(
    "paths",
    [
        "path: ../datasets/target\ntrain: images/train",
        "path: ROOT/datasets/target\ntrain: images/train\nval: images/val",
        "path: datasets/target\ntrain: all.txt",
        "path: target\ntrain: [images/train]",
        "train: ../datasets/target/images/train",
        "train: ROOT/datasets/target/all.txt",
    ],
)
def test_a_valid_path_in_data_yaml_wins_over_the_folders_beside_it(tmp_path, paths):
    yolo_set(tmp_path / "datasets/target", "1")
    source = write(yolo_set(tmp_path / "source", "1", "2"), {"images/val/3.jpg": None})
    write(source, {"target.yaml": paths.replace("ROOT", str(tmp_path)) + "\nnames: [car]"})
    for data in (
        read_labelled(source / "target.yaml", "train"),
        read_everything(source / "target.yaml"),
    ):
        assert names(data, tmp_path) == ["datasets/target/images/train/1.jpg"]
        assert flat(data.records[0]) == [CAR]
    with pytest.raises(UserError, match=r"target.yaml puts train in .*, but there is also"):
        read_labelled(source, "train")
    write(source, {"data.yaml": "path: ../gone\ntrain: images/train\nnames: [car]"})
    assert names(read_labelled(source, "train"), source) == [f"images/train/{n}.jpg" for n in "12"]


def test_darknets_eval_names_a_metric_and_not_a_split(tmp_path):
    yolo_set(yolo_set(tmp_path, "1") / "coco", "2")
    write(tmp_path, {"obj.data": "train = all.txt\neval=coco"})
    assert names(read_labelled(tmp_path / "obj.data", "val"), tmp_path) == ["images/train/1.jpg"]


@pytest.mark.parametrize(
    "labels",
    [
        {"val.txt": "images/val/1.jpg\nimages/val/2.jpg", "labels/val/2.txt": LINE},
        {f"labels/val/{n}.txt": LINE for n in "12"},
        {f"labels/val/{n}.xml": voc(CAR, file_name="2.jpg") for n in "12"},
        {"val.json": coco("1.jpg", "2.jpg")},
        {"val.json": coco("/old/val/1.jpg", "/old/val/2.jpg")},
    ],
)
def test_a_missing_image_is_named_and_never_replaced_by_its_namesake(tmp_path, labels):
    write(tmp_path, NAMED | labels | dict.fromkeys(["images/train/1.jpg", "images/val/2.jpg"]))
    data = read_labelled(tmp_path, "val")
    [problem] = data.problems
    assert names(data, tmp_path) == ["images/val/2.jpg"]
    assert "val/1." in problem
    assert "missing" in problem


def test_only_yolo_takes_an_image_without_a_label_file_as_empty(tmp_path):
    images = dict.fromkeys(["1.jpg", "2.jpg"])
    yolo = inspect(write(tmp_path / "a", images | {"1.txt": LINE}))
    assert (yolo["images"], yolo["boxes"], yolo["problems"]) == (2, {"0": 1}, [])
    assert "called by their numbers" in yolo["notes"][-1]
    xml = inspect(write(tmp_path / "b", images | {"1.xml": XML}))
    assert (xml["images"], xml["problems"]) == (1, [f"{tmp_path}/b/2.jpg: it has no label file"])


@pytest.mark.parametrize("name", ["project-1.json", "export.xml", "boxes.csv", "boxes.tsv"])
def test_an_empty_export_is_named_whatever_it_is_called(tmp_path, name):
    found = inspect(write(tmp_path, {"1.jpg": None, name: ""}))
    assert (found["images"], found["problems"]) == (1, [f"{tmp_path}/{name}: it is empty"])
    with pytest.raises(UserError, match=f"{name} is empty"):
        read_labelled(tmp_path, "train")


def test_flat_boxes_bad_images_and_ignore_regions_are_not_counted(tmp_path):
    flat_box, outside = KITTI.replace("25", "15"), KITTI.replace("15 5 25", "45 5 55")
    files = {"1.jpg": None, "2.jpg": image()[:-30], "2.txt": KITTI, "clip.MP4": "x"}
    labels = KITTI + flat_box + outside + KITTI.replace("car", "DontCare")
    found = inspect(write(tmp_path, files | {"1.txt": labels}))
    assert (found["images"], found["boxes"], found["dropped"]) == (1, {"car": 1}, 2)
    for name, line in zip(["1.txt", "1.txt", "2.jpg", "ffmpeg -i"], found["problems"], strict=True):
        assert name in line
    assert [box.crowd for box in read_labelled(tmp_path, "val").records[0].boxes] == [False, True]


@pytest.mark.parametrize("polygons", [[], [[]]])
def test_a_coco_box_of_zeros_with_no_polygon_is_dropped(tmp_path, polygons):
    labels = coco("1.jpg", bbox=[0, 0, 0, 0], segmentation=polygons)
    found = inspect(write(tmp_path, {"1.jpg": None, "a.json": labels}))
    assert (found["images"], found["boxes"], found["dropped"]) == (1, {}, 1)


def test_an_image_that_two_coco_files_list_counts_once(tmp_path):
    files = {"train.json": coco("1.jpg"), "all.json": coco("1.jpg", "2.jpg")}
    found = inspect(write(tmp_path, files | dict.fromkeys(["1.jpg", "2.jpg"])))
    assert (found["images"], found["boxes"], found["problems"]) == (2, {"car": 2}, [])


def test_a_split_without_its_images_leaves_the_others_readable(tmp_path):
    files = {"train.json": coco("1.jpg"), "val.json": coco("2.jpg"), "test.json": coco()}
    found = inspect(write(tmp_path, files | {"val/2.jpg": None}))
    assert (found["images"], len(found["problems"])) == (1, 2)
    with pytest.raises(UserError, match="none of the usual places"):
        read_labelled(tmp_path, "train")


def test_a_declared_folder_may_be_a_link_to_one_beside_it(tmp_path):
    files = {"data.yaml": "train: images\nnames: [car]", "labels/1.txt": LINE}
    (write(tmp_path, files | {"JPEGImages/1.jpg": None}) / "images").symlink_to("JPEGImages")
    assert list(map(flat, read_labelled(tmp_path, "train").records)) == [[CAR]]


def test_class_names_that_look_alike_are_one(tmp_path):
    spellings = ("caf\u00e9 car", " cafe\u0301\u00a0car")
    write(
        tmp_path,
        {"1.jpg": None, "1.xml": voc(*((name, len(name), 1, 19, 9) for name in spellings))},
    )
    assert inspect(tmp_path)["boxes"] == {spellings[0]: 2}
    assert inspect(tmp_path, classes=[f"a={spellings[1]}"])["boxes"] == {"a": 2}


ENTITIES = '<!DOCTYPE a [<!ENTITY b "c">]><annotation>&b;</annotation>'


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (NAMED | {"1.txt": LINE + "\n7 .5 .5 .1 .1"}, "1.txt, line 3: class 7, but .*only 2"),
        (NAMED | {"1.txt": "0 .5 .5 .1"}, "1.txt, line 1: 4 fields"),
        (NAMED | {"1.txt": "0 0,5 0,5 0,1 0,1"}, "1.txt, line 1: .*decimal points"),
        (NAMED | {"1.txt": "0 20 10 10 10"}, "1.txt, line 1: 20 is not a fraction"),
        (NAMED | {"1.txt": "0 .5 nan .1 .1"}, "1.txt, line 1: nan"),
        (NAMED | {"1.txt": "-1 .5 .5 .1 .1"}, "1.txt, line 1: -1 is not a class"),
        (NAMED | {"1.txt": LINE.encode("utf-16")}, "1.txt, line 1: not UTF-8"),
        (NAMED | {"1.txt": LINE, "data.yaml": "names: [bus, car]"}, "give different names"),
        (NAMED | {"1.txt": LINE, "labels/1.txt": LINE * 2}, "are different labels for"),
        ({"1.txt": LINE, "1.png": None}, "could be for .*1.jpg, .*1.png"),
        ({"1.txt": LINE, "data.yaml": "nc: 1\nnames: [a\nb: c"}, "data.yaml, line 3"),
        ({"1.txt": KITTI + "car 0 0 0 1"}, "1.txt, line 2: not a KITTI label"),
        ({"1.xml": "\n" + XML[:-4]}, "1.xml, line 9"),
        ({"1.xml": voc(CAR, ("car", 1, "x", 3, 4))}, "1.xml, line 8: .*'x'"),
        ({"1.xml": voc(("", 1, 2, 3, 4))}, "1.xml, line 4: .*no <name>"),
        ({"1.xml": voc(CAR, size=(20, 40))}, "is 20x40, but upright it is 40x20.*rotated"),
        ({"1.xml": ENTITIES}, "1.xml declares XML entities"),
        ({"1.xml": ENTITIES.encode("utf-16")}, "1.xml declares XML entities"),
        ({"train.json": coco("1.jpg")[:30], "val.json": coco("1.jpg")}, "train.json, line 1"),
        ({"a.json": coco("1.jpg"), "b.json": coco("1.jpg")}, "no single one is the train split"),
        ({"a.json": coco("2.jpg"), "x/2.jpg": None, "y/2.jpg": None}, "2.jpg, which could be"),
        ({"a.json": coco("1.jpg", attributes=dict(rotation="nan"))}, "its rotation is nan"),
        ({"1.txt": LINE, "data.yaml": "names: [[car]]"}, "data.yaml: write names as"),
        ({"a.json": "[" * 10**5}, "a.json can't be read as JSON"),
        ({"a.xml": "<annotations><image/></annotations>"}, "a.xml, image 0: 'name' is missing"),
        ({"a.xml": "<annotations><track/></annotations>"}, "a.xml is 'CVAT for video'"),
        ({"1.json": LABELME.replace("25", "NaN")}, r"1.json, shapes\[0\]: nan is not a coord"),
        ({"p.json": '[{"annotations": [{"from_name": 1}]}]'}, "p.json, entry 1: 'data' is miss"),
        ({"p.json": '{"result": [{"from_name": 1}]}'}, "p.json is one Label Studio task"),
        ({"a.csv": "filename,class,xmin"}, "a.csv is a table of boxes with missing"),
        ({"a.csv": HEADER + "\n1.jpg,car,15,5,,15"}, "a.csv, line 3: '' is not a coordinate"),
        ({"a.csv": HEADER + "1.jpg,car,15,5,5,25,15"}, "a.csv, line 2: it has more cells"),
        ({"a.csv": HEADER + "1.jpg,car,1,1,9,9\nThe end"}, "a.csv, line 3: it names no image"),
        ({"a.xml": ""}, "a.xml is empty"),
        ({"a.csv": HEADER.encode("utf-16")}, "a.csv, line 1: not UTF-8"),
        ({"a.csv": HEADER + "1.jpg,car,1,1,9,9\n1.jpg,Car,2,2,9,9"}, "classes 'Car' .* and 'car'"),
        ({"a.csv": HEADER + "1.jpg,car,.1,.1,.5,.5"}, "a.csv, line 2: .* fractions"),
        ({"a.json": coco("1.jpg", bbox=[0.4, 0.2, 0.3, 0.5])}, r"a.json, annot.* fractions"),
        ({"1.xml": voc(("car", 0.1, 0.1, 0.5, 1))}, "1.xml: .* fractions"),
        ({"1.txt": "A red car, by night."}, "holds no labels"),
    ],
)
def test_a_malformed_or_ambiguous_set_is_refused_with_the_place_and_cause(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        read_labelled(write(tmp_path, {"1.jpg": None} | files), "train")


@pytest.mark.parametrize(("name", "size"), [("1.txt", 2**25), ("1.xml", 2**25), ("a.json", 2**31)])
def test_a_label_file_over_the_limit_is_refused_unread(tmp_path, name, size):
    os.truncate(write(tmp_path, {"1.jpg": None, name: LINE}) / name, size)
    start = time.process_time()
    with pytest.raises(UserError, match=f"{name} has .* the limit"):
        inspect(tmp_path)
    assert time.process_time() - start < 1
