"""Which workers run a job, and whether a job is retried. No threads or I/O here."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from math import inf
from typing import TYPE_CHECKING, NamedTuple

from evocnn.architecture import Architecture
from evocnn.backends.config import ExecutionConfig
from evocnn.backends.failures import JobFailure
from evocnn.workers.worker import (
    HostUnreachableError,
    Worker,
    WorkerCrashError,
    WorkerTimeoutError,
)

if TYPE_CHECKING:
    from evocnn.backends.jobs import Job, JobResult
    from evocnn.nn.weights import Weights

MAX_DISCONNECT_COUNT = 5
"""Of hosts during one job, before the job is taken to be the cause."""

RECENT_PROGRAM_COUNT = 64


class PoolCapacity(NamedTuple):
    """The numbers that a run plans with."""

    worker_count: int
    thread_count: int
    """The workers that share one final training."""
    parallel_final_count: int
    """The final trainings that can run at the same time."""
    concurrent_job_count: int
    """The jobs that all workers accept at once, including those that only compile or wait."""


def compute_capacity(
    worker_count: int, parallel_counts: Sequence[int], max_thread_count: int, job_count: int
) -> PoolCapacity:
    """`parallel_counts` has the workers that can compute at the same time on each machine."""
    thread_count = min(max(parallel_counts), max_thread_count)
    final_count = sum(count // thread_count for count in parallel_counts)
    return PoolCapacity(worker_count, thread_count, final_count, job_count)


@dataclass(eq=False)
class PoolTask:
    """A job in the pool."""

    job: "Job"
    future: "Future[JobResult | JobFailure]" = field(default_factory=Future)
    memory_bytes: int = 0
    crash_count: int = 0
    shared_crash_count: int = 0
    """Crashes of a worker that also ran other jobs, any of which may be the cause."""
    disconnect_count: int = 0

    @property
    def is_exclusive(self) -> bool:
        """Whether it has to run alone on its worker, so that another crash is its own."""
        return self.shared_crash_count > 1

    def record_crash(self, error: WorkerCrashError, *, had_neighbors: bool) -> bool:
        """Return whether to retry it."""
        if isinstance(error, HostUnreachableError):
            self.disconnect_count += 1
            return self.disconnect_count <= MAX_DISCONNECT_COUNT
        if had_neighbors:
            self.shared_crash_count += 1
            return True
        self.crash_count += 1
        # A network with weights has been trained before, so it is unlikely to cause a hang.
        is_own_hang = isinstance(error, WorkerTimeoutError) and self.job.weights is None
        return self.crash_count < 2 and not self.is_exclusive and not is_own_hang


@dataclass(eq=False)
class WorkerState:
    worker: Worker
    max_job_count: int = 0
    """0 while its process starts, or waits to be restarted."""
    tasks: list[PoolTask] = field(default_factory=list)
    """Those that it runs, or lends its core to."""
    reserved_bytes: dict[PoolTask, int] = field(default_factory=dict)
    recent_programs: deque[tuple[Architecture, ExecutionConfig]] = field(
        default_factory=lambda: deque(maxlen=RECENT_PROGRAM_COUNT)
    )
    """Whose executables it probably has in memory."""
    cached_weights: "dict[str | None, Weights]" = field(default_factory=dict)
    """Its latest result for each unfinished `training_id`, of which it has a copy."""

    def has_weights(self, job: "Job") -> bool:
        return job.weights is not None and self.cached_weights.get(job.training_id) is job.weights

    def can_accept(self, task: PoolTask) -> bool:
        is_exclusive = any(other.is_exclusive for other in (task, *self.tasks))
        return len(self.tasks) < min(self.max_job_count, 1 if is_exclusive else inf)


def group_by_machine(states: Iterable[WorkerState]) -> dict[object, list[WorkerState]]:
    groups = defaultdict[object, list[WorkerState]](list)
    for state in states:
        groups[state.worker.host.machine.identity].append(state)
    return groups


def get_available_bytes(neighbors: Sequence[WorkerState]) -> float:
    """Return the memory that one job can have, given all the workers of a machine."""
    workers = [state.worker for state in neighbors]
    if workers[0].slot.gpu:
        sizes = (worker.ready.device_bytes for worker in workers if worker.ready)
        return min(filter(None, sizes), default=inf)
    return workers[0].host.machine.get_available_bytes(len(workers))


def select_workers(task: PoolTask, states: Sequence[WorkerState]) -> list[WorkerState]:
    """Return the worker that runs the job, then those that lend it their cores; or none yet.

    `states` is in order of their latest finished job.
    """
    connected = (state for state in states if not state.worker.host.is_disconnected)
    machines = {
        identity: neighbors
        for identity, neighbors in group_by_machine(connected).items()
        if task.memory_bytes <= get_available_bytes(neighbors)
    }
    count = min(task.job.config.thread_count, max(map(len, machines.values()), default=1))

    def get_priority(state: WorkerState) -> tuple[int, ...]:
        """Prefer the shortest queue for the device, and then cached weights and executables.

        A compilation needs no device, so it joins the training that will use its executable.
        """
        job, queued = task.job, [t.job for t in state.tasks if not t.job.is_compile_only]
        is_joining = job.is_compile_only and any(j.architecture == job.architecture for j in queued)
        return (
            -1 if is_joining else len(queued),
            not state.has_weights(job),
            (job.architecture, job.config) not in state.recent_programs,
            all(architecture != job.architecture for architecture, _ in state.recent_programs),
        )

    eligible = {state for neighbors in machines.values() for state in neighbors}
    # On a tie, the worker that finished last has the executables of the closest relatives.
    free = [state for state in reversed(states) if state in eligible and state.can_accept(task)]
    for identity, (primary, *others) in group_by_machine(sorted(free, key=get_priority)).items():
        slot, neighbors = primary.worker.slot, machines[identity]
        # The jobs of one worker use its device in turn, so only the largest counts.
        reserved_bytes = sum(
            max(state.reserved_bytes.values(), default=0)
            for state in neighbors
            if state is not primary and state.worker.slot.gpu == slot.gpu
        )
        free_bytes = get_available_bytes(neighbors) - reserved_bytes
        if len(others) + 1 >= count and task.memory_bytes <= free_bytes:
            others.sort(key=lambda s: (s.worker.slot.cores == slot.cores, bool(s.recent_programs)))
            return [primary, *others][:count]
    return []
