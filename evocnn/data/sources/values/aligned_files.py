"""Reading values, labels and subjects from separate text files whose rows are aligned."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from evocnn.data.info import TRAIN, Layout, Skipped
from evocnn.data.options import DataOptions
from evocnn.data.samples import Samples
from evocnn.data.sources import names
from evocnn.data.sources.array_files import (
    GROUPS,
    LABELS,
    SAMPLES,
    infer_role,
    list_split_directory_files,
)
from evocnn.data.sources.columns import decode_one_hot, find_one_hot_columns, is_id_name
from evocnn.data.sources.numeric.headers import (
    MIN_VALUE_COLUMNS,
    find_list_columns,
    find_numeric_columns,
)
from evocnn.data.sources.numeric_csv import AlignedColumns, read_numeric_csv
from evocnn.data.sources.tables import Table, is_media_path
from evocnn.errors import InputError, format_option

_SUFFIXES = {"txt", "csv", "tsv", "tab", "dat"}


class AlignedFiles(NamedTuple):
    samples: Path
    labels: Path
    groups: Path | None


def read_aligned_files(source: Path, options: DataOptions, layout: Layout | None) -> Samples | None:
    """`source` is a directory, or the training values. Return None for any other layout."""
    if not source.is_dir() and _get_role(source) != SAMPLES:
        return None
    root = source if source.is_dir() else source.parent
    if not source.is_dir() and names.parse_split_name(root.name) == TRAIN:
        root = root.parent
    with os.scandir(root) as scan:
        entries = [Path(e) for e in scan if e.is_dir() or names.get_suffix(e.name) in _SUFFIXES]
    visible = [entry for entry in entries if entry.name[0] not in "._"]
    if (
        source.is_dir()
        and len(visible) == 1
        and visible[0].is_dir()
        and not visible[0].is_symlink()
    ):
        return read_aligned_files(visible[0], options, layout)  # An archive adds a level.
    entries = sorted([*entries, *list_split_directory_files(root)])
    files = _match_files(source, root, entries)
    if not files or (first := _open_values(files[TRAIN].samples, options)) is None:
        return None
    tables, labels, groups, skipped = [], [], [], list[Skipped]()
    for split, (samples_file, labels_file, groups_file) in files.items():
        table = first if split == TRAIN else _open_values(samples_file, options)
        if table is None or table.names != first.names:
            raise InputError(
                f"The columns of {samples_file} differ from those of {first.path}. Use the same."
            )
        row_count = sum(1 for _ in table.iterate_rows())
        label_table = Table(labels_file, options, allow_list=True)
        # A much shorter file lists the class names, and the table has its own labels.
        if split == TRAIN and 2 * sum(1 for _ in label_table.iterate_rows()) < row_count:
            return None
        tables.append((table, split))
        labels += _read_column(label_table, table, "label")
        if groups_file:
            groups += _read_column(
                Table(groups_file, DataOptions(), allow_list=True), table, "group"
            )
        groups += [""] * (len(labels) - len(groups))
    used = {file for split_files in files.values() for file in split_files if file}
    directories = {file.parent for file in used} - {root} | ({root} if source.is_dir() else set())
    for entry in entries:
        is_data = entry.is_dir() or (
            _get_role(entry) == SAMPLES and names.parse_split_name(entry.name)
        )
        if is_data and entry.parent in directories and entry not in used | directories:
            reason = "it is not one of the aligned files of values and labels"
            skipped += [Skipped(entry.relative_to(root).as_posix(), reason)] * (
                entry.name[0] != "."
            )
    group_files = [split_files.groups.name for split_files in files.values() if split_files.groups]
    aligned = AlignedColumns(labels, groups if group_files else None, "".join(group_files[:1]))
    samples = read_numeric_csv(tables, options, layout, skipped, aligned)
    note = (
        f"The labels are in {', '.join(split_files.labels.name for split_files in files.values())}"
    )
    return replace(samples, notes=(note, *samples.notes))


def _get_role(path: Path) -> int | None:
    if names.get_suffix(path.name) not in _SUFFIXES or path.name[0] in ".~":
        return None
    return SAMPLES if "values" in names.tokenize_name(path.stem) else infer_role(path.stem)


def _match_files(source: Path, root: Path, entries: Iterable[Path]) -> dict[int, AlignedFiles]:
    """Return each split's files, whose names differ only in words like `X`, `y` and `subject`."""
    found: dict[tuple[object, ...], dict[int, dict[int, list[Path]]]] = {}
    for path in entries:
        if (role := _get_role(path)) is not None and path.is_file():
            name = path.relative_to(root).with_suffix("").as_posix()
            words = names.strip_split_words(name)
            key = tuple(
                w for w in words if infer_role(w) is None and w not in ("id", "ids", "values")
            )
            # A file without a split, such as a list of `features`, pairs with none that has one.
            splits = found.setdefault((*key, (split := names.parse_split_name(name)) is None), {})
            splits.setdefault(split or TRAIN, {}).setdefault(role, []).append(path)
    readings = []
    for splits in found.values():
        if not source.is_dir() and source not in splits.get(TRAIN, {}).get(SAMPLES, ()):
            continue
        if not source.is_dir():
            splits[TRAIN][SAMPLES] = [source]
        reading = {
            split: AlignedFiles(paths[SAMPLES][0], paths[LABELS][0], paths.get(GROUPS, [None])[0])
            for split, paths in sorted(splits.items())
            if len(paths.get(SAMPLES, ())) == len(paths.get(LABELS, ())) == 1
        }
        readings += [reading] * (TRAIN in reading)
    readings = [reading for reading in readings if len(reading) > 1] or readings
    return readings[0] if len(readings) == 1 else {}


