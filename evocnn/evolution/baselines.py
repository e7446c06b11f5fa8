"""The initial population, and the random and greedy strategies."""

from collections.abc import Iterator, Sequence
from itertools import islice

from numpy.random import Generator

from evocnn.evolution.archive import Archive, Observations
from evocnn.evolution.genotype import UNSET, Genotype, GenotypeEncoder
from evocnn.evolution.offspring import Offspring

MAX_RANDOM_SAMPLES = 1_000
"""After this many rejected uniform samples, the space is enumerated."""
MAX_ENUMERATED_GENOTYPES = 50_000
"""After this many rejected genotypes in the enumeration, the space counts as exhausted."""


def create_initial_population(
    encoder: GenotypeEncoder, vaccines: Sequence[Genotype], size: int, rng: Generator
) -> list[Offspring]:
    """Return the vaccines that set every gene, then Latin hypercube samples up to `size`."""
    complete = [Offspring(vaccine, ("vaccine",)) for vaccine in vaccines if UNSET not in vaccine]
    samples = encoder.sample_latin_hypercube(max(size - len(complete), 0), rng)
    return complete + [Offspring(tuple(genotype), ("draw",)) for genotype in samples.tolist()]


def generate_random_offspring(archive: Archive, rng: Generator) -> Iterator[Offspring]:
    """Yield uniform samples (Bergstra and Bengio, 2012), then enumerate the space."""
    encoder = archive.encoder
    for _ in range(MAX_RANDOM_SAMPLES):
        yield Offspring(tuple(encoder.sample_uniform(1, rng)[0].tolist()), ("draw",))
    # If valid chromosomes are too rare to sample, neighbors of valid ones are the best chance.
    neighbors = (n for known in reversed(archive.genotypes) for n in encoder.get_neighbors(known))
    for genotypes in (neighbors, encoder.enumerate_genotypes(rng)):
        for genotype in islice(genotypes, MAX_ENUMERATED_GENOTYPES + len(archive.genotypes)):
            yield Offspring(genotype, ("sweep",))


def generate_greedy_offspring(observations: Observations) -> Iterator[Offspring]:
    """Grow the best chromosome by one layer at a time; without depth genes, this is hill climbing.

    The best initial chromosome is reduced to its minimum depth. Its best descendant then has one
    depth gene incremented or, once every increment has been proposed, one other gene changed.
    """
    encoder, archive = observations.encoder, observations.archive
    depth_genes = [i for i, gene in enumerate(encoder.genes) if gene.depth]
    ranking = observations.ranking.tolist()
    if depth_genes:
        if not any(record.proposal.parents for record in archive.records):
            best = archive.genotypes[ranking[0]]
            shallowest = tuple(0 if i in depth_genes else option for i, option in enumerate(best))
            yield Offspring(shallowest, ("cut",), (ranking[0],))
        ranking.sort(key=lambda id: not archive.records[id].proposal.parents)
    for parent_id in ranking:
        parent = archive.genotypes[parent_id]
        for i in depth_genes:
            if (depth := parent[i] + 1) < encoder.sizes[i]:
                yield Offspring((*parent[:i], depth, *parent[i + 1 :]), ("growth",), (parent_id,))
        for neighbor in encoder.get_neighbors(parent):
            if all(neighbor[i] == parent[i] for i in depth_genes):
                yield Offspring(neighbor, ("mutation",), (parent_id,))
