"""The phases of a round. Each continues from where the journal shows that it stopped."""

from collections import Counter

from evocnn.backends.failures import FailureCode
from evocnn.data.splitting.split_dataset import SplitDataset
from evocnn.errors import EvocnnError, format_option
from evocnn.orchestration.final_evaluation import finalize_round
from evocnn.orchestration.final_training import FinalTraining, start_final_training
from evocnn.orchestration.inputs.problem import Problem
from evocnn.orchestration.journal import Journal
from evocnn.orchestration.planning import ensure_plan
from evocnn.orchestration.search import run_search_phase
from evocnn.orchestration.successive_halving import select_finalists
from evocnn.storage.run_state import RunState
from evocnn.workers.pool import Pool

MAX_LISTED_REASONS = 3

MAX_FAILED_FINALISTS = 3
"""With this many failed and none active, the machine is the likelier cause."""


def complete_round(journal: Journal, pool: Pool, problem: Problem, splits: SplitDataset) -> None:
    current_round = journal.state.current_round
    ensure_plan(journal, pool, problem)
    if not current_round.promotions and not current_round.finalists:
        run_search_phase(journal, pool, problem)
    _train_finalists(journal, pool, problem)
    finalize_round(journal, pool, problem, splits)


def _train_finalists(journal: Journal, pool: Pool, problem: Problem) -> None:
    current_round, finalists = journal.state.current_round, journal.state.current_round.finalists
    indices = [index for index, finalist in enumerate(finalists) if finalist.is_running]
    trainings = [FinalTraining(journal, pool, problem, index) for index in indices]
    running = {training.submit_segment(): training for training in trainings}
    max_count = sum(finalist.has_failed for finalist in finalists) + MAX_FAILED_FINALISTS
    while True:
        while len(running) < pool.capacity.parallel_final_count and (
            pending_ids := _get_pending_ids(journal, pool, problem)
        ):
            start_final_training(journal, pool, problem, pending_ids)
            training = FinalTraining(journal, pool, problem, len(finalists) - 1)
            running[training.submit_segment()] = training
        if not running:
            return
        for future in pool.wait_for_any(running):
            (training := running.pop(future)).record_segment(future.result())
            if training.finalist.is_running:
                running[training.submit_segment()] = training
            elif not current_round.active_finalists and len(finalists) >= max_count:
                failure = training.finalist.candidate.failure
                assert failure
                raise EvocnnError(
                    f"The final training keeps failing: {failure.reason}. "
                    "Resume the run to try the next candidates, on another machine if necessary."
                )


def _get_pending_ids(journal: Journal, pool: Pool, problem: Problem) -> tuple[int, ...]:
    """Finalists are selected once, and again after a final training has failed."""
    state, current_round = journal.state, journal.state.current_round
    if current_round.pending_ids or len(current_round.active_finalists) >= state.options.ensemble:
        return current_round.pending_ids
    _check_any_candidate_succeeded(state)
    if journal.get_time_left() is not None:  # A run without a deadline has to stay reproducible.
        pool.update_capacity()
    return select_finalists(journal, pool, problem)


def _check_any_candidate_succeeded(state: RunState) -> None:
    if all(candidate.failure for candidate in state.get_scored()):
        failures = [c.failure for c in state.candidates.values() if c.failure]
        codes, reasons = {f.code for f in failures}, Counter(f.reason for f in failures)
        remedy = f"Try a smaller network or {format_option('size')}"
        if FailureCode.DIVERGED in codes:
            remedy = "Specify a lower learning `rate`"
        elif FailureCode.REJECTED in codes:
            remedy = "Make it accept more networks"
        listed = "; ".join(reason for reason, _ in reasons.most_common(MAX_LISTED_REASONS))
        raise EvocnnError(f"Every candidate failed: {listed}. {remedy}.")
