"""Sample efficiency, averaged over seeds. The margins are wide, so no seed is special."""

from statistics import mean

import pytest

pytestmark = pytest.mark.slow

SEEDS = range(8)


def measure_regret(problem, ask_count=50, **options):
    return -mean(problem.run_search(ask_count, seed=seed, **options).best.score for seed in SEEDS)


def test_the_immune_strategy_beats_its_ablations_and_the_baselines(problem):
    full, without_model = measure_regret(problem), measure_regret(problem, without=["model"])
    assert full < measure_regret(problem, without=["breeding"])
    assert full < without_model < measure_regret(problem, strategy="genetic")
    assert without_model < measure_regret(problem, strategy="random")


def test_immune_beats_genetic_with_repair_and_concurrent_asks(problem):
    options = {"problem": problem, "concurrency": 8, "repair": problem.repair}
    assert measure_regret(**options) < measure_regret(strategy="genetic", **options)


def test_good_vaccines_reduce_regret_and_a_bad_one_is_overridden(problem):
    good = [{f"{stage}.depth": 2, f"{stage}.width": 32} for stage in "abc"]
    assert measure_regret(problem, 15, vaccines=good) < measure_regret(problem, 15) - 1
    assert measure_regret(problem, 70, vaccines=[{"a.width": 128, "a.depth": 0}]) < 1


def test_the_search_avoids_an_allele_that_causes_failures(problem):
    def get_score(chromosome):
        return float("nan") if chromosome["b.pool"] == "mean" else problem.get_score(chromosome)

    searches = (problem.run_search(50, seed=seed, get_score=get_score) for seed in SEEDS)
    assert mean(r.chromosome["b.pool"] == "mean" for s in searches for r in s.history) < 0.2


def test_reporting_costs_improves_the_low_cost_end_of_the_front(problem):
    def measure_low_cost_score(with_cost):
        searches = (problem.run_search(70, seed=seed, with_cost=with_cost) for seed in SEEDS[:4])
        return mean(
            max((r.score for r in s.history if problem.get_cost(r.chromosome) < 70), default=-15)
            for s in searches
        )

    assert measure_low_cost_score(with_cost=True) > measure_low_cost_score(with_cost=False)


def test_proposals_are_invariant_to_the_scale_of_the_scores(problem):
    original = problem.run_search(45, with_cost=True)
    scaled = problem.run_search(
        45, with_cost=True, get_score=lambda c: problem.get_score(c) / 2**40
    )
    assert [r.proposal for r in scaled.history] == [r.proposal for r in original.history]
