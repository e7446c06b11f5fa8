"""Parsing a table, with detection of its encoding, delimiter, header and column roles."""

import csv
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice, pairwise
from pathlib import Path
from statistics import median_high

from evocnn.data.info import TEST, TRAIN
from evocnn.data.limits import MAX_TABLE_BYTES
from evocnn.data.options import DataOptions
from evocnn.data.sources import names
from evocnn.data.sources.columns import (
    MISSING_VALUES,
    is_id_name,
    is_measurement,
    parse_flag,
    parse_flag_name,
)
from evocnn.data.sources.names import SPLIT_WORDS
from evocnn.data.sources.records import read_records, read_text
from evocnn.errors import InputError, format_option

DELIMITERS = ("\t", ";", "|", ",", " ")
"""In order of precedence: a semicolon-delimited file may also contain decimal commas."""

HEAD_ROW_COUNT, MAX_PREAMBLE_ROWS, MIN_AXIS_LENGTH = 100, 20, 5

COLUMN_NAMES = {
    "path": ("path", "filepath", "file", "filename", "image", "imagepath", "imageid", "id"),
    "label": (
        *("label", "labels", "class", "classname", "classid", "target", "category", "y"),
        *("diagnosis", "dx", "species", "breed", "choice", "choices"),
    ),
    "split": ("split", "set", "subset", "partition", "usage"),
    "group": tuple(
        prefix + suffix
        for prefix in (*sorted(names.SUBJECT_WORDS), "case", "lesion", "group")
        for suffix in ("id", "", "s", "no", "nr", "number", "code", "name")
    ),
}
"""The normalized column names of each role, in order of precedence."""

_FOLD_NAME = re.compile(
    r"(cv|k|\d+|strat|stratified|val|test)*fold(id|idx|index|no|nr|num|number)?|cvsplit"
)
_NUMBER = re.compile(r"[-+\u2212]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]?\d+)?", re.IGNORECASE)

Row = tuple[int, list[str]]
"""A line number, and the cells without trailing empty ones."""

csv.field_size_limit(MAX_TABLE_BYTES)  # One cell can hold all values of a sample.


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def is_media_path(cell: str) -> bool:
    return names.get_suffix(cell) in names.MEDIA_SUFFIXES


def _normalize_name(name: str) -> str:
    return "".join(names.tokenize_name(name)) if name.isascii() else name.casefold()


