"""Reading Parquet datasets as Hugging Face stores them: in shards, with embedded files.

The shards of each split are merged into one plain table in a temporary directory, with class names
instead of their indices and the paths of extracted files instead of their bytes. That table is then
read like any other.
"""

import json
import os
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from dataclasses import replace as replace_fields
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from evocnn.data.info import SPLITS, TRAIN, Skipped
from evocnn.data.limits import check_disk_space
from evocnn.data.options import DataOptions
from evocnn.data.samples import Samples
from evocnn.data.sources.names import MEDIA_SUFFIXES, get_suffix
from evocnn.data.sources.tables import COLUMN_NAMES
from evocnn.errors import InputError, format_option

BATCH_ROW_COUNT = 256
OPTIONS_METADATA_KEY = b"evocnn"
"""In the copy of a Python object, this schema metadata holds defaults for `DataOptions` as JSON."""

MAX_FILE_NAME_BYTES = 200
_MERGED_NAME = re.compile(rf"\b({'|'.join(SPLITS)})\.parquet(?::(\d+))?")
_AUDIO_MAGIC = re.compile(
    rb"RIFF....WAVE|fLaC|OggS|ID3|FORM|\.snd|\xff[\xf2\xf3\xfa\xfb]", re.DOTALL
)


@contextmanager
def open_parquet(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # Arrow sets none for corrupt pages.
            raise
        raise InputError(
            f"{path} is not a Parquet file, or it is corrupt ({error}). Download or save it again; "
            "in a Git repository, run `git lfs pull`."
        ) from None


def read_schema(path: Path) -> pa.Schema:
    with open_parquet(path) as file:
        return file.schema_arrow


def is_plain_schema(schema: pa.Schema) -> bool:
    """Return whether a file with `schema` can be read as a table without a conversion."""
    has_defaults = OPTIONS_METADATA_KEY in (schema.metadata or {})
    return not (has_defaults or list_embedded_columns(schema) or _get_class_names(schema))


def list_embedded_columns(schema: pa.Schema) -> list[str]:
    def is_embedded(type: pa.DataType) -> bool:
        if pa.types.is_struct(type):
            return type.get_field_index("bytes") >= 0
        return pa.types.is_binary(type) or pa.types.is_large_binary(type)

    return [column.name for column in schema if is_embedded(column.type)]


def select_embedded_column(source: str, schema: pa.Schema, requested: str | None) -> str | None:
    columns = list_embedded_columns(schema)
    for name in columns:
        if (requested or "").lower() in (name.lower(), str(schema.names.index(name) + 1)):
            return name
    if len(columns) > 1:
        raise InputError(
            f"{source} has embedded files in the columns {', '.join(map(repr, columns))}. "
            "Segmentation masks and multiple inputs are not supported: keep one such column or, "
            f"for a search, select it with {format_option('path_column')}."
        )
    return columns[0] if columns else None


def read_parquet_shards(
    source: Path,
    shards: Mapping[int, Sequence[Path]],
    options: DataOptions,
    read_table: Callable[[Path, DataOptions], Samples],
) -> Samples:
    """`shards` lists each split's files. `read_table` reads a training table with its siblings."""
    schema = read_schema(first := shards[TRAIN][0])
    defaults = json.loads((schema.metadata or {}).get(OPTIONS_METADATA_KEY, "{}"))
    origin = _Origin(shards, is_object=bool(defaults))
    root = options.root or defaults.get("root") or str(source if source.is_dir() else first.parent)
    group_column = options.group_column or defaults.get("group_column")
    options = replace(options, root=root, group_column=group_column)
    column = select_embedded_column(origin.format_path(TRAIN), schema, options.path_column)
    with TemporaryDirectory(prefix="evocnn-") as name:
        directory = Path(name)
        for split, files in shards.items():
            extractor = FileExtractor(directory, SPLITS[split], Path(root)) if column else None
            tables = [table for file in files for table in _convert_shard(file, column, extractor)]
            if tables or split == TRAIN:
                table = concatenate_tables(tables, origin.format_path(split))
                pq.write_table(table, directory / f"{SPLITS[split]}.parquet")
        options = replace(options, root=name, path_column=column) if column else options
        try:
            samples = read_table(directory / "train.parquet", options)
        except InputError as error:
            message = str(error).replace(f"{directory}{os.sep}", "")
            raise InputError(origin.restore_names(message)) from None
    if column:
        _delete_cache_entry(samples)
    restore = origin.restore_names
    return replace_fields(
        samples,
        names=samples.names if samples.from_files else list(map(restore, samples.names or ())),
        skipped=tuple(Skipped(restore(s.file), restore(s.reason)) for s in samples.skipped),
        notes=tuple(map(restore, samples.notes)),
    )


@dataclass(frozen=True)
class _Origin:
    """Translates references to the merged tables into references to the user's data."""

    shards: Mapping[int, Sequence[Path]]
    is_object: bool

    def format_path(self, split: int) -> str:
        if self.is_object:
            return "data" if len(self.shards) == 1 else f"data[{SPLITS[split]!r}]"
        first, *others = self.shards[split]
        return first.name + f" (and {len(others):,} more)" * bool(others)

    def restore_names(self, text: str) -> str:
        return _MERGED_NAME.sub(self._restore_name, text)

    def _restore_name(self, match: re.Match[str]) -> str:
        split, row = SPLITS.index(match[1]), int(match[2] or 0)
        if split not in self.shards or not row:
            return self.format_path(split) if split in self.shards else match[0]
        if self.is_object:  # As for arrays, the name is an index.
            return f"{match[1]}:" * (len(self.shards) > 1) + str(row - 1)
        index = bisect_left(starts := self._row_offsets[split], row) - 1
        return f"{self.shards[split][index].name}:{row - starts[index]}"

    @cached_property
    def _row_offsets(self) -> dict[int, list[int]]:
        return {
            split: [0, *accumulate(pq.read_metadata(file).num_rows for file in files)]
            for split, files in self.shards.items()
        }


def _delete_cache_entry(samples: Samples) -> None:
    """The entry of temporary files is never hit. Its memory map outlives the deletion on POSIX."""
    with suppress(OSError):
        if file := getattr(samples.parts[0].base, "filename", None):
            Path(file).unlink()


def concatenate_tables(tables: list[pa.Table], name: str) -> pa.Table:
    if not tables:
        raise InputError(f"{name} has no rows. Add one row per sample.")
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"The shards of {name} differ ({error}). Use one schema.") from None


