"""The weights that a training starts from: initialized, or transferred from another network.

They are created in NumPy, since JAX would compile an executable for every shape.
"""

from itertools import takewhile
from math import prod

import numpy as np

from evocnn.architecture import Architecture, LayerNode, Shape
from evocnn.architecture.config import Init
from evocnn.architecture.layers import Dense
from evocnn.nn.optimizers import transform_filters

Weights = dict[str, np.ndarray]
"""By names such as `conv2.kernel`, which are those of the exported module."""

IDENTITY_INIT_MIN_CHANNELS = 5
"""Fewer channels are an input's colors, which are not worth passing on unchanged."""


def init_weights(architecture: Architecture, seed: int, basis: np.ndarray | None = None) -> Weights:
    """With a whitening `basis`, the first filters are sampled for whitened patches."""
    rng, init = np.random.default_rng(seed), architecture.config.init
    weights = {
        f"{node.name}.{name}": (
            _init_kernel(shape, init, rng).astype(np.float32, copy=False)
            if name.endswith("kernel")
            else np.full(shape, name in ("scale", "var"), np.float32)
        )
        for node in architecture.get_graph()
        for name, shape in node.weight_shapes.items()
    }
    if basis is not None:
        weights["conv1.kernel"] = transform_filters(basis[0], weights["conv1.kernel"])
    if init == "identity":
        *_, last = architecture.get_graph()
        weights[f"{last.name}.kernel"] *= 0.1  # The initial predictions are nearly uniform.
    return weights


def _init_kernel(shape: Shape, init: Init, rng: np.random.Generator) -> np.ndarray:
    kernel = rng.standard_normal(shape, np.float32)
    fan_in, fan_out = prod(shape[:-1]), prod(shape[:-2]) * shape[-1]
    if init == "orthogonal":
        left, _, right = np.linalg.svd(kernel.reshape(fan_in, -1), full_matrices=False)
        return (left @ right).reshape(shape)
    kernel *= {"he": fan_in / 2, "glorot": (fan_in + fan_out) / 2}.get(init, fan_in) ** -0.5
    if init == "identity" and len(shape) == 4 and shape[2] >= IDENTITY_INIT_MIN_CHANNELS:
        # Near-identity filters let a deep network start out like a shallow one.
        shared = np.arange(min(shape[2:]))
        kernel[..., : len(shared)] *= 0.3
        kernel[(shape[0] - 1) // 2, (shape[1] - 1) // 2, shared, shared] += 1
    return kernel


def transfer_weights(target: Architecture, source: Architecture, weights: Weights) -> Weights:
    """Return the source's layers below its head, up to the first that differs in the target."""

    def get_lower_layers(architecture: Architecture) -> list[LayerNode]:
        *hidden, _ = (node for node in architecture.get_graph() if node.weight_shapes)
        convolutional = list(takewhile(lambda node: not isinstance(node.layer, Dense), hidden))
        return convolutional or hidden

    transferred: Weights = {}
    if target.config.activation != source.config.activation:
        return transferred
    for new, old in zip(get_lower_layers(target), get_lower_layers(source), strict=False):
        layer_weights = {name: weights[f"{old.name}.{name}"] for name in old.weight_shapes}
        if (
            not transferred
            and target.input_shape[2] != source.input_shape[2]
            and old.input_shape == source.input_shape
        ):
            layer_weights |= _adapt_input_channels(layer_weights, target.input_shape[2])
        shapes = {name: value.shape for name, value in layer_weights.items()}
        if new.layer != old.layer or shapes != new.weight_shapes:
            break
        transferred |= {f"{new.name}.{name}": value for name, value in layer_weights.items()}
    return transferred


def _adapt_input_channels(layer_weights: Weights, channels: int) -> Weights:
    """Return a first kernel for `channels` whose response to a gray input is unchanged."""
    if "kernel" not in layer_weights or (kernel := layer_weights["kernel"]).ndim < 4:
        return {}
    return {"kernel": (kernel.sum(axis=2, keepdims=True) / channels).repeat(channels, 2)}
