"""Labeled fields and tables that wrap to the terminal's width and escape control characters."""

import sys
from collections.abc import Collection, Iterable, Sequence

from rich.cells import cell_len

from evocnn.units import escape_control_characters, wrap_hanging_indent

LABEL_WIDTH = 13


def print_field(label: str, text: str, *, wrap: bool = True) -> None:
    print(_format_line(label.ljust(LABEL_WIDTH), escape_line(text), wrap=wrap))


def print_table(
    header: Sequence[str],
    rows: Iterable[Sequence[str]],
    *,
    left_aligned: Collection[int] | None = None,
    wrap: bool = True,
) -> None:
    """`left_aligned` has column indices, by default the last one. Only that column wraps."""
    lines, last = [list(map(escape_line, cells)) for cells in (header, *rows)], len(header) - 1
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    left_aligned = (last,) if left_aligned is None else left_aligned

    def pad_cell(cell: str, column: int) -> str:
        padding = " " * (widths[column] - cell_len(cell))
        return cell + padding if column in left_aligned else padding + cell

    for line in lines:
        *cells, last_cell = map(pad_cell, line, range(len(line)))
        prefix = "".join(f"{cell}  " for cell in cells)
        print(_format_line(prefix, last_cell.rstrip(), wrap=wrap and last in left_aligned).rstrip())


def escape_line(text: str) -> str:
    return escape_control_characters(text).replace("\n", "\\n")


def _format_line(prefix: str, text: str, *, wrap: bool) -> str:
    return wrap_hanging_indent(prefix, text) if wrap and sys.stdout.isatty() else prefix + text
