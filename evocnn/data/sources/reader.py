"""Detecting the type of a data source, and reading its samples."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING
from zipfile import is_zipfile

from msgspec import structs

from evocnn.data.description import compute_fingerprint
from evocnn.data.info import TRAIN, Layout, Skipped
from evocnn.data.options import DataOptions
from evocnn.data.readings import detection, manifests
from evocnn.data.readings.inventory import list_tables, scan_directory
from evocnn.data.readings.listings import parse_table_split
from evocnn.data.readings.reading import AmbiguousDataError, Reading, select_reading
from evocnn.data.readings.resuming import propose_plain_readings
from evocnn.data.readings.survey import find_sibling_tables, survey_directory
from evocnn.data.sources import array_files, names, unsupported
from evocnn.data.sources.arrays import ArraySplits, read_arrays
from evocnn.data.sources.builtin import BUILTIN_DATASETS, read_builtin_dataset
from evocnn.data.sources.names import get_suffix
from evocnn.data.sources.numeric_csv import is_numeric_table, read_numeric_csv
from evocnn.data.sources.tables import COLUMN_NAMES, Table
from evocnn.data.sources.values.reader import read_value_source
from evocnn.errors import InputError, format_option

if TYPE_CHECKING:
    from evocnn.data.decoding.files import ProgressCallback
    from evocnn.data.samples import Samples

_SOURCE_TYPES = "a directory with one subdirectory per class, a table, an .npz file"


def read_samples(
    source: str | Path | ArraySplits,
    options: DataOptions = DataOptions(),
    layout: Layout | None = None,
    progress: "ProgressCallback" = lambda done, total: None,
    *,
    fingerprint: str | None = None,
) -> "Samples":
    """A string `source` names a built-in dataset. `layout` overrides the inferred layout.

    `fingerprint` is that of a resumed run, and selects the reading that the run started with.
    """
    if not isinstance(source, Path):
        arrays = read_builtin_dataset(source) if isinstance(source, str) else source
        return _read_arrays(arrays, options, layout, fingerprint)
    if not source.exists():
        choices = f"{_SOURCE_TYPES}, or one of: {', '.join(BUILTIN_DATASETS)}"
        raise InputError(f"There is no data at {source}. Specify {choices}.")
    if options.root and not Path(options.root).is_dir():
        if layout is None:
            raise InputError(f"{format_option('root', options.root)} is not a directory.")
        options = structs.replace(options, root=None)  # The data of a resumed run has moved.
    reader = _PathReader(source, options, layout, progress, fingerprint)
    return reader.read_source() if fingerprint is None else reader.reproduce_samples()


@dataclass(frozen=True)
class _PathReader:
    source: Path
    options: DataOptions
    layout: Layout | None
    progress: "ProgressCallback"
    fingerprint: str | None

    @property
    def root(self) -> Path:
        """The directory to which the samples' paths are relative."""
        return Path(
            self.options.root or (self.source if self.source.is_dir() else self.source.parent)
        )

    def read_source(self) -> "Samples":
        source, suffix = self.source, get_suffix(self.source.name)
        if samples := read_value_source(source, self.options, self.layout, self.progress):
            return samples
        if source.is_dir():
            if not array_files.contains_array_dataset(source):
                return self._read_directory()
            return _read_arrays(
                array_files.read_array_directory(source),
                self.options,
                self.layout,
                self.fingerprint,
            )
        if suffix in names.TABLE_SUFFIXES:
            return self._read_table(source)
        unsupported.check_file_format(source)
        if suffix == "npy" or array_files.is_array_file(source):
            raise InputError(
                f"{source} is one array. Specify the directory of the samples and labels."
            )
        if suffix in names.MEDIA_SUFFIXES:
            raise InputError(f"{source} is a single sample. Specify {_SOURCE_TYPES}.")
        if suffix != "npz" and not is_zipfile(source):
            cause = (
                "is compressed. Decompress it, and specify"
                if suffix == "gz"
                else "has an unknown format. Specify"
            )
            raise InputError(f"{source} {cause} {_SOURCE_TYPES}, a .ts file or a Parquet file.")
        return _read_arrays(
            array_files.read_npz(source), self.options, self.layout, self.fingerprint
        )

    def reproduce_samples(self) -> "Samples":
        """If no reading has the `fingerprint`, behave like `read_source`."""
        try:
            samples = self.read_source()
        except InputError as error:
            candidates = error.readings if isinstance(error, AmbiguousDataError) else ()
            if stored := next(self._load_matching(candidates), None):
                return stored
            raise
        if compute_fingerprint(samples) == self.fingerprint:
            return samples
        return next(self._load_matching(()), samples)

    def _load_matching(self, readings: Sequence[Reading]) -> Iterator["Samples"]:
        for reading in chain(readings, propose_plain_readings(self.source, self.options)):
            with suppress(InputError):
                samples = self._load_reading(reading)
                if compute_fingerprint(samples) == self.fingerprint:
                    yield samples

    def _load_reading(self, reading: Reading) -> "Samples":
        # The image decoders are slow to import, and array sources do not need them.
        from evocnn.data.readings.loading import load_reading

        return load_reading(reading, self.root, self.options, self.layout, self.progress)

    def _read_directory(self) -> "Samples":
        source, options = self.source, self.options
        inventory = scan_directory(self.root)
        survey = survey_directory(source, inventory, options)
        readings = detection.propose_directory_readings(source, inventory, survey, options)
        files, suffix_counts = inventory.samples, inventory.other_suffixes
        hint = unsupported.describe_unsupported(len(files), inventory.masks, suffix_counts)
        if not survey.listings and all(reading.unexplained for reading in readings):
            # The samples may be the rows of a table, and any images mere figures.
            tables = _find_main_tables(source)
            if len(tables) == 1 and (not (readings or hint) or _is_numeric(tables[0], options)):
                return self._read_table(tables[0])
            if len(tables) > 1 and not (readings or hint):
                choices = ", ".join(path.name for path in tables[:10])
                raise InputError(
                    f"{source} contains several tables: {choices}. Specify one of them."
                )
        _check_column_options(options, [t for listing in survey.listings for t in listing.tables])
        hint = hint or " ".join(f"{note}." for note in survey.notes)
        if readings:
            reading = select_reading(readings, source, hint)
            reading.notes += unsupported.describe_ignored_tables(suffix_counts)
            return self._load_reading(reading)
        unsupported.check_sample_formats(source, files)
        hint = hint or (
            "Put each class's image or audio files in a subdirectory, list them with their labels "
            f"in a CSV file, or use {format_option('label_pattern')} for labels in the file names."
        )
        raise InputError(f"{source} contains no class directories, IDX files or labels. {hint}")

    def _read_table(self, path: Path) -> "Samples":
        table = Table(path, self.options, allow_list=True)
        if not manifests.is_manifest(table) and is_numeric_table(table):
            return self._read_numeric_tables(table)
        if not (readings := detection.propose_table_readings(table, self.options)):
            raise table.make_ambiguity_error("label", [])
        return self._load_reading(select_reading(readings, path))

    def _read_numeric_tables(self, first: Table) -> "Samples":
        """If `first` is the training split, also read the matching tables of the other splits."""
        _check_no_file_options(self.options)
        tables, skipped = [(first, TRAIN)], []
        for path, split in find_sibling_tables(first.path):
            try:
                if (sibling := Table(path, self.options)).names != first.names:
                    raise InputError(f"its columns differ from those of {first.path.name}")
                tables.append((sibling, split))
            except InputError as error:  # A competition's test table has no labels.
                skipped.append(Skipped(path.name, str(error)))
        return read_numeric_csv(
            tables, self.options, self.layout, skipped, fingerprint=self.fingerprint
        )


