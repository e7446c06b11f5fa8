"""When the search phase proposes another candidate, and which checkpoints it keeps."""

from collections.abc import Iterable, Sequence
from itertools import takewhile
from math import exp, inf
from statistics import mean

from evocnn.backends.failures import FailureCode
from evocnn.storage.events import Plan
from evocnn.storage.run_state import Candidate
from evocnn.workers.scheduling import PoolCapacity

MAX_CHECKPOINT_COUNT = 24
"""Of the fittest candidates. The baselines keep theirs too."""

MAX_INITIAL_FAILURES, MAX_CONSECUTIVE_FAILURES = 8, 40

MIN_RECENT_COUNT, MAX_RECENT_COUNT, TAIL_COUNT = 6, 12, 3
"""The latest candidates, other than baselines, from which the gain of another is estimated."""

MIN_TRAINING_SLOPE = 0.03


def count_required_candidates(
    capacity: PoolCapacity, baseline_count: int, ensemble_size: int
) -> int:
    """Return how many candidates start even after the search deadline."""
    return max(
        capacity.worker_count,
        min(baseline_count, capacity.concurrent_job_count),  # The planning has compiled them.
        min(ensemble_size, 2 * capacity.worker_count),
    )


def is_before_deadline(plan: Plan, now: float, queue_seconds: float) -> bool:
    """The deadline allows for compiling a candidate, which overlaps with its `queue_seconds`."""
    deadline = plan.max_search_deadline or plan.search_deadline or inf
    return now + max(queue_seconds - plan.compile_latency, 0) < deadline


def estimate_candidate_gain(log_odds: Sequence[float], best_log_odds: float) -> float:
    """Return how far one more candidate is expected to lower the best predicted final log odds.

    `log_odds` are those of the latest candidates. Their best ones are taken to have an exponential
    tail, beyond which the next one falls with a probability of `1 / (count + 1)`.
    """
    *tail, threshold = sorted(log_odds)[: TAIL_COUNT + 1]
    scale = max(threshold - mean(tail), 1e-9)
    return scale * exp((best_log_odds - tail[0]) / scale) / (len(log_odds) + 1)


def is_search_worthwhile(
    candidate_gain: float, candidate_seconds: float, training_slope: float, time_left: float
) -> bool:
    """Compare the gain of another candidate with that of adding its time to the final training."""
    return candidate_gain * time_left > max(training_slope, MIN_TRAINING_SLOPE) * candidate_seconds


def select_reported_ids(
    unreported: Sequence[Candidate], proposal_count: int, plan: Plan, capacity: PoolCapacity
) -> tuple[int, ...] | None:
    """Return the results to report to the evolution before its next proposal, or None to wait.

    Without a deadline this is a fixed set, so the order in which jobs finish has no effect.
    """
    if plan.search_deadline is not None:
        return tuple(candidate.id for candidate in unreported if candidate.is_evaluated)
    lag = capacity.concurrent_job_count + capacity.worker_count - 1
    due = [candidate for candidate in unreported if candidate.id <= proposal_count - lag]
    return tuple(c.id for c in due) if all(c.is_evaluated for c in due) else None


def has_too_many_failures(
    candidates: Sequence[Candidate], since: float, *, has_scores: bool
) -> bool:
    """Count only the failures after the time `since`, so that a resumed run tries again."""
    evaluated = (candidate for candidate in reversed(candidates) if candidate.is_evaluated)
    consecutive = takewhile(lambda candidate: not candidate.scores, evaluated)
    failures = [c.failure for c in consecutive if c.failure and c.failure.clock >= since]
    if len(failures) >= MAX_INITIAL_FAILURES and not has_scores:
        return True
    return sum(f.code != FailureCode.REJECTED for f in failures) >= MAX_CONSECUTIVE_FAILURES


def select_pruned_ids(candidates: Iterable[Candidate]) -> tuple[int, ...]:
    """Return those whose checkpoints to delete, by the fitness that the evolution was told.

    Unlike the ranking, that does not depend on the order in which jobs finish.
    """
    reported = [c for c in candidates if c.checkpoint and c.fitness is not None]
    reported.sort(key=lambda candidate: -(candidate.fitness or 0))
    return tuple(c.id for c in reported[MAX_CHECKPOINT_COUNT:] if not c.is_baseline)
