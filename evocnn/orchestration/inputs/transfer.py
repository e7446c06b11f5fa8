"""Loading an earlier run's best model, whose lower layers a new run starts from."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from evocnn.architecture import Architecture
from evocnn.data.splitting.sample_hashes import compute_sample_hashes
from evocnn.errors import InputError
from evocnn.nn.weights import Weights
from evocnn.orchestration.inputs.loading import load_dataset
from evocnn.orchestration.inputs.sources import resolve_recorded_source
from evocnn.storage.arrays import read_trained_hashes
from evocnn.storage.run_directory import RunDirectory


class PretrainedModel(NamedTuple):
    architecture: Architecture
    weights: Weights
    trained_hashes: np.ndarray
    """Of all samples that the weights were trained on, including those of its own pretraining."""


def load_pretrained_model(path: str, *, quiet: bool) -> PretrainedModel:
    state = (directory := RunDirectory(Path(path))).read_state()
    if not state.best_model:
        raise InputError(f"{path} has no fully trained model yet. Finish it with `evocnn resume`.")

    def compute_hashes() -> np.ndarray:
        source = resolve_recorded_source(state.source, directory)
        dataset = load_dataset(directory, state, source, quiet=quiet)
        return compute_sample_hashes(dataset.samples)[dataset.indices["train"]].ravel()

    result, hashes = state.best_model.result, read_trained_hashes(directory, state, compute_hashes)
    architecture = state.candidates[result.candidate].architecture
    return PretrainedModel(architecture, directory.load_weights(result.weights), hashes)
