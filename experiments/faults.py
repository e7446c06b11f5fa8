"""Seeded fault injection. After every fault, a search must give the result of a fault-free run.

`kills` terminates the command at random times. `workers` kills one worker, locally and on Dask.
"""

import argparse
import random
import shlex
import signal
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import psutil

from experiments.cluster import DaskCluster, find_worker_processes, is_alive, wait_until
from experiments.measuring import build_command, run_json_command

PHASE_WEIGHTS = {"startup": 1, "search": 4, "final training": 3, "export": 2}
MAX_KILLS_PER_RUN = 10


def start_process(arguments: list[str]) -> psutil.Popen:
    return psutil.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def run_to_completion(arguments: list[str], inject_fault: Callable = lambda process: None) -> float:
    """Return the command's duration in seconds."""
    start_time = time.monotonic()
    with start_process(arguments) as process:
        inject_fault(process)
        if (stderr := process.stderr.read()) and process.wait():
            raise SystemExit(f"{shlex.join(arguments)} failed: {stderr}")
    return time.monotonic() - start_time


class Trial:
    """The idempotent commands for one search and its export."""

    def __init__(self, directory: Path, options: list[str]) -> None:
        self.run, self.model = directory / "run", directory / "model"
        self.journal = self.run / "journal.jsonl"
        self.search = build_command(
            "evocnn", "search", *options, "--out", self.run, "--resume", "-q"
        )
        self.export = build_command("evocnn", "export", self.run, "--out", self.model)

    def read_journal(self) -> list[bytes]:
        return self.journal.read_bytes().split(b"\n")[:-1] if self.journal.exists() else []

    def collect_result(self) -> tuple[dict, dict[str, bytes]]:
        run_to_completion(self.export)
        results = run_json_command("evocnn", "show", self.run, "--json") | {"seconds": None}
        # model.py and model.json contain the command line, which differs between trials.
        files = [f for f in self.model.iterdir() if f.name not in ("model.py", "model.json")]
        files.append(self.run / "test_predictions.csv")
        return results, {file.name: file.read_bytes() for file in files}

    def check_result(self, expected: object, fault: str) -> None:
        if self.collect_result() != expected:
            raise SystemExit(f"The result differs from that of a fault-free run after {fault}.")

    def kill(self, arguments: list[str], line_count: int, delay: float, rng: random.Random) -> bool:
        """Kill `delay` seconds after journal line `line_count`. Return False if it had exited."""
        with start_process(arguments) as process:
            wait_until(lambda: len(self.read_journal()) >= line_count or process.poll() is not None)
            time.sleep(delay)
            if process.poll() is not None:
                return False
            workers, lines = find_worker_processes([process]), self.read_journal()
            process.send_signal(rng.choice((signal.SIGKILL, signal.SIGKILL, signal.SIGTERM)))
            if "Traceback" in (stderr := process.stderr.read()):
                raise SystemExit(stderr)
        wait_until(lambda: not any(map(is_alive, workers)), 10)
        if self.read_journal()[: len(lines)] != lines:
            raise SystemExit(f"A kill changed the existing lines of {self.journal}.")
        if lines and arguments is self.search and rng.random() < 0.3:
            with self.journal.open("ab") as journal:  # Simulate a partial write.
                journal.write(lines[-1][: rng.randrange(len(lines[-1]))])
        return process.returncode != 0


def kill_commands(directory: Path, options: list[str], count: int, rng: random.Random) -> None:
    control = Trial(directory / "control", options)
    run_to_completion(control.search)
    export_seconds = run_to_completion(control.export)
    expected, lines = control.collect_result(), control.read_journal()
    final_start = next(index for index, line in enumerate(lines) if b'"event":"chosen"' in line)
    line_ranges = {"search": (3, final_start), "final training": (final_start + 1, len(lines) - 1)}
    kills, run_count = Counter[str](), 0
    while (batch_size := min(count - kills.total(), MAX_KILLS_PER_RUN)) > 0:
        trial, run_count = Trial(directory / str(run_count), options), run_count + 1
        planned = Counter(rng.choices([*PHASE_WEIGHTS], [*PHASE_WEIGHTS.values()], k=batch_size))
        for _ in range(planned["startup"]):
            kills["startup"] += trial.kill(trial.search, 0, rng.uniform(0.1, 2), rng)
        for phase, line_range in line_ranges.items():
            for line in sorted(rng.randint(*line_range) for _ in range(planned[phase])):
                line = max(line, len(trial.read_journal()) + 2)  # After this process's startup.
                kills[phase] += trial.kill(trial.search, line, rng.uniform(0, 0.05), rng)
        run_to_completion(trial.search)
        for _ in range(planned["export"]):
            kills["export"] += trial.kill(trial.export, 0, rng.uniform(0.1, export_seconds), rng)
        trial.check_result(expected, f"the kills of run {run_count}")
    print(f"{kills.total()} kills in {run_count} runs changed no result: {dict(kills)}")


def kill_workers(directory: Path, options: list[str], round_count: int, rng: random.Random) -> None:
    control = Trial(directory / "control", options)
    run_to_completion(control.search)  # This also fills the compilation cache for later trials.
    expected, line_count = control.collect_result(), len(control.read_journal())

    def run_with_kill(name: str, extra_options: list[str], find_targets: Callable) -> None:
        def kill_target(process: psutil.Process) -> None:
            wait_until(lambda: len(trial.read_journal()) >= line, 600)
            rng.choice(find_targets(process)).kill()

        trial = Trial(directory / name, [*options, *extra_options])
        line = rng.randrange(5, line_count - 12)
        run_to_completion(trial.search, kill_target)
        trial.check_result(expected, f"killing {name}")
        print(f"Killing {name} at line {line} of {line_count} changed no result", flush=True)

    def time_search(name: str, extra_options: list[str]) -> float:
        trial = Trial(directory / name, [*options, *extra_options])
        seconds = run_to_completion(trial.search)
        trial.check_result(expected, name)
        return seconds

    run_with_kill("a local worker", [], lambda process: find_worker_processes([process]))
    for index in range(round_count):
        local = time_search(f"local {index}", [])
        with closing(DaskCluster(2)) as cluster:
            time.sleep(3)  # Wait until the cluster's processes are idle.
            dask = time_search(f"Dask {index}", ["--scheduler", cluster.address])
        print(f"Local {local:.1f} s, Dask {dask:.1f} s: {dask / local:.3f}", flush=True)
    with closing(DaskCluster(2)) as cluster:
        on_dask = ["--scheduler", cluster.address]
        run_with_kill("a worker on Dask", on_dask, lambda _: find_worker_processes(cluster.workers))
        run_with_kill("a Dask worker", on_dask, lambda _: cluster.workers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faults", choices=("kills", "workers"))
    parser.add_argument("--search", default="digits --candidates 12", help="the search's arguments")
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=2, help="repetitions of the Dask timing")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    arguments, rng = [*shlex.split(options.search), "--workers", "2"], random.Random(options.seed)
    with tempfile.TemporaryDirectory() as directory:
        if options.faults == "kills":
            kill_commands(Path(directory), arguments, options.kills, rng)
        else:
            kill_workers(Path(directory), arguments, options.rounds, rng)


if __name__ == "__main__":
    main()
