"""`report`: loading the predictions and samples that the page shows, and writing it."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from evocnn.errors import InputError, format_option
from evocnn.files import write_output_files
from evocnn.orchestration.inputs.loading import load_dataset
from evocnn.orchestration.inputs.sources import Data, resolve_recorded_source, resolve_source
from evocnn.orchestration.progress import log_message
from evocnn.report.classification import build_classification_report
from evocnn.report.images import encode_samples
from evocnn.report.page import SIGNATURE, render_page
from evocnn.storage.arrays import read_test_predictions
from evocnn.storage.results import Results
from evocnn.storage.run_directory import RunDirectory
from evocnn.storage.run_state import RunState


def render_report(
    directory: RunDirectory,
    state: RunState,
    results: Results,
    data: Data | None,
    *,
    show_samples: bool,
    quiet: bool,
) -> str:
    if not results.best or not state.info:
        raise InputError(f"{directory.path} has no evaluated candidate yet. Let it run for longer.")
    stored = read_test_predictions(directory, results.classes) if state.best_model else None
    classification = build_classification_report(stored, results.classes) if stored else None
    run_name, images = directory.path.resolve().name, list[str]()
    if classification and classification.top_losses and show_samples:
        try:
            names = [error.sample_name for error in classification.top_losses]
            x = _load_test_samples(directory, state, data, names, quiet=quiet)
            images = encode_samples(x, state.info.layout.kind)
        except InputError as error:
            if data is not None:
                raise
            log_message(f"The report omits the misclassified samples' images. {error}", quiet=quiet)
    return render_page(run_name, state, results, classification, images, show_samples=show_samples)


def write_report(file: Path, html: str, inputs: Iterable[str | Path], *, force: bool) -> None:
    """A previous report is overwritten even without `force`, and `inputs` never are."""
    if not force and file.is_file():
        with file.open("rb") as existing:
            force = existing.read(len(SIGNATURE)) == SIGNATURE.encode()
    write_output_files({file: html.encode()}, force=force, inputs=inputs)


def _load_test_samples(
    directory: RunDirectory, state: RunState, data: Data | None, names: list[str], *, quiet: bool
) -> np.ndarray:
    source = (
        resolve_recorded_source(state.source, directory) if data is None else resolve_source(data)
    )
    dataset = load_dataset(directory, state, source, quiet=quiet)
    indices = {dataset.samples.get_name(index): index for index in dataset.indices["test"].tolist()}
    if missing := [name for name in names if name not in indices]:
        raise InputError(
            f"The test split has no sample {missing[0]}. "
            f"Specify the original dataset with {format_option('data')}."
        )
    return dataset.samples.take(np.array([indices[name] for name in names]))
