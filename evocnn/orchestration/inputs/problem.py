"""The inputs of a run that do not change while it runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import isfinite

from evocnn.architecture import Architecture
from evocnn.data.dataset import Dataset
from evocnn.errors import InputError
from evocnn.nn.weights import Weights, transfer_weights
from evocnn.orchestration.inputs.custom_fitness import FitnessFunction
from evocnn.space.decoder import ArchitectureDecoder
from evocnn.tasks.base import SampleStatistics, Task


@dataclass(frozen=True)
class Problem:
    dataset: Dataset
    task: Task
    decoder: ArchitectureDecoder
    seed: int
    fitness_function: FitnessFunction | None = None
    pretrained_architecture: Architecture | None = None
    pretrained_weights: Weights = field(default_factory=dict)

    @property
    def train_size(self) -> int:
        return self.dataset.info.counts["train"]

    def derive_seed(self, candidate_id: int, rung: int, replica_index: int = 0) -> int:
        return replica_index * 2**96 + (self.seed * 2**24 + candidate_id) * 2**8 + rung

    def get_pretrained_weights(self, architecture: Architecture) -> Weights:
        """Return the layers that it takes from the run that `init_from` names."""
        if not self.pretrained_architecture:
            return {}
        return transfer_weights(architecture, self.pretrained_architecture, self.pretrained_weights)

    def evaluate_custom_fitness(
        self, members: Sequence[Architecture], statistics: SampleStatistics
    ) -> float | None:
        """Return None without a fitness function, or if its result is not finite."""
        if self.fitness_function is None:
            return None
        predictions = self.task.predict_samples(statistics, self.task.fit_calibration(statistics))
        value = self.fitness_function(
            self.task.compute_metrics(predictions),
            sum(member.parameters for member in members),
            sum(member.macs for member in members),
        )
        if not hasattr(value, "__float__"):
            raise InputError(f"The fitness function returned {value!r}. It must return one number.")
        return float(value) if isfinite(value) else None
