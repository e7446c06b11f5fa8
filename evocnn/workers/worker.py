"""The coordinator's handle on one worker, local or remote."""

import pickle
from itertools import count
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from evocnn.backends import Backend
from evocnn.workers.machine import Machine
from evocnn.workers.messages import (
    HEARTBEAT_SECONDS,
    DeviceSlot,
    Heartbeat,
    LoadRequest,
    Ready,
    WorkerExited,
)

if TYPE_CHECKING:
    from evocnn.data.dataset import Dataset

MAX_MISSED_HEARTBEATS = 10
"""In a row. They are counted and not timed, so a system sleep misses only one."""


class Connection(Protocol):
    """To one worker process. Several threads may use it, each with its own `request_id`."""

    def exchange_messages(self, request_id: int, request: bytes | None) -> bytes | None:
        """Send `request`, if any, and wait about one heartbeat for a message that concerns it."""

    def close(self) -> None:
        """Kill the process."""


class Host(Protocol):
    """Starts worker processes on one machine."""

    machine: Machine
    is_disconnected: bool

    def launch_worker(self, slot: DeviceSlot) -> Connection: ...

    def upload_dataset(self, dataset: "Dataset") -> Path:
        """Return the directory that contains the dataset on that machine."""


class WorkerCrashError(Exception):
    """The process exited. The message is the reason."""


class HostUnreachableError(WorkerCrashError):
    """The connection to its host was lost, which a job is unlikely to cause."""


class WorkerTimeoutError(WorkerCrashError):
    """The process did not answer in time."""


class Worker:
    def __init__(self, host: Host, slot: DeviceSlot) -> None:
        self.host, self.slot, self.connection = host, slot, host.launch_worker(slot)
        self.ready: Ready | None = None
        self._request_ids = count(1)

    def load_dataset(self, dataset: "Dataset", backend: Backend) -> None:
        directory = self.host.upload_dataset(dataset)
        self.ready = self.send_request(LoadRequest(directory, dataset.info, backend))

    def restart_process(self) -> None:
        self.connection.close()
        self.ready = None
        self.connection = self.host.launch_worker(self.slot)

    def send_request(self, request: object, timeout_seconds: float = inf) -> Any:
        """Return the response. The timeout catches a process that computes without end."""
        unsent: bytes | None = pickle.dumps(request)
        request_id, heartbeat_count, missed_count = next(self._request_ids), 0, 0
        while missed_count < MAX_MISSED_HEARTBEATS:
            received, unsent = self.connection.exchange_messages(request_id, unsent), None
            match pickle.loads(received) if received else None:
                case None:
                    missed_count += 1
                case Heartbeat():
                    heartbeat_count, missed_count = heartbeat_count + 1, 0
                    if heartbeat_count * HEARTBEAT_SECONDS > timeout_seconds:
                        raise WorkerTimeoutError(
                            f"it hung, and had not finished after {timeout_seconds:.0f} s"
                        )
                case WorkerExited(reason):
                    raise WorkerCrashError(reason)
                case response:
                    return response
        idle_seconds = missed_count * HEARTBEAT_SECONDS
        raise WorkerTimeoutError(f"it hung, and was idle for {idle_seconds:.0f} s")
