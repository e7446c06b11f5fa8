"""Selecting a numeric table's value columns by their names and first cells."""

import re
from collections import Counter
from collections.abc import Sequence

from evocnn.data.sources.columns import MISSING_VALUES, is_id_name, is_measurement
from evocnn.data.sources.names import tokenize_name
from evocnn.data.sources.tables import COLUMN_NAMES, Table, is_number
from evocnn.errors import InputError, format_option

MIN_VALUE_COLUMNS = 4
MAX_UNNUMBERED_COLUMNS = 8
"""With more columns besides the numbered ones, a table consists of named features."""

_METADATA_NAMES = {"unnamed0", "index", "name", "sample"}.union(*COLUMN_NAMES.values())
_DATE_WORDS = {"timestamp", "timestamps", "date", "datetime"}
_TIME_WORDS = {"time", "times", "timestep", *_DATE_WORDS}
_TIME_NAMES = {"t", "ts", "step", "frame", "tick", "cycle", "sec", "seconds", "ms", "millis"}
_IMAGE_STEMS = {"pixel", "pixels", "px", "pix", "image", "img"}
_NUMBER_IN_NAME = re.compile(r"-?\d+([.,]\d+)?")
_LIST_SEPARATOR = re.compile(r"[\s\[\](){};|]+|,(?=[\s\[(])")


def split_list_cell(cell: str) -> list[str]:
    """Split a cell such as `1 2 3`, `1,5 2,5` or `[[1,2],[3,4]]` into its numbers."""
    if cell[:1] in "[({" or not _LIST_SEPARATOR.search(cell):
        cell = cell.replace(",", " ")
    return [item for item in _LIST_SEPARATOR.split(cell) if item]


def get_stem(name: str) -> str | None:
    """Return what `name` shares with the other numbered columns, as `t#` for `t7`."""
    stem, count = _NUMBER_IN_NAME.subn("#", name.casefold())
    return stem if count else None


def find_numbered_columns(table: Table, columns: Sequence[int]) -> list[int]:
    """Return those of `columns` that belong to a sequence of names such as `t0`, `t1`, ..."""
    stems = {column: get_stem(table.header[column]) for column in columns if table.header}
    counts = Counter(stems.values())
    return [c for c, stem in stems.items() if stem and counts[stem] >= MIN_VALUE_COLUMNS]


def is_time_name(name: str) -> bool:
    words = tokenize_name(name)
    return "".join(words) in _TIME_NAMES or not _TIME_WORDS.isdisjoint(words)


def is_image_name(name: str) -> bool:
    return not _IMAGE_STEMS.isdisjoint(tokenize_name(_NUMBER_IN_NAME.sub(" ", name)))


def _is_number_or_missing(cell: str) -> bool:
    return is_number(cell) or cell.lower() in MISSING_VALUES or cell in ("NA", "None")


def find_numeric_columns(table: Table) -> list[int]:
    """Return the columns of numbers that have no role, and are not named as metadata."""

    def is_numeric(column: int) -> bool:
        cells = table.get_head_cells(column)
        return 2 * sum(map(_is_number_or_missing, cells)) > len(cells) or not cells

    roles = set(table.infer_roles().values())
    columns = [c for c in range(table.width) if c not in roles and is_numeric(c)]
    numbered = set(find_numbered_columns(table, columns))

    def is_value_column(column: int) -> bool:
        if column in numbered or not table.header:
            return bool(table.header or table.get_head_cells(column))
        name = table.header[column]
        words, cells = tokenize_name(name), table.get_head_cells(column)
        is_id = words[-1:] == ["id"] or (is_id_name(name) and not is_measurement(cells))
        # A name such as `reaction_time` may be a feature's.
        is_time = not _DATE_WORDS.isdisjoint(words) or (is_time_name(name) and len(words) == 1)
        is_named = table.names[column] in _METADATA_NAMES - {"y"} or not (name or column)
        return any(map(is_number, cells)) and not (is_id or is_time or is_named)

    return list(filter(is_value_column, columns))


def find_list_columns(table: Table) -> list[int]:
    """Return the columns in which one cell holds several values of a sample."""

    def is_list(cell: str) -> bool:
        items = split_list_cell(cell)
        return len(items) >= min_count and all(map(_is_number_or_missing, items[:9]))

    # A list beside more single numbers is metadata, such as a bounding box.
    min_count = max(MIN_VALUE_COLUMNS, len(find_numeric_columns(table)))
    roles = set(table.infer_roles().values())
    return [
        column
        for column in range(table.width)
        if column not in roles and not (table.header and is_time_name(table.header[column]))
        if 2 * sum(map(is_list, cells := table.get_head_cells(column)[:9])) > len(cells)
    ]


def separate_unnumbered_columns(table: Table, columns: list[int]) -> tuple[list[int], list[int]]:
    """Return the steps of a series such as `t0` to `t99`, and the few other `columns` beside it."""
    numbered = find_numbered_columns(table, columns)
    others = sorted(set(columns) - set(numbered))
    is_series = len(others) <= min(MAX_UNNUMBERED_COLUMNS, len(numbered) / 2)
    return (numbered, others) if is_series else (columns, [])


def resolve_value_columns(table: Table, option: str) -> list[int]:
    """Return the columns that `option` lists, without any that has a role."""
    names = [name.casefold() for name in table.header]

    def find_column(text: str) -> int:
        if (name := text.strip().casefold()) in names:
            return names.index(name)
        if name.isdecimal() and 1 <= int(name) <= table.width:
            return int(name) - 1
        raise InputError(
            f"{table.path} has no column {text!r}. {format_option('value_columns')} must list "
            f"names, numbers from 1 to {table.width}, or ranges of them such as 2:{table.width}."
        )

    columns: set[int] = set()
    for item in option.split(","):
        ends = [item] if item.strip().casefold() in names else item.split(":", 1)
        first, last = sorted((find_column(ends[0]), find_column(ends[-1])))
        columns.update(range(first, last + 1))
    if not (columns := columns - set(table.infer_roles().values())):
        raise InputError(
            f"{format_option('value_columns', option)} selects only the label, split or group. "
            "Specify the columns that contain the input values."
        )
    return sorted(columns)


def format_columns(table: Table, columns: Sequence[int]) -> str:
    """List `columns`, with `FIRST to LAST` for a run of them."""
    runs: list[list[int]] = []
    for column in columns:
        if runs and runs[-1][-1] == column - 1:
            runs[-1].append(column)
        else:
            runs.append([column])

    def format_column(column: int) -> str:
        return table.format_column(column) if column < table.width else str(column + 1)

    return ", ".join(
        " to ".join(map(format_column, (run[0], run[-1])))
        if len(run) > 3
        else ", ".join(map(format_column, run))
        for run in runs
    )
