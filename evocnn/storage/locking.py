"""Mutual exclusion between the processes that write a run directory."""

import errno
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from evocnn.errors import EvocnnError, InputError

if TYPE_CHECKING:
    from filelock import BaseFileLock, SoftFileLease

LOCK_TIMEOUT_SECONDS = 1.0
"""It outlasts another process's `is_held`."""

LEASE_SECONDS, RENEWALS_PER_LEASE = 30.0, 6
"""A lease that is not renewed for `LEASE_SECONDS` was left by a killed process."""

_LINUX_ENOTSUPP = 524
_UNSUPPORTED_ERRNOS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, _LINUX_ENOTSUPP)


class RunLock:
    """The operating system's file lock, or an expiring lease on a file system without one."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self.files = self._lock_file, self._lease_file = directory / "lock", directory / "lease"
        self._lease: SoftFileLease | None = None

    @contextmanager
    def acquire(self) -> Iterator[float]:
        """Yield the seconds that it has waited, such as for a stale lease to expire."""
        from filelock import SoftFileLease, Timeout

        start_time = time.monotonic()
        try:
            if not (lock := self._acquire_file_lock(LOCK_TIMEOUT_SECONDS)):
                interval = LEASE_SECONDS / RENEWALS_PER_LEASE
                lock = self._lease = SoftFileLease(
                    self._lease_file, lease_duration=LEASE_SECONDS, heartbeat_interval=interval
                )
                lock.acquire(timeout=LEASE_SECONDS + interval)
        except Timeout:
            self._lease = None
            raise InputError(
                f"Another process is running {self._directory}. "
                "Wait for it to finish, or stop it first."
            ) from None
        try:
            yield time.monotonic() - start_time
        finally:
            self._lease = None
            lock.release()

    def is_held(self) -> bool:
        from filelock import Timeout

        try:
            if lock := self._acquire_file_lock(0):
                lock.release()
                return False
            return time.time() - self._lease_file.stat().st_mtime < LEASE_SECONDS
        except Timeout:
            return True
        except OSError:  # There is no lease, or the directory is a read-only copy.
            return False

    def check_ownership(self) -> None:
        """Call this before a write, since the lease of a suspended process may have expired."""
        if self._lease and getattr(self._lease.owner, "token", None) != self._lease.token:
            raise EvocnnError(
                f"Another process has taken over {self._directory}, since this one was suspended "
                f"for more than {LEASE_SECONDS:g} s. That process continues the run."
            )

    def _acquire_file_lock(self, timeout: float) -> "BaseFileLock | None":
        """Return None if the file system does not support it."""
        from filelock import FileLock

        lock = FileLock(self._lock_file, fallback_to_soft=False)
        try:
            lock.acquire(timeout=timeout)
        except OSError as error:
            if error.errno in _UNSUPPORTED_ERRNOS:
                return None
            raise
        return lock
