"""Applying the splits and folds that the data defines, and making them disjoint."""

from typing import NamedTuple

import numpy as np

from evocnn.data.info import SPLITS, TEST, TRAIN, VALIDATION
from evocnn.data.options import DataOptions
from evocnn.data.samples import Samples
from evocnn.data.splitting.assignment import EXCLUDED, find_missing_splits, get_fractions
from evocnn.data.splitting.grouping import Grouping
from evocnn.data.splitting.near_duplicates.patterns import is_pattern
from evocnn.errors import InputError, format_option

MAX_EXCLUDED_FRACTION, MAX_DISTINCT_FRACTION = 0.5, 0.9


class PredefinedSplits(NamedTuple):
    splits: np.ndarray
    """`TRAIN` also marks the samples from which missing splits are drawn."""
    notes: tuple[str, ...] = ()


def apply_folds(samples: Samples, options: DataOptions, seed: int) -> PredefinedSplits:
    """Fill the missing splits with whole predefined folds, if there are any."""
    splits, missing = find_missing_splits(samples.splits, options)
    if samples.folds is None or options.resplit or not missing:
        return PredefinedSplits(splits)
    folds = np.where(splits == TRAIN, samples.folds, 0)
    numbers = np.unique(folds[folds > 0])
    resplit = f"ignore the folds with {format_option('resplit', True)}"
    if options.folds and options.fold is not None:
        if options.folds != len(numbers):
            raise InputError(
                f"The data defines {len(numbers)} folds, not {options.folds}. "
                f"Specify {format_option('folds', len(numbers))}, or {resplit}."
            )
        # With two folds, the validation split is drawn from the training fold.
        numbers, counts = np.roll(numbers, 1 - options.fold), [1, int(len(numbers) > 2)]
    else:
        fractions = get_fractions(int((splits == TRAIN).sum()), options, missing)
        counts = [max(round(fractions[split] * len(numbers)), 1) for split in missing]
        if sum(counts) >= len(numbers):  # The validation split is drawn from a training fold.
            counts = [min(counts[0], len(numbers) - 1), 0]
        numbers = np.random.default_rng(seed).permutation(numbers)
    splits, notes = splits.copy(), []
    for split, selected in zip(missing, np.split(numbers, np.cumsum(counts)), strict=False):
        if len(selected):
            splits[np.isin(folds, selected)] = split
            names = f"fold{'s' * (len(selected) > 1)} {', '.join(map(str, sorted(selected)))}"
            notes.append(f"The {SPLITS[split]} split is predefined {names} of {len(numbers)}")
    return PredefinedSplits(splits, tuple(notes))


def move_pretrained_samples(
    splits: np.ndarray, is_seen: np.ndarray, y: np.ndarray, classes: tuple[str, ...]
) -> PredefinedSplits:
    """Move the samples that pretrained weights have seen to the training split."""
    moved, notes = np.where(is_seen, TRAIN, splits), []
    for split in (VALIDATION, TEST):
        lost_classes = np.setdiff1d(y[splits == split], y[moved == split])
        if (moved == split).any() and len(lost_classes):
            raise InputError(
                f"The run of {format_option('init_from')} trained on every sample of class "
                f"{classes[lost_classes[0]]!r} in your {SPLITS[split]} split. Add new samples to "
                f"that split, or specify {format_option('resplit', True)}."
            )
        if count := (is_seen & (splits == split)).sum():
            notes.append(f"This moves {count:,} samples out of your {SPLITS[split]} split")
    return PredefinedSplits(moved, tuple(notes))


def exclude_overlaps(
    given: np.ndarray,
    samples: Samples,
    grouping: Grouping,
    y: np.ndarray,
    classes: tuple[str, ...],
) -> PredefinedSplits:
    """Exclude the samples that overlap a split that is held out from theirs."""
    splits, notes = given.copy(), []
    for split, held_out in ((VALIDATION, [TEST]), (TRAIN, [VALIDATION, TEST])):
        held_out = [other for other in held_out if (splits == other).any()]
        if not held_out or not (splits == split).any():
            continue
        is_excluded = (splits == split) & grouping.find_overlapping(np.isin(splits, held_out))
        if not (count := int(is_excluded.sum())):
            continue
        is_most = count > MAX_EXCLUDED_FRACTION * (splits == split).sum()
        overlap = (
            f"{count:,} of the {(splits == split).sum():,} {SPLITS[split]} samples overlap the "
            f"{' or '.join(SPLITS[other] for other in held_out)} split"
        )
        lost_classes = np.setdiff1d(y[is_excluded], y[(splits == TRAIN) & ~is_excluded])
        if split == TRAIN and (is_most or len(lost_classes)):
            hashes = samples.content_hashes
            is_exact = np.isin(hashes[is_excluded], hashes[np.isin(splits, held_out)]).all()
            if is_exact and _repeats_by_chance(samples, np.flatnonzero(given == TRAIN)):
                note = f"{overlap}, and are kept, since the data has only a few distinct samples"
                return PredefinedSplits(given, (note,))
            remainder = "too few" if is_most else f"no sample of class {classes[lost_classes[0]]!r}"
            cause, remedy = "they are duplicates", ""
            if not is_exact:
                cause = "they share a group with it, or are duplicates or near duplicates"
                remedy = (
                    f", or {format_option('group_column', 'none')} to ignore all but duplicates"
                )
            raise InputError(
                f"{overlap}: {cause}. Leaving them out would leave {remainder} for training. "
                f"Specify {format_option('resplit', True)} to create disjoint splits{remedy}."
            )
        splits[is_excluded] = EXCLUDED
        notes.append(
            f"{overlap}, such as {samples.get_name(int(is_excluded.argmax()))}, and are left out"
        )
        if split == VALIDATION and is_most:
            splits[splits == VALIDATION] = TRAIN
            notes.append("Too few validation samples remain, so a new validation split is drawn")
    return PredefinedSplits(splits, tuple(notes))


def _repeats_by_chance(samples: Samples, indices: np.ndarray) -> bool:
    """Whether `indices` are a pattern at so few positions that independent samples coincide."""
    first_rows = np.unique(samples.content_hashes[indices], return_index=True)[1]
    return len(first_rows) < MAX_DISTINCT_FRACTION * len(indices) and is_pattern(
        samples, indices[first_rows]
    )
