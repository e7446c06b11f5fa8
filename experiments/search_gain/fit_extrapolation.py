"""Fit the learning curve model to the recorded curves, and test it on each dataset left out.

The test predicts every network's final score from the first rung of all networks of its task, or
from all rungs. The regret is the selected network's final error relative to the lowest one.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean, mean
from typing import NamedTuple

import msgspec
import numpy as np
from scipy.optimize import minimize
from scipy.stats import spearmanr

from evocnn import policy
from evocnn.architecture.text import parse_architecture
from evocnn.policy.extrapolation import (
    PARAMETERS_FILE,
    CurveModel,
    CurveParameters,
    CurvePoint,
    Observation,
    compute_features,
)
from experiments.search_gain.record_curves import CURVES_PATH
from experiments.search_gain.tasks import TASKS

COEFFICIENT_PRIOR_STD, SPLIT_STD = 0.15, 0.3
INITIAL_HYPERPARAMETERS = (0.5, 0.1, 0.1, 0.1, 0.1, 0.5)


class TaskCurves(NamedTuple):
    name: str
    train_size: int
    class_count: int
    curves: list[list[Observation]]
    """For each network: its rungs, and then its final training."""

    def create_model(self, parameters: CurveParameters) -> CurveModel:
        return CurveModel(parameters, self.train_size, 1 / self.class_count)


def read_curves(path: Path) -> list[TaskCurves]:
    tasks: dict[str, TaskCurves] = {}
    for row in map(json.loads, path.read_text().splitlines()):
        network = parse_architecture(row["architecture"], tuple(row["shape"]), row["classes"])
        task = TaskCurves(row["task"], row["train_size"], row["classes"], [])
        tasks.setdefault(task.name, task).curves.append(
            [
                Observation(
                    CurvePoint(network, row["is_baseline"], p["samples"]),
                    p["score"],
                    p["evaluated"],
                )
                for p in row["points"]
            ]
        )
    return list(tasks.values())


def fit_parameters(tasks: Sequence[TaskCurves]) -> CurveParameters:
    """Maximize the marginal likelihood, with the coefficients by generalized ridge regression."""
    names = list(compute_features(tasks[0].curves[0][0].point, 1))

    def fit_coefficients(log_hyperparameters: np.ndarray) -> tuple[float, CurveParameters]:
        hyperparameters = np.exp(log_hyperparameters).tolist()
        parameters = CurveParameters(dict.fromkeys(names, 0.0), *hyperparameters)
        # This accumulates [features, values]' inverse(covariance) [features, values].
        products, loss = np.diag([*[COEFFICIENT_PRIOR_STD**-2] * len(names), 0]), 0.0
        for task in tasks:
            model, observations = task.create_model(parameters), sum(task.curves, [])  # noqa: RUF017
            points, (values, noise) = (
                [o.point for o in observations],
                model.transform_scores(observations),
            )
            covariance = model.compute_covariance(points) + np.diag(noise)
            # The final scores are from other samples, which may be easier or harder.
            is_final = np.concatenate([np.arange(len(c)) == len(c) - 1 for c in task.curves])
            covariance += SPLIT_STD**2 * np.outer(is_final, is_final)
            columns = np.column_stack([model.stack_features(points), values])
            products += columns.T @ np.linalg.solve(covariance, columns)
            loss += np.linalg.slogdet(covariance)[1]
        coefficients = np.linalg.solve(products[:-1, :-1], products[:-1, -1])
        loss += products[-1, -1] - coefficients @ products[:-1, -1]
        loss += np.linalg.slogdet(products[:-1, :-1])[1]
        fitted = dict(zip(names, coefficients.round(4).tolist(), strict=True))
        return loss, CurveParameters(fitted, *(round(value, 4) for value in hyperparameters))

    start = np.log(INITIAL_HYPERPARAMETERS)
    bounds = [(value - 3, value + 3) for value in start]
    optimum = minimize(lambda x: fit_coefficients(x)[0], start, bounds=bounds, tol=1e-5)
    return fit_coefficients(optimum.x)[1]


def evaluate_task(task: TaskCurves, parameters: CurveParameters) -> dict[str, float]:
    model, finals = task.create_model(parameters), [curve[-1] for curve in task.curves]
    errors, points = np.array([1 - final.score for final in finals]), [f.point for f in finals]
    results = {}
    for title, rung_count in (("rung 0", 1), ("all rungs", len(task.curves[0]) - 1)):
        observations = [each for curve in task.curves for each in curve[:rung_count]]
        predictions = {
            "fitness": model.predict_curves(observations, points).mean,
            "score": np.array([-curve[rung_count - 1].score for curve in task.curves]),
        }
        for name, values in predictions.items():
            results[f"Spearman of {name}, {title}"] = spearmanr(values, errors)[0]
            results[f"regret of {name}, {title}"] = errors[values.argmin()] / errors.min()
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--curves", type=Path, default=CURVES_PATH)
    parser.add_argument("--write", action="store_true", help="replace the package's parameters")
    options = parser.parse_args()
    tasks, columns = read_curves(options.curves), defaultdict(list)
    for task in tasks:
        others = [other for other in tasks if TASKS[other.name].data != TASKS[task.name].data]
        for name, value in evaluate_task(task, fit_parameters(others)).items():
            columns[name].append(value)
    print("", *(task.name for task in tasks), "mean", sep="\t")
    for name, values in sorted(columns.items()):
        average = geometric_mean(values) if "regret" in name else mean(values)
        print(name, *(f"{value:.2f}" for value in (*values, average)), sep="\t")
    content = msgspec.json.format(msgspec.json.encode(fit_parameters(tasks))) + b"\n"
    if options.write:
        Path(policy.__file__).with_name(PARAMETERS_FILE).write_bytes(content)
    else:
        print(content.decode())


if __name__ == "__main__":
    main()
