"""Corruption of any stored file is detected, or leaves its content unchanged."""

import io
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import save
from stored_files import GOLDEN_DIRECTORY, RELEASED_DIRECTORY

import evocnn
from evocnn import InputError, cache
from evocnn.storage import arrays
from evocnn.storage.events import BudgetAdded
from evocnn.storage.run_directory import RunDirectory
from evocnn.storage.weight_files import encode_weights, read_weights
from evocnn.tasks.base import Predictions

WEIGHTS = {
    "conv1.kernel": np.linspace(1, 2, 54, dtype=np.float32).reshape(3, 3, 2, 3).T,
    "moments.0.bias.steps": np.array(7, np.int32),
}


def iterate_corruptions(content, count=100):
    """Yield copies of `content` with a zeroed region, a flipped bit or a missing end."""
    rng = np.random.default_rng(0)
    for start in {0, *rng.integers(len(content), size=count).tolist()}:
        length = min(rng.choice([1, 16, 4096]), len(content) - start)
        yield content[:start] + bytes(length) + content[start + length :]
        flipped = content[start] ^ 1 << int(rng.integers(8))
        yield content[:start] + bytes([flipped]) + content[start + 1 :]
        yield content[:start]


def assert_corruption_is_detected(file, read_file):
    """A change to a field that no reader uses, such as a ZIP timestamp, may go unreported."""
    expected, error_count = read_file(), 0
    for content in (corruptions := list(iterate_corruptions(file.read_bytes()))):
        file.write_bytes(content)
        try:
            np.testing.assert_equal(read_file(), expected)
        except InputError as error:
            assert str(file) in str(error)
            assert "Restore" in str(error)
            error_count += 1
    assert error_count > 0.7 * len(corruptions)


