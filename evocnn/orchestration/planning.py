"""Measuring the device, and recording a round's plan."""

from math import ceil
from statistics import median

from evocnn.architecture import Architecture
from evocnn.backends.cost_model import COST_MODELS
from evocnn.backends.jobs import Job, JobResult, TrainSpec
from evocnn.data.info import DatasetInfo
from evocnn.errors import InputError, format_option
from evocnn.nn.recipe import create_recipe
from evocnn.orchestration.inputs.problem import Problem
from evocnn.orchestration.journal import Journal
from evocnn.policy import budget
from evocnn.policy.feasibility import find_shortfall
from evocnn.space.decoder import ArchitectureDecoder
from evocnn.storage.events import Plan, PlanCreated
from evocnn.storage.run_state import RunState
from evocnn.workers.pool import Pool

MIN_PROBE_CALLS, MAX_PROBE_CALLS = 3, 16

PROBE_PROGRESS = 0.5
"""A probe stops within its schedule, so that batch norm is not re-estimated after it."""


def ensure_plan(journal: Journal, pool: Pool, problem: Problem) -> None:
    """A plan is for one platform. With a deadline, it is also for one device and backend."""
    state, capacity, is_timed = journal.state, pool.capacity, journal.get_time_left() is not None
    previous, current = state.current_round.planned_for, state.loaded
    assert current
    if (
        not previous
        or state.plan.platform != pool.backend.platform
        or (is_timed and (previous.device, previous.backend) != (current.device, current.backend))
    ):
        if not is_timed:
            pool.fix_capacity(capacity.worker_count, capacity.concurrent_job_count)
        journal.record_event(PlanCreated(_create_plan(journal, pool, problem)))
    if not is_timed:  # It keeps its planned counts, so that its result is the same on any machine.
        worker_count = state.plan.worker_count or capacity.worker_count
        pool.fix_capacity(worker_count, state.plan.concurrent_job_count or worker_count)


def check_budget_suffices(request: budget.PlanRequest, seconds: float, time_left: float) -> None:
    """`time_left` is what startup and loading have left of the budget of `seconds`."""
    if not (shortfall := find_shortfall(request, time_left)):
        return
    info, required_seconds = request.info, ceil(seconds + shortfall.missing_seconds)
    raise InputError(
        f"A budget of {seconds:.0f} s is too short to train on {info.layout} and to evaluate "
        f"{info.counts['validation'] + info.counts['test']:,} of them. Specify at least "
        f"{format_option('time', f'{required_seconds}s')}, or start a run on smaller samples with "
        f"{format_option('size', shortfall.size)}."
    )


def create_request(
    state: RunState, pool: Pool, info: DatasetInfo, decoder: ArchitectureDecoder
) -> budget.PlanRequest:
    max_count = state.current_round.budget.candidates
    return budget.PlanRequest(
        info,
        decoder,
        pool.backend.platform,
        pool.capacity,
        state.options.ensemble,
        max_count and max_count - len(state.candidates),
        is_single=max_count == 1 or not state.options.searching,
        min_batch_size=pool.backend.select_search_config(info).batch_size,
        is_search_adaptive=not max_count and not state.options.fitness,
    )


def _create_plan(journal: Journal, pool: Pool, problem: Problem) -> Plan:
    state, platform = journal.state, pool.backend.platform
    request = create_request(state, pool, problem.dataset.info, problem.decoder)
    if (time_left := journal.get_time_left()) is None:
        compute = budget.estimate_untimed_budget(request)
    else:
        probes = [each.candidate.architecture for each in state.current_round.active_finalists[:1]]
        speed = _measure_device(pool, problem, probes or budget.select_probes(request, time_left))
        time_after_probes = journal.get_time_left() or 0
        compute = budget.compute_timed_budget(request, time_left, time_after_probes, speed)
    first_plan = next((plan for plan in state.plans if plan.platform == platform), None)
    return budget.create_plan(request, compute, journal.clock.get_time(), first_plan)


def _measure_device(
    pool: Pool, problem: Problem, networks: list[Architecture]
) -> budget.DeviceSpeed:
    """Time a few steps of the likely first candidates, whose executables the run needs anyway."""
    cost_model = COST_MODELS[pool.backend.platform]
    config = pool.backend.select_search_config(problem.dataset.info)
    networks = networks[: pool.capacity.concurrent_job_count]
    costs = list(map(cost_model.estimate_sample_seconds, networks))
    call_seconds = costs[0] * config.global_batch_size * config.steps_per_call
    call_count = min(int(cost_model.max_probe_seconds / call_seconds), MAX_PROBE_CALLS)
    step_count = max(call_count, MIN_PROBE_CALLS) * config.steps_per_call
    compilations = []
    if pool.can_compile_ahead:  # Compiling for a GPU uses it too, which would distort the timing.
        compilations = pool.wait_for_all([pool.precompile(each, config) for each in networks])
    recipes = (create_recipe(each.config, step_count) for each in networks)
    results = pool.run_jobs(
        Job(each, config, None, TrainSpec(recipe, step_count, 0, end_progress=PROBE_PROGRESS))
        for each, recipe in zip(networks, recipes, strict=True)
    )
    throughputs = [
        cost / result.sample_seconds
        for cost, result in zip(costs, results, strict=True)
        if isinstance(result, JobResult) and result.sample_seconds
    ]
    seconds = sum(r.compile_seconds for r in compilations + results if isinstance(r, JobResult))
    latency = seconds / max(len(networks), pool.capacity.worker_count)
    return budget.DeviceSpeed(median(throughputs or [1.0]), seconds, latency)
