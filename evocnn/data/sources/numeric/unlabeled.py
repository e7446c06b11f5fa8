"""Selecting a trained model's input columns in a table that needs no labels."""

from math import prod

import numpy as np

from evocnn.data.info import TRAIN, DatasetInfo
from evocnn.data.sources.numeric import headers, long_tables, parsing
from evocnn.data.sources.numeric.parsing import ParsedRows
from evocnn.data.sources.numeric.previous_columns import find_previous_columns
from evocnn.data.sources.numeric.screening import Column, find_metadata
from evocnn.data.sources.tables import Table
from evocnn.errors import InputError

MAX_LISTED_COLUMNS = 10


def parse_input_rows(table: Table, info: DatasetInfo) -> ParsedRows:
    """Match the columns by name if the model and `table` both have names, or else by position."""
    layout, tables = info.layout, [(table, TRAIN)]
    lists = headers.find_list_columns(table)
    is_wide_model = len(info.columns) == prod(layout.source_shape)
    is_named = bool(info.columns and table.header) and not (lists and is_wide_model)
    if lists:
        columns = _match_columns(table, info) if is_named else lists
        return parsing.parse_list_rows(tables, columns, allow_short=layout.is_padded)
    numeric = headers.find_numeric_columns(table)
    format = None if is_wide_model else long_tables.detect_long_format(table, numeric)
    if is_named and format:
        columns = _match_columns(table, info)
        return long_tables.parse_long_rows(tables, columns, format, is_selected=True)
    if is_named and not is_wide_model:
        raise InputError(
            f"The model reads its input from {_format_names(info.columns)}, as one list per row or "
            f"as one row per time step with an ID, and {table.path} has neither. Use the format of "
            "the training table."
        )
    if is_named:
        rows = parsing.parse_wide_rows(tables, _match_columns(table, info))
    else:
        rows = _select_by_position(table, numeric, info)
    if not layout.is_padded:
        parsing.check_missing_values(rows, is_series=False)
    return rows


def _match_columns(table: Table, info: DatasetInfo) -> list[int]:
    """A padded series may end early. Any other column is ignored, unless it extends the series."""
    indices: dict[str, list[int]] = {}
    for column, name in enumerate(table.header):
        indices.setdefault(name.casefold(), []).append(column)
    expected = [name.casefold() for name in info.columns]
    stems = set(map(headers.get_stem, expected)) - {None}
    numeric = headers.find_numeric_columns(table)
    extra = [
        column
        for column in headers.find_numbered_columns(table, numeric)
        if headers.get_stem(name := table.header[column].casefold()) in stems
        if name not in expected and table.get_head_cells(column)
    ]
    # Training leaves out an index or an encoded label even if it is named like the values.
    if extra and (metadata := _find_extra_metadata(table, numeric, info)):
        extra = [column for column in extra if column not in metadata]
    is_present = [name in indices for name in expected]
    is_shorter = info.layout.is_padded and len(expected) == prod(info.layout.source_shape)
    if is_shorter and is_present[0] and is_present == sorted(is_present, reverse=True):
        expected = expected[: sum(is_present)]
    problems = {
        "lacks the": [
            n for n, key in zip(info.columns, expected, strict=False) if key not in indices
        ],
        "repeats the": [
            table.header[indices[n][0]] for n in expected if len(indices.get(n, ())) > 1
        ],
        "has the additional": [table.header[column] for column in extra],
    }
    if causes := [f"{verb} columns {_format_names(n)}" for verb, n in problems.items() if n]:
        raise InputError(
            f"{table.path} {' and '.join(causes)}. The model was trained on the "
            f"{len(info.columns):,} columns {_format_names(info.columns)}: use exactly those "
            "values, in any order."
        )
    return [indices[name][0] for name in expected]


def _format_names(names: "list[str] | tuple[str, ...]") -> str:
    if len(names) > MAX_LISTED_COLUMNS:
        return f"{', '.join(map(repr, names[: MAX_LISTED_COLUMNS - 1]))}, ... {names[-1]!r}"
    return ", ".join(map(repr, names))


def _find_extra_metadata(table: Table, columns: list[int], info: DatasetInfo) -> set[int]:
    rows = parsing.parse_wide_rows([(table, TRAIN)], columns)
    return {*_find_metadata_columns(rows), *_find_label_columns(rows, info)}


def _select_by_position(table: Table, numeric: list[int], info: DatasetInfo) -> ParsedRows:
    width, is_padded = prod(info.layout.source_shape), info.layout.is_padded
    # A model without column names may have been trained on all but an index and the label.
    if not is_padded and width <= len(columns := find_previous_columns(table)) <= width + 2:
        rows = parsing.parse_wide_rows([(table, TRAIN)], columns)
        if len(rows.columns) > width and len(rows.x) > 2 and (np.diff(rows.x[:, 0]) == 1).all():
            rows.remove_columns(rows.columns[:1])
        if len(rows.columns) > width and len(labels := _find_label_columns(rows, info)) == 1:
            rows.remove_columns(labels)
        if len(rows.columns) == width:
            return rows
    series = headers.separate_unnumbered_columns(table, numeric)[0]
    columns = series if is_padded or len(series) >= width else numeric
    if len(columns) < (1 if is_padded else width):
        raise InputError(
            f"{table.path} has {len(columns):,} columns of numbers, but the model expects "
            f"{width:,}. Use one row of values per sample, as in training."
        )
    rows = parsing.parse_wide_rows([(table, TRAIN)], columns)
    if len(rows.columns) > width or is_padded:
        rows.remove_columns(_find_metadata_columns(rows))
    if len(rows.columns) > width or is_padded:
        rows.remove_columns(_find_label_columns(rows, info))
    if len(rows.columns) != width and not is_padded:
        raise InputError(
            f"{table.path} has more than the model's {width:,} numeric input columns. "
            "Delete the others, or name them `label` or `id` in a header."
        )
    return rows


def _find_metadata_columns(rows: ParsedRows) -> list[int]:
    return [rows.columns[index] for index in find_metadata(rows.x, None, is_unnamed=True)]


def _find_label_columns(rows: ParsedRows, info: DatasetInfo) -> list[int]:
    """Return those of the first and last columns that contain only class names."""
    ends = {rows.columns[index]: Column(rows.x[:, index]) for index in (0, -1)}
    candidates = [
        column
        for column, end in ends.items()
        if {f"{value:g}" for value in np.unique(end.values)} <= set(info.classes)
    ]
    # A corner pixel that is always 0 also matches a class name.
    return [column for column in candidates if ends[column].distinct_count > 1] or candidates
