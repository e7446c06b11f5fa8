"""The checks. Each prints its measurements, and raises if the product gives a wrong result."""

import json
import runpy
import subprocess
import tempfile
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

import evocnn
from evocnn.architecture import Architecture
from evocnn.backends.config import BackendOptions
from evocnn.backends.cost_model import COST_MODELS
from evocnn.backends.jobs import Job
from evocnn.data.dataset import Dataset
from evocnn.space.baselines import limit_cost, scale_baselines
from evocnn.space.decoder import ArchitectureDecoder, Constraint
from evocnn.space.definition import parse_space
from evocnn.space.files import read_space
from experiments.measuring import build_command, load_dataset, run_json_command, use_empty_cache
from experiments.speed.candidate_cost import create_job, open_pool, run_jobs, time_evocnn, time_peer

SEARCH_SECONDS, OPTUNA_SECONDS, RESUME_SECONDS = 60, 240, 12
CANDIDATE_COUNT, CANDIDATE_SAMPLES = 40, 100_000
PEER_BATCH_SIZE, PEER_SECONDS = 512, 8
MAX_EXPORT_ACCURACY_GAP = 0.0005


class Settings(NamedTuple):
    data: str
    scale: float
    peer_options: str

    @property
    def sample_count(self) -> int:
        return round(CANDIDATE_SAMPLES * self.scale)


def sample_networks(dataset: Dataset, settings: Settings) -> list[Architecture]:
    """Return the default space's baselines, then random candidates, for a 60 s search."""
    shape, cost_model = dataset.info.layout.shape, COST_MODELS["gpu"]
    cost = cost_model.get_target_sample_seconds(shape, SEARCH_SECONDS / 2) * settings.scale
    target, rng = Constraint(cost_model.estimate_layer_seconds, cost), Random(0)
    decoder = ArchitectureDecoder(
        parse_space(read_space("default")), shape, len(dataset.info.classes)
    )
    decoder = limit_cost(decoder, target)
    chromosomes = scale_baselines(decoder, target)
    while len(chromosomes) < max(CANDIDATE_COUNT * settings.scale, 4):
        chromosomes.append(decoder.repair({g.name: rng.choice(g.options) for g in decoder.genes}))
    return list(map(decoder.decode, chromosomes))


def check_resume(settings: Settings) -> None:
    """A search is killed at its first score, and resumed."""
    with tempfile.TemporaryDirectory() as directory:
        journal = Path(directory, "journal.jsonl")
        options = "--out", directory, "--time", RESUME_SECONDS, "--quiet"
        with subprocess.Popen(
            build_command("evocnn", "search", settings.data, *options)
        ) as process:
            while process.poll() is None and not (
                journal.exists() and b'"scored"' in journal.read_bytes()
            ):
                time.sleep(0.05)
            process.kill()
        assert evocnn.open(directory).state == "interrupted", "The search was not interrupted."
        run = evocnn.resume(directory, quiet=True)
        assert run.state == "finished"
        print(f"Test accuracy {run.best.test['accuracy']:.4f} after {run.results.seconds:.1f} s")


def check_search(settings: Settings) -> None:
    """Test accuracy after 60 s with default options, and that of the export."""
    with tempfile.TemporaryDirectory() as directory:
        options = "--out", directory, "--time", SEARCH_SECONDS * settings.scale
        start_time = time.monotonic()
        subprocess.run(build_command("evocnn", "search", settings.data, *options), check=True)
        print(f"The command took {time.monotonic() - start_time:.1f} s")
        run, dataset = evocnn.open(directory), load_dataset(settings.data)
        module = runpy.run_path(str(run.export(Path(directory, "model")) / "model.py"))
        x = dataset.x["test"].reshape(-1, *dataset.info.layout.source_shape)
        probabilities = module["predict"](module["load"](), x)
    exported, reported = np.mean(probabilities.argmax(axis=1) == dataset.y["test"]), run.best.test
    print(f"Test accuracy: {reported['accuracy']:.4f} reported, {exported:.4f} from the export")
    assert abs(exported - reported["accuracy"]) <= MAX_EXPORT_ACCURACY_GAP


