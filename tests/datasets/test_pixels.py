import shutil
import struct
import zlib

import cv2
import mmcv
import numpy as np
import pytest
import tifffile
from mmengine.dataset import Compose
from PIL import Image, ImageOps

from mmuda.datasets.cache import caching_datasets
from mmuda.datasets.images import folder as images
from mmuda.datasets.images import headers
from mmuda.datasets.images.folder import read_image_folder
from mmuda.datasets.images.headers import UnreadableImage
from mmuda.datasets.images.overlap import find_overlap
from mmuda.datasets.mmdet_datasets import ImageFolder
from mmuda.datasets.pixels import is_misread_by_mmdet, read_pixels
from mmuda.errors import UserError

RGB = cv2.resize(np.random.default_rng(0).integers(0, 256, (3, 5, 3), np.uint8), (40, 24))
LOAD = [dict(type="LoadImageFromFile")]


def seen_in_training(folder):
    dataset = ImageFolder(str(folder), LOAD)
    info, pixels = dataset.get_data_info(0), dataset[0]["img"]
    assert pixels.shape == (info["height"], info["width"], 3)
    assert pixels.dtype == np.uint8
    return pixels[..., ::-1].astype(int)


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF"])
def test_every_orientation_is_made_upright_whatever_the_suffix(tmp_path, kind):
    for orientation in range(1, 9):
        picture = Image.fromarray(RGB)
        exif = turned(orientation).tobytes()
        picture.save(tmp_path / "a.bmp", kind, exif=exif, lossless=True, quality=100)
        picture = Image.fromarray(RGB)
        picture.info["exif"] = exif
        difference = seen_in_training(tmp_path) - np.asarray(ImageOps.exif_transpose(picture))
        assert np.abs(difference).mean() <= (5 if kind in ("JPEG", "AVIF", "HEIF") else 0)


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        *((mode, "a.png") for mode in ("L", "LA", "RGBA", "P", "1")),
        *((mode, "a.tif") for mode in ("L", "RGBA", "CMYK")),
        ("CMYK", "a.jpg"),
        ("RGBA", "a.webp"),
    ],
)
def test_grey_cmyk_and_alpha_keep_their_colours(tmp_path, mode, name):
    picture = Image.fromarray(RGB).convert(mode)
    if "A" in mode:
        picture.putalpha(100)
    picture.save(tmp_path / name, lossless=True, **({"quality": 100} if "jpg" in name else {}))
    difference = seen_in_training(tmp_path) - np.asarray(picture.convert("RGB"))
    assert np.abs(difference).max() <= (3 if "jpg" in name else 0)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("factor", [4, 16, 257])
