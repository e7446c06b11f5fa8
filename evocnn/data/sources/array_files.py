"""Reading array files: `.npz`, `.npy` and IDX."""

import gzip
import os
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from math import prod
from pathlib import Path
from typing import IO, Literal

import numpy as np
from numpy.lib import format as npy

from evocnn.cache import get_cache_directory
from evocnn.data.info import SPLITS, TRAIN
from evocnn.data.limits import MAX_UNCOMPRESSED_BYTES, check_disk_space
from evocnn.data.sources.arrays import ArraySplit, ArraySplits
from evocnn.data.sources.columns import is_entity_name
from evocnn.data.sources.names import (
    SUBJECT_WORDS,
    parse_split_name,
    strip_split_words,
    tokenize_name,
)
from evocnn.errors import InputError

MAX_IN_MEMORY_BYTES = 256 * 2**20
"""A larger array is decompressed to a temporary file and memory-mapped."""

MAX_SPLIT_DIRECTORY_ENTRIES = 20
"""A split directory with more entries contains one file per sample, not one per array."""

SAMPLES, LABELS, GROUPS = range(3)
_ROLE_WORDS = {
    SAMPLES: {"x", "images", "image", "imgs", "data", "inputs", "features", "signals", "samples"},
    LABELS: {"y", "labels", "label", "target", "targets"},
    GROUPS: {"group", "groups", *SUBJECT_WORDS, *(f"{word}s" for word in SUBJECT_WORDS)},
}
_ARRAY_SUFFIX = re.compile(r"(idx\d-ubyte(\.gz)?|\.npy)$", re.IGNORECASE)
_IDX_DTYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}

ArrayReader = Callable[[str], np.ndarray]


def read_npz(path: Path) -> ArraySplits:
    with open_npz(path) as (names, read_array):
        return _read_splits(names, read_array, path)


@contextmanager
def open_npz(path: Path) -> Iterator[tuple[list[str], ArrayReader]]:
    """Yield the names of the arrays, and a function that reads one by name."""
    if not zipfile.is_zipfile(path):
        raise InputError(
            f"{path} is not an .npz file, or it is truncated. "
            "Write one with numpy.savez(path, x=samples, y=labels)."
        )
    with _translate_read_errors(path), zipfile.ZipFile(path) as archive:
        _check_size(sum(member.file_size for member in archive.infolist()), path)
        members = {name.removesuffix(".npy"): name for name in archive.namelist()}

        def read_array(name: str) -> np.ndarray:
            with archive.open(members[name]) as stream:
                return _read_npy(stream, path)

        yield list(members), read_array


def _list_array_files(directory: Path) -> dict[str, Path]:
    # A `.gz` file and its decompressed copy have the same key, and the copy takes precedence.
    files = list(filter(is_array_file, directory.iterdir()))
    return {
        _ARRAY_SUFFIX.sub("", file.relative_to(directory).as_posix()): file
        for file in sorted(files or list_split_directory_files(directory), reverse=True)
        if is_array_file(file) and file.is_file() and not file.name.startswith(".")
    }


def list_split_directory_files(directory: Path) -> list[Path]:
    """Return the entries of subdirectories such as `train`, except of those with many entries."""
    files: list[Path] = []
    with os.scandir(directory) as scan:
        children = [e.path for e in scan if e.is_dir() and parse_split_name(e.name) is not None]
    for child in children:
        with suppress(OSError), os.scandir(child) as scan:
            entries = list(map(Path, islice(scan, MAX_SPLIT_DIRECTORY_ENTRIES + 1)))
            files += entries if len(entries) <= MAX_SPLIT_DIRECTORY_ENTRIES else []
    return files


def contains_array_dataset(directory: Path) -> bool:
    """Require both samples and labels, so that an unrelated `mean.npy` does not count."""
    words = {word for name in _list_array_files(directory) for word in tokenize_name(name)}
    return all(words & _ROLE_WORDS[role] for role in (SAMPLES, LABELS))


def read_array_directory(directory: Path) -> ArraySplits:
    files = _list_array_files(directory)
    return _read_splits(list(files), lambda name: read_array_file(files[name]), directory)


def is_array_file(path: Path) -> bool:
    return bool(_ARRAY_SUFFIX.search(path.name))


def read_array_file(path: Path) -> np.ndarray:
    is_gzip, is_npy = path.suffix.lower() == ".gz", path.suffix.lower() == ".npy"
    with _translate_read_errors(path), gzip.open(path) if is_gzip else path.open("rb") as stream:
        return (_read_npy if is_npy else _read_idx)(stream, path)  # type: ignore[arg-type]


