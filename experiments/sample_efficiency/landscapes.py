"""Search spaces with known scores: tabular NAS benchmarks and NK landscapes."""

import csv
import random
from pathlib import Path
from typing import Protocol

import numpy as np

from evocnn.evolution import Gene

Point = tuple[int, ...]
"""An option for each gene, in order."""


class Landscape(Protocol):
    genes: list[Gene]
    best_score: float

    def get_score(self, point: Point) -> float:
        """Return the noise-free score."""

    def sample_score(self, point: Point, rng: random.Random) -> float:
        """Return the score of a single training run."""

    def get_cost(self, point: Point) -> float: ...


class TabularSpace:
    """A CSV file with genes g0, g1..., an accuracy for each run acc0, acc1..., and macs."""

    def __init__(self, path: Path, ordered: bool) -> None:
        with path.open(newline="") as file:
            reader = csv.DictReader(file)
            rows, columns = list(reader), reader.fieldnames or []
        names = [column for column in columns if column.startswith("g")]
        runs = [column for column in columns if column.startswith("acc")]
        self.accuracies, self.macs = {}, {}
        for row in rows:
            point = tuple(int(row[name]) for name in names)
            self.accuracies[point] = [float(row[column]) for column in runs if row[column]]
            self.macs[point] = float(row["macs"])
        self.genes = [
            Gene(name, tuple(sorted({point[i] for point in self.macs})), ordered=ordered)
            for i, name in enumerate(names)
        ]
        self.best_score = max(map(self.get_score, self.macs))

    def get_score(self, point: Point) -> float:
        return sum(self.accuracies[point]) / len(self.accuracies[point])

    def sample_score(self, point: Point, rng: random.Random) -> float:
        return rng.choice(self.accuracies[point])

    def get_cost(self, point: Point) -> float:
        return self.macs[point]


class NKLandscape:
    """Kauffman's NK model: each of n genes adds a random term that also depends on the next k.

    Scores are in points out of 100. The chain is not cyclic, so the optimum is exact.
    """

    def __init__(self, seed: int, n: int = 20, k: int = 1, options: int = 3) -> None:
        self.genes = [Gene(f"g{i}", tuple(range(options))) for i in range(n)]
        self.k = k
        shape = (n - k, *[options] * (k + 1))
        self.terms = np.random.default_rng(seed).random(shape) * 100 / (n - k)
        best_sums = np.zeros([options] * k)
        for term in self.terms:
            best_sums = (best_sums[..., None] + term).max(axis=0)
        self.best_score = float(best_sums.max())

    def get_score(self, point: Point) -> float:
        return float(sum(a[point[i : i + self.k + 1]] for i, a in enumerate(self.terms)))

    def sample_score(self, point: Point, rng: random.Random) -> float:
        return rng.gauss(self.get_score(point), 1.0)

    def get_cost(self, point: Point) -> float:
        return 1.0 + sum(point)
