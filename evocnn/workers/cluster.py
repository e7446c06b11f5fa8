"""Keeping a pool in sync with the workers that join and leave a Dask cluster."""

import json
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from threading import Event, Thread

import dask.config
from distributed import Client, Security
from distributed.comm import resolve_address

from evocnn.clock import ActiveTimeClock
from evocnn.errors import EvocnnError, InputError, format_option
from evocnn.workers.dask_host import POLL_SECONDS, DaskHost
from evocnn.workers.pool import Pool

CONNECT_TIMEOUT_SECONDS, WORKER_WAIT_TIMEOUT_SECONDS = 10, 600

DASK_SETTINGS = {"distributed.admin.large-graph-warning-threshold": "10GB"}
"""Weights are sent inside their tasks, since each is needed once and by one worker."""


class Cluster:
    def __init__(
        self,
        address: str,
        worker_count: int | None,
        clock: ActiveTimeClock,
        log: Callable[[str], None],
    ) -> None:
        """With a `worker_count`, wait for that many workers and use no more."""
        self.pool, self._worker_count = Pool(is_elastic=True), worker_count
        self._address, self._clock, self._log = address, clock, log
        self._hosts = dict[str, DaskHost]()
        self._closed, self._stack = Event(), ExitStack()
        self._client = self._stack.enter_context(_connect_client(address))
        self._stack.enter_context(dask.config.set(DASK_SETTINGS))
        self._stack.callback(self.pool.close)
        try:
            self._wait_for_workers()
        except BaseException:
            self.close()
            raise
        Thread(target=self._monitor_scheduler, daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self._stack.close()

    def _wait_for_workers(self) -> None:
        """The wait does not count against the time budget."""
        self._poll_scheduler()
        if self._needs_workers():
            self._log(f"Waiting for workers at {self._address}; it has {len(self.pool)}")
            self._clock.set_paused(True)
            for _ in range(round(WORKER_WAIT_TIMEOUT_SECONDS / POLL_SECONDS)):
                time.sleep(POLL_SECONDS)
                self._poll_scheduler()
                if not self._needs_workers():
                    break
            self._clock.set_paused(False)
        if not len(self.pool):
            raise self._make_no_workers_error()

    def _needs_workers(self) -> bool:
        are_all_excluded = self._hosts and all(host.error for host in self._hosts.values())
        return len(self.pool) < (self._worker_count or 1) and not are_all_excluded

    def _monitor_scheduler(self) -> None:
        empty_poll_count = 0
        try:
            while not self._closed.wait(POLL_SECONDS):
                self._poll_scheduler()
                empty_poll_count = 0 if len(self.pool) else empty_poll_count + 1
                self._clock.set_paused(bool(empty_poll_count))
                if empty_poll_count == 2:
                    self._log(f"Waiting for workers at {self._address}; it has none left")
                if empty_poll_count * POLL_SECONDS > WORKER_WAIT_TIMEOUT_SECONDS:
                    raise self._make_no_workers_error()
        except Exception as error:
            self.pool.abort_jobs(error)
            for host in self._hosts.values():
                host.is_disconnected = True

    def _poll_scheduler(self) -> None:
        try:
            thread_counts = self._client.nthreads()
        except Exception:  # Dask has no single exception type for a lost connection.
            raise EvocnnError(
                f"Lost the scheduler at {self._address}. Resume the run when it is back."
            ) from None
        for address, host in list(self._hosts.items()):
            if address not in thread_counts or (host.is_disconnected and not host.error):
                self._hosts.pop(address).is_disconnected = True
        self.pool.remove_disconnected_workers()
        handshakes = []
        for address in sorted(thread_counts.keys() - self._hosts.keys()):
            self._hosts[address] = host = DaskHost(self._client, address, self._log)
            handshakes.append(Thread(target=host.perform_handshake, daemon=True))
            handshakes[-1].start()
        deadline = time.monotonic() + CONNECT_TIMEOUT_SECONDS
        for handshake in handshakes:  # A slower host gets its workers at a later poll.
            handshake.join(max(deadline - time.monotonic(), 0))
        self._spawn_workers(thread_counts)

    def _spawn_workers(self, thread_counts: dict[str, int]) -> None:
        """Start a process for each of a host's threads, up to its machine's cores or GPUs."""
        hosts = [host for host in self._hosts.values() if host.is_ready]
        host_counts = Counter(host.machine.identity for host in hosts)
        max_count = self._worker_count or float("inf")
        for host in hosts:
            if self.pool.backend.platform == "gpu" and not host.machine.gpus:
                host.exclude_host("it has no GPU, and the run is planned for GPUs")
                continue
            host_count = host_counts[host.machine.identity]
            share = host.machine.default_worker_count // host_count
            target_count = max(min(thread_counts[host.address], share), 1)
            while host.worker_count < target_count and len(self.pool) < max_count:
                self.pool.add_worker(host, int(min(target_count * host_count, max_count)))
                host.worker_count += 1

    def _make_no_workers_error(self) -> EvocnnError:
        errors = (host.error for host in self._hosts.values() if host.error)
        error = next(errors, self.pool.last_error)
        return EvocnnError(
            f"The scheduler at {self._address} has no worker to train on"
            f"{f': {error}' * bool(error)}. "
            "Start one with `dask worker`, where this evocnn is installed, and then resume."
        )


def _connect_client(location: str) -> Client:
    """`location` is an address or a scheduler file. The TLS settings are Dask's own."""
    try:
        is_file = Path(location).is_file()
        address = json.loads(Path(location).read_bytes())["address"] if is_file else location
        # A client that fails at either of these takes 20 s to close.
        _check_tls_settings(resolve_address(address))
        return Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False, name="evocnn")
    except InputError:
        raise
    except Exception as error:  # As in `_poll_scheduler`.
        raise InputError(
            f"Cannot reach a Dask scheduler at {location}: {error}. "
            f"Set {format_option('scheduler')} to the address that `dask scheduler` prints, "
            "or to its --scheduler-file."
        ) from None


def _check_tls_settings(address: str) -> None:
    settings, is_tls = Security().get_connection_args("client"), address.startswith("tls://")
    if is_tls and not settings["ssl_context"]:
        raise InputError(
            f"The scheduler at {address} needs a client certificate. Set distributed.comm.tls in "
            "Dask's configuration, as for the scheduler."
        )
    if settings["require_encryption"] and address.startswith("tcp://"):
        raise InputError(
            f"Dask's configuration requires encryption, but {address} is not a tls:// address. "
            "Start the scheduler with --protocol tls, and specify the address that it prints."
        )
