"""A small synthetic architecture search problem, and an ask-and-tell loop for it."""

import math
from collections import deque

import pytest

from evocnn.evolution import Evolution, Gene


class ToyProblem:
    """Three stages of depth, width and pooling. A stage may be empty, and the cost is bounded."""

    genes = tuple(
        gene
        for stage in "abc"
        for gene in (
            Gene(f"{stage}.depth", (0, 1, 2, 3), ordered=True, stage=stage, depth=True),
            Gene(f"{stage}.width", (8, 16, 32, 64, 128), ordered=True, stage=stage),
            Gene(f"{stage}.pool", ("max", "mean", None), stage=stage),
        )
    )

    def get_score(self, chromosome):
        """The maximum is 0, with 2 layers of 32 filters and max pooling in each stage."""
        return -sum(
            abs(chromosome[f"{stage}.depth"] - 2)
            + abs(math.log2(chromosome[f"{stage}.width"] / 32))
            + (chromosome[f"{stage}.pool"] != "max")
            for stage in "abc"
        )

    def get_cost(self, chromosome):
        return 1 + sum(chromosome[f"{s}.depth"] * chromosome[f"{s}.width"] for s in "abc")

    def repair(self, chromosome):
        if self.get_cost(chromosome) > 300:
            return None
        return {**chromosome, "c.width": 8} if chromosome["c.depth"] == 0 else chromosome

    def create_evolution(self, **options):
        return Evolution(self.genes, **options)

    def run_search(self, ask_count, *, concurrency=1, with_cost=False, get_score=None, **options):
        evolution, pending = self.create_evolution(**options), deque()
        for number in range(1, ask_count + 1):
            pending.append(evolution.ask())
            while pending and (len(pending) == concurrency or number == ask_count):
                chromosome = pending.popleft()
                cost = self.get_cost(chromosome) if with_cost else None
                evolution.tell(chromosome, (get_score or self.get_score)(chromosome), cost=cost)
        return evolution


@pytest.fixture
def problem():
    return ToyProblem()
