"""Optuna with PyTorch, or one fixed network, under a time budget that includes startup.

`optuna` searches for half the budget, with TPE and the median pruner, and trains the best network
on all the training data for the rest. The result is printed as JSON.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import optuna
import psutil
import torch

from evocnn.architecture import Architecture, ConvBlock, PoolingHead, Shape
from evocnn.data.info import TEST, TRAIN
from evocnn.data.labels import encode_labels
from evocnn.data.sources.reader import read_samples
from experiments.peers.torch_training import (
    BATCH_SIZE,
    LabeledData,
    build_network,
    compute_accuracy,
    create_tensors,
    iterate_batches,
    iterate_steps,
)

TRIAL_STEPS = 15_000 // BATCH_SIZE
DROPOUT = 0.2
TEST_SECONDS = 3


def create_fixed_network(shape: Shape, class_count: int) -> Architecture:
    layers = ((32, "none"), (32, "max"), (64, "none"), (64, "max"), (128, "none"))
    blocks = [ConvBlock(filters, (3, 3), pooling) for filters, pooling in layers]
    return Architecture(shape, (*blocks, PoolingHead("average")), class_count)


def suggest_network(trial: optuna.trial.BaseTrial, shape: Shape, class_count: int) -> Architecture:
    blocks = []
    for stage in range(3):
        filters = trial.suggest_categorical(f"filters{stage}", (16, 24, 32, 48)) * 2**stage
        kernel = trial.suggest_categorical(f"size{stage}", (3, 5))
        poolings = ["none"] * (trial.suggest_int(f"layers{stage}", 1, 2) - 1)
        poolings.append("max" if stage < 2 else "none")
        blocks += [ConvBlock(filters, (kernel, kernel), pooling) for pooling in poolings]
    head = PoolingHead(trial.suggest_categorical("head", ("average", "flatten")))
    return Architecture(shape, (*blocks, head), class_count)


def run_study(data: LabeledData, class_count: int, options: argparse.Namespace) -> optuna.Study:
    x, y = data
    split_rows = torch.randperm(len(x)).tensor_split([min(2000, len(x) // 5)])
    validation, train = ((x[rows], y[rows]) for rows in split_rows)

    def objective(trial: optuna.Trial) -> float:
        network = build_network(suggest_network(trial, tuple(x.shape[1:]), class_count), DROPOUT)
        batches = iterate_batches(train)
        for step in iterate_steps(network, batches, lambda n: n / TRIAL_STEPS, options.bfloat16):
            if step == TRIAL_STEPS // 3:
                trial.report(compute_accuracy(network, validation), step)
                if trial.should_prune():
                    raise optuna.TrialPruned
        return compute_accuracy(network, validation)

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(seed=options.seed)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.optimize(objective, timeout=options.seconds / 2)
    return study


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=("optuna", "fixed"))
    parser.add_argument("data", help="a dataset with a predefined test split")
    parser.add_argument("seconds", type=float)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--flip", action="store_true")
    parser.add_argument("--shift", type=int, default=1, metavar="PIXELS")
    parser.add_argument("--bfloat16", action="store_true")
    options, process_start_time = parser.parse_args(), psutil.Process().create_time()
    torch.manual_seed(options.seed)

    samples = read_samples(Path(options.data))
    x, shape, (_, y) = samples.parts[0], samples.layout.shape, encode_labels(samples.labels)
    mean, std = float(x[:5000].mean()), float(x[:5000].std())
    train, test = (
        create_tensors(samples.take(rows), y[rows], mean, std)
        for rows in (np.flatnonzero(samples.splits == split) for split in (TRAIN, TEST))
    )
    class_count = int(train[1].max()) + 1
    architecture, trial_count = create_fixed_network(shape, class_count), 1
    if options.peer == "optuna":
        study = run_study(train, class_count, options)
        architecture = suggest_network(study.best_trial, shape, class_count)
        trial_count = len(study.trials)

    network, start_time = build_network(architecture, DROPOUT), time.time()
    train_seconds = max(process_start_time + options.seconds - TEST_SECONDS - start_time, 1)
    batches = iterate_batches(train, options.flip, options.shift)
    steps = iterate_steps(
        network, batches, lambda _: (time.time() - start_time) / train_seconds, options.bfloat16
    )
    step_count = max(steps)
    result = {
        "accuracy": round(compute_accuracy(network, test), 4),
        "candidates": trial_count,
        "samples": step_count * BATCH_SIZE,
        "architecture": str(architecture),
        "seconds": round(time.time() - process_start_time, 1),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
