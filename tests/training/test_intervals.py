"""The coverage and the width of the confidence intervals."""

import numpy as np
import pytest
from scipy.stats import binomtest

from evocnn.tasks.classification.calibration import calibrate_predictions
from evocnn.tasks.classification.intervals import compute_intervals, compute_recall_intervals
from evocnn.tasks.classification.metrics import MetricCalculator
from evocnn.tasks.objective import Objective
from experiments.quality import interval_coverage as simulation
from experiments.quality.interval_coverage import Design


def create_calculator(predicted_labels, y, class_count=2):
    predictions = calibrate_predictions(np.eye(class_count)[predicted_labels], y)
    return MetricCalculator(predictions, Objective("auc"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("design", "classifier"),
    [
        (Design((40, 5)), "very good"),
        (Design((300, 5)), "chance"),
        (Design((3, 3)), "chance"),
        (Design((4, 4)), "biased"),
        (Design((300, 8)), "biased"),
        (Design((6, 5), 10, 1, 0.9), "good"),
        (Design((2, 2), 20, 1, 0.9), "weak"),
        (Design((2, 1), 30, 1, 0.9, has_mixed_labels=True), "overconfident"),
        (Design((3, 2, 2), 20, 1, 0.9), "rare failures"),
        (Design((100, 5, 5)), "near-perfect"),
    ],
)
def test_every_interval_covers_the_population_value(design, classifier):
    coverages = simulation.measure_coverage(design, simulation.CLASSIFIERS[classifier], 250)
    assert len(coverages) == (8 if len(design.group_counts) == 2 else 6)
    assert min(coverages.values()) >= simulation.MIN_COVERAGE, coverages


@pytest.mark.slow
@pytest.mark.parametrize("design", [Design((1000, 1000)), Design((400,) * 3)])
def test_large_sample_width_matches_the_percentile_bootstrap(design):
    ratios = simulation.measure_width_ratios(design, 300)
    assert ratios == pytest.approx(dict.fromkeys(ratios, 1.05), abs=0.2)


@pytest.mark.parametrize(("correct_count", "count"), [(20, 20), (0, 3), (5, 5), (320, 400)])
def test_independent_samples_have_the_clopper_pearson_interval(correct_count, count):
    y = np.ones(count, int)
    calculator = create_calculator((np.arange(count) < correct_count).astype(int), y)
    expected = pytest.approx(tuple(binomtest(correct_count, count).proportion_ci()), abs=1e-4)
    assert compute_intervals(calculator, np.arange(count))["accuracy"] == expected
    assert compute_recall_intervals(calculator, np.arange(count)) == {1: expected}


def test_identical_group_members_count_as_one_sample():
    groups = np.arange(400) // 16
    y = np.arange(400) % 2
    calculator = create_calculator(np.where(groups % 5 > 0, y, 1 - y), y)
    expected = tuple(binomtest(20, 25).proportion_ci())
    assert compute_intervals(calculator, groups)["accuracy"] == pytest.approx(expected, abs=0.01)
    assert compute_intervals(calculator, groups % 2) == {}


def test_intervals_contain_the_value_and_have_a_width_for_degenerate_splits():
    rng = np.random.default_rng(0)
    for _ in range(150):
        count, class_count = rng.integers(3, 12), rng.integers(2, 5)
        y, random_labels = rng.integers(class_count, size=(2, count))
        predicted_labels = rng.choice([y, (y + 1) % class_count, y * 0, random_labels])
        logits = rng.choice([0, 1, 1000]) * np.eye(class_count)[predicted_labels]
        calculator = MetricCalculator(calibrate_predictions(logits, y), Objective("auc"))
        intervals = compute_intervals(calculator, np.arange(count) % rng.integers(3, 12))
        for name, value in calculator.compute_metrics().items():
            low, high = intervals[name]
            assert 0 <= low <= value <= high <= (1e3 if name == "log_loss" else 1), name
            assert low < high, name
