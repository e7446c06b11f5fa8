"""Converting Python data to arrays or, if it has columns or files, to Parquet shards."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from evocnn.data.info import SPLITS, TRAIN
from evocnn.data.labels import validate_labels
from evocnn.data.sources.arrays import ArraySplit, ArraySplits, check_task, make_array_split
from evocnn.data.sources.values import object_cells as cells
from evocnn.data.sources.values.series import stack_series
from evocnn.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

SHARD_ROW_COUNT = 256
"""The rows of a dataset that are in memory at once."""

GROUP_COLUMN = "groups="
MIN_TABLE_COLUMNS = 4
"""With fewer columns, or without column names, a DataFrame of samples is read as an array."""


def is_split_data(data: Any) -> bool:
    """Return whether `data` is a table, `(samples, labels)` or a dataset of rows."""
    if cells.is_data_frame(data) or _is_pair(data):
        return True
    if hasattr(data, "__array__") or not cells.is_indexable(data):
        return False
    return not len(data) or isinstance(row := data[0], Mapping) or _is_pair(row)


def _is_pair(data: Any) -> bool:
    return isinstance(data, tuple | list) and len(data) == 2


def convert_objects(
    data: Mapping[int, Any], groups: Mapping[int, Any], directory: Path
) -> ArraySplits | None:
    """Return the arrays of each split. Otherwise write shards to `directory`, and return None."""
    pairs = {split: _unzip_arrays(part) for split, part in data.items()}
    if (arrays := _stack_pairs(pairs, groups)) is not None:
        return arrays
    import pyarrow.parquet as pq

    from evocnn.data.sources.values.parquet_files import OPTIONS_METADATA_KEY

    defaults = {"root": str(Path.cwd())}
    if any(value is not None for value in groups.values()):
        defaults["group_column"] = GROUP_COLUMN
    for split, part in data.items():
        tables = iterate_tables(pairs[split] or part, as_files=pairs[split] is not None)
        if "group_column" in defaults:
            sample_count = len(part[0] if _is_pair(part) else part)
            tables = _append_groups(tables, groups.get(split), sample_count)
        for index, table in enumerate(tables):
            table = table.replace_schema_metadata({OPTIONS_METADATA_KEY: json.dumps(defaults)})
            pq.write_table(table, directory / f"{SPLITS[split]}-{index:05}.parquet")
    if not any(directory.glob("train-*")):
        raise InputError("The training data has no samples. Specify at least two classes of them.")
    return None


def _unzip_arrays(data: Any) -> tuple[Any, Any] | None:
    """Return the samples and labels of `data` if its samples are numbers without column names."""
    if cells.is_data_frame(data):
        return None
    if _is_pair(data):
        samples = data[0]
        if cells.is_data_frame(samples):
            is_named = len(samples.columns) >= MIN_TABLE_COLUMNS and all(
                isinstance(name, str) for name in samples.columns
            )
            is_numeric = cells.convert_to_array(samples).dtype.kind in "buif"
            return None if is_named or not is_numeric else tuple(data)
        first = next(iter(samples), None) if cells.is_indexable(samples) else None
        return None if cells.is_file(first) else tuple(data)
    if len(data) and (isinstance(row := data[0], Mapping) or cells.is_file(row[0])):
        return None
    return _read_pairs(data, range(len(data)))


def _stack_pairs(
    pairs: Mapping[int, tuple[Any, Any] | None], groups: Mapping[int, Any]
) -> ArraySplits | None:
    """Return None unless all splits contain arrays of one shape, or time series."""
    splits: dict[int, ArraySplit] = {}
    for split, pair in pairs.items():
        if pair is None:
            return None
        x, y = pair
        x = cells.convert_to_array(x) if hasattr(x, "__array__") else x
        is_list = (
            cells.is_indexable(x) and len(x) and getattr(x, "dtype", np.dtype(object)).kind == "O"
        )
        if is_list and (x := cells.stack_samples(list(x))) is None:
            return None
        splits[split] = make_array_split(x, y, groups.get(split))
    if len({part.x.shape[1:] for part in splits.values() if part.x.size}) > 1 and any(
        part.x.dtype.kind == "f" and np.isnan(part.x).any() for part in splits.values()
    ):
        return _pad_splits(splits)
    return splits


def _pad_splits(splits: dict[int, ArraySplit]) -> dict[int, ArraySplit]:
    """Pad the series of all splits to the length of the longest."""
    if {part.x.ndim for part in splits.values()} != {splits[TRAIN].x.ndim}:
        return splits
    shape = np.max([part.x.shape[1:] for part in splits.values()], axis=0).tolist()
    return {s: part._replace(x=stack_series(list(part.x), shape)) for s, part in splits.items()}


def _read_pairs(dataset: Any, indices: range) -> tuple[list[Any], list[Any]]:
    """Return the samples at `indices` and their labels, which are class names if there are any."""
    rows = [dataset[index] for index in indices]
    if not all(map(_is_pair, rows)):
        raise InputError("Some items of the dataset are not (sample, label). Return such pairs.")
    return [row[0] for row in rows], _name_labels([row[1] for row in rows], dataset)


def _name_labels(labels: list[Any], dataset: Any) -> list[Any]:
    labels = [cells.convert_to_array(label).tolist() for label in labels]
    while not hasattr(dataset, "classes") and hasattr(dataset, "indices"):
        dataset = getattr(dataset, "dataset", None)  # A torch Subset wraps its dataset.
    names = getattr(dataset, "classes", None)
    are_indices = all(type(label) is int for label in labels)
    if names is None or not are_indices or getattr(dataset, "target_transform", None):
        return labels
    from evocnn.data.sources.values.parquet_files import decode_class_indices

    return decode_class_indices(labels, list(names)).to_pylist()


def iterate_tables(data: Any, *, as_files: bool = False) -> Iterator["pa.Table"]:
    """Yield `data` as consecutive tables. With `as_files`, its samples are image arrays."""
    if cells.is_data_frame(data):
        yield cells.convert_data_frame(data)
    elif _is_pair(data):
        yield from _iterate_pair_tables(data[0], data[1], as_files=as_files)
    elif len(data) and isinstance(data[0] if not _is_arrow_dataset(data) else {}, Mapping):
        yield from _iterate_row_tables(data)
    elif _is_untransformed_file_list(data):
        paths, labels = zip(*data.samples, strict=True)
        yield from _iterate_pair_tables(paths, _name_labels(list(labels), data))
    else:
        for indices in _iterate_ranges(len(data)):
            yield from _iterate_pair_tables(*_read_pairs(data, indices))


def _iterate_ranges(count: int) -> Iterator[range]:
    return (range(count)[i : i + SHARD_ROW_COUNT] for i in range(0, count, SHARD_ROW_COUNT))


def _is_untransformed_file_list(dataset: Any) -> bool:
    """The files of torchvision's `ImageFolder` are read directly, instead of being copied."""
    is_transformed = getattr(dataset, "transform", True) or getattr(dataset, "target_transform", 0)
    return not is_transformed and type(dataset).__name__ == "ImageFolder" and bool(dataset.samples)


