"""Runs one optimizer on one landscape, and measures its regret or its hypervolume error."""

import random
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice

import numpy as np

from evocnn.evolution import STRATEGIES, Chromosome, Evolution
from experiments.sample_efficiency.baselines import BASELINES
from experiments.sample_efficiency.landscapes import Landscape, Point, TabularSpace

Result = tuple[Point, float]

HYPERVOLUME_AXES = {
    "MACs, above the worst score": (np.asarray, np.min),
    "log MACs, above the worst score": (np.log, np.min),
    "MACs, above the median score": (np.asarray, np.median),
    "log MACs, above the median score": (np.log, np.median),
}
"""A hypervolume depends on the cost scale and the reference point, so several are measured."""


@dataclass(frozen=True)
class Method:
    """A baseline optimizer or a strategy of `Evolution`, and its experimental conditions."""

    name: str
    without: tuple[str, ...] = ()
    noisy: bool = False
    concurrency: int = 1
    with_cost: bool = False

    def __str__(self) -> str:
        conditions = {
            f"without {' and '.join(self.without)}": self.without,
            "noisy": self.noisy,
            f"{self.concurrency} concurrent": self.concurrency > 1,
            "with costs": self.with_cost,
        }
        return ", ".join([self.name, *(text for text, applies in conditions.items() if applies)])

    def run_search(self, landscape: Landscape, seed: int) -> Iterator[Result]:
        """Yield the distinct evaluated points and their observed scores, indefinitely."""
        rng = random.Random(f"noise {seed}")

        def evaluate(point: Point) -> float:
            return landscape.sample_score(point, rng) if self.noisy else landscape.get_score(point)

        run = self._run_strategy if self.name in STRATEGIES else self._run_baseline
        return run(landscape, seed, evaluate)

    def _run_strategy(
        self, landscape: Landscape, seed: int, evaluate: Callable[[Point], float]
    ) -> Iterator[Result]:
        evolution = Evolution(landscape.genes, seed=seed, strategy=self.name, without=self.without)
        pending: deque[Chromosome] = deque()
        while True:
            while len(pending) < self.concurrency:
                pending.append(evolution.ask())
            chromosome = pending.popleft()
            point = tuple(chromosome.values())
            cost = landscape.get_cost(point) if self.with_cost else None
            evolution.tell(chromosome, score := evaluate(point), cost=cost)
            yield point, score

    def _run_baseline(
        self, landscape: Landscape, seed: int, evaluate: Callable[[Point], float]
    ) -> Iterator[Result]:
        search = BASELINES[self.name](landscape, random.Random(seed))
        scores: dict[Point, float] = {}
        point = next(search)
        while True:
            if point not in scores:
                scores[point] = evaluate(point)
                yield point, scores[point]
            point = search.send(scores[point])


def compute_regrets(method: Method, landscape: Landscape, seed: int, budget: int) -> list[float]:
    """Return the noise-free regret of the best observed point after each evaluation."""
    curve: list[float] = []
    best_observed = -np.inf
    for point, score in islice(method.run_search(landscape, seed), budget):
        if score > best_observed:
            best_observed, regret = score, landscape.best_score - landscape.get_score(point)
        curve.append(regret)
        if regret == 0 and not method.noisy:  # The optimum stays the incumbent.
            break
    return curve + [0.0] * (budget - len(curve))


def compute_front_gaps(method: Method, table: TabularSpace, seed: int, budget: int) -> list[float]:
    """Return the percentage of the optimal hypervolume missed, for each of `HYPERVOLUME_AXES`."""
    points = [point for point, _ in islice(method.run_search(table, seed), budget)]
    scores, costs = _get_objectives(table, points)
    return [
        100 * (1 - compute_hypervolume(scores, scale(costs), *reference) / optimum)
        for scale, reference, optimum in _compute_optima(table)
    ]


@cache
def _compute_optima(table: TabularSpace) -> list[tuple[Callable, tuple, float]]:
    scores, costs = _get_objectives(table, list(table.macs))
    optima = []
    for scale, get_floor in HYPERVOLUME_AXES.values():
        reference = get_floor(scores), scale(costs).max()
        optima.append((scale, reference, compute_hypervolume(scores, scale(costs), *reference)))
    return optima


def _get_objectives(table: TabularSpace, points: list[Point]) -> np.ndarray:
    return np.array([(table.get_score(point), table.get_cost(point)) for point in points]).T


def compute_hypervolume(scores: np.ndarray, costs: np.ndarray, floor: float, limit: float) -> float:
    """Return the area that the results dominate, up to the reference point (`floor`, `limit`)."""
    order = np.argsort(costs)
    heights = np.maximum(np.maximum.accumulate(scores[order]) - floor, 0)
    return float(heights @ np.diff(costs[order], append=limit))
