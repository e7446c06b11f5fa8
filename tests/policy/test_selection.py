"""Promotion, and the selection of the winner and the ensemble members."""

from unittest import mock

import numpy as np
import pytest
from msgspec.structs import replace

from evocnn.architecture.text import parse_architecture
from evocnn.backends.failures import FailureCode
from evocnn.policy import search
from evocnn.policy.ensemble import Contender, select_members, select_pending_finalists
from evocnn.policy.promotion import find_contenders, select_promotions
from evocnn.policy.ranking import RankedCandidate, estimate_cost
from evocnn.storage.events import Plan
from evocnn.tasks.classification.task import ClassificationTask
from evocnn.workers.scheduling import PoolCapacity

TASK = ClassificationTask(("a", "b"))


def create_network(depth=3):
    return parse_architecture("conv3-8 " * depth + "global-average", (32, 32, 3), 10)


def create_plan(affordable_count=1, deadline=None):
    """Its halving budget trains that many networks for rung 1."""
    plan = Plan(
        rungs=(1000, 3000, 9000),
        validation_sample_count=500,
        halving_budget=0,
        final_budget=100,
        target_sample_seconds=1e-3,
        relative_throughput=1.0,
        search_deadline=deadline,
        compile_latency=5,
    )
    seconds = affordable_count * 2000 * estimate_cost(create_network(), plan)
    return replace(plan, halving_budget=2 * seconds)


def create_ranking(gaps, baseline_ids=(), score=0.9):
    """`gaps` are the standard deviations by which each candidate trails the leader."""
    return [
        RankedCandidate(index, create_network(), index in baseline_ids, score, score, gap, 1)
        for index, gap in enumerate(gaps)
    ]


def get_promoted_ids(ranking, affordable_count, worker_count=2, time_left=None):
    contenders, plan = (
        find_contenders(ranking, TASK, np.arange(100) % 2),
        create_plan(affordable_count),
    )
    return [c.id for c in select_promotions(*contenders, plan, 1, worker_count, 0, time_left)]


@pytest.mark.parametrize(
    ("affordable_count", "worker_count", "expected_count"),
    [(0.4, 2, 0), (1.5, 1, 2), (4.5, 2, 4), (4.5, 3, 3), (100, 1, 5)],
)
def test_the_best_fill_whole_batches_up_to_half_of_the_candidates(
    affordable_count, worker_count, expected_count
):
    ranking = create_ranking(np.linspace(0, 1, 10))
    assert get_promoted_ids(ranking, affordable_count, worker_count) == [*range(expected_count)]


def test_a_candidate_that_is_unlikely_to_beat_the_leader_is_not_promoted():
    ranking = create_ranking([0, 1, 2, 3, 4, 5, 6, 7])
    ranking[3] = ranking[3]._replace(gap_std=5)
    assert get_promoted_ids(ranking, 100) == [0, 1, 3]


def test_a_rung_is_skipped_if_its_slowest_candidate_takes_too_much_of_the_time_left():
    ranking, seconds = (
        create_ranking([0] * 20),
        2000 * estimate_cost(create_network(), create_plan()),
    )
    assert get_promoted_ids(ranking, 8, 8, time_left=seconds / 0.14)
    assert not get_promoted_ids(ranking, 8, 8, time_left=seconds / 0.16)


def test_all_baselines_are_promoted_while_no_candidate_is_above_chance():
    ranking = create_ranking(range(6), baseline_ids={2, 3, 5}, score=0.54)
    assert get_promoted_ids(ranking, 1.5) == [2, 3, 5]


@pytest.mark.parametrize(
    ("log_odds", "training_slope", "expected"),
    [
        (np.linspace(0, 0.4, 8), 0.1, True),
        (np.linspace(0.4, 0.8, 8), 0.1, False),
        (np.linspace(0, 0.02, 8), 0.1, False),
        (np.linspace(0, 0.4, 8), 1.0, False),
    ],
    ids=["improving", "behind the baseline", "converged", "steep learning curve"],
)
def test_the_search_continues_while_it_gains_more_than_the_final_training(
    log_odds, training_slope, expected
):
    gain = search.estimate_candidate_gain(log_odds.tolist(), best_log_odds=0)
    assert search.is_search_worthwhile(gain, 2, training_slope, time_left=100) == expected


def test_an_ensemble_prefers_distant_members_and_repeats_them_if_too_few_qualify():
    def create_contender(candidate_id, score, genes):
        return Contender(candidate_id, score, dict(enumerate(genes)))

    winner = create_contender(0, 0.9, "aaaa")
    others = [
        create_contender(*row) for row in ((1, 0.9, "aaab"), (2, 0.88, "bbba"), (3, 0.8, "cccc"))
    ]
    assert select_members(winner, others, 2, 0.0) == (0, 2)
    assert select_members(winner, others, 5, 0.0) == (0, 2, 1, 0, 2)
    assert select_members(winner, others, 4, standard_error=0.05) == (0, 2, 3, 1)


def test_runner_ups_fill_idle_slots_and_replacements_only_missing_members():
    assert select_pending_finalists((0, 2), [1, 2, 3, 4], [], slot_count=4) == (0, 2, 1, 3)
    assert select_pending_finalists((0, 2, 0), [1, 2], [0, 2], slot_count=4) == (0,)


def test_without_a_deadline_proposals_wait_for_a_fixed_set_of_results():
    def select_ids(evaluated_ids, deadline):
        unreported = [mock.Mock(id=n, is_evaluated=n in evaluated_ids) for n in range(2, 6)]
        plan = create_plan(deadline=deadline)
        return search.select_reported_ids(unreported, 6, plan, PoolCapacity(2, 2, 1, 2))

    assert select_ids({2, 3, 5}, None) == (2, 3)
    assert select_ids({2, 4, 5}, None) is None
    assert select_ids({2, 4, 5}, 10.0) == (2, 4, 5)


def test_queued_jobs_count_against_the_deadline_beyond_the_compile_latency():
    plan = create_plan(deadline=10.0)
    assert search.is_before_deadline(plan, now=9, queue_seconds=5)
    assert not search.is_before_deadline(plan, now=9, queue_seconds=7)


@pytest.mark.parametrize(
    ("count", "code", "has_scores", "since", "expected"),
    [
        (7, FailureCode.ERROR, False, 0, False),
        (8, FailureCode.REJECTED, False, 0, True),
        (8, FailureCode.ERROR, False, 2, False),
        (39, FailureCode.ERROR, True, 0, False),
        (40, FailureCode.ERROR, True, 0, True),
        (40, FailureCode.REJECTED, True, 0, False),
    ],
)
def test_consecutive_failures_end_the_search(count, code, has_scores, since, expected):
    candidates = [mock.Mock(scores={}, failure=mock.Mock(code=code, clock=1))] * count
    assert search.has_too_many_failures(candidates, since, has_scores=has_scores) == expected


def test_checkpoints_beyond_the_best_are_pruned_except_for_baselines():
    candidates = [mock.Mock(id=n, fitness=-n, is_baseline=n == 25) for n in range(28)]
    candidates[27].fitness = None
    assert search.select_pruned_ids(candidates) == (24, 26)
