"""Opening `.ts` files, Parquet files with embedded files, and Python objects for prediction."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np

from evocnn.data import inference_inputs
from evocnn.data.info import DatasetInfo, Skipped
from evocnn.data.options import DataOptions
from evocnn.data.sources.names import get_suffix
from evocnn.data.sources.values import object_cells as cells
from evocnn.data.sources.values import split_files
from evocnn.data.sources.values.series import fit_series, stack_series
from evocnn.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

BATCH_SIZE = 256


@dataclass(frozen=True)
class EmbeddedInput:
    """Extracts and decodes one batch of embedded files at a time."""

    names: Sequence[str]
    iterate_columns: Callable[[], Iterable["pa.Array"]]
    root: Path

    def iterate_batches(self, info: DatasetInfo) -> Iterator["inference_inputs.Batch"]:
        from evocnn.data.sources.values.parquet_files import FileExtractor

        start = 0
        for column in self.iterate_columns():
            with TemporaryDirectory(prefix="evocnn-") as directory:
                files = FileExtractor(Path(directory), "files", self.root).extract_files(column)
                paths = [str(Path(directory, file)) for file in files]
                names = self.names[start : (start := start + len(paths))]
                yield from _decode_files(paths, names, info)


def _decode_files(
    paths: list[str], names: Sequence[str], info: DatasetInfo
) -> Iterator["inference_inputs.Batch"]:
    """Decode `paths`, and report them as `names`. Several rows may refer to the same path."""
    pending: dict[str, list[str]] = {}
    for path, name in zip(reversed(paths), reversed(names), strict=True):
        pending.setdefault(path, []).append(name)
    try:
        for batch in inference_inputs.FileInput(paths, skip_unreadable=True).iterate_batches(info):
            skipped = [Skipped(pending[item.file].pop(), item.reason) for item in batch.skipped]
            yield batch._replace(names=[pending[n].pop() for n in batch.names], skipped=skipped)
    except InputError as error:
        message = str(error)
        for path, name in zip(paths, names, strict=True):
            message = message.replace(path, name)
        raise InputError(message) from None


def open_value_inputs(path: Path, info: DatasetInfo) -> list[Any]:
    """Return nothing unless `path` is a `.ts` file, or Parquet with embedded files or shards."""
    if path.is_dir():
        files = split_files.list_container_files(path, ("parquet",))
        return [source for f in files for source in inference_inputs.open_inference_inputs(f, info)]
    if get_suffix(path.name) == "ts":
        return [_open_ts_file(path, info)]
    return _open_parquet(path) if get_suffix(path.name) == "parquet" else []


def _open_ts_file(path: Path, info: DatasetInfo) -> "inference_inputs.ArrayInput":
    from evocnn.data.sources.values.ts_files import parse_ts_file

    file, layout = parse_ts_file(path), info.layout
    x = stack_series(file.series)
    _, length, channel_count = layout.stored_shape
    if layout.kind == "signal" and x.shape[1:] == (length, channel_count) and not layout.is_padded:
        x = x.swapaxes(1, 2) if layout.channels_first else x
        x = x.reshape(len(x), *layout.source_shape)
    elif layout.is_padded and x.shape[2] == channel_count:
        x = fit_series(x.swapaxes(1, 2) if layout.channels_first else x, layout)
    elif x.shape[2] == 1:
        x = x[..., 0]
    return inference_inputs.ArrayInput([f"{path}:{line}" for line in file.lines], x)


def _open_parquet(path: Path) -> list[EmbeddedInput]:
    from evocnn.data.sources.values import parquet_files

    with parquet_files.open_parquet(path) as file:
        column = parquet_files.select_embedded_column(str(path), file.schema_arrow, None)
        names = [f"{path}:{row}" for row in range(1, file.metadata.num_rows + 1)]

    def iterate_columns() -> Iterator["pa.Array"]:
        with parquet_files.open_parquet(path) as file:
            for batch in file.iter_batches(parquet_files.BATCH_ROW_COUNT, columns=[column]):
                yield batch.column(0)

    return [EmbeddedInput(names, iterate_columns, path.parent)] if column else []


def open_object_inputs(inputs: Any, info: DatasetInfo) -> list[Any]:
    """Return nothing for paths, and for a batch that NumPy converts to one array of numbers."""
    if cells.is_data_frame(inputs):
        is_numeric = cells.convert_to_array(inputs).dtype.kind in "buif"
        is_named = info.columns and any(isinstance(name, str) for name in inputs.columns)
        return _open_tables(inputs, info) if is_named or not is_numeric else []
    is_array = hasattr(inputs, "__array__") and cells.convert_to_array(inputs).dtype != object
    if is_array or not cells.is_indexable(inputs) or not len(inputs):
        return []
    is_sequence = isinstance(inputs, list | tuple) or hasattr(inputs, "__array__")
    if not is_sequence and hasattr(inputs, "with_format"):
        return _open_tables(inputs, info)
    first = next(iter(inputs)) if is_sequence else inputs[0]
    if isinstance(first, Mapping):
        return _open_tables(inputs, info)
    is_labeled = not is_sequence and isinstance(first, tuple | list) and len(first) == 2
    items = list(inputs) if is_sequence else inputs

    def get_samples(start: int, stop: int) -> list[Any]:
        return [items[i][0] if is_labeled else items[i] for i in range(len(items))[start:stop]]

    first = first[0] if is_labeled else first
    if isinstance(first, str | os.PathLike):
        return (
            inference_inputs.open_inference_inputs(get_samples(0, len(items)), info)
            if is_labeled
            else []
        )
    names = list(map(str, range(len(items))))
    # A model that was trained on files decodes and resizes image arrays as it did those files.
    is_image = info.from_files and info.layout.kind == "image"
    if not (is_image and hasattr(first, "getbands")) and not isinstance(first, bytes):
        x = cells.stack_samples(get_samples(0, len(items)))
        shapes = (info.layout.source_shape, info.layout.input_shape)
        is_resizable = is_image and np.ndim(first) > 1 and hasattr(first, "__array__")
        if x is not None and (not is_resizable or x.shape[1:] in shapes):
            return [inference_inputs.ArrayInput(names, x)]
        if not is_image:
            raise InputError("The samples differ in shape. Use the training samples' shape.")

    def iterate_columns() -> Iterator["pa.Array"]:
        for start in range(0, len(items), BATCH_SIZE):
            samples = get_samples(start, start + BATCH_SIZE)
            files = [s if isinstance(s, bytes) else cells.encode_file(s) for s in samples]
            yield cells.convert_cells(files)

    return [EmbeddedInput(names, iterate_columns, Path.cwd())]


def _open_tables(data: Any, info: DatasetInfo) -> list[Any]:
    """Read a DataFrame or a dataset of rows as a Parquet file, with row indices as names."""
    import pyarrow.parquet as pq

    from evocnn.data.readings.manifests import is_manifest, list_manifest_files
    from evocnn.data.sources.numeric_csv import read_unlabeled_values
    from evocnn.data.sources.tables import Table
    from evocnn.data.sources.values import parquet_files
    from evocnn.data.sources.values.objects import iterate_tables

    label = "The input"
    first = next(iterate_tables(data))
    if column := parquet_files.select_embedded_column(label, first.schema, None):
        names = list(map(str, range(len(data))))
        return [EmbeddedInput(names, lambda: (t[column] for t in iterate_tables(data)), Path.cwd())]
    with TemporaryDirectory(prefix="evocnn-") as directory:
        path = Path(directory, "input.parquet")
        pq.write_table(parquet_files.concatenate_tables(list(iterate_tables(data)), label), path)
        try:
            if is_manifest(table := Table(path, DataOptions(root=str(Path.cwd())))):
                files = [str(Path.cwd() / file) for file in list_manifest_files(table)]
                return [inference_inputs.FileInput(files, skip_unreadable=True)]
            names, x = read_unlabeled_values(table, info)
        except InputError as error:
            raise InputError(str(error).replace(str(path), "the input")) from None
    return [inference_inputs.ArrayInput([str(int(n.rpartition(":")[2]) - 1) for n in names], x)]
