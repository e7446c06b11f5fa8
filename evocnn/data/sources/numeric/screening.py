"""Finding the columns of numbers that are not input values, from their contents alone.

Each rule needs evidence that a real feature would not show, however predictive it is. A rule that
matches most columns describes the data itself, such as a trend, and is void.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from math import isqrt

import numpy as np

from evocnn.data.layouts import MIN_FLATTENED_IMAGE_SIZE
from evocnn.data.sources.numeric.parsing import OUTER_COLUMN_COUNT

LABEL_ENCODING, TIMESTAMP, INDEX, ID = (
    "determined by the label",
    "a timestamp",
    "a row index or a time",
    "an ID or a code",
)
AMBIGUOUS = "an ID or a feature"
"""Integers that determine the label, with one range for each class."""

MIN_ROW_COUNT = 16
"""With fewer rows, real values are ordered or distinct by chance."""

MIN_RISING_FRACTION = 0.9
"""A time that restarts in each recording still rises in this fraction of consecutive rows."""

MAX_SCALE_RATIO = 10
"""The steps of a series and the pixels of an image have magnitudes within this factor."""

MAX_CODE_MODE_FRACTION = 0.9
"""A column with a more frequent value may be the zero padding of a series."""

MAX_LABEL_CODES = 3
"""The columns that may encode the label, in addition to one-hot columns."""

MAX_IGNORED_EXPLAINED_VARIANCE = 0.5
"""A column beside a series that predicts the label better is either a leak or a needed input."""

PROBE_COLUMN_COUNT = 40
MAX_FULLY_SCREENED_WIDTH = 200
"""In a wider table, the inner columns are tested only for encoding the label."""

_TIMESTAMP_RANGES = (
    (19_700_101, 21_000_101),  # YYYYMMDD
    (1.9e13, 2.1e13),  # YYYYMMDDhhmmss
    *((6e8 * 1000**power, 4e9 * 1000**power) for power in range(4)),  # Unix time, in s to ns
)


@dataclass(frozen=True)
class Column:
    values: np.ndarray
    y: np.ndarray | None = None
    """Each row's class index, if the labels are known."""

    @cached_property
    def _unique_values(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return np.unique(self.values, return_inverse=True, return_counts=True)

    @property
    def distinct_count(self) -> int:
        return len(self._unique_values[0])

    @property
    def mode_fraction(self) -> float:
        return float(self._unique_values[2].max() / len(self.values))

    @cached_property
    def is_integer(self) -> bool:
        return bool((self.values == self.values.round()).all())

    def is_categorical(self) -> bool:
        return self.is_integer and 1 < self.distinct_count <= len(self.values) / 2

    def is_distinct(self) -> bool:
        return len(self.values) >= MIN_ROW_COUNT and self.distinct_count == len(self.values)

    def is_timestamp(self) -> bool:
        low, high = self.values.min(), self.values.max()
        return any(start <= low and high <= end for start, end in _TIMESTAMP_RANGES)

    def is_index(self) -> bool:
        """Whether the values rise or fall from row to row, or would in even steps if sorted."""
        steps = np.diff(self.values)
        if len(self.values) < MIN_ROW_COUNT:
            return len(steps) > 1 and bool((steps == 1).all())
        if max((steps > 0).mean(), (steps < 0).mean()) >= MIN_RISING_FRACTION:
            return True
        gaps = np.diff(self._unique_values[0])
        is_even = len(gaps) > 0 and np.isclose(gaps, np.median(gaps), 1e-3, 0).mean() > 0.95
        return bool(is_even and self.is_distinct())

    def is_id(self) -> bool:
        """Whether each value fills one block of rows, or belongs to a class regardless of order."""
        row_count, count = len(self.values), self.distinct_count
        if row_count < MIN_ROW_COUNT or not 3 <= count <= row_count / 2 or self.mode_fraction > 0.5:
            return False
        if np.count_nonzero(np.diff(self.values)) < count:
            return True
        is_repeated = self.is_integer and (self._unique_values[2] == 1).mean() <= 0.25
        if not is_repeated or (classes := self._get_value_classes()) is None:
            return False
        # A feature that separates the classes has one interval of values for each.
        return bool(np.count_nonzero(np.diff(classes)) > 2 * len(set(classes)))

    def is_class_code(self) -> bool:
        """Whether repeating integers determine the label."""
        return self.is_categorical() and self._get_value_classes() is not None

    def _get_value_classes(self) -> np.ndarray | None:
        """Return the class of each distinct value in order, or None if one has several."""
        if self.y is None:
            return None
        (classes := np.empty(self.distinct_count, int))[self._unique_values[1]] = self.y
        return classes if (classes[self._unique_values[1]] == self.y).all() else None

    def compute_explained_variance(self) -> float:
        """Return the fraction of the variance that lies between the classes."""
        assert self.y is not None
        means = np.bincount(self.y, self.values) / np.bincount(self.y)
        return float(means[self.y].var() / (self.values.var() or 1))


RULES: dict[str, Callable[[Column], bool]] = {
    TIMESTAMP: Column.is_timestamp,
    INDEX: Column.is_index,
    ID: Column.is_id,
}


def is_unexplained_predictor(column: Column) -> bool:
    """Whether `column` predicts the label, and is no encoding of it, time, index or ID."""
    is_code = column.is_integer and (column.is_distinct() or column.is_class_code())
    if is_code or any(rule(column) for rule in RULES.values()):
        return False
    return MAX_IGNORED_EXPLAINED_VARIANCE < column.compute_explained_variance() < 1 - 1e-9


def is_image_size(value_count: int) -> bool:
    sizes = ((isqrt(value_count // channels), channels) for channels in (1, 3))
    return any(s * s * c == value_count and s >= MIN_FLATTENED_IMAGE_SIZE for s, c in sizes)


def find_label_encodings(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return a mask of the columns that vary between the classes, and within none."""
    references = x[np.unique(y, return_index=True)[1]]
    is_encoding = (references != references[0]).any(axis=0)
    for row_count in (100, len(x)):  # The first rows rule out almost every column.
        columns = np.flatnonzero(is_encoding)
        expected = references[:, columns][y[:row_count]]
        is_encoding[columns] = (x[:row_count, columns] == expected).all(axis=0)
    return is_encoding


def find_metadata(x: np.ndarray, y: np.ndarray | None, *, is_unnamed: bool) -> dict[int, str]:
    """Return what each column of `x` is that is not a value. `y` holds the class indices.

    `is_unnamed` means that no header vouches for the columns, so their type is evidence too.
    """
    width, is_complete = x.shape[1], ~np.isnan(x).any(axis=0)
    if not (complete := np.flatnonzero(is_complete).tolist()):
        return {}
    probes = [Column(x[:, i], y) for i in complete[:: len(complete) // PROBE_COLUMN_COUNT + 1]]
    probes = [probe for probe in probes if probe.distinct_count > 1] or probes
    is_screened = (np.arange(width) < OUTER_COLUMN_COUNT) | (width <= MAX_FULLY_SCREENED_WIDTH)
    indices = np.flatnonzero((is_screened | is_screened[::-1]) & is_complete).tolist()
    columns = {index: Column(x[:, index], y) for index in indices}
    reasons = {} if y is None else dict.fromkeys(_select_label_encodings(x, y), LABEL_ENCODING)
    rules = {r: rule for r, rule in RULES.items() if 2 * sum(map(rule, probes)) <= len(probes)}
    for index, column in columns.items():
        if reason := next((reason for reason, rule in rules.items() if rule(column)), None):
            reasons.setdefault(index, reason)

    probes = [p for p in probes if not any(rule(p) for rule in rules.values())] or probes
    may_be_image = all(probe.values.min() >= 0 for probe in probes)
    inner = _find_inner_indices(reasons, width)
    if may_be_image and is_image_size(width - len(reasons) + len(inner)):
        return {index: reason for index, reason in sorted(reasons.items()) if index not in inner}
    remaining = {index: column for index, column in columns.items() if index not in reasons}
    if 2 * len(continuous := [probe for probe in probes if not probe.is_integer]) > len(probes):
        reasons |= _find_integer_codes(remaining, is_unnamed and _have_one_scale(continuous))
    elif is_unnamed and _have_one_scale(probes):
        is_outlier = _create_outlier_test(probes)
        for ordered in (range(width), range(width - 1, -1, -1)):  # From both ends inward.
            for index in (index for index in ordered if index not in reasons):
                is_image = may_be_image and is_image_size(width - len(reasons))
                if is_image or index not in remaining or not is_outlier(remaining[index]):
                    break
                reasons[index] = ID
    return dict(sorted(reasons.items()))


def _find_inner_indices(indices: Collection[int], width: int) -> set[int]:
    """Return those of `indices` that lie between two others of `range(width)`."""
    others = [index for index in range(width) if index not in indices]
    return {index for index in indices if others and others[0] < index < others[-1]}


def _select_label_encodings(x: np.ndarray, y: np.ndarray) -> set[int]:
    """Keep the values of noise-free data, of which many are constant within each class."""
    indices = set(np.flatnonzero(find_label_encodings(x, y)).tolist())
    max_count = y.max() + 1 + MAX_LABEL_CODES
    if len(indices) > max(max_count, x.shape[1] / 2) or len(indices) == x.shape[1]:
        return set()
    inner = _find_inner_indices(indices, x.shape[1])
    return indices - inner if len(inner) > max_count else indices


def _have_one_scale(columns: list[Column]) -> bool:
    magnitudes = [np.abs(column.values).mean() for column in columns]
    low, high = np.percentile(magnitudes, (5, 95))
    return bool(high <= MAX_SCALE_RATIO * low)


def _find_integer_codes(columns: dict[int, Column], is_series: bool) -> dict[int, str]:
    """Among fractions, integers are no steps of a series, but may be a feature such as a count."""
    reasons = {}
    for index, column in columns.items():
        if column.is_integer and is_series and column.mode_fraction <= MAX_CODE_MODE_FRACTION:
            reasons[index] = ID
        elif column.is_class_code():
            is_consecutive = np.ptp(column.values) < column.distinct_count
            reasons[index] = ID if is_consecutive else AMBIGUOUS
    return reasons


def _create_outlier_test(probes: list[Column]) -> Callable[[Column], bool]:
    """Return a test for a column with far fewer or far larger integers than those of `probes`."""
    max_value = max(255, 2 * np.percentile([np.abs(probe.values).max() for probe in probes], 80))
    distinct_count = np.median([probe.distinct_count for probe in probes])

    def is_outlier(column: Column) -> bool:
        # A border pixel has few values too, but mostly the same one.
        has_few_values = 4 * column.distinct_count <= distinct_count and column.mode_fraction < 0.6
        return column.is_integer and bool(has_few_values or np.median(column.values) > max_value)

    return is_outlier
