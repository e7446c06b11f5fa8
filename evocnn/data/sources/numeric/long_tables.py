"""Reading a long-format table, which has one row per time step and an ID for each series."""

from statistics import median
from typing import NamedTuple

import numpy as np

from evocnn.data.labels import normalize_text
from evocnn.data.sources.columns import is_attribute_name, is_id_name
from evocnn.data.sources.numeric import headers
from evocnn.data.sources.numeric.parsing import (
    ParsedRows,
    SplitTables,
    check_missing_values,
    parse_number_cells,
    parse_wide_rows,
)
from evocnn.data.sources.numeric.screening import INDEX
from evocnn.data.sources.tables import Table
from evocnn.data.sources.values.series import stack_series
from evocnn.errors import InputError, format_option

MIN_STEP_COUNT = 8
"""The median number of rows per ID from which they are the steps of a series."""

MAX_CHANNEL_COUNT = 12
"""More unnamed columns are the steps of a window, even beside the window's number."""

_CHANNEL_STEMS = ("ch", "sensor", "eeg", "emg", "ecg", "lead", "dim", "axis", "electrode", "band")


class LongFormat(NamedTuple):
    id_columns: list[int]
    time_column: int | None
    """Without one, the rows of each series are in order."""


def detect_long_format(table: Table, columns: list[int]) -> LongFormat | None:
    """`columns` are the numeric columns. A sequence of names such as `t0` means a wide table."""
    numbered = headers.find_numbered_columns(table, columns)
    has_steps = any(not table.names[column].startswith(_CHANNEL_STEMS) for column in numbered)
    if has_steps or not columns or not table.header:
        return None
    roles = table.infer_roles()
    named = [(c, name) for c, name in enumerate(table.header) if c not in roles.values()]
    times = [c for c, name in named if headers.is_time_name(name) and c not in numbered]
    ids = [c for c, name in named if is_id_name(name) or table.names[c] in ("sample", "name")]
    ids = [c for c in ids if c not in times and not is_attribute_name(table.header[c])]
    ids += [roles["group"]] if "group" in roles else []
    if not ids or not (times or len(columns) < headers.MIN_VALUE_COLUMNS):
        return None
    rows = [row for _, row in table.iterate_rows()]
    # An ID of the row, such as a measurement number, does not identify a series.
    ids = [c for c in ids if 2 * len({"".join(row[c : c + 1]) for row in rows}) <= len(rows)]
    keys = ["\n".join("".join(row[c : c + 1]) for c in ids) for row in rows]
    if not ids or median(np.unique(keys, return_counts=True)[1]) < MIN_STEP_COUNT:
        return None
    # A name such as `reaction_time` denotes the time only if no column is named just so.
    times.sort(key=lambda column: column in columns)
    return LongFormat(ids, times[0] if times else None)


def check_no_unnamed_steps(rows: ParsedRows, metadata: dict[int, str]) -> None:
    """Refuse a few columns beside a time that restarts, which no header marks as long format."""
    table = rows.table
    is_numbered = headers.find_numbered_columns(table, [c for c in rows.columns if c < table.width])
    if is_numbered or len(rows.columns) > MAX_CHANNEL_COUNT:
        return
    for column, reason in metadata.items():
        if reason == INDEX and 3 * len(set(cells := rows.cells[column])) <= len(cells):
            raise InputError(
                f"{table.path} appears to be a long-format table, with one row per time step in "
                f"column {table.format_column(column)}. Name the columns `time`, `id` and `label` "
                "in a header or, if each row is a sample, select its values with "
                f"{format_option('value_columns')}."
            )


def parse_long_rows(
    tables: SplitTables, columns: list[int], format: LongFormat, *, is_selected: bool
) -> ParsedRows:
    """Return one row per series, with the cells of the columns that are constant within each.

    Unless `is_selected`, those of `columns` that are constant or count the steps are no channels.
    """
    rows = parse_wide_rows(tables, [c for c in columns if c != format.time_column] or columns)
    check_missing_values(rows, is_series=False)
    table, series = rows.table, _group_rows(rows, format)
    firsts = np.empty(len(rows.origins), int)
    for indices in series:
        firsts[indices] = indices[0]

    def find_change(column: int) -> int | None:
        """Return a row whose cell differs from that of the first row of its series."""
        cells = np.char.lower(rows.get_cells(column))
        return next(iter(np.flatnonzero(cells != cells[firsts]).tolist()), None)

    roles = table.infer_roles()
    for role in ("label", "split"):
        if role in roles and (row := find_change(roles[role])) is not None:
            cause = (
                f"changes the {role} within one {headers.format_columns(table, format.id_columns)} "
                "of this long-format table, which has one row per time step"
            )
            remedy = f"Cut the series into windows with one {role} each, and give each its own `id`"
            raise rows.origins[row].table.make_row_error(rows.origins[row].line, cause, remedy)
    constant = [c for c in sorted({*rows.cells, *rows.columns}) if find_change(c) is None]
    if "label" not in roles and not is_selected and set(constant) <= set(format.id_columns):
        raise InputError(
            f"{table.path} is a long-format table, with one row per time step, but no column is "
            f"constant within each {headers.format_columns(table, format.id_columns)} as a label "
            "would be. Cut the series into windows with one label each, and give each its own `id`."
        )
    if not is_selected:
        order = np.concatenate(series)
        steps = np.diff(rows.x[order], axis=0)[np.diff(firsts[order]) == 0]
        is_clock = (steps > 0).all(axis=0) & (np.ptp(steps, axis=0) <= 0.01 * steps.max(axis=0))
        metadata = {*constant, *np.array(rows.columns)[is_clock].tolist()}
        rows.remove_columns(metadata if set(rows.columns) - metadata else ())
    x = stack_series([rows.x[indices] for indices in series])
    cells = {column: [rows.cells[column][indices[0]] for indices in series] for column in constant}
    origins = [rows.origins[indices[0]] for indices in series]
    return ParsedRows(origins, x[..., 0] if x.shape[2] == 1 else x, rows.columns, cells)


def _group_rows(rows: ParsedRows, format: LongFormat) -> list[np.ndarray]:
    """Return the row indices of each series, in order of time."""
    ids = zip(*(map(normalize_text, rows.cells[c]) for c in format.id_columns), strict=True)
    indices_by_key: dict[object, list[int]] = {}
    for index, (origin, key) in enumerate(zip(rows.origins, ids, strict=True)):
        indices_by_key.setdefault((origin.split, key), []).append(index)
    series = list(map(np.array, indices_by_key.values()))
    if format.time_column is None:
        return series
    cells = rows.get_cells(format.time_column)
    # Only numbers and ISO dates can be sorted. Other times must be in the order of the rows.
    times = parse_number_cells(cells)
    is_sortable = times is not None or all(cell[:4].isdecimal() for cell in cells)
    times = np.array(cells) if times is None else times
    for indices in series:
        if is_sortable:
            indices[:] = indices[np.argsort(times[indices], kind="stable")]
        if 2 * len(np.unique(times[indices])) <= len(indices):
            table, line, *_ = rows.origins[indices[0]]
            cause = (
                "starts a series with several rows for each "
                f"{table.format_column(format.time_column)} in this long-format table"
            )
            remedy = "Use one row per time step, one column per channel, and one `id` per series"
            raise table.make_row_error(line, cause, remedy)
    return series
