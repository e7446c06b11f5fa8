"""Drawing the missing splits from the training samples, stratified by class, by whole groups."""

import numpy as np

from evocnn.data.info import SPLITS, TEST, TRAIN, VALIDATION, Split
from evocnn.data.labels import encode_labels
from evocnn.data.options import DataOptions
from evocnn.data.splitting.grouping import Grouping
from evocnn.errors import InputError, format_option

TEST_FRACTION, MAX_TEST_SAMPLES = 0.15, 10_000
VALIDATION_FRACTION, MAX_VALIDATION_SAMPLES = 0.1, 3_000
MAX_VALIDATION_FRACTION, TARGET_VALIDATION_SAMPLES = 0.2, 300
"""A small dataset holds out up to this fraction to reach the target sample count."""

UNASSIGNED, EXCLUDED = -1, -2
"""In place of a split: not yet drawn, and left out because it overlaps another split."""

SplitIndices = dict[Split, np.ndarray]


def list_missing_splits(splits: np.ndarray) -> list[int]:
    return [split for split in (TEST, VALIDATION) if not (splits == split).any()]


def find_missing_splits(splits: np.ndarray, options: DataOptions) -> tuple[np.ndarray, list[int]]:
    """Return the predefined `splits` after applying `resplit`, and the splits to be created."""
    splits = np.zeros_like(splits) if options.resplit else splits
    missing = list_missing_splits(splits)
    if not missing and (options.folds or options.split):
        raise InputError(
            "The data has predefined validation and test splits. "
            f"Add {format_option('resplit', True)} to merge all splits and split again."
        )
    return splits, missing


def check_class_counts(labels: np.ndarray, splits: np.ndarray, options: DataOptions) -> None:
    """Reject labels that cannot be split, before any time is spent on decoding the samples."""
    (classes, y), (splits, missing) = encode_labels(labels), find_missing_splits(splits, options)
    remedy = "Add samples, remove the class, or check that the labels are classes"
    _check_min_count(y[splits == TRAIN], classes, len(missing) + 1, "training samples", remedy)


def _check_min_count(
    y: np.ndarray, classes: tuple[str, ...], min_count: int, unit: str, remedy: str
) -> None:
    if (counts := np.bincount(y, minlength=len(classes))).min() < min_count:
        raise InputError(
            f"There are too few samples to split: class {classes[counts.argmin()]!r} has "
            f"{counts.min()} {unit}, and each class needs at least {min_count}. {remedy}."
        )


def assign_splits(
    predefined: np.ndarray,
    labels: np.ndarray,
    grouping: Grouping,
    options: DataOptions,
    previous_splits: np.ndarray | None,
    is_seen: np.ndarray,
) -> np.ndarray:
    """Draw the splits that `predefined` lacks, keeping `previous_splits` if each has every class.

    A group with a sample that pretrained weights have seen stays in the training split.
    """
    splits, missing, group_ids = (
        predefined.copy(),
        list_missing_splits(predefined),
        grouping.group_ids,
    )
    if not missing:
        return splits
    classes, y = encode_labels(labels)
    pool = np.flatnonzero((splits == TRAIN) & ~np.isin(group_ids, group_ids[is_seen]))
    unit, remedy = "distinct training samples", "Add samples that are not duplicates"
    if len(grouping.named_groups.members) or grouping.note:
        unit = f"training groups{' (near duplicates form one group)' * bool(grouping.note)}"
        remedy = (
            "Add groups, predefine the splits, or disable grouping with "
            f"{format_option('group_column', 'none')}"
        )
    if is_seen.any():
        unit = f"samples or groups that the run of {format_option('init_from')} did not train on"
        remedy = f"Add new samples, or omit {format_option('init_from')}"
    group_class_pairs = np.unique(group_ids[pool] * len(classes) + y[pool])
    _check_min_count(group_class_pairs % len(classes), classes, len(missing) + 1, unit, remedy)

    fractions, targets = get_fractions(len(pool), options, missing), [*missing, TRAIN]
    group_parts = np.full(group_ids.max() + 1, UNASSIGNED)
    if options.folds and options.fold is not None:
        folds = _stratify(group_ids[pool], y[pool], [1] * options.folds, group_parts.copy())
        is_held_out = folds == (options.fold - 1) % options.folds
        splits[pool[is_held_out]], pool = targets.pop(0), pool[~is_held_out]
    if previous_splits is not None:
        previous_groups = [np.unique(group_ids[pool[previous_splits[pool] == s]]) for s in targets]
        for part, groups in enumerate(previous_groups):
            group_parts[groups] = part
        # A group that now spans several previous splits is drawn again.
        split_counts = np.bincount(np.concatenate(previous_groups), minlength=len(group_parts))
        group_parts[split_counts > 1] = UNASSIGNED
    parts = _stratify(group_ids[pool], y[pool], [fractions[s] for s in targets], group_parts)
    splits[pool] = np.array(targets)[parts]

    class_counts = [len(np.unique(y[splits == split])) for split in (TRAIN, *missing)]
    if previous_splits is not None and min(class_counts) < len(classes):
        return assign_splits(predefined, labels, grouping, options, None, is_seen)
    if class_counts[0] < len(classes) or not min(class_counts):
        remedy = f"Reduce {format_option('folds', options.folds)}" if options.folds else remedy
        raise InputError(
            "The samples cannot be split so that the training split has every class, no split is "
            f"empty, and no group is divided. {remedy}."
        )
    return splits


