"""Job configs and memory estimates of the blockwise backend."""

from collections.abc import Callable
from math import prod
from typing import TYPE_CHECKING

from msgspec.structs import replace

from evocnn.architecture import Architecture, LayerNode
from evocnn.architecture.layers import Conv
from evocnn.backends.base import Backend, Resources
from evocnn.backends.config import ExecutionConfig
from evocnn.backends.cost_model import COST_MODELS
from evocnn.data.info import DatasetInfo

if TYPE_CHECKING:
    from evocnn.backends.runtime import Runtime
    from evocnn.data.dataset import Dataset

MAX_THREAD_COUNT = 8
"""Threads contend for the GIL to launch executables, and each one enlarges the global batch."""

MIN_SECONDS_TO_RECOMPILE = 15
"""A shorter final training would not recover the time to compile new executables."""

WORKING_COPIES = 6
"""Of the largest layer's feature maps, as tiles, patches and gradients."""

WEIGHT_COPIES = 10
"""As optimizer state, gradients, updates, and messages to and from the worker."""

WINOGRAD_KERNEL_COPIES = 10
"""Of each (input channel, filter) pair, for each row of a feature map."""


class BlockwiseBackend(Backend):
    name = "blockwise"

    @property
    def max_thread_count(self) -> int:
        return MAX_THREAD_COUNT if self.platform == "cpu" else 1

    def count_concurrent_jobs(self, core_count: int) -> int:
        return 1

    def select_search_config(self, info: DatasetInfo, rung_samples: int = 0) -> ExecutionConfig:
        batch_size = self._select_batch_size(info, rung_samples / 100)
        return ExecutionConfig(batch_size, 1, self._get_dtype(), self.platform == "cpu")

    def select_final_config(
        self, info: DatasetInfo, architecture: Architecture, thread_count: int, samples: int = 0
    ) -> ExecutionConfig:
        seconds = samples * COST_MODELS["cpu"].estimate_sample_seconds(architecture)
        is_short = self.platform == "cpu" and seconds < MIN_SECONDS_TO_RECOMPILE
        limit = 0 if is_short else min(samples / thread_count / 1000, 64)
        batch_size = self._select_batch_size(info, limit)
        return ExecutionConfig(batch_size, thread_count, self._get_dtype(), is_short)

    def select_test_config(self, final_config: ExecutionConfig) -> ExecutionConfig:
        return replace(final_config, dtype="float32", inference_only=self.platform == "gpu")

    def estimate_memory_bytes(self, architecture: Architecture, config: ExecutionConfig) -> int:
        layers = [node for node in architecture.get_graph() if node.weight_shapes]
        map_sizes = [prod(node.input_shape) + prod(node.output_shape) for node in layers]
        activations = config.global_batch_size * (sum(map_sizes) + WORKING_COPIES * max(map_sizes))
        tiled_kernels = config.thread_count * sum(map(_count_tiled_kernel_values, layers))
        weights = (WEIGHT_COPIES + config.thread_count) * architecture.parameters
        return 4 * (activations + tiled_kernels + weights)

    def load_dataset(
        self, dataset: "Dataset", resources: Resources, get_time: Callable[[], float]
    ) -> "Runtime":
        from evocnn.backends.blockwise.runtime import BlockwiseRuntime

        return BlockwiseRuntime(dataset, 1, get_time)


def _count_tiled_kernel_values(node: LayerNode) -> int:
    if isinstance(conv := node.layer, Conv) and conv.supports_winograd:
        return WINOGRAD_KERNEL_COPIES * node.input_shape[0] * node.input_shape[2] * conv.filters
    return 0
