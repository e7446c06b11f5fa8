"""The range check of a model's inputs.

An exported module contains the source of these definitions. They therefore use only NumPy, and are
formatted alike at line lengths of 88 and 100.
"""

from typing import NamedTuple

import numpy as np


class InputBounds(NamedTuple):
    """The values that can be mapped to those of the training data."""

    lower: tuple[float, ...]  # Per channel, as is `upper`.
    upper: tuple[float, ...]
    max_outside_count: int  # Of the values of one sample.
    max_excess: float  # Of any value, in units of `upper - lower`.
    nodata_values: tuple[float, ...]  # Refused if they are out of bounds.
    accepts_uint8: bool
    min_scaled_peak: float  # Non-integer inputs below it are normalized already.
    min_contrast: float  # For the median of a sample's range.
    min_batch_contrast: float  # The same, for ten or more samples.
    max_batch_contrast: float
    min_batch_peak: float  # For the median of a sample's maximum in a batch.
    is_signed: bool  # Whether a typical sample has negative values.


def find_outlier(x: np.ndarray, bounds: InputBounds) -> tuple[int, str] | None:
    """Return the index of an NHWC sample that is out of bounds, and the cause."""
    lower, upper = np.array([bounds.lower, bounds.upper], np.float32)
    is_outside = ~((lower <= x) & (x <= upper))
    for index in np.flatnonzero(is_outside.any(axis=(1, 2, 3))).tolist():
        values = x[index][is_outside[index]]
        channels = np.nonzero(is_outside[index])[2]
        excess = np.maximum(lower[channels] - values, values - upper[channels])
        is_invalid = ~(excess <= bounds.max_excess * (upper - lower)[channels])
        is_invalid |= np.isin(values, np.array(bounds.nodata_values, np.float32))
        if is_invalid.any() or len(values) > bounds.max_outside_count:
            worst = np.where(is_invalid, np.inf, excess).argmax()
            low, high = lower[channels[worst]], upper[channels[worst]]
            accepted = f"the model accepts {low:.4g} to {high:.4g}"
            return index, f"contains {values[worst]:g}, but {accepted}"
    return None


def find_mismatch(x: np.ndarray, source: np.ndarray, bounds: InputBounds) -> str | None:
    """Return the cause if `x`, the resized NHWC `source`, has another scale."""
    minima, maxima = x.min(axis=(1, 2, 3)), x.max(axis=(1, 2, 3))
    if not (is_varying := minima < maxima).any():
        return None
    if source.dtype == np.uint8 and not bounds.accepts_uint8:
        return "have 8 bits, but the training data has more"
    low, high = float(minima.min()), float(maxima.max())
    if max(-low, high) < bounds.min_scaled_peak and (source % 1).any():
        span = f"between {np.floor(low):g} and {np.ceil(high):g}"
        return f"are {span}, but the model was trained on raw values"
    peaks, span = maxima[is_varying].astype(float), f"range from {low:g} to {high:g}"
    if (contrast := np.median(peaks - minima[is_varying])) < bounds.min_contrast:
        return f"{span}, far less than any training sample"
    if len(peaks) < 10:  # A few samples may be unusually weak or strong.
        return None
    if contrast < bounds.min_batch_contrast or np.median(peaks) < bounds.min_batch_peak:
        return f"{span}, far less than the training data"
    if contrast > bounds.max_batch_contrast:
        return f"{span}, far more than typical training samples"
    if bounds.is_signed and low >= 0:
        return f"{span}, but typical training samples have negative values"
    return None
