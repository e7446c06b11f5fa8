"""What goes wrong around a search: kills, sleep, a full disk, lost files and corrupted caches."""

import os
import resource
import shlex
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from textwrap import dedent
from unittest import mock

import numpy as np
import psutil
import pytest
from PIL import Image
from run_inspection import read_events, read_results, wait_for_event

import evocnn
from evocnn import cache
from evocnn.workers.machine import detect_machine


def test_random_kills_change_no_result(small_space_args):
    search = shlex.join(["digits", "--candidates", "3", "--space", str(small_space_args[1])])
    command = [sys.executable, "-m", "experiments.faults", "kills", "--kills", "3"]
    output = subprocess.check_output([*command, "--search", search], cwd=Path(__file__).parents[2])
    assert output.startswith(b"3 kills")


def test_a_full_disk_and_a_preemption_lose_nothing(cli, finished_run, search_args, tmp_path):
    run = tmp_path / "run"
    with cli.start("search", *search_args, "--out", run) as process:
        wait_for_event(process, run, "scored", 3)
        processes = [coordinator := psutil.Process(process.pid), *coordinator.children()]
        assert not any(member.net_connections("inet") for member in processes)
        coordinator.rlimit(
            resource.RLIMIT_FSIZE, ((run / "journal.jsonl").stat().st_size + 50,) * 2
        )
        assert process.wait() == 1
        assert f"evocnn resume {run}" in process.stderr.read()
    with cli.start("resume", run) as process:
        wait_for_event(process, run, "advanced", 2)
        for member in [coordinator := psutil.Process(process.pid), *coordinator.children()]:
            member.terminate()
        assert process.wait() == 130
    moved = run.rename(tmp_path / "moved")
    cli("resume", moved)
    assert read_results(cli, moved) == read_results(cli, finished_run[0])


def test_an_interrupt_within_a_finalizer_still_stops_the_command():
    script = """
        import signal, time
        from evocnn import cli
        from evocnn.cli import commands

        class InterruptingFinalizer:
            def __del__(self):
                signal.raise_signal(signal.SIGTERM)

        def run_app(**keywords):
            InterruptingFinalizer()
            for _ in range(100):
                time.sleep(0.1)

        commands.app = run_app
        cli.main()
    """
    process = subprocess.run([sys.executable, "-c", dedent(script)], capture_output=True)
    assert (process.returncode, process.stderr) == (130, b"")


def test_system_suspension_does_not_count_against_the_budget(cli, small_space_args, tmp_path):
    start_time = time.monotonic()
    with cli.start(
        "search", "digits", "--time", "15s", *small_space_args, "--out", tmp_path
    ) as process:
        wait_for_event(process, tmp_path, "proposed")
        processes = [coordinator := psutil.Process(process.pid), *coordinator.children()]
        for member in processes:
            member.suspend()
        time.sleep(5)
        for member in processes:
            member.resume()
        assert process.wait() == 0
    assert cli.show_json(tmp_path)["seconds"] < time.monotonic() - start_time - 4.5
    assert "failed" not in {event["event"] for event in read_events(tmp_path)}


@pytest.mark.parametrize("corruption", ["lost", "cut short", "zeroed", "line lost"])
def test_a_corrupt_run_is_explained_and_left_as_it_is(cli, finished_run, tmp_path, corruption):
    run = shutil.copytree(finished_run[0], tmp_path / "run")
    target = next(run.glob("weights/*final*"))
    if corruption == "lost":
        target.unlink()
    elif corruption == "cut short":
        os.truncate(target, 1000)
    elif corruption == "zeroed":
        target.write_bytes(target.read_bytes()[:-4096] + bytes(4096))
        assert str(target) in cli("export", run, "--out", tmp_path / "model", status=2).stderr
    else:
        lines = (target := run / "journal.jsonl").read_bytes().splitlines(keepends=True)
        target.write_bytes(b"".join(lines[:2] + lines[3:]))
    before = {file: file.read_bytes() for file in run.rglob("*.*")}
    assert str(target) in cli("resume", run, "--candidates", 1, status=2).stderr
    assert {file: file.read_bytes() for file in run.rglob("*.*")} == before


