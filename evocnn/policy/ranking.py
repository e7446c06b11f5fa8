"""Ranking candidates by fitness: the user's, or else the score predicted for the final training."""

from collections.abc import Iterable, Iterator, Sequence
from math import inf
from typing import NamedTuple

import numpy as np

from evocnn.architecture import Architecture
from evocnn.backends.cost_model import COST_MODELS
from evocnn.policy.extrapolation import CurveModel, CurvePoint, Observation, load_parameters
from evocnn.storage.events import Plan
from evocnn.storage.run_state import Candidate, RunState
from evocnn.tasks.base import Task

MAX_OBSERVED_CANDIDATES = 200
"""The model is conditioned on this many at a time, since its time is cubic in their number."""


class RankedCandidate(NamedTuple):
    id: int
    architecture: Architecture
    is_baseline: bool
    score: float
    """On its highest rung."""
    fitness: float
    log_odds: float = 0.0
    """Of its predicted final error."""
    gap_std: float = inf
    """The standard deviation of the difference between its `log_odds` and the leader's."""


def estimate_cost(architecture: Architecture, plan: Plan) -> float:
    """Return the reference device's seconds to train on one sample."""
    return COST_MODELS[plan.platform].estimate_sample_seconds(architecture)


class Ranker:
    def __init__(self, state: RunState, task: Task, validation_labels: np.ndarray) -> None:
        assert state.info
        self._state, self._plan = state, state.plan
        chance_score = task.compute_chance_score(validation_labels)
        self._model = CurveModel(load_parameters(), state.info.counts["train"], chance_score)
        first_rung_labels = validation_labels[: self._plan.validation_sample_count]
        self._evaluated_counts = [
            (0.5 / task.compute_standard_error(0.5, labels)) ** 2
            for labels in (first_rung_labels, validation_labels)
        ]

    def rank_candidates(self, candidates: Iterable[Candidate]) -> list[RankedCandidate]:
        """Sort those that have a score by descending fitness, given all of their scores."""
        scored = [c for c in candidates if 0 in c.scores and not c.failure]
        if self._state.options.fitness:  # Its values are comparable only within a rung.
            results = [(c, c.scores[max(c.trained_samples)]) for c in scored]
            results.sort(key=lambda pair: (-pair[1].rung, -(pair[1].fitness or 0), pair[0].id))
            return [_create_entry(c, result.fitness or 0) for c, result in results]
        if len(scored) > MAX_OBSERVED_CANDIDATES:
            scored.sort(key=lambda c: (not c.checkpoint, -c.id))
            scored = sorted(scored[:MAX_OBSERVED_CANDIDATES], key=lambda c: c.id)
        if not scored:
            return []
        observations = [each for c in scored for each in self._iterate_observations(c)]
        mean, covariance = self._model.predict_curves(
            observations, [*map(self._get_final_point, scored)]
        )
        leader, fitnesses = mean.argmin(), self._model.convert_to_scores(mean)
        variances = covariance.diagonal() + covariance[leader, leader] - 2 * covariance[leader]
        columns = (values.tolist() for values in (fitnesses, mean, np.sqrt(variances.clip(0))))
        return sorted(
            map(_create_entry, scored, *columns), key=lambda each: (each.log_odds, each.id)
        )

    def compute_first_fitness(self, candidate: Candidate, others: Sequence[Candidate]) -> float:
        """Return its fitness given only its own first rung, and that of `others`."""
        if (fitness := candidate.scores[0].fitness) is not None:
            return fitness
        known = [*others[-MAX_OBSERVED_CANDIDATES // 2 :], candidate]
        observations = [next(self._iterate_observations(each)) for each in known]
        forecast = self._model.predict_curves(observations, [self._get_final_point(candidate)])
        return self._model.convert_to_scores(forecast.mean).item()

    def compute_training_slope(self, candidates: Sequence[Candidate], leader: Candidate) -> float:
        """Return the fall of the leader's final log odds for each unit of log training time."""
        observations = [next(self._iterate_observations(each)) for each in candidates]
        point = self._get_final_point(leader)
        points = point._replace(samples=point.samples / 2), point
        shorter, longer = self._model.predict_curves(observations, points).mean
        return float((shorter - longer) / np.log(2))

    def _iterate_observations(self, candidate: Candidate) -> Iterator[Observation]:
        for rung, result in sorted(candidate.scores.items()):
            samples = candidate.trained_samples.get(rung) or self._count_samples(candidate)
            point = CurvePoint(candidate.architecture, candidate.is_baseline, samples)
            yield Observation(point, result.score, self._evaluated_counts[rung > 0])

    def _get_final_point(self, candidate: Candidate) -> CurvePoint:
        added_samples = self._plan.final_budget / estimate_cost(candidate.architecture, self._plan)
        samples = self._count_samples(candidate) + added_samples
        return CurvePoint(candidate.architecture, candidate.is_baseline, samples)

    def _count_samples(self, candidate: Candidate) -> int:
        """Return those that it has been trained on, including earlier final trainings."""
        prior_samples = self._state.count_prior_samples(candidate.id)
        return max(candidate.trained_samples.values()) + prior_samples


def _create_entry(candidate: Candidate, fitness: float, *prediction: float) -> RankedCandidate:
    score = candidate.scores[max(candidate.trained_samples)].score
    identity = candidate.id, candidate.architecture, candidate.is_baseline
    return RankedCandidate(*identity, score, fitness, *prediction)
