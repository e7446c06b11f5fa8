"""Small representations of samples, whose size does not depend on the input size."""

import numpy as np

from evocnn.data.info import Layout
from evocnn.data.layouts import reshape_to_nhwc
from evocnn.data.samples import Samples

THUMBNAIL_SIDE = 8
MAX_AVERAGED_SIDE, MAX_DETAIL_SIDE = 64, 32
"""Larger images are subsampled to these sizes. A signal keeps as many values as an image."""

MAX_IMAGE_CHANNELS, MAX_SIGNAL_CHANNELS = 3, 8
CHUNK_SIZE = 256
RELATIVE_TOLERANCE = 1e-6
MAX_MAGNITUDE = 1e15
"""Values are clipped, so that their squares do not overflow float32."""


def get_views(samples: Samples) -> list[np.ndarray]:
    """Return `samples.parts` shaped (samples, height, width, channels), without copying."""
    return [reshape_to_nhwc(np.asarray(part), samples.layout) for part in samples.parts]


def gather_rows(
    views: list[np.ndarray], indices: np.ndarray, columns: np.ndarray | None = None
) -> np.ndarray:
    """Return the rows at `indices` of the concatenated `views`, or each one's `columns`."""
    shape = (len(indices), *views[0].shape[1:]) if columns is None else columns.shape
    values, start = np.empty(shape, np.float32), 0
    for view in views:
        is_in_view = (start <= indices) & (indices < start + len(view))
        selected = indices[is_in_view] - start
        rows = view[selected] if columns is None else view[selected[:, None], columns[is_in_view]]
        is_wide = rows.itemsize > 2 and rows.dtype.kind == "f"
        values[is_in_view] = rows.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE) if is_wide else rows
        start += len(view)
    return values


def compute_thumbnails(
    samples: Samples, indices: np.ndarray, max_side: int = MAX_AVERAGED_SIDE
) -> np.ndarray:
    """Return area averages, shaped (samples, channels, height, width)."""
    views = _subsample_images(samples, max_side)
    height, width, channel_count = views[0].shape[1:]
    bin_count = THUMBNAIL_SIDE if height > 1 else max(THUMBNAIL_SIDE**2 // channel_count, 16)
    rows = _create_averaging_matrix(height, THUMBNAIL_SIDE)
    columns = np.kron(_create_averaging_matrix(width, bin_count), np.eye(channel_count, dtype="f"))
    chunks = []
    for start in range(0, len(indices), CHUNK_SIZE):
        values = gather_rows(views, indices[start : start + CHUNK_SIZE])
        values = rows @ values.reshape(len(values), height, -1)
        chunks.append(values.reshape(-1, width * channel_count) @ columns.T)
    thumbnails = np.concatenate(chunks).reshape(len(indices), len(rows), -1, channel_count)
    return np.moveaxis(thumbnails, -1, 1)


def compute_normalized_thumbnails(samples: Samples, indices: np.ndarray) -> np.ndarray:
    is_image = samples.layout.kind == "image"
    return _normalize_samples(compute_thumbnails(samples, indices), is_image=is_image)


def compute_details(samples: Samples, indices: np.ndarray) -> np.ndarray:
    """Return normalized values that are not averaged, and thus retain each sample's own noise.

    Signals and spectrograms are differenced in time, since distinct ones share their trends.
    """
    values = np.moveaxis(gather_rows(_subsample_images(samples, MAX_DETAIL_SIDE), indices), -1, 1)
    is_image = samples.layout.kind == "image"
    return _normalize_samples(values if is_image else np.diff(values), is_image=is_image)


def compute_spectra(samples: Samples, indices: np.ndarray, max_frequency: int) -> np.ndarray:
    """Return the low frequencies at unit norm, shaped (samples, channels, height, width)."""
    views, is_image = _subsample_images(samples, MAX_AVERAGED_SIDE), samples.layout.kind == "image"
    height, width = views[0].shape[1:3]
    values = _normalize_samples(np.moveaxis(gather_rows(views, indices), -1, 1), is_image=is_image)
    limits = (max_frequency,) * 2 if height > 1 else (0, max_frequency**2)
    rows, columns = map(_create_fourier_matrix, (height, width), limits)
    spectra = rows @ values.reshape(len(values), -1, height, width) @ columns.T
    norms = np.linalg.norm(spectra.reshape(len(values), -1), axis=1)
    return spectra / norms.clip(min=1e-6)[:, None, None, None]


def _create_fourier_matrix(length: int, max_frequency: int) -> np.ndarray:
    limit = min(max_frequency, length // 2)
    phases = np.outer(np.arange(-limit, limit + 1), np.arange(length) / length)
    return np.exp(2j * np.pi * phases).astype(np.complex64)


def get_orientations(shape: tuple[int, ...], layout: Layout) -> np.ndarray:
    """Return the permutations of a flattened 2-D array that flip or rotate an image."""
    grids = [np.arange(shape[0] * shape[1]).reshape(shape)]
    if layout.kind == "image":
        grids += [grids[0].T] * is_square(layout)
        grids = [grid[::dy, ::dx] for grid in grids for dy in (1, -1) for dx in (1, -1)]
    return np.array([grid.ravel() for grid in grids])


def is_square(layout: Layout) -> bool:
    return layout.stored_shape[0] == layout.stored_shape[1]


def _normalize_samples(values: np.ndarray, *, is_image: bool) -> np.ndarray:
    """Map (samples, channels, height, width) to 2-D arrays of zero mean and unit norm.

    An image becomes grayscale. The channels of a signal are centered separately, and stacked.
    """
    count, channel_count, height, width = values.shape
    if is_image and channel_count > 1:
        # A matrix product is many times faster than a sum over an axis this short.
        pixels = np.moveaxis(values, 1, -1).reshape(-1, channel_count)
        values = (pixels @ np.ones(channel_count, np.float32)).reshape(count, 1, height, width)
    means = values.mean(axis=(2, 3), keepdims=True)
    centered = (values - means).reshape(count, -1, width)
    norms = np.sqrt(np.einsum("ijk,ijk->i", centered, centered))
    # Of a constant sample, only rounding errors are left.
    is_varying = (
        norms > RELATIVE_TOLERANCE * np.abs(means).max(axis=(1, 2, 3)) * (height * width) ** 0.5
    )
    return centered / np.where(is_varying, norms, np.inf)[:, None, None]


def _subsample_images(samples: Samples, max_side: int) -> list[np.ndarray]:
    height, width, channel_count = samples.layout.stored_shape
    max_channel_count = MAX_IMAGE_CHANNELS if height > 1 else MAX_SIGNAL_CHANNELS
    channel_step = -(-channel_count // max_channel_count)
    rows = _get_symmetric_slice(height, max_side)
    columns = _get_symmetric_slice(width, max_side if height > 1 else max_side**2 // 4)
    return [view[:, rows, columns, ::channel_step] for view in get_views(samples)]


def _get_symmetric_slice(length: int, max_count: int) -> slice:
    """Return evenly spaced indices that a flip maps onto themselves, which takes an odd step."""
    step = -(-length // max_count) | 1
    remainder = (length - 1) % step
    margin = (remainder + step * (remainder % 2)) // 2
    return slice(margin, length - margin, step)


def _create_averaging_matrix(length: int, bin_count: int) -> np.ndarray:
    edges = np.linspace(0, length, min(bin_count, length) + 1)
    weights = np.diff(np.clip(edges[:, None] - np.arange(length), 0, 1), axis=0)
    return (weights / edges[1]).astype(np.float32)
