"""Inferring the meaning of the axes of a sample array."""

from math import isqrt, prod

import numpy as np
from msgspec.structs import replace

from evocnn.data.info import Layout
from evocnn.data.limits import MAX_INPUT_PIXELS
from evocnn.data.options import DataOptions
from evocnn.errors import InputError, format_option

MAX_COLOR_CHANNELS = 4
MIN_FLATTENED_IMAGE_SIZE = 8
MIN_TIME_SERIES_RATIO = 5
"""The ratio of length to channels from which a 2-D sample is a time series, not an image."""

MIN_VOLUME_SIZE, MAX_VOLUME_ELONGATION = 16, 2
"""A multispectral image has fewer bands, and a hyperspectral patch far more bands than rows."""


def infer_layout(x: np.ndarray, options: DataOptions) -> Layout:
    if x.ndim == 5:
        raise InputError(
            f"The samples have shape {x.shape}, but 3D volumes and videos are not supported. "
            "Specify 2D slices, frames or projections, shaped (samples, height, width, channels)."
        )
    if not 2 <= x.ndim <= 4 or 0 in x.shape[1:]:
        raise InputError(
            f"The samples have shape {x.shape}. Expected (samples, height, width), with or "
            "without a channel axis, or (samples, length) for time series."
        )
    layout = (_infer_1d_layout, _infer_2d_layout, _infer_3d_layout)[x.ndim - 2](x, options)
    if options.size and (size := resolve_size(layout.shape[:2], options.size)) != layout.shape[:2]:
        layout = replace(layout, resized=size)
    if prod(layout.shape[:2]) > MAX_INPUT_PIXELS:
        raise InputError(
            f"The samples have shape {x.shape}, over the limit of {MAX_INPUT_PIXELS:,} pixels "
            f"for a network's input. Specify a smaller {format_option('size')}."
        )
    return layout


def resolve_size(shape: tuple[int, ...], size: tuple[int, ...]) -> tuple[int, int]:
    """Return the height and width to resize `shape` to. A single `size` is the longer side."""
    height, width = size if len(size) == 2 else (side * size[0] / max(shape) for side in shape)
    return 1 if shape[0] == 1 else max(round(height), 1), max(round(width), 1)


def reshape_to_nhwc(x: np.ndarray, layout: Layout) -> np.ndarray:
    x = x.reshape(len(x), *layout.axes)
    return np.moveaxis(x, 1, -1) if layout.channels_first else x


def _infer_1d_layout(x: np.ndarray, options: DataOptions) -> Layout:
    shape = (length,) = x.shape[1:]
    gray_size, rgb_size = isqrt(length), isqrt(length // 3)
    image_layouts = [
        Layout(shape, channels_first, axes)
        for channels_first, axes in (
            (False, (gray_size, gray_size, 1)),
            (False, (rgb_size, rgb_size, 3)),
            (True, (3, rgb_size, rgb_size)),
        )
        if prod(axes) == length
    ]
    if options.kind == "image" and not image_layouts:
        raise InputError(
            f"Rows of {length} values cannot be reshaped to square grayscale or RGB images. "
            "Specify an array shaped (samples, height, width)."
        )
    if options.kind == "signal" or not image_layouts:
        return Layout(shape)
    subset = x[:: max(len(x) // 200, 1)].astype(np.float32)
    image = min(image_layouts, key=lambda layout: _compute_pixel_difference(subset, layout, 0, 1))
    if options.kind == "image":
        return image
    # In an image, values one row apart are adjacent pixels, and values half a row apart are not.
    size = image.shape[0]
    adjacent = _compute_pixel_difference(subset, image, 1, 0)
    has_rows = adjacent < 0.9 * _compute_pixel_difference(subset, image, 0, size // 2)
    is_image = size >= MIN_FLATTENED_IMAGE_SIZE and subset.min() >= 0 and has_rows
    return image if is_image else Layout(shape)


def _compute_pixel_difference(x: np.ndarray, layout: Layout, dy: int, dx: int) -> float:
    """Return the mean absolute difference between pixels at the offset (`dy`, `dx`)."""
    images = reshape_to_nhwc(x, layout)
    return float(np.abs(images - np.roll(images, (dy, dx), (1, 2))).mean())


def _infer_2d_layout(x: np.ndarray, options: DataOptions) -> Layout:
    shape = first, second = x.shape[1:]
    short, long = sorted(shape)
    is_elongated = long >= MIN_TIME_SERIES_RATIO * short and x.itemsize > 1
    is_time_series = short <= MAX_COLOR_CHANNELS < long or is_elongated
    if options.kind == "image" or not (is_time_series or options.kind or options.channels):
        return Layout(shape)
    if options.channels == "first" or (not options.channels and first < second):
        return Layout(shape, True, (first, 1, second))
    return Layout(shape, False, (1, first, second))


def _infer_3d_layout(x: np.ndarray, options: DataOptions) -> Layout:
    shape = first, middle, last = x.shape[1:]
    if options.kind == "signal":
        raise InputError(
            f"Samples shaped {x.shape} are not time series. Specify an array shaped "
            f"(samples, length, channels), or omit {format_option('kind', 'signal')}."
        )
    if options.channels:
        return Layout(shape, options.channels == "first")
    is_planar = first <= MAX_COLOR_CHANNELS or first < min(middle, last) or first != middle == last
    layout = Layout(shape, last > MAX_COLOR_CHANNELS and is_planar)
    *size, depth = layout.stored_shape
    is_cube = first == middle == last > MAX_COLOR_CHANNELS
    if is_cube or (min(shape) >= MIN_VOLUME_SIZE and depth <= MAX_VOLUME_ELONGATION * max(size)):
        raise InputError(
            f"The samples have shape {x.shape}, which suggests 3D volumes, and those are not "
            "supported. Specify 2D slices or projections. If one axis holds channels, such as "
            f"spectral bands, specify {format_option('channels', 'first')} or "
            f"{format_option('channels', 'last')}."
        )
    return layout
