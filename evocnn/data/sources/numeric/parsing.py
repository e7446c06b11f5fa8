"""Parsing the cells of numeric tables into one array."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from evocnn.data.sources.columns import MISSING_VALUES
from evocnn.data.sources.numeric.headers import format_columns, split_list_cell
from evocnn.data.sources.tables import Table, is_number
from evocnn.data.sources.values.series import stack_series
from evocnn.errors import InputError, format_option

OUTER_COLUMN_COUNT = 12
"""The value columns at each end of a row that may turn out to be metadata, and keep their text."""

MAX_TRUNCATED_FRACTION = 0.01
"""If no more of the rows differ in length from all others, they are damaged, not shorter series."""

SplitTables = Sequence[tuple[Table, int]]
"""Each table with its default split. All have the columns of the first."""

_MISSING_NUMBERS = {*MISSING_VALUES, "na", "none"}
_THOUSANDS_FORMAT = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_INNERMOST_LIST = re.compile(r"\[[^\[\]]*\]")
_LIST_OF_LISTS = re.compile(r"\[\s*(?=\[\s*[^\[\s])")


class Origin(NamedTuple):
    table: Table
    line: int
    split: int
    cell_count: int


@dataclass
class ParsedRows:
    origins: list[Origin]
    x: np.ndarray
    """The values as float32, with NaN for missing ones."""
    columns: list[int]
    """The columns that `x` was read from."""
    cells: dict[int, list[str]]
    """The text of all other columns, and of some of `columns`."""

    @property
    def table(self) -> Table:
        return self.origins[0].table

    def get_cells(self, column: int) -> list[str]:
        if column not in self.cells:
            self.cells[column] = [f"{v:.9g}" for v in self.x[:, self.columns.index(column)]]
        return self.cells[column]

    def list_other_columns(self) -> list[int]:
        """Return the columns that contain something, and are not values."""
        return sorted(c for c in self.cells.keys() - set(self.columns) if any(self.cells[c]))

    def remove_columns(self, columns: Iterable[int]) -> None:
        """Take `columns` out of `x`, which must have one column for each of `self.columns`."""
        if removed := set(columns) & set(self.columns):
            for column in removed:
                self.get_cells(column)
            self.x = self.x[:, [column not in removed for column in self.columns]]
            self.columns = [column for column in self.columns if column not in removed]


def parse_wide_rows(tables: SplitTables, columns: list[int]) -> ParsedRows:
    """Parse one number per cell. Without column names, the values may continue past `columns`."""
    first, parser = tables[0][0], NumberParser()
    inner = set(columns[OUTER_COLUMN_COUNT:-OUTER_COLUMN_COUNT])
    cells = {column: list[str]() for column in range(first.width) if column not in inner}
    is_open_ended = columns[-1] == first.width - 1 and not any(first.header[-1:])
    origins, rows = [], []
    for table, split in tables:
        for line, row in table.iterate_rows():
            origins.append(Origin(table, line, split, len(row)))
            if len(row) > first.width and not is_open_ended:
                raise _make_length_error(origins[-1], first.width)
            row = row + [""] * (first.width - len(row))
            rows.append(
                parser.parse_cells([row[c] for c in columns] + row[first.width :], origins[-1])
            )
            for column, column_cells in cells.items():
                column_cells.append(row[column])
    parser.check_decimal_separator()
    x = stack_series(rows)
    extra_columns = range(first.width, first.width + x.shape[1] - len(columns))
    return ParsedRows(origins, x, [*columns, *extra_columns], cells)


def check_missing_values(rows: ParsedRows, *, is_series: bool) -> None:
    """Allow missing values only at the end of a series, and drop columns that have no value."""
    is_nan = np.isnan(rows.x)
    if not is_nan.any():
        return
    cell_counts = np.array([origin.cell_count for origin in rows.origins])
    usual_count = Counter(cell_counts.tolist()).most_common(1)[0][0]
    lengths = (~is_nan).sum(axis=1)
    is_deviant = (cell_counts != usual_count) & (lengths != np.median(lengths))
    has_gap = (is_nan[:, :-1] > is_nan[:, 1:]).any(axis=1) | (not is_series and is_nan.any(axis=1))
    if has_gap.any():
        table, line, *_ = rows.origins[row := has_gap.argmax()]
        name = format_columns(table, [rows.columns[is_nan[row].argmax()]])
        cause = f"has an empty cell or contains NaN in column {name}"
        raise table.make_row_error(line, cause, "Replace it with a number")
    if 0 < is_deviant.sum() <= max(1, MAX_TRUNCATED_FRACTION * len(lengths)) < len(lengths) / 2:
        raise _make_length_error(rows.origins[is_deviant.argmax()], usual_count)
    # If all training rows have one length, another table with a different one lacks a column.
    is_first = np.array([origin.table is rows.table for origin in rows.origins])
    is_different = (cell_counts != cell_counts[0]) & (lengths != lengths[0])
    if is_different.any() and (lengths[is_first] == lengths[0]).all():
        raise _make_length_error(rows.origins[is_different.argmax()], cell_counts[0])
    length = max(lengths.max(), 1)
    padding_columns = rows.columns[length:]
    rows.x, rows.columns = rows.x[:, :length], rows.columns[:length]
    for column in padding_columns:
        rows.cells.pop(column, None)


def _make_length_error(origin: Origin, expected_count: int) -> InputError:
    cause = f"has {origin.cell_count} cells, but other lines have {expected_count}"
    remedy = "Use the same length for every row, with NaN after the end of a shorter series"
    return origin.table.make_row_error(origin.line, cause, remedy)


def parse_list_rows(
    tables: SplitTables, columns: list[int], *, allow_short: bool = False
) -> ParsedRows:
    """Parse cells that hold all values of a sample. Several `columns` are its channels."""
    first, parser = tables[0][0], NumberParser()
    cells = {column: list[str]() for column in range(first.width) if column not in columns}
    origins, samples = [], list[np.ndarray]()
    for table, split in tables:
        for line, row in table.iterate_rows():
            origins.append(origin := Origin(table, line, split, len(row)))
            if len(row) > first.width:
                raise _make_length_error(origin, first.width)
            row = row + [""] * (first.width - len(row))
            channels = [parser.parse_list(row[column], origin) for column in columns]
            if len({values.shape for values in channels}) > 1:
                cause = f"has lists of different lengths in {format_columns(table, columns)}"
                remedy = f"Select the input with {format_option('value_columns')}"
                raise table.make_row_error(line, cause, remedy)
            samples.append(channels[0] if len(channels) == 1 else np.stack(channels, axis=-1))
            if samples[-1].ndim != samples[0].ndim or not samples[-1].size:
                cause = f"has no list like the first row's in {format_columns(table, columns)}"
                raise table.make_row_error(line, cause)
            for column, column_cells in cells.items():
                column_cells.append(row[column])
    parser.check_decimal_separator()
    shapes = Counter(sample.shape for sample in samples)
    usual_shape, count = shapes.most_common(1)[0]
    if (
        not allow_short
        and 0 < len(samples) - count <= max(1, MAX_TRUNCATED_FRACTION * len(samples)) < count
    ):
        row_index = next(i for i, sample in enumerate(samples) if sample.shape != usual_shape)
        table, line, *_ = origins[row_index]
        cause = (
            f"has {samples[row_index].size:,} values, but other lines have {np.prod(usual_shape):,}"
        )
        raise table.make_row_error(line, cause, "Fix it, or pad a shorter series with NaN")
    return ParsedRows(origins, stack_series(samples), columns, cells)


def parse_number_cells(cells: Sequence[str]) -> np.ndarray | None:
    """Return float64 values, or None if a cell is not a number."""
    try:
        return np.array([cell.replace(",", ".") or "nan" for cell in cells], float)
    except ValueError:
        return None


class NumberParser:
    """Parses numbers with a decimal point or a decimal comma, and rejects ambiguous commas."""

    def __init__(self) -> None:
        self.has_points = self.has_decimal_commas = False
        self.first_comma: tuple[Origin, str] | None = None

    def parse_cells(self, cells: list[str], origin: Origin) -> np.ndarray:
        """A missing value becomes NaN."""
        text = "\n".join(cells)
        self.has_points |= "." in text
        if "," in text and not self.has_decimal_commas:
            comma_cells = [cell for cell in cells if "," in cell]
            self.first_comma = self.first_comma or (origin, comma_cells[0])
            self.has_decimal_commas = not all(map(_THOUSANDS_FORMAT.fullmatch, comma_cells))
        numbers = text.replace(",", ".").replace("\u2212", "-").split("\n") if cells else []
        if (values := _convert_to_float32(numbers)) is None:
            numbers = ["nan" if cell.lower() in _MISSING_NUMBERS else cell for cell in numbers]
            values = _convert_to_float32(numbers)
        if values is None:
            present = [cell for cell in cells if cell.lower() not in _MISSING_NUMBERS]
            invalid = next((cell for cell in present if not is_number(cell)), max(cells, key=len))
            cause = f"has {invalid[:80]!r} instead of a number"
            raise origin.table.make_row_error(origin.line, cause, "Replace it with a number")
        if np.isinf(values).any():
            raise origin.table.make_row_error(origin.line, "contains infinite values")
        return values

    def parse_list(self, cell: str, origin: Origin) -> np.ndarray:
        """Nested brackets give an array of up to three axes."""
        values = self.parse_cells(split_list_cell(cell), origin)
        depth = cell.removesuffix(cell.lstrip("[ ")).count("[")
        if depth < 2:
            return values
        lists = _INNERMOST_LIST.findall(cell)
        shape = (len(_LIST_OF_LISTS.findall(cell)), -1) if depth == 3 else (-1,)
        lengths = {len(split_list_cell(text)) for text in lists}
        if depth > 3 or len(lengths) > 1 or not values.size or len(lists) % abs(shape[0] or 1):
            cause = "has nested lists that are not an array of two or three axes"
            raise origin.table.make_row_error(origin.line, cause, "Use lists of equal length")
        return values.reshape(*shape, *lengths)

    def check_decimal_separator(self) -> None:
        if self.first_comma and (self.has_points or not self.has_decimal_commas):
            (table, line, *_), cell = self.first_comma
            cause = f"has {cell!r}, whose comma could be a decimal or thousands separator"
            raise table.make_row_error(line, cause, "Use decimal points and no other separator")


def _convert_to_float32(numbers: list[str]) -> np.ndarray | None:
    try:
        with np.errstate(over="ignore"):
            return np.array(numbers, "f4")
    except ValueError:
        return None
