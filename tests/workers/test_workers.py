"""Behavior common to local workers and to workers on a real Dask cluster."""

import re
import shutil
import subprocess
import time
from contextlib import ExitStack, closing
from dataclasses import replace as replace_field
from pathlib import Path

import dask.config
import numpy as np
import psutil
import pytest
from distributed import Client
from msgspec.structs import replace
from run_inspection import read_results, wait_for_event

import evocnn
from evocnn.architecture import Architecture, PoolingHead
from evocnn.architecture.text import parse_architecture
from evocnn.backends.config import ExecutionConfig
from evocnn.backends.jobs import EvalSpec, Job, TrainSpec
from evocnn.clock import ActiveTimeClock
from evocnn.nn.recipe import create_recipe
from evocnn.tasks.classification.task import ClassificationTask
from evocnn.workers import worker
from evocnn.workers.cluster import Cluster
from evocnn.workers.local import start_local_pool
from evocnn.workers.machine import detect_machine
from experiments.cluster import DaskCluster, find_worker_processes, is_alive, wait_until

pytestmark = pytest.mark.slow

TASK = ClassificationTask(tuple("0123456789"))
CONFIG = ExecutionConfig(32, numpy_optimizer=True)


def create_job(step_count=20, config=CONFIG, text="conv3-8 max2 flatten"):
    architecture = parse_architecture(text, (8, 8, 1), 10)
    training = TrainSpec(create_recipe(architecture.config, step_count), step_count, seed=0)
    return Job(
        architecture, config, None, training, (EvalSpec("validation", TASK, keep_outputs=True),)
    )


def create_next_segment(pool, step_count):
    """Train a first segment, and return a job whose weights that worker has cached."""
    job = replace_field(create_job(), training_id="final")
    training = replace_field(job.training, end_progress=0.5)
    weights = pool.submit_job(replace_field(job, training=training)).result().weights
    return replace_field(create_job(step_count), weights=weights, training_id="final")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return evocnn.inspect("digits").dataset.write_memmap(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def cluster():
    with closing(DaskCluster(2)) as dask_cluster:
        yield dask_cluster


@pytest.fixture(scope="module", params=["local", "dask"])
def worker_pool(request, dataset):
    """Yield a pool of two workers, and a function that finds its processes."""
    with ExitStack() as stack:
        if request.param == "local":
            pool = stack.enter_context(closing(start_local_pool(detect_machine(), 2)))
            parents = [psutil.Process()]
        else:
            cluster = request.getfixturevalue("cluster")
            clock = stack.enter_context(closing(ActiveTimeClock()))
            pool = stack.enter_context(closing(Cluster(cluster.address, 2, clock, print))).pool
            parents = cluster.workers
        assert pool.distribute_dataset(dataset) == "cpu"
        yield pool, lambda: find_worker_processes(parents)
    wait_until(lambda: not find_worker_processes(parents), 10)


def find_busiest_process(processes):
    start_seconds = {process: sum(process.cpu_times()) for process in processes}
    time.sleep(0.2)
    return max(processes, key=lambda process: sum(process.cpu_times()) - start_seconds[process])


def wait_until_ready(pool):
    """A job with `thread_count=2` runs only when both workers have started."""
    assert pool.submit_job(create_job(config=replace(CONFIG, thread_count=2))).result().weights


def test_jobs_train_deterministically_on_any_worker(worker_pool, dataset):
    pool, _ = worker_pool
    first, *others = pool.run_jobs([create_job(100)] * 3)
    assert np.mean(first.statistics[0].outputs.argmax(axis=1) == dataset.y["validation"]) > 0.9
    for other in others:
        np.testing.assert_array_equal(other.statistics[0].outputs, first.statistics[0].outputs)


def test_cached_weights_give_the_result_of_sent_weights(worker_pool):
    pool, _ = worker_pool
    job = create_next_segment(pool, 20)
    cached, sent = (pool.submit_job(job).result() for _ in range(2))
    np.testing.assert_equal(cached.weights, sent.weights)


def test_job_is_retried_with_its_weights_after_a_worker_crash(worker_pool):
    pool, find_processes = worker_pool
    wait_until_ready(pool)
    expected = pool.submit_job(create_next_segment(pool, 1000)).result()
    future = pool.submit_job(create_next_segment(pool, 1000))
    (target := find_busiest_process(find_processes())).kill()
    np.testing.assert_array_equal(
        future.result().statistics[0].outputs, expected.statistics[0].outputs
    )
    wait_until(lambda: len(set(find_processes()) - {target}) == 2)


def test_job_fails_after_two_worker_crashes_and_the_pool_recovers(worker_pool):
    pool, find_processes = worker_pool
    wait_until_ready(pool)
    targets, future = find_processes(), pool.submit_job(create_job(10**6))
    for process in targets:
        process.kill()
    assert "worker was killed" in future.result().reason
    wait_until_ready(pool)


def test_hung_job_fails_and_its_worker_is_restarted(worker_pool, monkeypatch):
    pool, find_processes = worker_pool
    wait_until_ready(pool)
    monkeypatch.setattr(worker, "MAX_MISSED_HEARTBEATS", 2)
    future = pool.submit_job(create_job(10**6))
    (target := find_busiest_process(find_processes())).suspend()
    assert "hung" in future.result().reason
    monkeypatch.undo()
    wait_until(lambda: not is_alive(target), 10)
    wait_until_ready(pool)


def test_job_over_the_memory_limit_is_not_dispatched(worker_pool):
    pool, find_processes = worker_pool
    old_processes = find_processes()
    oversized_job = replace_field(
        create_job(), architecture=Architecture((2**15, 2**15, 8), (PoolingHead("flatten"),), 10)
    )
    assert "GB of memory" in pool.submit_job(oversized_job).result().reason
    assert find_processes() == old_processes


def test_out_of_memory_job_is_retried_on_a_restarted_worker(worker_pool):
    pool, find_processes = worker_pool
    wait_until_ready(pool)
    for process in (old_processes := find_processes()):
        process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 2 * 10**8, -1))
    assert pool.submit_job(create_job(2, replace(CONFIG, batch_size=50_000))).result().weights
    wait_until(lambda: set(find_processes()) - set(old_processes))