def get_fractions(count: int, options: DataOptions, missing: list[int]) -> dict[int, float]:
    if options.split:
        return dict(enumerate(options.split))
    target_fraction = min(TARGET_VALIDATION_SAMPLES / count, MAX_VALIDATION_FRACTION)
    held_out = {
        TEST: min(TEST_FRACTION, MAX_TEST_SAMPLES / count),
        VALIDATION: min(max(VALIDATION_FRACTION, target_fraction), MAX_VALIDATION_SAMPLES / count),
    }
    return held_out | {TRAIN: 1 - sum(held_out[split] for split in missing)}


def _stratify(
    group_ids: np.ndarray, y: np.ndarray, fractions: list[float], group_parts: np.ndarray
) -> np.ndarray:
    """Return each sample's index into `fractions`, filling in the unassigned `group_parts`.

    The rarest class is assigned first, as in iterative stratification (Sechidis et al., 2011).
    """
    by_class = np.split(group_ids[np.argsort(y, kind="stable")], np.cumsum(np.bincount(y))[:-1])
    quotas = len(group_ids) * np.array(fractions) / sum(fractions)
    capacity = quotas - np.bincount(group_parts[group_ids] + 1, minlength=len(fractions) + 1)[1:]
    group_sizes = np.bincount(group_ids)
    for class_group_ids in sorted(by_class, key=len):
        groups, class_counts = np.unique(class_group_ids, return_counts=True)
        sizes = group_sizes[groups]
        for part, fraction in enumerate(fractions[:-1]):
            parts = group_parts[groups]
            unassigned = np.flatnonzero(parts == UNASSIGNED)
            assigned_count = class_counts[parts == part].sum()
            remaining_count = class_counts[(parts == UNASSIGNED) | (parts >= part)].sum()
            # A group with several classes must also fit the part's total capacity.
            is_pure = sizes[unassigned] == class_counts[unassigned]
            mixed = _take_prefix(unassigned[~is_pure], sizes, capacity[part])
            deficit = remaining_count * fraction / sum(fractions[part:]) - assigned_count
            selected = _take_prefix(np.union1d(unassigned[is_pure], mixed), class_counts, deficit)
            if not assigned_count and not len(selected):
                selected = unassigned[np.argsort(sizes[unassigned], kind="stable")[:1]]
            empty_part_count = len(fractions) - part - 1 - len(np.unique(parts[parts > part]))
            selected = selected[: max(len(unassigned) - empty_part_count, 0)]
            group_parts[groups[selected]] = part
            capacity[part] -= sizes[selected].sum()
        group_parts[groups[group_parts[groups] == UNASSIGNED]] = len(fractions) - 1
    return group_parts[group_ids]


def _take_prefix(indices: np.ndarray, sizes: np.ndarray, target_size: float) -> np.ndarray:
    """Return the leading `indices` whose `sizes` sum closest to `target_size`."""
    indices = indices[sizes[indices] < 2 * target_size]
    return indices[np.cumsum(sizes[indices]) - sizes[indices] / 2 < target_size]


def get_split_indices(splits: np.ndarray, y: np.ndarray, group_ids: np.ndarray) -> SplitIndices:
    indices = {name: np.flatnonzero(splits == split) for split, name in enumerate(SPLITS)}
    # Low-fidelity evaluation reads a prefix of the validation split, so every prefix is stratified.
    pool = indices["validation"][np.argsort(group_ids[indices["validation"]], kind="stable")]
    pool = np.random.default_rng(0).permutation(pool)
    quantiles = rank_within_class(y[pool]) / np.bincount(y[pool])[y[pool]]
    return indices | {"validation": pool[np.argsort(quantiles, kind="stable")]}


def rank_within_class(y: np.ndarray) -> np.ndarray:
    """Return for each label the number of equal labels before it."""
    order = np.argsort(y, kind="stable")
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(y)) - np.searchsorted(y[order], y[order])
    return ranks