def test_workers_that_cannot_start_stop_the_search_with_their_reason(cli, tmp_path):
    env = {"XLA_FLAGS": "--xla_no_such_flag"}
    process = cli("search", "digits", "--workers", 1, "--out", tmp_path, env=env, status=1)
    assert "No worker could start" in process.stderr
    assert "xla_no_such_flag" in process.stderr


def test_a_corrupt_compilation_cache_is_repaired_and_can_be_cleared(cli, tmp_path):
    def train(name):
        command = ("search", "digits", "--candidates", 1, "--workers", 1, "--out", tmp_path / name)
        cli(*command, "--max-params", 500, "--augment", "none", env=env)
        return read_results(cli, tmp_path / name)

    env = {"EVOCNN_CACHE": str(tmp_path / "cache")}
    expected, programs = train("first"), sorted(tmp_path.glob("cache/programs/*"))
    corrupted = {file: file.read_bytes()[:-9] + b"damaged!!" for file in programs[::4]}
    for file, content in corrupted.items():
        file.write_bytes(content)
    intact = {file: file.stat().st_ino for file in programs if file not in corrupted}
    assert train("second") == expected
    assert all(file.read_bytes() != content for file, content in corrupted.items())
    assert {file: file.stat().st_ino for file in intact} == intact != {}
    assert ["programs", "0B", "1GB"] in map(
        str.split, cli("cache", "--clear", env=env).stdout.splitlines()
    )


def test_a_cache_that_cannot_be_created_stops_no_command(cli, tmp_path):
    for index in range(40):
        (directory := tmp_path / "images" / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(index).integers(100, size=(8, 8)) + 150 * (index % 2)
        Image.fromarray(pixels.astype(np.uint8)).save(file := directory / f"{index}.png")
    (temp_directory := tmp_path / "temp").mkdir()
    env = {"EVOCNN_CACHE": str(file / "cache"), "TMPDIR": str(temp_directory)}
    options = ("--time", "1s", "--workers", 1, "--augment", "none", "--out", "run")
    cli("train", "flatten", "images", *options, env=env, cwd=tmp_path)
    assert str(file) in cli("predict", "run", file, env=env, cwd=tmp_path).stdout
    assert not any(temp_directory.iterdir())


def test_a_cache_keeps_what_was_used_last_and_what_is_not_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("EVOCNN_CACHE", str(tmp_path))
    monkeypatch.setenv("EVOCNN_CACHE_DATA_LIMIT", "2.5kB")
    directory = cache.get_cache_directory("data")
    kinds = (".values", ".values.7.part", ".index", ".values", ".index.7.part")
    names = [f"{n:016}-{n:016}{kind}" for n, kind in enumerate(kinds)] + ["the user's.npz"]
    for age, name in enumerate(names):
        (directory / name).write_bytes(bytes(1000))
        os.utime(directory / name, (time.time() - 1200 * age,) * 2)
    new, being_written, _old, keep_prefix, _abandoned, users = names
    cache.evict_lru_entries("data", keep_prefix=keep_prefix[:16])
    assert {file.name for file in directory.iterdir()} == {new, being_written, keep_prefix, users}
    (
        tuning := cache.get_cache_directory("programs") / "xla_gpu_per_fusion_autotune_cache_dir"
    ).mkdir()
    (tuning / "1.textproto").touch()
    cache.clear_cache()
    assert [file.name for file in (*directory.iterdir(), *tuning.iterdir())] == [users]


def test_a_gpu_that_jax_cannot_use_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setattr("evocnn.workers.pool.MAX_START_ATTEMPTS", 1)
    with (
        mock.patch(
            "evocnn.orchestration.runner.detect_machine",
            lambda: replace(detect_machine(), gpus=("0",)),
        ),
        pytest.raises(evocnn.EvocnnError, match="JAX cannot use the GPU"),
    ):
        evocnn.search("digits", out=tmp_path)
