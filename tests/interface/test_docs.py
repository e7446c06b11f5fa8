"""The examples in the docs, run verbatim but with the smallest budget.

Examples that install a package or need a cluster are skipped. The workers' tests start a cluster.
"""

import re
import shlex
import shutil
import sys
from contextlib import chdir
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import soundfile
from PIL import Image
from sklearn.datasets import load_digits
from typer.testing import CliRunner

import evocnn
from evocnn.api.search import create_budget
from evocnn.cli.commands import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
X, Y = load_digits(n_class=3, return_X_y=True)
X = (X.reshape(-1, 8, 8) * 15).astype("u1")


def run_doc_examples(page, **namespace):
    """Run the shell and Python blocks of `page`, and return the Python namespace."""
    blocks = re.findall(r"```(sh|python)\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    with mock.patch(
        "evocnn.api.search.create_budget", lambda _, __, *state: create_budget(None, 1, *state)
    ):
        for language, block in blocks:
            if language == "python":
                exec(block, namespace)
            for line in re.findall(r"^evocnn (?!.*--scheduler)(.*)", block, re.MULTILINE):
                line, _, redirection = line.partition(" > ")
                result = CliRunner().invoke(app, shlex.split(line, True), catch_exceptions=False)
                assert result.exit_code == 0, result.output
                if redirection:
                    Path(shlex.split(redirection)[0]).write_text(result.stdout)
    return namespace


def make_parent_directory(path):
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    return path


@pytest.fixture(scope="module")
def docs_directory(tmp_path_factory):
    """The files that the docs refer to, and the runs of getting-started.md."""
    with chdir(directory := tmp_path_factory.mktemp("docs")):
        rows = ["file,diagnosis,patient"]
        for index, (x, y) in enumerate(zip(X[:400], Y, strict=False)):
            photos = "photos" if index < 300 else "few_photos"
            Image.fromarray(x).save(make_parent_directory(f"{photos}/{y}/{index}.png"))
            Image.fromarray(x).save(make_parent_directory(f"scans/{index}.png"))
            rows.append(f"scans/{index}.png,{'healthy' if y else 'ill'},{index // 4}")
        Path("scans.csv").write_text("\n".join(rows))
        Image.fromarray(X[-1]).save(make_parent_directory("new_photos/1.png"))
        for index in range(60):
            tone = np.sin(np.arange(1000) * (0.3 + index % 2 + index / 600)) / 2
            name = f"{('low', 'high')[index % 2]}/{'abcdefghij'[index // 6]}_{index}.wav"
            soundfile.write(make_parent_directory(f"sounds/{name}"), tone, 8000)
        soundfile.write(make_parent_directory("new_sounds/1.wav"), tone / 2, 8000)
        run_doc_examples("docs/getting-started.md")
    return directory


@pytest.fixture
def enter_docs_directory_copy(docs_directory, tmp_path, monkeypatch):
    for name in ("photos", "few_photos", "new_photos", "run"):
        shutil.copytree(docs_directory / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_getting_started_examples_write_their_outputs(docs_directory):
    assert evocnn.load(docs_directory / "model").classify(X[-1:]) == [str(Y[-1])]
    assert (docs_directory / "model" / "model.onnx").exists()
    assert "ensitivity" in (docs_directory / "report.html").read_text("utf-8")
    assert "1.wav,high" in (docs_directory / "predictions.csv").read_text("utf-8-sig")


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", "docs/clusters.md"])
def test_search_example_finishes(enter_docs_directory_copy, page):
    shutil.rmtree("run")
    run_doc_examples(page)
    assert evocnn.open("run").state == "finished"


@pytest.mark.slow
def test_custom_search_space_example(enter_docs_directory_copy):
    run_doc_examples("docs/spaces.md")
    assert "skip(" in evocnn.open(*Path("runs").iterdir()).best.architecture


@pytest.mark.slow
def test_reference_examples(enter_docs_directory_copy):
    namespace = run_doc_examples("docs/reference.md", x=X[:300], y=Y[:300], x_new=X[300:])
    assert namespace["run"].best.test["accuracy"] > 0.9


@pytest.mark.slow
def test_export_examples_predict_and_fine_tune(enter_docs_directory_copy, monkeypatch):
    monkeypatch.syspath_prepend(Path("model").absolute())
    monkeypatch.delitem(sys.modules, "model", raising=False)
    x, y = X[..., None], (Y + 1) % 3
    namespace = run_doc_examples(
        "docs/export.md", evocnn=evocnn, batch=x[400:], x=x[:400], y=y[:400]
    )
    assert (namespace["probabilities"].argmax(axis=1) == Y[400:]).mean() > 0.9
    probabilities = sys.modules.pop("model").predict(namespace["network"], x[400:])
    assert (probabilities.argmax(axis=1) == y[400:]).mean() > 0.9


def test_algorithm_example_finds_the_best_chromosome():
    best = run_doc_examples("docs/algorithm.md")["evolution"].best
    assert best.chromosome == {"block": "conv3", "width": 64}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
            assert anchor in anchors
