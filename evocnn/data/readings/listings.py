"""Reading the tables that refer to files: manifests, split lists, and tables joined to them."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from evocnn.data.info import TEST, TRAIN, VALIDATION
from evocnn.data.readings.paths import PathResolver, is_media_reference
from evocnn.data.readings.tree.levels import NameKind, classify_names
from evocnn.data.readings.tree.masks import is_mask_name
from evocnn.data.sources.columns import is_id_name, parse_flag, parse_flag_name
from evocnn.data.sources.names import parse_split_name, strip_split_words, tokenize_name
from evocnn.data.sources.tables import COLUMN_NAMES, Row, Table
from evocnn.errors import InputError, format_option

FILE_ID_NAMES = (*COLUMN_NAMES["path"], "name", "fname", "imagename", "img", "audio")


class FileTable(NamedTuple):
    table: Table
    path_column: int
    start: str
    """The table's directory, as `PathResolver.find_files` takes it."""
    split: int | None
    """As the table's name or directory gives it."""


@dataclass(eq=False)
class Listing:
    """The rows of the tables that differ only in their split or directory."""

    tables: list[Table] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    splits: list[int | None] = field(default_factory=list)
    columns: dict[str, list[str]] = field(default_factory=dict)
    """The other columns, by their header name or number."""
    roles: dict[str, str] = field(default_factory=dict)
    """Keys of `columns`, by role."""
    notes: list[str] = field(default_factory=list)

    @property
    def path(self) -> Path:
        return self.tables[0].path

    @property
    def name(self) -> str:
        return self.path.name

    def get_cells(self, role: str) -> list[str]:
        return self.columns[self.roles[role]] if role in self.roles else []


def find_path_columns(table: Table, resolver: PathResolver, start: str = "") -> list[int]:
    """Return the columns that could hold the paths or IDs of the files, or of their directories."""
    if "path" in (roles := table.infer_roles()):
        return [roles["path"]]
    unused = [column for column in range(table.width) if column not in roles.values()]
    named_ids = [i for i, name in enumerate(table.header) if is_id_name(name)]

    def select_columns(columns: Iterable[int], predicate: Callable[[str], object]) -> list[int]:
        counts = {i: len(list(filter(predicate, table.get_head_cells(i)))) for i in columns}
        return [column for column, count in counts.items() if 2 * count > len(table.head)]

    def find_files(cell: str) -> list[str]:
        return resolver.find_files(cell, start)

    def is_file_id(column: int) -> bool:
        """Any small number is the name of some file, so numbers count only under an ID's name."""
        if not table.header or not all(map(str.isdecimal, table.get_head_cells(column))):
            return True
        return column in named_ids or table.names[column] in FILE_ID_NAMES

    def is_directory_id(column: int) -> bool:
        cells = table.get_head_cells(column)
        is_id = column in named_ids or classify_names(cells) == NameKind.ENTITY
        return is_id and column != roles.get("label") and len(set(cells)) == len(table.head)

    columns = (
        select_columns(unused, is_media_reference)
        or select_columns(filter(is_file_id, unused), find_files)
        or select_columns(
            filter(is_directory_id, range(table.width)), resolver.find_directory_files
        )
    )
    preferences: tuple[Callable[[int], object], ...] = (
        lambda i: table.header and table.names[i] in COLUMN_NAMES["path"],
        lambda i: not (table.header and is_mask_name(table.header[i])),
        lambda i: any(map(find_files, table.get_head_cells(i))),
        lambda i: len(set(table.get_head_cells(i))) == len(table.head),
    )
    for is_preferred in preferences:
        columns = (len(columns) > 1 and list(filter(is_preferred, columns))) or columns
    return columns


def parse_table_split(path: str) -> int | None:
    """Return the split in a table's name, or else in the name of its nearest directory."""
    for name in reversed(path.split("/")):
        splits = {
            split for split in map(parse_split_name, tokenize_name(name)) if split is not None
        }
        if splits:  # `train_val` is for training, and `train_test` for no split in particular.
            return None if {TRAIN, TEST} <= splits else min(splits)
    return None


def group_tables(members: Sequence[FileTable], resolver: PathResolver) -> list[list[FileTable]]:
    """Collect the tables that form one listing, with that of the training split first."""

    def get_words(member: FileTable) -> tuple[str, ...]:
        """Make `00001/GT-00001.csv` equal to `00002/GT-00002.csv`."""
        directory_words = tokenize_name(member.start)
        words = strip_split_words(member.table.path.name)
        return tuple(word for word in words if word not in directory_words)

    groups = defaultdict(list)
    for member in members:
        table, column, start, _ = member
        files = resolver.find_files(table.get_head_cells(column)[0], start)
        is_local = bool(start) and any(file.startswith(start) for file in files)
        groups[() if is_local else strip_split_words(start), get_words(member)].append(member)
    return [sorted(group, key=lambda member: bool(member.split)) for group in groups.values()]


def read_listing(members: Sequence[FileTable], resolver: PathResolver) -> Listing:
    listing, keys = Listing(), dict[str, str]()
    # `trainval.txt` repeats `train.txt` and `val.txt`.
    parts = [m for m in members if not re.search("train.?val", m.table.path.name, re.IGNORECASE)]
    for member in parts if any(part.split == TRAIN for part in parts) else members:
        _add_table(listing, member, resolver, keys)
    for cells in listing.columns.values():
        cells += [""] * (len(listing.files) - len(cells))
    return listing


