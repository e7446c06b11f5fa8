"""Pooling by reshaping, whose gradient is several times faster than that of `reduce_window`."""

from functools import reduce
from math import prod

import jax
import jax.numpy as jnp
import numpy as np

from evocnn.architecture.layers import GlobalPool, Pool
from evocnn.nn.layers.layout import Layout, materialize_if_reduced, merge_spatial_axes, order_axes
from evocnn.nn.layers.windows import extract_window_slices

MAX_POOL_TOLERANCE = 1e-5


def apply_pool(x: jax.Array, layer: Pool, layout: Layout) -> jax.Array:
    if layer.stride != layer.kernel:
        return _pool_overlapping(x, layer, layout)
    axis, (window_height, window_width) = layout.index("H"), layer.kernel
    height, width = x.shape[axis] // window_height, x.shape[axis + 1] // window_width
    rows, columns = slice(height * window_height), slice(width * window_width)
    x = x[order_axes(layout, N=slice(None), H=rows, W=columns, C=slice(None))]
    leading, trailing = x.shape[:axis], x.shape[axis + 2 :]
    windows = x.reshape(-1, window_height, width, window_width, prod(trailing))
    pooled = _max_windows(windows) if layer.reduction == "max" else windows.mean(axis=(1, 3))
    return pooled.reshape(*leading, height, width, *trailing)


def _pool_overlapping(x: jax.Array, layer: Pool, layout: Layout) -> jax.Array:
    """Pool the width axis first, so that a tie goes to the first element in row-major order."""
    for spatial_axis in (1, 0):
        slices = extract_window_slices(x, layer, spatial_axis, layout)
        if layer.reduction == "max":
            x = reduce(lambda best, other: jnp.where(other > best, other, best), slices)
        else:
            x = reduce(jnp.add, slices) / len(slices)
    return x


def apply_global_pool(x: jax.Array, layer: GlobalPool, layout: Layout) -> jax.Array:
    values = merge_spatial_axes(materialize_if_reduced(x, x.dtype), layout).astype(jnp.float32)
    if layer.reduction == "average":
        return values.mean(axis=1).reshape(-1, x.shape[-1])
    # The gradient of `max` selects the values that equal the maximum. XLA may recompute them with
    # different rounding, and then it selects none. `argmax` is ten times slower on a CPU.
    maximum = jax.lax.stop_gradient(values).max(axis=1, keepdims=True)
    threshold = maximum - MAX_POOL_TOLERANCE * (1 + jnp.abs(maximum))
    is_maximum = (values >= threshold).astype(jnp.float32)
    return ((values * is_maximum).sum(axis=1) / is_maximum.sum(axis=1)).reshape(-1, x.shape[-1])


def _split_windows(windows: jax.Array) -> list[jax.Array]:
    """Return one array for each position in a window, in row-major order."""
    return [windows[:, i, :, j] for i in range(windows.shape[1]) for j in range(windows.shape[3])]


def _max_windows(windows: jax.Array) -> jax.Array:
    """The backward pass keeps one byte for each window instead of the input."""
    height, width = windows.shape[1], windows.shape[3]
    positions = np.arange(height * width, dtype=np.int8).reshape(height, 1, width, 1)

    @jax.custom_vjp
    def compute_max(windows: jax.Array) -> jax.Array:
        return reduce(jnp.maximum, _split_windows(windows))

    def run_forward(windows: jax.Array) -> tuple[jax.Array, jax.Array]:
        maximum = compute_max(windows)
        argmax = jnp.zeros(maximum.shape, jnp.int8)
        # The first of equal values gets the whole gradient, as in Flax.
        for position, values in reversed(list(enumerate(_split_windows(windows)))):
            argmax = jnp.where(values == maximum, position, argmax)
        return materialize_if_reduced((maximum, argmax), windows.dtype)

    def run_backward(argmax: jax.Array, cotangent: jax.Array) -> tuple[jax.Array]:
        return (jnp.where(argmax[:, None, :, None] == positions, cotangent[:, None, :, None], 0),)

    compute_max.defvjp(run_forward, run_backward)
    return compute_max(windows)
