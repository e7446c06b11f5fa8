"""Runs with a deadline, on a simulated clock."""

import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest
from run_inspection import read_events
from virtual_time import create_host, simulate_run

import evocnn

HOSTS = {
    "cpu": {},
    "slow cpu": {"relative_throughput": 0.2, "compile_seconds": 2},
    "16 cores": {"core_count": 16},
    "gpu": {"core_count": 16, "gpu_count": 1, "compile_seconds": 5},
    "slow gpu": {
        "core_count": 4,
        "gpu_count": 1,
        "compile_seconds": 5,
        "relative_throughput": 0.05,
    },
    "4 gpus": {"core_count": 16, "gpu_count": 4, "compile_seconds": 5},
}


@pytest.fixture(scope="module")
def images():
    samples = np.random.default_rng(0).integers(0, 256, (3000, 16, 16, 3), np.uint8)
    return samples, np.arange(len(samples)) % 5


@pytest.mark.parametrize(
    ("host_name", "options"),
    [
        *((name, {"time": 40}) for name in HOSTS),
        ("cpu", {"time": 10}),
        ("cpu", {"time": 60, "ensemble": 3}),
        ("cpu", {"time": 3600, "candidates": 6}),
        ("gpu", {"time": 90, "ensemble": 2, "candidates": 8}),
    ],
    ids=str,
)
def test_a_run_ends_within_its_time_and_uses_it(images, tmp_path, host_name, options):
    with simulate_run(create_host(**HOSTS[host_name])) as clock:
        run = evocnn.search(images, out=tmp_path, strategy="random", quiet=True, **options)
    assert run.state == "finished"
    assert 0.9 * options["time"] - 1 < clock.get_time() <= options["time"]


def test_added_time_is_kept_too(tmp_path):
    with simulate_run(create_host()):
        evocnn.train("lenet5", "digits", time=20, out=tmp_path, quiet=True)
    with simulate_run(create_host()) as clock:
        evocnn.resume(tmp_path, time=30, quiet=True)
    assert 45 < clock.get_time() <= 50


def test_a_machine_that_compiles_slowly_keeps_the_baselines_that_it_has_compiled(tmp_path):
    host = create_host(compile_seconds=1.5, relative_throughput=0.05)
    with simulate_run(host):
        evocnn.search("digits", time=4.5, out=tmp_path, quiet=True)
    networks = [job.architecture for job in host.jobs]
    assert set(networks[:2]) == set(networks[2:4])


def test_a_gpu_searches_large_networks_and_compiles_the_final_training_in_advance(tmp_path):
    rng, host = np.random.default_rng(0), create_host(**HOSTS["gpu"])
    data = rng.integers(0, 256, (300, 32, 32, 3), np.uint8), np.arange(300) % 3
    with simulate_run(host):
        run = evocnn.search(
            data, time=120, candidates=20, strategy="random", out=tmp_path, quiet=True
        )
    assert "skip(conv3-512 conv3-512)" in run.candidates[0].architecture
    first_autotuned = next(index for index, job in enumerate(host.jobs) if job.config.autotune)
    assert host.jobs[first_autotuned].is_compile_only
    assert any(job.training and not job.training_id for job in host.jobs[first_autotuned:])
    assert [job for job in host.jobs if job.training_id][-1].config.autotune
    assert all(job.config.inference_only for job in host.jobs[-2:])


@pytest.mark.parametrize("budget", [{"time": 60}, {"candidates": 12}], ids=str)
def test_a_gpu_run_is_planned_again_when_it_resumes_on_a_cpu(tmp_path, budget):
    def interrupt_search(job):
        if len(gpu_host.jobs) > 8:
            raise evocnn.EvocnnError("interrupted")

    gpu_host = create_host(**HOSTS["gpu"], get_failure=interrupt_search)
    with simulate_run(gpu_host), pytest.raises(evocnn.EvocnnError, match="interrupted"):
        evocnn.search("digits", strategy="random", out=tmp_path, quiet=True, **budget)
    with simulate_run(create_host()) as clock:
        assert evocnn.resume(tmp_path, quiet=True).state == "finished"
    gpu_plan, cpu_plan = (e["plan"] for e in read_events(tmp_path) if e["event"] == "planned")
    assert (gpu_plan["platform"], cpu_plan["platform"]) == ("gpu", "cpu")
    assert cpu_plan["rungs"][0] < gpu_plan["rungs"][0]
    assert clock.get_time() <= budget.get("time", 600)


@pytest.mark.slow
def test_the_final_evaluation_imports_no_library_after_the_deadline(tmp_path):
    script = """
        import sys
        import evocnn
        from evocnn.orchestration import rounds
        from virtual_time import create_host, simulate_run

        def finalize_round(*arguments, original=rounds.finalize_round):
            imported = set(sys.modules)
            original(*arguments)
            print([name for name in sys.modules.keys() - imported if name.startswith("scipy")])

        rounds.finalize_round = finalize_round
        with simulate_run(create_host()):
            evocnn.train("conv3-8 flatten", "digits", time=60, out=sys.argv[1], quiet=True)
    """
    tests_directory = Path(__file__).parents[1]
    command = [sys.executable, "-c", dedent(script), tmp_path]
    environment = os.environ | {"PYTHONPATH": f"{tests_directory}:{tests_directory.parent}"}
    assert subprocess.check_output(command, env=environment, text=True) == "[]\n"
