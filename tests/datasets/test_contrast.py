"""How 16-bit and float images become 8-bit ones."""

import cv2
import numpy as np
import pytest
import tifffile

from mmuda.datasets.pixels import read_pixels

OBJECT, GROUND = np.s_[20:44, 30:66], np.s_[48:, 24:]


@pytest.fixture
def read(tmp_path):
    def written_and_read(values, stretch_contrast=True, **options):
        tifffile.imwrite(tmp_path / "a.tif", values, **options)
        return read_pixels(tmp_path / "a.tif", stretch_contrast=stretch_contrast).astype(int)

    return written_and_read


def scene(low, high, dtype, noise=0.1, where=OBJECT, seed=0):
    shares = np.random.default_rng(seed).uniform(0, noise, (64, 96))
    shares[where] += 1 - noise
    return (low + (high - low) * shares).astype(dtype)


def contrast(pixels, where=OBJECT):
    return np.median(pixels[where]) - np.median(pixels[GROUND])


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (7000, 7400, np.uint16),
        (29_000, 31_000, np.uint16),
        (2000, 3000, np.uint16),
        (-2000, -1500, np.int16),
        (2_000_000_000, 2_000_000_400, np.uint32),
        (290, 305, np.float32),
        (20, 37, np.float32),
        (-15, 5, np.float32),
        (0.01, 0.02, np.float32),
        (1e-9, 2e-9, np.float64),
    ],
)
def test_a_narrow_range_is_stretched(read, low, high, dtype, noise):
    assert contrast(read(scene(low, high, dtype, noise))) > 200


@pytest.mark.parametrize("noise", [0, 0.1])
def test_hot_and_dead_pixels_change_nothing_else(read, noise):
    clean = scene(7000, 7400, np.uint16, noise)
    damaged = clean.copy()
    damaged[3::20, 3::20], damaged[10:12, 10:12], damaged[:, 80] = 65535, 16383, 0
    assert np.abs(read(damaged) - read(clean))[damaged == clean].max() <= 8


@pytest.mark.parametrize(
    ("dtype", "no_data"),
    [
        *((np.uint16, value) for value in (0, 65535)),
        (np.int16, -32768),
        *((np.float32, value) for value in (np.nan, np.inf, -np.inf, -9999, -3.4e38, 3.4e38)),
        (np.float64, -1.7e308),
    ],
)
def test_no_data_borders_leave_the_contrast(read, dtype, no_data):
    values = scene(7000, 7400, dtype)
    values[:, :20] = no_data
    assert contrast(read(values)) > 160


def test_gdals_no_data_value_is_black(read):
    values = scene(7000, 7400, np.uint16)
    values[:, :20] = 65535
    pixels = read(values, extratags=[("GDAL_NODATA", "s", 0, "65535", True)])
    assert contrast(pixels) > 200
    assert not pixels[:, :20].any()


def test_a_small_very_hot_region_leaves_the_contrast(read):
    values = scene(7000, 7400, np.uint16)
    values[2:7, 2:7] = np.random.default_rng(0).integers(30_000, 40_000, (5, 5))
    assert contrast(read(values)) > 160


@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.parametrize("side", [1, 2, 4])
def test_a_small_object_stands_out_from_a_ground_that_stays_flat(read, side, noise):
    where = np.s_[30 : 30 + side, 40 : 40 + side]
    pixels = read(scene(7000, 7400, np.uint16, noise, where))
    assert contrast(pixels, where) > 200
    assert pixels[GROUND].std() < 15


@pytest.mark.parametrize("seed", range(4))
def test_pictures_that_fill_their_range_or_fit_8_bits_equal_their_8_bit_form(read, seed):
    rng = np.random.default_rng(seed)
    picture = cv2.resize(rng.integers(0, 256, (6, 8, 3), np.uint8), (96, 64))
    fine_detail = rng.integers(0, 256, picture.shape, np.uint16)
    assert (read(picture * np.uint16(256) + fine_detail)[..., ::-1] == picture).all()
    foggy = picture // 4 + 150
    for values in (foggy * np.uint16(257), foggy * np.uint16(16), foggy / np.float32(255)):
        assert (read(values, photometric="rgb")[..., ::-1] == foggy).all()


@pytest.mark.parametrize("value", [0, 300.5, -3, np.nan])
def test_a_blank_frame_stays_blank(read, value):
    assert np.ptp(read(np.full((8, 8), value, np.float32))) == 0


def test_without_stretching_the_bit_depth_alone_decides(read):
    values = scene(7000, 7400, np.uint16)
    assert (read(values, stretch_contrast=False)[..., 0] == values >> 6).all()  # 14 bits
