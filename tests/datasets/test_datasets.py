import json
import shutil

import mmcv
import pytest
from helpers import edited_copy
from PIL import Image

from mmuda.datasets.classes import ClassMap
from mmuda.datasets.discovery.labelled import read_labelled
from mmuda.datasets.images.folder import read_image_folder
from mmuda.datasets.mmdet_datasets import LabelledImages
from mmuda.errors import UserError


def test_a_file_as_tools_write_it_reads_like_a_clean_one(scenes, tmp_path):
    def untidy(coco):
        coco["categories"].reverse()
        coco["categories"][0]["name"] += " "
        for image, width in zip(coco["images"], ("160.0", None, "unknown"), strict=False):
            image["width"] = width
        for box in coco["annotations"]:
            box.update(bbox=list(map(str, box["bbox"])), image_id=float(box["image_id"]))
            box["category_id"] = str(box["category_id"])
            del box["area"], box["iscrowd"], box["id"]

    labels = edited_copy(scenes.val, tmp_path / "val.json", untidy)
    text = json.dumps(json.loads(labels.read_text()), indent="\t", sort_keys=True)
    labels.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    ours, clean = read_labelled(labels, "val"), read_labelled(scenes.val, "val")
    assert (ours.records, ours.classes) == (clean.records, clean.classes)


def test_a_folder_gives_the_split_that_is_asked_for(scenes, tmp_path):
    for name in ("train", "val", "test"):
        edited_copy(scenes.val, tmp_path / f"{name}.json", lambda coco: None)
    assert [read_labelled(tmp_path, split).path.stem for split in ("train", "val")] == [
        "train",
        "val",
    ]
    assert read_labelled(tmp_path / "test", "val").path == tmp_path / "test.json"
    (tmp_path / "train.json").unlink()
    with pytest.raises(UserError, match="no single one is the train split"):
        read_labelled(tmp_path, "train")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda coco: coco["annotations"][2].update(bbox=[1, 2, 3]), r"annotations\[2\]: bbox"),
        (lambda coco: coco["annotations"][0].update(category_id=9), "category_id 9 is not defined"),
        (lambda coco: coco["images"][1].update(id=1), "two images have the id 1"),
        (lambda coco: coco["images"][0].update(width=320), "is 320x96, but upright it is 160x96"),
        (lambda coco: coco["categories"][0].update(name=None), "category 1 has no name"),
        (lambda coco: coco.pop("categories"), "'categories' is missing"),
    ],
)
def test_a_malformed_file_is_refused_with_its_name_and_the_cause(scenes, tmp_path, edit, message):
    with pytest.raises(UserError, match=f"bad.json.*{message}"):
        read_labelled(edited_copy(scenes.val, tmp_path / "bad.json", edit), "val")


def test_missing_images_and_flat_boxes_are_skipped_and_named(scenes, tmp_path):
    def edit(coco):
        coco["images"][-1]["file_name"] = "gone.png"
        coco["annotations"][0]["bbox"][2] = 0

    data = read_labelled(edited_copy(scenes.val, tmp_path / "val.json", edit), "val")
    flat, gone = data.problems
    assert len(data.records) == 10
    assert "annotations[0]: a box with no area" in flat
    assert gone.endswith("gone.png: missing")


def test_a_folder_yields_its_readable_images_and_names_the_rest(scenes, tmp_path):
    (tmp_path / "día 1").mkdir()
    picture = scenes.target / "0001.png"
    shutil.copy(picture, tmp_path / "día 1" / "A.PNG")
    Image.open(picture).save(tmp_path / "whole.jpg")
    for name, whole in (("cut.png", picture), ("cut.jpg", tmp_path / "whole.jpg")):
        (tmp_path / name).write_bytes(whole.read_bytes()[:1000])
    for stray in (".DS_Store", "._A.png", "notes.txt"):
        (tmp_path / stray).write_text("x")
    data = read_image_folder(tmp_path)
    assert [record.path.name for record in data.records] == ["A.PNG", "whole.jpg"]
    assert [problem.split("/")[-1][:7] for problem in data.problems] == ["cut.jpg", "cut.png"]


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_sizes_are_those_that_mmdets_loader_sees(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.new("RGB", (40, 24)).save(tmp_path / f"a.{suffix}", exif=exif)
    [record] = read_image_folder(tmp_path).records
    assert (record.height, record.width) == mmcv.imread(record.path).shape[:2]


def test_classes_are_kept_merged_and_ordered_by_name(scenes):
    def labels(*classes):
        dataset = LabelledImages(str(scenes.source), ClassMap.parse(classes).groups)
        infos = map(dataset.get_data_info, range(len(dataset)))
        return [box["bbox_label"] for info in infos for box in info["instances"]]

    ids = [box["category_id"] for box in json.loads(scenes.source.read_text())["annotations"]]
    assert labels("tree", "car") == [2 - category for category in ids]
    assert labels("plant = tree, bush") == [0] * ids.count(2)
    assert labels("thing=car,tree") == [0] * len(ids)


@pytest.mark.parametrize("classes", [["a=car", "b=car"], ["car", "car=bus"], ["a="], ["=car"]])
def test_ambiguous_classes_are_refused(classes):
    with pytest.raises(UserError):
        ClassMap.parse(classes)
