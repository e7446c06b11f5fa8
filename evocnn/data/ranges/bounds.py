"""Deriving the values that a model accepts from the range of its training data."""

from math import prod

import numpy as np

from evocnn.data.info import DatasetInfo, ValueRange
from evocnn.data.ranges.check import InputBounds
from evocnn.data.ranges.outliers import HEAVY_TAIL_RATIO, NODATA_VALUES

FULL_SCALES = (1, 255, 1023, 4095, 16383, 65535)
"""The maxima of unit floats and of the common bit depths."""

MAX_OUTSIDE_FRACTION, MIN_OUTSIDE_COUNT, MAX_EXCESS = 0.02, 3, 10

MIN_DEPTH_CONTRAST_RATIO, MIN_UNIT_CONTRAST_RATIO = 0.4, 0.05
"""Two bits fewer divide the contrast by 4, and another unit divides it by 100 or more."""

HEAVY_TAIL_MARGIN = 10
"""New samples of heavy-tailed data exceed its range by far more than others do."""

MAX_CONTRAST_RATIO = 2.5
"""Of a batch to `ValueRange.high_contrast`, and of `ValueRange.min_contrast` to one sample."""

MIN_16_BIT_PEAK = 2**14
"""Data in 16-bit files that stays below this has a lower bit depth."""

MAX_NORMALIZED_VALUE = 6
MIN_DECIBELS, MAX_DECIBELS = -120, 15
"""The spectrogram of a waveform from -1 to 1 lies between these."""

_NO_LIMIT = float(np.finfo(np.float32).max)


def get_value_range(info: DatasetInfo) -> ValueRange:
    """Estimate the range from the mean and standard deviation if the model does not store it."""
    if info.value_range:
        return info.value_range
    mean, std = np.array([info.mean, info.std])
    is_unsigned = info.dtype.startswith("uint")
    is_positive = is_unsigned or (info.layout.kind == "image" and (mean > std).all())
    limits = 0 if is_positive else -np.inf, np.iinfo(info.dtype).max if is_unsigned else np.inf
    minima, maxima = np.clip([mean - 4 * std, mean + 4 * std], *limits).tolist()
    return ValueRange(tuple(minima), tuple(maxima), 2 * float(std.max()), 0.0)


def has_raw_values(info: DatasetInfo) -> bool:
    """Return whether the training data consists of integers, or of pixels on their scale."""
    is_pixels = info.layout.kind == "image" and max(get_value_range(info).maxima) > 255 / 8
    return is_pixels or info.dtype.startswith(("int", "uint"))


def compute_input_bounds(info: DatasetInfo) -> InputBounds:
    """The bounds are wide enough for any input at the training data's unit and bit depth."""
    value_range, channel_count = get_value_range(info), len(info.mean)
    low, high, contrast = min(value_range.minima), max(value_range.maxima), value_range.contrast
    if info.layout.spectrogram:
        lower, upper = (MIN_DECIBELS,), _round_values(max(high + 20, MAX_DECIBELS))
        min_peak = MAX_DECIBELS if high > 3 * MAX_DECIBELS else -_NO_LIMIT
        return InputBounds(lower, upper, 0, 0, (), True, 0, 0, 0, _NO_LIMIT, min_peak, False)

    is_integer, is_image = info.dtype.startswith(("int", "uint")), info.layout.kind == "image"
    is_8_bit, is_deep = info.dtype == "uint8", high > 1.5 * 255 and (is_integer or is_image)
    # A constant channel has no range of its own.
    channel_ranges = [
        (low, high) if is_8_bit or minimum == maximum else (minimum, maximum)
        for minimum, maximum in zip(value_range.minima, value_range.maxima, strict=True)
    ]
    lower, upper = zip(*(_widen_range(*pair, info) for pair in channel_ranges), strict=True)
    value_count = prod(info.layout.shape[:2]) * channel_count
    contrast_ratio = MIN_DEPTH_CONTRAST_RATIO if is_deep else MIN_UNIT_CONTRAST_RATIO
    min_batch_contrast = min(contrast_ratio * contrast, value_range.low_contrast / 2)
    # A new sample may extend the lower tail of the training data by that tail's length.
    tail_end = value_range.min_contrast**2 / (value_range.low_contrast or 1)
    min_contrast = min(min_batch_contrast, tail_end / MAX_CONTRAST_RATIO)
    max_contrast = MAX_CONTRAST_RATIO * (value_range.high_contrast or _NO_LIMIT)
    if is_8_bit:  # Dark images are accepted, but not a batch of masks of 0 and 1.
        min_contrast, min_batch_contrast = 0, min(min_batch_contrast, 1.5)
    min_scaled_peak = min(contrast / 10, MAX_NORMALIZED_VALUE) if has_raw_values(info) else 0
    bounds = InputBounds(
        lower=_round_values(*lower),
        upper=_round_values(*upper),
        max_outside_count=max(round(MAX_OUTSIDE_FRACTION * value_count), MIN_OUTSIDE_COUNT),
        max_excess=MAX_EXCESS,
        nodata_values=NODATA_VALUES,
        accepts_uint8=not is_deep or contrast < 128,
        min_scaled_peak=_round_values(min_scaled_peak)[0],
        min_contrast=_round_values(min_contrast)[0],
        min_batch_contrast=_round_values(min_batch_contrast)[0],
        max_batch_contrast=_NO_LIMIT if is_8_bit else _round_values(max_contrast)[0],
        min_batch_peak=0 if is_8_bit else _round_values(low)[0],
        is_signed=high < 0.9 * contrast,
    )
    if info.value_range:
        return bounds
    # An estimate misses the tails of sparse data, and includes the variance between samples.
    return bounds._replace(
        max_outside_count=value_count // 4,
        max_excess=1000 * MAX_EXCESS,
        is_signed=False,
        min_batch_peak=min(info.mean) - contrast if is_deep else -_NO_LIMIT,
    )


def _widen_range(low: float, high: float, info: DatasetInfo) -> tuple[float, float]:
    has_bit_depth = info.layout.kind == "image" or info.dtype.startswith("uint")
    if low >= 0 and high > 0 and has_bit_depth:
        full_scale = next((scale for scale in FULL_SCALES if scale / 8 < high <= scale), 0)
        upper = max(full_scale, high * (1.5 if high > 255 else 2))
        lower = -upper / 10
    else:
        span = max(high, 0) - min(low, 0) or 1
        if info.value_range and high - low > HEAVY_TAIL_RATIO * info.value_range.contrast:
            span *= HEAVY_TAIL_MARGIN
        lower, upper = min(low, 0) - span, max(high, 0) + span
    if info.from_files and info.dtype == "uint8":
        return lower, max(upper, 255)
    # A header of 16 bits often describes the container, and not the data.
    if (dicom_range := info.layout.dicom_range) and dicom_range[1] - dicom_range[0] < 65535:
        return lower if low >= 0 else min(lower, dicom_range[0]), max(upper, dicom_range[1])
    return lower, upper


def _round_values(*values: float) -> tuple[float, ...]:
    """An exported module contains them as literals."""
    return tuple(float(f"{value:.6g}") for value in values)
