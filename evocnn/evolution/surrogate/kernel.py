"""The covariance function of the Gaussian process, and the fit of its hyperparameters."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from evocnn.evolution.genotype import GenotypeEncoder

# Prior squared distances in feature space, multiplied by the number of genes.
CATEGORICAL_DISTANCE = 1.4  # Between any two options of an unordered gene.
LINEAR_DISTANCE = 6.0  # Between the extremes of an ordered gene, in its linear feature.
STEP_DISTANCE = 1.5  # Between the same extremes, in its step (thermometer) features.
SHARED_EFFECT_WEIGHT = 0.7
"""The weight of features summed over genes with equal options, relative to those of one gene."""

PRIOR_AMPLITUDES = np.array([0.6, 0.5, 0.03])
"""The prior variances of the interaction, additive and noise terms."""
LOG_AMPLITUDE_STDS = np.array([1.0, 1.0, 2.0])
LOG_WEIGHT_STD = 0.8
MIN_NOISE_VARIANCE = 1e-4
FIT_STEPS, FIT_LEARNING_RATE = 15, 0.5


@dataclass(frozen=True)
class Kernel:
    """k(a, b) = interaction * exp(-|a - b|^2) + additive * <a, b> + 1, plus observation noise."""

    embedding: np.ndarray
    """A row of weighted features for each allele. A genotype's point is the sum of its rows."""
    interaction: float
    additive: float
    noise: float

    def compute_terms(self, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the RBF and the linear term of the covariance between two sets of points."""
        products = a @ b.T
        distances = _compute_squared_norms(a)[:, None] + _compute_squared_norms(b) - 2 * products
        return self.interaction * np.exp(-distances), self.additive * products

    def compute_covariance(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        rbf_term, linear_term = self.compute_terms(a, b)
        return rbf_term + linear_term + 1

    def compute_variance(self, points: np.ndarray) -> np.ndarray:
        return self.interaction + self.additive * _compute_squared_norms(points) + 1

    def compute_precision(self, points: np.ndarray) -> np.ndarray:
        """Return the inverse covariance of noisy observations at `points`."""
        return self.invert_covariance(*self.compute_terms(points, points))

    def invert_covariance(self, rbf_term: np.ndarray, linear_term: np.ndarray) -> np.ndarray:
        noise = (self.noise + MIN_NOISE_VARIANCE) * np.eye(len(linear_term))
        return np.linalg.inv(rbf_term + linear_term + 1 + noise)


class KernelFamily:
    """The kernels for a list of genes, parameterized by a vector with a standard normal prior.

    Three parameters set the amplitudes. A feature's weight is the product of a global, a per-gene
    and a per-feature factor (hierarchical automatic relevance determination), so a few results
    identify the relevant genes, and more results identify their relevant options.
    """

    def __init__(self, encoder: GenotypeEncoder) -> None:
        groups = _build_feature_groups(encoder)
        self._features = np.hstack(groups) / np.sqrt(len(encoder))
        membership = np.repeat(np.eye(len(groups)), [group.shape[1] for group in groups], axis=0)
        count = len(membership)
        self._factors = LOG_WEIGHT_STD * np.hstack([np.ones((count, 1)), membership, np.eye(count)])
        self.parameter_count = 3 + self._factors.shape[1]
        self.prior = self.build_kernel(np.zeros(self.parameter_count))

    def fit_kernel(self, one_hot: np.ndarray, targets: np.ndarray) -> Kernel:
        """Approximate the MAP estimate by AdaGrad steps that always start from the prior mean."""
        parameters = np.zeros(self.parameter_count)
        squared_gradients = np.full_like(parameters, 0.3)
        for _ in range(FIT_STEPS):
            gradient = self.compute_gradient(parameters, one_hot, targets) - parameters
            squared_gradients += gradient**2
            parameters += FIT_LEARNING_RATE * gradient / np.sqrt(squared_gradients)
        return self.build_kernel(parameters)

    def build_kernel(self, parameters: np.ndarray) -> Kernel:
        weights = np.exp(self._factors @ parameters[3:])
        amplitudes = PRIOR_AMPLITUDES * np.exp(LOG_AMPLITUDE_STDS * parameters[:3])
        return Kernel(self._features * np.sqrt(weights), *amplitudes)

    def compute_gradient(
        self, parameters: np.ndarray, one_hot: np.ndarray, targets: np.ndarray
    ) -> np.ndarray:
        """Return the gradient of the log marginal likelihood; `d_x` is its derivative by x."""
        kernel = self.build_kernel(parameters)
        points = one_hot @ kernel.embedding
        terms = kernel.compute_terms(points, points)
        precision = kernel.invert_covariance(*terms)
        weights = precision @ targets
        d_covariance = (np.outer(weights, weights) - precision) / 2
        d_rbf, d_linear = (d_covariance * term for term in terms)  # By the log of each entry.
        d_amplitudes = np.array([d_rbf.sum(), d_linear.sum(), kernel.noise * d_covariance.trace()])
        d_weights = (points * ((2 * d_rbf + kernel.additive * d_covariance) @ points)).sum(axis=0)
        d_weights -= 2 * d_rbf.sum(axis=1) @ points**2
        return np.concatenate([LOG_AMPLITUDE_STDS * d_amplitudes, d_weights @ self._factors])


def _build_feature_groups(encoder: GenotypeEncoder) -> list[np.ndarray]:
    """Return the allele features of each gene, then their sums over genes with equal options.

    Such genes are usually one hyperparameter in different stages. With the shared features, a
    result about the filter count of one stage generalizes to the other stages.
    """
    by_options = defaultdict(list)
    for gene, offset in zip(encoder.genes, encoder.offsets, strict=True):
        features = _build_option_features(len(gene.options), gene.ordered)
        group = np.zeros((encoder.allele_count, features.shape[1]))
        group[offset : offset + len(features)] = features - features.mean(axis=0)
        by_options[gene.options, gene.ordered].append(group)
    shared = [np.sqrt(SHARED_EFFECT_WEIGHT) * sum(g) for g in by_options.values() if len(g) > 1]
    return [group for groups in by_options.values() for group in groups] + shared


def _build_option_features(count: int, is_ordered: bool) -> np.ndarray:
    if not is_ordered or count <= 2:
        return np.eye(count) * np.sqrt(CATEGORICAL_DISTANCE / 2)
    steps = np.tri(count, count - 1, -1) * np.sqrt(STEP_DISTANCE / (count - 1))
    return np.column_stack([np.linspace(0, np.sqrt(LINEAR_DISTANCE), count), steps])


def _compute_squared_norms(points: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", points, points)
