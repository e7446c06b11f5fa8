"""`export`: selecting the candidates, then verifying and writing each one's files."""

import io
import shlex
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from evocnn.api.model import Model, load_best_model
from evocnn.errors import InputError, format_option, import_optional_dependency
from evocnn.export import model_spec, verification
from evocnn.export.flax_module import generate_flax_source
from evocnn.export.inputs import generate_synthetic_inputs
from evocnn.export.model_spec import MODULE_FILE, ONNX_FILE, SPEC_FILE, WEIGHTS_FILE, ModelSpec
from evocnn.files import check_no_overwrite, has_content, write_output_files
from evocnn.option_schema import parse_choices, validate_int
from evocnn.orchestration.inputs.sources import Data, resolve_source
from evocnn.orchestration.progress import log_message
from evocnn.storage.command import format_command
from evocnn.storage.option_parsers import PathLike
from evocnn.storage.run_directory import RunDirectory
from evocnn.storage.run_state import Candidate, RunState
from evocnn.storage.weight_files import encode_weights
from evocnn.units import Duration, parse_duration

FORMATS = ("flax", "onnx")
VERIFICATION_SAMPLE_COUNT = 8
MAX_EXPORT_COUNT = 100


@dataclass(frozen=True)
class ExportResult:
    candidate_id: int
    directory: Path
    file_names: tuple[str, ...]
    spec: ModelSpec
    max_difference: float
    """The largest absolute difference from the run's probabilities, over all formats."""
    latency_seconds: float | None
    """The time for one sample in onnxruntime, on this machine's CPU."""


def export_models(
    run: PathLike,
    out: PathLike,
    candidate_id: int | None,
    top: int | None,
    format: str,
    time: Duration | None,
    data: Data | None,
    *,
    force: bool,
    quiet: bool,
) -> list[ExportResult]:
    directory = RunDirectory(Path(run).expanduser())
    state, out = directory.read_state(), Path(out).expanduser()
    if with_onnx := "onnx" in parse_choices(format, FORMATS, "format"):
        for module in ("onnx", "onnxruntime"):
            import_optional_dependency(module, "onnx", "To export ONNX")
    seconds = None if time is None else parse_duration(time)
    source = None if data is None else resolve_source(data)
    selected = _select_candidates(directory, state, candidate_id, top)
    paths = {c.id: out if top is None else out / f"candidate-{c.id}" for c in selected}
    # The ID of an ensemble's first member selects that single network, which is then retrained.
    uses_best = state.best_model and (candidate_id is None or not state.best_model.other_members)
    if to_retrain := [c for c in selected if not uses_best or c is not state.get_best()]:
        from evocnn.api.retraining import is_retrained, retrain_candidate

        for path in (paths[c.id] for c in to_retrain if not is_retrained(directory, c)):
            unknown_files = dict.fromkeys([path / MODULE_FILE, path / WEIGHTS_FILE])
            if not force:  # Fail before any training.
                check_no_overwrite(unknown_files)
            if not with_onnx:
                _check_no_stale_onnx(path, unknown_files)
    elif seconds:
        raise InputError(
            f"The best model is trained already, so {format_option('time')} does not apply. "
            "Train it further with `evocnn resume`."
        )
    models = {}
    for candidate in selected:  # All training comes first, since verification allocates a GPU.
        if candidate not in to_retrain:
            models[candidate.id] = load_best_model(directory, state)
            _log_chance_warning(candidate, state)
            continue
        child = retrain_candidate(directory, state, candidate, seconds, source, quiet=quiet)
        child_state = child.read_state()
        arguments = [directory.path.resolve().name, "--candidate", str(candidate.id)]
        arguments += ["--time", f"{child_state.budgets[-1].deadline:g}s"] if seconds else []
        command = f"{format_command(state)}\nevocnn export {shlex.join(arguments)}"
        models[candidate.id] = load_best_model(child, child_state, command)
        _log_chance_warning(candidate, child_state)
    exports = [
        _build_export(model, model_id, paths[model_id], with_onnx=with_onnx)
        for model_id, model in models.items()
    ]
    files = {file: content for _, files in exports for file, content in files.items()}
    if not force:
        check_no_overwrite(files)
    for result, result_files in () if with_onnx else exports:
        _check_no_stale_onnx(result.directory, result_files)
    inputs = [*directory.list_files(), directory.path / (source.name if source else state.source)]
    write_output_files(files, force=force, inputs=inputs)
    return [result for result, _ in exports]


