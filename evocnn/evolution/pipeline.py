"""Generates a batch of offspring by selection, crossover, mutation and vaccination."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from evocnn.evolution.archive import Observations
from evocnn.evolution.genotype import GenotypeEncoder
from evocnn.evolution.offspring import OffspringBatch
from evocnn.evolution.operators import selection, vaccination, variation
from evocnn.evolution.settings import Settings

SURROGATE_MUTATION_SCALE = 2.0
"""Multiplies the mutation rate when the surrogate model filters out poor offspring."""


@dataclass(frozen=True)
class VariationPipeline:
    """A disabled component is skipped, or replaced by the standard genetic operator."""

    encoder: GenotypeEncoder
    settings: Settings
    components: frozenset[str]
    prior_vaccines: np.ndarray

    def vary_best(
        self, observations: Observations, progress: float, rng: Generator
    ) -> OffspringBatch:
        """Generate offspring of the highest-scoring results."""
        settings, vaccinates = self.settings, "vaccination" in self.components
        ranking = selection.apply_immune_test(observations) if vaccinates else observations.ranking
        population, pool_size = ranking[: settings.population], 2 * settings.population
        if "annealing" in self.components:
            pool = selection.select_by_annealing(len(population), pool_size, progress)
        else:
            pool = selection.select_by_tournament(len(population), pool_size)
        ranks = rng.choice(pool, (settings.offspring, 2))
        if "hypermutation" in self.components:
            ranks[:, 0] = variation.expand_clones(pool, len(ranks), rng)
        relative_ranks = ranks[:, 0] / max(len(population) - 1, 1)
        batch = self._vary_parents(population[ranks], relative_ranks, observations, rng)
        if vaccinates:
            prior = vaccination.split_by_stage(self.prior_vaccines, self.encoder)
            vaccines = np.vstack([prior, vaccination.extract_vaccines(observations)])
            strengths = vaccination.compute_strengths(vaccines, observations)
            vaccination.inject_vaccines(batch, vaccines, strengths, settings.vaccination_rate, rng)
        return batch

    def vary_front(self, observations: Observations, rng: Generator) -> OffspringBatch:
        """Generate offspring of the Pareto front, without vaccination, which ignores cost."""
        population = selection.select_by_nsga2(observations.archive, 2 * self.settings.population)
        parents = rng.choice(population, (self.settings.offspring, 2))
        return self._vary_parents(parents, np.zeros(len(parents)), observations, rng)

    def _vary_parents(
        self, ids: np.ndarray, ranks: np.ndarray, observations: Observations, rng: Generator
    ) -> OffspringBatch:
        """Each row of `ids` is a parent and a mate. `ranks` are the parents', scaled to [0, 1]."""
        batch = OffspringBatch(observations.genotypes[ids[:, 0]], ids)
        if "crossover" in self.components:
            mates = observations.genotypes[ids[:, 1]]
            variation.cross_stages(batch, mates, self.settings.crossover_rate, self.encoder)
        scale = SURROGATE_MUTATION_SCALE if "model" in self.components else 1
        rate = self.settings.mutation_rate * scale
        if "hypermutation" in self.components:
            variation.apply_hypermutation(batch, ranks, rate, self.encoder, rng)
        else:
            variation.apply_mutation(batch, rate, self.encoder, rng)
        return batch
