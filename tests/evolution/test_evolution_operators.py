"""Unit tests of the evolutionary operators and the surrogate model."""

import numpy as np
import pytest

from evocnn.evolution import Gene, Proposal
from evocnn.evolution.archive import Archive, Observations
from evocnn.evolution.genotype import UNSET, GenotypeEncoder
from evocnn.evolution.isolation import isolate_global_state
from evocnn.evolution.offspring import OffspringBatch
from evocnn.evolution.operators import novelty, selection, tabu, vaccination, variation
from evocnn.evolution.surrogate.kernel import KernelFamily
from evocnn.evolution.surrogate.model import SurrogateModel

ENCODER = GenotypeEncoder(
    [
        Gene("w", range(7), ordered=True, stage="first"),
        Gene("x", range(3), stage="second"),
        Gene("y", range(3), stage="first"),
        Gene("z", range(3)),
    ]
)


@pytest.fixture
def rng():
    with isolate_global_state(rng := np.random.default_rng(0)):
        yield rng


def create_observations(*results):
    """Each result is (genotype, score[, proposal fields]). A score of None means pending."""
    archive = Archive(ENCODER)
    for id, (genotype, score, *fields) in enumerate(results):
        proposal = Proposal(id, dict(ENCODER.decode(genotype)), **dict(*fields))
        archive.add_proposal(proposal, genotype)
        if score is not None:
            archive.record_result(id, score, None, None)
    return Observations(archive)


def create_batch(genotypes, parent_id=0):
    return OffspringBatch(np.array(genotypes), np.full((len(genotypes), 2), parent_id))


def test_crossover_exchanges_whole_stages_at_the_crossover_rate(rng):
    batch = create_batch([(0, 0, 0, 0)] * 400)
    variation.cross_stages(batch, np.ones((400, 4), dtype=int), 0.5, ENCODER)
    assert (batch.genotypes[:, 0] == batch.genotypes[:, 2]).all()
    assert len(np.unique(batch.genotypes, axis=0)) == 8
    assert batch.genotypes.mean() == pytest.approx(0.25, abs=0.04)


def test_better_parents_have_more_clones_and_fewer_mutations(rng):
    clone_counts = np.bincount(variation.expand_clones(np.arange(3), 1000, rng))
    assert clone_counts[0] > clone_counts[1] > clone_counts[2]
    batch = create_batch([(3, 0, 0, 0)] * 2000)
    variation.apply_hypermutation(batch, np.repeat([0.0, 1.0], 1000), 1.0, ENCODER, rng)
    best_rate, worst_rate = (batch.genotypes != (3, 0, 0, 0)).reshape(2, -1).mean(axis=1)
    assert worst_rate > 2 * best_rate > 0


@pytest.mark.parametrize("start", [0, 3, 6])
def test_ordered_genes_mostly_mutate_to_an_adjacent_option(rng, start):
    batch = create_batch([(start, 0, 0, 0)] * 1000)
    variation.apply_hypermutation(batch, np.ones(1000), 100, ENCODER, rng)
    assert set(batch.genotypes[:, 0]) == set(range(7)) - {start}
    assert (abs(batch.genotypes[:, 0] - start) == 1).mean() > 0.75


def test_selection_pressure_rises_as_the_temperature_falls(rng):
    early, late = (selection.select_by_annealing(6, 600, progress) for progress in (0, 1))
    assert 1 / 6 < (early == 0).mean() < 0.5 < (late == 0).mean()


def test_vaccines_are_extracted_from_the_best_results():
    results = ((5, 1, 2, 0), 0.9), ((0, 0, 0, 1), 0.1), ((5, 1, 0, 2), 0.5)
    vaccines = vaccination.extract_vaccines(create_observations(*results))
    assert vaccines.diagonal().tolist() == [5, 1, 2, 0]


def test_a_complete_vaccine_is_split_by_stage():
    vaccines = vaccination.split_by_stage(np.array([(5, 1, 2, 0)]), ENCODER)
    assert vaccines.tolist() == [[5, UNSET, 2, UNSET], [UNSET, 1, UNSET, UNSET], [*[UNSET] * 3, 0]]


