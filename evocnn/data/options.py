"""The options that control how a dataset is read and split."""

import re
from collections.abc import Mapping
from functools import partial
from math import prod
from pathlib import Path
from typing import Annotated, Any

from msgspec import Struct

from evocnn.data.limits import MAX_INPUT_PIXELS
from evocnn.errors import InputError, format_option
from evocnn.option_schema import (
    DATA_COMMANDS,
    Option,
    create_struct,
    declare_int_option,
    format_value,
)

MAX_FOLD_COUNT = 100

_declare_option = partial(Option, commands=DATA_COMMANDS)
_declare_int_option = partial(declare_int_option, commands=DATA_COMMANDS)


def _declare_choice(help: str, *choices: str) -> Option:
    def parse_name(value: object) -> str:
        if (name := str(value).lower().removesuffix("s")) not in choices:
            raise InputError(f"Expected {' or '.join(choices)}.")
        return name

    return _declare_option("|".join(choices), help, parse_name)


def _declare_column(content: str) -> Option:
    return _declare_option("NAME|N", f"Name or number of the CSV column with the {content}.", str)


def _parse_numbers(value: object) -> list[float]:
    """Return the numbers in `64x48`, `70/15/15` or a sequence; none if it contains other text."""
    tokens = re.findall(r"[^\sx*/,:%()\[\]]+", str(value).lower())
    is_numeric = all(re.fullmatch(r"\d*\.?\d+", token) for token in tokens)
    return list(map(float, tokens)) if is_numeric else []


def _parse_size(value: object) -> tuple[int, ...]:
    size = _parse_numbers(value)
    is_valid = len(size) in (1, 2) and all(length >= 1 and length.is_integer() for length in size)
    if not is_valid or prod(size) > MAX_INPUT_PIXELS:
        raise InputError(
            "Expected one length like 64, or a height and a width like 48x64, of up to "
            f"{MAX_INPUT_PIXELS:,} pixels."
        )
    return tuple(map(int, size))


def _parse_split_fractions(value: object) -> tuple[float, ...]:
    sizes = _parse_numbers(value)
    total = sum(sizes)
    if len(sizes) != 3 or not all(sizes) or min(abs(total - 1), abs(total / 100 - 1)) > 0.011:
        raise InputError(
            "Expected positive training, validation and test fractions that sum to 100 or 1, "
            "like 70/15/15."
        )
    return tuple(round(size / total, 6) for size in sizes)


def _validate_pattern(pattern: str) -> str:
    try:
        return re.compile(pattern).pattern
    except re.error as error:
        raise InputError(f"Invalid regular expression: {error}.") from None


def _parse_root(value: str | Path) -> str:
    """Store an absolute path, so that a run resumes from any working directory."""
    return str(Path(value).expanduser().absolute())


def _parse_column_list(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


class DataOptions(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A field that is None is inferred from the data."""

    kind: Annotated[
        str | None, _declare_choice("Sample type of an array or CSV file.", "image", "signal")
    ] = None
    channels: Annotated[
        str | None, _declare_choice("Position of an array's channel axis.", "first", "last")
    ] = None
    size: Annotated[
        tuple[int, ...] | None,
        _declare_option(
            "N|HxW",
            "Input size to which samples are resized.  [default: inferred from the data]",
            _parse_size,
            formatter=partial(format_value, separator="x"),
        ),
    ] = None
    path_column: Annotated[str | None, _declare_column("file paths")] = None
    label_column: Annotated[str | None, _declare_column("labels")] = None
    label_pattern: Annotated[
        str | None,
        _declare_option(
            "REGEX",
            "Extracts the label from a file name, or from the path if it contains a /, like "
            "'^([a-z]+)_'.",
            _validate_pattern,
        ),
    ] = None
    root: Annotated[
        str | None,
        _declare_option("DIRECTORY", "Directory at which a manifest's paths start.", _parse_root),
    ] = None
    value_columns: Annotated[
        str | None,
        _declare_option(
            "FIRST:LAST,...",
            "Names or numbers of a numeric table's input columns, or ranges of them.  "
            "[default: inferred]",
            _parse_column_list,
        ),
    ] = None
    split_column: Annotated[str | None, _declare_column("split names")] = None
    group_column: Annotated[
        str | None,
        _declare_column("group IDs, such as patients, or none. A group stays in one split"),
    ] = None
    group_pattern: Annotated[
        str | None,
        _declare_option(
            "REGEX", "Extracts the group ID from a file name, like '_([a-z]+)_'.", _validate_pattern
        ),
    ] = None
    split: Annotated[
        tuple[float, ...] | None,
        _declare_option(
            "70/15/15",
            "Training, validation and test fractions.",
            _parse_split_fractions,
            formatter=partial(format_value, separator="/"),
        ),
    ] = None
    resplit: Annotated[
        bool, _declare_option("", "Merge predefined splits and split again.", bool, cli_type=bool)
    ] = False
    folds: Annotated[
        int | None, _declare_int_option("Number of cross-validation folds.", 2, MAX_FOLD_COUNT)
    ] = None
    fold: Annotated[
        int | None, _declare_int_option("Fold to hold out, counted from 1.", 0, MAX_FOLD_COUNT)
    ] = None

    def is_column_disabled(self, role: str) -> bool:
        """Whether the column option for `role` is `none`, which disables its detection."""
        return (getattr(self, f"{role}_column") or "").lower() == "none"


def create_data_options(values: Mapping[str, Any]) -> DataOptions:
    options = create_struct(DataOptions, values)
    if options.label_column and options.label_pattern:
        raise InputError(
            f"Specify either {format_option('label_column')} or {format_option('label_pattern')}."
        )
    fold_count, fold = options.folds, options.fold
    if (fold_count is None) != (fold is None) or (fold or 0) > (fold_count or 0):
        raise InputError(
            f"Specify {format_option('folds')} together with {format_option('fold')}, "
            "which must be from 1 to the number of folds."
        )
    return options
