"""The test of a trained model against chance."""

from collections import Counter

import numpy as np
import pytest

from evocnn.policy.chance import classify_discrimination
from evocnn.tasks.classification.calibration import calibrate_predictions
from evocnn.tasks.classification.task import ClassificationTask


def count_outcomes(class_sizes, strength, trial_count=100):
    task, rng = (
        ClassificationTask(tuple(map(str, range(len(class_sizes))))),
        np.random.default_rng(0),
    )
    labels = np.repeat(np.arange(len(class_sizes)), class_sizes)
    signal = strength * np.eye(len(class_sizes))[labels]
    trials = (signal + rng.normal(size=signal.shape) for _ in range(trial_count))
    return Counter(
        classify_discrimination(*task.compute_discrimination(calibrate_predictions(logits, labels)))
        for logits in trials
    )


@pytest.mark.parametrize("class_sizes", [(50, 50), (300, 15), (10,) * 10, (100, 20, 5)])
def test_random_logits_fail_and_a_weak_model_passes(class_sizes):
    assert count_outcomes(class_sizes, strength=0)["failed"] >= 93
    assert count_outcomes(class_sizes, strength=1.2)["passed"] >= 97


def test_a_few_validation_samples_cannot_fail_a_run():
    outcomes = count_outcomes((5, 5), strength=0)
    assert outcomes["failed"] == 0 and outcomes["inconclusive"] >= 80
    assert count_outcomes((5, 5), strength=5) == {"passed": 100}
