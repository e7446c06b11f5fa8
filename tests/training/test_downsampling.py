"""Training downsamples before it augments, and has to agree with the network's pooling layer."""

import pytest
from networks import assert_close, create_decoder, create_random_dataset, run_job

from evocnn.architecture.text import parse_architecture
from evocnn.backends.config import ExecutionConfig
from evocnn.backends.cost_model import COST_MODELS
from evocnn.backends.jobs import EvalSpec, Job, TrainSpec
from evocnn.nn.inference import Predictor
from evocnn.nn.recipe import Augmentation, create_recipe
from evocnn.space.baselines import scale_baselines
from evocnn.space.decoder import Constraint
from evocnn.tasks.classification.task import ClassificationTask


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "text", "shape"),
    [
        ("blockwise", "downsample3 conv3-4 flatten", (10, 14, 3)),
        ("fused", "downsample2 fold conv3-4 flatten", (6, 9, 1)),
    ],
)
def test_evaluation_equals_inference_with_and_without_a_flip(backend, text, shape):
    architecture = parse_architecture(text, shape, 3)
    dataset, task = create_random_dataset(architecture), ClassificationTask(tuple("abc"))
    evaluations = tuple(
        EvalSpec("test", task, augmentation=Augmentation(mirror), keep_outputs=True)
        for mirror in (False, True)
    )
    training = TrainSpec(create_recipe(architecture.config, 3), 3, seed=0)
    job = Job(architecture, ExecutionConfig(8), None, training, evaluations)
    result = run_job(job, dataset, backend)
    members, x = [(architecture, result.weights)], dataset.x["test"]
    predictor = Predictor(members, dataset.info, "identity", flip_tta=False)
    for statistics, inputs in zip(result.statistics, (x, x[:, :, ::-1]), strict=True):
        assert_close(statistics.outputs, predictor.predict_probabilities(inputs), 1e-4)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((16, 16, 1), (1,)),
        ((28, 28, 1), (1, 2)),
        ((40, 400, 1), (1, 2, 3)),
        ((1, 50, 1), (1, 2, 3, 4)),
    ],
)
def test_no_option_leaves_an_axis_shorter_than_12(shape, expected):
    assert create_decoder("default", shape).options["downsample"] == expected


def test_the_baselines_for_photos_differ_in_resolution():
    decoder = create_decoder("default", (96, 96, 3))
    target = Constraint(COST_MODELS["cpu"].estimate_layer_seconds, 1e-3)
    factors = [chromosome["downsample"] for chromosome in scale_baselines(decoder, target)]
    assert factors[0] == 1 and {2, 3} <= set(factors)
