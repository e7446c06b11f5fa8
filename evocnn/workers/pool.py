"""Dispatching jobs to workers, and replacing the workers that crash, hang or grow too large."""

from collections import deque
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from math import inf
from threading import Condition, Thread
from typing import TYPE_CHECKING, Any, TypeVar

from evocnn.architecture import Architecture
from evocnn.backends import Backend, create_backend
from evocnn.backends.config import BackendOptions, ExecutionConfig, Platform
from evocnn.backends.failures import OUT_OF_MEMORY, JobFailure
from evocnn.data.info import DatasetInfo
from evocnn.errors import EvocnnError
from evocnn.workers.messages import JobRequest, JobResponse
from evocnn.workers.scheduling import (
    PoolCapacity,
    PoolTask,
    WorkerState,
    compute_capacity,
    get_available_bytes,
    group_by_machine,
    select_workers,
)
from evocnn.workers.worker import Host, Worker, WorkerCrashError

if TYPE_CHECKING:
    from evocnn.backends.jobs import Job, JobResult
    from evocnn.data.dataset import Dataset

T = TypeVar("T")

MAX_START_ATTEMPTS = 3

BASE_TIMEOUT_SECONDS, MIN_MACS_PER_SECOND = 600, 1e8
"""A job's timeout is the former, plus the time that its MACs take at the latter."""