class Table:
    """`head` contains the first data rows, and `names` is the normalized `header`.

    With `allow_list`, a single column is accepted whatever it contains.
    """

    def __init__(self, path: Path, options: DataOptions, *, allow_list: bool = False) -> None:
        self.path, self.options, self._first_line = path, options, 0
        self._records: list[Row] | None = None
        self._has_phrases = False
        if names.get_suffix(path.name) in names.RECORD_SUFFIXES:
            header, self._records = read_records(path)
            self.head = [cells for _, cells in self._records[:HEAD_ROW_COUNT]]
        else:
            header, self.head = self._parse_text(allow_list)
        if not self.head:
            raise InputError(f"{path} has a header and no rows. Add one row per sample.")
        self.width = max(median_high(map(len, self.head)), len(header))
        self.header = header + [""] * (self.width - len(header)) if header else []
        self.names = list(map(_normalize_name, self.header))

    def _parse_text(self, allow_list: bool) -> tuple[list[str], list[list[str]]]:
        """Detect the delimiter, and return the header and the first data rows."""
        path = self.path
        self._lines = re.split(r"\r\n?|\n", read_text(path))
        heads = {d: list(islice(self.iterate_rows(d), HEAD_ROW_COUNT)) for d in DELIMITERS}
        valid = [d for d, head in heads.items() if 2 * sum(len(r) > 1 for _, r in head) > len(head)]
        first_cells = [cells[0] for _, cells in heads["\t"]]
        if not (valid or (allow_list and first_cells) or any(map(is_media_path, first_cells))):
            raise InputError(
                f"{path} is not a table of two or more columns. "
                "Use one row per sample, with its label and its path or values."
            )
        candidates = [delimiter for delimiter in valid if delimiter != " "] or valid or ["\t"]
        if candidates == [" "] and any(os.path.lexists(path.parent / c) for c in first_cells):
            candidates = ["\t"]  # This is a single column of paths that contain spaces.
        self._delimiter = max(candidates, key=lambda d: _count_consistent_rows(heads[d]))
        header, self._first_line = self._find_header(head := heads[self._delimiter])
        rows = [cells for line, cells in head if line >= self._first_line]
        # In `0034309 Boeing 707`, the spaces after the first belong to the label.
        is_ragged = self._delimiter == " " and not header and len(set(map(len, rows))) > 1
        if is_ragged and not all(is_number(cells[1]) for cells in rows if len(cells) > 1):
            self._has_phrases = not any(is_media_path(cell) for cells in rows for cell in cells[1:])
        return header, [cells for _, cells in islice(self.iterate_rows(), len(rows))]

    def iterate_rows(self, delimiter: str | None = None) -> Iterator[Row]:
        if self._records is not None:
            yield from self._records
            return
        delimiter, last_line = delimiter or self._delimiter, 0
        lines = (line.strip(" ") if delimiter != " " else line.strip() for line in self._lines)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            for row in reader:
                cells, last_line = list(map(str.strip, row)), reader.line_num
                while cells and not cells[-1]:
                    cells.pop()
                if cells and last_line >= self._first_line:
                    yield last_line, [cells[0], " ".join(cells[1:])] if self._has_phrases else cells
        except csv.Error as error:
            if self._first_line:  # During delimiter detection, an error only ends the attempt.
                cause = f"has an unmatched quotation mark ({error})"
                raise self.make_row_error(last_line + 1, cause) from None

    def _find_header(self, head: list[Row]) -> tuple[list[str], int]:
        """Return the column names, if there are any, and the line number of the first sample."""
        requested = [getattr(self.options, f"{role}_column") or "" for role in COLUMN_NAMES]
        known_names = {_normalize_name(name) for name in requested if name and not name.isdecimal()}
        known_names.update(*COLUMN_NAMES.values())
        cell_count = median_high(sum(map(bool, cells)) for _, cells in head)
        # A title has fewer cells than the other rows, but so does a short series of numbers.
        rows = [
            (line, cells)
            for line, cells in head
            if sum(map(bool, cells)) >= max(cell_count - 1, 2) or sum(map(is_number, cells[:9])) > 3
        ] or head
        header: list[str] = []
        for index, (line, cells) in enumerate(rows[:MAX_PREAMBLE_ROWS]):
            if any(map(is_media_path, cells)):
                return header, line
            for column, cell in enumerate(cells):
                below = (row[column : column + 1] for _, row in rows[index + 1 :])
                if _normalize_name(cell) in known_names and [cell] not in below:
                    return cells, line + 1  # A label such as `y` would recur in its column.
            nonempty = [cell for cell in cells if cell]
            numbers = list(map(str, range(len(nonempty) + 1)))
            if len(nonempty) > 4 and nonempty in (numbers[:-1], numbers[1:]):
                return cells, line + 1  # The header consists of column numbers.
            if _is_axis_header(cells, [row for _, row in rows[index + 1 :]]):
                return cells, line + 1
            value_count = sum(cell.lower() not in MISSING_VALUES for cell in cells)
            if 2 * sum(map(is_number, cells)) > min(cell_count, value_count):
                return header, line
            header = cells
        (line, first), *others = rows
        is_list = len(first) == 1 and not is_id_name(first[0])
        if is_list or any(
            c and [c] == row[i : i + 1] for i, c in enumerate(first) for _, row in others
        ):
            return [], line  # A list has no header, and a name would not recur in its column.
        return first, line + 1

    def format_column(self, column: int) -> str:
        return repr(self.header[column]) if self.header and self.header[column] else str(column + 1)

    def get_head_cells(self, column: int) -> list[str]:
        return [cells[column] for cells in self.head if column < len(cells) and cells[column]]

    def _resolve_column_option(self, role: str) -> int | None:
        option = f"{role}_column"
        if (name := getattr(self.options, option)) is None or self.options.is_column_disabled(role):
            return None
        if _normalize_name(name) in self.names:
            return self.names.index(_normalize_name(name))
        if name.isdecimal() and 1 <= int(name) <= self.width:
            return int(name) - 1
        choices = f", or one of: {', '.join(self.header[:20])}" if self.header else ""
        raise InputError(
            f"{self.path} has no column {name!r}. "
            f"{format_option(option)} must be a number from 1 to {self.width}{choices}."
        )

    def has_requested_column(self, role: str) -> bool:
        """Whether the column option for `role`, if there is one, applies to this table."""
        try:
            self._resolve_column_option(role)
        except InputError:
            return False
        return True

    def find_flag_columns(self) -> list[tuple[int, int]]:
        """Return each boolean split column, with the split that a true value selects."""
        splits = enumerate(map(_parse_flag_split, self.header))
        return [(i, split) for i, split in splits if split is not None and self._is_flag(i)]

    def infer_roles(self) -> dict[str, int]:
        """Return each role's column, from the options, a column of split names, and the header."""
        requested = {role: self._resolve_column_option(role) for role in COLUMN_NAMES}
        roles = {role: column for role, column in requested.items() if column is not None}

        def assign_role(role: str, columns: Iterable[int]) -> None:
            unused = (column for column in columns if column not in roles.values())
            is_open = role not in roles and getattr(self.options, f"{role}_column", None) is None
            if is_open and (column := next(unused, None)) is not None:
                roles[role] = column

        def find_columns(known_names: Iterable[str]) -> list[int]:
            return [self.names.index(name) for name in known_names if name in self.names]

        # Beside a column `x`, `y` is a coordinate, unless `x` holds the samples.
        has_coordinates = any(map(self._is_numeric, find_columns(["x"])))
        label_names = (name for name in COLUMN_NAMES["label"] if name != "y" or not has_coordinates)
        assign_role("label", find_columns(label_names))
        assign_role("split", filter(self._has_split_names, range(self.width)))
        assign_role("split", find_columns(COLUMN_NAMES["split"]))
        assign_role("split", filter(self._is_flag, range(len(self.header))))
        assign_role("group", find_columns(COLUMN_NAMES["group"]))
        if not self.options.is_column_disabled("split"):
            folds = find_columns(filter(_FOLD_NAME.fullmatch, self.names))
            assign_role("fold", (i for i in folds if not is_measurement(self.get_head_cells(i))))
        return roles

    def _is_numeric(self, column: int) -> bool:
        return all(map(is_number, self.get_head_cells(column)))

    def _has_split_names(self, column: int) -> bool:
        values = set(self.get_head_cells(column))
        return bool(values) and all(map(names.is_split_name, values))

    def _is_flag(self, column: int) -> bool:
        """Whether a boolean column such as `is_valid` selects the samples of one split."""
        # Without a label column, `train` may be a one-hot column.
        is_bare = self.names[column] in SPLIT_WORDS and (
            self.options.label_column or not set(self.names).isdisjoint(COLUMN_NAMES["label"])
        )
        if not is_bare and parse_flag_name(self.header[column]) is None:
            return False
        return all(parse_flag(cell) is not None for cell in self.get_head_cells(column))

    @cached_property
    def _flag_split(self) -> int | None:
        """The split that a true value selects, if the split column is boolean."""
        column = self.infer_roles().get("split")
        is_flag = column is not None and self.header and self._is_flag(column)
        return _parse_flag_split(self.header[column or 0]) if is_flag else None

    def describe_roles(self, roles: dict[str, int]) -> str:
        ordered = sorted(roles, key=roles.__getitem__)
        phrases = (f"the {role} in column {self.format_column(roles[role])}" for role in ordered)
        return f"{self.path.name} has {', '.join(phrases)}"

    def parse_split(self, line: int, cell: str, default: int) -> int:
        if not cell:
            return default
        if self._flag_split is not None and (is_selected := parse_flag(cell)) is not None:
            other_split = TEST if self._flag_split == TRAIN else default
            return self._flag_split if is_selected else other_split
        if (split := SPLIT_WORDS.get(cell.lower(), -1)) >= 0:
            return split
        if cell.lower() in ("eval", "evaluation", "holdout"):
            return TEST
        if (named_split := names.parse_split_name(cell)) is None:
            option = format_option("split_column", "none")
            remedy = f"Use train, validation or test, or ignore the column with {option}"
            raise self.make_row_error(line, f"has the unknown split {cell!r}", remedy)
        return named_split

    def make_row_error(self, line: int, cause: str, remedy: str = "Fix or delete it") -> InputError:
        return InputError(f"Line {line} of {self.path} {cause}. {remedy}.")

    def make_ambiguity_error(self, role: str, columns: list[int]) -> InputError:
        among = f" among {', '.join(map(self.format_column, columns[:10]))}" if columns else ""
        return InputError(
            f"Cannot identify the {role} column of {self.path}{among}. Name it `{role}` in a "
            f"header or, for a search, specify it with {format_option(f'{role}_column')}."
        )


def _parse_flag_split(name: str) -> int | None:
    return parse_flag_name(name) or names.parse_split_name(name)


def _is_axis_header(cells: list[str], rows_below: list[list[str]]) -> bool:
    """Whether `cells` are the name of a column of labels and an axis, such as wavelengths."""

    def is_monotonic(row: list[str]) -> bool:
        numbers = [float(cell) for cell in row if _PLAIN_NUMBER.fullmatch(cell)]
        signs = {(second > first) - (second < first) for first, second in pairwise(numbers)}
        return len(numbers) >= MIN_AXIS_LENGTH and signs in ({1}, {-1})

    def is_label_name(column: int) -> bool:
        below = [row[column] for row in rows_below if column < len(row)]
        return cells[column] not in below and len(set(below)) < len(below)

    texts = (
        i
        for i, cell in enumerate(cells)
        if cell.lower() not in MISSING_VALUES and not is_number(cell)
    )
    return (
        is_monotonic(cells)
        and any(map(is_label_name, texts))
        and not any(map(is_monotonic, rows_below[:3]))
    )


def _count_consistent_rows(head: list[Row]) -> int:
    """Count the rows that have the most frequent cell count."""
    return max(Counter(len(cells) for _, cells in head if len(cells) > 1).values(), default=0)
