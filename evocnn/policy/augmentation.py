"""Selecting the final training's augmentation from evidence on the validation split.

If the network stays correct on augmented samples, the augmentation keeps the labels. Flipped
digits, for example, reduce its accuracy.
"""

from collections.abc import Iterable, Mapping
from math import sqrt
from typing import Any, NamedTuple

import numpy as np

from evocnn.architecture import NetworkConfig
from evocnn.nn.recipe import Augmentation
from evocnn.tasks.base import SampleStatistics, Task

MAX_MAGNITUDES: dict[str, Any] = {
    "mirror": True,
    "shift": 0.1,
    "rotation": 10.0,
    "zoom": 0.12,
    "cutout": 0.3,
    "light": 0.2,
}

EPOCH_RANGES = dict.fromkeys(MAX_MAGNITUDES, (20, 80)) | {"mirror": (4, 4), "shift": (5, 40)}
"""The epochs from which each kind is used, and at full magnitude. Short trainings overfit less."""

MIN_MAGNITUDE_FRACTION = 0.25
BASIC_KINDS = ("mirror", "shift")

MIN_RETAINED_SCORE = dict.fromkeys(MAX_MAGNITUDES, 0.5) | {"mirror": 0.88}
"""The fraction of its score above chance that a network must keep under each kind.

Only a flip can turn one class into another, such as arrows, so its threshold is the highest.
"""

MAX_FLIP_CORRELATION = 0.2
"""Between the output changes of two samples of a class. Photos give about 0, and arrows 0.9."""

MAX_TTA_CLASS_LOSS = 0.05
CLASS_Z_SCORE, MIN_CLASS_SAMPLES = 3, 5
MIN_PROBE_SAMPLES, PROBE_SAMPLES_PER_CLASS = 512, 16


class Selection(NamedTuple):
    kinds: list[str]
    unflipped_classes: tuple[int, ...] = ()


def create_augmentation(
    kinds: Iterable[str], magnitudes: Mapping[str, Any] = MAX_MAGNITUDES
) -> Augmentation:
    return Augmentation(**{kind: magnitudes[kind] for kind in kinds if kind in magnitudes})


def get_magnitudes(epochs: float, config: NetworkConfig = NetworkConfig()) -> dict[str, Any]:
    """Return the kinds that a training of this length can use, with their magnitudes."""
    magnitudes = {}
    for kind, (min_epochs, full_epochs) in EPOCH_RANGES.items():
        is_allowed = config.strength and (config.augmentation == "full" or kind in BASIC_KINDS)
        if is_allowed and epochs >= min_epochs:
            fraction = min(max(epochs / full_epochs, MIN_MAGNITUDE_FRACTION), 1)
            fraction *= sqrt(config.strength) if kind == "cutout" else config.strength
            magnitudes[kind] = kind == "mirror" or round(MAX_MAGNITUDES[kind] * fraction, 3)
    return magnitudes


def get_rung_augmentation(epochs: float, config: NetworkConfig) -> Augmentation:
    """Rungs never flip, since nothing has shown yet that a flip keeps the labels."""
    magnitudes = get_magnitudes(epochs, config)
    return create_augmentation(magnitudes.keys() - {"mirror"}, magnitudes)


def count_probe_samples(class_count: int) -> int:
    return max(MIN_PROBE_SAMPLES, PROBE_SAMPLES_PER_CLASS * class_count)


def select_kinds(
    task: Task, plain: SampleStatistics, augmented: Mapping[str, SampleStatistics]
) -> Selection:
    """`augmented` has the statistics of `plain`'s samples under each kind, with their outputs."""
    plain_score, chance_score = task.compute_score(plain), task.compute_chance_score(plain.labels)
    if not task.is_above_chance(plain_score, plain.labels):
        return Selection(["shift"])  # The scores are no evidence, and this is the safest kind.
    kinds, unflipped_classes = list[str](), tuple[int, ...]()
    for kind, statistics in augmented.items():
        retained_score = task.compute_score(statistics) - chance_score
        if retained_score < MIN_RETAINED_SCORE[kind] * (plain_score - chance_score):
            continue
        if kind == "mirror":
            asymmetric_classes = find_asymmetric_classes(task, plain, statistics)
            if len(asymmetric_classes) < len(task.classes) / 2:
                kinds, unflipped_classes = [*kinds, kind], asymmetric_classes
        elif _is_every_class_retained(plain, statistics, MIN_RETAINED_SCORE[kind]):
            kinds.append(kind)
    return Selection(kinds, unflipped_classes)


def find_asymmetric_classes(
    task: Task, plain: SampleStatistics, flipped: SampleStatistics
) -> tuple[int, ...]:
    """Return the classes that a flip may turn into another, and those with too few samples to tell.

    If a class's samples are as likely as their flips, a flip changes the outputs of any network
    by zero on average. So this needs no network that can already tell left from right.
    """
    assert plain.outputs is not None and flipped.outputs is not None
    differences = (flipped.outputs - plain.outputs).astype(np.float64)

    def is_symmetric(label: int) -> bool:
        rows = differences[plain.labels == label]
        square_sum = np.square(rows).sum()
        cross_product_sum = np.square(rows.sum(axis=0)).sum() - square_sum
        max_sum = MAX_FLIP_CORRELATION * (len(rows) - 1) * square_sum
        return len(rows) > 1 and cross_product_sum <= max_sum

    return tuple(label for label in range(len(task.classes)) if not is_symmetric(label))


def is_flip_tta_supported(
    task: Task, plain: SampleStatistics, averaged: SampleStatistics, unflipped: Iterable[int]
) -> bool:
    """Averaging over both flips must not lower the score, nor that of an `unflipped` class."""
    losses = plain.soft_correctness - averaged.soft_correctness
    class_losses = (losses[plain.labels == label] for label in unflipped)
    return task.compute_score(averaged) >= task.compute_score(plain) and all(
        len(values) and values.mean() <= MAX_TTA_CLASS_LOSS for values in class_losses
    )


def _is_every_class_retained(
    plain: SampleStatistics, augmented: SampleStatistics, min_fraction: float
) -> bool:
    """A class fails if it keeps significantly less than `min_fraction` of its soft accuracy."""
    surplus = augmented.soft_correctness - min_fraction * plain.soft_correctness
    by_class = (surplus[plain.labels == label] for label in np.unique(plain.labels))
    return all(
        values.mean() + CLASS_Z_SCORE * values.std(ddof=1) / sqrt(len(values)) >= 0
        for values in by_class
        if len(values) >= MIN_CLASS_SAMPLES
    )
