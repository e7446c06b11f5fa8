"""Sliding windows as padding and slicing."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from evocnn.architecture.layers import Padding, WindowOp
from evocnn.nn.layers.layout import Layout, order_axes

PAD_MODES: dict[Padding, Any] = {"zero": "constant", "none": "constant", "reflect": "reflect"}


def pad_input(x: jax.Array, layer: WindowOp, layout: Layout) -> jax.Array:
    rows, columns = layer.pads
    pads = order_axes(layout, N=(0, 0), H=rows, W=columns, C=(0, 0))
    return jnp.pad(x, pads, PAD_MODES[layer.padding])


def extract_window_slices(
    x: jax.Array, layer: WindowOp, spatial_axis: int, layout: Layout
) -> list[jax.Array]:
    """Return what each kernel offset along `spatial_axis` reads from the padded input `x`.

    The stride becomes an axis of its own, so that no slice is strided.
    """
    stride, span = layer.stride[spatial_axis], layer.effective_kernel_size[spatial_axis]
    axis = layout.index("H") + spatial_axis
    output_length = (x.shape[axis] - span) // stride + 1
    stride_count = output_length + (span - 1) // stride
    pads = [(0, (stride_count * stride - n) * (i == axis), 0) for i, n in enumerate(x.shape)]
    x = lax.pad(x, x.dtype.type(0), pads)
    x = x.reshape(*x.shape[:axis], stride_count, stride, *x.shape[axis + 1 :])
    leading = (slice(None),) * axis
    offsets = (divmod(offset, stride) for offset in range(0, span, layer.dilation[spatial_axis]))
    return [x[*leading, start : start + output_length, phase] for start, phase in offsets]
