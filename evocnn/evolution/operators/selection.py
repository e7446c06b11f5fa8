"""Survivor selection and parent selection."""

import numpy as np
from deap import base, tools

from evocnn.evolution.archive import Archive, Individual, Observations

INITIAL_TEMPERATURE, FINAL_TEMPERATURE = 0.4, 0.12


class ScalarFitness(base.Fitness):
    weights = (1.0,)


def apply_immune_test(observations: Observations) -> np.ndarray:
    """Exclude from the ranking vaccinated offspring below their parent (Jiao and Wang, 2000)."""
    ids, scores = observations.injected_ids, observations.scores
    has_passed = np.ones(len(scores), dtype=bool)
    has_passed[ids] = scores[ids] >= scores[observations.parent_ids[ids]]
    return observations.ranking[has_passed[observations.ranking]]


def select_by_nsga2(archive: Archive, count: int) -> np.ndarray:
    """Select ids by non-dominated rank, then by crowding distance (Deb et al., 2002)."""
    # DEAP's sort takes quadratic time, so it receives only the front and the latest results.
    return _get_ids(tools.selNSGA2(archive.get_front_and_latest(2 * count), count))


def select_by_annealing(population_size: int, count: int, progress: float) -> np.ndarray:
    """Sample ranks from a Boltzmann distribution that cools with `progress` (Jiao and Wang, 2000).

    It uses ranks because accuracies differ so little that they would be sampled almost uniformly.
    """
    temperature = INITIAL_TEMPERATURE * (FINAL_TEMPERATURE / INITIAL_TEMPERATURE) ** progress
    weights = np.exp(-np.arange(population_size) / population_size / temperature)
    return _get_ids(tools.selStochasticUniversalSampling(_create_individuals(weights), count))


def select_by_tournament(population_size: int, count: int) -> np.ndarray:
    """Sample ranks by binary tournament (Goldberg and Deb, 1991)."""
    individuals = _create_individuals(-np.arange(population_size))
    return _get_ids(tools.selTournament(individuals, count, tournsize=2))


def _create_individuals(values: np.ndarray) -> list[Individual]:
    return [Individual(rank, ScalarFitness((value,))) for rank, value in enumerate(values.tolist())]


def _get_ids(individuals: list[Individual]) -> np.ndarray:
    return np.array([individual.id for individual in individuals])
