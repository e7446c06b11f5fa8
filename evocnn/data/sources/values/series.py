"""Time series of unequal length: marking their missing steps with NaN, and filling them in."""

from collections.abc import Sequence
from math import prod

import numpy as np
from msgspec.structs import replace

from evocnn.data.info import Layout
from evocnn.data.layouts import infer_layout, reshape_to_nhwc
from evocnn.data.limits import MAX_TABLE_BYTES
from evocnn.data.options import DataOptions
from evocnn.errors import InputError

PADDING_NOTE = "Shorter series are padded with their last value, and gaps are interpolated"


def stack_series(series: Sequence[np.ndarray], min_shape: Sequence[int] = ()) -> np.ndarray:
    """Stack arrays of equal `ndim` as float32, padding the end of each axis with NaN."""
    shapes = {values.shape for values in series}
    shape = tuple(map(max, zip(*shapes, *[min_shape] * bool(min_shape), strict=True)))
    padding_bytes = 4 * (len(series) * prod(shape) - sum(values.size for values in series))
    if padding_bytes > MAX_TABLE_BYTES:
        raise InputError(
            f"Padding {len(series):,} series to the {max(shape):,} steps of the longest would take "
            f"{padding_bytes / 1e9:,.0f} GB, over the limit of {MAX_TABLE_BYTES / 1e9:.0f} GB. "
            "Crop the longest series."
        )
    x = np.full((len(series), *shape), np.nan, np.float32)
    with np.errstate(over="ignore"):
        for padded, values in zip(x, series, strict=True):
            padded[tuple(map(slice, values.shape))] = values
    return x


def find_padded_axis(x: np.ndarray) -> int | None:
    """Return the axis of the batch `x` that ends in NaN, if `x` has no NaN except such padding."""
    if x.dtype.kind != "f" or x.ndim not in (2, 3) or not x.size:
        return None
    for axis in range(1, x.ndim):
        steps = np.atleast_3d(np.moveaxis(x, axis, 1))
        if np.isnan(steps[:, -1]).any():
            is_nan = np.isnan(steps)
            is_trailing = (is_nan[:, 1:] >= is_nan[:, :-1]).all() and not is_nan[:, 0].any()
            if is_trailing and (is_nan == is_nan[..., :1]).all():
                return axis
    return None


def infer_padded_layout(x: np.ndarray, options: DataOptions, time_axis: int) -> Layout:
    if options.kind == "image":
        raise InputError("The images differ in size, or contain NaN. Crop or pad them to one size.")
    channels = "first" if time_axis == 2 else "last"
    layout = infer_layout(x, replace(options, kind="signal", channels=channels))
    return replace(layout, is_padded=True)


def fill_series(x: np.ndarray, layout: Layout) -> np.ndarray:
    """Interpolate each NaN linearly, and repeat the nearest value at both ends of a series."""
    filled = np.array(x, np.float32, order="C")
    series = reshape_to_nhwc(filled, layout)[:, 0]  # This is a view.
    for sample, channel in np.argwhere(np.isnan(series).any(axis=1)):
        values = series[sample, :, channel]
        if not (is_nan := np.isnan(values)).all():
            steps = np.flatnonzero(is_nan), np.flatnonzero(~is_nan)
            values[is_nan] = np.interp(*steps, values[~is_nan])
    return filled


def fit_series(x: np.ndarray, layout: Layout) -> np.ndarray:
    """Pad and fill the batch `x` as in training. Return it unchanged if `layout` is not padded."""
    if not layout.is_padded or x.dtype.kind not in "buif" or not x.size:
        return x
    _, length, channel_count = layout.stored_shape
    if x.ndim == 3 and x.shape[1 if layout.channels_first else 2] != channel_count:
        steps = x if layout.channels_first else x.swapaxes(1, 2)  # The axes are transposed.
    else:
        steps = np.atleast_3d(x.swapaxes(1, 2) if x.ndim == 3 and layout.channels_first else x)
    if x.ndim not in (2, 3) or steps.shape[2] != channel_count:
        return x
    if (is_too_long := ~np.isnan(steps[:, length:]).all(axis=(1, 2))).any():
        raise InputError(
            f"Series {is_too_long.argmax()} (counted from 0) is longer than the {length:,} steps "
            "of the longest one that the model was trained with. Crop it to that length."
        )
    steps = stack_series(list(steps[:, :length]), (length, channel_count))
    steps = steps.swapaxes(1, 2) if layout.channels_first else steps
    return fill_series(steps.reshape(len(x), *layout.source_shape), layout)
