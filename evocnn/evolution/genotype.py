"""Chromosomes encoded as rows of option indices, so that a batch of offspring is one array."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from evocnn.errors import InputError
from evocnn.evolution.genes import Chromosome, Gene

Genotype = tuple[int, ...]
"""For each gene, the index of the selected option."""

UNSET = -1
"""The option index of a gene that a partial chromosome omits."""


class GenotypeEncoder:
    """Encodes, samples and compares the genotypes of a list of genes."""

    def __init__(self, genes: Sequence[Gene]) -> None:
        self.genes = tuple(genes)
        if not self.genes or not all(isinstance(gene, Gene) for gene in self.genes):
            raise InputError(f"`genes` must be a list of at least one Gene, got {genes!r}.")
        self.names = [gene.name for gene in self.genes]
        name, count = Counter(self.names).most_common(1)[0]
        if count > 1:
            raise InputError(f"Gene names must be unique, but {count} genes are named {name!r}.")
        self.sizes = np.array([len(gene.options) for gene in self.genes])
        self.is_ordered = np.array([gene.ordered for gene in self.genes], dtype=bool)
        stages = [i if gene.stage is None else gene.stage for i, gene in enumerate(self.genes)]
        self.stages = np.unique([stages.index(stage) for stage in stages], return_inverse=True)[1]
        """The stage index of each gene. A gene without a stage forms its own."""
        self.offsets = self.sizes.cumsum() - self.sizes
        """`genotype + offsets` are allele indices, which number all options of all genes."""
        self.allele_count = int(self.sizes.sum())
        self._option_indices = {
            gene.name: {option: i for i, option in enumerate(gene.options)} for gene in self.genes
        }

    def __len__(self) -> int:
        return len(self.genes)

    def decode(self, genotype: Genotype) -> Chromosome:
        pairs = zip(self.genes, genotype, strict=True)
        return Chromosome({gene.name: gene.options[i] for gene, i in pairs})

    def encode(self, chromosome: Mapping[str, Any], *, partial: bool = False) -> Genotype:
        if not isinstance(chromosome, Mapping):
            raise InputError(f"Expected a mapping from gene name to option, got {chromosome!r}.")
        indices = dict.fromkeys(self.names, UNSET)
        for name, option in chromosome.items():
            if name not in indices:
                raise InputError(f"Unknown gene {name!r}. The genes are {self.names}.")
            try:
                indices[name] = self._option_indices[name][option]
            except (KeyError, TypeError):
                options = list(self._option_indices[name])
                raise InputError(f"Gene {name!r} accepts {options}, got {option!r}.") from None
        if not partial and len(chromosome) < len(indices):
            missing = [name for name in indices if name not in chromosome]
            raise InputError(f"The chromosome has no option for the genes {missing}.")
        return tuple(indices.values())

    def encode_one_hot(self, genotypes: np.ndarray) -> np.ndarray:
        one_hot = np.zeros((len(genotypes), self.allele_count))
        one_hot[np.arange(len(genotypes))[:, None], genotypes + self.offsets] = 1
        return one_hot

    def sample_uniform(self, count: int, rng: Generator) -> np.ndarray:
        return (rng.random((count, len(self))) * self.sizes).astype(int)

    def sample_latin_hypercube(self, count: int, rng: Generator) -> np.ndarray:
        columns = [rng.permutation(np.resize(rng.permutation(n), count)) for n in self.sizes]
        return np.column_stack(columns)

    def get_neighbors(self, genotype: Genotype) -> Iterator[Genotype]:
        """Yield every genotype at Hamming distance 1, in gene order."""
        for i, size in enumerate(self.sizes):
            for option in range(size):
                if option != genotype[i]:
                    yield (*genotype[:i], option, *genotype[i + 1 :])

    def enumerate_genotypes(self, rng: Generator) -> Iterator[Genotype]:
        """Yield every genotype once, with a random stride that is coprime to their count."""
        sizes = self.sizes.tolist()
        divisors = [math.prod(sizes[:i]) for i in range(len(sizes))]
        total = math.prod(sizes)
        start, stride = (int.from_bytes(rng.bytes(total.bit_length())) for _ in range(2))
        while math.gcd(stride, total) > 1:
            stride += 1
        for step in range(total):
            index = (start + step * stride) % total
            yield tuple(index // divisor % n for divisor, n in zip(divisors, sizes, strict=True))

    def compute_min_distances(self, genotypes: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Return the Hamming distance from each of `genotypes` to the nearest of `others`."""
        match_counts = self.encode_one_hot(genotypes) @ self.encode_one_hot(others).T
        return len(self) - match_counts.max(axis=1, initial=0)
