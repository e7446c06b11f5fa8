"""Acquisition functions, which rank offspring by their expected gain in score or hypervolume."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from evocnn.evolution.archive import Observations
from evocnn.evolution.surrogate.kernel import Kernel
from evocnn.evolution.surrogate.model import (
    MAX_TRAINING_POINTS,
    GPPosterior,
    SurrogateModel,
    compute_median_gap,
)

SCORE_EXPLORATION_SCALE, FRONT_EXPLORATION_SCALE = 1.7, 0.3
"""Multiply the posterior standard deviation. A front has too many segments to explore each."""


class Acquisition(NamedTuple):
    expected_gain: np.ndarray
    may_be_best: np.ndarray


AcquisitionFunction = Callable[[np.ndarray], Acquisition]


def sample_random_acquisition(rng: Generator, genotypes: np.ndarray) -> Acquisition:
    """With this Gumbel noise, the top offspring is sampled from the softmax of the bonuses."""
    return Acquisition(np.exp(rng.gumbel(size=len(genotypes))), np.zeros(len(genotypes), bool))


def compute_expected_improvement(margin: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Return E[max(margin + error, 0)] (Jones et al., 1998), a softplus for a logistic error.

    The errors of a model fitted to a few dozen results have heavier tails than a normal.
    """
    return scale * np.logaddexp(0, margin / scale)


class ExpectedImprovement:
    def __init__(self, model: SurrogateModel, observations: Observations) -> None:
        self._posterior = model.compute_posterior(observations)

    def __call__(self, genotypes: np.ndarray) -> Acquisition:
        mean, std = self._posterior.predict(genotypes)
        margin, scale = mean - self._posterior.best_denoised_target, SCORE_EXPLORATION_SCALE * std
        return Acquisition(compute_expected_improvement(margin, scale), margin + scale > 0)


class ExpectedHypervolumeImprovement:
    """The expected increase of the area that the Pareto front dominates (Emmerich et al., 2006).

    `transform_scores` compresses the low scores of cheap chromosomes, so the target here is
    -log(1 + gap / median gap). It is about linear in log cost, and the GP models the residuals.
    """

    def __init__(self, model: SurrogateModel, observations: Observations) -> None:
        individuals = observations.archive.get_front_and_latest(MAX_TRAINING_POINTS // 2)
        ids = np.array([individual.id for individual in individuals])
        scores, costs = np.array([individual.fitness.values for individual in individuals]).T
        self._cost_model = LogCostModel(model.family.prior, observations, ids, costs)
        log_costs, gaps = self._cost_model.log_costs, scores.max() - scores
        targets = -np.log1p(gaps / compute_median_gap(gaps))

        design_matrix = np.vander(log_costs, 2)
        self._trend = np.linalg.lstsq(design_matrix, targets)[0]
        residuals = targets - design_matrix @ self._trend
        self._error_scale = FRONT_EXPLORATION_SCALE * (residuals.std() + 1e-9)
        self._posterior = GPPosterior(model.get_kernel(observations), observations, ids, residuals)

        # The front is a step function of log cost. Its first level is below every target and
        # extends to -inf, so that a new minimum cost has a positive gain.
        front = np.flatnonzero(np.isin(ids, [member.id for member in observations.archive.front]))
        self._edges = np.r_[-np.inf, log_costs[front], log_costs.max()]
        self._levels = np.r_[targets.min() - 1, targets[front]]

    def __call__(self, genotypes: np.ndarray) -> Acquisition:
        log_costs = self._cost_model.predict(genotypes)
        residuals, std = self._posterior.predict(genotypes)
        margins = (np.polyval(self._trend, log_costs) + residuals)[:, None] - self._levels
        gains = compute_expected_improvement(margins, self._error_scale * std[:, None])
        # Gains are measured in square roots of gaps. Raw gaps would weight only the low-cost end
        # of the front, and their logarithms only the high-score end.
        gains = np.exp(-self._levels / 2) * -np.expm1(-gains / 2)
        widths = np.maximum(self._edges[1:] - np.maximum(self._edges[:-1], log_costs[:, None]), 0)
        return Acquisition((gains * widths).sum(axis=1), margins[:, -1] > 0)


class LogCostModel:
    """Predicts log cost under the most nearly additive power transform (Box and Cox, 1964)."""

    def __init__(self, prior: Kernel, data: Observations, ids: np.ndarray, costs: np.ndarray):
        if costs.min() <= 0:
            costs = costs - costs.min() + (np.ptp(costs) or 1.0)
        self.log_costs = np.log(costs) - np.log(costs).mean()
        kernel = replace(prior, interaction=0.02, additive=1.0, noise=0.0)
        posteriors = [
            (power, GPPosterior(kernel, data, ids, np.expm1(power * self.log_costs) / power))
            for power in (0.01, 0.5, 1.0)  # Costs add over layers and multiply over widths.
        ]
        self._power, self._posterior = min(posteriors, key=lambda pair: pair[1].data_fit_term)

    def predict(self, genotypes: np.ndarray) -> np.ndarray:
        # An additive prediction can be negative, so it is clipped at half the lowest known cost.
        lower_bound = np.expm1(self._power * (self.log_costs.min() - np.log(2)))
        mean, _ = self._posterior.predict(genotypes)
        return np.log1p(np.maximum(self._power * mean, lower_bound)) / self._power
