"""Job configs and memory estimates of the fused backend."""

from collections.abc import Callable
from math import prod
from typing import TYPE_CHECKING

from msgspec.structs import replace

from evocnn.architecture import Architecture
from evocnn.backends.base import Backend, Resources
from evocnn.backends.config import ExecutionConfig
from evocnn.data.info import DatasetInfo

if TYPE_CHECKING:
    from evocnn.backends.runtime import Runtime
    from evocnn.data.dataset import Dataset

GPU_STEPS_PER_CALL = 8
"""A CPU runs one, since convolutions inside an XLA loop are 5 to 30 times slower there."""

CPU_MAX_BATCH_SIZE = 32

QUEUED_JOB_COUNT = 2
"""Jobs that a worker accepts beyond those that compile: one trains, and one is ready to."""

WORKING_COPIES = 2
"""Of the largest layer's feature maps, as gradients and cuDNN's workspace."""

WEIGHT_COPIES = 12
"""As optimizer state, gradients and updates, and the state of the jobs before and after."""


class FusedBackend(Backend):
    name = "fused"

    @property
    def max_thread_count(self) -> int:
        return 1

    def count_concurrent_jobs(self, core_count: int) -> int:
        if self.platform == "cpu" and not self.options.compile_threads:
            return 1  # Compilation would only take the core from training.
        return self._count_compile_threads(core_count) + QUEUED_JOB_COUNT

    def select_search_config(self, info: DatasetInfo, rung_samples: int = 0) -> ExecutionConfig:
        is_gpu = self.platform == "gpu"
        return ExecutionConfig(
            self._select_batch_size(info, CPU_MAX_BATCH_SIZE),
            dtype=self._get_dtype(),
            steps_per_call=self.options.steps_per_call or (GPU_STEPS_PER_CALL if is_gpu else 1),
            autotune=is_gpu and self.options.autotune == "all",
        )

    def select_final_config(
        self, info: DatasetInfo, architecture: Architecture, thread_count: int, samples: int = 0
    ) -> ExecutionConfig:
        config = self.select_search_config(info)
        if samples and self.platform == "gpu" and self.options.autotune == "final":
            return replace(config, autotune=True)
        return config

    def select_test_config(self, final_config: ExecutionConfig) -> ExecutionConfig:
        return replace(final_config, dtype="float32", autotune=False, inference_only=True)

    def estimate_memory_bytes(self, architecture: Architecture, config: ExecutionConfig) -> int:
        """Assume bfloat16 unless the config says float32. If that is wrong, the batch is halved."""
        layers = [node for node in architecture.get_graph() if node.weight_shapes]
        map_sizes = [prod(node.input_shape) + prod(node.output_shape) for node in layers]
        saved = 0 if config.inference_only else sum(map_sizes) / 2
        value_bytes = 4 if config.dtype == "float32" else 2
        activations = config.batch_size * value_bytes * (saved + WORKING_COPIES * max(map_sizes))
        return round(activations + 4 * WEIGHT_COPIES * architecture.parameters)

    def load_dataset(
        self, dataset: "Dataset", resources: Resources, get_time: Callable[[], float]
    ) -> "Runtime":
        from evocnn.backends.fused.runtime import FusedRuntime

        thread_count = self._count_compile_threads(resources.core_count)
        return FusedRuntime(dataset, resources.free_bytes, thread_count, get_time)

    def _count_compile_threads(self, core_count: int) -> int:
        return self.options.compile_threads or (core_count if self.platform == "gpu" else 1)
