"""Runs without a deadline on simulated devices: resuming, added budgets and failures."""

import shutil
from itertools import count
from pathlib import Path
from unittest import mock

import msgspec
import numpy as np
import pytest
from run_inspection import read_events
from virtual_time import create_host, simulate_run

import evocnn
from evocnn.backends.failures import DIVERGED, JobFailure
from evocnn.cli.output import print_results
from evocnn.orchestration.journal import Journal
from evocnn.orchestration.progress import ProgressReporter
from evocnn.storage.lineage import BaselineComparison
from evocnn.storage.run_directory import RunDirectory
from evocnn.storage.run_state import RunState

SMALL_SPACE = Path(__file__).parents[1] / "small_space.toml"


def run_search(out, host=None, data="digits", **options):
    options = {"candidates": 10, "space": SMALL_SPACE, "strategy": "genetic"} | options
    with simulate_run(host or create_host()):
        return evocnn.search(data, out=out, quiet=True, **options)


def resume_run(path, host=None, **options):
    with simulate_run(host or create_host()):
        return evocnn.resume(path, quiet=True, **options)


def get_results(run):
    return msgspec.structs.replace(run.results, seconds=0)


def interrupt_before(tag, index):
    """Raise KeyboardInterrupt instead of recording that event."""
    record_event, counter = Journal.record_event, count()

    def record_or_interrupt(journal, event):
        if event.__struct_config__.tag == tag and next(counter) == index:
            raise KeyboardInterrupt
        record_event(journal, event)

    return mock.patch.object(Journal, "record_event", record_or_interrupt)


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return run_search(tmp_path_factory.mktemp("reference"), ensemble=2)


@pytest.mark.parametrize(
    ("tag", "index"),
    [
        ("loaded", 0),
        ("planned", 0),
        ("proposed", 5),
        ("scored", 6),
        ("promoted", 0),
        ("scored", 11),
        ("chosen", 0),
        ("advanced", 4),
        ("chosen", 1),
        ("finished", 0),
    ],
)
def test_an_interrupted_run_ends_like_an_uninterrupted_one(reference, tmp_path, tag, index):
    with interrupt_before(tag, index), pytest.raises(KeyboardInterrupt):
        run_search(tmp_path, ensemble=2)
    recorded = read_events(tmp_path)
    with (tmp_path / "journal.jsonl").open("ab") as journal:
        journal.write(b'{"event":"scored","candid')
    assert evocnn.open(tmp_path).state == "interrupted"
    run = resume_run(tmp_path, create_host(core_count=2 if tag in ("loaded", "planned") else 5))
    assert read_events(tmp_path)[: len(recorded)] == recorded
    assert get_results(run) == get_results(reference)
    assert len(run.history) == len(reference.history)


def test_a_budget_added_during_the_final_training_does_not_discard_it(reference, tmp_path):
    with interrupt_before("advanced", 7), pytest.raises(KeyboardInterrupt):
        run_search(tmp_path, ensemble=2)
    run = resume_run(tmp_path, candidates=1)
    assert run.results.tests[0] == reference.best
    assert (run.state, len(run.candidates)) == ("finished", 11)


def test_more_budget_adds_distinct_candidates_and_never_a_worse_model(reference, tmp_path):
    path = shutil.copytree(reference.path, tmp_path / "run")
    assert len(resume_run(path, candidates=2).candidates) == 12
    run = resume_run(path, time=6)
    assert run.state == "finished"
    assert run.best.score >= reference.best.score
    assert run.results.tests[0] == reference.best
    assert len({row.architecture for row in run.candidates}) == len(run.candidates) > 12


def test_data_may_move_but_not_change(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(60, 8, 8)), np.arange(60) % 2
    first, moved, other, path = (tmp_path / name for name in ("a.npz", "b.npz", "c.npz", "run"))
    np.savez(first, x=x, y=y)
    np.savez(other, x=x, y=y[::-1])
    run_search(path, data=first, candidates=1)
    first.rename(moved)
    recorded = read_events(path)
    with pytest.raises(evocnn.InputError, match="location with data="):
        resume_run(path, candidates=1)
    with pytest.raises(evocnn.InputError, match="data differs"):
        resume_run(path, candidates=1, data=other)
    assert read_events(path) == recorded
    assert len(resume_run(path, candidates=1, data=moved).candidates) == 2


def test_a_search_ends_when_its_space_is_exhausted(tmp_path):
    space = tmp_path / "space.toml"
    space.write_text("stages = [1]\n[[stage]]\nlayers = [1, 2]\nfilters = [16]\n")
    assert len(run_search(tmp_path / "run", space=space).candidates) == 2


def test_spare_gpus_train_runner_ups_and_only_the_best_on_validation_is_tested(tmp_path):
    host = create_host(16, gpu_count=4)
    run = run_search(tmp_path, host)
    state = RunDirectory(tmp_path).read_state()
    assert len({finalist.started.candidate for finalist in state.current_round.finalists}) == 4
    indices = [event["place"] for event in read_events(tmp_path) if event["event"] == "advanced"]
    assert indices != sorted(indices)
    assert sum(any(spec.split == "test" for spec in job.evaluations) for job in host.jobs) == 1
    assert len(run.results.tests) == len(list(tmp_path.glob("weights/*final*"))) == 1


def test_training_jobs_return_no_outputs(tmp_path):
    run_search(tmp_path, host := create_host())
    requests = [spec.keep_outputs for job in host.jobs if job.training for spec in job.evaluations]
    assert requests and not any(requests)


