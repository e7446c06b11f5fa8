"""Dividing a budget between the search phase, successive halving and the final training."""

from math import ceil, prod, sqrt
from typing import NamedTuple

from evocnn.architecture import Architecture
from evocnn.backends.config import Platform
from evocnn.backends.cost_model import COST_MODELS, CostModel
from evocnn.data.info import DatasetInfo
from evocnn.space.baselines import scale_baselines
from evocnn.space.decoder import ArchitectureDecoder, Constraint
from evocnn.storage.events import Plan
from evocnn.workers.scheduling import PoolCapacity

DEFAULT_SEARCH_FRACTION, CONSTRAINED_SEARCH_FRACTION = 0.3, 0.45
"""Of the budget. It grows when constraints leave only networks that train quickly."""

MAX_SEARCH_EXTENSION = 1.75
"""The first rung may take this multiple of its fraction while offspring keep improving."""

HALVING_FRACTION = 0.22
"""Of the search's fraction. The rest of it goes to the first rung."""

RUNG_MULTIPLIERS = (1, 3, 9)
MIN_RUNG_SAMPLES, MAX_FIRST_RUNG_EPOCHS = 1024, 8
MAX_FINAL_EPOCHS = 250

MAX_FIRST_RUNG_FRACTION = 0.1
"""Of the run, for one candidate. On large inputs, `MIN_RUNG_SAMPLES` could overrun the budget."""

MIN_RUNG_STEPS, MAX_RUNG_UNIT = 8, 128
"""A rung that is shortened for that reason is a multiple of these steps, or of these samples."""

DEFAULT_THROUGHPUT = 0.65
"""Relative to the reference device. It sizes the networks that measure the actual throughput."""

MAX_RECOMPILE_FRACTION = 1 / 3
"""Of the time left. If compiling takes longer, the probed networks keep their size."""

MAX_UNCORRECTED_COST_RATIO = 1.6
"""On a GPU, which idles during a recompilation, they also keep it within this ratio."""

UNTIMED_GENERATION_COUNT = 4
"""Without a deadline, concurrency is limited so that the evolution gets this many generations."""


class PlanRequest(NamedTuple):
    info: DatasetInfo
    decoder: ArchitectureDecoder
    platform: Platform
    capacity: PoolCapacity
    ensemble_size: int = 1
    new_candidate_count: int | None = None
    is_single: bool = False
    """With one candidate there is nothing to select, so the final training gets the budget."""
    min_batch_size: int = 32
    is_search_adaptive: bool = False

    @property
    def cost_model(self) -> CostModel:
        return COST_MODELS[self.platform]

    @property
    def compiles_ahead(self) -> bool:
        return self.capacity.concurrent_job_count > self.capacity.worker_count


class DeviceSpeed(NamedTuple):
    relative_throughput: float = 1.0
    """Of one worker, against the reference device of its cost model."""
    compile_seconds: float = 0.0
    """The sum over the probes."""
    compile_latency: float = 0.0
    """The seconds from submitting a new network until it can train."""


class ComputeBudget(NamedTuple):
    """In seconds of the reference device."""

    total_seconds: float
    """Of all workers."""
    final_seconds: float
    """Of the workers that share one final training."""
    target_sample_seconds: float
    time_left: float | None = None
    speed: DeviceSpeed = DeviceSpeed()


def get_default_budget_seconds(info: DatasetInfo) -> float:
    """A minute for a few thousand small samples, up to half an hour for large datasets."""
    value_count = info.counts["train"] * prod(info.layout.shape)
    return 60 * min(max(round(sqrt(value_count / 1e6)), 1), 30)


def count_sequential_batches(finalist_count: int, capacity: PoolCapacity) -> int:
    """Return how many final trainings have to run one after another."""
    return ceil(finalist_count / capacity.parallel_final_count)


def estimate_untimed_budget(request: PlanRequest) -> ComputeBudget:
    """Without a deadline, each candidate adds a number of samples on a typical network."""
    info, cost_model = request.info, request.cost_model
    samples = min(max(4 * info.counts["train"], 4 * MIN_RUNG_SAMPLES), 25_000)
    samples *= (request.new_candidate_count or 1) * cost_model.untimed_sample_scale
    pixel_seconds = cost_model.typical_pixel_seconds * prod(info.layout.shape[:2])
    seconds = samples * (cost_model.min_sample_seconds + pixel_seconds)
    return ComputeBudget(seconds, seconds, _get_target_cost(request, seconds))


def select_probes(request: PlanRequest, time_left: float) -> list[Architecture]:
    """Return the networks that measure the device: the baselines, sized for a typical device."""
    cost = _get_target_cost(request, _get_final_seconds(request, time_left) * DEFAULT_THROUGHPUT)
    return get_baselines(request, cost)[: 1 if request.is_single else None]


def compute_timed_budget(
    request: PlanRequest, time_before_probes: float, time_left: float, speed: DeviceSpeed
) -> ComputeBudget:
    final_seconds = _get_final_seconds(request, time_before_probes)
    time_left, throughput = max(time_left, 1), speed.relative_throughput
    probed_cost = _get_target_cost(request, final_seconds * DEFAULT_THROUGHPUT)
    cost = _get_target_cost(request, final_seconds * throughput)
    is_near = max(cost / probed_cost, probed_cost / cost) < MAX_UNCORRECTED_COST_RATIO
    is_too_slow = speed.compile_latency >= MAX_RECOMPILE_FRACTION * time_left
    if is_too_slow or (is_near and request.compiles_ahead):
        cost = probed_cost
    total_seconds = time_left * request.capacity.worker_count * throughput
    return ComputeBudget(total_seconds, final_seconds * throughput, cost, time_left, speed)