class Pool:
    def __init__(self, *, is_elastic: bool = False) -> None:
        """An elastic pool waits for new workers when it has none left."""
        self.capacity, self._is_elastic = PoolCapacity(0, 1, 1, 0), is_elastic
        self.backend: Backend = create_backend("auto", "cpu")
        """Set by `distribute_dataset`."""
        self.last_error = ""
        """Why the last worker was removed."""
        self._states: list[WorkerState] = []
        self._queue: deque[PoolTask] = deque()
        self._max_batch_sizes: dict[tuple[Architecture, bool], int] = {}
        """After running out of memory, by architecture and `inference_only`."""
        self._compilations: dict[tuple[Architecture, ExecutionConfig], Future[Any]] = {}
        self._dataset: Dataset | None = None
        self._error: Exception | None = None
        self._changed = Condition()

    def __len__(self) -> int:
        return len(self._states)

    @property
    def can_compile_ahead(self) -> bool:
        """Whether a worker compiles further jobs while it trains one."""
        return self.count_concurrent_jobs() > len(self)

    def add_worker(self, host: Host, worker_count: int) -> None:
        """Start one of the `worker_count` workers that the host's machine is to have."""
        with self._changed:
            neighbors = group_by_machine(self._states).get(host.machine.identity, [])
            slot = host.machine.allocate_slot([s.worker.slot for s in neighbors], worker_count)
            self._states.append(state := WorkerState(Worker(host, slot)))
            if self._dataset:
                self._run_in_background(self._start_worker, state)

    def remove_disconnected_workers(self) -> None:
        with self._changed:
            for state in list(self._states):
                if state.worker.host.is_disconnected and state.max_job_count and not state.tasks:
                    self._remove_worker(state, "its host is gone")

    def distribute_dataset(
        self,
        dataset: "Dataset",
        backend_name: str = "auto",
        options: BackendOptions = BackendOptions(),
    ) -> str:
        """Select the backend and have every worker load `dataset`. Return their device's name."""
        with self._changed:
            self._dataset, first_states = dataset, list(self._states)
            platform: Platform = "gpu" if all(s.worker.slot.gpu for s in first_states) else "cpu"
            self.backend = create_backend(backend_name, platform, options)
            for state in first_states:
                self._run_in_background(self._start_worker, state)
            while not self._error and any(
                not state.max_job_count for state in self._states if state in first_states
            ):
                self._changed.wait()
            if not self._states or self._error:
                raise self._error or self._make_no_workers_error()
            self.update_capacity()
            workers = (state.worker for state in self._states)
            return ", ".join(sorted({worker.ready.device for worker in workers if worker.ready}))

    def update_capacity(self) -> None:
        """Plan with the current workers."""
        with self._changed:
            if machines := list(group_by_machine(self._states).values()):
                counts = [
                    min(len(neighbors), neighbors[0].worker.host.machine.max_parallel_workers)
                    for neighbors in machines
                ]
                self.capacity = compute_capacity(
                    len(self), counts, self.backend.max_thread_count, self.count_concurrent_jobs()
                )

    def fix_capacity(self, worker_count: int, job_count: int) -> None:
        """Plan with these counts, so that the actual workers cannot affect the result."""
        max_thread_count = self.backend.max_thread_count
        self.capacity = compute_capacity(worker_count, [worker_count], max_thread_count, job_count)

    def count_concurrent_jobs(self) -> int:
        with self._changed:
            return sum(map(self._count_worker_jobs, self._states))

    def submit_job(self, job: "Job") -> "Future[JobResult | JobFailure]":
        with self._changed:
            self._queue.append(task := PoolTask(job))
            self._dispatch_tasks()
        return task.future

    def wait_for_any(self, futures: Collection[Future[T]]) -> list[Future[T]]:
        """Return those of `futures` that are done, once there is at least one."""
        done = wait(futures, return_when=FIRST_COMPLETED).done
        return [future for future in futures if future in done]

    def wait_for_all(self, futures: Collection[Future[T]]) -> list[T]:
        return [self.wait_for_any([future])[0].result() for future in futures]

    def run_jobs(self, jobs: Iterable["Job"]) -> "list[JobResult | JobFailure]":
        return self.wait_for_all(list(map(self.submit_job, jobs)))

    def select_final_config(
        self, info: DatasetInfo, architecture: Architecture, samples: int = 0
    ) -> ExecutionConfig:
        """`samples` is the length of the training, or 0 for a job that only evaluates."""
        thread_count = self.capacity.thread_count
        return self.backend.select_final_config(info, architecture, thread_count, samples)

    def precompile(
        self, architecture: Architecture, config: ExecutionConfig
    ) -> "Future[JobResult | JobFailure]":
        """Submit a job that only compiles, unless the same one has been submitted."""
        from evocnn.backends.jobs import Job

        if (architecture, config) not in self._compilations:
            self._compilations[architecture, config] = self.submit_job(Job(architecture, config))
        return self._compilations[architecture, config]

    @property
    def is_precompiling(self) -> bool:
        return not all(future.done() for future in self._compilations.values())

    def abort_jobs(self, error: Exception) -> None:
        """Raise `error` from every pending and future job, without failing their candidates."""
        with self._changed:
            self._error = self._error or error
            self._dispatch_tasks()

    def close(self) -> None:
        self.abort_jobs(EvocnnError("The workers were stopped."))
        for state in list(self._states):
            state.worker.connection.close()

    def _count_worker_jobs(self, state: WorkerState) -> int:
        return self.backend.count_concurrent_jobs(state.worker.slot.core_count)

    def _dispatch_tasks(self) -> None:
        self._changed.notify_all()
        while self._queue:
            task = self._queue[0]
            if self._error:
                task.future.set_exception(self._error)
            elif self._fit_batch_to_memory(task):
                if not (assigned := select_workers(task, self._states)):
                    return
                for state in assigned:
                    state.tasks.append(task)
                assigned[0].reserved_bytes[task] = task.memory_bytes
                assigned[0].recent_programs.append((task.job.architecture, task.job.config))
                self._run_in_background(self._run_task, task, assigned)
            self._queue.popleft()

    def _fit_batch_to_memory(self, task: PoolTask) -> bool:
        """Halve the batch until the estimate fits. If it never does, end the task."""
        machines = group_by_machine(self._states).values()
        available_bytes = max(map(get_available_bytes, machines), default=inf)
        max_batch_size = self._max_batch_sizes.get(_get_memory_key(task.job), inf)
        job: Job | None = task.job
        while job:
            task.job = job
            task.memory_bytes = self.backend.estimate_memory_bytes(job.architecture, job.config)
            if task.memory_bytes <= available_bytes and job.config.batch_size <= max_batch_size:
                return True
            job = job.halve_batch()
        sizes = (
            f"about {task.memory_bytes / 1e9:.1f} GB of memory, "
            f"and {available_bytes / 1e9:.1f} GB are free"
        )
        if task.job.weights is None:
            task.future.set_result(JobFailure(f"it would need {sizes}"))
        else:  # It has fitted before, so the machine is at fault.
            advice = "Free some memory, or resume the run on another machine"
            task.future.set_exception(EvocnnError(f"Continuing needs {sizes}. {advice}."))
        return False

    def _run_task(self, task: PoolTask, assigned: list[WorkerState]) -> None:
        primary = assigned[0]
        try:
            response, should_retry = self._send_job(task, assigned)
        except Exception as error:
            task.future.set_exception(error)
            raise
        with self._changed:
            del primary.reserved_bytes[task]
            for state in reversed(assigned):
                state.tasks.remove(task)
                self._states.remove(state)
                self._states.append(state)
            if response.needs_restart:
                primary.max_job_count = 0
            should_restart = not primary.max_job_count and not primary.tasks
            if should_retry or self._error:
                self._queue.appendleft(task)
            else:
                task.future.set_result(response.result)
            self._dispatch_tasks()
        if should_restart:
            self._start_worker(primary, is_restart=True)

    def _send_job(self, task: PoolTask, assigned: list[WorkerState]) -> tuple[JobResponse, bool]:
        """Return the response, and whether to retry the task instead of reporting it."""
        job, worker = task.job, assigned[0].worker
        had_neighbors = self._count_worker_jobs(assigned[0]) > 1 and not task.is_exclusive
        cores = tuple(sorted({core for state in assigned for core in state.worker.slot.cores}))
        is_cached, cached_weights = assigned[0].has_weights(job), assigned[0].cached_weights
        cached_weights.pop(job.training_id, None)  # The worker drops its copy too.
        request = JobRequest(replace(job, weights=None) if is_cached else job, cores, is_cached)
        try:
            response = worker.send_request(request, self._get_timeout_seconds(job))
        except WorkerCrashError as error:
            worker.connection.close()  # After a timeout, this ends its other jobs too.
            should_retry = task.record_crash(error, had_neighbors=had_neighbors)
            should_retry &= not job.is_compile_only
            return JobResponse(JobFailure(str(error)), needs_restart=True), should_retry
        if job.training_id and job.is_unfinished and not isinstance(response.result, JobFailure):
            cached_weights[job.training_id] = response.result.weights
        if job.is_compile_only or not isinstance(failure := response.result, JobFailure):
            return response, False
        if failure == OUT_OF_MEMORY:
            if smaller := job.halve_batch():
                self._max_batch_sizes[_get_memory_key(job)] = smaller.config.batch_size
            return response, smaller is not None
        # One job's device error fails all jobs that share the process.
        is_shared_error = had_neighbors and response.needs_restart
        crash = WorkerCrashError(failure.reason)
        return response, is_shared_error and task.record_crash(crash, had_neighbors=True)

    def _get_timeout_seconds(self, job: "Job") -> float:
        assert self._dataset
        labels = self._dataset.y
        samples = sum(spec.sample_count or len(labels[spec.split]) for spec in job.evaluations)
        samples += job.training.step_count * job.config.global_batch_size if job.training else 0
        return BASE_TIMEOUT_SECONDS + samples * job.architecture.macs / MIN_MACS_PER_SECOND

    def _start_worker(self, state: WorkerState, *, is_restart: bool = False) -> None:
        assert self._dataset
        worker, reason = state.worker, "its host is gone"
        for attempt in range(MAX_START_ATTEMPTS):
            with self._changed:  # So that no process starts while the pool is being closed.
                if self._error or worker.host.is_disconnected:
                    break
                if attempt or is_restart:
                    worker.restart_process()
                    state.recent_programs.clear()
                    state.cached_weights.clear()
            try:
                worker.load_dataset(self._dataset, self.backend)
            except WorkerCrashError as error:
                reason = str(error)
                continue
            with self._changed:
                state.max_job_count = self._count_worker_jobs(state)
                self._dispatch_tasks()
            return
        with self._changed:
            self._remove_worker(state, reason)

    def _remove_worker(self, state: WorkerState, reason: str) -> None:
        state.worker.connection.close()
        self._states.remove(state)
        self.last_error = reason
        if not self._states and not self._is_elastic:
            self.abort_jobs(self._make_no_workers_error())
        self._dispatch_tasks()

    def _make_no_workers_error(self) -> EvocnnError:
        return EvocnnError(
            f"No worker could start: {self.last_error.replace('its worker', 'it')}. "
            "Check that JAX runs on that machine, and then resume."
        )

    def _run_in_background(self, function: Callable[..., None], *arguments: Any) -> None:
        def run_guarded() -> None:
            try:
                function(*arguments)
            except Exception as error:  # Otherwise the run would wait forever.
                self.abort_jobs(error)

        Thread(target=run_guarded, daemon=True).start()


def _get_memory_key(job: "Job") -> tuple[Architecture, bool]:
    return job.architecture, job.config.inference_only
