"""Selecting the IDs that mark related samples, and combining them into groups.

Too coarse a grouping costs little, whereas a leak invalidates the scores. So every repeating ID is
used, unless it behaves like an attribute: one with few values, or one that merges most groups.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from evocnn.data.info import TRAIN
from evocnn.data.labels import normalize_text
from evocnn.data.splitting.graph import SampleSets
from evocnn.errors import format_option

MIN_GROUPS_PER_CLASS, MAX_GROUP_FRACTION = 3, 1 / 3
"""Within these limits, a grouping can be split."""

MIN_ID_COUNT = 8
"""Fewer distinct values suggest an attribute, such as sex or site."""

MIN_PURITY_GAIN = 0.8
"""From 0 if a value's samples share a label as often as any two do, to 1 if they always do."""

_MISSING_IDS = {"", "nan", "n/a", "#n/a", "na", "null", "none", "unknown", "?", "-", "-1"}


class Evidence(IntEnum):
    """The reason to regard values as group IDs, strongest first."""

    DECLARED = 0
    """An option selects them, or they are named as patients or speakers."""
    ENTITY = 1
    """They are named as recordings or studies, or are directories within a class."""
    IDENTIFIER = 2
    """They are named as IDs, of anything."""
    CODE = 3
    """They look like IDs."""
    REPETITION = 4
    """They only repeat."""


class GroupCandidate(NamedTuple):
    description: str
    values: Sequence[str]
    """Each sample's ID, or an empty string."""
    evidence: Evidence
    is_per_split: bool = False
    """Whether the IDs restart in each predefined split."""
    may_name_classes: bool = True
    """Whether one ID per class is only another name of the class."""


class Grouping(NamedTuple):
    names: np.ndarray
    """One name for all samples of a group, and an empty string for a sample without one."""
    spellings: np.ndarray
    """Each sample's own ID, as its source spells it."""
    note: str


def infer_groups(
    candidates: Iterable[GroupCandidate], labels: np.ndarray, splits: np.ndarray
) -> Grouping | None:
    """Return the connected components of the samples that share an accepted candidate's ID."""
    y = np.unique(labels, return_inverse=True)[1]
    encoded = [(c, _encode_ids(c, splits)) for c in candidates]
    encoded.sort(key=lambda item: (item[0].evidence, -item[1].max()))
    components, accepted = np.arange(len(y)), list[GroupCandidate]()
    spellings = np.full(len(y), "", object)
    for candidate, ids in encoded:
        evidence = candidate.evidence
        if evidence != Evidence.DECLARED and not _is_group_id(ids, candidate, y, splits):
            continue
        # The splitter rejects too few certain groups, since ignoring them would leak.
        is_certain = evidence <= Evidence.ENTITY or (
            evidence == Evidence.IDENTIFIER and _get_purity_gain(ids, y) >= MIN_PURITY_GAIN
        )
        if not is_certain and _covers_training_split(ids, splits):
            ids = _encode_ids(candidate._replace(is_per_split=True), splits)
        merged = _merge_components(components, ids)
        if accepted and merged.max() == components.max():
            continue
        if (is_certain and not accepted) or _can_split(merged, components, y):
            components = merged
            accepted.append(candidate)
            is_unnamed = (spellings == "") & (ids >= 0)
            spellings[is_unnamed] = np.array(candidate.values, object)[is_unnamed]
    if not (spellings != "").any():
        return None
    note = f"The samples are grouped by {' and '.join(c.description for c in accepted)}"
    if accepted[-1].evidence != Evidence.DECLARED:
        note += f"; {format_option('group_column', 'none')} disables this"
    return Grouping(_name_components(components, spellings), spellings.astype(str), note)


def _encode_ids(candidate: GroupCandidate, splits: np.ndarray) -> np.ndarray:
    """Number the IDs regardless of letter case and whitespace, with -1 for a missing one."""
    missing = {""} if candidate.evidence == Evidence.DECLARED else _MISSING_IDS
    numbers: dict[str, int] = {}
    codes = {
        value: -1
        if (key := normalize_text(value)) in missing
        else numbers.setdefault(key, len(numbers))
        for value in dict.fromkeys(candidate.values)
    }
    ids = np.fromiter(map(codes.__getitem__, candidate.values), np.int64, len(splits))
    return np.where(ids >= 0, ids + len(numbers) * splits, -1) if candidate.is_per_split else ids


