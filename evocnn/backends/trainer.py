"""One job's network and state on the device. Each backend supplies the steps."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np

from evocnn.backends.batches import (
    Batches,
    iterate_evaluation_batches,
    iterate_statistics_batches,
    iterate_training_batches,
)
from evocnn.backends.jobs import EvalSpec, Job
from evocnn.data.dataset import Dataset
from evocnn.data.info import Split
from evocnn.nn.layers.normalization import BATCH_NORM_MOMENTUM
from evocnn.nn.network import Network
from evocnn.nn.recipe import PRETRAINED_LR_SCALE, Augmentation, Recipe
from evocnn.nn.state import create_state, fetch_weights
from evocnn.nn.weights import Weights, init_weights
from evocnn.nn.whitening import compute_whitening_basis

STATISTICS_STEP_FRACTION, MIN_STATISTICS_STEPS, MAX_STATISTICS_STEPS = 1 / 12, 2, 32
"""The forward passes that re-estimate batch norm. They add about 3% to a short training."""


class TrainStats(NamedTuple):
    warmup_seconds: float = 0.0
    """How much longer the first call took than the others, such as for lazy compilation."""
    sample_seconds: float | None = None
    loss: float = 0.0


class Trainer(ABC):
    def __init__(self, network: Network, job: Job, dataset: Dataset) -> None:
        self.network, self.job, self.config, self.dataset = network, job, job.config, dataset
        info, seed = dataset.info, job.training.seed if job.training else 0
        self.mean, self.std = np.array([info.mean, info.std], np.float32)
        self.basis = compute_whitening_basis(job.architecture, dataset) if job.training else None
        weights = job.weights or (
            init_weights(job.architecture, seed, self.basis) | job.pretrained_weights
        )
        self.state = jax.block_until_ready(jax.device_put(create_state(network, weights)))
        recipe = job.training.recipe if job.training else Recipe(0, 0, 0)
        self.label_smoothing = np.float32(recipe.label_smoothing)
        pretrained = {name.partition(".")[0] for name in job.pretrained_weights}
        layer_names = (node.weight_layer.name for node in network.nodes)
        scales = [PRETRAINED_LR_SCALE if name in pretrained else 1 for name in layer_names]
        rates = recipe.muon_learning_rate, recipe.base_learning_rate
        self.peak_learning_rates = np.outer(scales, rates).astype(np.float32)

    @abstractmethod
    def _run_training_calls(self) -> Iterator[int]:
        """Train, and yield the step count of each call once it is dispatched."""

    @abstractmethod
    def _update_statistics(self, groups: Iterator[Batches]) -> None:
        """Run the forward passes that update the running statistics of batch norm."""

    @abstractmethod
    def _get_mean_loss(self) -> float: ...

    @abstractmethod
    def _compute_logits(
        self, split: Split, sample_count: int, augmentation: Augmentation
    ) -> list[np.ndarray]:
        """Return consecutive (samples, classes) arrays. The last may contain padding."""

    def train(self, get_time: Callable[[], float]) -> TrainStats:
        calls, start_time = self._run_training_calls(), get_time()
        first_step_count = next(calls)
        jax.block_until_ready(self.state)
        warm_time = get_time()
        timed_step_count = sum(calls)
        jax.block_until_ready(self.state)
        step_seconds = (get_time() - warm_time) / max(timed_step_count, 1)
        return TrainStats(
            max(warm_time - start_time - first_step_count * step_seconds, 0),
            step_seconds / self.config.global_batch_size if timed_step_count else None,
            self._get_mean_loss(),
        )

    def reestimate_statistics(self) -> None:
        """Replace batch norm's running statistics by those of the trained weights.

        The running averages include earlier weights and the initial values. After a short
        training, that can shift the logits so far that every sample gets the same class.
        """
        spec, config = self.job.training, self.config
        if not spec or self.job.is_unfinished or not any(self.state.statistics):
            return
        trained_step_count = spec.samples_seen // config.global_batch_size + spec.step_count
        step_count = round(trained_step_count * STATISTICS_STEP_FRACTION)
        step_count = min(max(step_count, MIN_STATISTICS_STEPS), MAX_STATISTICS_STEPS)
        shape = config.steps_per_call, config.batch_size
        labels, spatial_shape = self.dataset.y["train"], self.network.architecture.input_shape[:2]
        # A moving average that starts at zero lacks this fraction of its weight, as in Adam.
        missing_weight = (1 - BATCH_NORM_MOMENTUM) ** step_count
        self._map_statistics(np.zeros_like)
        self._update_statistics(
            iterate_statistics_batches(spec, step_count, labels, spatial_shape, shape)
        )
        self._map_statistics(lambda values: values / np.float32(1 - missing_weight))

    def _map_statistics(self, function: Callable[[np.ndarray], np.ndarray]) -> None:
        """Compute on the host, since the device would compile an executable for every shape."""
        statistics = jax.tree.map(function, jax.device_get(self.state.statistics))
        self.state = self.state._replace(statistics=jax.device_put(statistics))

    def compute_outputs(self, spec: EvalSpec) -> np.ndarray:
        sample_count = len(self.dataset.y[spec.split][: spec.sample_count])
        empty = np.empty((0, self.job.architecture.class_count), np.float32)
        logits = self._compute_logits(spec.split, sample_count, spec.augmentation)
        return np.concatenate([empty, *logits])[:sample_count]

    def fetch_weights(self) -> Weights:
        return fetch_weights(self.network, self.state, with_optimizer_state=self.job.is_unfinished)

    def _iterate_training_batches(self, group_length: int) -> Iterator[Batches]:
        assert self.job.training
        shape = group_length, self.config.global_batch_size
        spatial_shape = self.network.architecture.input_shape[:2]
        return iterate_training_batches(
            self.job.training, self.dataset.y["train"], spatial_shape, shape
        )

    def _iterate_evaluation_batches(
        self, sample_count: int, augmentation: Augmentation
    ) -> Iterator[Batches]:
        shape = self.config.steps_per_call, self.config.batch_size
        spatial_shape = self.network.architecture.input_shape[:2]
        return iterate_evaluation_batches(sample_count, augmentation, spatial_shape, shape)
