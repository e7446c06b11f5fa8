"""Detecting and reading `.ts` files, Parquet datasets, and aligned files of values and labels."""

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from evocnn.data.info import TRAIN, Layout, Skipped
from evocnn.data.options import DataOptions
from evocnn.data.samples import Samples
from evocnn.data.sources.array_files import contains_array_dataset
from evocnn.data.sources.names import TABLE_SUFFIXES, get_suffix, parse_split_name
from evocnn.data.sources.values import split_files
from evocnn.data.sources.values.aligned_files import read_aligned_files
from evocnn.data.sources.values.split_files import SplitFiles
from evocnn.data.sources.values.ts_files import read_ts_files
from evocnn.errors import InputError, format_option

if TYPE_CHECKING:
    from evocnn.data.decoding.files import ProgressCallback

_TS_TAG = re.compile(rb"^\s*@(data|problemname|classlabel)\b", re.IGNORECASE | re.MULTILINE)


def read_value_source(
    source: Path, options: DataOptions, layout: Layout | None, progress: "ProgressCallback"
) -> Samples | None:
    """Return None if `source` is of another type."""
    files = [source] if get_suffix(source.name) in ("ts", "parquet") else []
    if source.is_dir():
        files = _list_datasets(source)
    if not files:
        return read_aligned_files(source, options, layout)
    if source.is_dir():
        splits = split_files.select_dataset_files(source, files)
    else:
        splits = split_files.find_related_files(source)
    if get_suffix(splits[TRAIN][0].name) == "ts":
        samples = _read_ts_splits(splits, options, layout)
    elif _is_plain_table(source, splits):
        return None
    else:
        samples = _read_parquet_splits(source, splits, options, layout, progress)
    unused = sorted(set(files).difference(*splits.values()))
    reason = "it is not a training, validation or test file of the dataset"
    skipped = (Skipped(file.relative_to(source).as_posix(), reason) for file in unused)
    return replace(samples, skipped=(*samples.skipped, *skipped))


def _list_datasets(directory: Path) -> list[Path]:
    """Return nothing if arrays or text tables in `directory` are as likely to be the data."""
    files = split_files.list_container_files(directory, ("ts", "parquet"))
    files = [file for file in files if get_suffix(file.name) == "parquet" or _has_ts_header(file)]
    if not files or contains_array_dataset(directory):
        return []
    tables = [f for f in directory.iterdir() if get_suffix(f.name) in TABLE_SUFFIXES - {"parquet"}]
    if {table.stem for table in tables} & {file.stem for file in files}:
        return []  # The UCR archive has each split in several formats.
    tables = [table for table in tables if get_suffix(table.name) not in ("txt", "json")]

    def has_training_split(paths: list[Path]) -> bool:
        return any(parse_split_name(str(path.relative_to(directory))) == TRAIN for path in paths)

    is_preferred = has_training_split(files) and not has_training_split(tables)
    return files if is_preferred or not tables else []


def _has_ts_header(path: Path) -> bool:
    """TypeScript and MPEG streams have the same suffix."""
    with path.open("rb") as file:
        return bool(_TS_TAG.search(file.read(2**16).replace(b"\0", b"")))


def _read_ts_splits(splits: SplitFiles, options: DataOptions, layout: Layout | None) -> Samples:
    for name in ("path_column", "label_column", "split_column", "group_column", "value_columns"):
        if (getattr(options, name) or "none").lower() != "none":
            raise InputError(f"Omit {format_option(name)}, since a .ts file has no columns.")
    return read_ts_files({split: files[0] for split, files in splits.items()}, options, layout)


def _is_plain_table(source: Path, splits: SplitFiles) -> bool:
    """Whether the reader of tables finds all splits, and needs no conversion of their columns."""
    from evocnn.data.sources.values import parquet_files

    files = [file for split in splits.values() for file in split]
    directory = source if source.is_dir() else source.parent
    is_simple = all(file.parent == directory and not split_files.is_shard(file) for file in files)
    return is_simple and parquet_files.is_plain_schema(parquet_files.read_schema(files[0]))


def _read_parquet_splits(
    source: Path,
    splits: SplitFiles,
    options: DataOptions,
    layout: Layout | None,
    progress: "ProgressCallback",
) -> Samples:
    from evocnn.data.sources.reader import read_samples
    from evocnn.data.sources.values import parquet_files

    def read_table(path: Path, table_options: DataOptions) -> Samples:
        return read_samples(path, table_options, layout, progress)

    return parquet_files.read_parquet_shards(source, splits, options, read_table)
