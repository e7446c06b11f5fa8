"""Interrupting and resuming a real search."""

import shutil
import signal

import numpy as np
import pytest
from run_inspection import read_events, wait_for_event


@pytest.fixture
def copied_run(finished_run, tmp_path):
    return shutil.copytree(finished_run[0], tmp_path / "copied run")


def test_ctrl_c_prints_the_resume_command_and_a_running_run_is_protected(
    cli, small_space_args, tmp_path
):
    run = tmp_path / "my run"
    with cli.start("search", "digits", "--time", "10m", *small_space_args, "--out", run) as process:
        try:
            wait_for_event(process, run, "scored")
            assert cli.show_json(run)["state"] == "running"
            assert "Another process" in cli("resume", run, status=2).stderr
            assert "no fully trained model" in cli("export", run, status=2).stderr
        finally:
            process.send_signal(signal.SIGINT)
        output = process.stderr.read()
    assert process.returncode == 130
    assert output.endswith(f"Continue with: evocnn resume '{run}'\n")
    assert cli.show_json(run)["state"] == "interrupted"


def test_a_finished_run_is_left_as_it_is(cli, copied_run, search_args):
    before = read_events(copied_run)
    cli("resume", copied_run)
    cli("search", *search_args, "--out", copied_run, "--resume")
    process = cli("search", *search_args, "--seed", 6, "--out", copied_run, "--resume", status=2)
    assert "a different --seed" in process.stderr
    np.savez(
        other := copied_run.parent / "other.npz",
        x=np.arange(2560).reshape(40, 8, 8),
        y=np.arange(40) % 2,
    )
    process = cli("search", other, *search_args[1:], "--out", copied_run, "--resume", status=2)
    assert "The data differs" in process.stderr
    assert read_events(copied_run) == before


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [(b'"format":4', b'"format":99', "newer evocnn"), (b'"planned"', b"????", "Line 4 of")],
)
def test_a_journal_that_cannot_be_read_is_explained_and_kept(cli, copied_run, old, new, message):
    journal = copied_run / "journal.jsonl"
    journal.write_bytes(corrupted := journal.read_bytes().replace(old, new))
    assert message in cli("resume", copied_run, "--time", "5s", status=2).stderr
    assert journal.read_bytes() == corrupted
