"""The best model's confusion matrix, per-class metrics and top losses on the test split."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evocnn.storage.arrays import StoredPredictions

TOP_LOSS_COUNT = 18


class Misclassification(NamedTuple):
    sample_name: str
    label: str
    predicted_label: str
    confidence: float
    """The probability of the predicted label."""


class ClassMetrics(NamedTuple):
    name: str
    support: int
    recall: float | None
    precision: float | None
    f1: float | None
    most_confused_with: str | None


class ClassificationReport(NamedTuple):
    confusion_matrix: np.ndarray
    """Sample counts, with a row for each true class and a column for each predicted class."""
    classes: list[ClassMetrics]
    top_losses: list[Misclassification]


def build_classification_report(
    stored: StoredPredictions, classes: Sequence[str]
) -> ClassificationReport:
    names, (labels, predicted, probabilities) = stored
    matrix = np.zeros((len(classes), len(classes)), int)
    np.add.at(matrix, (labels, predicted), 1)
    errors = np.flatnonzero(labels != predicted)
    top_losses = []
    for i in sorted(errors, key=lambda i: (probabilities[i, labels[i]], names[i]))[:TOP_LOSS_COUNT]:
        class_names = classes[labels[i]], classes[predicted[i]]
        top_losses.append(Misclassification(names[i], *class_names, probabilities[i, predicted[i]]))
    metrics = [_compute_class_metrics(matrix, index, classes) for index in range(len(classes))]
    return ClassificationReport(matrix, metrics, top_losses)


def _compute_class_metrics(matrix: np.ndarray, index: int, classes: Sequence[str]) -> ClassMetrics:
    true_positives = matrix[index, index]
    support, predicted_count = matrix[index].sum(), matrix[:, index].sum()
    error_counts = np.where(np.arange(len(classes)) == index, 0, matrix[index])
    return ClassMetrics(
        classes[index],
        support,
        true_positives / support if support else None,
        true_positives / predicted_count if predicted_count else None,
        2 * true_positives / (support + predicted_count) if support + predicted_count else None,
        classes[int(error_counts.argmax())] if error_counts.any() else None,
    )
