"""Detecting nodata values and extreme outliers, which would dominate every batch statistic.

Either lies beyond a gap in the values. A heavy tail has no such gap, and spikes that belong to the
data occur in many samples of a class.
"""

from collections.abc import Callable
from itertools import product

import numpy as np

from evocnn.errors import InputError

NODATA_VALUES = (
    *(sign * value for value in (999, 9999, 99999, 999999, 999.9, 9999.9) for sign in (-1, 1)),
    *(-32768, -32767, 32767, 65534, 65535, -(2**31), 2**31, 2**32),
)
"""Conventional fill values. Larger ones, such as 1e20, are outliers by their magnitude alone."""

SATURATION_VALUES = (32767, 65535)
MAX_SATURATION_RMS = 0.75
"""Of their excess over the whole dataset, in units of its range. Above 1, accuracy suffers."""

MIN_OUTLIER_MAGNITUDE = 99
MAX_NODATA_GAP, MAX_CONSTANT_GAP, MAX_OUTLIER_GAP, MAX_GAP = 2, 20, 100, 1e5
"""In units of the range below the gap: for a conventional fill value; for one beyond a heavy tail,
a constant border or a repeated negative constant; for a rare value; and for all others."""

HEAVY_TAIL_RATIO = 10
MIN_BORDER_FRACTION = 0.03
"""A constant that covers less of a sample may be a spike."""

MIN_TYPICAL_FRACTION, MIN_TYPICAL_COUNT = 0.25, 3
"""Values are typical of a class if this many of its samples contain them."""

EXTREMES_DTYPE = np.dtype([("values", "f4", 4), ("fractions", "f4", 2), ("corners", "?", 2)])
"""A channel's two lowest and two highest distinct values, in ascending order. For its minimum and
its maximum: the fraction of the channel that equals it, and whether a corner does."""


def compute_extremes(x: np.ndarray) -> np.ndarray:
    """Return `EXTREMES_DTYPE` records of NHWC samples, shaped (samples, channels)."""
    planes = np.ascontiguousarray(np.moveaxis(x, -1, 1)).reshape(len(x), x.shape[-1], -1)
    extremes = np.zeros(planes.shape[:2], EXTREMES_DTYPE)
    low, high = planes.min(axis=2, keepdims=True), planes.max(axis=2, keepdims=True)
    second_low, second_high = low, high
    if x.itemsize > 1:  # No 8-bit value is an outlier.
        is_low, is_high = planes == low, planes == high
        second_low = np.where(is_low, high, planes).min(axis=2, keepdims=True)
        second_high = np.where(is_high, low, planes).max(axis=2, keepdims=True)
        extremes["fractions"] = np.stack([is_low.mean(axis=2), is_high.mean(axis=2)], axis=2)
        corners = x[:, [0, 0, -1, -1], [0, -1, 0, -1]]
        extremes["corners"] = np.dstack(
            [corners.min(axis=1) == low[..., 0], corners.max(axis=1) == high[..., 0]]
        )
    extremes["values"] = np.concatenate([low, second_low, second_high, high], axis=2)
    return extremes


def check_no_outliers(
    extremes: np.ndarray, get_name: Callable[[int], str], y: np.ndarray | None = None
) -> None:
    """Without the class indices `y`, values are not refused for being rare."""
    for channel, sign in product(range(extremes.shape[1]), (-1, 1)):
        values = sign * extremes["values"][:, channel, ::sign].astype(np.float64)
        fractions, corners = (
            extremes[key][:, channel, int(sign > 0)] for key in ("fractions", "corners")
        )
        if (limit := _find_upper_gap(values, fractions, corners, sign, y)) is None:
            continue
        indices = np.flatnonzero(values[:, 3] > limit)
        location = f" in channel {channel}" * (extremes.shape[1] > 1)
        others = f" {len(indices):,} samples contain such values." * (len(indices) > 1)
        raise InputError(
            f"Sample {get_name(int(indices[0]))} contains {sign * values[indices[0], 3]:g}"
            f"{location}, while the dataset's ordinary values are "
            f"{'at most' if sign > 0 else 'at least'} {sign * limit:.6g}.{others} "
            "A nodata value or an outlier this distant prevents training. Replace such values, "
            "for example with the mean of the valid ones, or remove those samples. If they "
            "are measurements, compress the range with numpy.arcsinh."
        )


def _find_upper_gap(
    values: np.ndarray, fractions: np.ndarray, corners: np.ndarray, sign: int, y: np.ndarray | None
) -> float | None:
    """Return the highest ordinary value, if outliers lie above it. `sign` restores the values."""
    base = min(values[:, 1].min(), np.quantile(values[:, 0], 0.25, method="lower"))
    typical_peak = np.quantile(values[:, 2], 0.5, method="lower")
    peaks = np.unique(values[:, 2:])
    peaks = peaks[(peaks >= typical_peak) & (peaks > base)]
    gaps = np.diff(peaks) / (peaks[:-1] - base)
    for index in np.flatnonzero(gaps > MAX_NODATA_GAP):
        limit, value = peaks[index], sign * peaks[index + 1]
        has_outlier, is_large = values[:, 3] > limit, abs(value) >= MIN_OUTLIER_MAGNITUDE
        has_heavy_tail = limit - base > HEAVY_TAIL_RATIO * (typical_peak - base)
        is_rare = y is not None and not (has_heavy_tail or _is_typical(has_outlier, y))
        is_constant = index + 2 == len(peaks) and has_outlier.sum() > 1
        # A constant that covers most of a sample is the background of sparse data.
        is_border = (
            is_constant
            and (is_large or value <= 0)
            and MIN_BORDER_FRACTION <= np.median(fractions[has_outlier]) < 0.5
            and corners[has_outlier].mean() > 0.5
        )
        rms = gaps[index] * np.sqrt(np.mean(fractions * has_outlier))
        is_saturated = (
            value in SATURATION_VALUES
            and not is_border
            and (y is None or rms <= MAX_SATURATION_RMS or _is_class_feature(has_outlier, y))
        )
        if np.float32(value) in np.array(NODATA_VALUES, np.float32) and not is_saturated:
            max_gap: float = MAX_CONSTANT_GAP if has_heavy_tail else MAX_NODATA_GAP
        elif is_border or (is_constant and is_large and value < 0):
            max_gap = MAX_CONSTANT_GAP
        elif is_rare:
            max_gap = MAX_OUTLIER_GAP
        else:  # The values below the gap may be rounding errors around zero.
            max_gap = MAX_GAP if is_large else np.inf
        if gaps[index] > max_gap:
            return float(limit)
    return None


def _is_class_feature(mask: np.ndarray, y: np.ndarray) -> bool:
    """Return whether most samples of one class are in `mask`, and none of another."""
    fractions = np.bincount(y, mask) / np.bincount(y)
    return bool(fractions.max() > 0.5 and fractions.min() == 0)


def _is_typical(mask: np.ndarray, y: np.ndarray) -> bool:
    min_counts = np.maximum(MIN_TYPICAL_FRACTION * np.bincount(y), MIN_TYPICAL_COUNT)
    return bool((np.bincount(y, mask) >= min_counts).any())
