"""Atomic writes, checksums, overwrite protection, and the reading of TOML and writing of CSV."""

import csv
import io
import os
import re
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TextIO

from evocnn.errors import InputError, format_option

MAX_TOML_BYTES = 1_000_000
CHECKSUM_LENGTH = 8

TEMP_FILE_PATTERN = re.compile(r"(?P<name>.*)\.[0-9a-f]{16}\.part")
"""Matches the temporary file of `name`, which a killed process may leave."""

MAX_TEMP_PREFIX_BYTES = 230
"""With the suffix, a temporary file's name stays within the usual limit of 255 bytes."""

_FORMULA_PATTERN = re.compile(r"[=@\t\r]|[+-](?![\d.]+$)")


def compute_checksum(chunks: Iterable[bytes | memoryview]) -> str:
    """Return the CRC-32 of the concatenated `chunks`, as `CHECKSUM_LENGTH` hexadecimal digits."""
    checksum = 0
    for chunk in chunks:
        checksum = zlib.crc32(chunk, checksum)
    return f"{checksum:08x}"


def compute_file_checksum(path: Path) -> str:
    with path.open("rb", buffering=0) as file:
        return compute_checksum(iter(lambda: file.read(2**20), b""))


def sync_directory(directory: Path) -> None:
    """Make the renames in `directory` survive a power failure."""
    with suppress(OSError):  # Windows and some network file systems cannot sync a directory.
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def create_directory(directory: Path) -> list[Path]:
    """Create `directory` and its parents durably. Return the new ones, outermost first."""
    missing = [path for path in (*reversed(directory.parents), directory) if not path.is_dir()]
    directory.mkdir(parents=True, exist_ok=True)
    for path in missing:
        sync_directory(path.parent)
    return missing


@contextmanager
def open_atomic(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """Write to a temporary file that replaces `path` only on success.

    Several processes may write `path` concurrently. Without `durable` there is no fsync, so a power
    failure may corrupt the file.
    """
    with _reserve_temp_path(path) as temp_path:
        with _create_file(temp_path, durable=durable) as file:
            yield file
        temp_path.replace(path)
    if durable:
        sync_directory(path.parent)


@contextmanager
def _reserve_temp_path(path: Path) -> Iterator[Path]:
    """Yield a random path next to `path`, and delete any file that remains there."""
    temp_path = _generate_temp_path(path)
    try:
        yield temp_path
    finally:
        _delete_quietly(temp_path)


def _generate_temp_path(path: Path) -> Path:
    prefix = os.fsencode(path.name)[:MAX_TEMP_PREFIX_BYTES].decode(errors="ignore")
    return path.with_name(f"{prefix}.{os.urandom(8).hex()}.part")


@contextmanager
def _create_file(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    with path.open("xb", buffering=2**20) as file:
        yield file
        if durable:
            file.flush()
            os.fsync(file.fileno())


def _delete_quietly(path: Path) -> None:
    """Delete a file or an empty directory, without masking an error that is being raised."""
    with suppress(OSError):
        path.rmdir() if path.is_dir() else path.unlink()


def check_no_overwrite(files: Mapping[Path, bytes | None]) -> None:
    """Raise if a file exists with different content. None stands for content not yet known."""
    for file, content in files.items():
        if os.path.lexists(file) and not has_content(file, content):
            out, force = format_option("out"), format_option("force", True)
            raise InputError(f"{file} exists. Specify another {out}, or overwrite it with {force}.")


def has_content(file: Path, content: bytes | None) -> bool:
    return file.is_file() and file.read_bytes() == content


def check_not_input(files: Collection[Path], inputs: Iterable[str | Path]) -> None:
    """Raise if one of the output `files` is one of `inputs`, under any name or link."""
    outputs = {identity: file for file in files if (identity := _get_file_identity(file))}
    for path in inputs if outputs else ():
        if (identity := _get_file_identity(path)) in outputs:
            raise InputError(
                f"{outputs[identity]} is an input of this command, so it is never overwritten. "
                f"Specify another {format_option('out')}."
            )


def _get_file_identity(path: str | Path) -> tuple[int, int] | None:
    try:
        stat = Path(path).stat()
    except (OSError, ValueError):
        return None
    return stat.st_dev, stat.st_ino


def write_output_files(
    files: Mapping[Path, bytes], *, force: bool, inputs: Iterable[str | Path] = ()
) -> None:
    """Write all `files` to their user-specified paths, or none of them.

    Only `force` overwrites different content, and even that overwrites none of `inputs`.
    """
    remedy = f"Specify another {format_option('out')}."
    if irregular := [file for file in files if file.exists() and not file.is_file()]:
        raise InputError(f"{irregular[0]} is a directory or a device, not a file. {remedy}")
    check_not_input(files, inputs)
    if not force:
        check_no_overwrite(files)
    temp_paths = {}
    try:
        with ExitStack() as rollback:
            for file, content in files.items():
                for directory in create_directory((target := file.resolve()).parent):
                    rollback.callback(_delete_quietly, directory)
                temp_paths[target] = rollback.enter_context(_reserve_temp_path(target))
                with _create_file(temp_paths[target]) as stream:
                    stream.write(content)
            file = Path(os.path.commonpath(list(files)))
            _replace_files(temp_paths)
            rollback.pop_all()
    except OSError as error:
        raise InputError(
            f"Cannot write {file}: {error.strerror}. No file was changed. {remedy}"
        ) from None


def _replace_files(temp_paths: Mapping[Path, Path]) -> None:
    """Rename each value to its key, and restore the previous files if that fails.

    The previous files are moved away first, so that even a kill leaves no old file next to a new
    one. A single file needs no backup, since one rename is atomic.
    """
    is_single = len(temp_paths) == 1
    backups = {p: _generate_temp_path(p) for p in temp_paths if p.exists() and not is_single}
    try:
        for path, backup in backups.items():
            path.replace(backup)
        for path, temp_path in temp_paths.items():
            temp_path.replace(path)
    except BaseException:
        for path, temp_path in temp_paths.items():
            if not temp_path.exists() and not is_single:
                path.unlink()
        for path, backup in backups.items():
            if backup.exists():
                backup.replace(path)
        raise
    for directory in {path.parent for path in temp_paths}:
        sync_directory(directory)
    for backup in backups.values():
        _delete_quietly(backup)


def read_toml_text(file: Path) -> str:
    if file.stat().st_size > MAX_TOML_BYTES:
        raise InputError(f"{file} is over the limit of {MAX_TOML_BYTES:,} bytes for a TOML file.")
    try:
        return file.read_text("utf-8-sig")
    except UnicodeError:
        raise InputError(f"{file} is not valid UTF-8. Save it as UTF-8 text.") from None


def escape_csv_formula(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return f"'{text}" if _FORMULA_PATTERN.match(text) else text


def write_csv(file: TextIO, rows: Iterable[Iterable[object]]) -> None:
    csv.writer(file, lineterminator="\n").writerows(
        [escape_csv_formula(cell) if isinstance(cell, str) else cell for cell in row]
        for row in rows
    )


def encode_csv(rows: Iterable[Iterable[object]]) -> bytes:
    write_csv(text := io.StringIO(), rows)
    return text.getvalue().encode(errors="replace")
