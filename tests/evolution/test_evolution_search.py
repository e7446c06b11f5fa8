"""The public ask-and-tell interface."""

import math
import random
import subprocess
import sys

import numpy as np
import pytest

from evocnn.errors import InputError
from evocnn.evolution import (
    COMPONENTS,
    STRATEGIES,
    Chromosome,
    Evolution,
    Exhausted,
    Gene,
    Settings,
)

GENES = [Gene("block", ("skip", "conv3", "conv5")), Gene("width", (16, 32, 64, 96), ordered=True)]


def get_chromosomes(evolution):
    return [record.chromosome for record in evolution.history]


def exhaust_space(evolution):
    while True:
        try:
            chromosome = evolution.ask()
        except Exhausted:
            return get_chromosomes(evolution)
        evolution.tell(chromosome, chromosome["width"])


def test_a_chromosome_is_an_immutable_mapping():
    chromosome = Chromosome({"a": 1, "b": None})
    assert chromosome == {"b": None, "a": 1}
    assert hash(chromosome) == hash(Chromosome({"b": None, "a": 1}))
    with pytest.raises(TypeError):
        chromosome["a"] = 2


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_chromosome_is_proposed_once_before_exhaustion(strategy):
    proposed = exhaust_space(Evolution(GENES, strategy=strategy))
    assert len(proposed) == len(set(proposed)) == 12


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_equivalent_and_invalid_chromosomes_are_never_proposed(strategy):
    def get_identity(chromosome):
        return "skip" if chromosome["block"] == "skip" else chromosome

    def repair(chromosome):
        return None if chromosome["width"] == 96 else chromosome

    evolution = Evolution(GENES, strategy=strategy, repair=repair, identity=get_identity)
    proposed = exhaust_space(evolution)
    assert len(proposed) == len(set(map(get_identity, proposed))) == 7
    assert all(map(repair, proposed))


def test_rare_valid_chromosomes_are_found_among_neighbors():
    genes = [Gene(str(i), (0, 1, 2)) for i in range(30)]
    evolution = Evolution(
        genes,
        vaccines=[{gene.name: 0 for gene in genes}],
        repair=lambda chromosome: chromosome if sum(chromosome.values()) <= 1 else None,
    )
    assert len({evolution.ask() for _ in range(3)}) == 3


def test_a_space_of_one_chromosome():
    assert exhaust_space(Evolution([Gene("width", (8,), ordered=True)])) == [{"width": 8}]


@pytest.mark.parametrize("options", [{}, {"repair": lambda c: c if c["a.width"] < 32 else None}])
def test_strategies_share_the_initial_population(problem, options):
    size = Settings().population
    populations = {
        tuple(get_chromosomes(problem.run_search(size, strategy=s, **options))) for s in STRATEGIES
    }
    assert len(populations) == 1
    assert tuple(get_chromosomes(problem.run_search(size, seed=1, **options))) not in populations


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_complete_vaccines_are_proposed_first(problem, strategy):
    complete = get_chromosomes(problem.run_search(8, strategy="random", seed=9))
    options = {"strategy": strategy, "vaccines": [{"a.pool": "max"}, *complete, complete[0]]}
    assert get_chromosomes(problem.run_search(10, **options))[:8] == complete


def test_genetic_equals_immune_without_its_extensions(problem):
    extensions = set(COMPONENTS) - {"crossover", "breeding"}
    expected = problem.run_search(40, strategy="genetic").history
    assert problem.run_search(40, without=extensions).history == expected


@pytest.mark.slow
def test_each_component_can_be_disabled(problem):
    default_history = problem.run_search(70).history
    for component in COMPONENTS:
        history = problem.run_search(70, without=[component]).history
        assert history != default_history, component
        assert not any(component in record.proposal.operators for record in history)


def test_greedy_grows_one_layer_at_a_time(problem):
    history = problem.run_search(40, strategy="greedy").history
    depths = [sum(r.chromosome[f"{stage}.depth"] for stage in "abc") for r in history]
    shallowest, *descendants = (record.proposal for record in history[Settings().population :])
    assert depths[shallowest.id] == 0
    assert {depths[p.id] - depths[p.parents[0]] for p in descendants} == {0, 1}


def test_history_records_provenance(problem):
    history = problem.run_search(80, concurrency=3, repair=problem.repair).history
    assert [record.proposal.id for record in history] == list(range(80))
    for record in history:
        proposal = record.proposal
        parents = [history[id] for id in proposal.parents]
        assert problem.repair(record.chromosome) == record.chromosome
        assert all(parent.told < record.told for parent in parents)
        assert proposal.generation == max((p.proposal.generation + 1 for p in parents), default=0)
        assert (len(parents) == 2) == ("crossover" in proposal.operators)
        assert bool(proposal.vaccinated) == ("vaccination" in proposal.operators)
    used = {operator for record in history for operator in record.proposal.operators}
    assert used >= {"draw", "crossover", "hypermutation", "vaccination", "novelty"}


def test_results_are_accepted_in_any_order():
    evolution = Evolution(GENES)
    first, second, _ = (evolution.ask() for _ in range(3))
    assert (evolution.best, evolution.front) == (None, [])
    evolution.tell(dict(second), np.float32(2))
    evolution.tell(first, 1)
    assert [record.told for record in evolution.history] == [1, 0, None]
    assert evolution.best.chromosome == second
    assert evolution.front == [evolution.best]