def _is_arrow_dataset(dataset: Any) -> bool:
    """A Hugging Face dataset without a transform gives its files undecoded, as Arrow tables."""
    return hasattr(dataset, "with_format") and dataset.format["type"] != "custom"


def _iterate_pair_tables(
    samples: Any, labels: Any, *, as_files: bool = False
) -> Iterator["pa.Table"]:
    import pyarrow as pa

    y = make_array_split(np.empty(0), labels).y
    check_task(y, len(samples))
    if y.shape != (len(samples),):
        y = validate_labels(y, len(samples), "input")
    if cells.is_data_frame(samples):
        table = cells.convert_data_frame(samples)
        kept = [name for name in table.schema.names if name.lower() != "label"]
        yield table.select(kept).append_column("label", cells.convert_cells(y.tolist()))
        return
    samples = list(samples)
    is_embedded = as_files or not all(isinstance(item, str | Path) for item in samples[:1])
    for indices in _iterate_ranges(len(y)) if is_embedded else [range(len(y))]:
        chunk = [cells.encode_file(samples[i]) if as_files else samples[i] for i in indices]
        label_column = cells.convert_cells(y[indices.start : indices.stop].tolist())
        yield pa.table({"file": cells.convert_cells(chunk), "label": label_column})


def _iterate_row_tables(dataset: Any) -> Iterator["pa.Table"]:
    import pyarrow as pa

    from evocnn.data.sources.values.parquet_files import decode_class_indices

    features = getattr(dataset, "features", None)
    for indices in _iterate_ranges(len(dataset)):
        if _is_arrow_dataset(dataset):
            table = dataset.with_format("arrow")[indices.start : indices.stop]
            columns = dict(zip(table.column_names, table.columns, strict=True))
        else:
            rows = [dataset[index] for index in indices]
            columns = {str(k): cells.convert_cells([row.get(k) for row in rows]) for k in rows[0]}
        for name, feature in features.items() if isinstance(features, Mapping) else ():
            names = getattr(feature, "names", None)
            if names and name in columns and pa.types.is_integer(columns[name].type):
                columns[name] = decode_class_indices(columns[name].to_pylist(), names)
        yield pa.table(columns)


def _append_groups(tables: Iterator["pa.Table"], groups: Any, count: int) -> Iterator["pa.Table"]:
    names: Sequence[str] = [""] * count if groups is None else np.ravel(groups).astype(str).tolist()
    if len(names) != count:
        raise InputError(
            f"There are {count:,} samples, but groups= has {len(names):,} items. "
            "Specify exactly one group per sample."
        )
    start = 0
    for table in tables:
        yield table.append_column(GROUP_COLUMN, [names[start : start + len(table)]])
        start += len(table)
