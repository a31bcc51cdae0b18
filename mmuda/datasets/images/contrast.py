"""Map 16-bit, 32-bit and float samples to 8 bits. Arrays are (height, width, 1 or 3)."""

import cv2
import numpy as np

_SENSOR_BITS = (8, 10, 12, 14, 16)
_SAMPLED_PIXELS = 30_000
_MIN_LEVELS = 16  # Fewer distinct values than this can fit 8 bits by chance.
_BULK_PERCENTILES = (0.5, 99.5)  # The "bulk" of the values lies between these.
# The window extends beyond the bulk by up to this fraction of its width, to include rare values.
_MARGIN = 0.25
# A noisy image gets a wider window, so that its noise spans at most this fraction of it.
_MAX_NOISE = 1 / 16


def stretch(values: np.ndarray) -> np.ndarray:
    """Stretch a narrow range of values over 0 to 255. Scale other images by their bit depth."""
    if values.dtype == np.uint16 and not (values % 257).any():  # an 8-bit image saved in 16 bits
        return (values >> 8).astype(np.uint8)
    values = values.astype(np.result_type(values, np.float32))
    finite = np.isfinite(values)
    if not finite.any():
        return np.zeros(values.shape, np.uint8)
    distinct = len(np.unique(_sample(values, finite)))
    if _MIN_LEVELS <= distinct <= 256:
        scaled = scale_by_bit_depth(values)
        if len(np.unique(_sample(scaled, finite))) == distinct:  # No detail was lost.
            return scaled
    low, high = _window(values, finite)
    values = np.nan_to_num(values, nan=low, posinf=high, neginf=low)
    white = 1 if high <= 1 else _full_range(high) - 1
    if high == low or (low >= 0 and high - low >= white / 2):
        return scale_by_bit_depth(values.clip(0, white))
    return np.asarray((values.clip(low, high) - low) / (high - low) * 255 + 0.5, np.uint8)


def scale_by_bit_depth(values: np.ndarray) -> np.ndarray:
    """Files don't record the sensor's bit depth, so assume the smallest that holds the values."""
    if values.dtype.kind == "f":
        values = np.nan_to_num(values, posinf=0, neginf=0).clip(0)
        if values.max() <= 1:
            values = values * 255 + 0.5
    scale = 256 / _full_range(float(values.max()))
    return np.asarray((values * np.float32(scale)).clip(0, 255), np.uint8)


def _full_range(top: float) -> float:
    return next((1 << bits for bits in _SENSOR_BITS if top < 1 << bits), top + 1)


def _window(values: np.ndarray, finite: np.ndarray) -> tuple[float, float]:
    """Return the two values that become black and white.

    The minimum and maximum would let one hot pixel flatten the scene. Percentiles alone would
    clip a small object on a flat background, and amplify the background's noise to the full range.
    """
    present = values[finite]
    present = present[:: len(present) // _SAMPLED_PIXELS + 1]
    # The median filter needs float32, so subtract the offset of float64 values to keep precision.
    centre = float(np.quantile(present, 0.5, method="lower"))
    offset = centre if values.dtype == np.float64 and 0 < centre < 1e30 else 0
    raw = (np.where(finite, values, centre) - offset).clip(-1e30, 1e30).astype(np.float32)
    smooth = cv2.medianBlur(raw, 3).reshape(raw.shape)  # This removes hot and dead pixels.
    lowest, highest = smooth.min(), smooth.max()
    sample = _sample(smooth, finite)
    # No-data borders and saturated regions have the extreme values, so try to exclude both.
    for bulk in ((sample > lowest) & (sample < highest), sample > lowest):
        low, high = np.percentile(sample[bulk], _BULK_PERCENTILES) if bulk.any() else (0, 0)
        if low < high:
            margin = _MARGIN * (high - low)
            noise = np.percentile(np.abs(_sample(raw, finite) - sample)[bulk], 75)
            widening = noise / _MAX_NOISE - (high - low)
            low = min(max(low - margin, lowest), max(low - widening, raw.min()))
            high = max(min(high + margin, highest), min(high + widening, raw.max()))
            break
    else:  # The image has only a few distinct values, as a drawing does.
        low, high = (lowest, highest) if lowest < highest else (raw.min(), raw.max())
    return offset + float(low), offset + float(high)


def _sample(values: np.ndarray, finite: np.ndarray) -> np.ndarray:
    step = int((values.shape[0] * values.shape[1] / _SAMPLED_PIXELS) ** 0.5) + 1
    return np.asarray(values[::step, ::step][finite[::step, ::step]])
