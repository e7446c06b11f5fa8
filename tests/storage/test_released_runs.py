"""Runs on the digits that released versions wrote. Never regenerate or edit `released_runs/`.

`format-3c` holds an ensemble, and failed and promoted candidates. An interrupted run is a prefix of
its journal, with the checkpoints that it later deleted, which are in `deleted_checkpoints/`.
`export/` is its export, and `show_output/` is what its release printed for `show --json`.
"""

import json
import math
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from sklearn.datasets import load_digits
from stored_files import RELEASED_DIRECTORY, assert_subset, read_events
from typer.testing import CliRunner

import evocnn
from evocnn.cli.commands import app
from evocnn.workers.machine import Machine
from experiments.simulation import SimulatedHost

SMALL_SPACE = Path(__file__).parents[1] / "small_space.toml"
SINGLE_MODEL_RUNS = ["format-1", "format-2", "format-3a", "format-3b"]
ENSEMBLE_RUN = RELEASED_DIRECTORY / "format-3c"
EXPORT_DIRECTORY = RELEASED_DIRECTORY / "export"

JOURNAL_LINE_COUNTS = {
    "startup": 2,
    "search": 16,
    "successive_halving": 46,
    "first_member": 54,
    "second_member": 67,
    "final_evaluation": 73,
}
"""Of `ENSEMBLE_RUN`, when it is interrupted in each phase."""

CONTINUED_CHECKPOINTS = {
    "successive_halving": ["19-rung-0", "4-rung-1"],
    "first_member": ["4-final-0-0-47616", "18-rung-0"],
    "second_member": ["18-final-0-1-47616", "4-final-0-0-94848"],
    "final_evaluation": ["4-final-0-0-94848", "18-final-0-1-94848"],
}


def reject_some_networks(metrics, parameters, macs):
    """The fitness function of `ENSEMBLE_RUN`, whose journal stores this name."""
    return math.nan if 5100 < parameters < 6500 else metrics["accuracy"] - parameters / 1e5


def copy_run(name, parent_directory):
    """`name` is a released run, or a phase in which to interrupt `ENSEMBLE_RUN`."""
    directory = parent_directory / "run"
    if name not in JOURNAL_LINE_COUNTS:
        return shutil.copytree(RELEASED_DIRECTORY / name, directory)
    lines = (ENSEMBLE_RUN / "journal.jsonl").read_text().splitlines(keepends=True)
    journal = "".join(lines[: JOURNAL_LINE_COUNTS[name]])
    directory.mkdir()
    partial_line = lines[JOURNAL_LINE_COUNTS[name]][:20]
    (directory / "journal.jsonl").write_text(journal + partial_line)
    if name != "startup":
        shutil.copy(ENSEMBLE_RUN / "splits.npz", directory)
        (directory / "weights").mkdir()
    for file in *ENSEMBLE_RUN.glob("weights/*"), *RELEASED_DIRECTORY.glob("deleted_checkpoints/*"):
        if file.name in journal:
            shutil.copy(file, directory / "weights")
    return directory


def read_show_output(name):
    return json.loads((RELEASED_DIRECTORY / "show_output" / f"{name}.json").read_bytes())


def run_show_command(directory, *options):
    arguments = ["show", str(directory), "--json", *options]
    return json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)


def has_weights(job, expected):
    weights = job.weights or {}
    return weights.keys() == expected.keys() and all(
        np.array_equal(weights[key], expected[key]) for key in expected
    )


@pytest.fixture
def host():
    machine = Machine("simulated", (0, 1), 2, 10**12)
    host = SimulatedHost(machine, compile_seconds=0, relative_throughput=1000)
    with host.replace_local_workers():
        yield host


@pytest.mark.parametrize("name", [*SINGLE_MODEL_RUNS, ENSEMBLE_RUN.name, *JOURNAL_LINE_COUNTS])
def test_show_output_contains_the_released_output(name, tmp_path):
    expected, actual = read_show_output(name), run_show_command(copy_run(name, tmp_path))
    del expected["front"]  # The released Pareto front compared scores of different rungs.
    assert_subset(expected, actual)


def test_history_output_contains_the_released_output():
    assert_subset(read_show_output("history"), run_show_command(ENSEMBLE_RUN, "--history"))


