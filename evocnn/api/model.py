"""A trained model, loaded from a run or an export, and its predictions for new samples."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from msgspec.structs import replace

from evocnn.data.inference_inputs import (
    list_input_paths,
    make_unreadable_error,
    open_inference_inputs,
)
from evocnn.data.info import Skipped
from evocnn.errors import InputError, format_option
from evocnn.export.model_spec import (
    EXPORT_FILES,
    FORMAT,
    MODULE_FILE,
    SPEC_FILE,
    WEIGHTS_FILE,
    ModelSpec,
    decode_spec,
)
from evocnn.files import encode_csv, write_output_files
from evocnn.nn.weights import Weights
from evocnn.orchestration.progress import report_progress
from evocnn.storage.command import format_command
from evocnn.storage.results import build_class_info
from evocnn.storage.run_directory import RunDirectory, read_format_version
from evocnn.storage.run_state import RunState
from evocnn.storage.weight_files import read_weights

if TYPE_CHECKING:
    from evocnn.nn.inference import Predictor

Inputs = Any
"""A batch of raw samples, or one or more paths of files, directories, arrays or tables."""


@dataclass(frozen=True)
class PredictionResult:
    samples: list[str]
    """Each sample's name, which identifies a file, a line of a table or a row of an array."""
    labels: list[str]
    probabilities: np.ndarray
    classes: tuple[str, ...]
    skipped: list[Skipped]
    """The unreadable files in a directory or a manifest."""
    input_paths: Sequence[str | Path] = field(default=(), repr=False)
    """The paths that were specified, and the model's files."""

    def rows(self) -> Iterator[tuple[Any, ...]]:
        """Yield a header, then each sample's name, label, confidence and class probabilities."""
        yield "sample", "label", "probability", *(f"p({name})" for name in self.classes)
        class_indices = {name: index for index, name in enumerate(self.classes)}
        for sample, label, row in zip(self.samples, self.labels, self.probabilities, strict=True):
            probabilities = row.astype(float).round(6).tolist()
            yield sample, label, probabilities[class_indices[label]], *probabilities

    def save(self, out: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write the rows to the CSV file `out`. Even `force` overwrites no input."""
        inputs = [*self.input_paths, *self.samples, *(item.file for item in self.skipped)]
        files = {Path(out).expanduser(): encode_csv(self.rows())}
        write_output_files(files, force=force, inputs=inputs)


class Model:
    def __init__(self, spec: ModelSpec, weights: Weights, files: Sequence[Path] = ()) -> None:
        """`files` are those of its run or its export."""
        self.spec, self.weights, self.classes = spec, weights, spec.info.classes
        self._files = files

    def __repr__(self) -> str:
        return f"<Model: {self.spec.info.layout}, in {len(self.classes)} classes>"

    def predict(self, inputs: Inputs) -> np.ndarray:
        """Return calibrated probabilities, in the order of `classes`."""
        return self._predict_strictly(inputs).probabilities

    def classify(self, inputs: Inputs) -> list[str]:
        """Return each sample's class name, by the decision rule that the run was tested with."""
        return self._predict_strictly(inputs).labels

    def answers(self, inputs: Inputs, *, quiet: bool = False) -> PredictionResult:
        """Return sample names, labels and probabilities. Skip a directory's unreadable files."""
        sources = open_inference_inputs(inputs, info := self.spec.info)
        sample_count = sum(len(source.names) for source in sources)
        names, skipped = list[str](), list[Skipped]()
        outputs = [np.empty((0, len(self.classes)), np.float32)]
        with report_progress(quiet=quiet, phase="predicting", unit="samples") as update_progress:
            for source in sources:
                for batch in source.iterate_batches(info):
                    outputs.append(self._predictor.predict_probabilities(batch.x))
                    names += batch.names
                    skipped += batch.skipped
                    update_progress(len(names) + len(skipped), sample_count)
        if skipped and not names:
            raise make_unreadable_error(skipped[0])
        labels = self.spec.predict_labels(probabilities := np.concatenate(outputs))
        paths = [*list_input_paths(inputs), *self._files]
        return PredictionResult(names, labels, probabilities, self.classes, skipped, paths)

    def _predict_strictly(self, inputs: Inputs) -> PredictionResult:
        """Raise for an unreadable file, since skipping it would misalign outputs and inputs."""
        if (result := self.answers(inputs, quiet=True)).skipped:
            raise make_unreadable_error(result.skipped[0])
        return result

    @cached_property
    def _predictor(self) -> "Predictor":
        from evocnn.nn.inference import Predictor

        spec = self.spec
        members = spec.split_member_weights(self.weights)
        return Predictor(members, spec.info, spec.output_activation, flip_tta=spec.flip_tta)


def load(path: str | os.PathLike[str]) -> Model:
    """Load a run's best model, or an export by its directory or any file. No code is executed."""
    path = Path(path).expanduser()
    directory = path.parent if path.is_file() else path
    spec_file, weights_file = directory / SPEC_FILE, directory / WEIGHTS_FILE
    is_export_file = path.is_file() and spec_file.exists()
    if (run_directory := RunDirectory(directory)).has_journal() and not is_export_file:
        return load_best_model(run_directory, run_directory.read_state())
    if not spec_file.is_file():
        has_module = (directory / MODULE_FILE).exists()
        remedy = "Export its run again" if has_module else "Specify a run or an export"
        raise InputError(f"{directory} contains neither a run nor a {SPEC_FILE}. {remedy}.")
    try:
        if read_format_version(text := spec_file.read_bytes()) > FORMAT:
            raise InputError(f"{directory} was exported by a newer evocnn. Upgrade to use it.")
        spec = decode_spec(text)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InputError(f"{spec_file} is corrupt ({error}). Export the run again.") from None
    weights = read_weights(weights_file, "Export the run again")
    if {name: value.shape for name, value in weights.items()} != dict(spec.iterate_weight_shapes()):
        raise InputError(f"{weights_file} belongs to another model. Export the run again.")
    return Model(spec, weights, [directory / name for name in EXPORT_FILES])


def load_best_model(directory: RunDirectory, state: RunState, command: str | None = None) -> Model:
    """Load a run's best model, with the calibration folded into the last layer of each member."""
    if (model := state.best_model) is None or state.info is None:
        is_running = directory.get_status(state) == "running"
        raise InputError(
            f"{directory.path} has no fully trained model yet. "
            f"{'Wait for it' if is_running else 'Finish it with `evocnn resume`'}, "
            f"or retrain a candidate by exporting it with {format_option('candidate')}."
        )
    spec = ModelSpec(
        tuple(state.candidates[member.candidate].architecture for member in model.members),
        replace(state.info, skipped=()),  # An export must not disclose the user's file names.
        model.augmentation.mirror,
        model.calibration.class_weights,
        model.test or {},
        command or format_command(state),
        class_info=build_class_info(state),
    )
    member_weights = [directory.load_weights(member.weights) for member in model.members]
    for architecture, weights in zip(spec.members, member_weights, strict=True):
        *_, last = architecture.get_graph()
        weights[f"{last.name}.kernel"] *= model.calibration.inverse_temperature
        weights[f"{last.name}.bias"] *= model.calibration.inverse_temperature
        weights[f"{last.name}.bias"] += model.calibration.logit_bias
    return Model(spec, spec.merge_member_weights(member_weights), directory.list_files())
