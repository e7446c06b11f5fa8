"""Finding the tables that belong to a dataset, and matching them to its files."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import structs

from evocnn.data.info import TRAIN
from evocnn.data.options import DataOptions
from evocnn.data.readings.inventory import Inventory, list_tables, scan_directory
from evocnn.data.readings.listings import (
    FileTable,
    Listing,
    find_path_columns,
    group_tables,
    join_table,
    parse_table_split,
    read_listing,
)
from evocnn.data.readings.manifests import MAX_ID_MANIFEST_COLUMNS, open_file_table
from evocnn.data.readings.paths import PathResolver
from evocnn.data.sources.names import strip_split_words
from evocnn.data.sources.tables import COLUMN_NAMES, Table
from evocnn.errors import InputError, format_option

MAX_REPORTED_TABLES = 3
MAX_UNRELATED_TABLES, MAX_SIZE_RATIO = 10, 100
"""Beside a manifest, more tables are read only if their names suggest it, and larger ones never."""

_TEMPLATE_NAME = re.compile("submission", re.IGNORECASE)
"""A competition's template has placeholders for labels."""

_SPLIT_TABLE_NAME = re.compile("split|fold|partition|train|val|test", re.IGNORECASE)
_LABEL_TABLE_NAME = re.compile("label|annotation|meta|manifest", re.IGNORECASE)


@dataclass
class TableSurvey:
    listings: list[Listing] = field(default_factory=list)
    unexplained: list[str] = field(default_factory=list)
    """Tables that may define labels or splits, but cannot be matched to the files."""
    notes: list[str] = field(default_factory=list)
    """Why each of the other tables is ignored."""

    def ignore_table(self, path: Path, reason: object) -> None:
        is_notable = path.suffix.lower() not in (".txt", ".json") or any(
            pattern.search(path.name) for pattern in (_SPLIT_TABLE_NAME, _LABEL_TABLE_NAME)
        )
        if is_notable and len(self.notes) < MAX_REPORTED_TABLES:
            self.notes.append(f"{path.name} is ignored: {str(reason).rstrip('.')}")


def survey_directory(directory: Path, inventory: Inventory, options: DataOptions) -> TableSurvey:
    """`inventory` is that of the samples' root directory, which an option can set elsewhere."""
    if not inventory.samples:
        return TableSurvey()
    tables = (inventory if inventory.root == directory else scan_directory(directory)).find_tables()
    paths, resolver = (
        [directory / table for table in tables],
        PathResolver(inventory.root, inventory),
    )
    return _survey_tables(paths, directory, resolver, options, len(inventory.samples))


def _survey_tables(
    paths: Sequence[Path],
    base: Path,
    resolver: PathResolver,
    options: DataOptions,
    file_count: int = 0,
    known: Sequence[Listing] = (),
) -> TableSurvey:
    """Read the tables at `paths`, below `base`, that refer to files or to `known` listings."""
    survey, members, unmatched = TableSurvey(list(known)), [], []
    for path in (path for path in paths if not _TEMPLATE_NAME.search(path.name)):
        try:
            table = _open_table(path, options)
        except InputError as error:
            survey.ignore_table(path, error)
            continue
        relative = path.relative_to(base).as_posix()
        start = "" if options.root else relative.removesuffix(path.name)
        columns = find_path_columns(table, resolver, start)
        if columns and _refers_to_files(table, columns[0], resolver, start):
            members.append(FileTable(table, columns[0], start, parse_table_split(relative)))
        else:
            unmatched.append(table)
    for group in group_tables(members, resolver):
        try:
            survey.listings.append(read_listing(group, resolver))
        except InputError as error:
            if group[0].split is not None or group[0].table.infer_roles():
                survey.unexplained.append(f"a table is not used: {error}")
            survey.ignore_table(group[0].table.path, error)
    for table in unmatched:
        with suppress(InputError):
            if table.width <= MAX_ID_MANIFEST_COLUMNS:
                _join_unmatched_table(survey, table, file_count)
        if not any(table in listing.tables for listing in survey.listings):
            survey.ignore_table(table.path, "it names none of the files")
    return survey


