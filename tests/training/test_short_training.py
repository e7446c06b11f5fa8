"""A short training must not leave a model that predicts one class."""

import numpy as np
import pytest
from networks import create_dataset, run_job

from evocnn.architecture.text import parse_architecture
from evocnn.backends.batches import iterate_training_batches
from evocnn.backends.config import ExecutionConfig
from evocnn.backends.jobs import Job, TrainSpec
from evocnn.nn.recipe import Augmentation, Recipe, create_recipe
from evocnn.tasks.classification.calibration import calibrate_predictions, fit_calibration
from evocnn.tasks.objective import Objective


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "steps_per_call"), [("blockwise", 1), ("fused", 4)])
def test_batch_norm_has_the_statistics_of_the_trained_weights(backend, steps_per_call):
    dataset = create_dataset(np.random.default_rng(0).exponential(size=(300, 8, 8, 2)))
    architecture = parse_architecture("conv1-4 global-average", (8, 8, 2), 3)
    training = TrainSpec(create_recipe(architecture.config, 3), 3, seed=0)
    job = Job(architecture, ExecutionConfig(64, steps_per_call=steps_per_call), training=training)
    weights = run_job(job, dataset, backend).weights
    x = (dataset.x["train"] - dataset.info.mean) / dataset.info.std
    features = x.reshape(-1, 2) @ weights["conv1.kernel"][0, 0]
    np.testing.assert_allclose(weights["norm1.var"], features.var(axis=0), rtol=0.1)
    assert (abs(weights["norm1.mean"] - features.mean(axis=0)) < 0.1 * features.std(axis=0)).all()


@pytest.mark.parametrize("class_count", [2, 5])
def test_calibration_removes_an_offset_that_gives_every_sample_one_class(class_count):
    labels, rng = np.arange(100) % class_count, np.random.default_rng(0)
    logits = 0.05 * np.eye(class_count)[labels] + rng.normal(0, 0.005, (100, class_count))
    logits[:, 0] += 3
    calibration = fit_calibration(logits, labels, Objective())
    assert (calibrate_predictions(logits, labels, calibration).predicted_labels == labels).all()


def test_calibration_fits_no_bias_to_noise():
    labels, rng = np.arange(100) % 5, np.random.default_rng(0)
    logits = 2 * np.eye(5)[labels] + rng.normal(size=(100, 5))
    assert not any(fit_calibration(logits, labels, Objective()).logit_bias)


def test_unflipped_classes_are_never_flipped():
    labels, recipe = np.arange(30) % 3, Recipe(1, 1, 0, Augmentation(mirror=True), (1,))
    (batches,) = iterate_training_batches(TrainSpec(recipe, 1, 0), labels, (8, 8), (1, 60))
    is_flipped = batches.augmentation_params[0, 4] < 0
    assert np.bincount(labels[batches.indices[0]], is_flipped).tolist() == [10, 0, 10]
