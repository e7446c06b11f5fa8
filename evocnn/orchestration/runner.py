"""Running a run from the end of its journal to the end of its budget."""

import shutil
from contextlib import ExitStack, closing
from dataclasses import dataclass
from importlib.metadata import version
from platform import python_version
from time import monotonic

from evocnn.backends.config import BackendOptions
from evocnn.clock import ActiveTimeClock
from evocnn.data.class_names import get_class_names
from evocnn.errors import format_option, import_optional_dependency
from evocnn.orchestration.inputs.custom_fitness import FitnessFunction
from evocnn.orchestration.inputs.search_setup import create_decoder, resolve_setup
from evocnn.orchestration.inputs.sources import Source, resolve_recorded_source, store_arrays
from evocnn.orchestration.journal import Journal
from evocnn.orchestration.progress import ProgressReporter
from evocnn.policy.budget import get_default_budget_seconds
from evocnn.storage.events import BudgetAdded, DataLoaded
from evocnn.storage.run_directory import PRETRAINED_WEIGHTS_FILE, RunDirectory
from evocnn.storage.run_state import RunState
from evocnn.tasks.objective import select_objective
from evocnn.units import format_duration
from evocnn.workers.local import start_local_pool
from evocnn.workers.machine import detect_machine
from evocnn.workers.pool import Pool


@dataclass(frozen=True)
class Invocation:
    """The arguments of one command that the journal does not keep for the next."""

    start_time: float | None
    """On the monotonic clock. With None, startup and loading do not count against the budget."""
    source: Source | None
    quiet: bool
    fitness: FitnessFunction | None = None
    workers: int | None = None
    scheduler: str | None = None
    backend: str | None = None
    backend_options: BackendOptions | None = None
    """For these two, None is the value that the run was started with."""


def execute_run(
    directory: RunDirectory,
    state: RunState,
    invocation: Invocation,
    added_budget: BudgetAdded | None = None,
) -> None:
    options, quiet, start_time = state.options, invocation.quiet, invocation.start_time
    with ExitStack() as stack:
        elapsed = 0 if start_time is None else monotonic() - start_time
        clock = stack.enter_context(closing(ActiveTimeClock(state.clock + elapsed)))
        reporter = ProgressReporter(state, clock, quiet=quiet)
        stack.callback(shutil.rmtree, directory.scratch, ignore_errors=True)
        pool = _start_pool(stack, invocation, options.workers, clock, reporter)
        # These modules import NumPy, which is better done while the workers start.
        from evocnn.orchestration.inputs.loading import load_dataset
        from evocnn.orchestration.inputs.problem import Problem
        from evocnn.orchestration.inputs.transfer import load_pretrained_model
        from evocnn.orchestration.planning import check_budget_suffices, create_request
        from evocnn.orchestration.rounds import complete_round
        from evocnn.tasks.classification.task import ClassificationTask

        directory.check_weights(state)
        source = invocation.source or resolve_recorded_source(state.source, directory)
        is_new, pretrained = state.info is None, None
        if is_new and options.init_from:
            pretrained = load_pretrained_model(options.init_from, quiet=quiet)
        hashes = pretrained.trained_hashes if pretrained else None
        splits = load_dataset(directory, state, source, quiet=quiet, pretrained_hashes=hashes)
        info, objective, setup = splits.info, state.objective, state.setup
        if is_new:
            counts = splits.count_classes()["train"]
            names = get_class_names(source.name)
            objective = select_objective(
                info.classes, counts, options.metric, options.positive, names
            )
        task = ClassificationTask(info.classes, objective)
        if is_new:
            setup = resolve_setup(options, info.layout, task.output_count, pretrained)
        decoder = create_decoder(options, setup, info.layout, task.output_count)
        store_arrays(source, directory)
        stack.enter_context(reporter.show_live_panel())
        directory.clear_scratch()
        dataset = splits.write_memmap(directory.scratch)
        backend_options = invocation.backend_options or options.backend_options
        backend_name = invocation.backend or options.backend
        device = pool.distribute_dataset(dataset, backend_name, backend_options)
        if start_time is None:
            clock.set_time(state.clock)
        new_budget = added_budget or (state.current_round.budget if is_new else None)
        if new_budget and new_budget.deadline and start_time is not None:
            seconds, time_left = (new_budget.deadline - t for t in (state.clock, clock.get_time()))
            check_budget_suffices(create_request(state, pool, info, decoder), seconds, time_left)
        loaded = DataLoaded(source.name, info, device, pool.capacity.worker_count, objective)
        loaded.setup = setup if is_new else None
        loaded.versions, loaded.backend = _get_versions(), pool.backend.name
        reporter.log_run_header(loaded, splits.notes, setup, directory.path)

        directory.truncate_partial_line()
        if pretrained:
            directory.save_weights(PRETRAINED_WEIGHTS_FILE, pretrained.weights)
        source_architecture = setup.pretrained_architecture
        weights = directory.load_weights(PRETRAINED_WEIGHTS_FILE) if source_architecture else {}
        problem = Problem(
            dataset, task, decoder, options.seed, invocation.fitness, source_architecture, weights
        )
        journal = Journal(directory, state, clock, reporter)
        if added_budget:
            journal.record_event(added_budget)
        journal.record_event(loaded)
        budget = state.current_round.budget
        if budget.deadline is None and budget.candidates is None:
            seconds = get_default_budget_seconds(info)
            remark = f"from the size of the data; {format_option('time')} overrides it"
            reporter.log_message(f"Budget  {format_duration(seconds)}, {remark}")
            journal.record_event(BudgetAdded(seconds, None))
        while not state.current_round.finished:
            complete_round(journal, pool, problem, splits)
        state.check_model_beats_chance()


def _start_pool(
    stack: ExitStack,
    invocation: Invocation,
    stored_worker_count: int | None,
    clock: ActiveTimeClock,
    reporter: ProgressReporter,
) -> Pool:
    """`stored_worker_count` is the one that the run was started with, perhaps elsewhere."""
    if invocation.scheduler is not None:
        import_optional_dependency("distributed", "dask", "To search on a cluster")
        from evocnn.workers.cluster import Cluster

        cluster = Cluster(invocation.scheduler, invocation.workers, clock, reporter.log_message)
        return stack.enter_context(closing(cluster)).pool
    if (machine := detect_machine()).advice:
        reporter.log_message(machine.advice)
    default_count = machine.default_worker_count
    requested = invocation.workers or min(stored_worker_count or default_count, default_count)
    if (count := min(requested, machine.max_workers_in_memory)) < requested:
        reporter.log_message(f"The free memory is enough for {count} of the {requested} workers")
    return stack.enter_context(closing(start_local_pool(machine, count)))


def _get_versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("jax", "flax", "numpy", "deap")}
    return {"python": python_version(), **libraries}
