"""Training steps as a chain of executables, with each batch split between threads."""

from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from math import ceil
from typing import Any, TypeVar

import jax
import numpy as np

from evocnn.architecture import Architecture
from evocnn.architecture.layers import ONES
from evocnn.backends.batches import Batches
from evocnn.backends.config import ExecutionConfig
from evocnn.backends.jobs import Job
from evocnn.backends.runtime import ParallelMap, Runtime, resolve_dtype
from evocnn.backends.trainer import Trainer
from evocnn.data.dataset import Dataset
from evocnn.data.info import Split
from evocnn.nn.augmentation import augment_and_normalize, downsample_samples
from evocnn.nn.inference import use_highest_precision
from evocnn.nn.layers.layout import ComputeConfig
from evocnn.nn.network import Masks, Network, NetworkOutput
from evocnn.nn.optimizers import update_parameters
from evocnn.nn.recipe import Augmentation
from evocnn.nn.subgraphs import Arrays

T = TypeVar("T")

STEPS_PER_GROUP = 16
"""Sampling the batches of several steps at once amortizes NumPy's overhead."""

MAX_RECORDED_LOSSES = 100

_update_compiled = jax.jit(update_parameters, static_argnames="optimizer")


def _update_in_numpy(*arguments: Any, **keywords: Any) -> tuple[Arrays, Any]:
    with np.errstate(all="ignore"):  # Divergence is reported at the end of the job.
        return update_parameters(*jax.tree.map(np.asarray, arguments), **keywords)


class BlockwiseRuntime(Runtime):
    def _build_program(self, architecture: Architecture, config: ExecutionConfig) -> Network:
        """Each subgraph is compiled by its first call."""
        device = jax.devices()[0]
        dtype = resolve_dtype(config.dtype, device)
        is_optimized = device.platform == "cpu" and dtype == "float32"
        compute_config = ComputeConfig("HWNC", "cpu_optimized" if is_optimized else "dense", dtype)
        return Network(architecture, compute_config, is_for_training=True)

    def _create_trainer(self, program: Network, job: Job, parallel_map: ParallelMap) -> Trainer:
        return BlockwiseTrainer(program, job, self._dataset, parallel_map)


class BlockwiseTrainer(Trainer):
    def __init__(
        self, network: Network, job: Job, dataset: Dataset, parallel_map: ParallelMap
    ) -> None:
        super().__init__(network, job, dataset)
        self._parallel_map, self._losses = parallel_map, list[jax.Array]()

    def _run_training_calls(self) -> Iterator[int]:
        assert self.job.training
        step_count = self.job.training.step_count
        loss_interval = ceil(step_count / MAX_RECORDED_LOSSES)
        groups = self._iterate_training_batches(STEPS_PER_GROUP)
        batches = (Batches(*fields) for group in groups for fields in zip(*group, strict=True))
        for step, batch in zip(range(step_count), batches, strict=False):
            compute_shard = partial(self._compute_gradients, batch)
            outputs = list(self._parallel_map(compute_shard, range(self.config.thread_count)))
            self.state.statistics[:] = outputs[0].statistics
            if step % loss_interval == 0:
                self._losses += [output.loss for output in outputs]
            self._update_state(outputs, batch.lr_multipliers * self.peak_learning_rates)
            yield 1

    def _update_statistics(self, groups: Iterator[Batches]) -> None:
        parameters, statistics, _ = self.state
        masks = self._get_evaluation_masks()
        for batches in groups:
            x = self._load_inputs("train", batches.indices[0], batches.augmentation_params[0])
            statistics[:] = self.network.update_statistics(parameters, statistics, masks, x)

    def _get_mean_loss(self) -> float:
        return float(np.mean(self._losses))

    def _compute_gradients(self, batch: Batches, thread: int) -> NetworkOutput:
        shard = slice(thread * self.config.batch_size, (thread + 1) * self.config.batch_size)
        indices, (parameters, statistics, _) = batch.indices[shard], self.state
        masks = self._put_on_device(self.network.sample_masks(batch.dropout_keys[shard], np.True_))
        x = self._load_inputs("train", indices, batch.augmentation_params[:, shard])
        labels = self.dataset.y["train"][indices].astype(np.int32)
        return self.network.compute_gradients(
            parameters, statistics, masks, x, labels, self.label_smoothing
        )

    def _update_state(self, outputs: list[NetworkOutput], learning_rates: np.ndarray) -> None:
        (parameters, _, optimizer_state), network_config = self.state, self.job.architecture.config
        update = _update_in_numpy if self.config.numpy_optimizer else _update_compiled
        # Threads take the subgraphs one at a time from the end, where the largest are.
        pending = iter(range(len(parameters))[::-1])

        def update_pending(_: int) -> None:
            for index in pending:
                new_parameters, optimizer_state[index] = update(
                    parameters[index],
                    optimizer_state[index],
                    [output.gradients[index] for output in outputs],
                    learning_rates[index],
                    None if index else self.basis,
                    optimizer=network_config.optimiser,
                    weight_decay=network_config.decay or None,
                )
                parameters[index] = self._put_on_device(new_parameters)

        list(self._parallel_map(update_pending, range(self.config.thread_count)))

    def _compute_logits(
        self, split: Split, sample_count: int, augmentation: Augmentation
    ) -> list[np.ndarray]:
        (parameters, statistics, _), masks = self.state, self._get_evaluation_masks()

        def forward_batch(batches: Batches) -> np.ndarray:
            x = self._load_inputs(split, batches.indices[0], batches.augmentation_params[0])
            with use_highest_precision() if self.config.inference_only else nullcontext():
                return np.asarray(self.network.compute_logits(parameters, statistics, masks, x))

        batches = self._iterate_evaluation_batches(sample_count, augmentation)
        return list(self._parallel_map(forward_batch, batches))

    def _get_evaluation_masks(self) -> Masks:
        keys = np.zeros(self.config.batch_size, np.uint32)
        return self._put_on_device(self.network.sample_masks(keys, np.False_))

    def _load_inputs(self, split: Split, indices: np.ndarray, params: np.ndarray) -> jax.Array:
        samples = self.dataset.x[split][indices]
        if (factors := self.network.downsampling) != ONES:
            samples = downsample_samples(samples, params, factors)
        x = augment_and_normalize(samples, params, self.mean, self.std, self.network.config)
        return self._put_on_device(x)

    def _put_on_device(self, arrays: T) -> T:
        # An executable whose input is still being copied is queued on one thread that all share,
        # and so is every executable after it.
        is_threaded = self.config.thread_count > 1
        return jax.block_until_ready(jax.device_put(arrays)) if is_threaded else arrays
