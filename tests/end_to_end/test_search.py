"""Searching and showing, through the command line."""

import csv
import io
import subprocess
import sys

import numpy as np
import pytest

from evocnn.tasks.objective import METRICS


def test_a_search_learns_digits_and_says_where_it_trains(cli, finished_run):
    run, output = finished_run
    results = cli.show_json(run)
    assert output.stderr.startswith("Device  cpu, 2 workers")
    assert results["state"] == "finished"
    assert results["best"]["test"]["accuracy"] > 0.95
    assert set(results["best"]["test"]) == set(METRICS)
    recalls, intervals = results["best"]["recall"], results["best"]["recall_intervals"]
    assert list(recalls) == list(intervals) == results["classes"]
    assert np.mean([*recalls.values()]) == pytest.approx(
        results["best"]["test"]["balanced_accuracy"]
    )
    assert f"accuracy {results['best']['test']['accuracy']:.4f}" in output.stdout
    assert len(results["tests"]) == 1
    assert not (run / "scratch").exists()


def test_candidates_are_distinct_and_derived_from_earlier_ones(cli, finished_run):
    candidates = cli.show_json(finished_run[0])["candidates"]
    assert len({candidate["architecture"] for candidate in candidates}) == len(candidates) == 12
    assert candidates[0]["parents"] == []
    assert any(candidate["parents"] for candidate in candidates)
    assert all(parent < c["id"] for c in candidates for parent in c["parents"])


def test_the_pareto_front_is_exactly_the_non_dominated_candidates(cli, finished_run):
    results = cli.show_json(finished_run[0])
    history = cli.show_json(finished_run[0], "--history")
    points = {c["id"]: (c["score"], -c["macs"]) for c in history if c["rung"] == 0}

    def is_dominated(point):
        return any(o != point and o[0] >= point[0] and o[1] >= point[1] for o in points.values())

    assert set(results["front"]) == {n for n, point in points.items() if not is_dominated(point)}


def test_history_lists_each_evaluation_with_the_compute_so_far(cli, finished_run):
    run, _ = finished_run
    rows = cli.show_json(run, "--history")
    assert sum(row["rung"] == 0 for row in rows) == 12
    assert any(row["rung"] == 1 for row in rows)
    assert rows[-1]["id"] == cli.show_json(run)["best"]["id"]
    assert (np.diff([row["spent_macs"] for row in rows]) > 0).all()
    table = list(csv.DictReader(io.StringIO(cli("show", run, "--history", "--csv").stdout)))
    assert [float(row["score"]) for row in table] == [row["score"] for row in rows]
    assert len(cli("show", run, "--history").stdout.splitlines()) == len(rows) + 1


def test_the_fittest_candidate_is_selected_and_its_lineage_is_shown(cli, finished_run):
    results = cli.show_json(finished_run[0])
    rows, lineage = {row["id"]: row for row in results["candidates"]}, results["lineage"]
    assert max(rows, key=lambda n: rows[n]["fitness"]) == results["best"]["id"] == lineage[-1]
    assert {parent for n in lineage for parent in rows[n]["parents"]} == set(lineage[:-1])


def test_show_names_the_best_model(cli, finished_run):
    run, _ = finished_run
    assert cli.show_json(run)["best"]["architecture"] in cli("show", run).stdout


def test_show_and_help_load_no_numerical_library(finished_run):
    for arguments in (["--help"], ["show", finished_run[0]]):
        command = [sys.executable, "-X", "importtime", "-m", "evocnn", *arguments]
        imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        assert "typer" in imports
        assert "numpy" not in imports


def test_a_timed_search_keeps_its_constraints_and_creates_its_directory(
    cli, small_space_args, tmp_path
):
    options = ("--time", "8s", "--max-params", "3.5k", "--strategy", "Random", "--augment", "shift")
    cli("search", "digits", *options, *small_space_args, cwd=tmp_path)
    (run,) = (tmp_path / "runs").iterdir()
    results = cli.show_json(run)
    assert results["best"]["test"]["accuracy"] > 0.5
    assert all(c["parameters"] <= 3500 and not c["parents"] for c in results["candidates"])


def test_the_test_split_changes_nothing_but_the_test_score(cli, small_space_args, tmp_path):
    rng = np.random.default_rng(0)
    y = np.arange(300) % 2
    x = rng.normal(size=(300, 8, 8)) + y[:, None, None]
    results = []
    for name, y_test in (("true", y[200:]), ("swapped", 1 - y[200:])):
        data = tmp_path / f"{name}.npz"
        np.savez(data, x_train=x[:200], y_train=y[:200], x_test=x[200:], y_test=y_test)
        cli("search", data, "--candidates", 3, *small_space_args, "--out", tmp_path / name)
        results.append(cli.show_json(tmp_path / name))
    assert results[0]["candidates"] == results[1]["candidates"]
    assert (
        results[0]["best"]["test"]["accuracy"] > 0.9 > 0.1 > results[1]["best"]["test"]["accuracy"]
    )


def test_a_search_overwrites_nothing(cli, finished_run, tmp_path):
    run, _ = finished_run
    journal = (run / "journal.jsonl").read_bytes()
    assert "already" in cli("search", "digits", "--out", run, status=2).stderr
    assert (run / "journal.jsonl").read_bytes() == journal
    (tmp_path / "notes.txt").write_text("mine")
    for taken in (tmp_path, tmp_path / "notes.txt"):
        assert "not an empty" in cli("search", "digits", "--out", taken, status=2).stderr
    for verb in ("show", "resume", "export"):
        assert "There is no run" in cli(verb, tmp_path, status=2).stderr
    assert list(tmp_path.iterdir()) == [tmp_path / "notes.txt"]
