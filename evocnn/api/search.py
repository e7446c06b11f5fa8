"""`search`, `train` and `resume`: creating or locking a run directory, and executing the run."""

import errno
import shlex
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import chain, count
from pathlib import Path
from time import monotonic
from typing import Any

from evocnn import __version__
from evocnn.api.options import add_keyword_options
from evocnn.api.resuming import check_finished_run, check_same_options, select_budget_increase
from evocnn.api.run import Run
from evocnn.data.options import create_data_options
from evocnn.errors import EvocnnError, InputError, Interrupted, format_option
from evocnn.files import create_directory
from evocnn.option_schema import create_struct
from evocnn.orchestration.inputs.custom_fitness import (
    check_fitness_matches_run,
    validate_fitness_function,
)
from evocnn.orchestration.inputs.sources import (
    STORED_ARRAYS_FILE,
    STORED_DATA_NAMES,
    STORED_TABLES_DIRECTORY,
    Data,
    Source,
    resolve_source,
)
from evocnn.orchestration.progress import log_message
from evocnn.orchestration.runner import Invocation, execute_run
from evocnn.storage.events import BudgetAdded, RunStarted
from evocnn.storage.option_parsers import PathLike, resolve_architecture
from evocnn.storage.options import Options
from evocnn.storage.repair import repair_checkpoints
from evocnn.storage.run_directory import RunDirectory
from evocnn.storage.run_state import RunState


@add_keyword_options
def search(data: Data, **options: Any) -> Run:
    """Search for an architecture, then train and test the best one, all within the budget.

    `data` is a path, a built-in dataset, `(samples, labels)`, or such pairs by split name.
    """
    return _start_run(data, options)


@add_keyword_options
def train(architecture: PathLike, data: Data, **options: Any) -> Run:
    """Train one architecture for the whole time budget, and test it. `data` is as for `search`.

    `architecture` is text, a preset such as `lenet5`, a run, or a run's candidate as `RUN:7`.
    """
    start = resolve_architecture(architecture)
    return _start_run(data, options | {"start": start, "searching": False})


@add_keyword_options
def resume(run: PathLike, **options: Any) -> Run:
    """Finish an interrupted run, or add `time` or `candidates` to the budget of any run.

    A run stores no code, so one that was started with `fitness` needs that function again.
    """
    start_time, data = monotonic(), options["data"]
    source = None if data is None else resolve_source(data)
    invocation = _create_invocation(start_time, source, options)
    directory = RunDirectory(Path(run).expanduser())
    select_budget = partial(_create_added_budget, options["time"], options["candidates"])
    return _continue_run(directory, invocation, select_budget)


def _create_added_budget(
    seconds: float | None, candidate_count: int | None, state: RunState
) -> BudgetAdded | None:
    if candidate_count is not None and not state.options.searching:
        raise InputError(
            f"The run trains one network, so {format_option('candidates')} does not apply. "
            f"Specify {format_option('time')}, or start a search from it with "
            f"{format_option('start_from')}."
        )
    if seconds is None and candidate_count is None:
        return None
    return create_budget(seconds, candidate_count, state)


def _create_invocation(start: float, source: Source | None, values: dict[str, Any]) -> Invocation:
    names = ("fitness", "workers", "scheduler", "backend", "backend_options")
    return Invocation(start, source, values["quiet"], **{name: values.get(name) for name in names})


def create_budget(
    seconds: float | None, candidate_count: int | None, state: RunState | None = None
) -> BudgetAdded:
    """Return a first budget, or one added to what `state` has left of the same kind."""
    deadline, total = 0.0, 0
    if state:
        deadline, total = state.clock, len(state.candidates)
        if not state.current_round.finished:
            current = state.next_budget or state.current_round.budget
            deadline = max(deadline, current.deadline or 0)
            total = max(total, current.candidates or 0)
    return BudgetAdded(seconds and deadline + seconds, candidate_count and total + candidate_count)