def _add_table(
    listing: Listing, member: FileTable, resolver: PathResolver, keys: dict[str, str]
) -> None:
    """`keys` are those of `listing.columns`, by normalized column name."""
    table, path_column, start, default_split = member
    roles, rows = table.infer_roles() | {"path": path_column}, list(table.iterate_rows())
    for line, row in rows:
        if any(row[table.width :]) and table.header:
            raise table.make_row_error(line, "has more cells than the header", "Quote its text")
        row += [""] * (table.width - len(row))
    flags = [] if table.options.split_column else table.find_flag_columns()
    splits: Sequence[int | None] = [default_split] * len(rows)
    if "split" in roles:
        splits = _parse_splits(table, rows, roles["split"], flags, default_split or TRAIN)
    offset, file_rows = len(listing.files), list[list[str]]()
    for (line, row), split in zip(rows, splits, strict=True):
        if not (cell := row[path_column]):
            raise table.make_row_error(line, "has no path")
        if len(files := resolver.find_files(cell, start)) > 1:
            files = resolver.select_files(files, start, split, row)
        if len(files) > 1:
            remedy = (
                f"Include the directory in the path, or specify it with {format_option('root')}"
            )
            raise table.make_row_error(line, f"matches both {files[0]} and {files[1]}", remedy)
        files = files or resolver.find_directory_files(cell) or [start + cell]
        listing.files += files
        listing.splits += [split] * len(files)
        file_rows += [row] * len(files)

    names = table.names or [""] * table.width
    excluded = {roles.get("split"), *dict(flags)}
    if len(file_rows) == len(rows):  # The ID of a directory with several files is a group ID.
        excluded.add(path_column)
    for column in sorted(set(range(table.width)) - excluded):
        is_named = names[column] and names.index(names[column]) == column
        key = keys.setdefault(names[column], table.header[column]) if is_named else str(column + 1)
        cells = listing.columns.setdefault(key, [])
        cells += [""] * (offset - len(cells)) + [row[column] for row in file_rows]
        for role in (role for role in roles if roles[role] == column and role != "path"):
            listing.roles.setdefault(role, key)
    if not listing.tables:
        listing.notes.append(table.describe_roles(roles))
    listing.tables.append(table)


def _parse_splits(
    table: Table, rows: list[Row], column: int, flags: list[tuple[int, int]], default: int
) -> list[int]:
    """`flags` are the boolean split columns, each with the split that it selects."""
    counts = Counter(row[column] for _, row in rows)
    if counts.keys() == {"0", "1", "2"} and 2 * counts["0"] > len(rows):
        return [(TRAIN, VALIDATION, TEST)[int(row[column])] for _, row in rows]
    splits = [table.parse_split(line, row[column], default) for line, row in rows]
    for flag_column, split in flags:
        is_selected = [parse_flag(row[flag_column]) for _, row in rows]
        if split == VALIDATION != default and 2 * is_selected.count(True) > len(rows):
            name = table.header[flag_column]
            raise InputError(
                f"Column {name!r} of {table.path} is mostly true, so it may not select a "
                f"validation split. Specify {format_option('split_column', name)} if it does, "
                f"or else {format_option('split_column', 'none')}."
            )
        splits = [split if flag else other for flag, other in zip(is_selected, splits, strict=True)]
    return splits


def join_table(listing: Listing, table: Table) -> bool:
    """Add the columns of `table` if one of its first two has the keys of a column of `listing`."""
    rows = [(line, row + [""] * (table.width - len(row))) for line, row in table.iterate_rows()]
    for column in range(min(table.width, 2)):
        by_key = {row[column]: (line, row) for line, row in rows}
        for name, cells in listing.columns.items() if len(by_key) == len(rows) else ():
            # Without a common name, numbers are keys only if both tables have one row per file.
            is_same_name = table.header and table.header[column].casefold() == name.casefold()
            is_key = is_same_name or len(rows) == len(cells) == len(set(cells))
            if is_key and name != listing.roles.get("label") and by_key.keys() >= set(cells):
                _add_joined_columns(listing, table, column, [by_key[cell] for cell in cells])
                return True
    return False


def _add_joined_columns(listing: Listing, table: Table, key_column: int, rows: list[Row]) -> None:
    roles = {column: role for role, column in table.infer_roles().items()}
    for column in sorted(set(range(table.width)) - {key_column}):
        # The only other column of a table without a header is described by the table's name.
        default_name = table.path.stem if table.width == 2 else f"{table.path.stem} {column + 1}"
        name = table.header[column] if table.header else default_name
        cells = [row[column] for _, row in rows]
        if roles.get(column) == "split":
            listing.splits = [*_parse_splits(table, rows, column, [], TRAIN)]
        elif (split := parse_flag_name(name)) is not None and None not in map(parse_flag, cells):
            other_split = TEST if split == TRAIN else TRAIN
            listing.splits = [split if parse_flag(cell) else other_split for cell in cells]
        elif listing.columns.setdefault(name, cells) is cells and column in roles:
            listing.roles.setdefault(roles[column], name)
    listing.tables.append(table)
    listing.notes.append(f"{table.path.name} is joined to {listing.name}")
