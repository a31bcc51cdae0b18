import shutil

import pytest
from PIL import Image

from mmuda.datasets.benchmarks import KITTI, Cityscapes, CityscapesImages, SIM10k
from mmuda.datasets.records import Box
from mmuda.errors import UserError


def read_cityscapes(root):
    return Cityscapes(data_root=str(root), lazy_init=True).read_labels(root, "val")


def test_cityscapes_boxes_are_tight_and_groups_are_crowds(benchmarks):
    full, empty = read_cityscapes(benchmarks / "cityscapes").records
    assert (full.width, full.height, empty.boxes, len(full.boxes)) == (128, 64, (), 9)
    assert {box for box in full.boxes if box.name in ("person", "car")} == {
        Box("person", (0, 4, 12, 30)),
        Box("car", (32, 4, 44, 41)),
        Box("car", (100, 50, 128, 64), crowd=True),
    }


def test_boxes_are_cached_outside_the_data_until_a_mask_changes(benchmarks, monkeypatch):
    root, files = benchmarks / "cityscapes", sorted(benchmarks.rglob("*"))
    first = read_cityscapes(root)
    with monkeypatch.context() as patch:
        patch.setattr("mmuda.datasets.benchmarks.find_objects", None)
        assert read_cityscapes(root) == first
    assert sorted(benchmarks.rglob("*")) == files
    Image.new("I;16", (128, 64)).save(min(root.glob("gtFine/val/*/*")))
    assert not read_cityscapes(root).records[0].boxes


def test_fog_levels_are_explicit_and_a_target_needs_no_labels(benchmarks):
    root = str(benchmarks / "cityscapes")
    dense = Cityscapes(data_root=root, fog=[0.02], test_mode=True)
    assert dense.get_data_info(0)["img_path"].endswith(
        "lindau_000000_000019_leftImg8bit_foggy_beta_0.02.png"
    )
    assert (len(dense), dense.origin.endswith("fog [0.02]")) == (2, True)
    shutil.rmtree(benchmarks / "cityscapes/gtFine")
    assert len(CityscapesImages(data_root=root, fog=[0.005, 0.01, 0.02])) == 6
    with pytest.raises(UserError, match="give a list of levels"):
        CityscapesImages(data_root=root, fog=[0.2])


def test_sim10k_keeps_cars_and_its_split_follows_its_seed(benchmarks):
    first, again, other = (
        SIM10k(0.8, seed, data_root=str(benchmarks / "sim10k")).read().records for seed in (0, 0, 1)
    )
    assert len(first) == 8
    assert first == again != other
    assert first[0].boxes == (Box("car", (10, 12, 50.5, 40)),)


@pytest.mark.parametrize(("van_is_car", "lefts"), [(False, [2]), (True, [2, 30])])
def test_kitti_vans_are_a_choice_and_dont_care_is_ignored(benchmarks, van_is_car, lefts):
    dataset = KITTI(van_is_car, data_root=str(benchmarks / "kitti"), classes=["car"])
    assert [(box["bbox"], box["ignore_flag"]) for box in dataset.get_data_info(0)["instances"]] == [
        ([left, 10.5, left + 25.25, 40], left == 90) for left in (*lefts, 90)
    ]


def test_a_malformed_kitti_line_is_named(benchmarks):
    (benchmarks / "kitti/training/label_2/000001.txt").write_text("\nCar 0 0 0 1 2\n")
    with pytest.raises(UserError, match=r"000001.txt, line 2"):
        KITTI(False, data_root=str(benchmarks / "kitti"))


@pytest.mark.parametrize(
    ("dataset", "options", "root", "expected", "found"),
    [
        (
            Cityscapes,
            {},
            ".",
            "leftImg8bit/train/*/*_leftImg8bit.png",
            "cityscapes/, kitti/, sim10k/",
        ),
        (CityscapesImages, {"fog": [0.02]}, "kitti", "foggy_beta_0.02.png", "holds training/"),
        (SIM10k, {}, "sim10k/VOC2012", "VOC2012/JPEGImages/*.jpg", "Annotations/, ImageSets/"),
        (KITTI, {"van_is_car": False}, "absent", "training/image_2/*.png", "does not exist"),
    ],
)
def test_a_wrong_root_names_the_expected_layout_and_what_was_found(
    benchmarks, dataset, options, root, expected, found
):
    with pytest.raises(UserError) as error:
        dataset(data_root=str(benchmarks / root), **options)
    assert expected in str(error.value)
    assert found in str(error.value)
