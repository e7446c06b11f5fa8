"""The basis in which the first convolution is trained.

Neighboring pixels are so correlated that a patch's brightness dominates its edges. Training the
kernel as if patches were whitened corrects that, and leaves an ordinary kernel to export.
"""

from functools import reduce
from itertools import product
from math import prod

import numpy as np

from evocnn.architecture import Architecture, LayerNode
from evocnn.architecture.layers import Conv, RowsAsChannels
from evocnn.data.dataset import Dataset

PATCH_COUNT, MIN_PATCH_COUNT = 8192, 2048

MAX_PATCH_SIZE = 256
"""In values. For larger patches, the eigendecomposition would take much of a rung's time."""

VARIANCE_EPSILON = 0.003
"""Added to every variance, so that directions with only rounding noise are not amplified."""


def get_basis_size(architecture: Architecture) -> int | None:
    """Return the values in a patch of the first convolution, or None if it is not whitened."""
    conv = (first := _get_first_layer(architecture)).layer
    if not isinstance(conv, Conv) or conv.separable or architecture.config.optimiser != "muon":
        return None
    size = prod(conv.kernel) * first.input_shape[2]
    return size if size <= MAX_PATCH_SIZE else None


def compute_whitening_basis(architecture: Architecture, dataset: Dataset) -> np.ndarray | None:
    """Return the matrix that whitens the first convolution's patches, stacked on its inverse."""
    factors, architecture = architecture.downsampling, architecture.remove_downsampling()
    if get_basis_size(architecture) is None:
        return None
    first = _get_first_layer(architecture)
    conv, is_folded = first.layer, first.input_shape != architecture.input_shape
    assert isinstance(conv, Conv)
    x, std = dataset.x["train"], np.array(dataset.info.std)
    rng, sample_count, (height, width, _) = (
        np.random.default_rng(0),
        len(x),
        architecture.input_shape,
    )
    patch_count = max(PATCH_COUNT // prod(factors), MIN_PATCH_COUNT)

    def sample_positions(length: int, span: int, dilation: int) -> np.ndarray:
        starts = rng.integers(max(length - span + 1, 1), size=(patch_count, 1))
        return np.minimum(starts + np.arange(0, span, dilation), length - 1)

    spans = (height, conv.effective_kernel_size[1]) if is_folded else conv.effective_kernel_size
    rows, columns = map(sample_positions, (height, width), spans, conv.dilation)
    samples = rng.integers(sample_count, size=(patch_count, 1, 1))
    rows, columns = rows[:, :, None] * factors[0], columns[:, None] * factors[1]
    offsets = product(*map(range, factors))
    windows = (x[samples, rows + dy, columns + dx] / std for dy, dx in offsets)
    patches = reduce(np.add, windows) / prod(factors)
    patches = (patches.swapaxes(1, 2) if is_folded else patches).reshape(patch_count, -1)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(patches, rowvar=False)))
    scales = np.sqrt(np.maximum(variances, 0) + VARIANCE_EPSILON)
    return np.array([(axes / scales) @ axes.T, (axes * scales) @ axes.T], np.float32)


def _get_first_layer(architecture: Architecture) -> LayerNode:
    graph = architecture.get_graph()
    return next(node for node in graph if not isinstance(node.layer, RowsAsChannels))
