"""The coverage of the 95% intervals in simulated test splits, and their width in large ones.

python -m experiments.quality.interval_coverage --trials 1000
"""

import argparse
from collections import defaultdict
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from evocnn.tasks.base import Interval
from evocnn.tasks.classification.calibration import calibrate_predictions
from evocnn.tasks.classification.intervals import compute_intervals, compute_recall_intervals
from evocnn.tasks.classification.metrics import MetricCalculator
from evocnn.tasks.objective import Objective

MIN_COVERAGE = 0.92
POPULATION_SIZE = 200_000


class Design(NamedTuple):
    """The composition of a test split."""

    group_counts: tuple[int, ...]
    """By class. Class 1 is positive."""
    mean_size: int = 1
    size_sigma: float = 0.0
    """Of the lognormal group sizes."""
    correlation: float = 0.0
    """Of the logits within a group."""
    has_mixed_labels: bool = False
    """Each sample's label is drawn in proportion to `group_counts`, independently of its group."""


class Classifier(NamedTuple):
    separation: float
    """The mean logit of the true class, in standard deviations of the logits."""
    overconfidence: float = 1.0
    """Multiplies the calibrated logits."""
    failure_rate: float = 0.0
    """The fraction of groups in which the classifier detects another class instead."""
    bias: float = 0.0
    """Added to the logit of class 0."""


CLASSIFIERS = {
    "chance": Classifier(0),
    "weak": Classifier(0.6),
    "good": Classifier(1.8),
    "overconfident": Classifier(1.8, overconfidence=3),
    "biased": Classifier(1.8, bias=3.5),
    "very good": Classifier(3),
    "near-perfect": Classifier(4.5),
    "rare failures": Classifier(4.5, failure_rate=0.04),
    "frequent failures": Classifier(4.5, failure_rate=0.25),
}

DESIGNS = {
    "5 to 8 positive samples": [
        Design((negatives, positives)) for negatives, positives in product((8, 40, 300), (5, 8))
    ],
    "5 to 8 positive groups": [
        Design(counts, 10, sigma, correlation)
        for counts, sigma, correlation in product([(6, 5), (40, 8)], (0, 1), (0.3, 0.9))
    ],
    "3 to 10 groups of one class each": [
        Design(counts, 20, sigma, correlation)
        for counts, sigma, correlation in product(
            [(2, 1), (2, 2), (3, 3), (7, 3), (3, 2, 2)], (0, 1), (0.3, 0.9)
        )
    ],
    "3 to 10 groups of mixed classes": [
        Design(counts, 30, sigma, correlation, has_mixed_labels=True)
        for counts, sigma, correlation in product(
            [(2, 1), (3, 2), (9, 1), (2, 1, 1), (5, 3, 1, 1)], (0, 1), (0.3, 0.9)
        )
    ],
    "3 to 10 samples": [Design(counts) for counts in [(2, 1), (2, 2), (3, 3), (4, 4), (2, 2, 2)]],
    "rare classes": [
        Design(counts)
        for counts in [(100, 5, 5), (200, 2, 30, 8), (5,) * 4, (3,) * 20, (1,) * 20, (60, 2)]
    ],
    "hundreds of samples or groups": [
        Design((100, 100)),
        Design((950, 50)),
        Design((100,) * 5),
        Design((60, 30), 10, 1, 0.6),
    ],
}

LARGE_DESIGNS = {
    "2,000 samples": Design((1000, 1000)),
    "2,000 samples, 5% positive": Design((1900, 100)),
    "2,000 samples, 10 classes": Design((200,) * 10),
    "200 groups of about 10": Design((100, 100), 10, 0.5, 0.5),
    "30 groups of about 50": Design((15, 15), 50, 0.5, 0.5),
}


