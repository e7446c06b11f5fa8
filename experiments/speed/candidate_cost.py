"""The time to evaluate a candidate in evocnn, in plain Flax and in PyTorch.

A real search supplies the architectures. Each tool then trains them in order for the same number of
samples, and validates them, with exclusive use of the machine.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import evocnn
from evocnn.architecture import Architecture
from evocnn.backends.config import BackendOptions, ExecutionConfig
from evocnn.backends.jobs import EvalSpec, Job, JobResult, TrainSpec
from evocnn.data.dataset import Dataset
from evocnn.nn.recipe import create_recipe
from evocnn.storage.run_directory import RunDirectory
from evocnn.tasks.classification.task import ClassificationTask
from evocnn.workers.local import start_local_pool
from evocnn.workers.machine import detect_machine
from evocnn.workers.pool import Pool
from experiments.measuring import load_dataset, run_json_command, use_empty_cache
from experiments.peers.candidate_training import VALIDATION_COUNT


class Timing(NamedTuple):
    seconds: float
    startup_fraction: float
    """The fraction of the candidates' time spent on compilation and the first step."""
    sample_seconds: list[float]
    """The training time per sample of each candidate, excluding startup."""

    @property
    def candidates_per_minute(self) -> float:
        return 60 * len(self.sample_seconds) / self.seconds

    def __str__(self) -> str:
        return (
            f"{self.candidates_per_minute:.1f} candidates per minute "
            f"({len(self.sample_seconds)} in {self.seconds:.1f} s, "
            f"{self.startup_fraction:.0%} of their time in startup)"
        )


@contextmanager
def open_pool(
    dataset: Dataset,
    backend: str = "auto",
    options: BackendOptions = BackendOptions(),
    worker_count: int | None = None,
) -> Iterator[Pool]:
    """The workers are new, so only the compilation cache on disk carries over between pools."""
    machine = detect_machine()
    with closing(start_local_pool(machine, worker_count or machine.default_worker_count)) as pool:
        pool.distribute_dataset(dataset, backend, options)
        yield pool


def create_job(
    network: Architecture, dataset: Dataset, config: ExecutionConfig, samples: int
) -> Job:
    step_count = max(samples // config.global_batch_size, 2 * config.steps_per_call)
    training = TrainSpec(create_recipe(network.config, step_count), step_count, seed=0)
    evaluation = EvalSpec("validation", ClassificationTask(dataset.info.classes), VALIDATION_COUNT)
    return Job(network, config, None, training, (evaluation,))


def run_jobs(pool: Pool, jobs: list[Job]) -> list[JobResult]:
    results = pool.run_jobs(jobs)
    if failures := [result for result in results if not isinstance(result, JobResult)]:
        raise RuntimeError(f"{len(failures)} of {len(jobs)} jobs failed: {failures[0].reason}")
    return results


def time_evocnn(pool: Pool, dataset: Dataset, networks: list[Architecture], samples: int) -> Timing:
    config = pool.backend.select_search_config(dataset.info, samples)
    start_time = time.perf_counter()
    results = run_jobs(
        pool, [create_job(network, dataset, config, samples) for network in networks]
    )
    seconds = time.perf_counter() - start_time
    startup_fraction = sum(r.compile_seconds for r in results) / sum(r.seconds for r in results)
    return Timing(seconds, startup_fraction, [result.sample_seconds for result in results])


def time_peer(
    peer: str, data: str, architectures: list[Architecture], samples: int, *options: object
) -> Timing:
    arguments = peer, data, samples, *architectures, *options
    return Timing(**run_json_command("experiments.peers.candidate_training", *arguments))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--candidates", type=int, default=30)
    parser.add_argument("--samples", type=int, default=15_000)
    parser.add_argument("--run", type=Path, help="use this run's candidates instead of searching")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if not options.run:
            evocnn.search(options.data, candidates=options.candidates, out=directory, quiet=True)
        candidates = RunDirectory(options.run or Path(directory)).read_state().candidates.values()
    architectures = [candidate.architecture for candidate in candidates][: options.candidates]
    dataset, timings = load_dataset(options.data), {}
    with use_empty_cache():
        for name in ("evocnn, cold", "evocnn, warm"):
            with open_pool(dataset) as pool:
                timings[name] = time_evocnn(pool, dataset, architectures, options.samples)
    for name, peer in (("plain Flax", "flax"), ("PyTorch", "torch")):
        timings[name] = time_peer(peer, options.data, architectures, options.samples)
    for name, timing in timings.items():
        print(f"{name:14}{timing}")
    for name, peer in (("evocnn, cold", "plain Flax"), ("evocnn, warm", "PyTorch")):
        print(f"{name} / {peer}: {timings[peer].seconds / timings[name].seconds:.2f}")


if __name__ == "__main__":
    main()
