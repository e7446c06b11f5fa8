"""All proposals and results so far. An ask depends on no other state, so a search can resume."""

from bisect import bisect
from dataclasses import dataclass, field, replace

import numpy as np
from deap import base

from evocnn.evolution.genotype import Genotype, GenotypeEncoder
from evocnn.evolution.records import Proposal, Record


class Objectives(base.Fitness):
    """A score to maximize and a cost to minimize."""

    weights = (1.0, -1.0)


@dataclass(frozen=True)
class Individual:
    """An id with a fitness, as DEAP's selection operators require."""

    id: int
    fitness: base.Fitness


@dataclass
class Archive:
    """The records and genotypes of a search, indexed by proposal id."""

    encoder: GenotypeEncoder
    records: list[Record] = field(default_factory=list)
    genotypes: list[Genotype] = field(default_factory=list)
    completed_ids: list[int] = field(default_factory=list)
    """The ids that have a result, in the order of the `tell` calls."""
    with_cost: list[Individual] = field(default_factory=list)
    """The results with both a score and a cost. Failures would corrupt DEAP's ranking."""
    front: list[Individual] = field(default_factory=list)
    """The Pareto front of `with_cost`, by ascending cost."""
    injections: list[tuple[int, int]] = field(default_factory=list)
    """An (id, allele index) pair for each vaccinated gene of a completed proposal."""

    def add_proposal(self, proposal: Proposal, genotype: Genotype) -> None:
        self.records.append(Record(proposal))
        self.genotypes.append(genotype)

    def record_result(
        self, id: int, score: float | None, cost: float | None, failure: str | None
    ) -> None:
        self.records[id] = replace(
            self.records[id], score=score, cost=cost, failure=failure, told=len(self.completed_ids)
        )
        self.completed_ids.append(id)
        for gene in map(self.encoder.names.index, self.records[id].proposal.vaccinated):
            self.injections.append((id, int(self.encoder.offsets[gene]) + self.genotypes[id][gene]))
        if score is not None and cost is not None:
            self.with_cost.append(Individual(id, Objectives((score, cost))))
            self._update_pareto_front(self.with_cost[-1])

    def get_front_and_latest(self, count: int) -> list[Individual]:
        """Return up to `count` evenly spaced front members, then the latest `count` results."""
        indices = np.linspace(0, len(self.front) - 1, min(count, len(self.front))).round()
        selected = [self.front[int(index)] for index in indices] + self.with_cost[-count:]
        return list({individual.id: individual for individual in selected}.values())

    def _update_pareto_front(self, new: Individual) -> None:
        def get_sort_key(individual: Individual) -> tuple[float, float]:
            score, cost = individual.fitness.values
            return cost, -score

        # On a sorted front, only adjacent members can dominate or be dominated by a new result.
        start = end = bisect(self.front, get_sort_key(new), key=get_sort_key)
        if start and self.front[start - 1].fitness.dominates(new.fitness):
            return
        while end < len(self.front) and new.fitness.dominates(self.front[end].fitness):
            end += 1
        self.front[start:end] = [new]


class Observations:
    """A snapshot of the archive as arrays, built for each ask."""

    def __init__(self, archive: Archive) -> None:
        self.archive, self.encoder, records = archive, archive.encoder, archive.records
        self.genotypes = np.array(archive.genotypes, dtype=int).reshape(-1, len(self.encoder))
        self.completed_ids = np.array(archive.completed_ids, dtype=int)
        self.pending_ids = np.array([r.proposal.id for r in records if r.told is None], dtype=int)
        self.scores = np.array([-np.inf if r.score is None else r.score for r in records])
        """Indexed by id; -inf for a failed or pending proposal."""
        self.ranking = np.argsort(-self.scores, kind="stable")[: np.isfinite(self.scores).sum()]
        """The ids that have a score, best first."""
        proposals = (record.proposal for record in records)
        self.parent_ids = np.array([p.parents[0] if p.parents else p.id for p in proposals], int)
        """The first parent of each proposal, or its own id if it has none."""
        self.beats_parent = self.scores > self.scores[self.parent_ids]
        self.injected_ids, self.injected_alleles = (
            np.array(archive.injections, int).reshape(-1, 2).T
        )

    @property
    def stagnation_count(self) -> int:
        """The number of results since the best one."""
        return len(self.completed_ids) - 1 - int(self.scores[self.completed_ids].argmax())


def compute_quantiles(values: np.ndarray) -> np.ndarray:
    """Return the ranks of `values`, scaled into (0, 1). Ties get their mean rank."""
    ordered = np.sort(values)
    doubled_ranks = ordered.searchsorted(values) + ordered.searchsorted(values, "right")
    return doubled_ranks / (2 * len(values))
