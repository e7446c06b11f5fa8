"""evocnn with default options, against published results on the same test split.

Each result is appended to `--results`. A result that is already there is not measured again.
"""

import argparse
from functools import partial
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from evocnn.cache import get_cache_directory
from evocnn.data.sources.builtin import read_builtin_dataset
from experiments.measuring import load_or_measure, measure_cold_run


class Benchmark(NamedTuple):
    dataset: str
    command_template: str
    published_scores: dict[str, float]
    metric: str = "accuracy"
    seed_count: int = 1


BENCHMARKS = {
    "lenet5": Benchmark("mnist", "train lenet5 {}", {"LeNet-5": 0.992}),
    "mnist": Benchmark("mnist", "search {} --time 10m", {"LeNet-5": 0.992}),
    "ensemble": Benchmark("mnist", "search {} --time 30m --ensemble 3", {"Ciresan": 0.9977}),
    "fashion": Benchmark("fashion-mnist", "search {} --time 20m", {"Google AutoML": 0.939}),
    "pneumonia": Benchmark(
        "pneumoniamnist", "search {} --time 5m", {"ResNet-18": 0.944, "AutoKeras": 0.947}, "auc", 3
    ),
    "breast": Benchmark(
        "breastmnist", "search {} --time 5m", {"ResNet-18": 0.901, "AutoKeras": 0.871}, "auc", 3
    ),
}


def download_dataset(name: str) -> Path:
    """Return the dataset's path, so that a search with an empty cache does not time a download."""
    read_builtin_dataset(name)
    directory = get_cache_directory("downloads") / name
    return next(directory.glob("*.npz"), directory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=BENCHMARKS)
    parser.add_argument("data", nargs="?", help="a local copy of the dataset, to skip the download")
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--results", type=Path, default=Path("runs/published.jsonl"))
    options = parser.parse_args()
    benchmark, scores = BENCHMARKS[options.benchmark], []
    data = options.data or download_dataset(benchmark.dataset)
    arguments = [argument.format(data) for argument in benchmark.command_template.split()]
    for seed in range(options.seeds or benchmark.seed_count):
        measure = partial(measure_cold_run, *arguments, "--seed", seed)
        row = load_or_measure(options.results, {"name": options.benchmark, "seed": seed}, measure)
        scores.append(row[benchmark.metric])
        print(f"Seed {seed}: {scores[-1]:.4f} in {row['seconds']:.0f} s, by {row['architecture']}")
    published = "; ".join(f"{name} {score}" for name, score in benchmark.published_scores.items())
    print(f"Mean test {benchmark.metric}: {mean(scores):.4f}. Published: {published}")


if __name__ == "__main__":
    main()
