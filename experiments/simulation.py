"""Simulated devices. The coordinator, the pool and each worker's job scheduling are real.

Compiling and training only sleep for as long as they would take, and the logits are synthetic.
"""

import pickle
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from unittest import mock
from zlib import crc32

import numpy as np

from evocnn.architecture import Architecture
from evocnn.backends.config import ExecutionConfig
from evocnn.backends.cost_model import COST_MODELS
from evocnn.backends.failures import JobFailure
from evocnn.backends.jobs import EvalSpec, Job
from evocnn.backends.runtime import Runtime
from evocnn.backends.trainer import TrainStats
from evocnn.data.dataset import Dataset
from evocnn.workers.machine import Machine
from evocnn.workers.messages import DeviceSlot, JobResponse, LoadRequest, Ready
from evocnn.workers.pool import Pool


class BusyInterval(NamedTuple):
    slot: DeviceSlot
    job: Job
    start_time: float
    seconds: float


@dataclass(eq=False)
class SimulatedHost:
    machine: Machine
    compile_seconds: float = 0.4
    relative_throughput: float = 1.0
    first_rung_seconds: float | None = None
    """If set, every candidate's first rung takes this long, whatever the network."""
    startup_seconds: float = 0.0
    get_failure: Callable[[Job], JobFailure | None] = lambda job: None
    has_real_sizes: bool = True
    """If false, the weights that jobs return are a single value."""
    sleep: Callable[[float], None] = time.sleep
    get_time: Callable[[], float] = time.monotonic
    jobs: list[Job] = field(default_factory=list)
    busy_intervals: list[BusyInterval] = field(default_factory=list)
    is_disconnected: bool = False

    def create_pool(self) -> Pool:
        pool, worker_count = Pool(), self.machine.max_parallel_workers
        for _ in range(worker_count):
            pool.add_worker(self, worker_count)
        return pool

    def replace_local_workers(self) -> AbstractContextManager:
        return mock.patch(
            "evocnn.orchestration.runner.start_local_pool", return_value=self.create_pool()
        )

    def launch_worker(self, slot: DeviceSlot) -> "SimulatedConnection":
        return SimulatedConnection(self, slot)

    def upload_dataset(self, dataset: Dataset) -> Path:
        self.dataset = dataset
        return dataset.directory


class SimulatedConnection:
    def __init__(self, host: SimulatedHost, slot: DeviceSlot) -> None:
        self._host, self._slot = host, slot

    def exchange_messages(self, request_id: int, content: bytes) -> bytes:
        host, request = self._host, pickle.loads(content)
        if isinstance(request, LoadRequest):
            time.sleep(host.startup_seconds)
            self._runtime = SimulatedRuntime(host, self._slot)
            return pickle.dumps(Ready(f"simulated {'GPU' if self._slot.gpu else 'CPU'}", None))
        host.jobs.append(request.job)
        result = host.get_failure(request.job) or self._runtime.run_job(request.job)
        return pickle.dumps(JobResponse(result, needs_restart=False))

    def close(self) -> None:
        pass


class SimulatedRuntime(Runtime):
    def __init__(self, host: SimulatedHost, slot: DeviceSlot) -> None:
        super().__init__(host.dataset, slot.core_count, host.get_time)
        self._host, self._slot = host, slot

    def _build_program(self, architecture: Architecture, config: ExecutionConfig) -> None:
        self._host.sleep(self._host.compile_seconds)

    def _create_trainer(self, program: None, job: Job, parallel_map: object) -> "SimulatedTrainer":
        return SimulatedTrainer(self._host, self._slot, job)


class SimulatedTrainer:
    def __init__(self, host: SimulatedHost, slot: DeviceSlot, job: Job) -> None:
        self._host, self._slot, self._job = host, slot, job
        self._rng = np.random.default_rng(crc32(str(job.architecture).encode()))
        self._cost_model = COST_MODELS["gpu" if slot.gpu else "cpu"]
        cost = self._cost_model.estimate_sample_seconds(job.architecture)
        throughput = host.relative_throughput * job.config.thread_count
        self._sample_seconds = cost * self._rng.uniform(0.8, 1.25) / throughput
        is_first_rung = job.training and job.evaluations and not (job.weights or job.training_id)
        self._fixed_seconds = host.first_rung_seconds if is_first_rung else None

    def train(self, get_time: Callable[[], float]) -> TrainStats:
        sample_count = self._job.training.step_count * self._job.config.global_batch_size
        self._occupy_device(self._fixed_seconds or sample_count * self._sample_seconds)
        return TrainStats(0.0, self._sample_seconds, 1.0)

    def reestimate_statistics(self) -> None:
        pass

    def compute_outputs(self, spec: EvalSpec) -> np.ndarray:
        labels = self._host.dataset.y[spec.split][: spec.sample_count]
        if not self._fixed_seconds:
            cost_ratio = self._cost_model.validation_cost_ratio
            self._occupy_device(cost_ratio * len(labels) * self._sample_seconds)
        signal = np.eye(self._job.architecture.class_count, dtype=np.float32) * self._rng.uniform(
            2, 3
        )
        return signal[labels] + self._rng.standard_normal((len(labels), len(signal)), np.float32)

    def fetch_weights(self) -> dict[str, np.ndarray]:
        size = self._job.architecture.parameters if self._host.has_real_sizes else 1
        return {"all": np.zeros(size, np.float32)}

    def _occupy_device(self, seconds: float) -> None:
        interval = BusyInterval(self._slot, self._job, self._host.get_time(), seconds)
        self._host.busy_intervals.append(interval)
        self._host.sleep(seconds)