def _convert_shard(
    path: Path, embedded_column: str | None, extractor: "FileExtractor | None"
) -> Iterator[pa.Table]:
    with open_parquet(path) as file:
        schema = file.schema_arrow
        class_names, ignored = _get_class_names(schema), list_embedded_columns(schema)
        names = [name for name in schema.names if name == embedded_column or name not in ignored]
        if extractor:
            check_disk_space(path.stat().st_size, extractor.directory)
        batch_size = BATCH_ROW_COUNT if extractor else 2**16
        for batch in file.iter_batches(batch_size, columns=names):
            columns = dict(zip(batch.schema.names, batch.columns, strict=True))
            for name, column in columns.items():
                if name == embedded_column and extractor:
                    columns[name] = pa.array(extractor.extract_files(column), pa.string())
                elif name.lower() in COLUMN_NAMES["label"] and _is_multilabel(column):
                    raise InputError(
                        f"The column {name!r} of {path} has several labels per row, and "
                        "multi-label classification is not supported. Keep one label per row."
                    )
                elif name in class_names:
                    columns[name] = decode_class_indices(column.to_pylist(), class_names[name])
            yield pa.table(columns)


def _is_multilabel(column: pa.Array) -> bool:
    """A list of one label and a one-hot vector are single labels."""
    if not pa.types.is_nested(column.type) or pa.types.is_struct(column.type):
        return False
    rows = filter(None, column.to_pylist())
    return any(len(row) > 1 and (row.count(0), row.count(1)) != (len(row) - 1, 1) for row in rows)


def _get_class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Return the names of each `ClassLabel` column."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            name: feature["names"]
            for name, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
            if pa.types.is_integer(schema.field(name).type)
        }
    return {}


def decode_class_indices(indices: Sequence[int | None], names: Sequence[object]) -> pa.Array:
    """A negative index means that the sample has no label."""
    if (max_index := max(filter(None, indices), default=0)) >= len(names):
        raise InputError(
            f"The labels include {max_index}, but the dataset names only {len(names):,} classes. "
            "Use indices into its class names, or -1 for no label."
        )
    return pa.array([None if i is None or i < 0 else str(names[i]) for i in indices], pa.string())


@dataclass
class FileExtractor:
    """Writes embedded files to `directory / subdirectory`, under their own names if possible."""

    directory: Path
    subdirectory: str
    root: Path
    """The start of the relative path of a file that is referenced instead of embedded."""
    _used_names: set[str] = field(default_factory=set)

    def extract_files(self, column: pa.Array) -> list[str]:
        """Return each file's path, which is absolute or relative to `directory`."""
        (self.directory / self.subdirectory).mkdir(exist_ok=True)
        cells = column.to_pylist()
        return [self._extract_file(c if isinstance(c, dict) else {"bytes": c}) for c in cells]

    def _extract_file(self, cell: dict[str, Any]) -> str:
        content, path, row = cell["bytes"], cell.get("path") or "", len(self._used_names)
        name = re.sub(r'(?s).*[/\\]|[\x00-\x1f<>:"|?*]', "", path).lstrip(". ")
        if get_suffix(name) not in MEDIA_SUFFIXES or len(name.encode()) > MAX_FILE_NAME_BYTES:
            # The decoders detect the format. The suffix only distinguishes audio from images.
            name = f"{row}.{'wav' if _AUDIO_MAGIC.match(content or b'') else 'png'}"
        while name.casefold() in self._used_names:
            name = f"{row}-{name}"
        self._used_names.add(name.casefold())
        if content is None and path:
            return str(self.root / path)
        (self.directory / self.subdirectory / name).write_bytes(content or b"")
        return f"{self.subdirectory}/{name}"
