"""Whether a time budget is enough for the shortest run on the data."""

from math import ceil, floor
from typing import NamedTuple

from evocnn.policy import budget
from evocnn.policy.budget import PlanRequest

MIN_TRAINING_SAMPLES = 128
"""For the first rung, and again for the final training."""

LARGE_INPUT_THROUGHPUT = 0.4
"""Relative to the cost model, which was fitted to feature maps that fit in the CPU's cache."""

COMPILE_SECONDS = 4

MAX_IGNORED_SECONDS = 4
"""Startup and compilation take longer than this much work, so it is never a reason to refuse."""

SAFETY_FACTOR = 3
"""Of a suggestion over the minimum, so that it holds on a slow machine too."""


class Shortfall(NamedTuple):
    missing_seconds: int
    """To add to the budget."""
    size: int
    """Alternatively, the longer side or the length to resize the samples to."""


def find_shortfall(request: PlanRequest, time_left: float) -> Shortfall | None:
    """Estimate from the cost model alone, so that nothing has to be compiled first."""
    available_seconds = max(time_left - COMPILE_SECONDS, MAX_IGNORED_SECONDS)
    if (seconds := _estimate_min_seconds(request)) <= available_seconds:
        return None
    height, width, _ = request.info.layout.shape
    scale = (available_seconds / SAFETY_FACTOR / seconds) ** (1 if height == 1 else 0.5)
    missing_seconds = SAFETY_FACTOR * seconds + COMPILE_SECONDS - time_left
    return Shortfall(ceil(missing_seconds), max(floor(scale * max(height, width)), 1))


def _estimate_min_seconds(request: PlanRequest) -> float:
    """For the first network at its narrowest: one rung, a final training and the evaluations."""
    cost_model, counts, capacity = request.cost_model, request.info.counts, request.capacity
    network = budget.get_baselines(request, cost_model.min_sample_seconds)[0]
    evaluated_count = counts["validation"] + counts["test"]
    final_samples = MIN_TRAINING_SAMPLES + cost_model.test_cost_ratio * evaluated_count
    final_samples *= budget.count_sequential_batches(request.ensemble_size, capacity)
    samples = MIN_TRAINING_SAMPLES + final_samples / capacity.thread_count
    return samples * cost_model.estimate_sample_seconds(network) / LARGE_INPUT_THROUGHPUT
