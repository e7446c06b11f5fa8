"""Training step time on one core against PyTorch, for each space's baselines and random networks.

The two frameworks alternate on each network, and the faster round counts. Compilation is excluded.
"""

import argparse
import random
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import median

import numpy as np
import torch

import evocnn
from evocnn.architecture import Architecture, Shape
from evocnn.architecture.text import PRESETS, parse_architecture
from evocnn.backends.config import ExecutionConfig
from evocnn.backends.cost_model import COST_MODELS
from evocnn.backends.jobs import Job, TrainSpec
from evocnn.nn.recipe import create_recipe
from evocnn.space.baselines import scale_baselines
from evocnn.space.decoder import ArchitectureDecoder, Constraint
from evocnn.space.definition import parse_space
from evocnn.space.files import read_space
from evocnn.workers.local import start_local_pool
from evocnn.workers.machine import detect_machine, set_affinity
from experiments.peers import torch_training as peer

CLASS_COUNT, STEP_COUNT, ROUND_COUNT, BATCH_SIZE = 10, 5, 2, 64
COST_MODEL = COST_MODELS["cpu"]
NAMES_BY_INPUT_SHAPE = {
    (32, 32, 3): ("default", "lenet", "resnet", "mobile"),
    (28, 28, 1): ("lenet5", "neocognitron", "ciresan", "mlp"),
    (1, 150, 1): ("signal",),
    (1, 2000, 6): ("signal",),
    (40, 80, 1): ("signal", "tdnn"),
}


def sample_networks(name: str, shape: Shape, random_count: int) -> list[Architecture]:
    """Return a preset, or networks of the space `name` sized for a search of a few minutes."""
    if name in PRESETS:
        return [parse_architecture(name, shape, CLASS_COUNT)]
    target = Constraint(COST_MODEL.estimate_layer_seconds, 1e-5 * np.prod(shape) ** 0.5)
    decoder, rng = (
        ArchitectureDecoder(parse_space(read_space(name)), shape, CLASS_COUNT),
        random.Random(0),
    )
    decoder = decoder.add_constraint(target._replace(maximum=2 * target.maximum))
    draws = ({g.name: rng.choice(g.options) for g in decoder.genes} for _ in range(random_count))
    chromosomes = (*scale_baselines(decoder, target), *map(decoder.repair, draws))
    return list(map(decoder.decode, chromosomes))


def time_torch_step(architecture: Architecture, samples: peer.LabeledData) -> float:
    batches = ((x[:BATCH_SIZE], y[:BATCH_SIZE]) for x, y in peer.iterate_batches(samples))
    steps = peer.iterate_steps(peer.build_network(architecture), batches, lambda step: step / 1000)
    list(islice(steps, 2))
    start_time = time.perf_counter()
    list(islice(steps, STEP_COUNT))
    return (time.perf_counter() - start_time) / STEP_COUNT


def measure_ratios(shape: Shape, names: list[str], count: int) -> Iterator[tuple[str, float]]:
    x = np.random.default_rng(0).integers(0, 256, (400, *shape), np.uint8)
    y, machine = np.arange(400) % CLASS_COUNT, replace(detect_machine(), gpus=())
    splits = evocnn.inspect((x, y), channels="last").dataset
    config = ExecutionConfig(BATCH_SIZE, numpy_optimizer=True)
    with tempfile.TemporaryDirectory() as directory, closing(start_local_pool(machine, 1)) as pool:
        pool.distribute_dataset(dataset := splits.write_memmap(Path(directory)))
        samples = peer.create_tensors(x, y, 128, 74)
        for name in names:
            for network in sample_networks(name, dataset.info.layout.shape, count):
                recipe, rounds = create_recipe(network.config, STEP_COUNT), []
                job = Job(network, config, None, TrainSpec(recipe, STEP_COUNT + 2, seed=0))
                for _ in range(ROUND_COUNT):
                    step_seconds = pool.submit_job(job).result().sample_seconds * BATCH_SIZE
                    rounds.append((step_seconds, time_torch_step(network, samples)))
                evocnn_ms, torch_ms = 1e3 * np.min(rounds, axis=0)
                estimated_ms = 1e3 * COST_MODEL.estimate_sample_seconds(network) * BATCH_SIZE
                row = (evocnn_ms, torch_ms, estimated_ms, evocnn_ms / torch_ms)
                print(f"{name:13}", *(f"{value:8.2f}" for value in row), shape, network, flush=True)
                yield name, evocnn_ms / torch_ms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="spaces or presets; all by default")
    parser.add_argument("--random", type=int, default=3, help="random networks per input shape")
    options = parser.parse_args()
    set_affinity(detect_machine().cores[:1])
    torch.set_num_threads(1)
    print(f"{'ms per step':13}", *(f"{n:>8}" for n in ("evocnn", "PyTorch", "estimate", "ratio")))
    ratios_by_name = defaultdict(list)
    for shape, names in NAMES_BY_INPUT_SHAPE.items():
        if selected_names := [name for name in names if name in (options.names or names)]:
            for name, ratio in measure_ratios(shape, selected_names, options.random):
                ratios_by_name[name].append(ratio)
    for name, ratios in ratios_by_name.items():
        print(f"{name}: {len(ratios)} networks, median {median(ratios):.2f}, max {max(ratios):.2f}")


if __name__ == "__main__":
    main()
