"""Vaccination: copying alleles that are known to be good into offspring (Jiao and Wang, 2000).

A vaccine is a genotype in which most genes are `UNSET`. An array holds one vaccine per row.
"""

import numpy as np
from numpy.random import Generator

from evocnn.evolution.archive import Observations, compute_quantiles
from evocnn.evolution.genotype import UNSET, GenotypeEncoder
from evocnn.evolution.offspring import OffspringBatch

VACCINES_PER_OFFSPRING = 4
STRENGTH_DECAY = 0.7
"""Multiplies a vaccine's strength for each failed immune test. A pass cancels two failures."""
PRIOR_WEIGHT = 3.0
"""Divided by the result count, the log priority bonus for matching a prior vaccine."""


def split_by_stage(vaccines: np.ndarray, encoder: GenotypeEncoder) -> np.ndarray:
    """Replace each vaccine that sets every gene by one vaccine for each stage."""
    is_complete = (vaccines != UNSET).all(axis=1)
    stage_masks = np.unique(encoder.stages)[:, None] == encoder.stages
    per_stage = (np.where(stage_masks, vaccine, UNSET) for vaccine in vaccines[is_complete])
    return np.vstack([vaccines[~is_complete], *per_stage])


def extract_vaccines(observations: Observations) -> np.ndarray:
    """Return a vaccine for each gene, with the allele whose results have the best mean rank."""
    encoder, ids = observations.encoder, observations.completed_ids
    one_hot = encoder.encode_one_hot(observations.genotypes[ids])
    # A pseudo-count of 1 at the median rank shrinks the estimate for a rarely evaluated allele.
    means = (compute_quantiles(observations.scores[ids]) - 0.5) @ one_hot / (one_hot.sum(0) + 1)
    best_options = [gene_means.argmax() for gene_means in np.split(means, encoder.offsets[1:])]
    return np.where(np.eye(len(encoder), dtype=bool), best_options, UNSET)


def compute_strengths(vaccines: np.ndarray, observations: Observations) -> np.ndarray:
    """Return each vaccine's injection probability, which decays with failed immune tests."""
    failure_counts = np.zeros(observations.encoder.allele_count)
    increments = np.where(observations.beats_parent[observations.injected_ids], -2, 1)
    np.add.at(failure_counts, observations.injected_alleles, increments)
    counts = np.where(vaccines == UNSET, 0, failure_counts[vaccines + observations.encoder.offsets])
    return STRENGTH_DECAY ** counts.max(axis=1, initial=0)


def inject_vaccines(
    batch: OffspringBatch, vaccines: np.ndarray, strengths: np.ndarray, rate: float, rng: Generator
) -> None:
    """Copy randomly selected vaccines into the fraction `rate` of the offspring."""
    row_count = len(batch.genotypes)
    is_selected = rng.random(row_count) < rate
    injected = np.full_like(batch.genotypes, UNSET)
    for indices in rng.integers(len(vaccines), size=(VACCINES_PER_OFFSPRING, row_count)):
        is_applied = is_selected & (rng.random(row_count) < strengths[indices])
        injected = np.where(is_applied[:, None] & (injected == UNSET), vaccines[indices], injected)
    batch.set_genes("vaccination", injected != UNSET, injected)


def compute_prior_bonus(
    genotypes: np.ndarray, vaccines: np.ndarray, observations: Observations
) -> np.ndarray:
    """Return a decaying log priority bonus for matching partial vaccines (Hvarfner et al., 2022).

    The surrogate model would otherwise override them. Complete vaccines are evaluated directly.
    """
    partial = vaccines[(vaccines == UNSET).any(axis=1)]
    matches = ((genotypes[:, None] == partial) | (partial == UNSET)).all(axis=2)
    strengths = compute_strengths(partial, observations)
    return matches @ strengths * PRIOR_WEIGHT / len(observations.completed_ids)