def infer_role(name: str) -> int | None:
    """Return the last role that `name` matches, or None for metadata such as `label_names`."""
    words = set(tokenize_name(name))
    roles = [role for role, role_words in _ROLE_WORDS.items() if words & role_words]
    is_metadata = words & ({"age", "sex"} if GROUPS in roles else {"names", "ids", "map"})
    return roles[-1] if roles and not is_metadata else None


def _read_npy(stream: IO[bytes], path: Path) -> np.ndarray:
    is_version_1 = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
    shape, is_fortran_order, dtype = read_header(stream)
    if dtype.hasobject:
        raise InputError(
            f"{path} contains pickled objects, which are unsafe to load. "
            "Save the samples as one numeric array, and the labels as numbers or strings."
        )
    return _read_values(stream, dtype, shape, path, "F" if is_fortran_order else "C")


def _read_idx(stream: IO[bytes], path: Path) -> np.ndarray:
    magic = stream.read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _IDX_DTYPES:
        raise ValueError("invalid IDX magic number")
    shape = np.frombuffer(stream.read(4 * magic[3]), ">u4", count=magic[3]).tolist()
    return _read_values(stream, np.dtype(_IDX_DTYPES[magic[2]]), tuple(shape), path, "C")


def _read_values(
    stream: IO[bytes], dtype: np.dtype, shape: tuple[int, ...], path: Path, order: Literal["C", "F"]
) -> np.ndarray:
    _check_size(byte_count := prod(shape) * dtype.itemsize, path)
    if byte_count <= MAX_IN_MEMORY_BYTES:
        return np.frombuffer(stream.read(byte_count), dtype).reshape(shape, order=order)
    check_disk_space(byte_count, directory := get_cache_directory("data", byte_count))
    with tempfile.TemporaryFile(dir=directory) as file:
        while block := stream.read(min(byte_count - file.tell(), 2**22)):
            file.write(block)
        file.flush()
        return np.asarray(np.memmap(file, dtype, "r", shape=shape, order=order))


def _check_size(byte_count: int, path: Path) -> None:
    if byte_count > MAX_UNCOMPRESSED_BYTES:
        raise InputError(
            f"{path} would decompress to {byte_count / 1e9:,.0f} GB, over the limit of "
            f"{MAX_UNCOMPRESSED_BYTES / 1e9:.0f} GB. Save fewer or smaller samples."
        )


@contextmanager
def _translate_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is corrupt ({error}). Download or save it again.") from None


def _read_splits(names: list[str], read_array: ArrayReader, source: Path) -> ArraySplits:
    """Match `names` such as `x_test` and `train-labels` to splits and roles, and read them."""
    splits: dict[int, tuple[list[str], ...]] = {TRAIN: ([], [], [])}
    for name in names:
        if set(tokenize_name(name)) in ({"split"}, {"splits"}):
            raise InputError(
                f"{source} has an array named {name}. Store separate arrays for each split "
                "instead, such as x_train, y_train, x_test and y_test."
            )
        if (role := infer_role(name)) is not None:
            splits.setdefault(parse_split_name(name) or TRAIN, ([], [], []))[role].append(name)
    masks = [name for name in names if {"mask", "masks"} & set(tokenize_name(name))]
    if masks and not splits[TRAIN][LABELS]:
        raise InputError(
            f"{source} contains {masks[0]} and no labels, but segmentation is not supported. "
            "Store one class label per sample, in an array named y."
        )
    for split, (samples, labels, groups) in splits.items():
        if len(samples) != 1 or len(labels) != 1 or len(groups) > 1:
            raise InputError(
                f"Cannot identify the {SPLITS[split]} samples and labels in {source}, which "
                f"contains {', '.join(names[:20]) or 'no arrays'}. Store one array of each per "
                "split, such as x_train and y_train, or test-images and test-labels."
            )
    arrays = {
        split: ArraySplit(*(read_array(matches[0]) for matches in names_by_role if matches))
        for split, names_by_role in splits.items()
    }
    for name in (name for name in names if infer_role(name) is None):
        part = arrays.get(split := parse_split_name(name) or TRAIN)
        singular = "_".join(strip_split_words(name)).removesuffix("s")
        if part and part.groups is None and is_entity_name(singular):
            with suppress(InputError):  # An array of pickled objects is not read.
                if (ids := read_array(name)).shape == part.x.shape[:1] and ids.dtype.kind in "iuSU":
                    arrays[split] = part._replace(groups=ids)
    return arrays
