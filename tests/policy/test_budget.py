"""Budget planning."""

import pytest
from networks import create_decoder

from evocnn.architecture import LayerNode
from evocnn.backends import create_backend
from evocnn.data.info import DatasetInfo, Layout
from evocnn.policy import budget
from evocnn.policy.budget import DeviceSpeed, PlanRequest
from evocnn.policy.feasibility import find_shortfall
from evocnn.space.decoder import Constraint
from evocnn.workers.scheduling import PoolCapacity

CPU, GPU = PoolCapacity(2, 2, 1, 2), PoolCapacity(1, 1, 1, 18)


def create_request(shape=(32, 32, 3), train_size=45_000, constraints=(), capacity=CPU, **fields):
    counts = {"train": train_size, "validation": train_size // 10, "test": train_size // 5}
    info = DatasetInfo(Layout(shape), "uint8", tuple("abc"), counts, (0.0,), (1.0,), "")
    platform = "gpu" if capacity == GPU else "cpu"
    return PlanRequest(
        info, create_decoder("default", shape, constraints), platform, capacity, **fields
    )


def create_timed_plan(request, seconds, speed=None, first_plan=None):
    compute = budget.compute_timed_budget(request, seconds, seconds, speed or DeviceSpeed())
    return budget.create_plan(request, compute, 5.0, first_plan)


def test_the_phases_add_up_to_the_budget():
    plan = create_timed_plan(create_request(), 300, DeviceSpeed(0.5))
    assert plan.search_deadline - 5 == pytest.approx(300 * 0.3 * 0.78)
    assert plan.halving_budget / (2 * 0.5) == pytest.approx(300 * 0.3 * 0.22)
    assert plan.final_budget / (2 * 0.5) == pytest.approx(300 * 0.7)
    assert plan.rungs == tuple(plan.rungs[0] * factor for factor in (1, 3, 9))


def test_the_target_cost_grows_with_the_cube_root_of_time_and_throughput():
    short, long, fast = (
        create_timed_plan(create_request(), seconds, DeviceSpeed(throughput)).target_sample_seconds
        for seconds, throughput in ((100, 1), (800, 1), (100, 8))
    )
    assert (long, fast) == pytest.approx((2 * short, 2 * short))


def test_a_small_data_set_gets_a_network_that_trains_for_at_most_250_epochs():
    plan = create_timed_plan(create_request(train_size=100), 300)
    assert plan.final_budget / plan.target_sample_seconds == pytest.approx(250 * 100)


def test_a_single_candidate_gets_the_whole_budget():
    plan = create_timed_plan(create_request(is_single=True), 300)
    assert (plan.final_budget, plan.halving_budget, plan.search_deadline) == (600, 0, 5)


def test_ensemble_members_that_train_in_turn_share_the_final_budget():
    single, ensemble = (create_timed_plan(create_request(ensemble_size=n), 300) for n in (1, 3))
    assert ensemble.final_budget == pytest.approx(single.final_budget / 3)
    assert ensemble.target_sample_seconds < single.target_sample_seconds


def test_a_tight_constraint_lengthens_the_search():
    request = create_request(constraints=[Constraint(LayerNode.count_macs, 500_000)])
    assert 0.55 < create_timed_plan(request, 3000).final_budget / 6000 < 0.6


def test_a_short_budget_on_large_inputs_shortens_the_first_rung():
    assert (
        create_timed_plan(create_request((256, 256, 1), 40), 1).rungs[0] < budget.MIN_RUNG_SAMPLES
    )
    assert create_timed_plan(create_request(), 20).rungs[0] == budget.MIN_RUNG_SAMPLES


def test_a_gpu_trains_each_candidate_for_at_least_the_interval_between_compilations():
    request = create_request(train_size=1000, capacity=GPU)
    plan = create_timed_plan(request, 120, DeviceSpeed(0.65, 27, compile_latency=9))
    cost = max(map(request.cost_model.estimate_sample_seconds, budget.select_probes(request, 120)))
    assert plan.rungs[0] * cost / 0.65 == pytest.approx(9 / 18, rel=0.1)


@pytest.mark.parametrize(
    ("capacity", "speed", "is_resized"),
    [
        (CPU, DeviceSpeed(1.0), True),
        (CPU, DeviceSpeed(0.1, 80, 40), False),
        (GPU, DeviceSpeed(1.0, 15, 5), False),
        (GPU, DeviceSpeed(0.05, 15, 5), True),
    ],
)
def test_probed_networks_are_resized_only_if_recompiling_is_worthwhile(capacity, speed, is_resized):
    request = create_request(capacity=capacity)
    probed = create_timed_plan(request, 100, DeviceSpeed(budget.DEFAULT_THROUGHPUT))
    plan = create_timed_plan(request, 100, speed)
    assert (plan.target_sample_seconds != probed.target_sample_seconds) == is_resized


def test_a_later_round_keeps_the_rungs_of_the_first():
    first = create_timed_plan(create_request(), 60)
    later = create_timed_plan(create_request(), 6000, first_plan=first)
    assert (later.rungs, later.validation_sample_count) == (
        first.rungs,
        first.validation_sample_count,
    )
    assert create_timed_plan(create_request(), 6000).rungs > first.rungs


@pytest.mark.parametrize(("candidate_count", "expected"), [(3, 1), (24, 6), (400, 18)])
def test_an_untimed_gpu_search_limits_concurrency_to_get_several_generations(
    candidate_count, expected
):
    request = create_request(capacity=GPU, new_candidate_count=candidate_count)
    plan = budget.create_plan(request, budget.estimate_untimed_budget(request), 0.0)
    assert (plan.concurrent_job_count, plan.search_deadline) == (expected, None)


@pytest.mark.parametrize("shape", [(512, 512, 3), (1, 500_000, 1)])
def test_both_remedies_for_a_budget_that_cannot_be_kept_suffice(shape):
    request = create_request(shape, train_size=1000)
    missing_seconds, size = find_shortfall(request, 10)
    assert find_shortfall(request, 10 + missing_seconds) is None
    resized = create_request((min(shape[0], size), size, shape[2]), train_size=1000)
    assert find_shortfall(resized, 10) is None


def test_small_samples_are_not_refused_for_the_time_that_startup_takes():
    assert find_shortfall(create_request((28, 28, 1), train_size=54_000), -1) is None


@pytest.mark.parametrize(
    ("shape", "expected"), [((128, 128, 3), 32), ((224, 224, 3), 16), ((1, 500_000, 1), 4)]
)
def test_large_inputs_get_small_batches(shape, expected):
    backend, info = create_backend("auto", "cpu"), create_request(shape).info
    assert backend.select_search_config(info).batch_size == expected