def _refers_to_files(table: Table, column: int, resolver: PathResolver, start: str) -> bool:
    cells = table.get_head_cells(column)
    if (label_column := table.infer_roles().get("label")) is not None:
        labels = table.get_head_cells(label_column)
        is_class_index = len(set(labels)) == len(labels) and all(map(str.isdecimal, cells))
        if is_class_index and parse_table_split(start + table.path.name) is None:
            return False
    return any(resolver.find_files(c, start) or resolver.find_directory_files(c) for c in cells)


def _open_table(path: Path, options: DataOptions) -> Table:
    """A column option applies only to the tables that have that column."""
    table = Table(path, options, allow_list=True)
    for role in COLUMN_NAMES:
        if not table.has_requested_column(role):
            table.options = structs.replace(table.options, **{f"{role}_column": None})
    return table


def _join_unmatched_table(survey: TableSurvey, table: Table, file_count: int) -> None:
    if any(join_table(listing, table) for listing in survey.listings):
        return
    name = table.path.name
    if _SPLIT_TABLE_NAME.search(name) and sum(1 for _ in table.iterate_rows()) == file_count:
        survey.unexplained.append(f"{name} has a row per file, and names no files")


def survey_manifest(table: Table, resolver: PathResolver) -> TableSurvey:
    """The first listing is that of `table`. Those beside it may add groups and splits."""
    path, options, survey = table.path, table.options, TableSurvey()
    split = TRAIN if parse_table_split(f"{path.parent.name}/{path.name}") == TRAIN else None
    members = [open_file_table(table, resolver, "", split)]
    for sibling, sibling_split in find_sibling_tables(path):
        is_beside = options.root or sibling.parent == path.parent
        start = "" if is_beside else f"../{sibling.parent.name}/"
        try:
            members.append(
                open_file_table(_open_table(sibling, options), resolver, start, sibling_split)
            )
        except InputError as error:
            survey.ignore_table(sibling, error)
    survey.listings.append(listing := read_listing(members, resolver))
    if not options.root and not any(os.path.exists(path.parent / file) for file in listing.files):  # noqa: PTH110 - it accepts any text
        raise InputError(
            f"None of the files in {path} exists, such as {listing.files[0]}. Specify the "
            f"directory at which their paths start with {format_option('root')}."
        )
    used = {member.table.path for member in members}
    paths = [p for p in list_tables(path.parent) if p not in used]
    if len(paths) > MAX_UNRELATED_TABLES:
        paths = [
            p for p in paths if _SPLIT_TABLE_NAME.search(p.name) or _LABEL_TABLE_NAME.search(p.name)
        ]
    paths = [p for p in paths if p.stat().st_size <= MAX_SIZE_RATIO * path.stat().st_size]
    others = _survey_tables(paths, path.parent, resolver, options, known=[listing])
    for other in others.listings[1:]:
        if parse_table_split(path.name) or not _SPLIT_TABLE_NAME.search(other.name):
            other.splits = [None] * len(other.files)
    survey.listings, survey.notes = others.listings, survey.notes + others.unexplained
    return survey


def find_sibling_tables(path: Path) -> list[tuple[Path, int]]:
    """Return the held-out tables that match a training table in name, or in directory name."""

    def find_matches(paths: Iterable[Path], name: str) -> list[Path]:
        return [path for path in paths if strip_split_words(path.name) == strip_split_words(name)]

    siblings, parent = [], path.parent
    if parse_table_split(path.name) == TRAIN:
        siblings = [
            (p, parse_table_split(p.name)) for p in find_matches(list_tables(parent), path.name)
        ]
    if len(siblings) < 2 and parse_table_split(parent.name) == TRAIN:
        for directory in filter(
            Path.is_dir, find_matches(sorted(parent.parent.iterdir()), parent.name)
        ):
            split = parse_table_split(directory.name)
            siblings += [(p, split) for p in find_matches(list_tables(directory), path.name)]
    return [(sibling, split) for sibling, split in siblings if split]
