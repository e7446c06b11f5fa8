"""Running jobs inside a worker: many compile at once, while one at a time uses the device."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Lock, Semaphore
from typing import Any

import jax
import numpy as np

from evocnn.architecture import Architecture
from evocnn.backends.compilation_cache import enable_compilation_cache
from evocnn.backends.config import DType, ExecutionConfig
from evocnn.backends.failures import DIVERGED, OUT_OF_MEMORY, JobFailure
from evocnn.backends.jobs import Job, JobResult
from evocnn.backends.trainer import Trainer, TrainStats
from evocnn.data.dataset import Dataset

ParallelMap = Callable[..., Iterator[Any]]
"""Like `map`, but it may run its calls on different cores."""

MAX_STAGED_JOBS = 3
"""Jobs with state on the device: one is uploaded, one trains, and one is downloaded."""

CACHED_PROGRAMS_PER_THREAD = 4
MIN_BFLOAT16_COMPUTE_CAPABILITY = 8.0

_OUT_OF_MEMORY_PATTERN = re.compile("EXHAUSTED|ALLOC_FAILED|out.of.memory", re.IGNORECASE)


def start_jax() -> tuple[str, int | None]:
    """Configure JAX for a worker. Return the device's name, and a GPU's memory limit in bytes."""
    # Threads can share a batch only if each runs its own executables.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    enable_compilation_cache()
    device = jax.devices()[0]
    return str(device.device_kind), (device.memory_stats() or {}).get("bytes_limit")


def is_device_usable() -> bool:
    """After some errors, such as an illegal address, CUDA rejects all work from the process."""
    try:
        jax.device_get(jax.device_put(np.zeros(1, np.float32)))
    except jax.errors.JaxRuntimeError:
        return False
    return True


def resolve_dtype(dtype: DType, device: Any) -> str:
    if dtype != "auto":
        return dtype
    capability = device.compute_capability if device.platform == "gpu" else 0
    return "bfloat16" if float(capability) >= MIN_BFLOAT16_COMPUTE_CAPABILITY else "float32"


class Runtime(ABC):
    """A backend's compiler, dataset and device. Its methods may be called from many threads."""

    resident_bytes = 0
    """The device memory that the dataset occupies."""

    def __init__(
        self, dataset: Dataset, compile_thread_count: int, get_time: Callable[[], float]
    ) -> None:
        self._dataset = dataset
        self._get_time, self._compiler = get_time, ThreadPoolExecutor(compile_thread_count)
        self._staging_slots, self._device_lock = Semaphore(MAX_STAGED_JOBS), Lock()
        self._programs: dict[tuple[Architecture, ExecutionConfig], Future[Any]] = {}
        """In order of their latest use."""
        self._programs_lock = Lock()
        self._max_program_count = CACHED_PROGRAMS_PER_THREAD * compile_thread_count

    @abstractmethod
    def _build_program(self, architecture: Architecture, config: ExecutionConfig) -> Any: ...

    @abstractmethod
    def _create_trainer(self, program: Any, job: Job, parallel_map: ParallelMap) -> Trainer: ...

    def compile_program(self, architecture: Architecture, config: ExecutionConfig) -> Future[Any]:
        """Start compiling in the background, unless a recent job has done so."""
        with self._programs_lock:
            future = self._programs.pop((architecture, config), None)
            if future is None or (future.done() and future.exception()):
                future = self._compiler.submit(self._build_program, architecture, config)
            self._programs[architecture, config] = future
            if len(self._programs) > self._max_program_count:
                del self._programs[next(iter(self._programs))]
            return future

    def run_job(self, job: Job, parallel_map: ParallelMap = map) -> JobResult | JobFailure:
        try:
            return self._run_job(job, parallel_map)
        except MemoryError:
            return OUT_OF_MEMORY
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            if _OUT_OF_MEMORY_PATTERN.search(str(error)):
                return OUT_OF_MEMORY
            if isinstance(error, ValueError):
                raise
            return JobFailure(str(error).partition("\n")[0])

    def _run_job(self, job: Job, parallel_map: ParallelMap) -> JobResult | JobFailure:
        start_time = self._get_time()
        program = self.compile_program(job.architecture, job.config).result()
        compile_seconds = self._get_time() - start_time
        if job.is_compile_only:
            return JobResult(seconds=compile_seconds, compile_seconds=compile_seconds)
        with self._staging_slots:
            trainer = self._create_trainer(program, job, parallel_map)
            with self._device_lock:
                start_time = self._get_time()
                stats = trainer.train(self._get_time) if job.training else TrainStats()
                trainer.reestimate_statistics()
                outputs = tuple(map(trainer.compute_outputs, job.evaluations))
                seconds = compile_seconds + self._get_time() - start_time
            weights = trainer.fetch_weights() if job.training else {}
            del trainer
        if not all(np.isfinite(values).all() for values in (*outputs, *weights.values())):
            return DIVERGED
        statistics = tuple(
            spec.task.compute_statistics(
                values, self._dataset.y[spec.split][: len(values)], keep_outputs=spec.keep_outputs
            )
            for spec, values in zip(job.evaluations, outputs, strict=True)
        )
        compile_seconds += stats.warmup_seconds
        return JobResult(
            weights, statistics, seconds, compile_seconds, stats.sample_seconds, stats.loss
        )