@pytest.mark.parametrize("channels", [[0], [2, 1, 0], [2, 1, 0, 0]])
def test_deep_images_look_like_their_eight_bit_selves(tmp_path, name, factor, channels):
    cv2.imwrite(str(tmp_path / name), RGB[..., channels].astype(np.uint16) * factor)
    assert (seen_in_training(tmp_path) == RGB[..., channels[2::-1]]).all()
    stock_agrees = np.abs(mmcv.imread(tmp_path / name) - read_pixels(tmp_path / name).astype(int))
    flagged = is_misread_by_mmdet(tmp_path / name, True)
    assert flagged == (stock_agrees.max() > 1)
    assert flagged or factor == 257


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "bmp", "avif", "heic"])
def test_a_cut_file_is_found_even_where_too_many_are_there_to_decode(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(headers, "_DECODED_FILES", 0)
    Image.fromarray(RGB).save(whole := tmp_path / f"a.{suffix}")
    (tmp_path / f"cut.{suffix}").write_bytes(whole.read_bytes()[:-60])
    (tmp_path / f"longer.{suffix}").write_bytes(whole.read_bytes() + b"a phone's trailer")
    data = read_image_folder(tmp_path)
    assert [record.path.stem for record in data.records] == ["a", "longer"]
    assert data.problems == [f"{tmp_path}/cut.{suffix}: not a readable image"]


def test_damage_that_only_decoding_finds_is_named_and_stops_nothing(tmp_path, monkeypatch, capsys):
    Image.fromarray(RGB).save(tmp_path / "b.png")
    content = (tmp_path / "b.png").read_bytes()
    (tmp_path / "a.png").write_bytes(content[:60] + bytes(200) + content[260:])
    assert len(read_image_folder(tmp_path).records) == 1
    monkeypatch.setattr(headers, "_DECODED_FILES", 0)
    assert (seen_in_training(tmp_path) == RGB).all()
    assert capsys.readouterr().err.count(f"skipped {tmp_path}/a.png") == 1


@pytest.mark.parametrize("side", [12_500, 60_000])
def test_an_image_over_the_limit_is_refused_from_its_header(tmp_path, side):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    content = bytearray((tmp_path / "a.png").read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(UserError, match=r"a.png: over the limit of 150 megapixels"):
        read_image_folder(tmp_path)


def test_videos_are_counted_and_named_with_a_command(tmp_path):
    for name in ("it's 100%.MOV", "b.mp4"):
        (tmp_path / name).touch()
    with pytest.raises(UserError, match=r"(?s)2 videos .*100%\.MOV.*ffmpeg -i .*b_%06d\.jpg"):
        read_image_folder(tmp_path)


def test_a_run_reads_a_folder_once_and_nothing_outlives_it(tmp_path, monkeypatch):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    with caching_datasets(), monkeypatch.context() as patch:
        assert len(ImageFolder(str(tmp_path))) == 1
        patch.setattr(images, "walk_files", None)
        shutil.copy(tmp_path / "a.png", tmp_path / "b.png")
        assert len(ImageFolder(str(tmp_path))) == 1
    assert len(ImageFolder(str(tmp_path))) == 2


def test_overlap_finds_copies_and_resaved_images_and_no_others(scenes, tmp_path):
    trained = sorted(scenes.target.iterdir())
    shutil.copy(trained[3], copy := tmp_path / "copy.png")
    Image.open(trained[5]).resize((320, 320)).save(resaved := tmp_path / "resaved.jpg")
    moved = Image.open(trained[7])
    moved.paste("black", (50, 50, 58, 58))  # A fixed camera's next frame.
    moved.save(tmp_path / "next.png")
    scored = [*tmp_path.iterdir(), *scenes.val.with_suffix("").iterdir()]
    assert find_overlap(scored, trained) == {copy: trained[3], resaved: trained[5]}


@pytest.mark.parametrize("options", [{}, dict(progressive=True), dict(restart_marker_blocks=2)])
def test_a_jpeg_may_lack_its_end_marker_but_none_of_its_data(tmp_path, options):
    noisy = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
    Image.fromarray(noisy).save(path := tmp_path / "a.jpg", **options)
    whole, expected = path.read_bytes(), cv2.imread(str(path))
    for lost in (1, 2):
        path.write_bytes(whole[:-lost])
        assert (read_pixels(path) == expected).all()
    for lost in range(5, len(whole), 53):
        path.write_bytes(whole[:-lost])
        with pytest.raises(UnreadableImage):
            read_pixels(path)


def test_an_mpo_gives_its_first_picture_and_jpe_is_a_jpeg(tmp_path):
    first, second = Image.fromarray(RGB), Image.fromarray(255 - RGB)
    first.save(tmp_path / "a.mpo", save_all=True, append_images=[second], quality=100)
    first.save(tmp_path / "b.JPE", "JPEG", quality=100)
    records = read_image_folder(tmp_path).records
    assert len(records) == 2
    for record in records:
        assert np.abs(read_pixels(record.path)[..., ::-1] - RGB.astype(int)).mean() < 4


BANDS = np.dstack([RGB, 255 - RGB[..., :2]])
GREY = dict(photometric="minisblack")


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (BANDS, dict(GREY, planarconfig="contig")),
        (BANDS * np.uint16(257), dict(GREY, planarconfig="contig", compression="lzw")),
        (BANDS * np.uint16(257), {}),
        (np.moveaxis(BANDS * np.uint16(16), 2, 0), dict(GREY, planarconfig="separate")),
        (BANDS, dict(photometric="rgb", planarconfig="contig", bigtiff=True)),
        (RGB / np.float32(255), dict(photometric="rgb", tile=(16, 16), compression="zstd")),
        (RGB / 255, dict(photometric="rgb", byteorder=">")),
        (RGB.astype(np.float16), dict(photometric="rgb")),
    ],
)
def test_float_and_multi_band_tiffs_give_their_first_three_bands(tmp_path, values, options):
    tifffile.imwrite(path := tmp_path / "a.tif", values, **options)
    assert (seen_in_training(tmp_path) == RGB).all()
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UserError, match=r"a\.tif: not a readable image"):
        read_image_folder(tmp_path)


def test_a_deep_tiff_is_made_upright(tmp_path):
    tag = (0x0112, "H", 1, 6, True)
    tifffile.imwrite(tmp_path / "a.tif", RGB * np.uint16(257), extratags=[tag])
    assert (seen_in_training(tmp_path) == np.rot90(RGB, -1)).all()


def test_links_that_loop_are_passed_over(tmp_path):
    (folder := tmp_path / "images").mkdir()
    for path in (folder / "a.png", tmp_path / "outside.png"):
        Image.fromarray(RGB).save(path)
    for name, target in dict(itself="itself", here=".", up="..", ping="pong", pong="ping").items():
        (folder / name).symlink_to(target)
    assert [record.path for record in read_image_folder(folder).records] == [folder / "a.png"]


@pytest.mark.parametrize(
    "resize",
    [
        dict(type="Resize", scale=(160, 96), keep_ratio=True),
        dict(type="Resize", scale=(160, 96), keep_ratio=True, backend="pillow"),
        dict(type="Resize", scale_factor=0.05),
        dict(type="FixScaleResize", scale=(160, 96), keep_ratio=True),
        dict(type="FixShapeResize", width=160, height=96, keep_ratio=True),
        dict(type="RandomResize", scale=(160, 96), ratio_range=(0.8, 1), keep_ratio=True),
        dict(type="RandomChoiceResize", scales=[(160, 96)], keep_ratio=True),
        dict(type="ResizeShortestEdge", scale=96, max_size=160, keep_ratio=True),
    ],
)
@pytest.mark.parametrize("shape", [(4, 3000, 3), (3000, 4, 3)])
def test_a_thin_strip_keeps_one_pixel(resize, shape):
    resized = Compose([resize])(dict(img=np.full(shape, 200, np.uint8), img_shape=shape[:2]))
    assert resized["img"].max() == 200
    assert min(resized["scale_factor"]) > 0


def test_a_deleted_image_is_passed_over_until_all_are_gone(tmp_path, capsys):
    for name in "ab":
        Image.fromarray(RGB).save(tmp_path / f"{name}.png")
    dataset = ImageFolder(str(tmp_path), LOAD)
    (tmp_path / "a.png").unlink()
    assert {dataset[0]["img_path"] for _ in range(600)} == {str(tmp_path / "b.png")}
    assert capsys.readouterr().err == f"skipped {tmp_path}/a.png: missing\n"
    (tmp_path / "b.png").unlink()
    with pytest.raises(UserError, match=r"The images are gone: .*\.png is missing"):
        dataset[0]
