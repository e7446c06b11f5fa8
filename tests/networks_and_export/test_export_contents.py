"""An export's example, documented code, labels, overlap count and checksum, for every layout."""

import json
import runpy

import numpy as np
import onnxruntime
import pytest
from msgspec.structs import replace
from networks import create_random_model
from safetensors.numpy import save_file

import evocnn
from evocnn.api.exporting import _build_export
from evocnn.architecture.text import parse_architecture
from evocnn.data.info import Spectrogram
from evocnn.export import inputs, verification
from evocnn.export.model_spec import encode_spec
from evocnn.files import write_output_files
from evocnn.storage.weight_files import encode_weights
from evocnn.tasks.objective import ClassInfo

pytestmark = pytest.mark.slow

CLASS_WEIGHTS = (1.0, 1e4)


def create_model(shape, options=None, layout_fields=None, **info_fields):
    x = np.random.default_rng(0).integers(0, 256, (30, *shape), "u1")
    info = evocnn.inspect((x, np.arange(30) % 2), **options or {}).dataset.info
    info = replace(info, layout=replace(info.layout, **layout_fields or {}), **info_fields)
    network = parse_architecture("conv1-2 global-average", info.layout.shape, 2)
    class_info = ClassInfo({"0": '"""\\N'}, positive="1", negative="0")
    test = {"specificity": 0.5}
    fields = {"class_weights": CLASS_WEIGHTS, "class_info": class_info, "test": test}
    return create_random_model([network], info, **fields)


def write_export(model, directory):
    write_output_files(_build_export(model, 0, directory, with_onnx=True)[1], force=False)
    return runpy.run_path(str(directory / "model.py"))


@pytest.mark.parametrize(
    ("shape", "options", "layout_fields"),
    [
        ((6, 7), {}, {}),
        ((6, 7), {}, {"spectrogram": Spectrogram(1.0, 4000.0)}),
        ((3, 9, 8), {"size": 6}, {}),
        ((40,), {"size": 20}, {"is_padded": True}),
        ((3, 3, 3), {"channels": "first"}, {}),
        ((5, 5), {"channels": "first"}, {}),
    ],
    ids=["grayscale", "audio", "channels-first", "series", "equal-axes", "square-series"],
)
def test_every_format_accepts_the_example_input(shape, options, layout_fields, tmp_path):
    module = write_export(create_model(shape, options, layout_fields), tmp_path)
    x, expected = (np.load(tmp_path / f"example_{name}.npy") for name in ("input", "output"))
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    probabilities, labels = session.run(["probabilities", "label"], {"input": x})
    np.testing.assert_allclose(probabilities, expected, atol=1e-5)
    np.testing.assert_allclose(module["predict"](module["load"](), x), expected, atol=1e-5)
    assert labels.tolist() == (expected * CLASS_WEIGHTS).argmax(axis=1).tolist() == [1]


def test_export_states_the_overlap_count_and_verifies_its_weights(tmp_path):
    model = create_model((6, 7, 3), overlap_count=1234)
    module = write_export(model, tmp_path)
    assert "splits overlap: 1,234." in " ".join(module["__doc__"].split())
    assert module["CLASS_NAMES"] == ('"""\\N', "1")
    metadata = onnxruntime.InferenceSession(tmp_path / "model.onnx").get_modelmeta()
    assert json.loads(metadata.custom_metadata_map["overlap_count"]) == 1234

    path = tmp_path / "weights.safetensors"
    with pytest.raises(evocnn.InputError, match="is an input of this command"):
        evocnn.load(tmp_path).answers(tmp_path / "example_input.npy").save(path, force=True)
    path.write_bytes(path.read_bytes()[:-8] + bytes(8))
    for load in (module["load"], lambda: evocnn.load(tmp_path)):
        with pytest.raises(ValueError, match="checksum mismatch"):
            load()
    save_file({name: value * 2 for name, value in model.weights.items()}, path)
    expected = 2 * model.weights["conv1.kernel"]
    np.testing.assert_array_equal(evocnn.load(tmp_path).weights["conv1.kernel"], expected)
    np.testing.assert_array_equal(module["load"]().conv1.kernel[...], expected)


def test_model_json_is_verified_whatever_its_whitespace(tmp_path):
    spec = (model := create_model((6, 7))).spec
    (tmp_path / "weights.safetensors").write_bytes(encode_weights(model.weights))
    fields = json.loads(encode_spec(spec))
    (file := tmp_path / "model.json").write_text(json.dumps(fields, sort_keys=True))
    assert evocnn.load(tmp_path).spec == spec
    fields["data"]["classes"].reverse()
    file.write_text(json.dumps(fields))
    with pytest.raises(evocnn.InputError, match=r"model\.json is corrupt .checksum mismatch"):
        evocnn.load(tmp_path)


def test_documented_code_that_onnx_rejects_fails_the_export(tmp_path, monkeypatch):
    def generate_faulty_code(info):
        return [*inputs.generate_pillow_code(info), "batch = batch[..., 0]"]

    monkeypatch.setattr(verification, "generate_pillow_code", generate_faulty_code)
    with pytest.raises(evocnn.EvocnnError, match=r"ONNX graph .* documented usage fails"):
        write_export(create_model((6, 7)), tmp_path)
