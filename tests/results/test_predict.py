"""`predict` and `Model`: input formats, input validation, and the loading of exports."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image
from sklearn.datasets import load_digits

import evocnn

DIGITS = load_digits()
PIXELS = (DIGITS.images[:12] * 15).astype("u1")
ARRAY_RUN = Path(__file__).parents[1] / "released_runs" / "format-2"


def read_rows_by_file_name(file):
    rows = csv.DictReader(file.read_text().splitlines(keepends=True))
    return {Path(row["sample"]).name: row for row in rows}


def test_export_reproduces_the_test_predictions(
    cli, image_run, image_export, image_directory, class_names, tmp_path
):
    directory = shutil.copytree(image_directory, tmp_path / "new")
    (directory / "broken.png").write_text("not an image")
    process = cli("predict", image_export, "new", "--out", "out.csv", cwd=tmp_path)
    assert "Skipped new/broken.png" in process.stderr
    rows = read_rows_by_file_name(tmp_path / "out.csv")
    assert len(rows) == (DIGITS.target < 3).sum()
    assert {row["label"] for row in rows.values()} == {"'" + class_names[0], *class_names[1:]}
    for name, expected in read_rows_by_file_name(image_run / "test_predictions.csv").items():
        assert rows[name]["label"] == expected["predicted"]
        label = expected["predicted"].removeprefix("'")
        probability = float(expected[f"p({label})"])
        assert float(rows[name]["probability"]) == pytest.approx(probability, abs=1e-4)
    model = evocnn.load(image_export)
    with pytest.raises(evocnn.InputError, match=r"broken\.png"):
        model.predict(directory)
    with pytest.raises(evocnn.InputError, match="force=True"):
        model.answers(directory / class_names[0]).save(tmp_path / "out.csv")


def test_output_escapes_control_characters(cli, image_run, image_directory, class_names):
    files = sorted((image_directory / class_names[2]).iterdir())[:3]
    output = cli("predict", image_run, *files).stdout
    assert len(output.splitlines()) == 4
    assert "$猫$ \\x1b[31m" in output
    assert "\x1b" not in output


def test_all_input_formats_give_the_same_probabilities(image_run, tmp_path):
    model = evocnn.load(image_run)
    expected, flat = model.predict(PIXELS), PIXELS.reshape(12, -1)
    np.save(tmp_path / "batch.npy", PIXELS[..., None])
    np.savez(tmp_path / "set.npz", X_test=PIXELS, y_test=np.arange(12))
    np.savetxt(tmp_path / "plain.csv", flat, "%d", ";")
    header = ",".join(["label", *(f"v{n}" for n in range(64))])
    np.savetxt(tmp_path / "named.CSV", np.c_[[7] * 12, flat], "%d", ",", header=header, comments="")
    np.savetxt(tmp_path / "indexed.txt", np.r_[[range(65)], np.c_[range(12), flat]], "%d")
    (tmp_path / "list.csv").write_text("file,note\n" + "".join(f"{n}.png,a\n" for n in range(12)))
    (tmp_path / "headerless.csv").write_text("".join(f"{n}.png\n" for n in range(12)))
    batch_files = list(tmp_path.iterdir())
    np.save(tmp_path / "one.npy", PIXELS[0])
    for index, pixels in enumerate(PIXELS):
        Image.fromarray(pixels).convert("RGB").save(tmp_path / f"{index}.png")
    for file in batch_files:
        np.testing.assert_allclose(model.predict(file), expected, atol=1e-5, err_msg=file.name)
    names = ["2.png", "1.png", "one.npy", "3.png"]
    result = model.answers([tmp_path / name for name in names])
    assert [Path(name).name for name in result.samples] == names
    np.testing.assert_allclose(result.probabilities, expected[[2, 1, 0, 3]], atol=1e-5)


def test_inputs_with_another_scale_or_shape_are_rejected(image_run, image_directory, tmp_path):
    np.savetxt(tmp_path / "short.csv", np.ones((3, 60)), delimiter=",")
    np.savetxt(tmp_path / "ambiguous.csv", np.zeros((3, 65)), "%d", ",")
    image_model, array_model = evocnn.load(image_run), evocnn.load(ARRAY_RUN)
    float_info = replace(array_model.spec.info, dtype="float32")
    array_model.spec = replace(array_model.spec, info=float_info)
    for model, inputs, message in (
        (image_model, DIGITS.images[:5] / 16, "between 0 and 1"),
        (image_model, np.ones((2, 9, 9)), r"\(any number, 8, 8\)"),
        (image_model, tmp_path / "short.csv", "60 columns"),
        (image_model, tmp_path / "absent.png", "does not exist"),
        (image_model, tmp_path, "no image or audio files"),
        (array_model, image_directory, "Scale them as in training"),
        (array_model, PIXELS, "Scale them as in training"),
        (array_model, tmp_path / "ambiguous.csv", "more than the model's 64"),
    ):
        with pytest.raises(evocnn.InputError, match=message):
            model.predict(inputs)


@pytest.mark.slow
def test_label_column_is_ignored(tmp_path):
    model, x, labels = evocnn.load(ARRAY_RUN), DIGITS.data[20:50] + 0.5, DIGITS.target[20:50]
    np.savetxt(tmp_path / "last.csv", np.c_[x, labels], delimiter=",")
    expected = model.predict(x.reshape(-1, 8, 8))
    np.testing.assert_allclose(model.predict(tmp_path / "last.csv"), expected, atol=1e-5)
    np.savetxt(tmp_path / "first.csv", np.c_[labels, x[:, :-1], 0 * x[:, 0]], "%g", ",")
    assert model.classify(tmp_path / "first.csv") == model.classify(x.reshape(-1, 8, 8))


def test_manifest_allows_spaces_in_file_names(image_run, image_directory, tmp_path):
    originals = enumerate(sorted(image_directory.glob("*/1?.png")))
    files = [shutil.copy(file, tmp_path / f"cat ({index}).png") for index, file in originals]
    (tmp_path / "list.csv").write_text("\n".join(file.name for file in files))
    model = evocnn.load(image_run)
    assert model.classify(tmp_path / "list.csv") == model.classify(files)


def test_load_executes_no_code_and_detects_foreign_weights(image_export, class_names, tmp_path):
    export = shutil.copytree(image_export, tmp_path / "model")
    (export / "model.py").write_text("raise SystemExit")
    assert evocnn.load(export / "model.onnx").classes == tuple(sorted(class_names))
    shutil.copy(next(ARRAY_RUN.rglob("*rung-0.safetensors")), export / "weights.safetensors")
    with pytest.raises(evocnn.InputError, match="another model"):
        evocnn.load(export)


def test_unavailable_device_is_reported(cli, image_export):
    arguments = ("predict", image_export, image_export / "example_input.npy")
    assert "JAX_PLATFORMS=cpu" in cli(*arguments, env={"JAX_PLATFORMS": "absent"}, status=1).stderr
