"""Finding the labels of a numeric table in which no column is named or selected as the label."""

import re
from itertools import groupby

import numpy as np

from evocnn.data.groups import MIN_ID_COUNT
from evocnn.data.sources import columns as column_contents
from evocnn.data.sources.numeric.headers import format_columns, is_time_name
from evocnn.data.sources.numeric.parsing import ParsedRows, parse_number_cells
from evocnn.data.sources.numeric.screening import (
    INDEX,
    TIMESTAMP,
    Column,
    find_metadata,
    is_image_size,
)
from evocnn.errors import InputError, format_option


def infer_label_columns(rows: ParsedRows, roles: dict[str, int], *, is_wide: bool) -> list[int]:
    """Return the label column, or several one-hot columns. With `is_wide`, `x` may contain them."""
    table = rows.table
    others = [column for column in rows.list_other_columns() if column not in roles.values()]
    candidates = [column for column in others if _is_label_like(rows, column)]
    binary = column_contents.find_binary_columns({str(c): rows.cells[c] for c in candidates})
    text = [c for c in candidates if parse_number_cells(rows.cells[c]) is None]
    words = [c for c in text if not _is_code(rows.cells[c]) and str(c) not in binary]
    if not words:
        if one_hot := _find_one_hot_columns(rows, list(map(int, binary)), is_wide=is_wide):
            return one_hot
        numeric = [column for column in candidates if column not in text or str(column) in binary]
        # Beside a numbered series, the label is among the other columns.
        numeric += _find_outer_candidates(rows) if is_wide and not numeric else []
        candidates = numeric or candidates
    candidates = _drop_equivalent_columns(rows, words or candidates)
    if len(candidates) > 1 and all(str(column) in binary for column in candidates):
        raise InputError(
            f"{table.path} has rows that are true in several or none of the columns "
            f"{format_columns(table, candidates)}, and multi-label classification is not "
            f"supported. Select one of them with {format_option('label_column')}."
        )
    if len(candidates) != 1:
        raise table.make_ambiguity_error("label", candidates)
    return candidates


def read_labels(rows: ParsedRows, columns: list[int]) -> list[str]:
    """Return an empty string for a row without a label."""
    if len(columns) > 1:
        header = rows.table.header
        names = [header[c] if header else str(index) for index, c in enumerate(columns)]
        cells = dict(zip(names, map(rows.get_cells, columns), strict=True))
        return column_contents.decode_one_hot(cells, names)
    labels = rows.get_cells(columns[0])
    if not all(re.fullmatch(r"\[.*\]|", label) for label in labels):
        return labels
    return [_decode_label_list(rows, row, label) for row, label in enumerate(labels)]


def _decode_label_list(rows: ParsedRows, row: int, cell: str) -> str:
    """Accept a list of one label, or a one-hot vector."""
    items = re.findall(r"[^\[\],\s]+", cell)
    flags = list(map(column_contents.parse_flag, items))
    if len(items) < 2:
        return "".join(items)
    if None in flags or sum(map(bool, flags)) > 1:
        table, line, *_ = rows.origins[row]
        cause = "has several labels, and multi-label classification is not supported"
        raise table.make_row_error(line, cause, "Keep one label per row")
    return str(flags.index(True)) if True in flags else ""


def _is_label_like(rows: ParsedRows, column: int) -> bool:
    name = rows.table.header[column] if rows.table.header else ""
    if column_contents.is_id_name(name) and not column_contents.is_attribute_name(name):
        return False
    cells = [
        c for c, o in zip(rows.cells[column], rows.origins, strict=True) if o.table is rows.table
    ]
    is_categorical = 1 < len(set(cells)) <= len(cells) / 2 and not column_contents.is_measurement(
        cells
    )
    return is_categorical and not is_time_name(name)


def _is_code(cells: list[str]) -> bool:
    """Whether the cells look like the IDs `rec1`, `rec2`, ... or like dates."""
    distinct = set(cells) - {""}
    return len(distinct) >= MIN_ID_COUNT and all(re.search(r"\d", cell) for cell in distinct)


def _find_one_hot_columns(rows: ParsedRows, binary: list[int], *, is_wide: bool) -> list[int]:
    """Try the `binary` other columns, then adjacent ones, and the binary ends of the values."""
    blocks = [binary]
    blocks += [[c for _, c in run] for _, run in groupby(enumerate(binary), lambda p: p[1] - p[0])]
    if is_wide:
        is_binary = ((rows.x == 0) | (rows.x == 1)).all(axis=0) & (rows.x == 1).any(axis=0)
        runs = groupby(zip(rows.columns, is_binary, strict=True), lambda pair: pair[1])
        blocks += [[column for column, _ in run] for is_run, run in runs if is_run]
    for block in blocks:
        if block != rows.columns:
            cells = {str(column): rows.get_cells(column) for column in block}
            if names := column_contents.find_one_hot_columns(cells):
                return list(map(int, names))
    return []


def _find_outer_candidates(rows: ParsedRows) -> list[int]:
    """Return the categorical columns among the metadata and the first and last values."""
    reasons = find_metadata(rows.x, None, is_unnamed=not rows.table.header)
    codes = [index for index, reason in reasons.items() if reason not in (INDEX, TIMESTAMP)]
    values = [index for index in range(len(rows.columns)) if index not in reasons]

    def is_categorical(index: int) -> bool:
        cells = rows.x[:, index]
        is_known = ~np.isnan(cells)  # The label of a row may be missing.
        return 2 * is_known.sum() > len(cells) and Column(cells[is_known]).is_categorical()

    indices = list(filter(is_categorical, codes))
    if values and not (indices and is_image_size(len(values))):
        # At an end of the row that has a candidate, the next column is a value.
        ends = min([*indices, values[0]]), max([*indices, values[-1]])
        indices = sorted({*indices, *filter(is_categorical, ends)})
    return [rows.columns[index] for index in indices]


def _drop_equivalent_columns(rows: ParsedRows, columns: list[int]) -> list[int]:
    """Keep the first of the columns that divide the rows in the same way."""
    partitions: dict[tuple[int, ...], int] = {}
    for column in columns:
        numbers: dict[str, int] = {}
        key = tuple(numbers.setdefault(cell, len(numbers)) for cell in rows.get_cells(column))
        partitions.setdefault(key, column)
    return list(partitions.values())
