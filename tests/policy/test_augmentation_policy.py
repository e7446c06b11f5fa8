"""The selection of augmentations and of test-time augmentation, class by class."""

import numpy as np
import pytest

from evocnn.nn.recipe import Augmentation
from evocnn.policy import augmentation
from evocnn.tasks.classification.task import ClassificationTask

CLASS_COUNT = 24
TASK = ClassificationTask(tuple(map(str, range(CLASS_COUNT))))
LABELS = np.arange(20 * CLASS_COUNT) % CLASS_COUNT


def simulate_network(seed, perceived=None, strength=8.0):
    """`perceived` maps some classes to the class that the network sees in their samples."""
    seen = np.array([(perceived or {}).get(label, label) for label in LABELS])
    noise = np.random.default_rng(seed).normal(size=(len(LABELS), CLASS_COUNT))
    logits = strength * np.eye(CLASS_COUNT)[seen] + noise
    return TASK.compute_statistics(logits, LABELS, keep_outputs=True)


def test_magnitudes_grow_with_the_epochs():
    assert augmentation.get_magnitudes(3) == {}
    assert augmentation.get_magnitudes(5) == {"mirror": True, "shift": 0.025}
    assert augmentation.get_magnitudes(80) == augmentation.MAX_MAGNITUDES


def test_a_network_not_above_chance_gets_only_translation():
    plain, flipped = (simulate_network(seed, strength=-1) for seed in (0, 1))
    kinds, _ = augmentation.select_kinds(TASK, plain, {"mirror": flipped})
    assert kinds == ["shift"]
    assert augmentation.create_augmentation(kinds, {"mirror": True}) == Augmentation()


@pytest.mark.parametrize("seed", range(5))
def test_two_mirror_image_classes_among_many_are_not_flipped(seed):
    augmented = {"mirror": simulate_network(seed + 10, {3: 7, 7: 3})}
    selection = augmentation.select_kinds(TASK, simulate_network(seed), augmented)
    assert selection == (["mirror"], (3, 7))


def test_mirror_image_classes_are_found_before_the_network_can_tell_them_apart():
    plain = simulate_network(0, {7: 3})
    outputs = plain.outputs + np.random.default_rng(1).normal(0, 0.1, plain.outputs.shape)
    outputs[LABELS == 3, 11] += 0.5
    outputs[LABELS == 7, 11] -= 0.5
    flipped = TASK.compute_statistics(outputs, LABELS, keep_outputs=True)
    assert augmentation.find_asymmetric_classes(TASK, plain, flipped) == (3, 7)


def test_a_kind_is_rejected_if_it_spoils_one_class_or_the_whole_score():
    augmented = {
        "mirror": simulate_network(1, strength=3),
        "shift": simulate_network(2, strength=4),
        "zoom": simulate_network(3, strength=1),
        "cutout": simulate_network(4, {5: 6}),
    }
    assert augmentation.select_kinds(TASK, simulate_network(0), augmented) == (["shift"], ())


def test_flip_averaging_must_harm_neither_the_score_nor_an_unflipped_class():
    plain = simulate_network(0, strength=3)

    def is_supported(flipped, unflipped=()):
        averaged = TASK.combine_members([plain, flipped])
        return augmentation.is_flip_tta_supported(TASK, plain, averaged, unflipped)

    assert is_supported(simulate_network(1, strength=3), (3, 7))
    assert not is_supported(simulate_network(1, strength=0))
    assert is_supported(swapped := simulate_network(1, {3: 7, 7: 3}, strength=3))
    assert not is_supported(swapped, (3, 7))
