"""Compiling fused executables, and calling them."""

import sys
from collections import deque
from collections.abc import Callable, Iterator
from threading import Lock
from typing import NamedTuple

import jax
import numpy as np

from evocnn.architecture import Architecture
from evocnn.backends.batches import Batches
from evocnn.backends.config import ExecutionConfig
from evocnn.backends.fused.device_data import DeviceData, load_device_data
from evocnn.backends.fused.program import (
    Carry,
    Constants,
    Executable,
    Samples,
    create_network,
    get_compiler_options,
    lower_program,
)
from evocnn.backends.jobs import Job
from evocnn.backends.runtime import ParallelMap, Runtime, resolve_dtype
from evocnn.backends.trainer import Trainer
from evocnn.data.dataset import Dataset
from evocnn.data.info import Split
from evocnn.nn.network import Network
from evocnn.nn.recipe import Augmentation
from evocnn.nn.whitening import get_basis_size

GIL_SWITCH_SECONDS = 2e-4
"""The training thread waits this long for the GIL after each call, while another thread traces."""

MAX_CALLS_IN_FLIGHT = 3
"""Each holds its inputs on the device, and a host that is far ahead would send no heartbeats."""


class Program(NamedTuple):
    network: Network
    executable: Executable


class FusedRuntime(Runtime):
    def __init__(
        self,
        dataset: Dataset,
        free_bytes: float,
        compile_thread_count: int,
        get_time: Callable[[], float],
    ) -> None:
        super().__init__(dataset, compile_thread_count, get_time)
        self._data = load_device_data(dataset, free_bytes)
        self.resident_bytes = self._data.resident_bytes
        self._tracing_lock = Lock()
        if compile_thread_count > 1:
            sys.setswitchinterval(GIL_SWITCH_SECONDS)

    def _build_program(self, architecture: Architecture, config: ExecutionConfig) -> Program:
        device = jax.devices()[0]
        samples = self._data.describe_samples(config.steps_per_call * config.batch_size)
        # Tracing holds the GIL, so concurrent traces would all finish as late as the last.
        with self._tracing_lock:
            network = create_network(architecture, resolve_dtype(config.dtype, device))
            lowered = lower_program(network, config, samples, device)
        options = get_compiler_options(config) if device.platform == "gpu" else None
        return Program(network, lowered.compile(options))

    def _create_trainer(self, program: Program, job: Job, parallel_map: ParallelMap) -> Trainer:
        return FusedTrainer(program, job, self._dataset, self._data)


class FusedTrainer(Trainer):
    def __init__(self, program: Program, job: Job, dataset: Dataset, data: DeviceData) -> None:
        super().__init__(program.network, job, dataset)
        self._executable, self._data = program.executable, data
        basis = self.basis
        if basis is None and (size := get_basis_size(self.network.architecture)):
            basis = np.zeros((2, size, size), np.float32)  # Evaluation does not use it.
        rates, smoothing = self.peak_learning_rates, self.label_smoothing
        self._constants = jax.device_put(Constants(self.mean, self.std, basis, rates, smoothing))
        self._loss_sum = jax.device_put(np.float32(0))
        if job.training:
            groups = self._iterate_training_batches(self.config.steps_per_call)
            self._training_calls = data.prefetch_calls("train", groups)

    def _run_training_calls(self) -> Iterator[int]:
        return (self.config.steps_per_call for _ in self._run_calls(self._training_calls))

    def _update_statistics(self, groups: Iterator[Batches]) -> None:
        deque(self._run_calls(self._data.prefetch_calls("train", groups)), maxlen=0)

    def _get_mean_loss(self) -> float:
        assert self.job.training
        return float(self._loss_sum) / self.job.training.step_count

    def _compute_logits(
        self, split: Split, sample_count: int, augmentation: Augmentation
    ) -> list[np.ndarray]:
        groups = self._iterate_evaluation_batches(sample_count, augmentation)
        outputs = jax.device_get(list(self._run_calls(self._data.prefetch_calls(split, groups))))
        return [logits.reshape(-1, logits.shape[-1]) for logits in outputs]

    def _run_calls(self, calls: Iterator[tuple[Samples, Batches]]) -> Iterator[jax.Array]:
        """Yield each call's logits, which stay on the device."""
        in_flight = deque[jax.Array]()
        for samples, batches in calls:
            if len(in_flight) == MAX_CALLS_IN_FLIGHT:
                in_flight.popleft().block_until_ready()
            carry = Carry(self.state, self._loss_sum)
            carry, logits = self._executable(carry, self._constants, samples, batches)
            self.state, self._loss_sum = carry
            in_flight.append(logits)
            yield logits
