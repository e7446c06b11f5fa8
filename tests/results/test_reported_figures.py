"""The names and values of the figures in `show` and in the report."""

import json
import re
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

import evocnn
from evocnn.cli.commands import app
from evocnn.report.operators import compute_operator_stats
from evocnn.storage.results import describe_augmentation
from evocnn.storage.run_directory import RunDirectory

RELEASED_DIRECTORY = Path(__file__).parents[1] / "released_runs"
BINARY_METRICS = {"sensitivity": 0.25, "specificity": 0.75, "average_precision": 0.5}


def show_run(directory, *options):
    return (
        CliRunner().invoke(app, ["show", str(directory), *options], catch_exceptions=False).stdout
    )


def create_binary_run(
    directory, classes, positive_index, source="data", chance_test="passed", **info
):
    """Rewrite a released run's journal as that of a binary task."""
    lines = (RELEASED_DIRECTORY / "format-3b" / "journal.jsonl").read_text().splitlines()
    events = list(map(json.loads, lines))
    events[0]["source"] = source
    events[2]["data"] |= {"classes": classes, **info}
    events[2]["goal"] = {"positive": positive_index}
    events[-1]["chance_test"] = chance_test
    events[-1]["test"] |= BINARY_METRICS
    events[-1]["intervals"] |= {name: [x - 0.1, x + 0.1] for name, x in BINARY_METRICS.items()}
    (directory / "journal.jsonl").write_text("".join(f"{json.dumps(e)}\n" for e in events))
    return directory


def test_show_lists_recall_by_class_if_the_names_determine_no_positive_class(tmp_path):
    text = show_run(create_binary_run(tmp_path, ["cat", "dog"], 0))
    assert "recall of cat 0.2500, recall of dog 0.7500, average precision for cat 0.5000" in text
    assert not re.search("sensitivity|specificity|Overlap", text)
    results = json.loads(show_run(tmp_path, "--json"))
    assert (results["positive"], results["is_positive_known"]) == ("cat", False)
    assert results["best"]["test"].items() >= BINARY_METRICS.items()
    assert results["best"]["recall"] == {"cat": 0.25, "dog": 0.75}
    assert results["best"]["recall_intervals"] == {"cat": [0.15, 0.35], "dog": [0.65, 0.85]}


def test_show_names_builtin_classes_and_counts_overlapping_samples(tmp_path):
    create_binary_run(tmp_path, ["0", "1"], 1, "pneumoniamnist", overlap_count=1234)
    text, results = show_run(tmp_path), json.loads(show_run(tmp_path, "--json"))
    assert "sensitivity (recall of 1 (pneumonia)) 0.2500" in text
    assert "1,234 samples left out" in text
    assert (results["classes"], results["positive"]) == (["0", "1"], "1")
    assert results["class_names"] == {"0": "normal", "1": "pneumonia"}
    assert results["overlap_count"] == 1234


@pytest.mark.slow
def test_report_claims_no_sensitivity_for_a_stored_negative_class(tmp_path):
    create_binary_run(
        tmp_path, ["no<b>tumor", "tumor"], 0, chance_test="failed", overlap_count=1234
    )
    html = evocnn.open(tmp_path).report(quiet=True).read_text()
    assert "recall of no&lt;b&gt;tumor</bdi><td><td>0.2500<td>0.1500 to 0.3500" in html
    assert html.index("no better than chance") < html.index("Test accuracy")
    assert "1,234 samples were left out" in html
    assert not re.search("sensitivity|specificity|positive class", html)


@pytest.mark.parametrize(("outcome", "key"), [("failed", "failure"), ("inconclusive", "warning")])
def test_show_reports_a_model_at_chance_above_its_metrics(outcome, key, tmp_path):
    create_binary_run(tmp_path, ["cat", "dog"], 0, chance_test=outcome)
    text, results = show_run(tmp_path), json.loads(show_run(tmp_path, "--json"))
    assert re.search(f"^{key.title()} .*no better than chance.*\nTest ", text, re.MULTILINE)
    assert [name for name in ("failure", "warning") if results[name]] == [key]


def test_augmentation_description_names_the_unflipped_classes(tmp_path):
    state = RunDirectory(create_binary_run(tmp_path, ["left", "ring"], 0)).read_state()
    recipe = replace(state.current_round.finalists[0].started.recipe, unflipped_classes=(0,))
    assert describe_augmentation(state, recipe).endswith("; classes that are not flipped: left")


def test_pareto_front_table_has_rung_zero_scores_under_their_own_name():
    run = evocnn.open(RELEASED_DIRECTORY / "format-3c")
    header, *rows = show_run(run.path).partition("Pareto front\n")[2].splitlines()
    scores = {row.id: row.score for row in run.history if row.rung == 0}
    assert "soft accuracy" in header
    assert run.results.front_scores == sorted(run.results.front_scores)
    assert run.results.front_scores[-1] == max(filter(None, scores.values()))
    assert run.results.front_scores == [scores[n] for n in run.results.front]
    assert [row.split()[:3] for row in rows] == [
        [str(n), "0", f"{scores[n]:.4f}"] for n in run.results.front
    ]


@pytest.mark.parametrize("name", ["format-1", "format-2", "format-3b", "format-3c"])
def test_operators_of_the_best_model_receive_credit(name):
    state = RunDirectory(RELEASED_DIRECTORY / name).read_state()
    operators = compute_operator_stats(state)
    assert all(stats.candidate_count for stats in operators.values())
    credits = {operator: stats.credit for operator, stats in operators.items()}
    assert sum(credits.values()) == pytest.approx(1)
    members = [state.candidates[m.candidate].proposed.proposal for m in state.best_model.members]
    for proposal in members:
        minimum = (0.5 if proposal.parents else 1) / len(members)
        assert sum(credits[operator] for operator in set(proposal.operators)) >= minimum - 1e-9


@pytest.mark.slow
def test_forced_report_does_not_overwrite_the_journal(tmp_path):
    run = evocnn.open(shutil.copytree(RELEASED_DIRECTORY / "format-1", tmp_path / "run"))
    with pytest.raises(evocnn.InputError, match="is an input"):
        run.report(run.path / "journal.jsonl", force=True)
