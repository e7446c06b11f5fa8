"""Discarding a run's corrupt checkpoints, so that resuming it recomputes them."""

from collections.abc import Callable

from msgspec.structs import replace

from evocnn.storage.events import BudgetAdded, CheckpointsDeleted, DataLoaded
from evocnn.storage.run_directory import RunDirectory
from evocnn.storage.run_state import RunState
from evocnn.storage.weight_files import CorruptWeightsError


def repair_checkpoints(
    directory: RunDirectory, state: RunState, log: Callable[[str], None]
) -> RunState:
    """Return the state to resume from, and `log` each repair. The caller holds the lock.

    Weights that cannot be recomputed raise an error before anything is changed.
    """
    directory.check_weights(state)
    finalists = [] if state.current_round.finished else state.current_round.active_finalists
    checkpoints = (finalist.checkpoint for finalist in finalists)
    if problems := [p for c in checkpoints if c and (p := _find_problem(directory, c.weights))]:
        _restart_final_training(directory, state)
        state = directory.read_state()
        log(f"{problems[0]}, so the final training starts again")
    for candidate in state.candidates.values():
        if candidate.checkpoint and (
            problem := _find_problem(directory, candidate.checkpoint.weights)
        ):
            directory.truncate_partial_line()
            directory.append_event(event := CheckpointsDeleted((candidate.id,), clock=state.clock))
            state.apply_event(event)
            log(f"{problem}, so further training of candidate {candidate.id} starts from scratch")
    return state


def _find_problem(directory: RunDirectory, name: str) -> str | None:
    try:
        directory.load_weights(name)
    except CorruptWeightsError as error:
        return error.problem
    return None


def _restart_final_training(directory: RunDirectory, state: RunState) -> None:
    """Rewind the journal to before the round's final training, which also refunds its time.

    The data's location and any budget that was added since then are kept.
    """
    events = directory.read_events()
    line_count = events.index(state.current_round.finalists[0].started)
    clock = events[line_count - 1].clock
    kept = (e for e in events[line_count:] if isinstance(e, BudgetAdded | DataLoaded))
    directory.rewrite_journal(line_count, [replace(event, clock=clock) for event in kept])
