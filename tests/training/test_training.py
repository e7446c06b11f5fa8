"""The optimizers, the recipe and the batches."""

from itertools import islice

import jax
import numpy as np
import optax
import pytest
from networks import assert_close, create_dataset, create_random_dataset, run_job

from evocnn.architecture import NetworkConfig
from evocnn.architecture.text import parse_architecture
from evocnn.backends.batches import Batches, iterate_shuffled, iterate_training_batches
from evocnn.backends.config import ExecutionConfig
from evocnn.backends.failures import DIVERGED
from evocnn.backends.jobs import EvalSpec, Job, TrainSpec
from evocnn.nn.augmentation import (
    AFFINE_MATRIX,
    RANDOM_VALUE_COUNT,
    augment_and_normalize,
    compute_augmentation_params,
)
from evocnn.nn.layers.layout import ComputeConfig, convert_layout
from evocnn.nn.optimizers import init_optimizer_state, orthogonalize, update_parameters
from evocnn.nn.recipe import Augmentation, Recipe, create_recipe
from evocnn.nn.weights import init_weights, transfer_weights
from evocnn.nn.whitening import compute_whitening_basis
from evocnn.tasks.classification.task import ClassificationTask

TASK = ClassificationTask(tuple("abc"))
ARCHITECTURE = parse_architecture("conv2-6 max2 global-average", (6, 6, 7), 3)


@pytest.mark.parametrize("shape", [(3, 3, 16, 24), (3, 3, 1, 32)])
def test_orthogonalize_equalizes_singular_values_and_preserves_singular_vectors(shape):
    gradient = np.random.default_rng(0).normal(size=shape).astype("f4") * 1e-4
    u, _, vt = np.linalg.svd(gradient.reshape(-1, shape[-1]), full_matrices=False)
    in_singular_basis = u.T @ np.reshape(jax.jit(orthogonalize)(gradient), (-1, shape[-1])) @ vt.T
    np.testing.assert_allclose(in_singular_basis, np.eye(len(vt)), atol=0.35)


@pytest.mark.parametrize(
    ("text", "window", "order"),
    [("conv5-8", (5, 5, 3), (0, 1, 2)), ("fold conv2-8", (13, 2, 3), (1, 0, 2))],
)
def test_the_whitening_basis_decorrelates_patches(text, window, order):
    rng = np.random.default_rng(0)
    x = sum(rng.normal(size=(2000, *shape)) for shape in ((1, 1, 1), (13, 1, 1), (13, 9, 3)))
    dataset = create_dataset(x * [1, 50, 3])
    whitening, inverse_whitening = compute_whitening_basis(
        parse_architecture(f"{text} flatten", (13, 9, 3), 3), dataset
    )
    standardized = dataset.x["train"] / np.array(dataset.info.std)
    windows = np.lib.stride_tricks.sliding_window_view(standardized, window, axis=(1, 2, 3))
    patches = (
        windows.reshape(-1, *window).transpose(0, *np.add(order, 1)).reshape(-1, len(whitening))
    )
    identity = np.eye(len(whitening))
    np.testing.assert_allclose(np.cov(patches @ whitening, rowvar=False), identity, atol=0.1)
    np.testing.assert_allclose(whitening @ inverse_whitening, identity, atol=1e-4)


def test_whitened_step_equals_a_plain_step_on_the_transformed_kernel():
    rng = np.random.default_rng(0)
    kernel, gradient = rng.normal(size=(2, 1, 1, 6, 8))
    root = rng.normal(size=(6, 6))
    matrix = root @ root.T + np.eye(6)
    optimizer_state, rates = {"kernel": init_optimizer_state(kernel)}, (0.1, 0.0)
    plain, _ = update_parameters(
        {"kernel": kernel}, optimizer_state, [{"kernel": matrix @ gradient}], rates
    )
    basis = matrix, np.linalg.inv(matrix)
    actual, _ = update_parameters(
        {"kernel": matrix @ kernel}, optimizer_state, [{"kernel": gradient}], rates, basis
    )
    assert_close(actual["kernel"], matrix @ plain["kernel"], tolerance=1e-6)


