"""The length of a final training, and of its segments between checkpoints."""

from math import ceil
from typing import NamedTuple

from evocnn.backends.config import ExecutionConfig
from evocnn.backends.cost_model import COST_MODELS
from evocnn.data.info import DatasetInfo
from evocnn.policy.budget import MAX_FINAL_EPOCHS
from evocnn.storage.events import Plan

CHECKPOINT_COUNT = 12

MAX_SEGMENT_SECONDS = 60.0
"""Of the reference device if there is no deadline. A kill loses at most one segment."""

FIRST_SEGMENT_SECONDS = 1.5
"""It measures the network's actual speed."""

FINALIZATION_SECONDS = 0.7

MONITOR_FRACTION, MIN_MONITOR_SAMPLES, MAX_MONITOR_SAMPLES = 1 / 600, 64, 2000
"""The validation samples for the learning curve, as a fraction of the training's samples.

Evaluating them after each segment takes about 1% of the time.
"""


class Segment(NamedTuple):
    step_count: int
    remaining_step_count: int
    """Of the whole training, including this segment."""

    def get_end_progress(self, start_progress: float) -> float:
        return 1 - (1 - start_progress) * (1 - self.step_count / self.remaining_step_count)


class TrainingSpeed(NamedTuple):
    step_seconds: float
    is_measured: bool = False
    overhead_seconds: float = 0.0
    """To transfer and save a checkpoint."""


def estimate_evaluation_seconds(
    plan: Plan, info: DatasetInfo, sample_seconds: float, pass_count: int
) -> float:
    """For `pass_count` passes over the validation and test splits, given the training's speed."""
    sample_count = (info.counts["validation"] + info.counts["test"]) * pass_count
    cost_ratio = COST_MODELS[plan.platform].test_cost_ratio
    return FINALIZATION_SECONDS + cost_ratio * sample_count * sample_seconds


def count_untimed_samples(plan: Plan, cost: float, train_size: int) -> int:
    """No deadline will stop a tiny network, so its launch overhead and its epochs are bounded."""
    cost = max(cost, COST_MODELS[plan.platform].min_sample_seconds)
    return max(round(min(plan.final_budget / cost, MAX_FINAL_EPOCHS * train_size)), plan.rungs[0])


def plan_untimed_segment(
    planned_samples: int, trained_samples: int, cost: float, config: ExecutionConfig
) -> Segment:
    planned = ceil(planned_samples / config.global_batch_size)
    remaining = max(planned - trained_samples // config.global_batch_size, 1)
    step_count = min(planned / CHECKPOINT_COUNT, MAX_SEGMENT_SECONDS / (cost * config.batch_size))
    return Segment(min(ceil(step_count), remaining), remaining)


def plan_timed_segment(
    plan: Plan,
    planned_samples: int,
    progress: float,
    seconds: float,
    speed: TrainingSpeed,
    config: ExecutionConfig,
) -> Segment:
    """`seconds` are left for this finalist's training."""
    seconds, step_seconds = seconds - speed.overhead_seconds, speed.step_seconds
    # However late it is, the learning rate has to decay before the weights are usable.
    min_step_count = ceil((1 - progress) * plan.rungs[0] / config.global_batch_size)
    remaining = max(round(seconds / step_seconds), min_step_count)
    if not speed.is_measured:
        step_count = min(ceil(FIRST_SEGMENT_SECONDS / step_seconds), ceil(remaining / 10))
        # The first call cannot be timed, since it may compile.
        return Segment(min(max(step_count, 2 * config.steps_per_call), remaining), remaining)
    if seconds < 2 * (min_seconds := COST_MODELS[plan.platform].min_segment_seconds):
        return Segment(remaining, remaining)
    planned_seconds = ceil(planned_samples / config.global_batch_size) * step_seconds
    # Segments shorten towards the end, where no later one could correct a misestimate.
    length = min(
        max(planned_seconds / CHECKPOINT_COUNT, min_seconds), MAX_SEGMENT_SECONDS, seconds / 2
    )
    return Segment(min(ceil(length / step_seconds), remaining), remaining)


def count_monitor_samples(planned_samples: int, segment_samples: int) -> int:
    """Return how many validation samples to evaluate after a segment: none after a short one."""
    count = round(planned_samples * MONITOR_FRACTION)
    count = min(max(count, MIN_MONITOR_SAMPLES), MAX_MONITOR_SAMPLES)
    return count if segment_samples > 8 * count else 0
