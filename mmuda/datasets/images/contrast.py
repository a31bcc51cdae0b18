"""Map 16-bit, 32-bit and float samples to 8 bits. Arrays are (height, width, 1 or 3)."""

import cv2
import numpy as np

_SENSOR_BITS = (8, 10, 12, 14, 16)
_SAMPLED_PIXELS = 30_000
_FEWEST_LEVELS = 16  # With fewer, values can fit 8 bits by chance.
_BULK_PERCENTILES = (0.5, 99.5)
# How far the window reaches beyond the bulk for rare values, as a share of the bulk's width.
_MARGIN = 0.25
# The window widens towards the extremes until the noise is this share of it.
_NOISE_SHARE = 1 / 16


def stretched(values: np.ndarray) -> np.ndarray:
    """`by_bit_depth` for a picture that fills its range. Any other is stretched over 0 to 255."""
    if values.dtype == np.uint16 and not (values % 257).any():  # 8-bit values, widened
        return (values >> 8).astype(np.uint8)
    values = values.astype(np.result_type(values, np.float32))
    known = np.isfinite(values)
    if not known.any():
        return np.zeros(values.shape, np.uint8)
    distinct = len(np.unique(_sample(values, known)))
    if _FEWEST_LEVELS <= distinct <= 256:
        levels = by_bit_depth(values)
        if len(np.unique(_sample(levels, known))) == distinct:  # 8 bits hold all its detail.
            return levels
    low, high = _window(values, known)
    values = np.nan_to_num(values, nan=low, posinf=high, neginf=low)
    white = 1 if high <= 1 else _full_range(high) - 1
    if high == low or (low >= 0 and high - low >= white / 2):
        return by_bit_depth(values.clip(0, white))
    return ((values.clip(low, high) - low) / (high - low) * 255 + 0.5).astype(np.uint8)


def by_bit_depth(values: np.ndarray) -> np.ndarray:
    """Files don't say how many bits the sensor had, so take the fewest that hold the values."""
    if values.dtype.kind == "f":
        values = np.nan_to_num(values, posinf=0, neginf=0).clip(0)
        if values.max() <= 1:
            values = values * 255 + 0.5
    scale = 256 / _full_range(float(values.max()))
    return (values * np.float32(scale)).clip(0, 255).astype(np.uint8)


def _full_range(top: float) -> float:
    return next((1 << bits for bits in _SENSOR_BITS if top < 1 << bits), top + 1)


def _window(values: np.ndarray, known: np.ndarray) -> tuple[float, float]:
    """The values that become black and white.

    The minimum and maximum would let one hot pixel flatten the scene. Percentiles alone would
    clip a small object on a flat ground, and amplify the ground's noise to the full range.
    """
    present = values[known]
    present = present[:: len(present) // _SAMPLED_PIXELS + 1]
    # The filter works in float32, so 32-bit integers and doubles lose their offset first.
    centre = float(np.quantile(present, 0.5, method="lower"))
    offset = centre if values.dtype == np.float64 and 0 < centre < 1e30 else 0
    raw = (np.where(known, values, centre) - offset).clip(-1e30, 1e30).astype(np.float32)
    smooth = cv2.medianBlur(raw, 3).reshape(raw.shape)  # without hot and dead pixels
    lowest, highest = smooth.min(), smooth.max()
    sample = _sample(smooth, known)
    # No-data borders and saturated regions have the extreme values, so leave those out if we can.
    for bulk in ((sample > lowest) & (sample < highest), sample > lowest):
        low, high = np.percentile(sample[bulk], _BULK_PERCENTILES) if bulk.any() else (0, 0)
        if low < high:
            margin = _MARGIN * (high - low)
            noise = np.percentile(np.abs(_sample(raw, known) - sample)[bulk], 75)
            spare = noise / _NOISE_SHARE - (high - low)
            low = min(max(low - margin, lowest), max(low - spare, raw.min()))
            high = max(min(high + margin, highest), min(high + spare, raw.max()))
            break
    else:  # A drawing in flat tones.
        low, high = (lowest, highest) if lowest < highest else (raw.min(), raw.max())
    return offset + float(low), offset + float(high)


def _sample(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    step = int((values.shape[0] * values.shape[1] / _SAMPLED_PIXELS) ** 0.5) + 1
    return values[::step, ::step][known[::step, ::step]]