def create_plan(
    request: PlanRequest, compute: ComputeBudget, now: float, first_plan: Plan | None = None
) -> Plan:
    """Candidates of different rounds compete, so `first_plan` on a platform sets the rungs."""
    decoder, estimate_cost = request.decoder, request.cost_model.estimate_sample_seconds
    typical_cost = target_cost = compute.target_sample_seconds
    if decoder.constraints and decoder.space.baselines:
        baseline_costs = map(estimate_cost, get_baselines(request, target_cost))
        typical_cost = min(typical_cost, max(baseline_costs))
    default, constrained = DEFAULT_SEARCH_FRACTION, CONSTRAINED_SEARCH_FRACTION
    search_fraction = constrained + (default - constrained) * typical_cost / target_cost
    search_fraction = 0 if request.is_single else search_fraction
    rung_fraction = search_fraction * (1 - HALVING_FRACTION)
    first_rung = _get_first_rung(request, compute, rung_fraction, typical_cost)
    worker_count, job_count = request.capacity.worker_count, request.capacity.concurrent_job_count
    deadline = max_deadline = None
    if compute.time_left:  # The last candidate delays the next phase while it compiles.
        deadline, max_deadline = (
            now + max(compute.time_left * rung_fraction * ratio - compute.speed.compile_latency, 0)
            for ratio in (1, MAX_SEARCH_EXTENSION)
        )
    else:
        max_job_count = (request.new_candidate_count or 0) // UNTIMED_GENERATION_COUNT
        job_count = min(job_count, max(max_job_count, worker_count))
    rungs = tuple(first_rung * n for n in RUNG_MULTIPLIERS)
    validation_count = min(first_rung // 2, request.info.counts["validation"])
    if first_plan:
        rungs, validation_count = first_plan.rungs, first_plan.validation_sample_count
    return Plan(
        rungs=rungs,
        validation_sample_count=validation_count,
        halving_budget=compute.total_seconds * search_fraction * HALVING_FRACTION,
        final_budget=compute.final_seconds * (1 - search_fraction),
        target_sample_seconds=target_cost,
        relative_throughput=compute.speed.relative_throughput,
        search_deadline=deadline,
        compile_seconds=round(compute.speed.compile_seconds, 3),
        worker_count=worker_count,
        platform=request.platform,
        compile_latency=round(compute.speed.compile_latency, 3),
        concurrent_job_count=job_count,
        max_search_deadline=max_deadline if request.is_search_adaptive else None,
    )


def _get_first_rung(
    request: PlanRequest, compute: ComputeBudget, rung_fraction: float, typical_cost: float
) -> int:
    cost_model, capacity = request.cost_model, request.capacity
    throughput, latency = compute.speed.relative_throughput, compute.speed.compile_latency
    target_count = 4 * sqrt(compute.total_seconds)
    candidate_count = min(target_count, request.new_candidate_count or target_count)
    seconds = compute.total_seconds * rung_fraction / candidate_count / cost_model.rung_overhead
    samples = min(seconds / typical_cost, MAX_FIRST_RUNG_EPOCHS * request.info.counts["train"])
    baselines = get_baselines(request, compute.target_sample_seconds)
    costs = list(map(cost_model.estimate_sample_seconds, baselines))
    if request.compiles_ahead and not request.is_single:
        # Training for less time than the next candidate takes to compile would idle the device.
        interval = latency * capacity.worker_count / capacity.concurrent_job_count
        samples = max(samples, interval * throughput / min(typical_cost, max(costs)))
    samples = max(round(samples / 256) * 256, MIN_RUNG_SAMPLES)
    if not compute.time_left:
        return samples
    max_seconds = max(MAX_FIRST_RUNG_FRACTION * compute.time_left, 1) * throughput
    unit = min(MIN_RUNG_STEPS * request.min_batch_size, MAX_RUNG_UNIT)
    return min(samples, max(int(max_seconds / costs[0] / unit), 1) * unit)


def _get_final_seconds(request: PlanRequest, time_left: float) -> float:
    batch_count = count_sequential_batches(request.ensemble_size, request.capacity)
    return max(time_left, 1) * request.capacity.thread_count / batch_count


def _get_target_cost(request: PlanRequest, budget_seconds: float) -> float:
    """Return the seconds for each sample of the network that suits the final training best."""
    final_fraction = 1 if request.is_single else 1 - DEFAULT_SEARCH_FRACTION
    info, seconds = request.info, budget_seconds * final_fraction
    balanced = request.cost_model.get_target_sample_seconds(info.layout.shape, seconds)
    return max(balanced, seconds / (MAX_FINAL_EPOCHS * info.counts["train"]))


def get_baselines(request: PlanRequest, target_cost: float) -> list[Architecture]:
    """Return the networks that the search will try first."""
    decoder = request.decoder
    target = Constraint(request.cost_model.estimate_layer_seconds, target_cost)
    baselines = list(map(decoder.decode, scale_baselines(decoder, target)))
    if decoder.start:
        return [decoder.start, *baselines]
    return baselines or [decoder.decode(decoder.smallest)]
