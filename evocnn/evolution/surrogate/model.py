"""The surrogate model: a Gaussian process on transformed scores (Rasmussen and Williams, 2006)."""

import numpy as np

from evocnn.evolution.archive import Observations, compute_quantiles
from evocnn.evolution.genotype import GenotypeEncoder
from evocnn.evolution.surrogate.kernel import Kernel, KernelFamily

MAX_TRAINING_POINTS, MAX_KERNEL_FIT_POINTS = 160, 100
"""Bounds on the results used for the posterior and the kernel fit, and so on the time of an ask."""
SATURATION_GAPS = 8.0
"""The score transform saturates at about this many median gaps below the best score."""


class GPPosterior:
    """The posterior of a Gaussian process, given a target for each of `ids`.

    Pending proposals are imputed with their posterior mean (kriging believer; Ginsbourger et al.,
    2010), which leaves the mean unchanged and reduces the variance around them.
    """

    def __init__(
        self, kernel: Kernel, observations: Observations, ids: np.ndarray, targets: np.ndarray
    ) -> None:
        self._kernel, self._encoder, genotypes = (
            kernel,
            observations.encoder,
            observations.genotypes,
        )
        self._points = self._embed_genotypes(genotypes[ids])
        self._precision = kernel.compute_precision(self._points)
        self._weights = self._precision @ targets
        self.best_denoised_target = float((targets - kernel.noise * self._weights).max())
        self.data_fit_term = float(targets @ self._weights)
        if len(pending_ids := observations.pending_ids[-MAX_TRAINING_POINTS:]):
            self._points = np.vstack([self._points, self._embed_genotypes(genotypes[pending_ids])])
            self._precision = kernel.compute_precision(self._points)
            self._weights = np.pad(self._weights, (0, len(pending_ids)))

    def predict(self, genotypes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the posterior mean and standard deviation for each genotype."""
        points = self._embed_genotypes(genotypes)
        covariance = self._kernel.compute_covariance(points, self._points)
        explained = np.einsum("ij,ij->i", covariance @ self._precision, covariance)
        std = np.sqrt(np.maximum(self._kernel.compute_variance(points) - explained, 1e-9))
        return covariance @ self._weights, std

    def _embed_genotypes(self, genotypes: np.ndarray) -> np.ndarray:
        return self._encoder.encode_one_hot(genotypes) @ self._kernel.embedding


class SurrogateModel:
    """Refits the kernel at fixed result counts, so that a resumed search fits the same kernel."""

    def __init__(self, encoder: GenotypeEncoder) -> None:
        self.family = KernelFamily(encoder)
        self._kernel_cache: dict[int, Kernel] = {}

    def get_kernel(self, observations: Observations) -> Kernel:
        completed_ids, scores = observations.completed_ids, observations.scores
        # The count is rounded down to three significant bits: 8, 10, 12, 14, 16, 20, 24...
        shift = max(len(completed_ids).bit_length() - 3, 0)
        if (count := len(completed_ids) >> shift << shift) not in self._kernel_cache:
            ids = _subsample_ids(completed_ids[:count], scores, MAX_KERNEL_FIT_POINTS)
            one_hot = observations.encoder.encode_one_hot(observations.genotypes[ids])
            kernel = self.family.fit_kernel(one_hot, transform_scores(scores[ids]))
            self._kernel_cache = {count: kernel}
        return self._kernel_cache[count]

    def compute_posterior(self, observations: Observations) -> GPPosterior:
        ids = _subsample_ids(observations.completed_ids, observations.scores, MAX_TRAINING_POINTS)
        targets = transform_scores(observations.scores[ids])
        return GPPosterior(self.get_kernel(observations), observations, ids, targets)


def transform_scores(scores: np.ndarray) -> np.ndarray:
    """Return standardized targets that weigh logit rank and proximity to the best score equally.

    Ranks alone amplify the noise among close scores, and raw scores are dominated by outliers.
    A failure counts as the worst result, so that the search avoids similar chromosomes.
    """
    has_score = np.isfinite(scores)
    if not has_score.any():
        return np.zeros(len(scores))
    gaps = scores.max() - np.maximum(scores, scores[has_score].min())
    proximity = 1 / (1 + gaps / compute_median_gap(gaps[has_score]) / SATURATION_GAPS)
    ranks = compute_quantiles(scores)
    return _standardize(_standardize(np.log(ranks / (1 - ranks))) + _standardize(proximity))


def compute_median_gap(gaps: np.ndarray) -> float:
    """Return the median positive gap to the best score, a unit that is invariant to its scale."""
    return float(np.median(gaps[gaps > 0])) if gaps.any() else 1.0


def _standardize(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() + 1e-9)


def _subsample_ids(ids: np.ndarray, scores: np.ndarray, max_count: int) -> np.ndarray:
    """Return at most `max_count` ids: half are the best, and half are evenly spaced in rank."""
    if len(ids) <= max_count:
        return ids
    ranked_ids, half = ids[np.argsort(-scores[ids], kind="stable")], max_count // 2
    return ranked_ids[np.r_[:half, np.linspace(half, len(ids) - 1, max_count - half).astype(int)]]
