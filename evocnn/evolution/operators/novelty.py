"""Novelty search: distance from an archive of all proposals (Lehman and Stanley, 2011)."""

import numpy as np
from numpy.random import Generator

from evocnn.evolution.archive import Observations
from evocnn.evolution.genotype import GenotypeEncoder
from evocnn.evolution.offspring import OffspringBatch

NOVELTY_PERIOD = 5
"""While the search stagnates, one ask in this many proposes a novel chromosome."""
MEAN_RESAMPLED_GENES = 3


def is_novelty_due(observations: Observations, stagnation_limit: int) -> bool:
    is_stagnant = observations.stagnation_count >= stagnation_limit
    return is_stagnant and len(observations.genotypes) % NOVELTY_PERIOD == 0


def resample_genes(batch: OffspringBatch, encoder: GenotypeEncoder, rng: Generator) -> None:
    """Resample a few genes of each offspring, which measured better than resampling all."""
    mask = rng.random(batch.genotypes.shape) < MEAN_RESAMPLED_GENES / len(encoder)
    batch.set_genes("novelty", mask, encoder.sample_uniform(len(mask), rng))


def is_near_archive(genotypes: np.ndarray, observations: Observations) -> np.ndarray:
    distances = observations.encoder.compute_min_distances(genotypes, observations.genotypes)
    return distances < max(np.median(distances), 2)


def is_near_pending(genotypes: np.ndarray, observations: Observations) -> np.ndarray:
    """Mask the genotypes within one gene of a pending proposal, which add little information."""
    pending = observations.genotypes[observations.pending_ids]
    return observations.encoder.compute_min_distances(genotypes, pending) <= 1
