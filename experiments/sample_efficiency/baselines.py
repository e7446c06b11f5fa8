"""Baseline optimizers. Each is a generator that yields points and receives their scores.

A repeated point is served from a cache and does not count as an evaluation.
"""

import random
from collections import deque
from collections.abc import Generator
from dataclasses import dataclass
from functools import partial

from deap import tools

from evocnn.evolution.archive import Objectives
from experiments.sample_efficiency.landscapes import Landscape, Point

Search = Generator[Point, float, None]


def sample_point(landscape: Landscape, rng: random.Random) -> Point:
    return tuple(rng.choice(gene.options) for gene in landscape.genes)


def shuffle_neighbors(point: Point, landscape: Landscape, rng: random.Random) -> list[Point]:
    moves = [
        (i, o) for i, gene in enumerate(landscape.genes) for o in gene.options if o != point[i]
    ]
    rng.shuffle(moves)
    return [(*point[:i], option, *point[i + 1 :]) for i, option in moves]


def run_regularized_evolution(landscape: Landscape, rng: random.Random) -> Search:
    """Real et al., 2019: mutate the best of five, and remove the oldest of ten."""
    population: deque[tuple[float, Point]] = deque(maxlen=10)
    while True:
        if len(population) < 10:
            point = sample_point(landscape, rng)
        else:
            _, parent = max(rng.sample(population, 5), key=lambda pair: pair[0])
            point = shuffle_neighbors(parent, landscape, rng)[0]
        population.append(((yield point), point))


def run_local_search(landscape: Landscape, rng: random.Random) -> Search:
    """White et al., 2021: hill climbing from the best of ten samples, with restarts."""
    while True:
        best_score, best_point = -float("inf"), ()
        for point in [sample_point(landscape, rng) for _ in range(10)]:
            if (score := (yield point)) > best_score:
                best_score, best_point = score, point
        neighbors = shuffle_neighbors(best_point, landscape, rng)
        while neighbors:
            point = neighbors.pop()
            if (score := (yield point)) > best_score:
                best_score, neighbors = score, shuffle_neighbors(point, landscape, rng)


def run_optuna_sampler(name: str, landscape: Landscape, rng: random.Random) -> Search:
    """An Optuna sampler with its defaults. Repeated points are mutated, or it would stall."""
    import optuna
    from optuna.distributions import CategoricalDistribution, IntDistribution

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = getattr(optuna.samplers, name)(seed=rng.randrange(2**31))
    study = optuna.create_study(sampler=sampler, direction="maximize")
    distributions = {
        gene.name: IntDistribution(min(gene.options), max(gene.options))
        if gene.ordered
        else CategoricalDistribution(gene.options)
        for gene in landscape.genes
    }
    evaluated = set()
    while True:
        trial = study.ask(distributions)
        point = tuple(trial.params[gene] for gene in distributions)
        if point not in evaluated:
            evaluated.add(point)
            study.tell(trial, (yield point))
            continue
        study.tell(trial, state=optuna.trial.TrialState.FAIL)
        while point in evaluated:
            point = shuffle_neighbors(point, landscape, rng)[0]
        study.enqueue_trial(dict(zip(distributions, point, strict=True)))


@dataclass
class Individual:
    point: Point
    fitness: Objectives


def run_nsga2(landscape: Landscape, rng: random.Random, size: int = 20) -> Search:
    """Deb et al., 2002, with uniform crossover and one expected mutation per offspring."""
    random.seed(rng.random())  # DEAP uses the global generator.
    genes = landscape.genes
    population: list[Individual] = []
    offspring = [sample_point(landscape, rng) for _ in range(size)]
    while True:
        for point in offspring:
            if all(point != member.point for member in population):
                objectives = Objectives(((yield point), landscape.get_cost(point)))
                population.append(Individual(point, objectives))
        population = tools.selNSGA2(population, size)
        parents = [list(m.point) for m in tools.selTournamentDCD(population * 4, size)]
        for first, second in zip(parents[::2], parents[1::2], strict=True):
            if rng.random() < 0.9:
                tools.cxUniform(first, second, indpb=0.5)
        offspring = [
            tuple(
                rng.choice([other for other in gene.options if other != option])
                if rng.random() < 1 / len(genes)
                else option
                for gene, option in zip(genes, child, strict=True)
            )
            for child in parents
        ]


BASELINES = {
    "regularized evolution": run_regularized_evolution,
    "local search": run_local_search,
    "Optuna TPE": partial(run_optuna_sampler, "TPESampler"),
    "Optuna GP": partial(run_optuna_sampler, "GPSampler"),
    "NSGA-II": run_nsga2,
}
