"""The interface through which a run uses its labels."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np

from evocnn.tasks.objective import Calibration, Objective

Interval = tuple[float, float]

MIN_Z_SCORE_ABOVE_CHANCE = 2.5
"""The best of many random predictors is unlikely to reach it."""


class SampleStatistics(NamedTuple):
    """What a worker returns for each sample that it evaluates."""

    labels: np.ndarray
    soft_correctness: np.ndarray
    """From 0 to 1, where a prediction near the decision boundary counts as partly correct."""
    is_correct: np.ndarray
    outputs: np.ndarray | None
    """The network's outputs, only if they were requested or the objective's metric needs them."""


class Predictions(NamedTuple):
    """A calibrated model's predictions on one split."""

    labels: np.ndarray
    predicted_labels: np.ndarray
    probabilities: np.ndarray


@dataclass(frozen=True)
class Task(ABC):
    """What the labels mean: the network's outputs, and how they are scored and calibrated."""

    output_activation: ClassVar[str]
    classes: tuple[str, ...]
    objective: Objective = Objective()

    @property
    @abstractmethod
    def output_count(self) -> int: ...

    @property
    @abstractmethod
    def final_label_smoothing(self) -> float: ...

    @abstractmethod
    def get_probe_task(self) -> Self:
        """Return the task by whose score augmentations are tested."""

    @abstractmethod
    def compute_statistics(
        self, outputs: np.ndarray, labels: np.ndarray, *, keep_outputs: bool = False
    ) -> SampleStatistics:
        """A worker calls this, so that it has to return no more than scoring needs."""

    @abstractmethod
    def combine_members(self, members: Sequence[SampleStatistics]) -> SampleStatistics:
        """Return the statistics of an ensemble. This requires the members' outputs."""

    @abstractmethod
    def compute_score(self, statistics: SampleStatistics) -> float:
        """Return a low-variance form of the objective's metric, from 0 to the optimum at 1."""

    @abstractmethod
    def compute_standard_error(self, score: float, labels: np.ndarray) -> float: ...

    @abstractmethod
    def compute_chance_score(self, labels: np.ndarray) -> float:
        """Return the score of a predictor that ignores its input."""

    @abstractmethod
    def fit_calibration(
        self, statistics: SampleStatistics, train_labels: np.ndarray | None = None
    ) -> Calibration:
        """This and the methods below require the outputs."""

    @abstractmethod
    def predict_samples(
        self, statistics: SampleStatistics, calibration: Calibration
    ) -> Predictions: ...

    @abstractmethod
    def compute_metrics(self, predictions: Predictions) -> dict[str, float]: ...

    @abstractmethod
    def compute_discrimination(self, predictions: Predictions) -> tuple[float, float]:
        """Return a measure that is 0 by chance and 1 at best, and its standard error by chance."""

    @abstractmethod
    def compute_intervals(
        self, predictions: Predictions, group_ids: np.ndarray
    ) -> dict[str, Interval]:
        """Return a 95% confidence interval for each metric."""

    @abstractmethod
    def compute_recalls(
        self, predictions: Predictions, group_ids: np.ndarray
    ) -> tuple[dict[str, float], dict[str, Interval]]:
        """Return the recall of each class in the labels, and its 95% confidence interval."""

    @abstractmethod
    def format_prediction_rows(self, predictions: Predictions) -> Iterator[Sequence[object]]:
        """Yield a header, then each sample's cells for `test_predictions.csv`."""

    def is_above_chance(self, score: float, labels: np.ndarray) -> bool:
        chance_score = self.compute_chance_score(labels)
        standard_error = self.compute_standard_error(chance_score, labels)
        return score > chance_score + MIN_Z_SCORE_ABOVE_CHANCE * standard_error
