"""The fused backend against the blockwise one, on a CPU."""

import runpy
from dataclasses import replace
from unittest import mock

import jax
import numpy as np
import pytest
from networks import (
    SPACES,
    assert_close,
    create_random_dataset,
    create_runtime,
    run_job,
    sample_architecture,
)
from run_inspection import read_events, wait_for_event
from sklearn.datasets import load_digits

from evocnn.architecture.text import parse_architecture
from evocnn.backends.config import ExecutionConfig
from evocnn.backends.failures import OUT_OF_MEMORY, JobFailure
from evocnn.backends.fused import program
from evocnn.backends.fused.device_data import StreamedData
from evocnn.backends.jobs import EvalSpec, Job, TrainSpec
from evocnn.backends.runtime import resolve_dtype
from evocnn.nn.optimizers import compute_inverse_root
from evocnn.nn.recipe import Augmentation, Recipe
from evocnn.tasks.classification.task import ClassificationTask

pytestmark = pytest.mark.slow

TASK = ClassificationTask(tuple("abc"))
CONFIG = ExecutionConfig(8)
AUGMENTATION = Augmentation(True, shift=0.1, rotation=10, zoom=0.1, cutout=0.3, light=0.2)
EVALUATIONS = (
    EvalSpec("validation", TASK, augmentation=Augmentation(mirror=True), keep_outputs=True),
    EvalSpec("test", TASK, 5, AUGMENTATION, keep_outputs=True),
)
ARCHITECTURE = parse_architecture(
    "conv3-8 max2 skip(conv3-8) dropout-0.2 global-max with gelu", (6, 6, 2), 3
)


def create_job(architecture, step_count, config=CONFIG):
    """The schedule is unfinished, so the result includes the optimizer state."""
    recipe = Recipe(0.05, 0.002, 0.1, AUGMENTATION)
    training = TrainSpec(recipe, step_count, seed=1, start_progress=0.1, end_progress=0.5)
    return Job(architecture, config, None, training, EVALUATIONS)


def get_logits(result):
    return [statistics.outputs for statistics in result.statistics]


def assert_results_close(actual, expected, tolerance):
    assert actual.weights.keys() == expected.weights.keys()
    assert actual.loss == pytest.approx(expected.loss, rel=tolerance)
    for pair in zip(get_logits(actual), get_logits(expected), strict=True):
        assert_close(*pair, tolerance)
    # A bias before a batch norm has a gradient of only rounding noise, which Adam scales up.
    noisy_names = {name for name in expected.weights if name.startswith("dense") and "bias" in name}
    for name in expected.weights.keys() - noisy_names:
        assert_close(actual.weights[name], expected.weights[name], tolerance)


@pytest.mark.parametrize("space", SPACES)
def test_backends_agree_on_logits_gradients_and_optimizer_steps(space):
    architecture = sample_architecture(space, (1, 24, 2) if space == "signal" else (10, 9, 3), 4)
    dataset = create_random_dataset(architecture)
    runtimes = create_runtime(dataset, "fused"), create_runtime(dataset, "blockwise")
    # After one step, the optimizer state holds the gradients.
    for step_count in (1, 5):
        job = create_job(architecture, step_count)
        assert_results_close(*(runtime.run_job(job) for runtime in runtimes), tolerance=5e-3)


@pytest.fixture(scope="module")
def dataset():
    return create_random_dataset(ARCHITECTURE)


@pytest.fixture(scope="module")
def runtime(dataset):
    return create_runtime(dataset, "fused")


@pytest.fixture(scope="module")
def expected(runtime):
    return runtime.run_job(create_job(ARCHITECTURE, 10))


def test_one_call_runs_four_steps_on_resident_samples(runtime, expected):
    job = create_job(ARCHITECTURE, 10, ExecutionConfig(8, steps_per_call=4))
    assert_results_close(runtime.run_job(job), expected, tolerance=1e-4)

    compiled = runtime.compile_program(ARCHITECTURE, job.config).result()
    executable = mock.Mock(wraps=compiled.executable)
    trainer = runtime._create_trainer(compiled._replace(executable=executable), job, map)
    with jax.transfer_guard_host_to_device("disallow"):
        trainer.train(lambda: 0)
    carries, _, samples, _ = zip(*(call.args for call in executable.call_args_list), strict=True)
    assert len(samples) == 3
    assert all(buffer is samples[0] and len(buffer.x) == 60 for buffer in samples)
    assert all(array.is_deleted() for array in jax.tree.leaves(carries))


def test_a_dataset_that_does_not_fit_is_streamed_with_the_same_result(dataset, expected):
    runtime = create_runtime(dataset, "fused", free_bytes=1000)
    assert isinstance(runtime._data, StreamedData)
    assert_results_close(runtime.run_job(create_job(ARCHITECTURE, 10)), expected, tolerance=1e-5)


