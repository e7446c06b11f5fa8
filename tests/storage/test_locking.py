"""The lock of a run directory, also on a file system without `flock`."""

import errno
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from evocnn import EvocnnError, InputError
from evocnn.storage import locking
from evocnn.storage.events import BudgetAdded
from evocnn.storage.locking import RunLock
from evocnn.storage.run_directory import RunDirectory


@pytest.fixture(autouse=True)
def shorten_timeouts(monkeypatch):
    monkeypatch.setattr(locking, "LEASE_SECONDS", 0.6)
    monkeypatch.setattr(locking, "LOCK_TIMEOUT_SECONDS", 0)


def disable_flock(code=errno.ENOSYS):
    return mock.patch("fcntl.flock", side_effect=OSError(code, os.strerror(code)))


def acquire_in_thread(directory):
    def acquire_lock():
        with RunLock(directory).acquire() as wait_seconds:
            return wait_seconds

    with ThreadPoolExecutor() as executor:
        return executor.submit(acquire_lock).result()


def assert_exclusive(directory):
    with RunLock(directory).acquire():
        assert RunLock(directory).is_held()
        with pytest.raises(InputError, match="Another process"):
            acquire_in_thread(directory)
    assert not RunLock(directory).is_held()
    acquire_in_thread(directory)
    assert RunDirectory(directory).is_empty()


def test_a_file_lock_excludes_another_writer(tmp_path):
    assert_exclusive(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_renewed_lease_excludes_another_writer(tmp_path, code):
    with disable_flock(code):
        assert_exclusive(tmp_path)


@pytest.mark.slow
def test_the_lease_of_a_killed_process_on_another_host_expires(tmp_path, monkeypatch):
    monkeypatch.setattr(locking, "RENEWALS_PER_LEASE", 2)
    with disable_flock():
        with RunLock(tmp_path).acquire():
            marker = (tmp_path / "lease").read_text()
        assert socket.gethostname() in marker
        (tmp_path / "lease").write_text(marker.replace(socket.gethostname(), "other-host"))
        os.utime(tmp_path / "lease", (0, 0))
        assert not RunLock(tmp_path).is_held()
        assert acquire_in_thread(tmp_path) >= locking.LEASE_SECONDS


def test_a_process_that_has_lost_its_lease_writes_nothing(tmp_path):
    with disable_flock(), (directory := RunDirectory(tmp_path)).lock.acquire():
        directory.append_event(BudgetAdded(1, None))
        expected = directory.journal.read_bytes()
        (tmp_path / "lease").unlink()
        with pytest.raises(EvocnnError, match="taken over"):
            directory.append_event(BudgetAdded(2, None))
    assert directory.journal.read_bytes() == expected