def _open_values(path: Path, options: DataOptions) -> Table | None:
    """Return None unless `path` is a table of numbers without labels and file names."""
    with suppress(InputError):
        table = Table(path, DataOptions(value_columns=options.value_columns))
        has_label = (
            "label" in table.infer_roles() or (options.label_column or "").lower() in table.names
        )
        has_values = len(find_numeric_columns(table)) >= MIN_VALUE_COLUMNS or find_list_columns(
            table
        )
        if has_values and not has_label and not any(map(is_media_path, table.head[0])):
            return table
    return None


def _read_column(table: Table, values: Table, role: str) -> list[str]:
    """Return the cell of `table` for each row of `values`, joined by a shared ID or by position."""
    rows = [row + [""] * (table.width - len(row)) for _, row in table.iterate_rows()]
    value_rows = [row for _, row in values.iterate_rows()]
    columns = {str(index): [row[index] for row in rows] for index in range(table.width)}
    shared = [n for n in table.header if n in values.header and (not n or is_id_name(n))]
    keys = columns.pop(str(table.header.index(shared[0]))) if shared else None
    if (column := table.infer_roles().get(role)) is not None and str(column) in columns:
        cells = columns[str(column)]
    elif len(columns) > 1 and (one_hot := find_one_hot_columns(columns)):
        indices = decode_one_hot(columns, one_hot)
        cells = [table.header[int(i)] if i and table.header else i for i in indices]
    elif table.width == 1:  # A single column has no delimiter to strip a trailing one by.
        cells = [cell.rstrip(",;") for cell in columns["0"]]
    elif len(repeating := [c for c in columns.values() if len(set(c)) < len(c)]) == 1:
        cells = repeating[0]
    else:
        raise InputError(
            f"Cannot identify the {role} column of {table.path}. Keep one column, name it "
            f"`{role}` or, for a label, select it with {format_option('label_column')}."
        )
    if keys and len(set(keys)) == len(keys):
        by_key, index = dict(zip(keys, cells, strict=True)), values.header.index(shared[0])
        return [by_key.get("".join(row[index : index + 1]), "") for row in value_rows]
    # A single column's header and titles occur once, except for the `0` that pandas writes.
    extra = cells[: max(len(cells) - len(value_rows), 0)]
    is_header = extra == ["0"] and bool(values.header)
    if is_header or all(cells.count(cell) == 1 and not cell[:1].isdigit() for cell in extra):
        cells = cells[len(extra) :]
    if len(cells) != len(value_rows):
        raise InputError(
            f"{table.path} has {len(cells):,} rows, but {values.path} has {len(value_rows):,}. "
            f"Write one {role} for each row of values, with `?` for an unknown one."
        )
    return cells
