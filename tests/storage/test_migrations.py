"""Converting older formats on reading, and rejecting corrupt files."""

import copy
import shutil

import numpy as np
import pytest
from stored_files import GOLDEN_DIRECTORY, RELEASED_DIRECTORY, read_events, write_events

from evocnn.backends.failures import FailureCode
from evocnn.errors import InputError
from evocnn.storage.arrays import (
    StoredPredictions,
    read_test_predictions,
    read_trained_hashes,
    write_test_predictions,
)
from evocnn.storage.run_directory import RunDirectory
from evocnn.tasks.base import Predictions

ENSEMBLE_RUN = RELEASED_DIRECTORY / "format-3c"
DIGIT_CLASSES = list("0123456789")


def read_state(directory, events):
    write_events(directory, events)
    return RunDirectory(directory).read_state()


def read_ensemble_events(*, has_indices):
    """Return events up to where candidate 4's final training is complete, and 18's is running."""
    events = read_events(ENSEMBLE_RUN)[:67]
    if not has_indices:
        for event in events:
            event.pop("place", None)
    return events


def create_failure(reason="the training diverged", **fields):
    return {"event": "failed", "candidate": 18, "rung": 3, "reason": reason, **fields}


def iterate_corruptions(value):
    """Yield copies of a JSON value in which one element is removed or replaced."""
    yield from (None, "text", -1, [], {}, [[]])
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            del (incomplete := copy.copy(value))[key]
            yield incomplete
            for element in iterate_corruptions(value[key]):
                (corrupt := copy.copy(value))[key] = element
                yield corrupt


@pytest.mark.parametrize(
    ("reason", "expected_code"),
    [
        ("the training diverged", FailureCode.DIVERGED),
        ("it ran out of memory", FailureCode.OUT_OF_MEMORY),
        ("the fitness function gave no finite number", FailureCode.REJECTED),
        ("the worker exited", FailureCode.ERROR),
    ],
)
def test_failure_reason_is_converted_to_a_code(reason, expected_code, tmp_path):
    state = read_state(tmp_path, [*read_ensemble_events(has_indices=True), create_failure(reason)])
    failure = state.candidates[18].failure
    assert (failure.code, failure.reason) == (expected_code, reason)


def test_checkpoint_without_an_index_belongs_to_the_latest_finalist(tmp_path):
    expected = read_state(tmp_path, read_ensemble_events(has_indices=True)).current_round
    actual = read_state(tmp_path, read_ensemble_events(has_indices=False)).current_round
    assert [len(finalist.checkpoints) for finalist in actual.finalists] == [12, 6]
    assert actual == expected


@pytest.mark.parametrize(
    ("has_indices", "failure", "expected"),
    [
        pytest.param(False, create_failure(), [True, True], id="sequential release"),
        pytest.param(True, create_failure(), [False, True], id="format 3 with indices"),
        pytest.param(
            False,
            create_failure(code="diverged", finalist_indices=[1]),
            [False, True],
            id="sequential release, resumed in format 4",
        ),
    ],
)
def test_only_a_sequential_release_discards_the_ensemble(has_indices, failure, expected, tmp_path):
    state = read_state(tmp_path, [*read_ensemble_events(has_indices=has_indices), failure])
    assert [finalist.has_failed for finalist in state.current_round.finalists] == expected


def test_indexed_checkpoint_that_reuses_a_file_name_is_not_discarded(tmp_path):
    indexed_checkpoint = read_ensemble_events(has_indices=True)[59]
    events = [*read_ensemble_events(has_indices=False), indexed_checkpoint, create_failure()]
    finalists = read_state(tmp_path, events).current_round.finalists
    assert [finalist.has_failed for finalist in finalists] == [False, True]


def test_format_2_head_is_converted_to_blocks_and_constant_keys_are_removed(tmp_path):
    events = read_events(RELEASED_DIRECTORY / "format-2")[:5]
    events[4]["architecture"]["activation"] = "gelu"
    events[4]["architecture"]["blocks"][-1]["hidden"] = 24
    state = read_state(tmp_path, events)
    assert str(state.candidates[0].architecture).endswith("flatten dense-24 with gelu")
    assert "stage1.filters" in events[4]["proposal"]["chromosome"]
    assert "stage1.filters" not in state.candidates[0].proposed.proposal.chromosome
    assert (state.setup.space, state.started.has_space_name) == (state.options.space, False)


@pytest.mark.slow
@pytest.mark.parametrize("tag", ["started", "loaded", "proposed", "advanced", "failed"])
def test_corrupt_format_2_line_is_accepted_or_reported_with_its_line_number(tag, tmp_path):
    directory = RELEASED_DIRECTORY / "format-2"
    chosen, advanced = (read_events(directory, name)[0] for name in ("chosen", "advanced"))
    events = [*read_events(directory)[:5], chosen, advanced, create_failure(candidate=0)]
    index, error_count = [event["event"] for event in events].index(tag), 0
    read_state(tmp_path, events)
    for corrupt in iterate_corruptions(events[index]):
        try:
            read_state(tmp_path, [*events[:index], corrupt, *events[index + 1 : 2]])
        except InputError as error:
            assert str(error).startswith(f"Line {index + 1} of "), corrupt
            error_count += 1
    assert error_count


