"""Loading a run's data, in the splits that it was given at its first start."""

import numpy as np

from evocnn.data.labels import encode_labels
from evocnn.data.sources.reader import read_samples
from evocnn.data.splitting.sample_hashes import compute_sample_hashes, find_known_samples
from evocnn.data.splitting.split_dataset import SplitDataset, split_dataset
from evocnn.errors import InputError, format_option
from evocnn.orchestration.inputs.sources import STORED_ARRAYS_FILE, Source
from evocnn.orchestration.progress import report_progress
from evocnn.storage.arrays import read_splits, write_splits
from evocnn.storage.run_directory import RunDirectory
from evocnn.storage.run_state import RunState


def load_dataset(
    directory: RunDirectory,
    state: RunState,
    source: Source,
    *,
    quiet: bool,
    pretrained_hashes: np.ndarray | None = None,
) -> SplitDataset:
    """`pretrained_hashes` identify the samples that the pretrained weights were trained on."""
    options, info = state.options, state.info
    with report_progress(quiet=quiet) as progress:
        layout, fingerprint = (info.layout, info.fingerprint) if info else (None, None)
        samples = read_samples(
            source.content, options.reading, layout, progress, fingerprint=fingerprint
        )
    if info:
        if not (splits := read_splits(directory, state, samples)):
            raise InputError(
                "The data differs from what this run was started with, so its scores would not be "
                f"comparable. Specify the original with {format_option('data')}, or start a new "
                "search. If the data is unchanged, use the evocnn version that started the run."
            )
        return SplitDataset(samples, info, encode_labels(samples.labels)[1], *splits)
    hashes = compute_sample_hashes(samples)
    pretrained_hashes = np.empty(0, np.uint64) if pretrained_hashes is None else pretrained_hashes
    is_pretrained = find_known_samples(samples, hashes, pretrained_hashes)
    path = None if source.name == STORED_ARRAYS_FILE else source.path
    dataset = split_dataset(samples, options.reading, options.split_seed, path, is_pretrained)
    trained_hashes = np.concatenate([pretrained_hashes, hashes[dataset.indices["train"]].ravel()])
    write_splits(directory, dataset, trained_hashes)
    return dataset
