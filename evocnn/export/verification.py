"""Verification that an exported module or ONNX graph reproduces the run's predictions."""

import json
import runpy
import tempfile
from pathlib import Path
from statistics import median
from textwrap import dedent
from time import perf_counter
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from evocnn.data.decoding.files import decode_for_model
from evocnn.data.info import DatasetInfo
from evocnn.data.samples import convert_to_model_input
from evocnn.errors import EvocnnError
from evocnn.export.inputs import generate_pillow_code, generate_source_inputs
from evocnn.export.model_spec import MODULE_FILE, ModelSpec
from evocnn.nn.inference import use_highest_precision
from evocnn.tasks.classification.calibration import predict_labels

LOG_TOLERANCE = 1e-3
"""For a log-probability. It grows by a tenth for each unit of the sample's logit range."""

PREPROCESSING_TOLERANCE = 0.01
"""In standard deviations of the training data."""

BENCHMARK_SECONDS, MAX_REPETITIONS = 0.3, 200


def check_module(directory: Path, spec: ModelSpec, x: np.ndarray, expected: np.ndarray) -> float:
    """Return the maximum absolute error of a probability. `x` starts with the example input."""
    module, info = runpy.run_path(str(directory / MODULE_FILE)), spec.info
    if module["CLASSES"] != info.classes:
        raise _make_mismatch_error("module", "its class names differ")
    with use_highest_precision():
        code = module["__doc__"].split("\n\n")[1]  # It precedes all text from the user.
        outputs = _run_code(code, module | {"batch": x}, "module")
        max_error = _check_probabilities(outputs["probabilities"], expected, "module")
        if outputs["names"] != spec.predict_labels(outputs["probabilities"]):
            raise _make_mismatch_error("module", "its predicted labels differ")
        batches = [generate_source_inputs(info, 1)]
        inputs = [convert_to_model_input(batches[0], info.layout)]
        if generate_pillow_code(info):
            batches.append(_run_pillow_code(info, x[0], "module"))
            inputs.append(batches[-1].reshape(1, *info.layout.shape))
        for batch, values in zip(batches, inputs, strict=True):
            mean, std = np.array([info.mean, info.std], np.float32)
            errors = np.abs(module["preprocess"](batch) - (values - mean) / std)
            if not (errors <= PREPROCESSING_TOLERANCE + 1e-5 * np.abs(values) / std).all():
                raise _make_mismatch_error("module", "its preprocessing differs")
    return max_error


def check_onnx(
    graph: bytes, info: DatasetInfo, x: np.ndarray, expected: np.ndarray
) -> tuple[float, float]:
    """Return the maximum absolute error of a probability, and one sample's latency in seconds."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # Errors only.
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    metadata, name = session.get_modelmeta(), session.get_inputs()[0].name
    code = metadata.description.split("\n\n")[-1]
    outputs = _run_code(code, {"session": session, "batch": x}, "ONNX graph")
    max_error = _check_probabilities(outputs["probabilities"], expected, "ONNX graph")
    class_weights = tuple(json.loads(metadata.custom_metadata_map["class_weights"]))
    if (outputs["label"] != predict_labels(outputs["probabilities"], class_weights)).any():
        raise _make_mismatch_error("ONNX graph", "its predicted labels differ")
    if generate_pillow_code(info):
        image_batch = _run_pillow_code(info, x[0], "ONNX graph")
        _run_code(code, {"session": session, "batch": image_batch}, "ONNX graph")
    times: list[float] = []
    while len(times) < 3 or (sum(times) < BENCHMARK_SECONDS and len(times) < MAX_REPETITIONS):
        start_time = perf_counter()
        session.run(None, {name: x[:1]})
        times.append(perf_counter() - start_time)
    return max_error, median(times)


def _run_pillow_code(info: DatasetInfo, sample: np.ndarray, artifact: str) -> np.ndarray:
    """Return the batch that the documented code makes of `sample`, saved as a larger image."""
    height, width, channels = info.layout.shape
    pixels = sample.astype(np.uint8).reshape(height, width, channels).repeat(2, 0).repeat(2, 1)
    with tempfile.TemporaryDirectory() as directory:
        path = str(Path(directory, "example.png"))
        Image.fromarray(pixels if channels > 1 else pixels[..., 0]).save(path, compress_level=0)
        namespace = {"Image": Image, "ImageOps": ImageOps, "np": np, "path": path}
        batch = _run_code("\n".join(generate_pillow_code(info)), namespace, artifact)["batch"]
        expected = decode_for_model([path], info.layout, info.dtype).values
    if batch.size != expected.size or not np.array_equal(batch.ravel(), expected.ravel()):
        raise _make_mismatch_error(artifact, "its documented image decoding differs")
    return batch


def _run_code(code: str, namespace: dict[str, Any], artifact: str) -> dict[str, Any]:
    """Run generated code from the documentation of `artifact`, and return its variables."""
    try:
        exec(dedent(code), namespace)
    except Exception as error:
        raise _make_mismatch_error(artifact, f"its documented usage fails ({error})") from error
    return namespace


def _check_probabilities(actual: np.ndarray, expected: np.ndarray, artifact: str) -> float:
    """Compare logarithms, because saturated probabilities can mask wrong logits."""
    log_expected, log_actual = (np.log(np.maximum(p, 1e-30)) for p in (expected, actual))
    tolerance = LOG_TOLERANCE * (1 - log_expected.min(axis=1, keepdims=True) / 10)
    max_error = float(np.abs(actual - expected).max())
    if not (np.abs(log_expected - log_actual) <= tolerance).all():
        raise _make_mismatch_error(artifact, f"its probabilities differ by up to {max_error:.2g}")
    return max_error


def _make_mismatch_error(artifact: str, cause: str) -> EvocnnError:
    return EvocnnError(
        f"The exported {artifact} does not match the run: {cause}. No files were written. This is "
        "a bug in evocnn; `evocnn predict` on the run still works."
    )
