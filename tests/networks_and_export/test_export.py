"""The export command, and the agreement of exported models with the Python API."""

import json
import re
import runpy
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from sklearn.datasets import load_digits

import evocnn
from evocnn.architecture import Architecture, ConvBlock, PoolingHead
from evocnn.export.flax_module import generate_flax_source
from evocnn.export.model_spec import ModelSpec

DIGITS = load_digits()

STANDALONE_SCRIPT = """
import json, sys
sys.modules.update(dict.fromkeys(["evocnn", "deap", "msgspec", "sklearn"]))
import model, numpy
print(json.dumps(model.classify(model.load(), numpy.load("x.npy"))))
"""

UNGUARDED_SCRIPT = """
import random, sys
import numpy as np
from evocnn import resume, search

x, y = (np.load(name) for name in ("x.npy", "y.npy"))
state = random.getstate()
search((x, y), candidates=2, space=sys.argv[1], augment="mirror", out="run", quiet=True)
resume("run", candidates=1, quiet=True)
assert random.getstate() == state and "jax" not in sys.modules
"""


def test_the_export_gives_the_reported_accuracy_without_evocnn(cli, finished_run, tmp_path):
    run, _ = finished_run
    stdout = cli("export", run, "--out", tmp_path, "--format", "ONNX").stdout
    assert re.search(r"Latency +[\d.]+ ms", stdout)
    data = evocnn.inspect("digits").dataset.write_memmap(tmp_path)
    np.save(tmp_path / "x.npy", data.x["test"][..., 0])
    names = json.loads(
        subprocess.check_output([sys.executable, "-c", STANDALONE_SCRIPT], cwd=tmp_path)
    )
    accuracy = np.mean(np.array(names) == data.y["test"].astype(str))
    assert accuracy == pytest.approx(cli.show_json(run)["best"]["test"]["accuracy"], abs=1e-3)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    _, labels = session.run(None, {"input": data.x["test"].astype("float32")})
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    assert [classes[n] for n in labels] == names
    example = [np.load(tmp_path / f"example_{kind}.npy") for kind in ("input", "output")]
    np.testing.assert_allclose(evocnn.load(tmp_path).predict(example[0]), example[1], atol=1e-5)
    np.testing.assert_allclose(session.run(None, {"input": example[0]})[0], example[1], atol=1e-5)
    assert "evocnn search digits --candidates 12" in (tmp_path / "model.py").read_text()
    for check in (["check", "--select", "E,F,I,B,UP"], ["format", "--check"]):
        subprocess.run(
            [sys.executable, "-m", "ruff", *check, "--isolated", "model.py"],
            cwd=tmp_path,
            check=True,
        )


def test_an_export_overwrites_files_only_with_force(cli, finished_run, tmp_path):
    export, module = ("export", finished_run[0], "--out", tmp_path), tmp_path / "model.py"
    module.write_text("user content")
    assert "--force" in cli(*export, status=2).stderr
    assert list(tmp_path.iterdir()) == [module]
    assert module.read_text() == "user content"
    cli(*export, "--force")
    assert "class Network" in module.read_text()
    cli(*export)


@pytest.mark.slow
def test_a_search_in_a_script_exports_a_module_that_matches_the_run(small_space_args, tmp_path):
    names = np.array(['say """hi"""', "back\\slash\nand line", "猫"])
    y = np.arange(150) % 3
    x = np.random.default_rng(0).normal(size=(150, 3, 7, 10)) * 100
    x[np.arange(150), y] += 300
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "y.npy", names[y])
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    process = subprocess.run(
        [sys.executable, "script.py", small_space_args[1]], cwd=tmp_path, capture_output=True
    )
    assert (process.returncode, process.stdout, process.stderr) == (0, b"", b"")

    run = evocnn.open(tmp_path / "run")
    model = runpy.run_path(str(run.export(tmp_path / "model") / "model.py"))
    network = model["load"]()
    assert model["CLASSES"] == run.classes == tuple(sorted(names))
    np.testing.assert_allclose(model["predict"](network, x), run.predict(x), atol=1e-4)
    assert model["classify"](network, x) == list(names[y])
    assert run.predict(x[:0]).shape == model["predict"](network, x[:0]).shape == (0, 3)
    with pytest.raises(evocnn.InputError, match=r"\(any number, 3, 7, 10\)"):
        run.predict(x[0])


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((3, 40), {}),
        ((40, 3), {"size": 16}),
        ((48,), {"kind": "image"}),
        ((3, 20, 14), {"size": "9x21"}),
    ],
)
def test_an_export_preprocesses_samples_as_the_run_does(shape, options):
    x = np.random.default_rng(0).normal(5, 2, (30, *shape))
    dataset = evocnn.inspect((x, np.arange(30) % 2), **options).dataset
    data, module = dataset.info, {"__file__": "model.py"}
    architecture = Architecture(
        data.layout.shape, (ConvBlock(2, (1, 1)), PoolingHead("average")), 2
    )
    exec(generate_flax_source(ModelSpec((architecture,), data)), module)
    expected = (dataset.samples.take(np.arange(30)) - data.mean) / data.std
    np.testing.assert_allclose(module["preprocess"](x), expected, atol=1e-4)


def test_another_candidate_is_retrained_on_the_same_splits(cli, finished_run, tmp_path):
    run = shutil.copytree(finished_run[0], tmp_path / "run")
    before, journal = cli.show_json(run), (run / "journal.jsonl").read_bytes()
    command = ("export", run, "--top", 2, "--time", "5s", "--out", tmp_path / "top")
    progress = cli(*command).stderr
    after = cli.show_json(run)
    (other,) = after["others"]
    assert f"Retraining candidate {other['id']} for" in progress
    assert other["id"] in before["front"]
    assert (run / "journal.jsonl").read_bytes() == journal
    assert {directory.name for directory in (tmp_path / "top").iterdir()} == {
        f"candidate-{row['id']}" for row in (before["best"], other)
    }
    with np.load(run / "splits.npz") as splits:
        x, y = (part[splits["test"]] for part in (DIGITS.images, DIGITS.target))
    model = evocnn.load(tmp_path / "top" / f"candidate-{other['id']}")
    assert str(*model.spec.members) == other["architecture"]
    assert np.mean(model.classify(x) == y.astype(str)) == pytest.approx(other["test"]["accuracy"])

    child_journal = (run / "candidates" / str(other["id"]) / "journal.jsonl").read_bytes()
    evocnn.open(run).export(tmp_path / "again", candidate=other["id"], time="5s")
    assert (run / "candidates" / str(other["id"]) / "journal.jsonl").read_bytes() == child_journal


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"candidate": 99}, "no candidate 99"),
        ({"candidate": 1, "top": 2}, "either candidate= or top="),
        ({"top": 0}, "from 1 to"),
        ({"format": "onxx"}, "Did you mean 'onnx'"),
        ({"time": "1m"}, "trained already"),
    ],
)
def test_invalid_options_raise_and_write_nothing(finished_run, tmp_path, options, message):
    with pytest.raises(evocnn.InputError, match=message):
        evocnn.open(finished_run[0]).export(tmp_path / "model", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_an_export_that_differs_from_the_run_is_not_written(finished_run, tmp_path, monkeypatch):
    def generate_faulty_source(spec):
        return generate_flax_source(spec).replace("np.array(STD", "1.02 * np.array(STD")

    monkeypatch.setattr("evocnn.api.exporting.generate_flax_source", generate_faulty_source)
    with pytest.raises(evocnn.EvocnnError, match="does not match the run"):
        evocnn.open(finished_run[0]).export(tmp_path)
    assert not list(tmp_path.iterdir())
