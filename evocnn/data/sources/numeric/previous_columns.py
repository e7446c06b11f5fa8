"""The column selection of run formats 2 and 3, which must never change so that they resume."""

import numpy as np

from evocnn.data.sources.names import tokenize_name
from evocnn.data.sources.numeric.parsing import ParsedRows, SplitTables, parse_wide_rows
from evocnn.data.sources.numeric.screening import Column
from evocnn.data.sources.tables import COLUMN_NAMES, Table, is_number
from evocnn.errors import InputError

_METADATA_NAMES = {"", "unnamed0", "index", "name", "sample"}.union(*COLUMN_NAMES.values())


def find_previous_columns(table: Table) -> list[int]:
    """Return all numeric columns except those that an option or a name marks as metadata."""
    roles = table.infer_roles()
    excluded = {roles[r] for r in roles if getattr(table.options, f"{r}_column", None)}
    for column, name in enumerate(table.header):
        if table.names[column] in _METADATA_NAMES or tokenize_name(name)[-1:] == ["id"]:
            excluded.add(column)
    columns = (column for column in range(table.width) if column not in excluded)
    return [column for column in columns if any(map(is_number, table.get_head_cells(column)))]


def parse_previous_rows(tables: SplitTables) -> tuple[ParsedRows, int]:
    """Return the rows and the label column."""
    first = tables[0][0]
    if not (columns := find_previous_columns(first)):
        raise InputError(f"{first.path} has no columns of numbers.")
    rows, roles = parse_wide_rows(tables, columns), first.infer_roles()
    row_count = sum(origin.table is first for origin in rows.origins)
    if row_count > 2 and (np.diff(rows.x[:row_count, 0]) == 1).all():
        index_column = rows.columns[0]
        rows.remove_columns([index_column])
        del rows.cells[index_column]
    named = [first.names.index(name) for name in COLUMN_NAMES["label"] if name in first.names]
    others = [column for column in rows.list_other_columns() if column not in roles.values()]
    candidates = (
        [roles["label"]] if first.options.label_column and "label" in roles else named[:1]
    ) or (
        [column for column in others if 1 < len(set(rows.cells[column][:row_count])) < row_count]
        or [rows.columns[i] for i in (0, -1) if Column(rows.x[:, i]).is_categorical()]
    )
    if len(candidates) != 1:
        raise first.make_ambiguity_error("label", candidates)
    rows.remove_columns(candidates)
    return rows, candidates[0]