def _find_main_tables(directory: Path) -> list[Path]:
    tables = list_tables(directory)
    for_training = [path for path in tables if parse_table_split(path.name) == TRAIN]
    return for_training or [path for path in tables if get_suffix(path.name) not in ("txt", "json")]


def _is_numeric(path: Path, options: DataOptions) -> bool:
    with suppress(InputError):
        return is_numeric_table(Table(path, options))
    return False


def _read_arrays(
    arrays: ArraySplits, options: DataOptions, layout: Layout | None, fingerprint: str | None
) -> "Samples":
    _check_column_options(options, [])
    _check_no_file_options(options)
    samples = read_arrays(arrays, options, layout)
    if samples.skipped and fingerprint not in (None, compute_fingerprint(samples)):
        return read_arrays(arrays, options, layout, keep_unlabeled=True)
    return samples


def _check_column_options(options: DataOptions, tables: Sequence[Table]) -> None:
    """Reject a column option that applies to none of `tables`."""
    for role in COLUMN_NAMES:
        column = getattr(options, name := f"{role}_column")
        is_used = any(getattr(table.options, name) for table in tables)
        if column and not is_used and not options.is_column_disabled(role):
            raise InputError(
                f"{format_option(name)} requires a table with the column {column!r}. "
                "Specify that table as data."
            )


def _check_no_file_options(options: DataOptions) -> None:
    for name in ("label_pattern", "group_pattern"):
        if getattr(options, name) is not None:
            raise InputError(
                f"{format_option(name)} requires file names, and these samples have none. "
                "Specify labels and groups as columns, or as arrays named `labels` and `groups`."
            )
