"""Memory layouts of feature maps, and the settings that select a layer's implementation."""

from math import prod
from typing import Literal, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

T = TypeVar("T")

Layout = Literal["NHWC", "HWNC"]
"""The axis order of a batch (N) of feature maps. W always follows H. Vectors are (N, C)."""

ConvImplementation = Literal["cpu_optimized", "dense", "grouped"]
"""`cpu_optimized` uses matrix products, and requires HWNC and float32 on a CPU.

The others call XLA's convolution. For a separable layer, `grouped` runs a depthwise convolution,
and `dense` the equivalent full convolution, which is much faster on a CPU.
"""


class ComputeConfig(NamedTuple):
    layout: Layout
    conv_implementation: ConvImplementation
    dtype: str = "float32"
    """Of feature maps and convolutions. Weights, statistics and the head are always float32."""


def materialize_if_reduced(arrays: T, dtype: jnp.dtype) -> T:
    """In reduced precision, make XLA write `arrays` to memory and fuse nothing across them.

    Otherwise it keeps float32 intermediates for the backward pass, which doubles memory traffic.
    """
    return arrays if dtype == jnp.float32 else jax.lax.optimization_barrier(arrays)


def convert_layout(x: jax.Array, source: Layout, target: Layout) -> jax.Array:
    return jnp.transpose(x, [source.index(axis) for axis in target])


def order_axes(layout: Layout, **values: object) -> tuple:
    """Arrange one value for each of the axes N, H, W and C in the order of `layout`."""
    return tuple(values[axis] for axis in layout)


def merge_spatial_axes(x: jax.Array, layout: Layout) -> jax.Array:
    """Reshape to (outer, positions, inner), where (outer, inner) reshapes to (N, C)."""
    if x.ndim == 2:
        return x.reshape(1, 1, -1)
    axis = layout.index("H")
    return x.reshape(prod(x.shape[:axis]), prod(x.shape[axis : axis + 2]), -1)


def broadcast_to_positions(values: jax.Array, merged: jax.Array) -> jax.Array:
    """Reshape (N, C) `values` so that they broadcast against a result of `merge_spatial_axes`."""
    return values.reshape(len(merged), 1, -1)
