"""95% confidence intervals of the classification metrics, for samples in correlated groups.

Each metric supplies a cluster-robust variance and the weight of one group to `confidence_bounds`.
`python -m experiments.quality.interval_coverage` measures the coverage and the width.
"""

import numpy as np

from evocnn.tasks.base import Interval
from evocnn.tasks.classification.metrics import MetricCalculator, compute_losses
from evocnn.tasks.confidence_bounds import (
    compute_loss_interval,
    compute_lower_bound,
    compute_unit_interval,
    compute_upper_bound,
)

MIN_GROUP_COUNT = 3


def compute_intervals(calculator: MetricCalculator, group_ids: np.ndarray) -> dict[str, Interval]:
    """Return an interval for each metric. Multiclass AUC has one only if it is the objective's."""
    estimator = _IntervalEstimator(calculator, group_ids)
    return estimator.compute_metric_intervals() if estimator.has_enough_groups else {}


def compute_recall_intervals(
    calculator: MetricCalculator, group_ids: np.ndarray
) -> dict[int, Interval]:
    """Return an interval for the recall of each class that occurs in the labels, by its index."""
    estimator = _IntervalEstimator(calculator, group_ids)
    return estimator.compute_recall_intervals() if estimator.has_enough_groups else {}


class _IntervalEstimator:
    """A cell is the set of samples that have the same group and the same label."""

    def __init__(self, calculator: MetricCalculator, group_ids: np.ndarray) -> None:
        self._calculator, y = calculator, calculator.y
        _, self._groups, group_sizes = np.unique(group_ids, return_inverse=True, return_counts=True)
        self.has_enough_groups = len(group_sizes) >= MIN_GROUP_COUNT
        self._group_fractions, self._group_size = group_sizes / len(y), _select_weight(group_sizes)
        self._cells, self._cell_groups, self._cell_labels = self._index_cells(self._groups, y)
        self._cell_sizes = np.bincount(self._cells)
        self._cell_fractions = self._cell_sizes / calculator.support[self._cell_labels]
        self._has_one_group = np.bincount(self._cell_labels, None, calculator.class_count) == 1
        class_count = len(calculator.present_labels)
        self._macro_weights = 1 / (calculator.support[y] * class_count)
        weight = _select_weight(np.bincount(self._groups, self._macro_weights))
        # Without the second-order term, AUC covers only 90% with three groups in each class.
        self._macro_group_weight = weight + 2 * weight**2

    def compute_metric_intervals(self) -> dict[str, Interval]:
        calculator = self._calculator
        metrics, weight = (
            calculator.compute_metrics(auc=False),
            self._group_size / len(self._groups),
        )
        accuracy_variance = self._estimate_mean_variance(calculator.is_correct)
        loss_variance = self._estimate_mean_variance(calculator.losses)
        worst_loss = compute_losses(calculator.probabilities.min(axis=1)).mean()
        intervals = {
            "accuracy": compute_unit_interval(metrics["accuracy"], accuracy_variance, weight),
            "balanced_accuracy": self._estimate_balanced_accuracy(metrics["balanced_accuracy"]),
            "macro_f1": self._estimate_macro_f1(metrics["macro_f1"]),
            "log_loss": compute_loss_interval(
                metrics["log_loss"], loss_variance, weight, worst_loss
            ),
        }
        if "sensitivity" in metrics:
            recalls, positive = self.compute_recall_intervals(), calculator.objective.positive_index
            intervals |= {
                "auc": self._estimate_auc([positive]),
                "sensitivity": recalls[positive],
                "specificity": recalls[1 - positive],
                "average_precision": self._estimate_average_precision(positive),
            }
        elif len(calculator.present_labels) > 1 and calculator.objective.metric == "auc":
            intervals["auc"] = self._estimate_auc(calculator.present_labels.tolist())
        return {name: (float(low), float(high)) for name, (low, high) in intervals.items()}

    def compute_recall_intervals(self) -> dict[int, Interval]:
        calculator, labels, fractions = self._calculator, self._cell_labels, self._cell_fractions
        cell_recalls = np.bincount(self._cells, calculator.is_correct) / self._cell_sizes
        residuals = fractions * (cell_recalls - calculator.recalls[labels])
        variances = np.bincount(labels, _correct_for_leverage(residuals, fractions) ** 2)
        cubes, squares = (np.bincount(labels, fractions**power) for power in (3, 2))
        return {
            label: compute_unit_interval(
                float(calculator.recalls[label]), variances[label], cubes[label] / squares[label]
            )
            for label in calculator.present_labels.tolist()
        }

    def _estimate_balanced_accuracy(self, value: float) -> Interval:
        calculator = self._calculator
        # One group says nothing about the variance within its class, unlike that between classes.
        centers = np.where(self._has_one_group, value, calculator.recalls)[calculator.y]
        variance = self._estimate_variance((calculator.is_correct - centers) * self._macro_weights)
        return self._bound_macro_average(value, variance, calculator.recalls)

    def _estimate_macro_f1(self, value: float) -> Interval:
        """F1 is biased in small classes, so the jackknife estimates its bias and its variance."""
        calculator, group_count = self._calculator, len(self._group_fractions)
        scores, denominators = calculator.f1_scores, calculator.f1_denominators
        cells, groups, labels = self._index_cells(
            np.tile(self._groups, 2), np.concatenate([calculator.y, calculator.predicted_labels])
        )
        correct_counts = np.bincount(cells, np.tile(calculator.is_correct, 2))
        numerators = 2 * calculator.true_positives[labels] - correct_counts
        remainders = denominators[labels] - np.bincount(cells)
        remaining_scores = np.where(remainders > 0, numerators / remainders.clip(1), value)
        class_count = np.count_nonzero(denominators)
        changes = np.bincount(groups, remaining_scores - scores[labels]) / class_count
        variance, bias = (group_count - 1) * changes.var(), (group_count - 1) * changes.mean()
        low, high = sorted([value, float(np.clip(value - bias, 0, 1))])
        # A failing group of a large class can be many false positives for a small class.
        decrease = (scores * self._group_size / (denominators + self._group_size)).max()
        lower_weight = max(
            self._select_macro_weight(value, scores),
            _get_equivalent_weight(value, value - decrease / class_count),
        )
        # A true positive counts twice in F1.
        upper_weight = 2 * self._select_macro_weight(1 - value, 1 - scores)
        return (
            compute_lower_bound(low, variance, lower_weight),
            compute_upper_bound(high, variance, upper_weight),
        )

    def _estimate_auc(self, labels: list[int]) -> Interval:
        """The variance is that of DeLong et al. (1988), for groups as in Obuchowski (1997)."""
        y, aucs = self._calculator.y, np.zeros(self._calculator.class_count)
        influences = np.zeros(len(y))
        for label in labels:
            counts, is_positive = self._calculator.count_by_rank(label), y == label
            aucs[label], (below, above) = counts.compute_auc(), counts.compute_placements()
            placements = np.where(is_positive, below[counts.ranks], above[counts.ranks])
            sizes = np.where(is_positive, counts.positives.sum(), counts.negatives.sum())
            influences += (placements - aucs[label]) / (sizes * len(labels))
        value = float(aucs[labels].mean())
        aucs[np.setdiff1d(y, labels)] = value  # Both classes of a binary task have the same AUC.
        influences += self._has_one_group[y] * (aucs[y] - value) * self._macro_weights
        return self._bound_macro_average(value, self._estimate_variance(influences), aucs)

    def _estimate_average_precision(self, label: int) -> Interval:
        counts, is_positive = self._calculator.count_by_rank(label), self._calculator.y == label
        value, (recalled, retrieved) = counts.compute_average_precision(), counts.count_retrieved()
        precisions, fractions = recalled / retrieved, counts.positives / counts.positives.sum()
        # A sample changes the precision at each positive that does not rank above it.
        of_negative = -np.cumsum(fractions * precisions / retrieved)
        of_positive = np.cumsum(fractions * (1 - precisions) / retrieved)
        of_positive += (precisions - value) / counts.positives.sum()
        influences = np.where(is_positive, of_positive[counts.ranks], of_negative[counts.ranks])
        variance, is_positive_cell = self._estimate_variance(influences), self._cell_labels == label
        weight = _select_weight(self._cell_fractions[is_positive_cell])
        # The samples of a failing group rank like those of the other class.
        added = _select_weight(self._cell_sizes[~is_positive_cell]) * recalled / recalled[0]
        decreased_value = min(
            fractions @ (recalled / (retrieved + added)),
            (value + weight * np.average(precisions, weights=counts.negatives)) / (1 + weight),
        )
        lower_weight = max(weight / 2, _get_equivalent_weight(value, decreased_value))
        return (
            compute_lower_bound(value, variance, lower_weight),
            compute_upper_bound(value, variance, weight),
        )

    def _bound_macro_average(
        self, value: float, variance: float, class_values: np.ndarray
    ) -> Interval:
        return (
            compute_lower_bound(value, variance, self._select_macro_weight(value, class_values)),
            compute_upper_bound(
                value, variance, self._select_macro_weight(1 - value, 1 - class_values)
            ),
        )

    def _select_macro_weight(self, value: float, class_values: np.ndarray) -> float:
        """A failing group has more effect in a small class whose value is above the average."""
        fractions = self._cell_fractions / (1 + self._cell_fractions)
        decreases = np.bincount(self._cell_groups, fractions * class_values[self._cell_labels])
        decrease = _select_weight(decreases) / len(self._calculator.present_labels)
        return max(self._macro_group_weight, _get_equivalent_weight(value, value - decrease))

    def _estimate_mean_variance(self, values: np.ndarray) -> float:
        residuals = np.bincount(self._groups, values - values.mean()) / len(values)
        return float((_correct_for_leverage(residuals, self._group_fractions) ** 2).sum())

    def _estimate_variance(self, influences: np.ndarray) -> float:
        """`influences` are the metric's derivatives with respect to each sample's weight."""
        residuals = _correct_for_leverage(
            np.bincount(self._cells, influences), self._cell_fractions
        )
        return float((np.bincount(self._cell_groups, residuals) ** 2).sum())

    def _index_cells(
        self, groups: np.ndarray, labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each sample's cell, and each cell's group and label."""
        class_count = self._calculator.class_count
        keys, cells = np.unique(groups * class_count + labels, return_inverse=True)
        return cells, keys // class_count, keys % class_count


def _correct_for_leverage(residuals: np.ndarray, leverages: np.ndarray) -> np.ndarray:
    """Undo the shrinkage from each group's share in the mean (Bell and McCaffrey, 2002)."""
    return residuals / np.sqrt(np.where(leverages < 1, 1 - leverages, 1))


def _select_weight(weights: np.ndarray) -> float:
    """Return the mean of the groups' `weights`, each weighted by its share of the variance."""
    squares = np.square(weights, dtype=float)
    return float(squares @ weights / squares.sum()) if squares.any() else 0.0


def _get_equivalent_weight(value: float, decreased_value: float) -> float:
    """Return the weight of a group with value 0 that lowers a mean to `decreased_value`."""
    return value / decreased_value - 1 if decreased_value > 0 else 0.0
