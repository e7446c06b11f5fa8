"""Classification metrics. They are implemented here since importing scikit-learn takes a second."""

from typing import NamedTuple

import numpy as np

from evocnn.tasks.base import Predictions
from evocnn.tasks.objective import Objective

MIN_PROBABILITY = 1e-15


class RankCounts(NamedTuple):
    """The samples of one class against all others, by ascending probability of that class."""

    ranks: np.ndarray
    """Each sample's index into the other arrays. Equal probabilities have the same rank."""
    positives: np.ndarray
    negatives: np.ndarray

    def compute_placements(self) -> tuple[np.ndarray, np.ndarray]:
        """Return by rank the fractions of negatives below and positives above. Ties count half."""
        below, not_above = (
            (c.cumsum() - c / 2) / c.sum() for c in (self.negatives, self.positives)
        )
        return below, 1 - not_above

    def count_retrieved(self) -> tuple[np.ndarray, np.ndarray]:
        """Return by rank the number of positives, and of all samples, at that rank or above."""
        counts = self.positives, self.positives + self.negatives
        return counts[0][::-1].cumsum()[::-1], counts[1][::-1].cumsum()[::-1]

    def compute_auc(self) -> float:
        return float(np.average(self.compute_placements()[0], weights=self.positives))

    def compute_average_precision(self) -> float:
        return float(np.average(np.divide(*self.count_retrieved()), weights=self.positives))


class MetricCalculator:
    """Macro averages cover the classes that occur in the labels."""

    def __init__(self, predictions: Predictions, objective: Objective = Objective()) -> None:
        self.y, self.predicted_labels, self.probabilities = predictions
        self.objective, self.class_count = objective, self.probabilities.shape[1]
        self.losses = compute_losses(self.probabilities[np.arange(len(self.y)), self.y])
        self.is_correct = self.predicted_labels == self.y
        self.support = np.bincount(self.y, minlength=self.class_count)
        self.present_labels = np.flatnonzero(self.support)
        self.true_positives = np.bincount(self.y, self.is_correct, self.class_count)
        self.recalls = self.true_positives / self.support.clip(1)
        predicted_counts = np.bincount(self.predicted_labels, minlength=self.class_count)
        self.f1_denominators = self.support + predicted_counts
        self.f1_scores = 2 * self.true_positives / self.f1_denominators.clip(1)

    def compute_metrics(self, *, auc: bool = True) -> dict[str, float]:
        """Return the metrics that are defined on these samples. `auc` is for multiclass AUC."""
        metrics = {
            "accuracy": self.is_correct.mean(),
            "balanced_accuracy": self.recalls[self.present_labels].mean(),
            "macro_f1": self.f1_scores[self.f1_denominators > 0].mean(),
            "log_loss": self.losses.mean(),
        }
        if len(self.present_labels) > 1 and self.class_count == 2:
            counts = self.count_by_rank(positive := self.objective.positive_index)
            metrics |= {
                "auc": counts.compute_auc(),
                "sensitivity": self.recalls[positive],
                "specificity": self.recalls[1 - positive],
                "average_precision": counts.compute_average_precision(),
            }
        elif len(self.present_labels) > 1 and auc:
            aucs = [self.count_by_rank(n).compute_auc() for n in self.present_labels.tolist()]
            metrics["auc"] = np.mean(aucs)
        return {name: float(value) for name, value in metrics.items()}

    def count_by_rank(self, label: int) -> RankCounts:
        ranks = np.unique(self.probabilities[:, label], return_inverse=True)[1]
        positives = np.bincount(ranks, self.y == label)
        return RankCounts(ranks, positives, np.bincount(ranks) - positives)


def compute_losses(probabilities: np.ndarray) -> np.ndarray:
    return -np.log(np.maximum(probabilities, MIN_PROBABILITY))
