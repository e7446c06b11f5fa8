"""Metrics, their intervals and calibration."""

import csv
import runpy

import numpy as np
import pytest
from PIL import Image
from sklearn import metrics as reference

import evocnn
from evocnn.storage.run_directory import RunDirectory
from evocnn.tasks.classification.calibration import calibrate_predictions, fit_calibration
from evocnn.tasks.classification.metrics import MetricCalculator
from evocnn.tasks.classification.task import ClassificationTask
from evocnn.tasks.objective import METRICS, Objective, select_objective

BALANCED = Objective("balanced_accuracy", class_balanced=True)


def create_calculator(*arguments):
    return MetricCalculator(calibrate_predictions(*arguments))


def compute_score(logits, y, objective):
    task = ClassificationTask(("a", "b"), objective)
    return task.compute_score(task.compute_statistics(logits, y))


def sample_rare_class(count, gap, seed):
    """One sample in twenty is of class 1, and the logits always favor class 0."""
    rng = np.random.default_rng(seed)
    y = (np.arange(count) % 20 == 0).astype(int)
    return np.stack([np.full(count, 5.0), 0.3 * rng.normal(gap * y)], axis=1), y


@pytest.mark.parametrize("classes", [2, 5])
def test_metrics_equal_scikit_learns(classes):
    rng = np.random.default_rng(0)
    y = rng.choice(classes, 200, p=rng.dirichlet([5] * classes))
    calculator = create_calculator(rng.integers(0, 3, (200, classes)) + 0.7 * np.eye(classes)[y], y)
    predicted, probabilities = (
        calculator.predicted_labels,
        calculator.probabilities[:, 1] if classes == 2 else calculator.probabilities,
    )
    expected = {
        "accuracy": reference.accuracy_score(y, predicted),
        "balanced_accuracy": reference.balanced_accuracy_score(y, predicted),
        "macro_f1": reference.f1_score(y, predicted, average="macro"),
        "log_loss": reference.log_loss(y, probabilities),
        "auc": reference.roc_auc_score(y, probabilities, multi_class="ovr"),
    }
    if classes == 2:
        expected |= {
            "sensitivity": reference.recall_score(y, predicted),
            "specificity": reference.recall_score(y, predicted, pos_label=0),
            "average_precision": reference.average_precision_score(y, probabilities),
        }
    assert calculator.compute_metrics() == pytest.approx(expected)


@pytest.mark.parametrize("metric", METRICS)
def test_a_score_rises_with_the_evidence_and_not_with_the_scale(metric):
    (weak, y), (strong, _) = sample_rare_class(1000, 1, 0), sample_rare_class(1000, 3, 0)
    weak, strong, objective = (
        np.add(weak, (0, 4.5)),
        np.add(strong, (0, 4.5)),
        Objective(metric, metric != "accuracy"),
    )
    assert 0 < compute_score(weak, y, objective) < compute_score(strong, y, objective) < 1
    assert compute_score(weak * 3, y, objective) == pytest.approx(
        compute_score(weak, y, objective), abs=0.01
    )


@pytest.mark.parametrize("gap", [0, 2])
def test_calibration_does_not_predict_only_the_majority_class(gap):
    calibration = fit_calibration(*sample_rare_class(600, gap, 0), BALANCED)
    calculator = create_calculator(*sample_rare_class(20_000, gap, 1), calibration)
    metrics = calculator.compute_metrics()
    assert min(metrics["sensitivity"], metrics["specificity"]) > (0.75 if gap else 0.2)
    assert calculator.probabilities[:, 1].mean() == pytest.approx(0.05, abs=0.01)


@pytest.mark.parametrize("metric", METRICS)
def test_only_informative_logits_are_above_chance(metric):
    objective = Objective(metric, metric != "accuracy")

    def is_above_chance(gap, seed):
        logits, y = sample_rare_class(1000, gap, seed)
        return ClassificationTask(("a", "b"), objective).is_above_chance(
            compute_score(logits - np.array([4.1, 0]), y, objective), y
        )

    assert not any(is_above_chance(0, seed) for seed in range(10))
    assert is_above_chance(6, 0)


def test_the_defaults_suit_the_classes():
    assert select_objective(("a", "b"), (55, 45), None, None) == Objective("accuracy", False, 1)
    assert select_objective(("cancer", "normal"), (70, 30), None, None) == Objective(
        BALANCED.metric, True, 0
    )
    assert select_objective(("a", "b"), (5, 95), "auc", None) == Objective("auc", True, 0)
    assert select_objective(("a", "b"), (5, 95), "accuracy", "b") == Objective("accuracy", False, 1)


def test_an_imbalanced_directory_is_scored_with_the_exported_calibration(
    cli, small_space_args, tmp_path
):
    rng, images = np.random.default_rng(0), {}
    for index in range(600):
        name = f"{'healthy' if index % 10 else 'ill'}/p{index // 3}_{index}.png"
        images[name] = rng.normal(30_000 + 300 * (index % 10 == 0), 1000, (8, 8)).astype("u2")
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(images[name]).save(tmp_path / "data" / name)
    (tmp_path / "data" / "ill" / "p0_empty.png").touch()
    run, options = (
        tmp_path / "run",
        ("--candidates", 2, "--group-pattern", r"p\d+", *small_space_args),
    )
    process = cli("search", tmp_path / "data", "--out", run, *options)
    assert "ill/p0_empty.png: it is empty" in process.stderr
    assert "95% interval" in process.stdout
    assert (
        RunDirectory(run).read_state().current_round.finalists[0].started.recipe.label_smoothing
        == 0
    )

    results = cli.show_json(run)
    test, (low, high) = results["best"]["test"], results["best"]["intervals"]["balanced_accuracy"]
    assert (results["metric"], results["positive"]) == ("balanced_accuracy", "ill")
    assert 0.5 < low < test["balanced_accuracy"] <= high
    rows = list(csv.DictReader((run / "test_predictions.csv").read_text().splitlines()))
    is_detected = [row["predicted"] == "ill" for row in rows if row["label"] == "ill"]
    assert np.mean(is_detected) == pytest.approx(test["sensitivity"])

    cli("export", run, "--out", tmp_path / "model")
    model = runpy.run_path(str(tmp_path / "model" / "model.py"))
    network, batch = model["load"](), [images[row["sample"]] for row in rows]
    assert model["classify"](network, batch) == [row["predicted"] for row in rows]
    probabilities = [float(row["p(ill)"]) for row in rows]
    np.testing.assert_allclose(model["predict"](network, batch)[:, 1], probabilities, atol=1e-4)
    files = [tmp_path / "data" / row["sample"] for row in rows]
    np.testing.assert_allclose(evocnn.open(run).predict(files)[:, 1], probabilities, atol=1e-4)


@pytest.mark.parametrize("metric", METRICS)
def test_statistics_include_logits_only_where_the_metric_needs_them(metric):
    statistics = ClassificationTask(("a", "b"), Objective(metric)).compute_statistics(
        *sample_rare_class(40, 1, 0)
    )
    assert (statistics.outputs is None) == metric.endswith("accuracy")
