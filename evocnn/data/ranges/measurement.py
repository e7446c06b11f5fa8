"""Measuring the range of a dataset's values, and refusing values that cannot be trained on."""

import numpy as np

from evocnn.data.info import SPLITS, TEST, TRAIN, VALIDATION, ValueRange
from evocnn.data.layouts import reshape_to_nhwc
from evocnn.data.ranges.bounds import FULL_SCALES, MIN_UNIT_CONTRAST_RATIO
from evocnn.data.ranges.outliers import check_no_outliers, compute_extremes
from evocnn.data.samples import Samples, convert_to_model_input, iterate_chunks
from evocnn.errors import InputError

MAX_DEPTH_CONTRAST_RATIO = 3
"""Between the parts of one dataset. Two more bits multiply the contrast by 4."""

MIN_SPLIT_SAMPLES, TAIL_FRACTION = 10, 0.05
MAX_COMPARED_SAMPLES = 50
MIN_GAP, MIN_SMALL_GROUP_GAP, MIN_DEPTH_GROUP_SIZE = 2, 6, 5
"""The ratio between the peaks of two depths. A few images may be apart by chance."""


def measure_value_range(samples: Samples, y: np.ndarray) -> ValueRange:
    """`y` holds the class indices. The range covers all splits, so that a model accepts them."""
    layout = samples.layout
    chunks = [part[rows] for part in samples.parts for rows in iterate_chunks(len(part), layout)]
    extremes = np.concatenate([compute_extremes(reshape_to_nhwc(x, layout)) for x in chunks])
    if not layout.spectrogram:
        check_no_outliers(extremes, samples.get_name, y)
    if layout.resized:  # Resizing would have blurred the outliers, but changes the range too.
        resized = (convert_to_model_input(x, layout) for x in chunks)
        extremes = np.concatenate(list(map(compute_extremes, resized)))
    minima, maxima = (extremes["values"][..., i].astype(np.float64) for i in (0, 3))
    contrasts = maxima.max(axis=1) - minima.min(axis=1)
    class_contrasts = _compute_class_medians(contrasts, y, samples.splits == TRAIN)
    if layout.kind == "image" and any(part.itemsize > 1 for part in samples.parts):
        _check_single_depth(samples, maxima.max(axis=1), y)
    if not samples.from_files or (samples.parts[0].itemsize > 1 and not layout.spectrogram):
        has_bit_depth = layout.kind == "image" or samples.parts[0].dtype.kind in "iu"
        is_deep = has_bit_depth and maxima.max() > 255
        max_ratio = MAX_DEPTH_CONTRAST_RATIO if is_deep else 1 / MIN_UNIT_CONTRAST_RATIO
        _check_split_scales(samples, contrasts / class_contrasts[y], max_ratio)
    minima, maxima = minima.min(axis=0).tolist(), maxima.max(axis=0).tolist()
    if np.isnan(contrast := np.fmin.reduce(class_contrasts)):
        return ValueRange(tuple(minima), tuple(maxima), 0.0, 0.0)
    lowest, low, high = np.quantile(contrasts[contrasts > 0], (0, TAIL_FRACTION, 1 - TAIL_FRACTION))
    summary = map(float, (contrast, low, lowest, max(high, np.nanmax(class_contrasts))))
    return ValueRange(tuple(minima), tuple(maxima), *summary)


def _compute_class_medians(contrasts: np.ndarray, y: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Ignore constant samples, and return NaN for a class without others."""
    indices = np.flatnonzero(mask & (contrasts > 0))
    ordered = contrasts[indices[np.lexsort((contrasts[indices], y[indices]))]]
    counts = np.bincount(y[indices], minlength=y.max() + 1)
    medians = np.full(len(counts), np.nan)
    medians[counts > 0] = ordered[(counts.cumsum() - counts // 2 - 1)[counts > 0]]
    return medians


def _check_single_depth(samples: Samples, peaks: np.ndarray, y: np.ndarray) -> None:
    """Detect two bit depths in one dtype: a class whose images lie on both sides of a wide gap.

    Bright objects raise an image's peak too, but not its quartiles.
    """
    for full_scale in FULL_SCALES[:-1]:
        low, high = np.flatnonzero(peaks <= full_scale), np.flatnonzero(peaks > full_scale)
        # A few dark images are ordinary, and do not affect the normalization.
        if (
            len(low) < MIN_DEPTH_GROUP_SIZE
            or not len(high)
            or np.median(peaks[low]) < full_scale / 4
        ):
            continue
        is_small = len(high) < MIN_DEPTH_GROUP_SIZE
        if peaks[high].min() < (MIN_SMALL_GROUP_GAP if is_small else MIN_GAP) * peaks[low].max():
            continue
        low, high = low[np.isin(y[low], y[high])], high[np.isin(y[high], y[low])]
        if len(low) + len(high) < MIN_SPLIT_SAMPLES:
            continue
        low_scales, high_scales = (_measure_scales(samples, indices) for indices in (low, high))
        if (high_scales > MAX_DEPTH_CONTRAST_RATIO * low_scales).all() and low_scales.all():
            raise InputError(
                f"The images differ in bit depth or unit: {samples.get_name(low[0])} is one of "
                f"{len(low):,} with values up to {full_scale}, but {samples.get_name(high[0])} "
                f"reaches {peaks[high[0]]:g}. Convert all images to the same bit depth."
            )


def _measure_scales(samples: Samples, indices: np.ndarray) -> np.ndarray:
    """Return the typical upper quartile and interquartile range."""
    subset = indices[:: -(-len(indices) // MAX_COMPARED_SAMPLES)]
    low, high = np.transpose([np.quantile(samples.take(i), (0.25, 0.75)) for i in subset[:, None]])
    return np.median([high, high - low], axis=1)


def _check_split_scales(samples: Samples, ratios: np.ndarray, max_ratio: float) -> None:
    """`ratios` relate each sample's contrast to that of its class in the training split."""
    train_ratios = ratios[(samples.splits == TRAIN) & (ratios > 0)]
    for split in (VALIDATION, TEST):
        indices = np.flatnonzero((samples.splits == split) & (ratios > 0))
        if len(indices) < MIN_SPLIT_SAMPLES:
            continue
        index = indices[np.argsort(ratios[indices])[len(indices) // 2]]
        low, high = np.quantile(train_ratios, (TAIL_FRACTION, 1 - TAIL_FRACTION))
        if not min(low / 1.5, 1 / max_ratio) < ratios[index] < max(high * 1.5, max_ratio):
            raise InputError(
                f"The {SPLITS[split]} samples, such as {samples.get_name(index)}, span "
                f"{ratios[index]:.3g} times the range of the training samples. "
                "Convert all splits to the same unit and bit depth."
            )
