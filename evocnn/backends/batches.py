"""Which samples each step reads, and how they are augmented. Both backends use the same stream."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import msgspec
import numpy as np

from evocnn.backends.jobs import TrainSpec
from evocnn.nn.augmentation import RANDOM_VALUE_COUNT, compute_augmentation_params
from evocnn.nn.recipe import Augmentation, get_augmentation_scale, get_lr_multiplier

MAX_OVERSAMPLING_FACTOR = 10


class Batches(NamedTuple):
    """The inputs of consecutive steps. The first axis is the step, and the last the sample."""

    indices: np.ndarray
    augmentation_params: np.ndarray
    dropout_keys: np.ndarray
    lr_multipliers: np.ndarray
    is_training: np.ndarray
    """False for evaluation, and for the steps that pad the last group of a training."""
    updates_statistics: np.ndarray
    """Whether batch norm uses the batch's statistics, and adds them to its running statistics."""


def iterate_training_batches(
    spec: TrainSpec, labels: np.ndarray, spatial_shape: tuple[int, ...], shape: tuple[int, int]
) -> Iterator[Batches]:
    """`shape` is (steps in each group, batch size). The stream does not depend on the former."""
    (group_length, batch_size), augmentation = shape, spec.recipe.augmentation
    epoch = oversample_minority_classes(labels) if spec.class_balanced else np.arange(len(labels))
    order = iterate_shuffled(len(epoch), group_length * batch_size, spec.seed, spec.samples_seen)
    is_flippable = ~np.isin(labels[epoch], spec.recipe.unflipped_classes)
    rng = np.random.default_rng([spec.seed, spec.samples_seen])
    for first_step in range(0, spec.step_count, group_length):
        steps, (positions, epoch_numbers) = first_step + np.arange(group_length), next(order)
        span = spec.end_progress - spec.start_progress
        fractions = (np.minimum(steps, spec.step_count - 1) + 0.5) / spec.step_count
        progress = (spec.start_progress + span * fractions).tolist()
        # Alternating flips show both versions of a sample sooner than random ones (Jordan, 2024).
        is_flipped = augmentation.mirror & ((positions + epoch_numbers) % 2 == 1)
        is_flipped &= is_flippable[positions]
        uniform = rng.random((len(positions), RANDOM_VALUE_COUNT + 1)).T
        scales = np.repeat(list(map(get_augmentation_scale, progress)), batch_size)
        params = compute_augmentation_params(
            augmentation, spatial_shape, uniform[:-1], is_flipped, scales
        )
        yield Batches(
            epoch[positions].reshape(shape).astype(np.int32),
            _split_steps(params, shape),
            (uniform[-1] * 2**32).reshape(shape).astype(np.uint32),
            np.array(list(map(get_lr_multiplier, progress)), np.float32),
            is_training=steps < spec.step_count,
            updates_statistics=steps < spec.step_count,
        )


def iterate_statistics_batches(
    spec: TrainSpec,
    step_count: int,
    labels: np.ndarray,
    spatial_shape: tuple[int, ...],
    shape: tuple[int, int],
) -> Iterator[Batches]:
    """Training samples, with no augmentation but the flip, for steps that update only the norms."""
    flip = Augmentation(mirror=spec.recipe.augmentation.mirror)
    recipe = msgspec.structs.replace(spec.recipe, augmentation=flip)
    spec = replace(spec, recipe=recipe, step_count=step_count, samples_seen=0)
    for batches in iterate_training_batches(spec, labels, spatial_shape, shape):
        yield batches._replace(is_training=np.zeros_like(batches.is_training))


def iterate_evaluation_batches(
    sample_count: int,
    augmentation: Augmentation,
    spatial_shape: tuple[int, ...],
    shape: tuple[int, int],
) -> Iterator[Batches]:
    """The last sample pads the last group, since another shape would need another executable."""
    group_size, rng = shape[0] * shape[1], np.random.default_rng(0)
    is_flipped = np.full(group_size, augmentation.mirror)
    for start in range(0, sample_count, group_size):
        indices = np.minimum(np.arange(start, start + group_size, dtype=np.int32), sample_count - 1)
        uniform = rng.random((group_size, RANDOM_VALUE_COUNT)).T
        params = compute_augmentation_params(augmentation, spatial_shape, uniform, is_flipped)
        yield Batches(
            indices.reshape(shape),
            _split_steps(params, shape),
            np.zeros(shape, np.uint32),
            np.zeros(shape[0], np.float32),
            is_training=np.zeros(shape[0], bool),
            updates_statistics=np.zeros(shape[0], bool),
        )


def oversample_minority_classes(labels: np.ndarray) -> np.ndarray:
    """Return one epoch's sample indices, repeated towards equal class sizes."""
    counts = np.bincount(labels)
    target_counts = np.minimum(counts.max(), MAX_OVERSAMPLING_FACTOR * counts)
    by_class = np.split(np.argsort(labels, kind="stable"), np.cumsum(counts)[:-1])
    return np.concatenate([np.resize(*pair) for pair in zip(by_class, target_counts, strict=True)])


def iterate_shuffled(
    epoch_size: int, group_size: int, seed: int, samples_seen: int
) -> Iterator[np.ndarray]:
    """Yield (2, group_size) arrays without end: positions in the epoch, and epoch numbers."""
    first_epoch, offset = divmod(samples_seen, epoch_size)
    queue = np.empty((2, 0), np.int64)
    for epoch in count(first_epoch):
        order = np.random.default_rng([seed, epoch]).permutation(epoch_size)[offset:]
        queue, offset = np.hstack([queue, [order, np.full_like(order, epoch)]]), 0
        while queue.shape[1] >= group_size:
            yield queue[:, :group_size]
            queue = queue[:, group_size:]


def _split_steps(params: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    return np.ascontiguousarray(params.reshape(-1, *shape).swapaxes(0, 1))
