"""Locating a run's data, when it starts and when it resumes."""

import filecmp
import os
import shutil
import weakref
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from evocnn.data.info import SPLITS, TRAIN
from evocnn.data.sources.builtin import BUILTIN_DATASETS
from evocnn.data.sources.names import SPLIT_WORDS
from evocnn.errors import InputError, format_option
from evocnn.files import create_directory, open_atomic
from evocnn.storage.run_directory import RunDirectory

if TYPE_CHECKING:
    from evocnn.data.sources.arrays import ArraySplits

Data = Any
"""The name of a built-in dataset, a path, (samples, labels), a DataFrame, an indexable dataset of
(sample, label), or a mapping from split names to any of the last three."""

STORED_DATA_NAMES = STORED_ARRAYS_FILE, STORED_TABLES_DIRECTORY = "data.npz", "data.parquet"
"""Data from Python has no file, so the run keeps a copy to resume from."""


@dataclass(frozen=True)
class Source:
    name: str
    """As the journal stores it."""
    content: "str | Path | ArraySplits"
    """As `read_samples` accepts it."""

    @property
    def path(self) -> Path | None:
        """The user's own file or directory, if there is one."""
        is_file = isinstance(self.content, Path) and self.name not in STORED_DATA_NAMES
        return Path(str(self.content)) if is_file else None


def resolve_source(data: Data, groups: Any = None) -> Source:
    if not isinstance(data, str | os.PathLike):
        return _convert_python_data(data, groups)
    if groups is not None:
        raise InputError(
            "groups= is for Python objects. For files, specify group_pattern or group_column."
        )
    path = Path(data).expanduser().absolute()
    name = data.lower().replace("_", "-").replace("-10", "10") if isinstance(data, str) else ""
    # The user's own directory named `mnist` takes precedence, unless it is a run.
    if name in BUILTIN_DATASETS and (not path.exists() or RunDirectory(path).has_journal()):
        return Source(name, name)
    return Source(str(path), path)


def resolve_recorded_source(name: str, directory: RunDirectory) -> Source:
    if name in BUILTIN_DATASETS:
        return Source(name, name)
    if not (path := directory.path / name).exists():
        raise InputError(
            f"The data is no longer at {path}. Specify its location with {format_option('data')}."
        )
    return Source(name, path)


def _convert_python_data(data: Any, groups: Any) -> Source:
    from evocnn.data.sources.values.objects import convert_objects, is_split_data

    def index_by_split(values: Any) -> dict[int, Any]:
        named = values if isinstance(values, Mapping) else {"train": values}
        return {SPLIT_WORDS.get(str(name).lower(), -1): value for name, value in named.items()}

    parts, group_arrays = index_by_split(data), index_by_split(groups)
    has_duplicates = isinstance(data, Mapping) and len(parts) < len(data)
    if (
        TRAIN not in parts
        or -1 in parts
        or has_duplicates
        or not all(map(is_split_data, parts.values()))
    ):
        names = (
            f" It has the keys {', '.join(map(repr, data))[:200]}."
            if isinstance(data, Mapping)
            else ""
        )
        raise InputError(
            "data must be a path, the name of a built-in dataset, (samples, labels), a DataFrame, "
            "an indexable dataset of (sample, label), or those by the split names train, "
            f'validation and test, as in {{"train": (x, y), "test": (x_test, y_test)}}.{names}'
        )
    if not set(group_arrays) <= set(parts):
        raise InputError("groups= must be one array, or arrays by the names of the data's splits.")
    with ExitStack() as cleanup:
        path = Path(cleanup.enter_context(TemporaryDirectory(prefix="evocnn-")))
        if (arrays := convert_objects(dict(sorted(parts.items())), group_arrays, path)) is not None:
            return Source(STORED_ARRAYS_FILE, arrays)
        source = Source(STORED_TABLES_DIRECTORY, path)
        weakref.finalize(source, cleanup.pop_all().close)
        return source


def store_arrays(source: Source, directory: RunDirectory) -> None:
    """Copy data from Python into the run, unless it has a copy."""
    import numpy as np

    if source.name == STORED_TABLES_DIRECTORY and isinstance(source.content, Path):
        _store_tables(source.content, directory.path / source.name)
    splits, path = source.content, directory.path / STORED_ARRAYS_FILE
    if not isinstance(splits, dict) or source.name != STORED_ARRAYS_FILE or path.exists():
        return
    arrays: dict[str, Any] = {
        f"{prefix}_{SPLITS[split]}": array
        for split, split_arrays in splits.items()
        for prefix, array in zip(("x", "y", "groups"), split_arrays, strict=True)
        if array is not None
    }
    with open_atomic(path) as file:
        np.savez(file, **arrays)


def _store_tables(source: Path, destination: Path) -> None:
    """Make `destination` equal to `source`, which also completes an interrupted copy."""
    create_directory(destination)
    if source.samefile(destination):
        return
    for stale_file in {file.name for file in destination.iterdir()} - {
        f.name for f in source.iterdir()
    }:
        (destination / stale_file).unlink()
    for file in source.iterdir():
        copy = destination / file.name
        if not (copy.exists() and filecmp.cmp(file, copy, shallow=False)):
            with file.open("rb") as content, open_atomic(copy) as stream:
                shutil.copyfileobj(content, stream)