def _count_pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the sample count of each distinct pair of non-negative integers."""
    return np.unique(first * (int(second.max()) + 1) + second, return_counts=True)[1]


def _is_group_id(
    ids: np.ndarray, candidate: GroupCandidate, y: np.ndarray, splits: np.ndarray
) -> bool:
    evidence = candidate.evidence
    if not (has_id := ids >= 0).any():
        return False
    # A rare ID, like that of one pair of copies, neither encodes a class nor covers the data.
    is_common = 2 * has_id.sum() > np.isin(y, y[has_id]).sum()
    ids, y, splits = ids[has_id], y[has_id], splits[has_id]
    id_count = len(np.unique(ids))
    # Row numbers restart in each split's table, so only a named entity may repeat across splits.
    distinct_count = id_count if evidence == Evidence.ENTITY else len(_count_pairs(ids, splits))
    is_constant_in_class = len(_count_pairs(ids, y)) == len(np.unique(y))
    if distinct_count == len(ids) or (
        is_common and is_constant_in_class and candidate.may_name_classes
    ):
        return False
    if evidence == Evidence.ENTITY:
        return True
    is_pure, has_many_values = _get_purity_gain(ids, y) >= MIN_PURITY_GAIN, id_count >= MIN_ID_COUNT
    if evidence == Evidence.REPETITION:
        return is_pure and has_many_values
    return is_pure or has_many_values


def _get_purity_gain(ids: np.ndarray, y: np.ndarray) -> float:
    """Return Cohen's kappa of the labels of two samples that share an ID."""
    ids, y = ids[ids >= 0], y[ids >= 0]
    sizes, pure_sizes = np.bincount(ids), _count_pairs(ids, y)
    agreement = (pure_sizes * (pure_sizes - 1)).sum() / max((sizes * (sizes - 1)).sum(), 1)
    chance = np.square(np.bincount(y) / len(y)).sum()
    return float((agreement - chance) / max(1 - chance, 1e-9))


def _covers_training_split(ids: np.ndarray, splits: np.ndarray) -> bool:
    """Whether the held-out splits share an ID with most training samples."""
    is_shared = np.isin(ids[splits == TRAIN], ids[(splits != TRAIN) & (ids >= 0)])
    return bool(2 * is_shared.sum() > len(is_shared))


def _merge_components(components: np.ndarray, ids: np.ndarray) -> np.ndarray:
    sets = SampleSets(components[ids >= 0], ids[ids >= 0])
    return sets.compute_components(components.max() + 1)[components]


def _can_split(merged: np.ndarray, previous: np.ndarray, y: np.ndarray) -> bool:
    """Whether `merged` is within the limits, or no further outside them than `previous`."""

    def count_groups_per_class(components: np.ndarray) -> np.ndarray:
        class_count = y.max() + 1
        return np.bincount(np.unique(components * class_count + y) % class_count)

    min_counts = np.minimum(count_groups_per_class(previous), MIN_GROUPS_PER_CLASS)
    max_size = max(MAX_GROUP_FRACTION * len(y), np.bincount(previous).max())
    has_enough_groups = (count_groups_per_class(merged) >= min_counts).all()
    return bool(has_enough_groups and np.bincount(merged).max() <= max_size)


def _name_components(components: np.ndarray, spellings: np.ndarray) -> np.ndarray:
    """Name each component by its first ID, with a number if another component has that name."""
    names: dict[int, str] = {}
    counts = Counter[str]()
    for component, spelling in zip(components.tolist(), spellings.tolist(), strict=True):
        if spelling and component not in names:
            counts[spelling] += 1
            names[component] = spelling + (f" #{counts[spelling]}" if counts[spelling] > 1 else "")
    return np.array([names.get(component, "") for component in components.tolist()])