def _log_chance_warning(candidate: Candidate, state: RunState) -> None:
    if description := state.describe_chance_test():
        log_message(f"Candidate {candidate.id}: {description}", quiet=False)


def _select_candidates(
    directory: RunDirectory, state: RunState, candidate_id: int | None, top: int | None
) -> list[Candidate]:
    candidate_option, top_option = format_option("candidate"), format_option("top")
    if candidate_id is not None and top is not None:
        raise InputError(f"Specify either {candidate_option} or {top_option}, not both.")
    if candidate_id is not None:
        candidate = state.get_candidate(validate_int(candidate_id, candidate_option, 0, 2**63))
        if failure := state.get_failure(candidate):
            raise InputError(f"Candidate {candidate_id} failed: {failure.reason}. Choose another.")
        return [candidate]
    best = state.get_best()
    if not best or (top is None and not state.best_model):
        load_best_model(directory, state)  # Raises the error that there is no model yet.
    assert best
    ranked = {c.id: c for c in (best, *reversed(state.get_pareto_front()), *state.get_ranking())}
    count = 1 if top is None else validate_int(top, top_option, 1, MAX_EXPORT_COUNT)
    return list(ranked.values())[:count]


def _build_export(
    model: Model, candidate_id: int, directory: Path, *, with_onnx: bool
) -> tuple[ExportResult, dict[Path, bytes]]:
    """Return the verified files, without writing them."""
    spec, latency = model.spec, None
    expected = model.predict(x := generate_synthetic_inputs(spec.info, VERIFICATION_SAMPLE_COUNT))
    files = {
        MODULE_FILE: generate_flax_source(spec).encode(),
        WEIGHTS_FILE: encode_weights(model.weights),
        SPEC_FILE: model_spec.encode_spec(spec),
        model_spec.EXAMPLE_INPUT_FILE: _encode_npy(x[:1]),
        model_spec.EXAMPLE_OUTPUT_FILE: _encode_npy(expected[:1]),
    }
    with tempfile.TemporaryDirectory() as temp_directory:
        for name in (MODULE_FILE, WEIGHTS_FILE):
            Path(temp_directory, name).write_bytes(files[name])
        difference = verification.check_module(Path(temp_directory), spec, x, expected)
    if with_onnx:
        from evocnn.export.onnx_graph import build_onnx_model

        files[ONNX_FILE] = build_onnx_model(spec, model.weights)
        onnx_difference, latency = verification.check_onnx(files[ONNX_FILE], spec.info, x, expected)
        difference = max(difference, onnx_difference)
    result = ExportResult(candidate_id, directory, tuple(files), spec, difference, latency)
    return result, {directory / name: content for name, content in files.items()}


def _check_no_stale_onnx(directory: Path, files: Mapping[Path, bytes | None]) -> None:
    """An ONNX file that is not exported again may remain only if the model stays the same."""
    model_files = directory / WEIGHTS_FILE, directory / SPEC_FILE
    is_same_model = all(has_content(file, files.get(file)) for file in model_files)
    if (onnx_file := directory / ONNX_FILE).exists() and not is_same_model:
        raise InputError(
            f"{onnx_file} would remain from another model. Overwrite it too with "
            f"{format_option('format', 'onnx')} and {format_option('force', True)}, move it, or "
            f"specify another {format_option('out')}."
        )


def _encode_npy(array: np.ndarray) -> bytes:
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()
