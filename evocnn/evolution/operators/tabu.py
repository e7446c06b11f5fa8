"""Tabu memory of solutions, recent moves and allele frequencies (Glover, 1989 and 1990)."""

from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from evocnn.evolution.archive import Observations
from evocnn.evolution.genes import Chromosome
from evocnn.evolution.genotype import Genotype, GenotypeEncoder
from evocnn.evolution.offspring import OffspringBatch

Repair = Callable[[Chromosome], Mapping[str, Any] | None]
Identity = Callable[[Chromosome], Hashable]

CACHE_SIZE = 2**16


class SolutionMemory:
    """Admits a genotype only if it is valid and not equivalent to an earlier proposal."""

    def __init__(self, encoder: GenotypeEncoder, repair: Repair | None, identity: Identity | None):
        @lru_cache(CACHE_SIZE)
        def repair_genotype(genotype: Genotype) -> Genotype | None:
            if repair is None:
                return genotype
            chromosome = repair(encoder.decode(genotype))
            return None if chromosome is None else encoder.encode(chromosome)

        @lru_cache(CACHE_SIZE)
        def get_identity(genotype: Genotype) -> Hashable:
            return genotype if identity is None else identity(encoder.decode(genotype))

        self.has_repair = repair is not None
        self._repair_genotype, self._get_identity = repair_genotype, get_identity
        self._identities: set[Hashable] = set()
        self.ids: dict[Genotype, int] = {}

    def add_genotype(self, genotype: Genotype, id: int) -> None:
        self._identities.add(self._get_identity(genotype))
        self.ids[genotype] = id

    def admit_genotype(self, genotype: Genotype) -> Genotype | None:
        """Return the repaired genotype, or None if it is invalid or a duplicate."""
        valid = None if genotype in self.ids else self._repair_genotype(genotype)
        return None if valid is None or self._get_identity(valid) in self._identities else valid


def find_tabu_moves(batch: OffspringBatch, observations: Observations, tenure: int) -> np.ndarray:
    """Mask the offspring that reverse a recent improving move or repeat a non-improving one."""
    encoder, completed_ids = observations.encoder, observations.completed_ids
    recent_ids = completed_ids[max(len(completed_ids) - tenure, 0) :]
    alleles = observations.genotypes + encoder.offsets
    old, new = alleles[observations.parent_ids[recent_ids]], alleles[recent_ids]
    improved = observations.beats_parent[recent_ids, None]
    is_tabu = np.zeros((encoder.allele_count, encoder.allele_count), dtype=bool)
    is_tabu[np.where(improved, new, old), np.where(improved, old, new)] = old != new
    return is_tabu[alleles[batch.parent_ids[:, 0]], batch.genotypes + encoder.offsets].any(axis=1)


def apply_aspiration(is_tabu: np.ndarray, may_be_best: np.ndarray) -> np.ndarray:
    """Clear the tabu status of the offspring that the surrogate model rates as a possible best."""
    return is_tabu & ~may_be_best


def compute_allele_rarity(genotypes: np.ndarray, observations: Observations) -> np.ndarray:
    """Return 1 / sqrt(1 + n), where n counts the proposals with a genotype's rarest allele."""
    offsets, allele_count = observations.encoder.offsets, observations.encoder.allele_count
    counts = np.bincount((observations.genotypes + offsets).ravel(), minlength=allele_count)
    return 1 / np.sqrt(1 + counts[genotypes + offsets].min(axis=1))