@pytest.mark.parametrize("concurrency", [2, 8, 64])
def test_pending_proposals_differ_in_at_least_two_genes(problem, concurrency):
    proposed = get_chromosomes(problem.run_search(concurrency + 40, concurrency=concurrency))
    for id in range(concurrency + Settings().population, len(proposed)):
        for other in proposed[id - concurrency + 1 : id]:
            assert len(proposed[id].items() - other.items()) > 1


@pytest.mark.parametrize(
    "outcome", [{"failure": "no memory"}, {"score": math.nan}, {"score": math.inf}]
)
def test_failures_are_never_parents_or_best(problem, outcome):
    evolution = problem.create_evolution()
    for id in range(60):
        chromosome = evolution.ask()
        should_fail = id < 9 or id % 3 == 0
        result = outcome if should_fail else {"score": problem.get_score(chromosome)}
        evolution.tell(chromosome, cost=problem.get_cost(chromosome), **result)
    failed = {r.proposal.id for r in evolution.history if r.failure and r.score is None}
    parents = {id for record in evolution.history for id in record.proposal.parents}
    best_ids = {record.proposal.id for record in [evolution.best, *evolution.front]}
    assert len(failed) == 26
    assert parents and not failed & (parents | best_ids)


@pytest.mark.parametrize("get_cost", [lambda i: 0, lambda i: -i, lambda i: i if i % 5 else None])
def test_constant_scores_and_degenerate_costs(problem, get_cost):
    evolution = problem.create_evolution()
    for id in range(60):
        evolution.tell(evolution.ask(), 0.5, cost=get_cost(id))
    assert any("front" in record.proposal.operators for record in evolution.history)


def test_the_front_is_the_non_dominated_set(problem):
    evolution = problem.run_search(70, with_cost=True)
    outcomes = [(record.score, record.cost) for record in evolution.history]
    non_dominated = [
        a for a in outcomes if not any(b != a and b[0] >= a[0] and b[1] <= a[1] for b in outcomes)
    ]
    assert [(record.score, record.cost) for record in evolution.front] == sorted(non_dominated)


def test_progress_overrides_the_budget(problem):
    evolution = problem.create_evolution(budget=10_000)
    for index in range(30):
        chromosome = evolution.ask(progress=index / 30)
        evolution.tell(chromosome, problem.get_score(chromosome))
    assert evolution.history == problem.run_search(30, budget=30).history
    assert evolution.history != problem.run_search(30, budget=10_000).history


def test_global_random_state_is_neither_used_nor_changed(problem):
    random.seed(1)
    before = random.getstate(), np.random.get_state()[1].tolist()
    history = problem.run_search(20).history
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before
    random.seed(2)
    assert problem.run_search(20).history == history


@pytest.mark.slow
def test_heavy_dependencies_are_imported_lazily():
    script = """
import sys, evocnn.evolution.settings
assert not {"numpy", "deap"} & set(sys.modules)
from evocnn.evolution import Evolution
assert not {"jax", "scipy"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def report_result_twice():
    evolution = Evolution(GENES)
    evolution.tell(chromosome := evolution.ask(), 1.0)
    evolution.tell(chromosome, 1.0)


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: Gene("a", ()), "at least one option"),
        (lambda: Gene("a", (1, 1)), "no duplicates"),
        (lambda: Gene("a", ([1], [2])), "hashable"),
        (lambda: Gene("a", {"x", "y"}), "tuple or a list"),
        (lambda: Settings(population=1), "population=1"),
        (lambda: Settings(crossover_rate=1.5), "crossover_rate"),
        (lambda: Settings(mutation_rate=math.nan), "mutation_rate"),
        (lambda: Evolution([]), "at least one Gene"),
        (lambda: Evolution(GENES * 2), "2 genes are named"),
        (lambda: Evolution(GENES, seed=-1), "seed"),
        (lambda: Evolution(GENES, budget=0), "budget"),
        (lambda: Evolution(GENES, strategy="magic"), "strategy='magic'.*one of immune"),
        (lambda: Evolution(GENES, without=["magic"]), "without='magic'.*one of vaccination"),
        (lambda: Evolution(GENES, vaccines=[{"depth": 1}]), "Unknown gene"),
        (lambda: Evolution(GENES, vaccines=[{"width": 17}]), "got 17"),
        (lambda: Evolution(GENES, repair=lambda _: {"width": 16}).ask(), "no option for"),
        (lambda: Evolution(GENES).ask(progress=2), "progress"),
        (lambda: Evolution(GENES).tell({"block": "skip", "width": 16}, 1.0), "never proposed"),
        (lambda: (e := Evolution(GENES)).tell(e.ask()), "`score` must be a number"),
        (lambda: (e := Evolution(GENES)).tell(e.ask(), 1.0, cost=math.nan), "finite"),
        (report_result_twice, "already has a result"),
    ],
)
def test_invalid_input_raises_a_descriptive_error(invalid_call, message):
    with pytest.raises(InputError, match=message):
        invalid_call()
