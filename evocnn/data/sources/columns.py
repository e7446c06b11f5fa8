"""Recognizing what a table's columns hold, from their names and cells."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby

import numpy as np

from evocnn.data.groups import Evidence, GroupCandidate
from evocnn.data.info import TEST
from evocnn.data.options import DataOptions
from evocnn.data.sources.names import SPLIT_WORDS, SUBJECT_WORDS, tokenize_name
from evocnn.errors import InputError

Columns = Mapping[str, Sequence[str]]
"""The cells of all rows, by column name."""

MISSING_VALUES = {"", "nan", "n/a", "#n/a", "null", "?"}
UNLABELED_WORDS = {"unlabeled", "unlabelled", "unsorted", "unannotated", "nolabel", "nolabels"}

ENTITY_WORDS = SUBJECT_WORDS | {
    *("case", "lesion", "group", "study", "series", "session", "recording", "record", "video"),
    *("track", "slide", "user", "exam", "visit", "scan", "trial", "clip", "sequence", "specimen"),
    *("subj", "actor", "donor", "writer", "individual", "encounter"),
}
"""The things of which a dataset can hold several related samples."""

_ID_WORDS = {"id", "ids", "uid", "uuid", "guid", "no", "nr", "num", "number", "idx", "key", "code"}
_ORIGIN_WORDS = {"site", "hospital", "center", "centre", "location", "country", "region", "date"}
_ORIGIN_WORDS |= {"annotator", "rater", "device", "scanner", "camera"}
"""Such an attribute is an ID if it predicts the label, as with the cameras of a wildlife survey."""

_ATTRIBUTE_WORDS = _ORIGIN_WORDS | {
    *("sex", "gender", "male", "female", "age", "localization", "view", "modality", "type"),
    *("width", "height", "size", "duration", "length", "start", "end", "x", "y", "frame", "slice"),
    *("class", "label", "category", "target", "time", "timestamp", "at", "rate", "license"),
    *("weight", "color", "note", "notes", "description", "score", "count", "year"),
    *("diagnosis", "dx", "species", "breed"),
}
"""A column with such a word in its name describes a sample, and does not identify its origin."""

MAX_INVALID_FLAG_FRACTION = 0.05
"""A one-hot column with fewer other values has errors, and is no column of another kind."""

_FLAGS = dict.fromkeys(("1", "true", "yes", "y", "t"), True)
_FLAGS |= dict.fromkeys(("0", "false", "no", "n", "f"), False)
_ZERO_DECIMALS = re.compile(r"([.,]0*)?(e[-+]?0+)?$")
_INTEGER = re.compile(r"-?\d{1,18}(\.0)?")
_FRACTION = re.compile(r"[-+]?\d*[.,]\d*[1-9]\d*(e[-+]?\d+)?")


def find_missing_labels(cells: Iterable[str]) -> set[str]:
    """Return those of a column's `cells` that mean that a sample has no label.

    `NA` does so only among numbers, as R writes it, and -1 only beside the classes 0 to 2 or more.
    """
    distinct, words = set(cells), MISSING_VALUES | UNLABELED_WORDS
    missing = {cell for cell in distinct if cell.lower() in words}
    numbers = {cell.removesuffix(".0") for cell in distinct - missing - {"NA"}}
    if all(_INTEGER.fullmatch(number) or _FRACTION.fullmatch(number) for number in numbers):
        missing.add("NA")
    if {"0", "1", "2"} <= numbers and all(map(str.isdecimal, numbers - {"-1"})):
        missing |= {"-1", "-1.0"}
    return missing


def parse_flag(cell: str) -> bool | None:
    return _FLAGS.get(_ZERO_DECIMALS.sub("", cell.lower()))


def parse_flag_name(name: str) -> int | None:
    """Return the split that a boolean column such as `is_valid` or `train_test_split` selects."""
    if "holdout" in "".join(words := tokenize_name(name)).replace("heldout", "holdout"):
        return TEST
    splits = [SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS]
    return splits[0] if splits and {"is", "in", "split", "set"} & set(words) else None


def parse_folds(cells: Sequence[str]) -> np.ndarray | None:
    """Number the folds from 1, with 0 for an empty or negative cell. Return None for one fold."""
    keys = {cell: cell.casefold().removesuffix(".0") for cell in set(cells)}
    names = {key for key in keys.values() if key not in MISSING_VALUES and key[0] != "-"}
    numbers = {name: n for n, name in enumerate(sorted(names, key=lambda s: (len(s), s)), 1)}
    return np.array([numbers.get(keys[cell], 0) for cell in cells]) if len(names) > 1 else None


def find_binary_columns(columns: Columns) -> dict[str, np.ndarray]:
    """Return the boolean values of the columns that hold nothing else. An empty cell is false."""
    binary = {}
    for name, cells in columns.items():
        flags = {cell: parse_flag(cell) if cell else False for cell in set(cells)}
        if None not in flags.values() and any(flags):
            binary[name] = np.array([flags[cell] for cell in cells])
    return binary


def find_one_hot_columns(columns: Columns) -> list[str]:
    """Return the binary columns if no row is true in two of them, and most are true in one."""
    invalid: dict[str, Counter[str]] = {}
    for name, cells in columns.items():
        counts = Counter({c: n for c, n in Counter(cells).items() if c and parse_flag(c) is None})
        if counts.total() <= max(MAX_INVALID_FLAG_FRACTION * len(cells), len(cells) > 9):
            invalid[name] = counts
    cleaned = {name: ["" if c in invalid[name] else c for c in columns[name]] for name in invalid}
    if len(binary := find_binary_columns(cleaned)) < 2:
        return []
    classes = {name: flags for name, flags in binary.items() if not is_attribute_name(name)}
    if len(classes) > 2 and (np.sum(list(classes.values()), axis=0) == 1).all():
        binary = classes
    true_counts = np.sum(list(binary.values()), axis=0)
    if true_counts.max() > 1 or true_counts.mean() <= 0.5:
        return []
    for name in filter(invalid.get, binary):
        raise InputError(
            f"The one-hot column {name!r} has {min(invalid[name])!r} instead of 0 or 1. Fix it."
        )
    return list(binary)


def decode_one_hot(columns: Columns, names: Sequence[str]) -> list[str]:
    """Return the name of each row's true column, or an empty string if it has none."""
    flags = np.array(list(find_binary_columns({name: columns[name] for name in names}).values()))
    return np.where(flags.any(axis=0), np.array(names)[flags.argmax(axis=0)], "").tolist()