def check_candidates(settings: Settings) -> None:
    """Candidates per minute from an empty cache, at 100,000 samples each, against the peers."""
    dataset = load_dataset(settings.data)
    networks, samples = sample_networks(dataset, settings), settings.sample_count
    with open_pool(dataset) as pool:
        timing = time_evocnn(pool, dataset, networks, samples)
    print(f"evocnn      {timing}")
    options = "--batch-size", PEER_BATCH_SIZE, "--seconds", PEER_SECONDS
    for peer in ("torch-muon", "flax") if find_spec("torch") else ("flax",):
        # The peers have time for only some networks, so they skip the baselines, the largest.
        peer_timing = time_peer(peer, settings.data, networks[::-1], samples, *options)
        ratio = timing.candidates_per_minute / peer_timing.candidates_per_minute
        print(f"{peer:12}{peer_timing}; evocnn is {ratio:.2f} times as fast")


def check_throughput(settings: Settings) -> None:
    """The final training's samples per second: by setting, and against eager PyTorch."""
    dataset = load_dataset(settings.data)
    network, samples = sample_networks(dataset, settings)[0], settings.sample_count
    print(network)
    with open_pool(dataset) as pool:
        default = pool.backend.select_final_config(dataset.info, network, 1, samples)
        untuned = replace(default, autotune=False)
        configs = {
            "default": default,
            "no autotuning": untuned,
            "no autotuning, 4 steps per call": replace(untuned, steps_per_call=4),
            "no autotuning, 32 steps per call": replace(untuned, steps_per_call=32),
            "no autotuning, half the batch": replace(untuned, batch_size=default.batch_size // 2),
            "no autotuning, twice the batch": replace(untuned, batch_size=default.batch_size * 2),
            "no autotuning, float32": replace(untuned, dtype="float32"),
        }
        compilations = run_jobs(pool, [Job(network, config) for config in configs.values()])
        speeds = {}
        for (name, config), compilation in zip(configs.items(), compilations, strict=True):
            (result,) = run_jobs(pool, [create_job(network, dataset, config, samples)])
            speeds[name] = 1 / result.sample_seconds
            print(f"{name:32}{speeds[name]:9,.0f}, compiled in {compilation.seconds:.1f} s")
    if find_spec("torch"):
        options = "--batch-size", default.batch_size, "--autotune"
        # The first pass warms up cuDNN and the allocator.
        timing = time_peer("torch-muon", settings.data, [network] * 2, 2 * samples, *options)
        speed = 1 / timing.sample_seconds[-1]
        print(
            f"{'PyTorch':32}{speed:9,.0f}; evocnn is {speeds['default'] / speed:.2f} times as fast"
        )


def check_alternatives(settings: Settings) -> None:
    """Candidates per minute on a quarter of the networks: other backends and ways to compile."""
    dataset = load_dataset(settings.data)
    networks = sample_networks(dataset, settings)
    alternatives = {
        "fused, 4 processes": ("fused", BackendOptions(), 4, networks[::4]),
        "fused, all autotuned": ("fused", BackendOptions(autotune="all"), None, networks[::4]),
        "blockwise": ("blockwise", BackendOptions(), None, networks[-2:]),
    }
    for name, (*pool_options, subset) in alternatives.items():
        with use_empty_cache(), open_pool(dataset, *pool_options) as pool:
            print(f"{name:22}{time_evocnn(pool, dataset, subset, settings.sample_count)}")


def check_optuna(settings: Settings) -> None:
    """The test accuracy of Optuna with PyTorch after 240 s."""
    if not (find_spec("torch") and find_spec("optuna")):
        print('Skipped. This check requires: pip install ".[experiments]"')
        return
    seconds, options = OPTUNA_SECONDS * settings.scale, settings.peer_options.split()
    result = run_json_command(
        "experiments.peers.torch_search", "optuna", settings.data, seconds, *options
    )
    print(json.dumps(result))


class Check(NamedTuple):
    run: Callable[[Settings], None]
    timeout_seconds: int


CHECKS = {
    "search": Check(check_search, 110),
    "resume": Check(check_resume, 70),
    "candidates": Check(check_candidates, 100),
    "throughput": Check(check_throughput, 70),
    "optuna": Check(check_optuna, 270),
    "alternatives": Check(check_alternatives, 100),
}