def _start_run(data: Data, values: dict[str, Any]) -> Run:
    start_time, source = monotonic(), resolve_source(data, values["groups"])
    invocation = _create_invocation(start_time, source, values)
    fitness = None if invocation.fitness is None else validate_fitness_function(invocation.fitness)
    derived_values = {"reading": create_data_options(values), "fitness": fitness}
    options = create_struct(Options, values | derived_values)
    if values["resume"] and values["out"] is None:
        raise InputError(
            f"{format_option('resume', True)} requires {format_option('out')} to locate the run."
        )
    directory = RunDirectory((values["out"] or _generate_run_path(source.name)).expanduser())
    budget = create_budget(values["time"], values.get("candidates"))
    if values["resume"] and directory.get_journal_size():
        check_same_options(directory, directory.read_state().started, options)
        return _continue_run(directory, invocation, partial(select_budget_increase, budget))
    with _create_run_directory(directory), _translate_interrupts(directory):
        started = RunStarted(version=__version__, source=source.name, options=options)
        directory.create_journal(started, budget)
        execute_run(directory, directory.read_state(), invocation)
    return Run(directory.path)


def _continue_run(
    directory: RunDirectory,
    invocation: Invocation,
    select_budget: Callable[[RunState], BudgetAdded | None],
) -> Run:
    """`select_budget` returns the budget to add to a state, if any."""
    # Read before locking, which would leave a lock file in a directory that is not a run.
    state = directory.read_state()
    is_complete = not select_budget(state) and state.current_round.finished
    if invocation.fitness or not is_complete:
        check_fitness_matches_run(state.options.fitness, invocation.fitness)
    if is_complete:
        check_finished_run(directory, state, invocation.source, quiet=invocation.quiet)
        return Run(directory.path)
    with directory.lock.acquire() as wait_seconds, _translate_interrupts(directory):
        log = partial(log_message, quiet=invocation.quiet)
        state = repair_checkpoints(directory, directory.read_state(), log)
        if state.info is None and invocation.source and invocation.source.name in STORED_DATA_NAMES:
            _delete_stored_data(directory)  # A process that was killed may have copied other data.
        if (budget := select_budget(state)) or not state.current_round.finished:
            start_time = invocation.start_time and invocation.start_time + wait_seconds
            execute_run(directory, state, replace(invocation, start_time=start_time), budget)
    return Run(directory.path)


def _delete_stored_data(directory: RunDirectory) -> None:
    (directory.path / STORED_ARRAYS_FILE).unlink(missing_ok=True)
    shutil.rmtree(directory.path / STORED_TABLES_DIRECTORY, ignore_errors=True)


def _generate_run_path(source_name: str) -> Path:
    stem = f"{Path(source_name).stem}-{datetime.now():%Y%m%d-%H%M%S}"
    names = chain([stem], (f"{stem}-{number}" for number in count(2)))
    return next(path for name in names if not (path := Path("runs", name)).exists())


@contextmanager
def _create_run_directory(directory: RunDirectory) -> Iterator[None]:
    """Create and lock `directory`, and undo that if the input proves invalid."""
    path, remedy = directory.path, f"Specify another {format_option('out')}"

    def check_unused() -> None:
        if directory.has_journal():
            raise InputError(f"{path} already contains a run. {remedy}, or use `evocnn resume`.")
        if not directory.is_empty():
            raise InputError(f"{path} exists and is not an empty directory. {remedy}.")

    check_unused()
    existed = path.exists()
    try:
        create_directory(path)
    except OSError as error:
        raise InputError(f"Cannot create {path}: {error.strerror}. {remedy}.") from None
    with directory.lock.acquire():
        check_unused()  # Another process may have acquired the lock first.
        try:
            yield
        except InputError:
            if directory.read_state().info is None:
                _delete_stored_data(directory)
                for file in (directory.journal, *directory.lock.files, directory.splits):
                    file.unlink(missing_ok=True)
                if not existed:
                    path.rmdir()
            raise


@contextmanager
def _translate_interrupts(directory: RunDirectory) -> Iterator[None]:
    """Convert Ctrl-C and a full disk to errors that explain how to resume."""
    try:
        yield
    except KeyboardInterrupt:
        raise Interrupted(directory.path) from None
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        remedy = f"run: evocnn resume {shlex.quote(str(directory.path))}"
        raise EvocnnError(
            f"Cannot write {error.filename or directory.path}: {error.strerror}. "
            f"Free disk space, and then {remedy if directory.has_journal() else 'start again'}"
        ) from None
