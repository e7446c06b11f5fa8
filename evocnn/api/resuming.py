"""Comparing a repeated command with its stored run, so that no difference is silently ignored."""

from math import ceil

from evocnn.data.sources.builtin import BUILTIN_DATASETS
from evocnn.errors import InputError, format_option
from evocnn.orchestration.inputs.sources import Source, resolve_recorded_source
from evocnn.space.definition import parse_space
from evocnn.storage.events import BudgetAdded, RunStarted
from evocnn.storage.options import STORED_OPTIONS, Options
from evocnn.storage.run_directory import RunDirectory
from evocnn.storage.run_state import RunState


def check_same_options(directory: RunDirectory, started: RunStarted, options: Options) -> None:
    stored, requested = started.options.flatten(), options.flatten()
    for values in (stored, requested):
        if isinstance(values["space"], dict):
            values["space"] = parse_space(values["space"])
    ignored = {field for field, option in STORED_OPTIONS.items() if not option.is_compared}
    if not started.has_space_name and not isinstance(options.space, dict):
        ignored.add("space")
    labels = {"searching": "command", "start": "architecture"}
    changed = [
        labels.get(name, format_option(name))
        for name in stored | requested
        if name not in ignored and stored.get(name) != requested.get(name)
    ]
    if changed:
        raise InputError(
            f"{directory.path} was started with a different {' and '.join(changed)}. Repeat the "
            f"original command, use `evocnn resume`, or specify another {format_option('out')}."
        )


def select_budget_increase(requested: BudgetAdded, state: RunState) -> BudgetAdded | None:
    """Return `requested`, which is a total for the run, or None if the run already has it."""
    seconds, count = requested.deadline, requested.candidates
    if (seconds, count) in [(None, None), *((b.deadline, b.candidates) for b in state.budgets)]:
        return None
    total_seconds = max(state.clock, *(budget.deadline or 0 for budget in state.budgets))
    total_count = max(len(state.candidates), *(budget.candidates or 0 for budget in state.budgets))
    if seconds is not None and seconds <= total_seconds:
        option, total = format_option("time"), f"{ceil(total_seconds)}s"
    elif count is not None and count < total_count + (seconds is None):
        option, total = format_option("candidates"), str(total_count)
    else:
        return requested
    raise InputError(
        f"The run was started with a different budget, which {format_option('resume', True)} can "
        f"only increase. Repeat the original command, specify {option} above {total}, or add to "
        "the budget with `evocnn resume`."
    )


def check_finished_run(
    directory: RunDirectory, state: RunState, source: Source | None, *, quiet: bool
) -> None:
    """Verify that the results still apply. An unfinished run does so when it loads its files.

    Without a `source`, that is the recorded data, unless it is absent as on another machine.
    """
    from evocnn.orchestration.inputs.loading import load_dataset

    directory.check_weights(state)
    if source is None and (directory.path / state.source).exists():
        source = resolve_recorded_source(state.source, directory)
    # A built-in dataset cannot change, and reading it may need a download.
    if source and not (source.name == state.source and source.name in BUILTIN_DATASETS):
        load_dataset(directory, state, source, quiet=quiet)
    state.check_model_beats_chance()
