"""Worker processes on this machine, connected by pipes."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import weakref
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Lock, Thread
from typing import IO, TYPE_CHECKING

from evocnn.workers.machine import Machine
from evocnn.workers.messages import HEARTBEAT_SECONDS, DeviceSlot, WorkerExited
from evocnn.workers.pool import Pool

if TYPE_CHECKING:
    from evocnn.data.dataset import Dataset

CPU_XLA_FLAGS = "--xla_backend_optimization_level=1 --xla_cpu_parallel_codegen_split_count=1"
"""At this level, small executables both compile and run faster than at the default."""

COMMON_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

CPU_ENVIRONMENT = {
    "JAX_PLATFORMS": "cpu",
    # Otherwise glibc returns each feature map to the kernel and faults it in again.
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "MALLOC_TOP_PAD_": str(2**26),  # The same for each thread's own heap.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",  # Huge pages make a step 5% faster.
}

_MAIN = "from evocnn.workers.process import serve_requests; serve_requests()"

_RequestQueue = SimpleQueue[tuple[int, bytes] | None]


class WorkerProcess:
    """A fresh interpreter, so the caller's script needs no `__main__` guard.

    The process is killed when this object is closed or garbage-collected.
    """

    def __init__(self, slot: DeviceSlot) -> None:
        environment = os.environ | COMMON_ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)}
        if slot.gpu:
            environment["CUDA_VISIBLE_DEVICES"] = slot.gpu
            environment.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        else:
            flags = f"{CPU_XLA_FLAGS} {environment.get('XLA_FLAGS', '')}"
            environment |= CPU_ENVIRONMENT | {"XLA_FLAGS": flags}
        log = tempfile.TemporaryFile()  # noqa: SIM115 - open for the lifetime of the process
        child = subprocess.Popen(
            [sys.executable, "-P", "-c", _MAIN],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=environment,
            start_new_session=True,  # Only the coordinator handles Ctrl-C.
        )
        self._requests, self._router = _RequestQueue(), _MessageRouter()
        # A process that hangs blocks any thread that reads or writes its pipes.
        Thread(target=_write_requests, args=(child, self._requests), daemon=True).start()
        Thread(target=_read_messages, args=(child, log, self._router), daemon=True).start()
        self._finalizer = weakref.finalize(self, _kill_process, child, self._requests)
        self._requests.put((0, pickle.dumps(slot)))

    def exchange_messages(self, request_id: int, request: bytes | None) -> bytes | None:
        if request:
            self._router.open_queue(request_id)
            self._requests.put((request_id, request))
        return self._router.receive_message(request_id)

    def close(self) -> None:
        self._finalizer()


class _MessageRouter:
    """A queue for each pending request. Heartbeats and the exit message go to all of them."""

    def __init__(self) -> None:
        self._queues: dict[int, SimpleQueue[tuple[bytes, bool]]] = {}
        self._exit_message: bytes | None = None
        self._lock = Lock()

    def open_queue(self, request_id: int) -> None:
        with self._lock:
            self._queues[request_id] = queue = SimpleQueue[tuple[bytes, bool]]()
            if self._exit_message:
                queue.put((self._exit_message, True))

    def deliver_message(self, request_id: int | None, message: bytes, *, is_exit: bool) -> None:
        with self._lock:
            if is_exit:
                self._exit_message = message
            for target in self._queues if request_id is None else [request_id]:
                self._queues[target].put((message, is_exit or request_id is not None))

    def receive_message(self, request_id: int) -> bytes | None:
        try:
            message, is_last = self._queues[request_id].get(timeout=HEARTBEAT_SECONDS)
        except Empty:
            return None
        if is_last:
            with self._lock:
                del self._queues[request_id]
        return message


def _write_requests(child: subprocess.Popen[bytes], requests: _RequestQueue) -> None:
    assert child.stdin
    with suppress(OSError), child.stdin:  # If the process has died, the reader reports it.
        while request := requests.get():
            pickle.dump(request, child.stdin)
            child.stdin.flush()


def _read_messages(child: subprocess.Popen[bytes], log: IO[bytes], router: _MessageRouter) -> None:
    assert child.stdout
    with child.stdout, log:
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                router.deliver_message(*pickle.load(child.stdout), is_exit=False)
        message = WorkerExited(_describe_exit(child.wait(), log))
        router.deliver_message(None, pickle.dumps(message), is_exit=True)


def _describe_exit(status: int, log: IO[bytes]) -> str:
    if status == -9:
        return "its worker was killed, perhaps for lack of memory"
    log.seek(0)
    last_stderr_line = log.read().decode(errors="replace").strip().rpartition("\n")[2][:200]
    cause = signal.strsignal(-status) if status < 0 else f"status {status}"
    details = f": {last_stderr_line.rstrip('.')}" if last_stderr_line else ""
    return f"its worker died ({cause}){details}"


def _kill_process(child: subprocess.Popen[bytes], requests: _RequestQueue) -> None:
    child.kill()
    requests.put(None)
    child.wait()


@dataclass(eq=False)
class LocalHost:
    machine: Machine
    is_disconnected: bool = False

    def launch_worker(self, slot: DeviceSlot) -> WorkerProcess:
        return WorkerProcess(slot)

    def upload_dataset(self, dataset: "Dataset") -> Path:
        return dataset.directory.absolute()


def start_local_pool(machine: Machine, worker_count: int) -> Pool:
    """Return at once, so that the workers import JAX while the data is read."""
    pool, host = Pool(), LocalHost(machine)
    for _ in range(worker_count):
        pool.add_worker(host, worker_count)
    return pool
