"""Exporting into a directory that holds another model's export, or from a failed run."""

import errno
import shutil
from unittest import mock

import pytest
from stored_files import RELEASED_DIRECTORY, read_events, write_events

import evocnn

pytestmark = pytest.mark.slow


def read_files(directory):
    return {file.name: file.read_bytes() for file in directory.iterdir()}


@pytest.fixture
def run():
    return evocnn.open(RELEASED_DIRECTORY / "format-3b")


@pytest.fixture
def output_directory(tmp_path):
    directory = shutil.copytree(RELEASED_DIRECTORY / "export", tmp_path / "model")
    (directory / "model.py.part").write_text("user content")
    return directory


def test_an_export_is_replaced_as_a_whole_or_not_at_all(run, output_directory):
    expected = read_files(output_directory)
    with (
        mock.patch("os.fsync", side_effect=[None, OSError(errno.ENOSPC, "No space left")]),
        pytest.raises(evocnn.InputError, match="No space left"),
    ):
        run.export(output_directory, force=True)
    assert read_files(output_directory) == expected
    run.export(output_directory, force=True)
    assert evocnn.load(output_directory).spec.members == run.model.spec.members
    assert (output_directory / "model.py.part").read_text() == "user content"


def test_another_models_onnx_file_never_remains_in_an_export(run, tmp_path):
    (tmp_path / "model.onnx").write_text("another model")
    with pytest.raises(evocnn.InputError, match="would remain from another model"):
        run.export(tmp_path, force=True)
    assert read_files(tmp_path) == {"model.onnx": b"another model"}
    run.export(tmp_path, format="onnx", force=True)
    expected = read_files(tmp_path)
    run.export(tmp_path)
    assert read_files(tmp_path) == expected


def test_a_model_at_chance_fails_resume_and_exports_with_a_warning(run, tmp_path, capsys):
    path = shutil.copytree(run.path, tmp_path / "run")
    *events, finished = read_events(path)
    write_events(path, [*events, finished | {"chance_test": "failed"}])
    with pytest.raises(evocnn.EvocnnError, match="no better than chance"):
        evocnn.resume(path)
    evocnn.open(path).export(tmp_path / "model", quiet=True)
    assert "no better than chance" in capsys.readouterr().err
