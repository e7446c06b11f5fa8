"""One search step: generate a very large neighborhood and rank it (Ahuja et al., 2002)."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Literal

import numpy as np
from numpy.random import Generator

from evocnn.evolution.archive import Observations
from evocnn.evolution.offspring import Offspring, OffspringBatch
from evocnn.evolution.operators import novelty, tabu, vaccination
from evocnn.evolution.pipeline import VariationPipeline
from evocnn.evolution.surrogate import acquisition
from evocnn.evolution.surrogate.model import SurrogateModel

ProposalMode = Literal["score", "front", "novelty"]

PARETO_WARMUP_COUNT = 20
"""The number of results with a cost that are required before an ask targets the Pareto front."""
RERANK_COUNT = 24
"""The number of valid offspring that are ranked again after repair."""
FREQUENCY_BONUS = 0.15
"""Added to the log priority of an offspring with an allele that has never been proposed."""
CONSTRAINT_PENALTY = 100.0
"""Subtracted from the log priority for each violated rule, which ranks the offspring last."""


class ImmuneSearch:
    """The `immune` strategy and, with most components disabled, the `genetic` one."""

    def __init__(self, pipeline: VariationPipeline, memory: tabu.SolutionMemory) -> None:
        self._pipeline, self._memory = pipeline, memory
        self._settings, self._components = pipeline.settings, pipeline.components
        self._surrogate = SurrogateModel(pipeline.encoder)

    def generate_offspring(
        self, observations: Observations, progress: float, rng: Generator
    ) -> Iterator[Offspring]:
        """Yield valid, new offspring by descending priority."""
        mode = self._select_mode(observations)
        batch = self._generate_batch(mode, observations, progress, rng)
        acquire: acquisition.AcquisitionFunction
        if "model" not in self._components:
            acquire = partial(acquisition.sample_random_acquisition, rng)
        elif mode == "front":
            acquire = acquisition.ExpectedHypervolumeImprovement(self._surrogate, observations)
        else:
            acquire = acquisition.ExpectedImprovement(self._surrogate, observations)

        def rank_rows(rows: list[int]) -> list[int]:
            subset = OffspringBatch(batch.genotypes[rows], batch.parent_ids[rows])
            priority = self._compute_priority(subset, mode, acquire(subset.genotypes), observations)
            return [rows[index] for index in np.argsort(-priority, kind="stable").tolist()]

        valid_rows = self._repair_rows(batch, rank_rows(list(range(len(batch.genotypes)))))
        # Repair can revert the change that ranked an offspring high, such as one to an inactive
        # gene. Repairing the whole batch is too slow, so only the top rows are ranked again.
        needs_reranking = self._memory.has_repair and "model" in self._components
        if needs_reranking and (top_rows := list(islice(valid_rows, RERANK_COUNT))):
            valid_rows = iter(rank_rows(top_rows))
        for row in valid_rows:
            yield batch.get_offspring(row, labels=() if mode == "score" else (mode,))

    def _select_mode(self, observations: Observations) -> ProposalMode:
        fraction, ask_count = self._settings.front_share, len(observations.genotypes)
        is_front_due = int(fraction * (ask_count + 1)) > int(fraction * ask_count)
        if is_front_due and len(observations.archive.with_cost) >= PARETO_WARMUP_COUNT:
            return "front"
        is_novelty_due = novelty.is_novelty_due(observations, self._settings.patience)
        return "novelty" if is_novelty_due and "novelty" in self._components else "score"

    def _generate_batch(
        self, mode: ProposalMode, observations: Observations, progress: float, rng: Generator
    ) -> OffspringBatch:
        if "breeding" not in self._components:
            samples = observations.encoder.sample_uniform(self._settings.offspring, rng)
            return OffspringBatch(samples, parent_ids=np.empty((len(samples), 0), dtype=int))
        if mode == "front":
            return self._pipeline.vary_front(observations, rng)
        batch = self._pipeline.vary_best(observations, progress, rng)
        if mode == "novelty":
            novelty.resample_genes(batch, observations.encoder, rng)
        return batch

    def _compute_priority(
        self,
        batch: OffspringBatch,
        mode: ProposalMode,
        values: acquisition.Acquisition,
        observations: Observations,
    ) -> np.ndarray:
        """Return the log acquisition value of each row, plus its bonuses, minus its penalties."""
        genotypes, vaccines = batch.genotypes, self._pipeline.prior_vaccines
        priority = np.log(values.expected_gain + 1e-30)
        if len(observations.pending_ids):
            priority -= CONSTRAINT_PENALTY * novelty.is_near_pending(genotypes, observations)
        if mode == "novelty":
            priority -= CONSTRAINT_PENALTY * novelty.is_near_archive(genotypes, observations)
        if mode != "front" and "tabu" in self._components:
            priority += FREQUENCY_BONUS * tabu.compute_allele_rarity(genotypes, observations)
            if batch.parent_ids.size:
                is_tabu = tabu.find_tabu_moves(batch, observations, self._settings.tenure)
                priority -= CONSTRAINT_PENALTY * tabu.apply_aspiration(is_tabu, values.may_be_best)
        if mode != "front" and "vaccination" in self._components and len(vaccines):
            priority += vaccination.compute_prior_bonus(genotypes, vaccines, observations)
        return priority

    def _repair_rows(self, batch: OffspringBatch, rows: list[int]) -> Iterator[int]:
        """Repair `rows` lazily and in place, and yield those that are valid and new."""
        for row in rows:
            if genotype := self._memory.admit_genotype(tuple(batch.genotypes[row].tolist())):
                batch.replace_row(row, genotype)
                yield row
