"""Record the learning curves to which `fit_extrapolation` fits the fitness.

Each network is trained for every rung, and then for a final training, as the winner of a search
is. Its final score is from samples that are held out of the training split, so no test split is
read. Lengths are in samples, so the machine's speed does not matter. The command is resumable.
"""

import argparse
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random

import numpy as np

import evocnn
from evocnn.architecture import Architecture
from evocnn.backends.cost_model import COST_MODELS
from evocnn.backends.jobs import EvalSpec, Job, TrainSpec
from evocnn.data.dataset import Dataset
from evocnn.data.splitting.split_dataset import SplitDataset
from evocnn.nn.recipe import create_recipe
from evocnn.orchestration.augmentation_probe import probe_augmentation
from evocnn.orchestration.inputs.problem import Problem
from evocnn.orchestration.inputs.search_setup import create_decoder, resolve_setup
from evocnn.policy import budget
from evocnn.policy.augmentation import get_rung_augmentation
from evocnn.space.baselines import limit_cost, scale_baselines
from evocnn.space.decoder import ArchitectureDecoder, Constraint
from evocnn.storage.events import Plan
from evocnn.storage.options import Options
from evocnn.tasks.classification.task import ClassificationTask
from evocnn.tasks.objective import select_objective
from evocnn.workers.pool import Pool
from evocnn.workers.scheduling import PoolCapacity
from experiments.measuring import load_or_measure
from experiments.search_gain.tasks import TASKS, BenchmarkTask
from experiments.speed.candidate_cost import open_pool

CURVES_PATH = Path(__file__).with_name("learning_curves.jsonl")
CONSTRAINTS = ("max_macs", "max_params")
REFERENCE_FRACTION, MAX_REFERENCE_COUNT = 0.3, 2000
MUTANT_FRACTION = 0.7
COST_MODEL = COST_MODELS["cpu"]


def replace_test_split(dataset: SplitDataset) -> SplitDataset:
    """Discard the test split, and put whole groups of the training split in its place."""
    train = dataset.indices["train"]
    group_ids = dataset.group_ids[train]
    order = np.random.default_rng(0).permutation(group_ids.max() + 1)[group_ids]
    threshold = np.quantile(order, min(REFERENCE_FRACTION, MAX_REFERENCE_COUNT / len(train)))
    indices = dataset.indices | {"train": train[order > threshold]}
    indices["test"] = train[order <= threshold]
    dataset.info.counts.update({split: len(rows) for split, rows in indices.items()})
    return replace(dataset, indices=indices)


def create_problem(task: BenchmarkTask, data_directory: Path, scratch: Path) -> Problem:
    constraints = {name: value for name, value in task.options.items() if name in CONSTRAINTS}
    reading = {name: value for name, value in task.options.items() if name not in CONSTRAINTS}
    splits = evocnn.inspect(task.get_path(data_directory), quiet=True, **reading).dataset
    dataset: Dataset = replace_test_split(splits).write_memmap(scratch)
    classes, layout, options = dataset.info.classes, dataset.info.layout, Options(**constraints)
    objective = select_objective(classes, np.bincount(dataset.y["train"]).tolist(), None, None)
    setup = resolve_setup(options, layout, len(classes), None)
    decoder = create_decoder(options, setup, layout, len(classes))
    return Problem(dataset, ClassificationTask(classes, objective), decoder, 0)


def sample_networks(
    decoder: ArchitectureDecoder, plan: Plan, count: int
) -> dict[Architecture, bool]:
    """Map baselines to True, and their mutants and random networks to False."""
    target = Constraint(COST_MODEL.estimate_layer_seconds, plan.target_sample_seconds)
    decoder = limit_cost(decoder, target)
    baselines, rng = scale_baselines(decoder, target), Random(0)
    networks = dict.fromkeys(map(decoder.decode, baselines), True)
    while len(networks) < count:
        is_mutant = rng.random() < MUTANT_FRACTION
        genes = rng.sample(decoder.genes, len(decoder.genes) // 4) if is_mutant else decoder.genes
        chromosome = rng.choice(baselines) | {gene.name: rng.choice(gene.options) for gene in genes}
        networks.setdefault(decoder.decode(decoder.repair(chromosome)), False)
    return networks


def record_curve(pool: Pool, problem: Problem, plan: Plan, network: Architecture) -> dict:
    task, info, weights, points = problem.task, problem.dataset.info, None, []
    config = pool.backend.select_search_config(info, plan.rungs[0])
    cost, trained = COST_MODEL.estimate_sample_seconds(network), 0
    final = min(plan.final_budget / cost, 2 * budget.MAX_FINAL_EPOCHS * problem.train_size)
    for rung, total in enumerate((*plan.rungs, plan.rungs[-1] + round(final))):
        step_count, epochs = (total - trained) // config.batch_size, total / problem.train_size
        if rung < len(plan.rungs):
            augmentation = get_rung_augmentation(epochs * (1 - trained / total), network.config)
            recipe = create_recipe(network.config, step_count, augmentation)
            evaluation = EvalSpec("validation", task, plan.get_validation_count(rung))
        else:
            augmentation, unflipped = probe_augmentation(pool, problem, network, weights, epochs)
            settings = augmentation, 1 - trained / total, task.final_label_smoothing, unflipped
            recipe = create_recipe(network.config, total / config.batch_size, *settings)
            evaluation = EvalSpec("test", task)
        training = TrainSpec(recipe, step_count, rung, class_balanced=task.objective.class_balanced)
        (result,) = pool.run_jobs([Job(network, config, weights, training, (evaluation,))])
        (statistics,), weights, trained = result.statistics, result.weights, total
        points.append(
            {
                "samples": total,
                "score": round(task.compute_score(statistics), 5),
                "accuracy": round(float(statistics.is_correct.mean()), 5),
                "evaluated": len(statistics.labels),
                "loss": round(result.loss, 4),
            }
        )
    return {"shape": network.input_shape, "classes": len(info.classes), "points": points}


def record_task(name: str, problem: Problem, options: argparse.Namespace) -> None:
    info = problem.dataset.info
    request = budget.PlanRequest(info, problem.decoder, "cpu", PoolCapacity(1, 1, 1, 1))
    seconds = options.seconds / (3 if info.layout.kind == "signal" else 1)
    compute = budget.compute_timed_budget(request, seconds, seconds, budget.DeviceSpeed())
    plan = budget.create_plan(request, compute, 0)
    networks = sample_networks(problem.decoder, plan, options.networks)

    def record_network(network: Architecture) -> None:
        key = {"task": name, "architecture": str(network), "train_size": problem.train_size}
        key["is_baseline"] = networks[network]
        row = load_or_measure(options.out, key, partial(record_curve, pool, problem, plan, network))
        print(name, *(f"{point['score']:.3f}" for point in row["points"]), network, flush=True)

    with open_pool(problem.dataset) as pool, ThreadPoolExecutor(len(pool)) as executor:
        list(executor.map(record_network, networks))


def main() -> None:
    tuning_names = [name for name, task in TASKS.items() if not task.is_held_out]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--tasks", nargs="+", choices=tuning_names, default=tuning_names)
    parser.add_argument("--networks", type=int, default=16, help="for each task")
    parser.add_argument("--seconds", type=float, default=20, help="of a run on the reference core")
    parser.add_argument("--out", type=Path, default=CURVES_PATH)
    options = parser.parse_args()
    for name in options.tasks:
        with tempfile.TemporaryDirectory() as scratch:
            problem = create_problem(TASKS[name], options.data_directory, Path(scratch))
            record_task(name, problem, options)


if __name__ == "__main__":
    main()