def is_attribute_name(name: str) -> bool:
    return not _ATTRIBUTE_WORDS.isdisjoint(tokenize_name(name))


def is_entity_name(name: str) -> bool:
    words = [word.removesuffix("id") or word for word in tokenize_name(name)]
    while words and words[-1] in (*_ID_WORDS, "name", "instance"):
        words.pop()
    return bool(words) and words[-1] in ENTITY_WORDS and not is_attribute_name(name)


def is_id_name(name: str) -> bool:
    """Whether a name such as `recording_id`, `fsID`, `session` or `src_file` denotes an ID."""
    words = tokenize_name(name) or [""]
    is_origin = words[0] in ("src", "source", "original", "orig", "parent") and len(words) > 1
    return words[-1] in _ID_WORDS or is_origin or is_entity_name(name)


def is_measurement(cells: Sequence[str]) -> bool:
    return any(map(_FRACTION.fullmatch, set(cells[:1000])))


def find_id_columns(
    columns: Columns, selected: str | None, options: DataOptions
) -> Iterator[GroupCandidate]:
    """Yield the columns that may identify related samples. `selected` has the group role."""
    if options.is_column_disabled("group"):
        return
    if selected is not None:
        yield GroupCandidate(f"column {selected!r}", columns[selected], Evidence.DECLARED)
    for name, cells in () if options.group_column else columns.items():
        attributes = _ATTRIBUTE_WORDS.intersection(tokenize_name(name))
        if name == selected or attributes - _ORIGIN_WORDS:
            continue
        if attributes:
            evidence = Evidence.REPETITION
        elif is_entity_name(name):
            evidence = Evidence.ENTITY
        elif is_id_name(name):
            evidence = Evidence.IDENTIFIER
        elif is_measurement(cells):
            continue
        else:
            # An integer may be a measurement, but one that identifies rows keeps them together.
            run_count = sum(1 for _ in groupby(cells))
            is_integer = all(map(_INTEGER.fullmatch, set(cells[:1000]) - MISSING_VALUES))
            is_code = not is_integer or run_count == len(set(cells))
            evidence = Evidence.CODE if is_code else Evidence.REPETITION
        yield GroupCandidate(f"column {name!r}", cells, evidence)