@pytest.mark.parametrize(
    "line",
    [
        b"",
        b"\xff\xfe",
        b'{"event":"advanced","weights":"a","place":null}',
        b'{"event":"failed","candidate":0,"rung":0,"reason":[]}',
        b'{"event":"proposed","proposal":{"chromosome":[]},"architecture":{"blocks":[]}}',
        b'{"event":"scored","unknown":' + b"[" * 100_000,
    ],
    ids=["empty", "not UTF-8", "null index", "list reason", "no blocks", "deep nesting"],
)
@pytest.mark.parametrize(
    "source",
    [RELEASED_DIRECTORY / "format-2", GOLDEN_DIRECTORY / "format-4"],
    ids=lambda path: path.name,
)
def test_malformed_line_is_reported_with_its_line_number(source, line, tmp_path):
    lines = (source / "journal.jsonl").read_bytes().splitlines()[:6]
    (tmp_path / "journal.jsonl").write_bytes(b"\n".join([*lines, line, b""]))
    with pytest.raises(InputError, match=r"Line 7 of .* is corrupt"):
        RunDirectory(tmp_path).read_state()


@pytest.mark.parametrize("name", ["format-2", "format-3a", "format-3c"])
def test_predictions_from_csv_give_the_stored_accuracy(name):
    directory = RunDirectory(RELEASED_DIRECTORY / name)
    state = directory.read_state()
    names, predictions = read_test_predictions(directory, DIGIT_CLASSES)
    labels, predicted_labels, probabilities = predictions
    assert len(set(names)) == len(labels) == state.info.counts["test"]
    assert (labels == predicted_labels).mean() == pytest.approx(state.best_model.test["accuracy"])
    np.testing.assert_array_equal(probabilities.argmax(axis=1), predicted_labels)


def test_names_that_were_escaped_as_formulas_are_restored(tmp_path):
    shutil.copy(ENSEMBLE_RUN / "journal.jsonl", tmp_path)
    (tmp_path / "test_predictions.csv").write_text(
        "sample,label,group,predicted,p(=sum),p(-1)\n"
        "'@a.png,'=sum,,-1,0.25,0.75\n"
        "'b.png,-1,'+x,'=sum,0.5,0.5\n"
        '"\'-c,d.png",-1,,-1,0.0,1.0\n'
    )
    names, predictions = read_test_predictions(RunDirectory(tmp_path), ["=sum", "-1"])
    assert names == ["@a.png", "'b.png", "-c,d.png"]
    expected = [[0, 1, 1], [1, 0, 1], [[0.25, 0.75], [0.5, 0.5], [0, 1]]]
    assert [array.tolist() for array in predictions] == expected


@pytest.mark.parametrize(
    "rows",
    [b"", b"1,z,,a,1,0\n", b"1,a,,a,1\n", b"1,a,,a,1,x\n", b"1,a,,a,1,0\n2,a\n", b"\xff\n"],
    ids=["no rows", "unknown class", "missing column", "not a number", "ragged", "not UTF-8"],
)
def test_edited_predictions_csv_is_rejected(rows, tmp_path):
    shutil.copy(ENSEMBLE_RUN / "journal.jsonl", tmp_path)
    header = b"sample,label,group,predicted,p(a),p(b)\n"
    (tmp_path / "test_predictions.csv").write_bytes(header + rows)
    with pytest.raises(InputError, match=r"test_predictions\.csv was changed"):
        read_test_predictions(RunDirectory(tmp_path), ["a", "b"])


def test_predictions_npz_has_pinned_keys_and_takes_precedence_over_the_csv(tmp_path):
    directory, (*events, finished) = (
        RunDirectory(tmp_path),
        RunDirectory(ENSEMBLE_RUN).read_events(),
    )
    directory.create_journal(*events)
    assert read_test_predictions(directory, DIGIT_CLASSES) is None
    shutil.copy(ENSEMBLE_RUN / "test_predictions.csv", tmp_path)
    predictions = Predictions(np.array([3]), np.array([4]), np.eye(10)[[4]])
    write_test_predictions(directory, StoredPredictions(["=a.png"], predictions))
    assert read_test_predictions(directory, DIGIT_CLASSES) is None  # The model is not recorded yet.
    directory.append_event(finished)
    stored = read_test_predictions(directory, DIGIT_CLASSES)
    np.testing.assert_equal(stored, (["=a.png"], predictions))
    with np.load(tmp_path / "test_predictions.npz") as arrays:
        assert set(arrays) == {
            "samples",
            "labels",
            "predicted_labels",
            "probabilities",
            "model_count",
        }


def test_trained_hashes_are_recomputed_only_before_format_3():
    def read_hashes(name, compute_hashes):
        directory = RunDirectory(RELEASED_DIRECTORY / name)
        return read_trained_hashes(directory, directory.read_state(), compute_hashes)

    def raise_input_error():
        raise InputError("The data is missing.")

    assert read_hashes("format-2", lambda: np.arange(2)).tolist() == [0, 1]
    assert len(read_hashes("format-3c", raise_input_error)) >= 1229
    with pytest.raises(InputError, match="does not list the samples"):
        read_hashes("format-2", raise_input_error)


@pytest.mark.parametrize("event_name", ["promoted", "chosen"])
def test_unknown_candidate_id_is_reported_with_its_line_number(event_name, tmp_path):
    events = read_events(ENSEMBLE_RUN)
    index = next(i for i, event in enumerate(events) if event["event"] == event_name)
    events[index] |= {"candidates": [9999], "candidate": 9999}
    with pytest.raises(InputError, match=f"Line {index + 1} of .* is corrupt"):
        read_state(tmp_path, events)


def test_kernel_size_of_the_wrong_length_is_reported_with_its_line_number(tmp_path):
    events = read_events(ENSEMBLE_RUN)
    events[4]["architecture"]["blocks"][0]["kernel"] = [3, 3, 3]
    with pytest.raises(InputError, match=r"Line 5 of .* is corrupt"):
        read_state(tmp_path, events)
