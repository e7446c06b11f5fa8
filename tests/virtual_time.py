"""Whole runs on simulated devices and a simulated clock, so that they take no real time."""

from concurrent.futures import Future
from contextlib import contextmanager
from unittest import mock

from evocnn.backends.failures import JobFailure
from evocnn.workers.machine import Machine
from evocnn.workers.pool import Pool
from experiments.simulation import SimulatedHost, SimulatedRuntime


def create_host(core_count=2, gpu_count=0, **options):
    gpus = tuple(map(str, range(gpu_count)))
    machine = Machine("simulated", tuple(range(core_count)), core_count, 10**12, gpus)
    return SimulatedHost(machine, has_real_sizes=False, **options)


class VirtualClock:
    def __init__(self, seconds=0.0):
        self.seconds = seconds

    def get_time(self):
        return self.seconds

    def set_time(self, seconds):
        self.seconds = seconds

    def advance_time(self, seconds):
        self.seconds += seconds

    def close(self):
        pass


class VirtualPool(Pool):
    """A discrete-event simulation: waiting for a job advances the clock to that job's end."""

    def __init__(self, host, clock):
        super().__init__()
        self._host, self._clock, self._pending, self._runtime = host, clock, {}, None
        self._free_times = [0.0] * host.machine.max_parallel_workers
        for _ in self._free_times:
            self.add_worker(host, len(self._free_times))

    def submit_job(self, job):
        self._runtime = self._runtime or SimulatedRuntime(self._host, self._states[0].worker.slot)
        self._host.jobs.append(job)
        result = self._host.get_failure(job) or self._runtime.run_job(job)
        seconds, ready_time = getattr(result, "seconds", 0), self._clock.get_time()
        if self.can_compile_ahead and not isinstance(result, JobFailure):
            ready_time += result.compile_seconds
            seconds -= result.compile_seconds
        end_time, count = ready_time, job.config.thread_count
        if not job.is_compile_only:
            self._free_times.sort()
            end_time = max(ready_time, *self._free_times[:count]) + seconds
            self._free_times[:count] = [end_time] * count
        self._pending[future := Future()] = end_time, result
        return future

    def wait_for_any(self, futures):
        if not any(future.done() for future in futures):
            self._clock.set_time(min(self._pending[future][0] for future in futures))
        for future, (end_time, result) in list(self._pending.items()):
            if end_time <= self._clock.get_time():
                del self._pending[future]
                future.set_result(result)
        return [future for future in futures if future.done()]


@contextmanager
def simulate_run(host):
    """Within it, one call of `search`, `train` or `resume` runs on `host`. Yields the clock."""
    clock, device_clock = VirtualClock(), VirtualClock()
    host.sleep, host.get_time = device_clock.advance_time, device_clock.get_time

    def start_clock(seconds):
        clock.set_time(seconds)
        return clock

    runner = "evocnn.orchestration.runner"
    with (
        mock.patch(f"{runner}.ActiveTimeClock", start_clock),
        mock.patch(f"{runner}.start_local_pool", return_value=VirtualPool(host, clock)),
        mock.patch("os.fsync"),
    ):
        yield clock
