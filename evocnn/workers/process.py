"""The main loop of a worker process, which reads requests from stdin and answers on stdout."""

import ctypes
import os
import pickle
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from math import inf
from pathlib import Path
from queue import SimpleQueue
from threading import Lock, Thread
from typing import Any, BinaryIO

import psutil

from evocnn.clock import ActiveTimeClock
from evocnn.workers.gpus import get_free_memory_bytes
from evocnn.workers.machine import BYTES_PER_COMPILE_THREAD, set_affinity
from evocnn.workers.messages import HEARTBEAT_SECONDS, DeviceSlot, Heartbeat, JobResponse, Ready

MIN_CPU_SECONDS_PER_HEARTBEAT = 0.01
"""A deadlocked process uses less."""

TRIM_BYTES, RESTART_BYTES = 10**9, 2 * 10**9
"""Of private memory, above which a worker trims its heap, and above which it is restarted."""

MAX_MAPPING_COUNT = 40_000
"""Linux allows a process 65,530 memory mappings, and CPU executables use them up."""

GPU_MEMORY_FRACTION = 0.9
"""Of the free memory. CUDA's libraries and kernels load lazily, and need the rest."""


def serve_requests() -> None:
    output, output_lock = os.fdopen(os.dup(sys.stdout.fileno()), "wb"), Lock()
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # A stray print must not corrupt a response.
    pipe, requests = _detach_stdin(), SimpleQueue[tuple[int, bytes]]()

    def send_message(request_id: int | None, message: object) -> None:
        content = pickle.dumps(message)
        with output_lock:
            pickle.dump((request_id, content), output)
            output.flush()

    def receive_request() -> tuple[int, Any]:
        request_id, content = requests.get()
        return request_id, pickle.loads(content)

    Thread(target=_send_heartbeats, args=(send_message, os.getppid()), daemon=True).start()
    slot: DeviceSlot = pickle.loads(pickle.load(pipe)[1])
    # JAX sizes its thread pool by the cores that it starts with.
    set_affinity(slot.cores if slot.gpu else [slot.cores[os.getpid() % len(slot.cores)]])
    from evocnn.backends.base import Resources
    from evocnn.backends.failures import DIVERGED, JobFailure
    from evocnn.backends.runtime import is_device_usable, start_jax
    from evocnn.data.dataset import Dataset

    device, device_bytes = start_jax()
    # On Windows, importing NumPy can deadlock while another thread is blocked in a read.
    Thread(target=_read_requests, args=(pipe, requests), daemon=True).start()
    if slot.gpu and device == "cpu":  # JAX falls back silently.
        sys.exit("JAX cannot use the GPU; fix its CUDA installation, or set JAX_PLATFORMS=cpu")
    if device_bytes and (free_bytes := get_free_memory_bytes()) is not None:
        device_bytes = min(device_bytes, round(GPU_MEMORY_FRACTION * free_bytes))
    set_affinity(slot.cores, all_threads=True)
    request_id, (directory, info, backend) = receive_request()
    resources = Resources(slot.core_count, min(slot.host_bytes, device_bytes or inf))
    runtime = backend.load_dataset(
        Dataset.open_memmap(directory, info), resources, ActiveTimeClock().get_time
    )
    job_count = backend.count_concurrent_jobs(slot.core_count)
    monitor = _MemoryMonitor((job_count - 1) * BYTES_PER_COMPILE_THREAD, is_gpu=bool(slot.gpu))
    send_message(request_id, Ready(device, device_bytes and device_bytes - runtime.resident_bytes))

    cached_weights: dict[str, Any] = {}

    def serve_jobs() -> None:
        try:
            while True:
                request_id, (job, cores, uses_cached_weights) = receive_request()
                weights = cached_weights.pop(job.training_id, None)
                job = replace(job, weights=weights) if uses_cached_weights else job
                result = runtime.run_job(job, _get_parallel_map(cores, job.config.thread_count))
                if job.training_id and job.is_unfinished and not isinstance(result, JobFailure):
                    cached_weights[job.training_id] = result.weights
                has_error = isinstance(result, JobFailure) and result != DIVERGED
                # Restarting a GPU worker is slow, since it has to finish its other jobs first.
                is_broken = has_error and not (slot.gpu and is_device_usable())
                needs_restart = is_broken or monitor.is_over_limit()
                send_message(request_id, JobResponse(result, needs_restart))
        except Exception:  # An exception in one thread would otherwise leave its job unanswered.
            traceback.print_exc()
            os._exit(1)

    for _ in range(job_count - 1):
        Thread(target=serve_jobs, daemon=True).start()
    serve_jobs()


def _detach_stdin() -> BinaryIO:
    """Move the request pipe to a private descriptor, since libraries inspect stdin as they load."""
    pipe = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
    with Path(os.devnull).open("rb") as null_device:
        os.dup2(null_device.fileno(), sys.stdin.fileno())
    return pipe


@lru_cache(maxsize=2)
def _get_parallel_map(cores: tuple[int, ...], thread_count: int) -> Callable[..., Iterator[Any]]:
    """Each thread keeps its own cores and heap between jobs, so its CPU cache stays warm."""
    if thread_count == 1:
        return map
    affinities = [cores[thread::thread_count] or cores for thread in range(thread_count)]
    return ThreadPoolExecutor(thread_count, initializer=lambda: set_affinity(affinities.pop())).map


class _MemoryMonitor:
    """Detects the growth that cached executables and heap fragmentation cause."""

    def __init__(self, extra_bytes: int, *, is_gpu: bool) -> None:
        self._extra_bytes = extra_bytes
        # A GPU's first job loads CUDA's libraries, which a restarted worker would need too.
        self._baseline_bytes = None if is_gpu else 0

    def is_over_limit(self) -> bool:
        if sys.platform != "linux":
            return False  # Elsewhere, the mapped dataset would count as well.
        if self._baseline_bytes is None:
            self._baseline_bytes = _get_private_bytes()
        allowed_bytes = self._baseline_bytes + self._extra_bytes
        if _get_private_bytes() - allowed_bytes > TRIM_BYTES:
            with suppress(AttributeError):  # Only glibc has it.
                ctypes.CDLL(None).malloc_trim(0)
        mapping_count = Path("/proc/self/maps").read_bytes().count(b"\n")
        is_too_large = _get_private_bytes() - allowed_bytes > RESTART_BYTES
        return is_too_large or mapping_count > MAX_MAPPING_COUNT


def _get_private_bytes() -> int:
    memory = psutil.Process().memory_info()
    return memory.rss - getattr(memory, "shared", 0)


def _send_heartbeats(send_message: Callable[[None, object], None], parent_id: int) -> None:
    """Also exit with the parent, which `_read_requests` cannot detect during the imports."""
    with suppress(BrokenPipeError):
        while os.getppid() == parent_id:
            cpu_seconds = time.process_time()
            time.sleep(HEARTBEAT_SECONDS)
            if time.process_time() - cpu_seconds > MIN_CPU_SECONDS_PER_HEARTBEAT:
                send_message(None, Heartbeat())
    os._exit(0)


def _read_requests(pipe: BinaryIO, requests: SimpleQueue[tuple[int, bytes]]) -> None:
    """Exit the process as soon as the coordinator closes the pipe or dies."""
    try:
        while True:
            requests.put(pickle.load(pipe))
    finally:
        os._exit(0)