def simulate_split(
    design: Design, classifier: Classifier, rng: np.random.Generator
) -> tuple[MetricCalculator, np.ndarray]:
    """Return the predictions for a random test split, and its group IDs."""
    counts, sigma = np.array(design.group_counts), design.size_sigma
    sizes = design.mean_size * rng.lognormal(-(sigma**2) / 2, sigma, counts.sum())
    groups = np.repeat(np.arange(counts.sum()), np.ceil(sizes).astype(int))
    y = np.repeat(np.arange(len(counts)), counts)[groups]
    if design.has_mixed_labels:
        y = rng.choice(len(counts), len(y), p=counts / counts.sum())
    is_failing = (rng.random(counts.sum()) < classifier.failure_rate)[groups]
    features = classifier.separation * np.eye(len(counts))[(y + is_failing) % len(counts)]
    features += np.sqrt(design.correlation) * rng.normal(size=(counts.sum(), len(counts)))[groups]
    features += np.sqrt(1 - design.correlation) * rng.normal(size=features.shape)
    logits = classifier.overconfidence * max(classifier.separation, 0.1) * features
    logits[:, 0] += classifier.bias
    return MetricCalculator(calibrate_predictions(logits, y), Objective("auc")), groups


@cache
def compute_population_metrics(
    group_counts: tuple[int, ...], classifier: Classifier
) -> dict[str, float]:
    """The group sizes and the correlation do not change the distribution of one sample."""
    factor = POPULATION_SIZE // sum(group_counts)
    population = Design(tuple(factor * count for count in group_counts))
    calculator, _ = simulate_split(population, classifier, np.random.default_rng(0))
    return calculator.compute_metrics() | {"recall": calculator.recalls[1]}


def measure_coverage(design: Design, classifier: Classifier, trial_count: int) -> dict[str, float]:
    """Return by metric the fraction of intervals that contain the population's value."""
    expected = compute_population_metrics(design.group_counts, classifier)
    rng, outcomes = np.random.default_rng(1), defaultdict(list)
    while len(outcomes["accuracy"]) < trial_count:
        calculator, groups = simulate_split(design, classifier, rng)
        if not calculator.support.all():  # The macro averages would cover other classes.
            continue
        intervals = compute_intervals(calculator, groups)
        if calculator.class_count > 2:
            intervals["recall"] = compute_recall_intervals(calculator, groups)[1]
        for name, (low, high) in intervals.items():
            outcomes[name].append(low <= expected[name] <= high)
    return {name: float(np.mean(values)) for name, values in outcomes.items()}


def compute_percentile_intervals(
    calculator: MetricCalculator, groups: np.ndarray, resample_count: int
) -> dict[str, Interval]:
    """Return the standard percentile bootstrap's intervals, from resampling whole groups."""
    rng, samples = np.random.default_rng(2), defaultdict(list)
    arrays, group_count = (
        (calculator.y, calculator.predicted_labels, calculator.probabilities),
        groups.max() + 1,
    )
    for _ in range(resample_count):
        repeats = np.bincount(rng.integers(group_count, size=group_count), minlength=group_count)
        resample = MetricCalculator([np.repeat(a, repeats[groups], axis=0) for a in arrays])
        for name, value in resample.compute_metrics().items():
            samples[name].append(value)
    return {name: tuple(np.quantile(values, (0.025, 0.975))) for name, values in samples.items()}


def measure_width_ratios(design: Design, resample_count: int) -> dict[str, float]:
    """Return by metric the interval's width, divided by that of the percentile bootstrap."""
    calculator, groups = simulate_split(design, CLASSIFIERS["good"], np.random.default_rng(1))
    reference = compute_percentile_intervals(calculator, groups, resample_count)
    intervals = compute_intervals(calculator, groups)
    return {name: np.ptp(bounds) / np.ptp(reference[name]) for name, bounds in intervals.items()}


def format_row(title: str, values: dict[str, float]) -> str:
    return f"{title}: " + ", ".join(f"{name} {value:.3f}" for name, value in values.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000, help="For each scenario.")
    trial_count, failure_count = parser.parse_args().trials, 0
    print("Width relative to the percentile bootstrap")
    for title, design in LARGE_DESIGNS.items():
        print(format_row(title, measure_width_ratios(design, 1000)))
    print("\nLowest coverage over all designs and classifiers")
    for title, designs in DESIGNS.items():
        lowest = defaultdict(lambda: 1.0)
        for design, (name, classifier) in product(designs, CLASSIFIERS.items()):
            coverages = measure_coverage(design, classifier, trial_count)
            lowest |= {metric: min(lowest[metric], value) for metric, value in coverages.items()}
            if failures := {m: value for m, value in coverages.items() if value < MIN_COVERAGE}:
                failure_count += len(failures)
                print(format_row(f"  Too low for {design}, {name}", failures))
        print(format_row(title, lowest), flush=True)
    raise SystemExit(failure_count > 0)


if __name__ == "__main__":
    main()