def test_vaccines_are_injected_at_the_vaccination_rate(rng):
    batch = create_batch([(0, 0, 0, 0)] * 1000)
    vaccines = np.array([(UNSET, 2, UNSET, UNSET), (UNSET, UNSET, 2, UNSET)])
    vaccination.inject_vaccines(batch, vaccines, np.array([1.0, 0.0]), 0.3, rng)
    assert (batch.genotypes == 2).mean(axis=0) == pytest.approx([0, 0.3, 0, 0], abs=0.05)


def test_a_failed_immune_test_keeps_the_parent_and_weakens_the_vaccine():
    observations = create_observations(
        ((0, 0, 0, 0), 0.5),
        ((0, 1, 0, 0), 0.4, {"parents": (0,), "vaccinated": ("x",)}),
        ((1, 1, 0, 0), 0.3, {"parents": (0,), "vaccinated": ("x",)}),
        ((0, 0, 1, 0), 0.6, {"parents": (0,), "vaccinated": ("y",)}),
        ((0, 0, 0, 1), 0.2, {"parents": (0,)}),
    )
    assert selection.apply_immune_test(observations).tolist() == [3, 0, 4]
    vaccines = np.array([(UNSET, 1, UNSET, UNSET), (UNSET, UNSET, 1, UNSET)])
    failed_strength, passed_strength = vaccination.compute_strengths(vaccines, observations)
    assert failed_strength < 0.5 < passed_strength


def test_a_move_is_tabu_during_its_tenure_unless_aspiration_applies():
    observations = create_observations(
        ((0, 0, 0, 0), 0.5),
        ((0, 1, 0, 0), 0.6, {"parents": (0,)}),
        ((0, 1, 1, 0), 0.4, {"parents": (1,)}),
    )
    reverses_improvement, repeats_failure, unrelated = (1, 0, 0, 0), (1, 1, 1, 0), (0, 2, 2, 0)
    batch = create_batch([reverses_improvement, repeats_failure, unrelated], parent_id=1)
    masks = [tabu.find_tabu_moves(batch, observations, tenure).tolist() for tenure in (9, 1, 0)]
    assert masks == [[True, True, False], [False, True, False], [False, False, False]]
    is_tabu = tabu.apply_aspiration(np.array(masks[0]), may_be_best=np.array([True, False, False]))
    assert is_tabu.tolist() == [False, True, False]


def test_rare_alleles_and_distant_genotypes_are_favored():
    results = ((0, 0, 0, 0), 0.5), ((1, 0, 0, 0), 0.6), ((1, 1, 0, 0), 0.1)
    observations = create_observations(*results)
    genotypes = np.array([(1, 0, 0, 0), (0, 1, 0, 0), (4, 2, 2, 2)])
    common, rare, unseen = tabu.compute_allele_rarity(genotypes, observations)
    assert common < rare < unseen
    assert novelty.is_near_archive(genotypes, observations).tolist() == [True, True, False]


def test_the_surrogate_generalizes_and_pending_proposals_reduce_its_variance(rng):
    def predict_held_out(*results):
        posterior = SurrogateModel(ENCODER).compute_posterior(create_observations(*results))
        return posterior.predict(genotypes[24:])

    genotypes = rng.permutation(np.unique(ENCODER.sample_uniform(90, rng), axis=0))
    scores = genotypes[:, 0] + 2 * (genotypes[:, 1] == 1)
    results = list(zip(map(tuple, genotypes[:24]), scores, strict=False))
    mean, std = predict_held_out(*results)
    assert np.corrcoef(mean, scores[24:])[0, 1] > 0.9
    pending_mean, pending_std = predict_held_out(*results, (tuple(genotypes[24]), None))
    assert pending_mean == pytest.approx(mean)
    assert pending_std[0] < std[0]


def test_the_log_likelihood_gradient_matches_finite_differences(rng):
    family = KernelFamily(ENCODER)
    one_hot, targets = ENCODER.encode_one_hot(ENCODER.sample_uniform(15, rng)), rng.normal(size=15)

    def get_likelihood(parameters):
        kernel = family.build_kernel(parameters)
        precision = kernel.compute_precision(one_hot @ kernel.embedding)
        return (np.linalg.slogdet(precision)[1] - targets @ precision @ targets) / 2

    x = rng.normal(size=family.parameter_count) / 2
    slopes = [(get_likelihood(x + h) - get_likelihood(x - h)) / 2e-5 for h in np.eye(len(x)) * 1e-5]
    assert family.compute_gradient(x, one_hot, targets) == pytest.approx(slopes, abs=1e-4)