@pytest.fixture
def tls_environment(tmp_path, monkeypatch):
    """Run the commands of the docs, and keep the variables that they set."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    page = (Path(__file__).parents[2] / "docs" / "clusters.md").read_text("utf-8")
    (script,) = re.findall(r"```sh\n(TLS=.*?)```", page, re.DOTALL)
    output = subprocess.check_output(["sh", "-ec", f"{script}env"], cwd=tmp_path, text=True)
    for name, value in re.findall(r"^(DASK_\w+)=(.*)", output, re.MULTILINE):
        monkeypatch.setenv(name, value)


def test_tls_search_tolerates_dask_worker_loss_and_matches_a_local_search(
    cli, finished_run, search_args, tls_environment, tmp_path
):
    run_directory = tmp_path / "run"
    with closing(DaskCluster(2, "tls")) as cluster:
        assert cluster.address.startswith("tls://127.0.0.1")
        command = ("search", *search_args, "--out", run_directory, "--resume", "--scheduler")
        with cli.start(*command, cluster.address) as process:
            wait_for_event(process, run_directory, "scored", 2)
            assert len(list(cluster.directory.rglob("x_train.npy"))) == 2
            process.kill()
        wait_until(
            lambda: (
                not find_worker_processes(cluster.workers)
                and not any(cluster.directory.rglob("*.npy"))
            ),
            20,
        )

        with cli.start(*command, cluster.file) as process:
            wait_for_event(process, run_directory, "scored", 5)
            cluster.workers[0].kill()
            cluster.add_worker()
            wait_until(lambda: find_worker_processes(cluster.workers[2:]))
            cluster.workers[1].kill()
            assert process.wait(200) == 0, process.stderr.read()
        assert read_results(cli, run_directory) == read_results(cli, finished_run[0])

        with cli.start(
            "resume", run_directory, "--time", "5m", "--workers", 1, "--scheduler", cluster.file
        ) as process:
            wait_for_event(process, run_directory, "planned", 2)
            cluster.scheduler.kill()
            assert process.wait(100) == 1
            assert "Lost the scheduler" in process.stderr.read()
    assert all(row["status"] == "scored" for row in cli.show_json(run_directory)["candidates"])


def test_job_completes_after_spilling_and_loss_of_a_multithreaded_dask_worker(dataset):
    with closing(DaskCluster(0)) as cluster, closing(ActiveTimeClock()) as clock:
        cluster.add_worker(threads=2)
        with closing(Cluster(cluster.address, None, clock, print)) as dask_cluster:
            dask_cluster.pool.distribute_dataset(dataset)
            with Client(cluster.address, set_as_default=False) as client:
                client.run(lambda dask_worker: [dask_worker.data.evict() for _ in range(9)])
            assert any(cluster.directory.rglob("x_train.npy"))
            future = dask_cluster.pool.submit_job(create_job(300, replace(CONFIG, thread_count=2)))
            cluster.workers[0].kill()
            cluster.add_worker()
            assert future.result().weights


def test_invalid_scheduler_address_is_reported_and_creates_no_files(cli, tmp_path):
    process = cli(
        "search", "digits", "--scheduler", "nonsense://", "--out", tmp_path / "run", status=2
    )
    assert "Cannot reach a Dask scheduler" in process.stderr
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("protocol", "message"), [("tls", "needs a client certificate"), ("tcp", "requires encryption")]
)
def test_mismatched_tls_settings_are_reported_before_connecting(tmp_path, protocol, message):
    (file := tmp_path / "scheduler.json").write_text(f'{{"address": "{protocol}://127.0.0.1:0"}}')
    with (
        dask.config.set({"distributed.comm.require-encryption": protocol == "tcp"}),
        pytest.raises(evocnn.InputError, match=message),
    ):
        evocnn.search("digits", scheduler=str(file), out=tmp_path / "run")
