"""Output files are written as a whole, and never at the cost of the user's other files."""

import errno
import os
import stat
from itertools import count
from pathlib import Path
from unittest import mock

import pytest

from evocnn import InputError, cache
from evocnn.files import open_atomic, write_output_files

OLD_FILES = {"a": b"old a", "b": b"old b", "a.part": b"user content", "notes": b"user content"}
NEW_FILES = {"a": b"new a", "b": b"new b", "sub/directory/c": b"new c"}


def read_tree(root):
    return {
        path.relative_to(root).as_posix(): path.is_file() and path.read_bytes()
        for path in root.rglob("*")
    }


def write_new_files(root, **options):
    files = {root / name: content for name, content in NEW_FILES.items()}
    write_output_files(files, force=True, **options)


def fail_call(function, call_index, error):
    counter = count()

    def call_or_raise(*arguments):
        if next(counter) == call_index:
            raise error
        return function(*arguments)

    return call_or_raise


@pytest.fixture
def output_directory(tmp_path):
    for name, content in OLD_FILES.items():
        (tmp_path / name).write_bytes(content)
    return tmp_path


def test_outputs_replace_only_their_own_files_and_never_mix_old_and_new(output_directory):
    replace, snapshots = Path.replace, []

    def replace_and_record(source, target):
        replace(source, target)
        tree = read_tree(output_directory)
        snapshots.append({tree[name][:3] for name in NEW_FILES if name in tree})

    with mock.patch.object(Path, "replace", replace_and_record):
        write_new_files(output_directory)
    assert max(map(len, snapshots)) == 1
    directories = {"sub": False, "sub/directory": False}
    assert read_tree(output_directory) == OLD_FILES | NEW_FILES | directories


@pytest.mark.parametrize("file_index", range(3))
def test_a_full_disk_changes_no_file(output_directory, file_index):
    sync_file = fail_call(os.fsync, file_index, OSError(errno.ENOSPC, "No space left on device"))
    with (
        mock.patch("evocnn.files.sync_directory"),
        mock.patch("os.fsync", sync_file),
        pytest.raises(InputError, match="No space left"),
    ):
        write_new_files(output_directory)
    assert read_tree(output_directory) == OLD_FILES


@pytest.mark.parametrize("call_index", range(5))
@pytest.mark.parametrize(
    ("error", "expected"), [(PermissionError, InputError), (KeyboardInterrupt, KeyboardInterrupt)]
)
def test_a_failed_rename_is_rolled_back(output_directory, call_index, error, expected):
    replace = fail_call(Path.replace, call_index, error)
    with mock.patch.object(Path, "replace", replace), pytest.raises(expected):
        write_new_files(output_directory)
    assert read_tree(output_directory) == OLD_FILES


@pytest.mark.parametrize("create_link", [Path.symlink_to, Path.hardlink_to])
def test_force_overwrites_no_input(output_directory, create_link):
    create_link(link := output_directory / "link", output_directory / "b")
    with pytest.raises(InputError, match="is an input"):
        write_new_files(output_directory, inputs=["missing", link])
    assert read_tree(output_directory) == OLD_FILES | {"link": b"old b"}


def test_atomic_write_syncs_the_file_and_then_its_directory(tmp_path):
    path, calls = tmp_path / ("é" * 127), []

    def record_sync(descriptor):
        calls.append((stat.S_ISDIR(os.fstat(descriptor).st_mode), path.exists()))

    with mock.patch("os.fsync", record_sync), open_atomic(path) as file:
        file.write(b"content")
    assert calls == [(False, False), (True, True)]


def test_an_uncreatable_cache_falls_back_to_a_private_directory(output_directory, monkeypatch):
    monkeypatch.setenv("EVOCNN_CACHE", str(output_directory / "notes" / "cache"))
    cache.write_entry("splits", "entry", b"content")
    assert cache.read_entry("splits", "entry") is None
    (path := cache.get_cache_directory("data") / "entry").touch()
    assert stat.S_IMODE(path.parent.stat().st_mode) == 0o700
    assert cache.find_entry("data", "entry") == path
    cache.evict_lru_entries("data")
    assert read_tree(output_directory) == OLD_FILES


def test_a_full_cache_falls_back_to_a_private_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("EVOCNN_CACHE", str(tmp_path))
    assert cache.write_with_fallback("data", Path) == tmp_path / "data"
    assert (fallback := cache.get_cache_directory("data", 10**18)) != tmp_path / "data"
    exceed_quota = fail_call(Path, 0, OSError(errno.EDQUOT, "Disk quota exceeded"))
    assert cache.write_with_fallback("data", exceed_quota) == fallback