def test_a_final_training_survives_failures_of_the_machine(tmp_path):
    def fail_segments(job):
        fails = (
            job.training and job.training.start_progress > 0 and next(counter) in {1, 2, 5, 6, 7}
        )
        return JobFailure("the device was reset") if fails else None

    counter = count()
    with pytest.raises(evocnn.EvocnnError, match="progress is kept"):
        run_search(tmp_path, create_host(get_failure=fail_segments), candidates=1)
    checkpoints = [event for event in read_events(tmp_path) if event["event"] == "advanced"]
    assert len(checkpoints) == 4
    assert (tmp_path / "weights" / checkpoints[-1]["weights"]).exists()
    assert resume_run(tmp_path).best.id == 0


def test_a_winner_that_diverges_is_replaced_by_the_next_best(tmp_path):
    def diverge_first_finalist(job):
        return DIVERGED if job.training_id and job.training_id.endswith("-0-0") else None

    run = run_search(tmp_path, create_host(get_failure=diverge_first_finalist))
    (failed,) = [event for event in read_events(tmp_path) if event["event"] == "failed"]
    assert (failed["code"], failed["finalist_indices"]) == ("diverged", [0])
    assert run.best.id != failed["candidate"]


def test_a_best_model_whose_further_training_diverges_stays_the_best_model(tmp_path):
    with simulate_run(create_host()):
        before = evocnn.train("lenet5", "digits", time=10, out=tmp_path, quiet=True)
    with pytest.raises(evocnn.EvocnnError, match="lower learning `rate`"):
        resume_run(
            tmp_path, create_host(get_failure=lambda job: job.training_id and DIVERGED), time=10
        )
    after = evocnn.open(tmp_path)
    assert after.best == before.best
    assert [(row.status, row.score) for row in after.candidates] == [("scored", before.best.score)]


def test_a_search_whose_candidates_all_fail_stops_early_and_can_be_resumed(tmp_path):
    host = create_host(get_failure=lambda job: JobFailure("it would need 9 GB"))
    with pytest.raises(evocnn.EvocnnError, match=r"Every candidate failed: it would need .* size="):
        run_search(tmp_path, host, candidates=20)
    assert len(evocnn.open(tmp_path).candidates) < 12
    assert resume_run(tmp_path).state == "finished"


@pytest.mark.parametrize("rejection", [float("nan"), float("inf")])
def test_a_fitness_that_is_not_finite_rejects_the_candidate_and_zero_does_not(tmp_path, rejection):
    values = iter([rejection])
    run = run_search(tmp_path, candidates=3, fitness=lambda *arguments: next(values, 0))
    (failed,) = [event for event in read_events(tmp_path) if event["event"] == "failed"]
    assert failed["code"] == "rejected"
    assert [row.fitness for row in run.candidates if row.status == "scored"] == [0, 0]


def test_a_continued_training_counts_all_consecutive_earlier_ones():
    def create_model(*members):
        return mock.Mock(
            members=[mock.Mock(candidate=n, samples=samples) for n, samples in members]
        )

    state = RunState(mock.Mock(), mock.Mock())
    state.tested_models = [
        create_model(*members)
        for members in ([(3, 1)], [(4, 20)], [(3, 300)], [(4, 4000), (3, 5000)])
    ]
    assert list(map(state.count_prior_samples, (3, 4, 5))) == [5300, 4000, 0]


@pytest.mark.parametrize("is_best", [True, False])
def test_progress_explains_a_selection_that_is_not_the_best_score(reference, capsys, is_best):
    state = RunDirectory(reference.path).read_state()
    state.tested_models.clear()
    del state.current_round.finalists[1:]
    for candidate in state.candidates.values():
        candidate.scores.pop(len(state.plan.rungs), None)
    event = state.current_round.finalists[0].started
    event.candidate = state.get_ranking()[0 if is_best else 1].id
    ProgressReporter(state, mock.Mock(get_time=float), quiet=False).report_event(event)
    assert ("predicted final soft accuracy" in capsys.readouterr().err) != is_best


def test_an_offspring_is_shown_with_its_ancestors_and_against_the_first_baseline(tmp_path, capsys):
    def prefer_later_candidates(*arguments, counter=count()):  # noqa: B008
        return next(counter)

    run = run_search(tmp_path, candidates=9, fitness=prefer_later_candidates, without=["racing"])
    results, best = run.results, run.candidate(8)
    assert results.lineage[-1] == 8 and best.parents and set(best.parents) <= set(results.lineage)
    scores = {row.id: row.score for row in run.history if row.rung == 0}
    assert results.baseline_comparison == BaselineComparison(0, 0, scores[8], scores[0])
    print_results(run)
    assert f"on rung 0, against {scores[0]:.4f} for the first baseline" in capsys.readouterr().out
    assert "Lineage of the best candidate" in run.report(tmp_path / "page.html").read_text()


@pytest.mark.parametrize(("gain", "min_seconds", "max_seconds"), [(0, 0, 8), (1, 22, 28)])
def test_the_search_lasts_as_long_as_candidates_gain(tmp_path, gain, min_seconds, max_seconds):
    with (
        simulate_run(create_host()),
        mock.patch("evocnn.policy.search.estimate_candidate_gain", return_value=gain),
    ):
        evocnn.search("digits", time=60, strategy="random", out=tmp_path, quiet=True)
    proposals = [event for event in read_events(tmp_path) if event["event"] == "proposed"]
    assert min_seconds < proposals[-1]["clock"] < max_seconds
