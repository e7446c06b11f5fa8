"""The user's cache: its location, checksummed entries, size limits and LRU eviction.

A cache that is read-only, full or impossible to create costs time, and never stops a command.
"""

import atexit
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from platformdirs import user_cache_path

from evocnn.files import CHECKSUM_LENGTH, compute_checksum, open_atomic
from evocnn.units import parse_byte_size

Result = TypeVar("Result")

DEFAULT_MAX_BYTES = {"programs": 10**9, "data": 20 * 10**9}
"""The size limits of the directories whose files can be regenerated."""

DIRECTORY_NAMES = (*DEFAULT_MAX_BYTES, "downloads", "splits")

_ENTRY_PATTERN = re.compile(r"[0-9a-f]{16}-[0-9a-f]{16}\.(values|index)|p?jit_.*-[0-9a-f]{64}")
"""Other files are never deleted, since `$EVOCNN_CACHE` may contain the user's own `data`."""

_AUTOTUNE_DIRECTORY = "xla_gpu_per_fusion_autotune_cache_dir"
"""JAX creates this directory next to the executables for a GPU."""

STALE_TEMP_FILE_SECONDS = 3600
"""A temporary file that is not modified for this long was left by a killed process."""

_temp_directories: dict[str, Path] = {}


def get_cache_root() -> Path:
    return Path(os.environ.get("EVOCNN_CACHE") or user_cache_path("evocnn")).absolute()


def is_writable(name: str, required_bytes: int = 0) -> bool:
    """Create the cache's directory `name` if possible, and test that it accepts new files."""
    try:
        with tempfile.TemporaryFile(dir=(directory := _create_directory(name))) as file:
            file.write(b"\0")
        return required_bytes <= shutil.disk_usage(directory).free
    except OSError:
        return False


def get_cache_directory(name: str, required_bytes: int = 0) -> Path:
    """Return the cache's directory `name` if it is writable, and otherwise a temporary one."""
    if is_writable(name, required_bytes):
        return get_cache_root() / name
    return _get_temp_directory(name)


def write_with_fallback(
    name: str, write: Callable[[Path], Result], required_bytes: int = 0
) -> Result:
    """Call `write` with `get_cache_directory`, and with a temporary one if the cache fills up."""
    if is_writable(name, required_bytes):
        with suppress(OSError):  # A quota does not show in the free space.
            return write(get_cache_root() / name)
    return write(_get_temp_directory(name))


def find_entry(name: str, file_name: str) -> Path | None:
    """Return the path of a readable entry, which may be in a cache that is not writable."""
    directories = [get_cache_root() / name]
    directories += [_temp_directories[name]] if name in _temp_directories else []
    return next((d / file_name for d in directories if os.access(d / file_name, os.R_OK)), None)


def read_entry(name: str, file_name: str) -> bytes | None:
    """Return what `write_entry` has stored, or None if it is missing or corrupt."""
    try:
        stored = (path := get_cache_root() / name / file_name).read_bytes()
    except OSError:
        return None
    checksum, content = stored[:CHECKSUM_LENGTH], stored[CHECKSUM_LENGTH:]
    if checksum != _compute_entry_checksum(file_name, content):
        return None
    touch_entry(path)
    return content


def write_entry(name: str, file_name: str, content: bytes, *, durable: bool = True) -> None:
    """Store `content` with a checksum, unless the cache is not writable."""
    with (
        suppress(OSError),
        open_atomic(_create_directory(name) / file_name, durable=durable) as file,
    ):
        file.writelines([_compute_entry_checksum(file_name, content), content])


def touch_entry(path: Path) -> None:
    """Mark an entry as recently used, since eviction orders the entries by timestamp."""
    with suppress(OSError):
        os.utime(path)


def _compute_entry_checksum(file_name: str, content: bytes) -> bytes:
    return compute_checksum([file_name.encode(), content]).encode()


def _create_directory(name: str) -> Path:
    """Only the owner has access, since it contains datasets and code that JAX executes."""
    (directory := get_cache_root() / name).mkdir(mode=0o700, parents=True, exist_ok=True)
    return directory


def _get_temp_directory(name: str) -> Path:
    """It has owner-only access too, and is deleted when this process exits."""
    if name not in _temp_directories:
        _temp_directories[name] = Path(tempfile.mkdtemp(prefix=f"evocnn-{name}-"))
        atexit.register(shutil.rmtree, _temp_directories[name], ignore_errors=True)
    return _temp_directories[name]


def get_size_limit(name: str) -> int:
    override = os.environ.get(variable := f"EVOCNN_CACHE_{name.upper()}_LIMIT")
    return parse_byte_size(override, variable) if override else DEFAULT_MAX_BYTES[name]


def measure_size(name: str) -> int:
    return sum(stat.st_size for _, stat in _list_entries(name))


def evict_lru_entries(name: str, *, keep_prefix: str | None = None) -> None:
    """Evict files down to the size limit, except those whose name has the prefix `keep_prefix`."""
    available_bytes = get_size_limit(name)
    for file, stat in sorted(_list_entries(name), key=lambda entry: -entry[1].st_mtime):
        available_bytes -= stat.st_size
        if file.suffix == ".part":
            should_evict = time.time() - stat.st_mtime > STALE_TEMP_FILE_SECONDS
        else:
            should_evict = available_bytes < 0 and not (
                keep_prefix and file.name.startswith(keep_prefix)
            )
        if should_evict:
            with suppress(OSError):
                file.unlink()


def clear_cache() -> None:
    for name in DEFAULT_MAX_BYTES:
        for file, _ in _list_entries(name):
            file.unlink(missing_ok=True)


def _list_entries(name: str) -> list[tuple[Path, os.stat_result]]:
    entries = []
    for file in (get_cache_root() / name).rglob("*"):
        is_entry = _ENTRY_PATTERN.match(file.name) or _AUTOTUNE_DIRECTORY in file.parts
        with suppress(OSError):  # Another process may have evicted it.
            if (is_entry or name not in DEFAULT_MAX_BYTES) and file.is_file():
                entries.append((file, file.stat()))
    return entries
