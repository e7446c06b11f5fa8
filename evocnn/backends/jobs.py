"""The requests that a worker runs, and their results."""

from dataclasses import dataclass, field, replace

import msgspec

from evocnn.architecture import Architecture
from evocnn.backends.config import MIN_BATCH_SIZE, ExecutionConfig
from evocnn.data.info import Split
from evocnn.nn.recipe import Augmentation, Recipe
from evocnn.nn.weights import Weights
from evocnn.tasks.base import SampleStatistics, Task


@dataclass(frozen=True)
class TrainSpec:
    """`step_count` steps that advance the schedule from `start_progress` to `end_progress`."""

    recipe: Recipe
    step_count: int
    seed: int
    samples_seen: int = 0
    """Before these steps, so that the sample order continues."""
    start_progress: float = 0.0
    end_progress: float = 1.0
    class_balanced: bool = False
    """Oversample the minority classes."""


@dataclass(frozen=True)
class EvalSpec:
    """Statistics for the first `sample_count` samples of a split, or for all."""

    split: Split
    task: Task
    sample_count: int | None = None
    augmentation: Augmentation = field(default_factory=Augmentation)
    """Applied to the samples. A horizontal flip is applied to all of them."""
    keep_outputs: bool = False
    """Return the network's outputs too."""


@dataclass(frozen=True)
class Job:
    """A job with neither `training` nor `evaluations` only compiles, for a later job."""

    architecture: Architecture
    config: ExecutionConfig
    weights: Weights | None = None
    """To continue from, with the optimizer state if its schedule is unfinished."""
    training: TrainSpec | None = None
    evaluations: tuple[EvalSpec, ...] = ()
    pretrained_weights: Weights = field(default_factory=dict)
    """Lower layers from another run. They replace initial weights, and get a low learning rate."""
    training_id: str | None = None
    """Shared by consecutive segments, so that a worker can keep the weights between them."""

    @property
    def is_compile_only(self) -> bool:
        return not self.training and not self.evaluations

    @property
    def is_unfinished(self) -> bool:
        """Whether a later job continues its learning rate schedule."""
        return self.training is not None and self.training.end_progress < 1

    def halve_batch(self) -> "Job | None":
        """Return the job with half the batch size and as many samples, or None at the minimum."""
        if (batch_size := self.config.batch_size // 2) < MIN_BATCH_SIZE:
            return None
        training = self.training and replace(
            self.training,
            step_count=self.training.step_count * self.config.batch_size // batch_size,
        )
        config = msgspec.structs.replace(self.config, batch_size=batch_size)
        return replace(self, config=config, training=training)


@dataclass(frozen=True)
class JobResult:
    weights: Weights = field(default_factory=dict)
    """Empty unless the job trained."""
    statistics: tuple[SampleStatistics, ...] = ()
    """For each evaluation."""
    seconds: float = 0.0
    """Compiling and running, without the time spent waiting for other jobs."""
    compile_seconds: float = 0.0
    sample_seconds: float | None = None
    """The training time for each sample after the first call. None if there was only one call."""
    loss: float = 0.0
    """The mean over the training steps."""