@pytest.fixture
def dataset():
    x = np.random.default_rng(0).normal(size=(60, 4, 4))
    return evocnn.inspect((x, np.arange(60) % 2), groups=np.arange(60) // 3, quiet=True).dataset


def read_splits(directory, dataset, samples):
    state = SimpleNamespace(info=dataset.info, started=SimpleNamespace(format=4))
    return arrays.read_splits(directory, state, samples)


def test_corrupt_weights_are_detected(tmp_path):
    (file := tmp_path / "weights").write_bytes(encode_weights(WEIGHTS))
    np.testing.assert_equal(read_weights(file), WEIGHTS)
    assert_corruption_is_detected(file, lambda: read_weights(file))


def test_weights_checksum_is_pinned_and_covers_the_header(tmp_path):
    content = encode_weights({"bias": np.array([1, 2], np.float32)})
    assert b'"crc32":"9489365e"' in content
    (file := tmp_path / "weights").write_bytes(content.replace(b"F32", b"I32"))
    with pytest.raises(InputError, match="checksum mismatch"):
        read_weights(file)


def test_weights_without_a_checksum_are_accepted(tmp_path):
    (file := tmp_path / "weights").write_bytes(save(weights := {"bias": np.ones(2)}))
    np.testing.assert_equal(read_weights(file), weights)


def test_splits_round_trip_samples_in_no_split_and_detect_corruption(dataset, tmp_path):
    indices = dataset.indices | {"train": dataset.indices["train"][5:]}
    directory = RunDirectory(tmp_path)
    arrays.write_splits(directory, replace(dataset, indices=indices), np.arange(9))
    expected = indices, dataset.group_ids
    np.testing.assert_equal(read_splits(directory, dataset, dataset.samples), expected)
    assert_corruption_is_detected(
        directory.splits, lambda: read_splits(directory, dataset, dataset.samples)
    )


def test_splits_are_rejected_if_groups_or_predefined_splits_change(dataset, tmp_path):
    arrays.write_splits(directory := RunDirectory(tmp_path), dataset, np.arange(9))
    samples, groups = dataset.samples, dataset.samples.groups
    assert read_splits(directory, dataset, replace(samples, groups=np.char.add("p", groups)))
    assert not read_splits(directory, dataset, replace(samples, groups=np.roll(groups, 1)))
    assert not read_splits(directory, dataset, replace(samples, splits=np.arange(60) % 3))


def test_corrupt_test_predictions_are_detected(tmp_path):
    directory, labels = RunDirectory(tmp_path), np.arange(50) % 2
    predictions = Predictions(labels, labels, np.random.default_rng(0).random((50, 2)))
    names = [f"{index}.png" for index in range(50)]
    *events, finished = RunDirectory(RELEASED_DIRECTORY / "format-3b").read_events()
    directory.create_journal(*events)
    arrays.write_test_predictions(directory, arrays.StoredPredictions(names, predictions))
    directory.append_event(finished)
    assert_corruption_is_detected(
        directory.predictions, lambda: arrays.read_test_predictions(directory, ("a", "b"))
    )


def test_the_editable_csv_never_replaces_missing_predictions(tmp_path):
    shutil.copy(GOLDEN_DIRECTORY / "format-4" / "journal.jsonl", tmp_path)
    shutil.copy(RELEASED_DIRECTORY / "format-3b" / "test_predictions.csv", tmp_path)
    assert arrays.read_test_predictions(RunDirectory(tmp_path), tuple("0123456789")) is None


@pytest.fixture
def journal_directory(tmp_path):
    """A copy of a golden journal, with checksums."""
    events = RunDirectory(GOLDEN_DIRECTORY / "interrupted-run").read_events()
    (directory := RunDirectory(tmp_path)).create_journal(*events[:3])
    for event in events[3:]:
        directory.append_event(event)
    assert directory.read_events() == events
    return directory


def test_a_corrupt_journal_is_reported_or_read_up_to_its_last_intact_line(journal_directory):
    expected, original = journal_directory.read_events(), journal_directory.journal.read_bytes()
    for content in iterate_corruptions(original, 40):
        journal_directory.journal.write_bytes(content)
        complete_lines = content[: content.rfind(b"\n") + 1]
        if original.startswith(complete_lines) and (line_count := content.count(b"\n")) >= 2:
            assert journal_directory.read_events() == expected[:line_count]
        elif content:
            with pytest.raises(InputError, match=r"journal\.jsonl is corrupt|newer evocnn"):
                journal_directory.read_events()


@pytest.mark.parametrize("change", ["digit", "missing line", "repeated line", "missing checksum"])
def test_a_changed_journal_that_still_parses_is_reported(journal_directory, change):
    lines = io.BytesIO(journal_directory.journal.read_bytes()).readlines()
    index = next(index for index, line in enumerate(lines) if b'"advanced"' in line)
    lines[index : index + 1] = {
        "digit": [lines[index].replace(b'"samples":', b'"samples":1')],
        "missing line": [],
        "repeated line": [lines[index - 1], lines[index]],
        "missing checksum": [lines[index].partition(b',"crc32"')[0] + b"}\n"],
    }[change]
    journal_directory.journal.write_bytes(b"".join(lines))
    with pytest.raises(InputError, match=f"Line {index + 1} of .*checksum mismatch"):
        journal_directory.read_state()


def test_lines_appended_to_a_released_journal_are_verified(tmp_path):
    shutil.copy(RELEASED_DIRECTORY / "format-3b" / "journal.jsonl", tmp_path)
    (directory := RunDirectory(tmp_path)).append_event(BudgetAdded(123456.0, None))
    assert directory.read_state().budgets[-1].deadline == 123456
    assert directory.journal.read_bytes().endswith(b',"crc32":"6326886a"}\n')
    directory.journal.write_bytes(directory.journal.read_bytes().replace(b"123456.0", b"123457.0"))
    with pytest.raises(InputError, match="checksum mismatch"):
        directory.read_state()


def test_a_corrupt_or_renamed_cache_entry_is_a_miss(tmp_path, monkeypatch):
    monkeypatch.setenv("EVOCNN_CACHE", str(tmp_path))
    cache.write_entry("programs", "a", expected := bytes(range(1, 200)))
    assert cache.read_entry("programs", "a") == expected
    shutil.copy(file := tmp_path / "programs" / "a", file.with_name("b"))
    assert cache.read_entry("programs", "b") is None
    for content in iterate_corruptions(file.read_bytes()):
        file.write_bytes(content)
        assert cache.read_entry("programs", "a") is None
