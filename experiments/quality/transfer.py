"""Transfer learning to a few hundred samples with `init_from`, against training from scratch."""

import argparse
import tempfile
from pathlib import Path
from statistics import mean

import numpy as np

import evocnn
from evocnn.data.info import TEST, TRAIN
from evocnn.data.sources.reader import read_samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a dataset of ten classes with a predefined test split")
    parser.add_argument("--samples", type=int, default=300)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--time", default="20s")
    parser.add_argument("--pretraining-time", default="60s")
    options = parser.parse_args()

    samples = read_samples(Path(options.data))
    x, y = samples.take(np.arange(len(samples.labels))), samples.labels
    # Pretraining uses every second class, so the source and target classes are disjoint.
    is_source = np.isin(y, np.unique(y)[::2])
    is_train, is_test = samples.splits == TRAIN, samples.splits == TEST

    def select_splits(train_rows: np.ndarray, test_rows: np.ndarray) -> dict:
        return {"train": (x[train_rows], y[train_rows]), "test": (x[test_rows], y[test_rows])}

    with tempfile.TemporaryDirectory() as directory:
        source_run, scores = Path(directory, "source"), {"from scratch": [], "pretrained": []}
        source_data = select_splits(is_train & is_source, is_test & is_source)
        evocnn.search(source_data, time=options.pretraining_time, out=source_run)
        for seed in range(options.seeds):
            rows = np.random.default_rng(seed).permutation(np.flatnonzero(is_train & ~is_source))
            target_data = select_splits(rows[: options.samples], is_test & ~is_source)
            for name, init_from in zip(scores, (None, source_run), strict=True):
                path = Path(directory, f"{name}{seed}")
                run = evocnn.search(
                    target_data, init_from=init_from, time=options.time, seed=seed, out=path
                )
                scores[name].append(round(run.best.test["accuracy"], 4))
    for name, accuracies in scores.items():
        print(f"{name}: mean accuracy {mean(accuracies):.4f}; by seed {accuracies}")


if __name__ == "__main__":
    main()
