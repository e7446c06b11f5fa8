"""A reading is one interpretation of a dataset's files, directory levels and table columns.

Each source proposes readings, and each reading lists what it leaves unexplained. One that explains
everything that could change the labels, splits or groups is used. Otherwise the user selects one.
"""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from evocnn.errors import InputError, format_option

MAX_PRINTED_READINGS, MAX_PRINTED_NAMES = 8, 4


@dataclass(kw_only=True, eq=False)
class Reading:
    description: str
    """Where the labels come from, as in `the directory names`."""
    data: Path
    options: Mapping[str, str] = field(default_factory=dict)
    """`data` and `options` select this reading explicitly."""
    files: list[str]
    """POSIX paths relative to the root directory, or absolute paths."""
    labels: list[str]
    """An empty string leaves the file out."""
    splits: list[int]
    folds: list[str] = field(default_factory=list)
    """Empty unless cross-validation folds are predefined."""
    columns: dict[str, list[str]] = field(default_factory=dict)
    """Table columns that may hold group IDs."""
    group_column: str | None = None
    are_names: bool = False
    """Whether the labels are parts of paths, as opposed to cells."""
    is_case_sensitive: bool = False
    exclusions: dict[str, str] = field(default_factory=dict)
    """Why a file is left out, if the reason is not that it has no label."""
    notes: list[str] = field(default_factory=list)
    unexplained: list[str] = field(default_factory=list)

    @cached_property
    def rows(self) -> dict[str, int]:
        return {file: row for row, file in enumerate(self.files)}

    def count_classes(self) -> Counter[str]:
        return Counter(filter(None, self.labels))

    def add_file(self, file: str, split: int) -> int:
        """Append an unlabeled file, and return its row."""
        self.rows[file] = len(self.files)
        self.files.append(file)
        self.splits.append(split)
        for cells in (self.labels, *self.columns.values(), *([self.folds] if self.folds else [])):
            cells.append("")
        return self.rows[file]


class AmbiguousDataError(InputError):
    readings: Sequence[Reading] = ()


def select_reading(readings: Sequence[Reading], source: Path, hint: str = "") -> Reading:
    """Return the complete reading, or raise an error that lists the candidates.

    A reading that contradicts another lists that as unexplained, so complete readings agree.
    """
    if complete := [reading for reading in readings if not reading.unexplained]:
        return max(complete, key=lambda reading: len(reading.labels) - reading.labels.count(""))
    lines = [f"Cannot decide how to read {source}. {hint}{' ' * bool(hint)}The candidates are:"]
    for number, reading in enumerate(readings[:MAX_PRINTED_READINGS], 1):
        counts = reading.count_classes()
        lines.append(
            f"  {number}. Labels from {reading.description}: {counts.total():,} samples in "
            f"{len(counts):,} classes ({format_names(sorted(counts))})"
        )
        lines += [f"     But {cause}" for cause in dict.fromkeys(reading.unexplained)]
        lines.append(f"     Select it with: {format_arguments(reading.data, reading.options)}")
    error = AmbiguousDataError("\n".join(lines))
    error.readings = readings
    raise error


def format_names(names: Sequence[str]) -> str:
    return ", ".join(names[:MAX_PRINTED_NAMES]) + ", ..." * (len(names) > MAX_PRINTED_NAMES)


def format_arguments(data: Path, options: Mapping[str, str]) -> str:
    """Return the arguments as a shell command or a Python call takes them."""
    if format_option("data").endswith("="):
        return ", ".join([repr(str(data)), *(format_option(*item) for item in options.items())])
    flags = (format_option(name, shlex.quote(value)) for name, value in options.items())
    return " ".join([shlex.quote(str(data)), *flags])
