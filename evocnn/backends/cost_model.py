"""The training time of a network on a reference device of each platform.

A run with a time budget measures its own device's speed relative to the reference.
"""

from collections.abc import Callable
from math import prod, sqrt
from typing import NamedTuple

from evocnn.architecture import Architecture, LayerNode, Shape
from evocnn.architecture.graph import INPUT_ID
from evocnn.architecture.layers import Conv, Pool
from evocnn.backends.config import Platform

# For one x86 core. Fitted to 20 networks, most of which they predict within 10%.
CPU_SECONDS_PER_PRODUCT = 1e-12
CPU_SECONDS_PER_VALUE = 2.3e-9
CPU_SECONDS_PER_DOWNSAMPLED_VALUE = 1e-9
CPU_SECONDS_PER_PARAMETER = 2.4e-10
CPU_SECONDS_PER_SUBGRAPH = 1e-6

CPU_PRODUCTS_PER_MAC = 40
"""Of a convolution that does not use Winograd's algorithm."""

# Estimates for an H100 at batch size 512, not fitted to measurements.
GPU_SECONDS_PER_MAC = 1.3e-14
GPU_SECONDS_PER_VALUE = 6e-12
GPU_SECONDS_PER_SUBGRAPH = 1e-7

GPU_MIN_CHANNELS = 32
"""Tensor cores take as long for fewer channels as for this many."""


def estimate_cpu_layer_seconds(node: LayerNode) -> float:
    """MACs alone would mislead: Winograd's algorithm makes wide layers and large kernels cheap,
    and large feature maps are bound by memory. A convolution includes its norm and pooling.
    """
    seconds = CPU_SECONDS_PER_PARAMETER * node.count_parameters()
    seconds += CPU_SECONDS_PER_SUBGRAPH * bool(node.weight_shapes)
    if isinstance(conv := node.layer, Conv):
        inputs, outputs = prod(node.input_shape), prod(node.output_shape)
        products = CPU_PRODUCTS_PER_MAC * node.count_macs() * (2 if conv.separable else 1)
        if conv.supports_winograd and not conv.separable:
            products = inputs * conv.filters * prod(size + 7 for size in conv.kernel)
        # The first layer needs no input gradient, but its input has to be augmented.
        values = inputs + outputs if node.name != "conv1" else 7 * inputs + 0.4 * outputs
        seconds += CPU_SECONDS_PER_PRODUCT * products + CPU_SECONDS_PER_VALUE * values
    elif isinstance(node.layer, Pool) and node.inputs == (INPUT_ID,):
        seconds += CPU_SECONDS_PER_DOWNSAMPLED_VALUE * prod(node.input_shape)
    return seconds


def estimate_gpu_layer_seconds(node: LayerNode) -> float:
    """Sum kernel launches, arithmetic and memory traffic."""
    seconds = GPU_SECONDS_PER_SUBGRAPH * bool(node.weight_shapes)
    if isinstance(conv := node.layer, Conv):
        padding = max(GPU_MIN_CHANNELS / node.input_shape[-1], 1)
        padding *= max(GPU_MIN_CHANNELS / conv.filters, 1)
        values = (prod(node.input_shape) + prod(node.output_shape)) * (2 if conv.separable else 1)
        return (
            seconds
            + GPU_SECONDS_PER_MAC * node.count_macs() * padding
            + GPU_SECONDS_PER_VALUE * values
        )
    return seconds + GPU_SECONDS_PER_MAC * node.count_macs()


class CostModel(NamedTuple):
    """All seconds are those of the reference device."""

    estimate_layer_seconds: Callable[[LayerNode], float]
    """To train one layer on one sample."""
    min_sample_seconds: float
    """The launch overhead for one sample, however small the network."""
    typical_pixel_seconds: float
    """To train a typical network, for each pixel of a sample."""
    untimed_sample_scale: int
    """Multiplies the samples that each candidate adds to a budget without a deadline."""
    size_coefficient: float
    """Scales `get_target_sample_seconds`."""
    rung_overhead: float
    """A first rung's total time, as a multiple of its training time."""
    max_probe_seconds: float
    """For measuring the device's speed."""
    validation_cost_ratio: float
    """Evaluating a sample during the search, as a multiple of training on it."""
    test_cost_ratio: float
    """The same at the precision of an exported model."""
    min_segment_seconds: float
    """Between two checkpoints. The device is idle while one is transferred and saved."""

    def estimate_sample_seconds(self, architecture: Architecture) -> float:
        return sum(map(self.estimate_layer_seconds, architecture.get_graph()))

    def get_target_sample_seconds(self, input_shape: Shape, training_seconds: float) -> float:
        """A longer training goes mostly to more samples, and the rest to a larger network."""
        return self.size_coefficient * training_seconds ** (1 / 3) * sqrt(prod(input_shape))


COST_MODELS: dict[Platform, CostModel] = {
    "cpu": CostModel(
        estimate_cpu_layer_seconds,
        min_sample_seconds=3e-5,
        typical_pixel_seconds=2.5e-7,
        untimed_sample_scale=1,
        size_coefficient=1.8e-6,
        rung_overhead=2,
        max_probe_seconds=0.5,
        validation_cost_ratio=0.4,
        test_cost_ratio=0.4,
        min_segment_seconds=1.5,
    ),
    "gpu": CostModel(
        estimate_gpu_layer_seconds,
        min_sample_seconds=2e-6,
        typical_pixel_seconds=2e-9,
        untimed_sample_scale=16,
        size_coefficient=6e-8,
        rung_overhead=1,
        max_probe_seconds=0.15,
        validation_cost_ratio=1,
        test_cost_ratio=4,
        min_segment_seconds=6,
    ),
}
