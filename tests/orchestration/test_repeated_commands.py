"""Resuming on simulated devices after the budget, the data or a checkpoint has changed."""

import shutil

import numpy as np
import pytest
from run_inspection import read_events
from test_rounds import get_results, interrupt_before, resume_run, run_search

from evocnn import InputError

pytestmark = pytest.mark.slow

X, Y = np.random.default_rng(0).normal(size=(60, 8, 8)), np.arange(60) % 2


def zero_file_end(file):
    file.write_bytes(file.read_bytes()[:-64] + bytes(64))


def test_a_larger_budget_is_a_new_total_and_a_smaller_one_is_rejected(tmp_path):
    def repeat_search(candidates=None, time=None):
        return run_search(tmp_path, resume=True, candidates=candidates, time=time)

    repeat_search(2)
    assert len(repeat_search(4).candidates) == 4
    total_seconds = round(repeat_search(4).results.seconds) + 10
    assert repeat_search(time=total_seconds).results.seconds == pytest.approx(total_seconds, abs=3)
    expected = read_events(tmp_path)
    for budget in [(2, None), (4, None), (None, total_seconds), (None, None)]:
        assert repeat_search(*budget).state == "finished"
    with pytest.raises(InputError, match="specify candidates= above"):
        repeat_search(3)
    with pytest.raises(InputError, match="specify time= above"):
        repeat_search(time=total_seconds - 1)
    assert read_events(tmp_path) == expected


def test_a_finished_run_rejects_data_that_changed_in_place(tmp_path):
    data, path, groups = tmp_path / "data.npz", tmp_path / "run", np.arange(60) // 2
    np.savez(data, x=X, y=Y, groups=groups)
    run_search(path, data=data, candidates=1)
    assert run_search(path, data=data, candidates=1, resume=True).state == "finished"
    for change in [{"x": X + 1}, {"y": 1 - Y}, {"groups": groups // 2}]:
        np.savez(data, **{"x": X, "y": Y, "groups": groups} | change)
        with pytest.raises(InputError, match="data differs"):
            run_search(path, data=data, candidates=1, resume=True)
        with pytest.raises(InputError, match="data differs"):
            resume_run(path)
    moved = data.rename(tmp_path / "moved.npz")
    assert resume_run(path).state == "finished"
    with pytest.raises(InputError, match="data differs"):
        resume_run(path, data=moved)


def test_a_run_that_was_killed_as_it_started_stores_the_arrays_of_its_restart(tmp_path):
    with interrupt_before("loaded", 0), pytest.raises(KeyboardInterrupt):
        run_search(tmp_path, data=(X + 1, Y), candidates=1)
    run_search(tmp_path, data=(X, Y), candidates=1, resume=True)
    assert len(resume_run(tmp_path, candidates=1).candidates) == 2


def test_a_corrupt_final_checkpoint_is_recomputed(tmp_path):
    expected = run_search(tmp_path / "reference", candidates=3, ensemble=2)
    with interrupt_before("advanced", 7), pytest.raises(KeyboardInterrupt):
        run_search(path := tmp_path / "run", candidates=3, ensemble=2)
    zero_file_end(min(path.glob("weights/*final*")))
    assert get_results(resume_run(path)) == get_results(expected)
    progress = [
        [e.get("progress") for e in read_events(p) if "place" in e] for p in (path, expected.path)
    ]
    assert progress[0] == progress[1]


def test_a_restarted_final_training_gets_its_time_back(tmp_path):
    with interrupt_before("finished", 0), pytest.raises(KeyboardInterrupt):
        run_search(path := tmp_path / "run", candidates=1, time=60)
    intact_path = shutil.copytree(path, tmp_path / "intact")
    zero_file_end(min(path.glob("weights/*final*")))
    runs = resume_run(path), resume_run(intact_path)
    actual, expected = (read_events(run.path)[-1]["result"]["samples"] for run in runs)
    assert actual == pytest.approx(expected, rel=0.1)


def test_corrupt_search_checkpoints_are_discarded(tmp_path):
    with interrupt_before("scored", 3), pytest.raises(KeyboardInterrupt):
        run_search(tmp_path, candidates=4)
    missing, *corrupt = tmp_path.glob("weights/*")
    missing.unlink()
    for file in corrupt:
        zero_file_end(file)
    assert resume_run(tmp_path).state == "finished"
    events = read_events(tmp_path)
    assert sum(len(e["candidates"]) for e in events if e["event"] == "dropped") == 3
