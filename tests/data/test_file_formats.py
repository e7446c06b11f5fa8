"""The Flax and ONNX exports match the run, and the documented preprocessing matches decoding."""

import ast
import io
import re
import textwrap

import numpy as np
import onnx
import onnxruntime
import pytest
import soundfile
from msgspec.structs import replace
from networks import (
    SPACES,
    create_decoder,
    create_random_dataset,
    create_random_model,
    sample_chromosomes,
)
from PIL import Image, ImageOps
from safetensors.numpy import save

from evocnn.architecture import LayerNode
from evocnn.architecture.text import parse_architecture
from evocnn.data.decoding import audio
from evocnn.data.decoding.files import decode_for_model
from evocnn.data.decoding.waveforms import decode_audio
from evocnn.data.info import Layout, Spectrogram
from evocnn.export.flax_module import generate_flax_source
from evocnn.export.inputs import generate_synthetic_inputs
from evocnn.export.model_spec import ModelSpec
from evocnn.export.onnx_graph import build_onnx_model
from evocnn.space.decoder import Constraint

SHAPES = [(13, 22, 3), (1, 41, 2), (7, 7, 9), (17, 5, 1)]
CONSTRAINTS = [
    Constraint(LayerNode.count_parameters, 50_000),
    Constraint(lambda node: bool(node.weight_shapes), 11),
]


def sample_network(space, shape, seed=0):
    decoder = create_decoder(space, shape, CONSTRAINTS)
    return decoder.decode(decoder.repair(*sample_chromosomes(decoder, 1, seed)))


def assert_exports_agree(members, directory, *, flip_tta):
    info = create_random_dataset(members[0]).info
    model = create_random_model(members, info, flip_tta=flip_tta, class_weights=(1.0, 9.0, 3.0))
    x = generate_synthetic_inputs(info, 5)
    expected = model.predict(x)

    (directory / "weights.safetensors").write_bytes(save(model.weights))
    exec(generate_flax_source(model.spec), module := {"__file__": str(directory / "model.py")})
    np.testing.assert_allclose(module["predict"](module["load"](), x), expected, 1e-4, 1e-6)

    onnx.checker.check_model(graph := build_onnx_model(model.spec, model.weights), full_check=True)
    session = onnxruntime.InferenceSession(graph)
    for count in (1, 5):
        probabilities, labels = session.run(None, {"input": x[:count]})
        assert [info.classes[label] for label in labels] == model.classify(x[:count])
        np.testing.assert_allclose(probabilities, expected[:count], 1e-4, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_exports_agree_for_an_ensemble_of_every_space(shape, tmp_path):
    members = [sample_network(space, shape) for space in SPACES]
    assert_exports_agree(members, tmp_path, flip_tta=shape[0] > 10)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 7))
def test_exports_agree_for_a_single_network(seed, tmp_path):
    network = sample_network("every-key", SHAPES[seed % len(SHAPES)], seed)
    assert_exports_agree([network], tmp_path, flip_tta=seed % 3 == 0)


def generate_docstring(layout, dtype, command=""):
    network = parse_architecture("conv3-4 global-average", layout.shape, 3)
    info = replace(create_random_dataset(network).info, layout=layout, dtype=dtype, from_files=True)
    return ast.get_docstring(
        ast.parse(generate_flax_source(ModelSpec((network,), info, command=command)))
    )


@pytest.mark.parametrize("shape", [(12, 20, 3), (12, 20)])
@pytest.mark.parametrize("name", ["photo.jpg", "photo.png"])
def test_pillow_code_in_the_docstring_matches_the_decoder(shape, name, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (30, 17, *shape[2:]), "u1")
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(pixels).resize((170, 300)).save(path := tmp_path / name, exif=exif)
    (lines,) = re.findall(
        r"With Pillow.*\n\n((?:    .*\n)+)", generate_docstring(Layout(shape), "uint8")
    )
    exec(
        textwrap.dedent(lines),
        namespace := {"Image": Image, "ImageOps": ImageOps, "np": np, "path": path},
    )
    expected = decode_for_model([str(path)], Layout(shape), "uint8").values
    np.testing.assert_array_equal(namespace["batch"], expected, strict=True)


def test_audio_steps_in_the_docstring_match_the_decoder():
    layout, rate = Layout((20, 15), spectrogram=Spectrogram(0.4, 4000.0)), 11_025
    text = " ".join(generate_docstring(layout, "float32").split())
    for phrase in ("round(0.4 * rate)", "30 periodic Hann", "0.032", "mean of 2", "22 corners"):
        assert phrase in text
    values = np.random.default_rng(0).uniform(-0.5, 0.5, 3001).astype("f4")
    soundfile.write(file := io.BytesIO(), values, rate, "FLOAT", format="WAV")

    n, w = round(0.4 * rate), round(0.032 * rate)
    clip = np.pad(values, ((n - 3001) // 2 + w, (n - 3000) // 2 + w))
    window = np.sin(np.pi * np.arange(w) / w) ** 2
    starts = [int((k + 0.5) * n / 30) - w // 2 + w for k in range(30)]
    power = abs(np.fft.rfft([clip[s : s + w] * window / window.sum() for s in starts])) ** 2
    corners = 700 * (10 ** (np.linspace(0, 2595 * np.log10(1 + 4000 / 700), 22) / 2595) - 1)
    triangles = [
        np.interp(np.fft.rfftfreq(w, 1 / rate), corners[b : b + 3], (0, 1, 0)) for b in range(20)
    ]
    expected = 10 * np.log10(triangles @ power.reshape(15, 2, -1).mean(axis=1).T + 1e-11)
    actual = audio.compute_spectrogram(decode_audio(file.getvalue()), layout)
    np.testing.assert_allclose(actual, expected, atol=1e-2)


def test_command_is_escaped_in_the_docstring():
    command = "evocnn search '\"\"\";import os\\' --group-pattern '\\N\\d+'"
    assert generate_docstring(Layout((4, 4)), "uint8", command).endswith(command)