@pytest.mark.slow
@pytest.mark.parametrize("phase", JOURNAL_LINE_COUNTS)
def test_interrupted_run_resumes_from_its_stored_checkpoints(phase, host, tmp_path):
    directory, line_count = copy_run(phase, tmp_path), JOURNAL_LINE_COUNTS[phase]
    checkpoints = {
        name: load_file(directory / "weights" / f"candidate-{name}.safetensors")
        for name in CONTINUED_CHECKPOINTS.get(phase, ())
    }
    run = evocnn.resume(directory, fitness=reject_some_networks, quiet=True)
    assert (run.state, len(run.candidates), len(run.best.members)) == ("finished", 20, 2)
    for name, weights in checkpoints.items():
        assert any(has_weights(job, weights) for job in host.jobs), name

    events, released_events = read_events(directory), read_events(ENSEMBLE_RUN)
    assert events[:line_count] == released_events[:line_count]
    evaluations = [(row.id, row.rung) for row in run.history]
    assert len(evaluations) == len(set(evaluations))
    if phase in ("startup", "search"):  # The next proposal depends only on stored results.
        index = sum(event["event"] == "proposed" for event in events[:line_count])
        expected, actual = (read_events(d, "proposed")[index] for d in (ENSEMBLE_RUN, directory))
        assert_subset(expected | {"clock": actual["clock"]}, actual)


@pytest.mark.slow
def test_interrupted_ensemble_trains_to_the_released_result(tmp_path):
    directory = copy_run("second_member", tmp_path)
    run = evocnn.resume(directory, fitness=reject_some_networks, quiet=True)
    expected = read_show_output(ENSEMBLE_RUN.name)["best"]
    assert [member.id for member in run.best.members] == [m["id"] for m in expected["members"]]
    # Floating-point results differ between CPU models.
    assert run.best.score == pytest.approx(expected["score"], abs=0.01)
    assert run.best.test["accuracy"] == pytest.approx(expected["test"]["accuracy"], abs=0.02)
    progress = [event["progress"] for event in read_events(directory, "advanced")]
    assert progress == [event["progress"] for event in read_events(ENSEMBLE_RUN, "advanced")]


@pytest.mark.slow
@pytest.mark.parametrize("name", [*SINGLE_MODEL_RUNS, ENSEMBLE_RUN.name])
def test_finished_run_resumes_with_another_candidate(name, host, tmp_path):
    directory, before = copy_run(name, tmp_path), read_show_output(name)
    fitness = reject_some_networks if name == ENSEMBLE_RUN.name else None
    run = evocnn.resume(directory, candidates=1, fitness=fitness, quiet=True)
    assert (run.state, len(run.candidates)) == ("finished", len(before["candidates"]) + 1)
    assert fitness or run.best.score >= before["best"]["score"]
    stored = list(map(load_file, (RELEASED_DIRECTORY / name).glob("weights/*")))
    assert any(has_weights(job, weights) for job in host.jobs for weights in stored)


@pytest.mark.parametrize("name", SINGLE_MODEL_RUNS)
def test_repeating_the_search_command_leaves_a_finished_run_unchanged(name, tmp_path):
    directory = copy_run(name, tmp_path)
    # Formats 1 and 2 do not distinguish the default search space from the user's.
    for space in [SMALL_SPACE, None] if name < "format-3" else [SMALL_SPACE]:
        evocnn.search("digits", seed=1, space=space, out=directory, resume=True)
    assert read_events(directory) == read_events(RELEASED_DIRECTORY / name)


@pytest.mark.slow
@pytest.mark.parametrize("name", SINGLE_MODEL_RUNS)
def test_released_run_exports_a_module_that_predicts(name, tmp_path):
    run, digits = evocnn.open(copy_run(name, tmp_path)), load_digits()
    run.export(tmp_path / "model")
    module = runpy.run_path(str(tmp_path / "model" / "model.py"))
    predicted_labels = module["predict"](module["load"](), digits.images).argmax(axis=1)
    assert (predicted_labels == digits.target).mean() >= run.best.test["accuracy"] - 0.002


@pytest.mark.slow
@pytest.mark.parametrize("directory", [EXPORT_DIRECTORY, ENSEMBLE_RUN], ids=lambda path: path.name)
def test_released_model_predicts_its_example_output(directory):
    probabilities = evocnn.load(directory).predict(np.load(EXPORT_DIRECTORY / "example_input.npy"))
    expected = np.load(EXPORT_DIRECTORY / "example_output.npy")
    np.testing.assert_allclose(probabilities, expected, atol=1e-5)
