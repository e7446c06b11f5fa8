"""Winograd's minimal filtering (Lavin and Gray, 2016), in the HWNC layout.

It needs up to 5.8 times fewer multiplications for a 3x3 kernel. It is for CPUs only: it would
amplify the rounding errors of a GPU's matrix products.
"""

from functools import cache
from math import ceil, prod
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from evocnn.architecture.layers import Padding, Shape, WindowOp
from evocnn.nn.layers.windows import PAD_MODES

MAX_TILE_POINTS = 11
"""Rounding error triples with each further point of a tile; at 11 it is 7e-5 of the output."""


class Tiling(NamedTuple):
    """Winograd's transforms along one axis, with the padding and the tiling folded in."""

    tile_count: int
    point_count: int
    input_transform: np.ndarray
    kernel_transform: np.ndarray
    output_transform: np.ndarray

    @property
    def size(self) -> int:
        return self.tile_count * self.point_count


def is_winograd_faster(input_shape: Shape, filters: int, layer: WindowOp) -> bool:
    """Compare its multiplication count with that of a direct convolution."""
    if not layer.supports_winograd or max(layer.kernel) >= MAX_TILE_POINTS:
        return False
    (height, width, channels), output_shape = input_shape, layer.get_output_shape(input_shape)
    axes = zip(output_shape, layer.kernel, strict=False)
    rows, columns = (prod(_count_tiles_and_points(*axis)) for axis in axes)
    transforms = (channels + filters) * rows * width * (height + columns)
    direct = prod(output_shape[:2]) * prod(layer.kernel) * channels * filters
    return transforms + rows * columns * channels * filters < direct


def conv_winograd(x: jax.Array, kernel: jax.Array, layer: WindowOp) -> jax.Array:
    height, width, batch_size, channels = x.shape
    filters = kernel.shape[-1]
    axes = zip(x.shape, layer.kernel, layer.pads, strict=False)
    rows, columns = (_build_tiling(*axis, layer.padding) for axis in axes)

    kernel_transform = np.kron(rows.kernel_transform, columns.kernel_transform)
    kernel = jnp.matmul(kernel_transform, kernel.reshape(prod(layer.kernel), -1))
    kernel = kernel.reshape(rows.point_count, 1, columns.point_count, channels, filters)
    # Repeating the kernel for each row of tiles is cheaper than transposing the feature maps.
    kernel = jnp.repeat(kernel, rows.tile_count, axis=1).reshape(-1, channels, filters)

    x = rows.input_transform @ x.reshape(height, -1)
    x = _multiply_stack(columns.input_transform, x.reshape(rows.size, width, -1))
    y = x.reshape(-1, columns.tile_count * batch_size, channels) @ kernel
    y = _multiply_stack(columns.output_transform, y.reshape(rows.size, columns.size, -1))
    y = rows.output_transform @ y.reshape(rows.size, -1)
    return y.reshape(len(y), -1, batch_size, filters)


def _count_tiles_and_points(output_length: int, kernel_size: int) -> tuple[int, int]:
    tile_count = ceil(output_length / (MAX_TILE_POINTS - kernel_size + 1))
    return tile_count, ceil(output_length / tile_count) + kernel_size - 1


@cache
def _build_tiling(
    input_length: int, kernel_size: int, pads: tuple[int, int], padding: Padding
) -> Tiling:
    output_length = input_length + sum(pads) - kernel_size + 1
    tile_count, point_count = _count_tiles_and_points(output_length, kernel_size)
    step = point_count - kernel_size + 1
    # Evenly spaced angles give a third of the rounding error of the points 0, 1, 1/2, 2, ...
    angles = np.pi * (np.arange(point_count)[:, None] + 0.5) / point_count

    def build_vandermonde(term_count: int) -> np.ndarray:
        powers = np.arange(term_count)
        return np.sin(angles) ** powers * np.cos(angles) ** powers[::-1]

    inputs = np.zeros((point_count, tile_count, tile_count * step + kernel_size - 1), np.float32)
    outputs = np.zeros((tile_count * step, point_count, tile_count), np.float32)
    interpolation = np.linalg.inv(build_vandermonde(point_count)).T
    for tile in range(tile_count):
        start = tile * step
        inputs[:, tile, start : start + point_count] = interpolation
        outputs[start : start + step, :, tile] = build_vandermonde(step).T
    pad_matrix = np.pad(np.eye(input_length, dtype=np.float32), (pads, (0, 0)), PAD_MODES[padding])
    return Tiling(
        tile_count,
        point_count,
        inputs[:, :, : len(pad_matrix)].reshape(-1, len(pad_matrix)) @ pad_matrix,
        build_vandermonde(kernel_size).astype(np.float32),
        outputs[:output_length].reshape(output_length, -1),
    )


def _multiply_stack(matrix: np.ndarray, stack: jax.Array) -> jax.Array:
    """Left-multiply each matrix of `stack`. Broadcasting with `@` would transpose the stack."""
    return np.tile(matrix, (len(stack), 1, 1)) @ stack
