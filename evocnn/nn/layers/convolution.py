"""Convolution algorithms, and the selection between them.

On a CPU, XLA's matrix products run near the processor's peak in both directions, and its
convolution gradients do not. So the CPU algorithms are matrix products, which need no transposes
in the HWNC layout.
"""

from collections.abc import Mapping
from functools import reduce
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from evocnn.architecture.layers import ONES, Conv, WindowOp
from evocnn.nn.layers.layout import ComputeConfig, Layout
from evocnn.nn.layers.windows import extract_window_slices, pad_input
from evocnn.nn.layers.winograd import conv_winograd, is_winograd_faster

IM2COL_MAX_CHANNELS = 4
"""XLA's CPU convolution does not vectorize inputs with this few channels."""

SHIFTED_SUM_MAX_KERNEL_AREA = 9
"""Each kernel offset of a shifted sum is one more loop to compile."""


def apply_conv(
    x: jax.Array, layer: Conv, weights: Mapping[str, jax.Array], config: ComputeConfig
) -> jax.Array:
    if layer.separable:
        kernels = weights["depthwise.kernel"], weights["pointwise.kernel"]
        y, bias = _conv_separable(x, *kernels, layer, config), weights.get("pointwise.bias")
    else:
        y, bias = _conv_full(x, weights["kernel"], layer, config), weights.get("bias")
    return y if bias is None else (y + bias).astype(x.dtype)


def _conv_full(
    x: jax.Array, kernel: jax.Array, layer: WindowOp, config: ComputeConfig
) -> jax.Array:
    if config.conv_implementation == "cpu_optimized":
        if x.shape[-1] <= IM2COL_MAX_CHANNELS or layer.kernel == ONES:
            return conv_im2col(x, kernel, layer)
        if is_winograd_faster((*x.shape[:2], x.shape[3]), kernel.shape[-1], layer):
            return conv_winograd(x, kernel, layer)
    return conv_xla(x, kernel, layer, config.layout)


def _conv_separable(
    x: jax.Array, depthwise: jax.Array, pointwise: jax.Array, layer: WindowOp, config: ComputeConfig
) -> jax.Array:
    implementation = config.conv_implementation
    if implementation == "grouped":
        y = conv_xla(x, depthwise, layer, config.layout)
    elif implementation == "cpu_optimized" and prod(layer.kernel) <= SHIFTED_SUM_MAX_KERNEL_AREA:
        y = _conv_shifted_sum(x, depthwise, layer)
    else:
        return _conv_full(x, depthwise.swapaxes(2, 3) * pointwise, layer, config)
    return _multiply_channels(y, pointwise)


def conv_xla(
    x: jax.Array, kernel: jax.Array, layer: WindowOp, layout: Layout = "HWNC"
) -> jax.Array:
    """A kernel with fewer input channels than `x` gives a grouped convolution."""
    pads: Any = layer.pads
    if layer.padding == "reflect":
        x, pads = pad_input(x, layer, layout), "VALID"
    return lax.conv_general_dilated(
        x,
        kernel.astype(x.dtype),
        layer.stride,
        pads,
        rhs_dilation=layer.dilation,
        dimension_numbers=(layout, "HWIO", layout),
        feature_group_count=x.shape[-1] // kernel.shape[2],
    )


def conv_im2col(x: jax.Array, kernel: jax.Array, layer: WindowOp) -> jax.Array:
    """Copy each position's window into its channels, then multiply once."""
    x = pad_input(x, layer, "HWNC")
    x = jnp.concatenate(extract_window_slices(x, layer, 1, "HWNC"), axis=-1)
    x = lax.optimization_barrier(x)  # XLA does not vectorize the two copies if it fuses them.
    x = jnp.concatenate(extract_window_slices(x, layer, 0, "HWNC"), axis=-1)
    return _multiply_channels(x, kernel)


def _conv_shifted_sum(x: jax.Array, depthwise: jax.Array, layer: WindowOp) -> jax.Array:
    """Compute a depthwise convolution as a weighted sum of shifted feature maps."""
    rows = extract_window_slices(pad_input(x, layer, "HWNC"), layer, 0, "HWNC")
    shifted = [part for row in rows for part in extract_window_slices(row, layer, 1, "HWNC")]
    return reduce(jnp.add, map(jnp.multiply, shifted, depthwise.reshape(len(shifted), -1)))


def _multiply_channels(x: jax.Array, kernel: jax.Array) -> jax.Array:
    y = x.reshape(-1, x.shape[-1]) @ kernel.reshape(-1, kernel.shape[-1]).astype(x.dtype)
    return y.reshape(*x.shape[:-1], -1)
