"""Cloning, crossover and mutation."""

import numpy as np
from deap import tools
from numpy.random import Generator

from evocnn.evolution.genotype import GenotypeEncoder
from evocnn.evolution.offspring import OffspringBatch

ADJACENT_STEP_PROBABILITY = 0.8
"""The probability that hypermutation moves an ordered gene to an adjacent option."""
MIN_MUTATION_SCALE, MAX_MUTATION_SCALE = 0.6, 1.6


def expand_clones(ranks: np.ndarray, count: int, rng: Generator) -> np.ndarray:
    """Resample `ranks` in proportion to 1 / (rank + 1) (de Castro and Von Zuben, 2002)."""
    weights = 1 / (ranks + 1)
    return rng.choice(ranks, count, p=weights / weights.sum())


def cross_stages(
    batch: OffspringBatch, mates: np.ndarray, rate: float, encoder: GenotypeEncoder
) -> None:
    """Apply uniform crossover of whole stages to a fraction `rate` of rows (Syswerda, 1989)."""
    stage_mask = np.zeros((len(mates), encoder.stages.max() + 1), dtype=bool)
    crossed_rows = stage_mask[: round(rate * len(mates))]
    flags, _ = tools.cxUniform([False] * crossed_rows.size, [True] * crossed_rows.size, indpb=0.5)
    crossed_rows[:] = np.reshape(flags, crossed_rows.shape)
    batch.set_genes("crossover", stage_mask[:, encoder.stages], mates)


def apply_mutation(
    batch: OffspringBatch, rate: float, encoder: GenotypeEncoder, rng: Generator
) -> None:
    """Change each gene with the probability `rate` / gene count (Holland, 1975)."""
    mask = rng.random(batch.genotypes.shape) < rate / len(encoder)
    batch.set_genes("mutation", mask, _sample_other_options(batch.genotypes, encoder.sizes, rng))


def apply_hypermutation(
    batch: OffspringBatch, ranks: np.ndarray, rate: float, encoder: GenotypeEncoder, rng: Generator
) -> None:
    """Scale `rate` by parent rank, from 0 (best) to 1 (worst) (de Castro and Von Zuben, 2002)."""
    genotypes, shape, sizes = batch.genotypes, batch.genotypes.shape, encoder.sizes
    scales = MIN_MUTATION_SCALE + (MAX_MUTATION_SCALE - MIN_MUTATION_SCALE) * ranks
    mask = rng.random(shape) < (rate / len(encoder) * scales)[:, None]
    steps = np.where(rng.random(shape) < 0.5, -1, 1)
    steps = np.where((genotypes + steps < 0) | (genotypes + steps >= sizes), -steps, steps)
    is_step = encoder.is_ordered & (sizes > 1) & (rng.random(shape) < ADJACENT_STEP_PROBABILITY)
    options = np.where(is_step, genotypes + steps, _sample_other_options(genotypes, sizes, rng))
    batch.set_genes("hypermutation", mask, options)


def _sample_other_options(genotypes: np.ndarray, sizes: np.ndarray, rng: Generator) -> np.ndarray:
    shifts = 1 + (rng.random(genotypes.shape) * (sizes - 1)).astype(int)
    return (genotypes + shifts) % sizes
