"""Train and validate a list of networks in plain Flax or PyTorch. The timing is printed as JSON."""

import argparse
import json
import time
from collections.abc import Callable
from itertools import islice

import numpy as np

from evocnn.architecture import Architecture
from evocnn.architecture.text import parse_architecture
from evocnn.data.dataset import Dataset
from evocnn.nn.recipe import create_recipe
from experiments.measuring import load_dataset

VALIDATION_COUNT = 2048

TrainFunction = Callable[[Architecture, int], float]
"""Trains for a step count and validates. Returns the time at which the first step had finished."""


def create_flax_trainer(dataset: Dataset, batch_size: int) -> TrainFunction:
    """Use the exported module, with one `jit` for a training step and one for evaluation."""
    import jax
    import optax
    from flax import nnx

    from evocnn.export.flax_module import generate_flax_source
    from evocnn.export.model_spec import ModelSpec

    info = dataset.info
    x, x_validation = (
        ((samples - np.float32(info.mean)) / np.float32(info.std))
        for samples in (dataset.x["train"], dataset.x["validation"][:VALIDATION_COUNT])
    )
    y, rng = dataset.y["train"], np.random.default_rng(0)

    def train_network(architecture: Architecture, step_count: int) -> float:
        module = {"__file__": "model.py"}
        exec(generate_flax_source(ModelSpec((architecture,), info)), module)
        graph, parameters, batch_stats = nnx.split(
            module["Network"](rngs=nnx.Rngs(0)), nnx.Param, ...
        )
        optimizer = optax.adamw(optax.linear_onecycle_schedule(step_count, 6e-3))

        def compute_loss(parameters, batch_stats, x, y):
            network = nnx.merge(graph, parameters, batch_stats, copy=True)
            losses = optax.softmax_cross_entropy_with_integer_labels(network(x), y)
            return losses.mean(), nnx.state(network, nnx.BatchStat)

        @jax.jit
        def run_step(parameters, batch_stats, optimizer_state, x, y):
            gradients, batch_stats = jax.grad(compute_loss, has_aux=True)(
                parameters, batch_stats, x, y
            )
            updates, optimizer_state = optimizer.update(gradients, optimizer_state, parameters)
            return optax.apply_updates(parameters, updates), batch_stats, optimizer_state

        state, first_step_time = (parameters, batch_stats, optimizer.init(parameters)), 0.0
        for indices in rng.integers(len(x), size=(step_count, batch_size)):
            state = run_step(*state, x[indices], y[indices])
            if not first_step_time:
                jax.block_until_ready(state)
                first_step_time = time.perf_counter()
        network = nnx.merge(graph, *state[:2])
        network.eval()
        predict = jax.jit(lambda x: network(x).argmax(axis=1))
        starts = range(0, len(x_validation), batch_size)
        jax.block_until_ready([predict(x_validation[n : n + batch_size]) for n in starts])
        return first_step_time

    return train_network


def create_torch_trainer(dataset: Dataset, batch_size: int, *, use_muon: bool) -> TrainFunction:
    """Without `use_muon`, train in float32 by AdamW."""
    import torch

    from experiments.peers import torch_muon
    from experiments.peers import torch_training as peer

    statistics = dataset.info.mean[0], dataset.info.std[0]
    train, validation = (
        peer.create_tensors(dataset.x[split][:count], dataset.y[split][:count], *statistics)
        for split, count in (("train", None), ("validation", VALIDATION_COUNT))
    )
    if use_bfloat16 := use_muon and peer.DEVICE == "cuda":
        train = train[0].bfloat16(), train[1]

    def train_network(architecture: Architecture, step_count: int) -> float:
        network = peer.build_network(architecture)
        batches = torch_muon.iterate_batches(train, batch_size)
        if use_muon:
            recipe = create_recipe(architecture.config, step_count)
            steps = torch_muon.iterate_steps(network, batches, recipe, step_count)
        else:
            steps = peer.iterate_steps(network, batches, lambda step: step / (step_count + 1))
        next(steps)
        next(network.parameters()).sum().item()  # Waits for the device.
        first_step_time = time.perf_counter()
        list(islice(steps, step_count))
        with torch.autocast(peer.DEVICE, torch.bfloat16, enabled=use_bfloat16):
            peer.compute_accuracy(network, validation, batch_size)
        return first_step_time

    return train_network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=("flax", "torch", "torch-muon"))
    parser.add_argument("data")
    parser.add_argument("samples", type=int, help="training samples per network")
    parser.add_argument("architectures", nargs="+")
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--autotune", action="store_true", help="set cudnn.benchmark in PyTorch")
    parser.add_argument(
        "--seconds", type=float, default=np.inf, help="the deadline for new networks"
    )
    options = parser.parse_args()
    dataset = load_dataset(options.data)
    if options.peer == "flax":
        train_network = create_flax_trainer(dataset, options.batch_size)
    else:
        import torch

        torch.backends.cudnn.benchmark = options.autotune
        use_muon = options.peer == "torch-muon"
        train_network = create_torch_trainer(dataset, options.batch_size, use_muon=use_muon)
    shape, class_count = dataset.info.layout.shape, len(dataset.info.classes)
    step_count = options.samples // options.batch_size
    start_time, startup_seconds, sample_seconds = time.perf_counter(), 0.0, []
    for text in options.architectures:
        if (network_start_time := time.perf_counter()) - start_time > options.seconds:
            break
        first_step_time = train_network(parse_architecture(text, shape, class_count), step_count)
        startup_seconds += first_step_time - network_start_time
        sample_seconds.append((time.perf_counter() - first_step_time) / options.samples)
    seconds = time.perf_counter() - start_time
    timing = {"seconds": seconds, "startup_fraction": startup_seconds / seconds}
    print(json.dumps(timing | {"sample_seconds": sample_seconds}))


if __name__ == "__main__":
    main()
