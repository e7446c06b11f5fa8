"""Checkpoint scheduling in the final training."""

import random

import pytest
from msgspec.structs import replace
from test_selection import create_plan

from evocnn.backends.config import ExecutionConfig
from evocnn.policy import segments
from evocnn.policy.segments import TrainingSpeed

CONFIG = ExecutionConfig(32, thread_count=2)


def simulate_timed_training(plan, seconds, step_seconds, estimated_step_seconds, config=CONFIG):
    """Return the duration of each segment."""
    speed, progress, durations = TrainingSpeed(estimated_step_seconds), 0.0, []
    samples = round(seconds / estimated_step_seconds * config.global_batch_size)
    while progress < 1:
        time_left = seconds - sum(durations)
        segment = segments.plan_timed_segment(plan, samples, progress, time_left, speed, config)
        previous, progress = progress, segment.get_end_progress(progress)
        assert previous < progress <= 1
        durations.append(segment.step_count * step_seconds + 0.2)
        speed = TrainingSpeed(step_seconds, True, overhead_seconds=0.2)
    return durations


@pytest.mark.parametrize("seed", range(20))
def test_a_timed_training_ends_on_time_even_if_its_speed_was_misestimated(seed):
    rng = random.Random(seed)
    seconds, step_seconds = 10 ** rng.uniform(1.3, 4), 10 ** rng.uniform(-3, -1)
    estimate = step_seconds * 4 ** rng.uniform(-1, 1)
    durations = simulate_timed_training(create_plan(), seconds, step_seconds, estimate)
    assert sum(durations) == pytest.approx(seconds, abs=step_seconds)
    assert max(durations) <= segments.MAX_SEGMENT_SECONDS + step_seconds + 0.2


def test_a_gpu_saves_fewer_checkpoints():
    cpu, gpu = (
        simulate_timed_training(replace(create_plan(), platform=platform), 30, 0.005, 0.005)
        for platform in ("cpu", "gpu")
    )
    assert len(gpu) <= 5 < 12 <= len(cpu)


def test_a_late_training_still_decays_its_learning_rate():
    speed = TrainingSpeed(0.1, is_measured=True)
    segment = segments.plan_timed_segment(create_plan(), 10**6, 0.5, -30, speed, CONFIG)
    assert segment == (8, 8)


def test_the_first_segment_has_two_calls_so_that_one_can_be_timed():
    config = ExecutionConfig(512, steps_per_call=8)
    segment = segments.plan_timed_segment(create_plan(), 10**6, 0, 100, TrainingSpeed(1.0), config)
    assert segment == (16, 100)


@pytest.mark.parametrize(("cost", "expected_count"), [(1e-4, 12), (0.1, 64)])
def test_an_untimed_training_takes_exactly_its_samples(cost, expected_count):
    trained_samples, count = 0, 0
    while trained_samples < 76_800:
        segment = segments.plan_untimed_segment(76_800, trained_samples, cost, CONFIG)
        trained_samples, count = trained_samples + segment.step_count * 64, count + 1
    assert (trained_samples, count, segment.get_end_progress(0.9)) == (76_800, expected_count, 1)


def test_an_untimed_training_has_at_most_250_epochs():
    assert segments.count_untimed_samples(create_plan(), 1e-9, 100) == 25_000
