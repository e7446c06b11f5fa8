"""Successive halving (Jamieson and Talwalkar, 2016): which candidates train for another rung."""

from bisect import bisect
from collections.abc import Sequence
from itertools import accumulate
from math import inf

import numpy as np

from evocnn.backends.cost_model import COST_MODELS
from evocnn.policy.ranking import RankedCandidate, estimate_cost
from evocnn.storage.events import Plan
from evocnn.tasks.base import Task

MAX_GAP_Z_SCORE = 1.3
"""A candidate that is further behind the leader has less than a 10% chance of being better."""

MIN_PROMOTION_COUNT = 2

MAX_RUNG_TIME_FRACTION = 0.15
"""Of the time left. However many workers a rung has, it ends with its slowest candidate."""


def find_contenders(
    ranking: Sequence[RankedCandidate], task: Task, labels: np.ndarray
) -> tuple[Sequence[RankedCandidate], int]:
    """Return those worth promoting, best first, and how many to promote whatever they cost.

    `labels` are those of the validation samples that gave the scores. While no score is above
    chance, only a longer training can show which baseline learns at all.
    """
    baselines = [ranked for ranked in ranking if ranked.is_baseline]
    if len(baselines) > 1 and not task.is_above_chance(max(r.score for r in ranking), labels):
        return baselines, len(baselines)
    contenders = [
        ranked
        for ranked in ranking
        if ranked.log_odds - ranking[0].log_odds <= MAX_GAP_Z_SCORE * ranked.gap_std
    ]
    return contenders[: len(ranking) // 2], MIN_PROMOTION_COUNT


def select_promotions(
    contenders: Sequence[RankedCandidate],
    min_count: int,
    plan: Plan,
    rung: int,
    worker_count: int,
    validation_size: int,
    time_left: float | None,
) -> Sequence[RankedCandidate]:
    """Return as many of the first `contenders` as the budget of `rung` can train."""
    max_seconds = inf if time_left is None else time_left * MAX_RUNG_TIME_FRACTION
    max_seconds *= plan.relative_throughput
    budget = min(plan.halving_budget / (len(plan.rungs) - 1), max_seconds * worker_count)
    validation_cost = COST_MODELS[plan.platform].validation_cost_ratio * validation_size
    samples = plan.rungs[rung] - plan.rungs[rung - 1] + validation_cost
    costs = [estimate_cost(ranked.architecture, plan) * samples for ranked in contenders]
    if not costs or plan.halving_budget < costs[0]:
        return []
    batch_count = max(round(bisect(list(accumulate(costs)), budget) / worker_count), 1)
    count = max(batch_count * worker_count, min_count)
    return contenders[:count] if max(costs[:count]) <= max_seconds else []
