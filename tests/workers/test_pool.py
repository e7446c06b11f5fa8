"""The pool's dispatching and retries, on simulated devices."""

from contextlib import closing
from dataclasses import replace
from itertools import count, pairwise
from threading import Barrier

import pytest
from virtual_time import create_host

import evocnn
from evocnn.architecture.text import parse_architecture
from evocnn.backends.config import MIN_BATCH_SIZE, ExecutionConfig
from evocnn.backends.failures import DIVERGED, OUT_OF_MEMORY, JobFailure
from evocnn.backends.jobs import Job, JobResult, TrainSpec
from evocnn.nn.recipe import Recipe
from evocnn.workers.messages import Ready
from evocnn.workers.scheduling import PoolTask, WorkerState, select_workers
from evocnn.workers.worker import Worker, WorkerCrashError
from experiments.simulation import SimulatedRuntime


def create_job(filters=8, batch_size=64):
    architecture = parse_architecture(f"conv3-{filters} flatten", (8, 8, 1), 10)
    return Job(architecture, ExecutionConfig(batch_size), None, TrainSpec(Recipe(1, 1, 0), 10, 0))


def create_segment(end_progress):
    job = create_job()
    training = replace(job.training, end_progress=end_progress)
    return replace(job, training=training, training_id="final")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return evocnn.inspect("digits").dataset.write_memmap(tmp_path_factory.mktemp("data"))


@pytest.fixture
def host():
    return create_host(16, gpu_count=1, compile_seconds=0, relative_throughput=1000)


@pytest.fixture
def pool(host, dataset):
    with closing(host.create_pool()) as pool:
        pool.distribute_dataset(dataset)
        yield pool


def run_jobs(pool, jobs):
    return [future.result(60) for future in list(map(pool.submit_job, jobs))]


def test_a_gpu_worker_compiles_on_every_core_and_trains_one_job_at_a_time(host, pool, monkeypatch):
    barrier = Barrier(16, timeout=30)
    monkeypatch.setattr(SimulatedRuntime, "_build_program", lambda *_: barrier.wait())
    host.relative_throughput = 0.02
    results = run_jobs(pool, [create_job(filters) for filters in range(1, 17)])
    assert pool.backend.name == "fused"
    assert all(isinstance(result, JobResult) for result in results)
    for earlier, later in pairwise(host.busy_intervals):
        assert later.start_time >= earlier.start_time + earlier.seconds


def test_out_of_memory_halves_the_batch_and_keeps_the_sample_count(host, pool):
    host.get_failure = lambda job: OUT_OF_MEMORY if job.config.batch_size > 16 else None
    for _ in range(2):
        assert isinstance(*run_jobs(pool, [create_job()]), JobResult)
    attempts = [(job.config.batch_size, job.training.step_count) for job in host.jobs]
    assert attempts == [(64, 10), (32, 20), (16, 40), (16, 40)]


def test_out_of_memory_at_the_smallest_batch_fails_the_job(host, pool):
    host.get_failure = lambda job: OUT_OF_MEMORY
    assert run_jobs(pool, [create_job()]) == [OUT_OF_MEMORY]
    assert host.jobs[-1].config.batch_size == MIN_BATCH_SIZE


def test_a_batch_over_the_free_device_memory_is_halved_before_it_starts(host, pool):
    job = create_job(batch_size=16)
    free_bytes = pool.backend.estimate_memory_bytes(job.architecture, job.config)
    pool._states[0].worker.ready = Ready("simulated", free_bytes)
    run_jobs(pool, [create_job(batch_size=64)])
    assert [job.config.batch_size for job in host.jobs] == [16]


def test_shared_crash_fails_only_the_job_that_also_crashes_in_isolation(host, pool):
    jobs, barrier, attempts = [create_job(filters) for filters in (4, 5, 6)], Barrier(3), count()

    def crash_worker(job):
        if is_shared := next(attempts) < 2 * len(jobs):
            barrier.wait(30)
        else:
            assert len(pool._states[0].tasks) == 1
        if is_shared or job.architecture == jobs[1].architecture:
            raise WorkerCrashError("segmentation fault")

    host.get_failure = crash_worker
    assert [type(result) for result in run_jobs(pool, jobs)] == [JobResult, JobFailure, JobResult]


def test_jobs_are_distributed_over_all_gpus(dataset):
    host, barrier = create_host(16, gpu_count=4, compile_seconds=0), Barrier(8, timeout=30)
    host.get_failure = lambda job: [barrier.wait(), None][1]
    with closing(host.create_pool()) as pool:
        pool.distribute_dataset(dataset)
        run_jobs(pool, [create_job(filters) for filters in range(1, 9)])
    assert sorted(interval.slot.gpu for interval in host.busy_intervals) == list("00112233")


def test_cached_weights_are_not_resent(host, pool):
    job = create_segment(end_progress=0.5)
    (result,) = run_jobs(pool, [job])
    run_jobs(pool, [replace(job, weights=result.weights)])
    run_jobs(pool, [replace(job, weights=result.weights)])  # These are no longer its latest.
    assert [received.weights is None for received in host.jobs] == [True, True, False]


@pytest.mark.parametrize("failure", [None, DIVERGED])
def test_cached_weights_are_released_when_a_training_ends(host, pool, failure):
    (result,) = run_jobs(pool, [create_segment(end_progress=0.5)])
    host.get_failure = lambda job: failure
    run_jobs(pool, [replace(create_segment(end_progress=1), weights=result.weights)])
    assert not pool._states[0].cached_weights


def test_an_evaluation_runs_on_the_worker_that_compiled_it_during_the_training():
    host, job = create_host(4, gpu_count=4), create_job()
    states = [WorkerState(Worker(host, host.machine.allocate_slot([], 4)), 3) for _ in range(4)]
    evaluation = replace(job, config=ExecutionConfig(64, inference_only=True))
    for state in states:
        state.recent_programs.append((job.architecture, job.config))
    states[1].tasks.append(PoolTask(job))
    assert select_workers(PoolTask(Job(job.architecture, evaluation.config)), states) == [states[1]]
    states[1].tasks.clear()
    states[1].recent_programs.append((job.architecture, evaluation.config))
    assert select_workers(PoolTask(evaluation), states) == [states[1]]
