"""Data augmentation: parameters are sampled in NumPy, and applied to raw samples on the device."""

from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np

from evocnn.nn.layers.layout import ComputeConfig, order_axes
from evocnn.nn.recipe import Augmentation

RANDOM_VALUE_COUNT = 8
"""The uniform random values that `compute_augmentation_params` needs for each sample."""

PARAM_COUNT = 12
AFFINE_MATRIX, CUTOUT_BOX, CONTRAST_BRIGHTNESS = slice(0, 6), slice(6, 10), slice(10, 12)
"""The rows of the parameters.

The 2x3 matrix maps (row, column, 1), relative to the center, to the position to read. The box is
its center and half its height and width.
"""

FLIP_SIGN = 4
"""The row of the matrix that is negative for a flipped sample."""


def compute_augmentation_params(
    augmentation: Augmentation,
    spatial_shape: tuple[int, ...],
    uniform: np.ndarray,
    is_flipped: np.ndarray,
    scale: np.ndarray | float = 1.0,
) -> np.ndarray:
    """Map (RANDOM_VALUE_COUNT, samples) values in [0, 1) to (PARAM_COUNT, samples) parameters.

    `scale` multiplies every magnitude.
    """
    size, signed = np.array(spatial_shape)[:, None], scale * (2 * uniform - 1)
    angle, zoom = np.radians(augmentation.rotation * signed[0]), 1 + augmentation.zoom * signed[1]
    # Translations are whole pixels, so that they blur nothing.
    down, right = np.round(signed[2:4] * (np.round(augmentation.shift * size) + 0.499))
    cos, sin, sign = zoom * np.cos(angle), zoom * np.sin(angle), np.where(is_flipped, -1, 1)
    params = np.empty((PARAM_COUNT, len(is_flipped)), np.float32)
    params[AFFINE_MATRIX] = cos, -sin * sign, down, sin, cos * sign, right
    center, half_size = np.split(params[CUTOUT_BOX], 2)
    center[:], half_size[:] = (uniform[4:6] - 0.5) * size, scale * augmentation.cutout * size / 2
    params[CONTRAST_BRIGHTNESS] = augmentation.light * signed[6:8] + np.array([[1], [0]])
    return params


@partial(jax.jit, static_argnames="factors")
def downsample_samples(
    samples: jax.Array, params: jax.Array, factors: tuple[int, ...]
) -> jax.Array:
    """Average raw NHWC samples over windows of the size `factors`."""
    (count, height, width, channels), (rows, columns) = samples.shape, factors
    height, (width, remainder) = height // rows, divmod(width, columns)
    x = samples[:, : height * rows].reshape(count, height, rows, -1)
    x = reduce(jnp.add, (x[:, :, row].astype(jnp.float32) for row in range(rows)))
    if remainder:  # An export flips first, so it drops a flipped sample's leftmost columns.
        is_flipped, offset = params[FLIP_SIGN, :, None, None] < 0, remainder * channels
        x = jnp.where(is_flipped, x[..., offset:], x[..., :-offset])
    x = jnp.reshape(x, (count, height, width, columns, channels))
    return reduce(jnp.add, (x[:, :, :, column] for column in range(columns))) / (rows * columns)


@partial(jax.jit, static_argnames="config")
def augment_and_normalize(
    samples: jax.Array, params: jax.Array, mean: jax.Array, std: jax.Array, config: ComputeConfig
) -> jax.Array:
    """Map raw NHWC samples to a network's input, in the layout and dtype of `config`."""
    batch_size, height, width, channels = samples.shape

    def orient_vector(values: jax.Array | np.ndarray, axis: str) -> jax.Array:
        shape = order_axes(config.layout, **dict.fromkeys("NHWC", 1) | {axis: -1})
        return jnp.reshape(values, shape[:3])

    rows = orient_vector(np.arange(height, dtype=np.float32) - (height - 1) / 2, "H")
    columns = orient_vector(np.arange(width, dtype=np.float32) - (width - 1) / 2, "W")
    per_sample = [orient_vector(row, "N") for row in params]
    pixels = jnp.reshape(samples, (-1, channels))

    def find_neighbors(axis: int, length: int) -> list[tuple[jax.Array, jax.Array]]:
        """Return the two indices to interpolate between, with their weights. Edges repeat."""
        by_row, by_column, offset = per_sample[AFFINE_MATRIX][3 * axis : 3 * axis + 3]
        position = by_row * rows + by_column * columns + offset + (length - 1) / 2
        position = jnp.clip(position, 0, length - 1)
        lower = position.astype(jnp.int32)
        fraction = position - lower
        return [(lower, 1 - fraction), (jnp.minimum(lower + 1, length - 1), fraction)]

    starts = orient_vector(np.arange(batch_size, dtype=np.int32) * height * width, "N")
    x = sum(
        (row_weight * column_weight)[..., None]
        * pixels.at[starts + row * width + column].get(
            mode="promise_in_bounds", wrap_negative_indices=False
        )
        for row, row_weight in find_neighbors(0, height)
        for column, column_weight in find_neighbors(1, width)
    )
    row, column, half_height, half_width = per_sample[CUTOUT_BOX]
    is_cut = (jnp.abs(rows - row) < half_height) & (jnp.abs(columns - column) < half_width)
    contrast, brightness = (values[..., None] for values in per_sample[CONTRAST_BRIGHTNESS])
    x = jnp.where(is_cut[..., None], 0, (x - mean) / std * contrast + brightness)
    return x.astype(config.dtype)
