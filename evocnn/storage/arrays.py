"""A run's stored arrays: its splits, and its best model's test predictions."""

import io
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy

from evocnn.data.description import compute_fingerprint
from evocnn.data.info import SPLITS
from evocnn.data.samples import Samples
from evocnn.data.splitting.assignment import SplitIndices
from evocnn.data.splitting.split_dataset import SplitDataset
from evocnn.errors import InputError
from evocnn.files import compute_checksum, open_atomic
from evocnn.storage.migrations import arrays as migrations
from evocnn.storage.run_directory import RunDirectory
from evocnn.storage.run_state import RunState
from evocnn.tasks.base import Predictions


class StoredPredictions(NamedTuple):
    sample_names: list[str]
    predictions: Predictions


def write_splits(directory: RunDirectory, splits: SplitDataset, trained_hashes: np.ndarray) -> None:
    """`trained_hashes` identify all samples that the run's weights will have been trained on."""
    arrays: dict[Any, Any] = {"units": splits.group_ids, "trained": trained_hashes} | splits.indices
    arrays["constraints"] = np.array(_hash_constraints(splits.samples))
    with open_atomic(directory.splits) as file:
        np.savez(file, **arrays)


def read_splits(
    directory: RunDirectory, state: RunState, samples: Samples
) -> tuple[SplitIndices, np.ndarray] | None:
    """Return the indices and group IDs, or None if `samples` differ from the run's."""
    assert state.info
    if compute_fingerprint(samples) != state.info.fingerprint:
        return migrations.recover_splits(state, samples)
    arrays = _read_arrays(directory.splits, "units", *SPLITS)
    if "constraints" in arrays:
        stored_splits, stored_groups = arrays["constraints"].tolist()
        splits, groups = _hash_constraints(samples)
        # `resume` and `report` accept arrays without their groups.
        if splits != stored_splits or (samples.groups is not None and groups != stored_groups):
            return None
    return {split: arrays[split] for split in SPLITS}, arrays["units"]


def _hash_constraints(samples: Samples) -> tuple[str, str]:
    """Hash the predefined splits and the groups, which the fingerprint does not cover.

    A group counts as the index of its first sample, so renaming it changes nothing.
    """
    first_indices = np.arange(len(samples.labels))
    if samples.groups is not None:
        _, first, inverse = np.unique(samples.groups, return_index=True, return_inverse=True)
        first_indices = np.where(samples.groups == "", first_indices, first[inverse])
    splits, groups = (values.astype("<i8").tobytes() for values in (samples.splits, first_indices))
    return compute_checksum([splits]), compute_checksum([groups])


def read_trained_hashes(
    directory: RunDirectory, state: RunState, compute_hashes: Callable[[], np.ndarray]
) -> np.ndarray:
    """`compute_hashes` derives them from the run's data, which a migration may need."""
    hashes = migrations.recover_trained_hashes(directory.path, state, compute_hashes)
    return _read_arrays(directory.splits, "trained")["trained"] if hashes is None else hashes


def write_test_predictions(directory: RunDirectory, stored: StoredPredictions) -> None:
    """Call this before recording the event that makes their model the best one."""
    labels, predicted_labels, probabilities = stored.predictions
    with open_atomic(directory.predictions) as file:
        np.savez_compressed(
            file,
            samples=np.array(stored.sample_names, np.str_),
            labels=labels,
            predicted_labels=predicted_labels,
            probabilities=probabilities.astype(np.float32),
            model_count=len(directory.read_state().tested_models) + 1,
        )


def read_test_predictions(
    directory: RunDirectory, classes: Sequence[str]
) -> StoredPredictions | None:
    """Return None if the best model's are absent, as when a kill has left those of a later one."""
    state = directory.read_state()
    if not directory.predictions.is_file():
        recovered = migrations.recover_test_predictions(directory.predictions_csv, state, classes)
        return recovered and StoredPredictions(*recovered)
    keys = "samples", "labels", "predicted_labels", "probabilities"
    arrays = _read_arrays(directory.predictions, *keys, "model_count")
    if arrays["model_count"] != len(state.tested_models):
        return None
    names, *predictions = (arrays[key] for key in keys)
    return StoredPredictions(names.tolist(), Predictions(*predictions))


def _read_arrays(path: Path, *required_keys: str) -> dict[str, np.ndarray]:
    """Read each member to its end, which `np.load` may not, so that its CRC-32 is verified."""
    try:
        with ZipFile(path) as archive:
            names = {*archive.namelist(), *(f"{key}.npy" for key in required_keys)}
            return {
                name.removesuffix(".npy"): npy.read_array(io.BytesIO(archive.read(name)))
                for name in names
            }
    except (OSError, ValueError, EOFError, KeyError, RuntimeError, BadZipFile, zlib.error):
        raise InputError(
            f"{path} is missing or corrupt. Restore it, or start a new search."
        ) from None