def test_bfloat16_keeps_float32_state_and_approximates_float32(runtime, expected):
    result = runtime.run_job(create_job(ARCHITECTURE, 10, ExecutionConfig(8, dtype="bfloat16")))
    assert {values.dtype.name for values in (*result.weights.values(), *get_logits(result))} == {
        "float32"
    }
    assert result.loss == pytest.approx(expected.loss, rel=0.01)
    assert not np.array_equal(get_logits(result)[0], get_logits(expected)[0])
    assert_close(get_logits(result)[0], get_logits(expected)[0], 0.1)


def test_inference_and_training_executables_return_the_same_logits(runtime, expected):
    job = Job(
        ARCHITECTURE, ExecutionConfig(8, inference_only=True), expected.weights, None, EVALUATIONS
    )
    for pair in zip(get_logits(runtime.run_job(job)), get_logits(expected), strict=True):
        assert_close(*pair, 1e-5)


@pytest.mark.parametrize("backends", [("fused", "blockwise"), ("blockwise", "fused")], ids=str)
def test_checkpoint_resumes_on_the_other_backend(dataset, expected, backends):
    job = create_job(ARCHITECTURE, 10)
    training = replace(
        job.training, step_count=3, samples_seen=80, start_progress=0.5, end_progress=0.9
    )
    first = run_job(job, dataset, backends[0])
    actual, reference = (
        run_job(replace(job, weights=result.weights, training=training), dataset, backend)
        for result, backend in ((first, backends[1]), (expected, "fused"))
    )
    assert_results_close(actual, reference, tolerance=2e-3)


def test_stacked_and_separate_preconditioners_are_equal(monkeypatch):
    monkeypatch.setattr(program, "MAX_STACKED_GRAM_SIZE", 6)
    factors = [
        np.random.default_rng(size).normal(size=(20, size)).astype("f4") for size in (3, 8, 6)
    ]
    grams = [{}, *({"kernel": factor.T @ factor} for factor in factors)]
    actual = jax.tree.leaves(jax.jit(program._compute_preconditioners)(grams))
    for root, gram in zip(actual, jax.tree.leaves(grams), strict=True):
        assert_close(root, compute_inverse_root(gram), 1e-4)


@pytest.mark.parametrize(
    ("platform", "capability", "expected_dtype"),
    [
        ("gpu", "7.5", "float32"),
        ("gpu", "8.0", "bfloat16"),
        ("gpu", "12.0", "bfloat16"),
        ("cpu", None, "float32"),
    ],
)
def test_bfloat16_is_automatic_only_where_it_is_supported(platform, capability, expected_dtype):
    device = mock.Mock(platform=platform, compute_capability=capability)
    assert resolve_dtype("auto", device) == expected_dtype


@pytest.mark.parametrize(
    ("error", "expected_failure"),
    [
        (jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory while"), OUT_OF_MEMORY),
        (ValueError("RESOURCE_EXHAUSTED: Failed to allocate"), OUT_OF_MEMORY),
        (jax.errors.JaxRuntimeError("INTERNAL: CUDNN_STATUS_ALLOC_FAILED"), OUT_OF_MEMORY),
        (
            jax.errors.JaxRuntimeError("INTERNAL: illegal address\nat"),
            JobFailure("INTERNAL: illegal address"),
        ),
    ],
)
def test_device_errors_become_failures(runtime, expected, error, expected_failure):
    with mock.patch.object(runtime, "_create_trainer", side_effect=error):
        assert runtime.run_job(create_job(ARCHITECTURE, 1)) == expected_failure


def test_a_fused_search_is_killed_resumed_on_both_backends_and_exported(
    cli, small_space_args, tmp_path
):
    run_directory = tmp_path / "run"
    arguments = "search", "digits", "--candidates", 3, *small_space_args, "--out", run_directory
    options = "--backend", "fused", "--backend-options", "compile-threads = 2"
    with cli.start(*arguments, *options) as process:
        wait_for_event(process, run_directory, "scored", 2)
        process.kill()
    with cli.start("resume", run_directory) as process:
        wait_for_event(process, run_directory, "advanced", 3)
        process.kill()
    cli("resume", run_directory, "--backend", "blockwise")
    backends = [
        event["backend"] for event in read_events(run_directory) if event["event"] == "loaded"
    ]
    assert backends == ["fused", "fused", "blockwise"]
    assert cli.show_json(run_directory)["best"]["test"]["accuracy"] > 0.93

    cli("export", run_directory, "--out", tmp_path / "model")
    source = tmp_path / "model" / "model.py"
    module, digits = runpy.run_path(str(source)), load_digits()
    assert "--backend fused" in " ".join(module["__doc__"].split())
    test_indices = np.load(run_directory / "splits.npz")["test"]
    predicted = module["predict"](module["load"](), digits.images[test_indices]).argmax(axis=1)
    accuracy = np.mean(predicted == digits.target[test_indices])
    assert accuracy == pytest.approx(cli.show_json(run_directory)["best"]["test"]["accuracy"])
