"""A Dask worker as a host, which starts the same processes as a local search.

The processes and their copy of the dataset are results of Dask tasks, so Dask releases them when
the coordinator disconnects.
"""

import tempfile
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Lock, Thread
from typing import TYPE_CHECKING, Any, NoReturn

from distributed import Client, Future, get_worker, secede
from distributed.client import ClosedClientError

from evocnn.workers.local import WorkerProcess
from evocnn.workers.machine import Machine, detect_machine
from evocnn.workers.messages import DeviceSlot
from evocnn.workers.worker import HostUnreachableError

if TYPE_CHECKING:
    from evocnn.data.dataset import Dataset

POLL_SECONDS = 0.5

TASK_TIMEOUT_SECONDS = 60
"""Every task is short, so a Dask worker that takes longer is unreachable."""

UPLOAD_CHUNK_BYTES = 2**25


class DaskHost:
    machine: Machine

    def __init__(self, client: Client, address: str, log: Callable[[str], None]) -> None:
        self._client, self.address, self._log = client, address, log
        self.is_disconnected, self.worker_count = False, 0
        self.error = ""
        """Why it is excluded. A host that disconnects without one gets another handshake."""
        self._upload_lock = Lock()
        self._storage: Future | None = None
        self._dataset_directory: Path | None = None

    @property
    def is_ready(self) -> bool:
        return hasattr(self, "machine") and not self.is_disconnected

    def submit_task(self, function: Callable[..., Any], *arguments: Any) -> Future:
        return self._client.submit(function, *arguments, workers=[self.address], pure=False)

    def run_task(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Raise `HostUnreachableError` on failure, from the task's own error if there is one."""
        tasks, outcomes = list[Future](), SimpleQueue[tuple[Any, BaseException | None]]()

        def fetch_result() -> None:  # A timeout in `result` could break the client for all tasks.
            try:
                tasks.append(self.submit_task(function, *arguments))
                outcomes.put((tasks[0].result(), None))
            except (Exception, CancelledError) as error:
                outcomes.put((None, error))

        Thread(target=fetch_result, daemon=True).start()
        cause = None
        for _ in range(round(TASK_TIMEOUT_SECONDS / POLL_SECONDS)):
            with suppress(Empty):
                result, cause = outcomes.get(timeout=POLL_SECONDS)
                if not cause:
                    return result
            if cause or self.is_disconnected:
                break
        self.is_disconnected = True
        for task in tasks:
            _cancel_task(task)
        raise HostUnreachableError(f"the Dask worker at {self.address} was lost") from cause

    def perform_handshake(self) -> None:
        local_version = version("evocnn")
        try:
            # Any Dask worker can run the first task, whatever is installed there.
            if (remote_version := self.run_task(version, "evocnn")) == local_version:
                self.machine = self.run_task(detect_machine)
            else:
                self.exclude_host(f"it has evocnn {remote_version}, and this is {local_version}")
        except HostUnreachableError as error:
            self._exclude_if_task_failed(error, "it or the scheduler cannot run evocnn")

    def launch_worker(self, slot: DeviceSlot) -> "DaskConnection":
        return DaskConnection(self, slot)

    def upload_dataset(self, dataset: "Dataset") -> Path:
        with self._upload_lock:
            try:
                self._dataset_directory = self._dataset_directory or self._upload_files(dataset)
            except HostUnreachableError as error:
                self._exclude_if_task_failed(error, "it cannot store the data")
                raise
            return self._dataset_directory

    def exclude_host(self, reason: str) -> None:
        self.error, self.is_disconnected = reason, True
        self._log(f"The Dask worker at {self.address} is excluded: {reason}")

    def _upload_files(self, dataset: "Dataset") -> Path:
        self._storage = self.submit_task(_DatasetStorage)
        for file in sorted(dataset.directory.iterdir()):
            with file.open("rb") as source:
                while chunk := source.read(UPLOAD_CHUNK_BYTES):
                    append_chunk = _DatasetStorage.append_chunk
                    directory = self.run_task(append_chunk, self._storage, file.name, chunk)
        return directory

    def _exclude_if_task_failed(self, error: HostUnreachableError, reason: str) -> None:
        if error.__cause__ and not isinstance(error.__cause__, CancelledError):
            self.exclude_host(f"{reason} ({error.__cause__})")


class DaskConnection:
    def __init__(self, host: DaskHost, slot: DeviceSlot) -> None:
        self._host, self._process = host, None
        with suppress(ClosedClientError):  # The next poll detects that.
            self._process = host.submit_task(WorkerProcess, slot)

    def exchange_messages(self, request_id: int, request: bytes | None) -> bytes | None:
        return self._host.run_task(_exchange_messages, self._process, request_id, request)

    def close(self) -> None:
        if self._process:
            _cancel_task(self._process)


def _exchange_messages(
    process: WorkerProcess, request_id: int, request: bytes | None
) -> bytes | None:
    secede()  # A GPU worker has more pending requests than its Dask worker has threads.
    return process.exchange_messages(request_id, request)


def _cancel_task(task: Future) -> None:
    """Do not wait, since the scheduler may be unreachable."""

    def cancel_quietly() -> None:
        with suppress(Exception):
            task.cancel()

    Thread(target=cancel_quietly, daemon=True).start()


class _DatasetStorage(tempfile.TemporaryDirectory[str]):
    """A Dask worker's copy of the dataset."""

    def __init__(self) -> None:
        super().__init__(prefix="evocnn-", dir=get_worker().local_directory)

    def __reduce__(self) -> NoReturn:
        raise TypeError("Dask must not spill this object, since releasing it deletes the files.")

    def append_chunk(self, file_name: str, chunk: bytes) -> Path:
        with Path(self.name, file_name).open("ab") as file:
            file.write(chunk)
        return Path(self.name)
