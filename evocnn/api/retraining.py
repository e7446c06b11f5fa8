"""The final training of a candidate other than the best model, from scratch.

It is a child run with the parent's splits and metric. So it can be interrupted and resumed like
any run, and it does not modify the parent, which may still be running.
"""

from functools import partial

from msgspec.structs import replace

from evocnn import __version__
from evocnn.backends.cost_model import COST_MODELS
from evocnn.errors import EvocnnError
from evocnn.files import create_directory, open_atomic
from evocnn.orchestration.inputs.sources import STORED_DATA_NAMES, Source, resolve_recorded_source
from evocnn.orchestration.progress import log_message
from evocnn.orchestration.runner import Invocation, execute_run
from evocnn.policy.budget import get_default_budget_seconds
from evocnn.storage.events import BudgetAdded, SearchSetup
from evocnn.storage.options import Options
from evocnn.storage.repair import repair_checkpoints
from evocnn.storage.run_directory import PRETRAINED_WEIGHTS_FILE, RunDirectory
from evocnn.storage.run_state import Candidate, RunState
from evocnn.units import format_duration

STARTUP_SECONDS = 6
MAX_SAMPLE_RATIO = 2
"""A small network is trained on at most this multiple of the best model's sample count."""

INHERITED_OPTIONS = ("seed", "split_seed", "workers", "augment", "reading", "metric", "positive")


def is_retrained(parent: RunDirectory, candidate: Candidate) -> bool:
    child = parent.get_child_run(candidate.id)
    return child.has_journal() and bool(child.read_state().current_round.finished)


def retrain_candidate(
    parent: RunDirectory,
    state: RunState,
    candidate: Candidate,
    seconds: float | None,
    source: Source | None,
    *,
    quiet: bool,
) -> RunDirectory:
    """Return the child run. `seconds` includes previous retraining, so the call is idempotent."""
    child = parent.get_child_run(candidate.id)
    if is_retrained(parent, candidate) and not _get_added_budget(child.read_state(), seconds):
        return child
    source = source or resolve_recorded_source(state.source, parent)
    if source.name in STORED_DATA_NAMES:
        source = Source(f"../../{source.name}", source.content)
    create_directory(child.path)
    with child.lock.acquire():
        if not child.has_journal():
            deadline = seconds or _estimate_retraining_seconds(state, candidate)
            _create_child_run(parent, state, candidate, source.name, deadline)
        child_state = repair_checkpoints(
            child, child.read_state(), partial(log_message, quiet=quiet)
        )
        added_budget = _get_added_budget(child_state, seconds)
        budget = added_budget or child_state.current_round.budget
        duration = format_duration((budget.deadline or 0) - child_state.clock)
        log_message(f"Retraining candidate {candidate.id} for {duration}", quiet=quiet)
        try:
            execute_run(child, child_state, Invocation(None, source, quiet), added_budget)
        except EvocnnError as error:
            # The export warns of a model that is no better than chance, as for the best model.
            if str(error) != child_state.describe_chance_test():
                raise
    return child


def _get_added_budget(state: RunState, seconds: float | None) -> BudgetAdded | None:
    extends_deadline = (seconds or 0) > (state.budgets[-1].deadline or 0)
    return BudgetAdded(seconds, None) if extends_deadline else None


def _estimate_retraining_seconds(state: RunState, candidate: Candidate) -> float:
    """Return the duration of the best model's final training, or less for a cheaper network."""
    assert state.info
    if not state.best_model:
        return get_default_budget_seconds(state.info)
    best = state.candidates[state.best_model.result.candidate]
    estimate_cost = COST_MODELS[state.plans[-1].platform].estimate_sample_seconds
    cost_ratio = estimate_cost(candidate.architecture) / estimate_cost(best.architecture)
    seconds = sum(m.result.seconds for m in state.tested_models if m.result.candidate == best.id)
    return round(STARTUP_SECONDS + min(MAX_SAMPLE_RATIO * cost_ratio, 1) * seconds)


def _create_child_run(
    parent: RunDirectory, state: RunState, candidate: Candidate, source_name: str, deadline: float
) -> None:
    assert state.loaded
    child = parent.get_child_run(candidate.id)
    if parent.splits.exists():
        with open_atomic(child.splits) as file:
            file.write(parent.splits.read_bytes())
    if state.setup.pretrained_architecture:
        child.save_weights(PRETRAINED_WEIGHTS_FILE, parent.load_weights(PRETRAINED_WEIGHTS_FILE))
    inherited = {name: getattr(state.options, name) for name in INHERITED_OPTIONS}
    options = Options(start=str(candidate.architecture), searching=False, **inherited)
    setup = SearchSetup(None, "", candidate.architecture, state.setup.pretrained_architecture)
    child.create_journal(
        replace(state.started, version=__version__, source=source_name, options=options),
        BudgetAdded(deadline, None),
        replace(state.loaded, source=source_name, setup=setup, clock=0),
    )
