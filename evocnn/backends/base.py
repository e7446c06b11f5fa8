"""The interface that planning and the worker pool use, and the choices common to all backends."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from math import floor, inf, log2, prod
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from evocnn.architecture import Architecture
from evocnn.backends.config import MIN_BATCH_SIZE, BackendOptions, DType, ExecutionConfig, Platform
from evocnn.data.info import DatasetInfo

if TYPE_CHECKING:
    from evocnn.backends.runtime import Runtime
    from evocnn.data.dataset import Dataset

CPU_MAX_BATCH_PIXELS, GPU_MAX_BATCH_PIXELS = 128 * 32 * 32, 512 * 64 * 64
"""Above `SMALL_BATCH_SIZE`. A larger batch would take more memory and gain no speed."""

SMALL_BATCH_SIZE, CPU_MAX_BATCH_SIZE, GPU_MAX_BATCH_SIZE = 32, 128, 512

SMALL_BATCH_MAX_PIXELS: dict[Platform, int] = {"cpu": 32 * 160 * 160, "gpu": 32 * 512 * 512}
"""Larger inputs get a batch below `SMALL_BATCH_SIZE`, which bounds a step's time and memory."""

GPU_MIN_STEPS_PER_EPOCH = 16


class Resources(NamedTuple):
    """What one worker may use."""

    core_count: int = 1
    free_bytes: float = inf
    """The smaller of its free memory on the host and on its device."""


@dataclass(frozen=True)
class Backend(ABC):
    name: ClassVar[str]
    platform: Platform
    options: BackendOptions

    @property
    @abstractmethod
    def max_thread_count(self) -> int:
        """The workers that can share the batches of one training."""

    @abstractmethod
    def count_concurrent_jobs(self, core_count: int) -> int:
        """Return how many jobs a worker accepts at once. It trains one of them at a time."""

    @abstractmethod
    def select_search_config(self, info: DatasetInfo, rung_samples: int = 0) -> ExecutionConfig:
        """All rungs share the config, since another one would need other executables.

        `rung_samples` is the length of the first rung, or 0 if it is not yet known.
        """

    @abstractmethod
    def select_final_config(
        self, info: DatasetInfo, architecture: Architecture, thread_count: int, samples: int = 0
    ) -> ExecutionConfig:
        """`samples` is the length of the training, or 0 for a job that only evaluates."""

    @abstractmethod
    def select_test_config(self, final_config: ExecutionConfig) -> ExecutionConfig:
        """Return the config for the reported metrics, which an export has to reproduce."""

    @abstractmethod
    def estimate_memory_bytes(self, architecture: Architecture, config: ExecutionConfig) -> int:
        """Estimate a job's peak memory, beyond that of an idle worker."""

    @abstractmethod
    def load_dataset(
        self, dataset: "Dataset", resources: Resources, get_time: Callable[[], float]
    ) -> "Runtime":
        """Create the runtime that compiles, trains and evaluates. Only a worker calls this."""

    def _get_dtype(self) -> DType:
        is_cpu_default = self.options.dtype == "auto" and self.platform == "cpu"
        return "float32" if is_cpu_default else self.options.dtype

    def _select_batch_size(self, info: DatasetInfo, max_cpu_batch_size: float) -> int:
        """A larger batch amortizes a step's fixed costs, but leaves fewer steps."""
        pixel_count = prod(info.layout.shape[:2])
        if self.options.batch_size:
            return self.options.batch_size
        if self.platform == "cpu":
            limit = min(max_cpu_batch_size, CPU_MAX_BATCH_SIZE, CPU_MAX_BATCH_PIXELS / pixel_count)
        else:
            epoch_limit = info.counts["train"] / GPU_MIN_STEPS_PER_EPOCH
            limit = min(GPU_MAX_BATCH_SIZE, GPU_MAX_BATCH_PIXELS / pixel_count, epoch_limit)
        small_limit = min(SMALL_BATCH_SIZE, SMALL_BATCH_MAX_PIXELS[self.platform] / pixel_count)
        return 2 ** floor(log2(max(limit, small_limit, MIN_BATCH_SIZE)))