@pytest.mark.parametrize("thread_count", [1, 2])
def test_segmented_training_equals_unsegmented_training(thread_count):
    dataset, config = create_random_dataset(ARCHITECTURE), ExecutionConfig(8, thread_count)
    recipe = create_recipe(NetworkConfig(), 8)

    def train_segment(weights, *training):
        return run_job(
            Job(ARCHITECTURE, config, weights, TrainSpec(recipe, *training)), dataset
        ).weights

    unsegmented = train_segment(None, 8, 3)
    segmented = train_segment(
        train_segment(None, 4, 3, 0, 0, 0.5), 4, 3, 4 * config.global_batch_size, 0.5, 1
    )
    assert unsegmented.keys() == segmented.keys() == init_weights(ARCHITECTURE, 3).keys()
    for name, value in unsegmented.items():
        assert_close(segmented[name], value, tolerance=1e-5)
        assert not np.allclose(value, init_weights(ARCHITECTURE, 3)[name])


@pytest.mark.parametrize("thread_count", [1, 2])
def test_numpy_and_compiled_optimizers_agree(thread_count):
    training = TrainSpec(create_recipe(NetworkConfig(), 4), step_count=4, seed=0)
    compiled, in_numpy = (
        run_job(
            Job(
                ARCHITECTURE,
                ExecutionConfig(8, thread_count, numpy_optimizer=use_numpy),
                None,
                training,
            ),
            create_random_dataset(ARCHITECTURE),
        )
        for use_numpy in (False, True)
    )
    for name, value in compiled.weights.items():
        assert in_numpy.weights[name].dtype == np.float32
        assert_close(in_numpy.weights[name], value)


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("adam", optax.adamw(0.1, b2=0.99, weight_decay=0.3)),
        ("sgd", optax.chain(optax.add_decayed_weights(0.3), optax.sgd(0.1, 0.9, nesterov=True))),
        ("adagrad", optax.chain(optax.add_decayed_weights(0.3), optax.adagrad(0.1, 0.0, 1e-10))),
    ],
)
def test_optimizer_matches_optax(name, reference):
    rng = np.random.default_rng(0)
    actual = expected = {"kernel": rng.normal(0, 0.3, (1, 1, 2, 5)).astype("f4")}
    optimizer_state = {"kernel": init_optimizer_state(actual["kernel"], name)}
    optax_state = reference.init(expected)
    for values in rng.normal(0, 0.3, (6, 1, 1, 2, 5)).astype("f4"):
        gradient = {"kernel": values}
        actual, optimizer_state = update_parameters(
            actual, optimizer_state, [gradient, gradient], (0.0, 0.1), None, name, 0.3
        )
        step, optax_state = reference.update(gradient, optax_state, expected)
        expected = optax.apply_updates(expected, step)
    assert_close(actual["kernel"], expected["kernel"], tolerance=1e-4)


@pytest.mark.parametrize(
    "config_text",
    [
        "sgd decay-0.0005 he-init squared-error",
        "adagrad hinge orthogonal-init",
        "adam rate-0.02 glorot-init",
    ],
)
def test_each_optimizer_and_loss_converges(config_text):
    x = np.random.default_rng(0).normal(size=(300, *ARCHITECTURE.input_shape))
    x[np.arange(300), :, :, np.arange(300) % 3] += 1
    architecture = parse_architecture(f"{ARCHITECTURE} with {config_text}", x.shape[1:], 3)
    dataset = create_dataset(x)
    training = TrainSpec(create_recipe(architecture.config, 150), 150, seed=0)
    job = Job(
        architecture,
        ExecutionConfig(8, numpy_optimizer=True),
        None,
        training,
        (EvalSpec("test", TASK),),
    )
    assert run_job(job, dataset).statistics[0].is_correct.mean() > 0.9


@pytest.mark.parametrize(
    ("init", "variance"),
    [("he", 2 / 288), ("lecun", 1 / 288), ("glorot", 2 / (288 + 576)), ("orthogonal", 1 / 288)],
)
def test_initializer_has_the_expected_variance(init, variance):
    architecture = parse_architecture(f"conv3-64 flatten with {init}-init", (4, 4, 32), 2)
    assert init_weights(architecture, 0)["conv1.kernel"].var() == pytest.approx(variance, rel=0.05)


