"""The classification task."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import exp, inf, sqrt
from typing import Self

import numpy as np

from evocnn.tasks.base import Interval, Predictions, SampleStatistics, Task
from evocnn.tasks.classification.calibration import calibrate_predictions, fit_calibration
from evocnn.tasks.classification.intervals import compute_intervals, compute_recall_intervals
from evocnn.tasks.classification.metrics import MetricCalculator
from evocnn.tasks.objective import DEFAULT_LABEL_SMOOTHING, Calibration, Objective

ACCURACY_METRICS = ("accuracy", "balanced_accuracy")

MARGIN_TEMPERATURE = 0.2
"""The width of the sigmoid in soft accuracy, as a fraction of the mean absolute margin."""


class ClassificationTask(Task):
    output_activation = "softmax"

    @property
    def output_count(self) -> int:
        return len(self.classes)

    @property
    def final_label_smoothing(self) -> float:
        """With two classes, smoothing gains no accuracy and blurs the ranking that AUC measures."""
        return DEFAULT_LABEL_SMOOTHING if len(self.classes) > 2 else 0.0

    def get_probe_task(self) -> Self:
        is_balanced = self.objective.class_balanced
        return replace(self, objective=Objective(ACCURACY_METRICS[is_balanced], is_balanced))

    def compute_statistics(
        self, outputs: np.ndarray, labels: np.ndarray, *, keep_outputs: bool = False
    ) -> SampleStatistics:
        """Soft correctness is a sigmoid of the margin, scaled by the mean absolute margin.

        Its mean has less variance than accuracy, and separates error-free networks. Unlike the log
        loss, it does not depend on the scale of the logits.
        """
        logits, weights = outputs, self._get_sample_weights(labels)
        if weights is not None:  # Calibration will remove any bias towards some classes.
            logits = logits - np.average(logits, 0, weights)
        is_label = np.arange(logits.shape[1]) == labels[:, None]
        best_other = np.where(is_label, -np.inf, logits).max(axis=1)
        margins = (logits[is_label] - best_other).astype(np.float64)
        width = MARGIN_TEMPERATURE * np.average(np.abs(margins), weights=weights) + 1e-12
        needs_outputs = keep_outputs or self.objective.metric not in ACCURACY_METRICS
        return SampleStatistics(
            labels,
            (1 + np.tanh(margins / (2 * width))) / 2,
            outputs.argmax(axis=1) == labels,
            outputs if needs_outputs else None,
        )

    def combine_members(self, members: Sequence[SampleStatistics]) -> SampleStatistics:
        logits = np.mean(list(map(_get_logits, members)), axis=0)
        return self.compute_statistics(logits, members[0].labels, keep_outputs=True)

    def compute_score(self, statistics: SampleStatistics) -> float:
        if (metric := self.objective.metric) in ACCURACY_METRICS:
            weights = self._get_sample_weights(statistics.labels)
            return float(np.average(statistics.soft_correctness, weights=weights))
        calibration = Calibration() if metric == "auc" else self.fit_calibration(statistics)
        calculator = MetricCalculator(self.predict_samples(statistics, calibration), self.objective)
        metrics = calculator.compute_metrics(auc=metric == "auc")
        value = metrics.get(metric, metrics["accuracy"])  # AUC is undefined for a single class.
        return exp(-value) if metric == "log_loss" else value

    def compute_standard_error(self, score: float, labels: np.ndarray) -> float:
        """Treat the score as a binomial proportion."""
        counts, sample_count = np.unique(labels, return_counts=True)[1], len(labels)
        if self.objective.class_balanced:
            sample_count = len(counts) ** 2 / (1 / counts).sum()
        return sqrt(score * (1 - score) / sample_count)

    def compute_chance_score(self, labels: np.ndarray) -> float:
        frequencies = np.unique(labels, return_counts=True)[1] / len(labels)
        if self.objective.metric == "log_loss":
            return exp(frequencies @ np.log(frequencies))
        if self.objective.metric == "auc":
            return 0.5
        return float(frequencies.mean() if self.objective.class_balanced else frequencies.max())

    def fit_calibration(
        self, statistics: SampleStatistics, train_labels: np.ndarray | None = None
    ) -> Calibration:
        train_counts = None if train_labels is None else np.bincount(train_labels)
        logits = _get_logits(statistics)
        return fit_calibration(logits, statistics.labels, self.objective, train_counts)

    def predict_samples(
        self, statistics: SampleStatistics, calibration: Calibration
    ) -> Predictions:
        return calibrate_predictions(_get_logits(statistics), statistics.labels, calibration)

    def compute_metrics(self, predictions: Predictions) -> dict[str, float]:
        return MetricCalculator(predictions, self.objective).compute_metrics()

    def compute_discrimination(self, predictions: Predictions) -> tuple[float, float]:
        """Somers' D, which is `2 * AUC - 1`, with the variance of the Mann-Whitney statistic."""
        counts = np.unique(predictions.labels, return_counts=True)[1]
        if len(counts) < 2:
            return 0.0, inf
        variances = (counts.sum() + 1) / (3 * counts * (counts.sum() - counts))
        # The one-vs-rest AUCs of K classes have K - 1 degrees of freedom.
        standard_error = sqrt(variances.mean() / (len(counts) - 1))
        return 2 * self.compute_metrics(predictions)["auc"] - 1, standard_error

    def compute_intervals(
        self, predictions: Predictions, group_ids: np.ndarray
    ) -> dict[str, Interval]:
        return compute_intervals(MetricCalculator(predictions, self.objective), group_ids)

    def compute_recalls(
        self, predictions: Predictions, group_ids: np.ndarray
    ) -> tuple[dict[str, float], dict[str, Interval]]:
        calculator = MetricCalculator(predictions)
        intervals = compute_recall_intervals(calculator, group_ids)
        return (
            {self.classes[n]: float(calculator.recalls[n]) for n in calculator.present_labels},
            {self.classes[n]: interval for n, interval in intervals.items()},
        )

    def format_prediction_rows(self, predictions: Predictions) -> Iterator[Sequence[object]]:
        yield "predicted", *(f"p({name})" for name in self.classes)
        rows = zip(predictions.predicted_labels, predictions.probabilities.round(6), strict=True)
        yield from ((self.classes[label], *probabilities.tolist()) for label, probabilities in rows)

    def _get_sample_weights(self, labels: np.ndarray) -> np.ndarray | None:
        is_weighted = self.objective.metric == "balanced_accuracy"
        return 1 / np.bincount(labels)[labels] if is_weighted else None


def _get_logits(statistics: SampleStatistics) -> np.ndarray:
    assert statistics.outputs is not None, "The evaluation needs keep_outputs."
    return statistics.outputs
