"""The arrays that formats 1 to 3 did not store."""

import csv
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from evocnn.data.info import SPLITS, Split
from evocnn.data.labels import encode_labels
from evocnn.data.samples import Samples
from evocnn.data.splitting.assignment import SplitIndices, rank_within_class
from evocnn.data.splitting.grouping import compute_group_ids
from evocnn.errors import InputError
from evocnn.files import escape_csv_formula
from evocnn.storage.run_state import RunState
from evocnn.tasks.base import Predictions


def recover_splits(state: RunState, samples: Samples) -> tuple[SplitIndices, np.ndarray] | None:
    """Repeat the splitting of format 1, which must never change. Return indices and group IDs.

    Return None for another format, or if `samples` do not give the run's fingerprint.
    """
    if state.started.format != 1 or not state.info:
        return None
    (classes, y), seed = encode_labels(samples.labels), state.options.split_seed
    published = {name: np.flatnonzero(samples.splits == n) for n, name in enumerate(SPLITS)}
    indices = {name: members for name, members in published.items() if len(members)}
    size, counts = len(indices["train"]), np.bincount(y[indices["train"]], minlength=len(classes))
    target_sizes: dict[Split, float] = {
        "test": min(0.15 * size, 10_000),
        "validation": min(max(0.1 * size, min(300, 0.2 * size)), 3_000),
    }
    rng = np.random.default_rng(seed)
    for split in [split for split in target_sizes if split not in indices]:
        target_counts = np.maximum(np.round(counts * target_sizes[split] / size), 1)
        shuffled = rng.permutation(indices["train"])
        is_held_out = rank_within_class(y[shuffled]) < target_counts[y[shuffled]]
        indices[split], indices["train"] = shuffled[is_held_out], np.sort(shuffled[~is_held_out])
    shuffled = rng.permutation(indices["validation"])
    quantiles = (rank_within_class(y[shuffled]) + 0.5) / np.bincount(y[shuffled])[y[shuffled]]
    indices["validation"] = shuffled[np.argsort(quantiles, kind="stable")]

    digest = hashlib.sha256(repr(classes).encode())
    for split in SPLITS:
        digest.update(samples.take(indices[split]).tobytes())
        digest.update(y[indices[split]].astype("<i8").data)
    if digest.hexdigest() != state.info.fingerprint:
        return None
    return indices, compute_group_ids(samples, seed)


def recover_trained_hashes(
    path: Path, state: RunState, compute_hashes: Callable[[], np.ndarray]
) -> np.ndarray | None:
    """Recompute the training samples' hashes for formats 1 and 2. Return None for later ones."""
    if state.started.format >= 3:
        return None
    try:
        return compute_hashes()
    except InputError:
        raise InputError(
            f"{path} does not list the samples that it was trained on, and its data at "
            f"{state.source} is missing or has changed. Restore the data, or search it again."
        ) from None


def recover_test_predictions(
    csv_file: Path, state: RunState, classes: Sequence[str]
) -> tuple[list[str], Predictions] | None:
    """Parse the sample names and test predictions, which formats 2 and 3 stored only as CSV."""
    if state.started.format >= 4 or not csv_file.is_file():
        return None
    class_indices = {escape_csv_formula(name): index for index, name in enumerate(classes)}
    try:
        with csv_file.open(newline="", encoding="utf-8") as file:
            _, *rows = csv.reader(file)
        names, labels, _, predicted_labels, *probabilities = zip(*rows, strict=True)
        predictions = Predictions(
            np.array([class_indices[name] for name in labels]),
            np.array([class_indices[name] for name in predicted_labels]),
            np.array(probabilities, float).reshape(len(classes), len(names)).T,
        )
    except (ValueError, LookupError, csv.Error):
        raise InputError(
            f"{csv_file} was changed since the run wrote it. Restore it, or move it elsewhere."
        ) from None
    unescaped = [name[1:] if escape_csv_formula(name[1:]) == name else name for name in names]
    return unescaped, predictions