def test_transfer_copies_the_common_layer_prefix_without_the_head():
    source = parse_architecture("conv3-8 conv3-8 conv3-16 flatten dense-9", (8, 8, 1), 3)
    weights = init_weights(source, 0)

    def transfer_to(text, shape=source.input_shape):
        return transfer_weights(parse_architecture(text, shape, 3), source, weights)

    def get_layer_names(text):
        return {name.partition(".")[0] for name in transfer_to(text)}

    assert get_layer_names(str(source)) == {
        f"{prefix}{n}" for prefix in ("conv", "norm") for n in (1, 2, 3)
    }
    assert get_layer_names("conv3-8 max2 conv5-8 conv3-16 flatten") == {"conv1", "norm1"}
    assert not get_layer_names("conv3-9 conv3-8 flatten")
    rgb_weights = transfer_to(str(source), (12, 9, 3))
    assert_close(rgb_weights["conv1.kernel"].sum(axis=2, keepdims=True), weights["conv1.kernel"])


@pytest.mark.parametrize("numpy_optimizer", [False, True])
def test_divergence_returns_a_failure(numpy_optimizer):
    training = TrainSpec(Recipe(1e38, 1e38, 0.0), step_count=4, seed=0)
    job = Job(
        ARCHITECTURE,
        ExecutionConfig(8, numpy_optimizer=numpy_optimizer),
        None,
        training,
        (EvalSpec("validation", TASK),),
    )
    assert run_job(job, create_random_dataset(ARCHITECTURE)) == DIVERGED


def test_each_epoch_is_a_permutation_and_resumes_at_any_offset():
    order = np.hstack(list(islice(iterate_shuffled(10, 4, 0, 0), 10)))
    assert all(sorted(order[0, order[1] == epoch]) == list(range(10)) for epoch in range(4))
    np.testing.assert_array_equal(next(iterate_shuffled(10, 4, 0, 28)), order[:, 28:32])


def test_training_batches_do_not_depend_on_their_grouping():
    augmentation = Augmentation(True, 0.1, 10, 0.1, 0.3, 0.2)
    spec = TrainSpec(Recipe(1, 1, 0, augmentation), 7, seed=1, samples_seen=13, start_progress=0.7)

    def collect_steps(group_length):
        groups = iterate_training_batches(spec, np.arange(20) % 3, (9, 8), (group_length, 6))
        return Batches(*map(np.concatenate, zip(*groups, strict=True)))

    single, grouped = collect_steps(1), collect_steps(3)
    assert grouped.is_training.tolist() == [True] * 7 + [False] * 2
    for expected, actual in zip(single, grouped, strict=True):
        np.testing.assert_array_equal(actual[:7], expected)


@pytest.mark.parametrize("layout", ["NHWC", "HWNC"])
def test_flips_and_translations_use_integer_offsets(layout):
    rng = np.random.default_rng(0)
    x, is_flipped = rng.integers(0, 255, (32, 10, 9, 2), np.uint8), np.arange(32) % 2 == 1
    uniform = rng.random((RANDOM_VALUE_COUNT, 32))
    params = compute_augmentation_params(Augmentation(shift=0.1), (10, 9), uniform, is_flipped)
    config = ComputeConfig(layout, "dense")
    augmented = augment_and_normalize(x, params, np.zeros(2, "f4"), np.ones(2, "f4"), config)
    offsets = params[AFFINE_MATRIX][2::3].T.astype(int)
    assert set(offsets.ravel()) == {-1, 0, 1}
    cases = zip(x, offsets, is_flipped, convert_layout(augmented, layout, "NHWC"), strict=True)
    for sample, (down, right), flip, actual in cases:
        padded = np.pad(sample, ((1, 1), (1, 1), (0, 0)), "edge")
        expected = padded[1 + down : 11 + down, 1 + right : 10 + right]
        np.testing.assert_allclose(actual, expected[:, ::-1] if flip else expected, atol=1e-3)
