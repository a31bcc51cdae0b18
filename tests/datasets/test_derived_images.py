"""Masks, previews and thumbnails in a folder of images."""

import cv2
import numpy as np
import pytest

from mmuda.apis import inspect
from mmuda.datasets.images.folder import read_image_folder


def photo(seed):
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return cv2.resize(coarse, (160, 120))


def mask(seed, colour=255):
    blank = np.zeros((120, 160, np.size(colour)), np.uint8)
    return cv2.circle(blank, (50 + 9 * seed, 60), 30, colour, -1)


def colour_mask(seed):
    return mask(seed, (0, 0, 128))


def thumbnail(seed):
    return cv2.resize(photo(seed), (40, 30))


def drawn_on(seed):
    return cv2.rectangle(photo(seed), (20, 20), (70, 80), (0, 255, 0))


def other_photo(seed):
    return photo(seed + 100)


def write(folder, pattern, draw):
    paths = [folder / pattern.format(seed) for seed in range(3)]
    for seed, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), draw(seed))
    return paths


@pytest.mark.parametrize(
    ("originals", "pattern", "draw"),
    [
        ("{}.jpg", "masks/{}.png", mask),
        ("{}.jpg", "Masks/{}.jpg", mask),
        ("images/train/{}.jpg", "labels/train/{}.png", mask),
        ("JPEGImages/{}.jpg", "SegmentationClass/{}.png", colour_mask),
        ("left/a{}_leftImg8bit.png", "gtFine/a{}_gtFine_color.png", colour_mask),
        ("segmentation/images/{}.jpg", "segmentation/ground_truth/{}.png", mask),
        ("with_mask/{}.jpg", "with_mask/masks/{}.png", mask),
        ("x{}.jpg", "x{}_mask.png", mask),
        ("x{}.jpg", "x{}.jpg.mask.png", mask),
        ("img_{}.jpg", "mask_{}.png", mask),
        ("x{}.jpg", "x{}-thumb-256.jpg", thumbnail),
        ("{}.jpg", "thumbnails/small/{}.jpg.png", thumbnail),
        ("{}.jpg", "previews/{}.jpg", drawn_on),
        ("{}.jpg", "vis/{}.png", drawn_on),
        ("rgb/{}.jpg", "depth/{}.png", other_photo),
    ],
)
def test_derived_images_are_passed_over_and_reported(tmp_path, originals, pattern, draw):
    expected, derived = write(tmp_path, originals, photo), write(tmp_path, pattern, draw)
    assert [record.path for record in read_image_folder(tmp_path).records] == expected
    [note] = inspect(tmp_path)["notes"]
    assert "passed over 3 masks" in note
    assert str(derived[0].parent) in note


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("faces/{}.jpg", "masks/{}.jpg"),
        ("without_mask/{}.jpg", "with_mask/{}.jpg"),
        ("person{}.jpg", "person{}_mask.jpg"),
        ("bottles/{}.jpg", "labels/{}.jpg"),
        ("ir/{}.jpg", "vis/{}.jpg"),
        ("surface/{}.jpg", "depth_10m/{}.jpg"),
        ("a{}.jpg", "thumbnails/b{}.jpg"),
    ],
)
def test_real_images_are_kept_whatever_they_are_called(tmp_path, first, second):
    expected = {*write(tmp_path, first, photo), *write(tmp_path, second, other_photo)}
    data = read_image_folder(tmp_path)
    assert ({record.path for record in data.records}, data.notes) == (expected, [])


def test_a_folder_of_nothing_else_is_read(tmp_path):
    write(tmp_path, "masks/{}.png", mask)
    for folder in (tmp_path, tmp_path / "masks"):
        assert len(read_image_folder(folder).records) == 3
