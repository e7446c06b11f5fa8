"""Running evocnn and its peers as subprocesses, and measuring their resource usage."""

import atexit
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import psutil

import evocnn
from evocnn.data.dataset import Dataset
from evocnn.storage.events import CandidateScored
from evocnn.storage.run_directory import RunDirectory


def build_command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", *map(str, arguments)]


def run_json_command(*arguments: object) -> dict:
    """Run a module, and parse its standard output as JSON."""
    return json.loads(subprocess.check_output(build_command(*arguments)))


def time_command(arguments: list[str]) -> float:
    start_time = time.perf_counter()
    subprocess.run(arguments, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start_time


@contextmanager
def use_empty_cache() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as path, mock.patch.dict(os.environ, EVOCNN_CACHE=path):
        yield


def load_dataset(data: str) -> Dataset:
    """Read and split `data` as a search with default options does."""
    atexit.register(shutil.rmtree, directory := Path(tempfile.mkdtemp()))
    return evocnn.inspect(data, quiet=True).dataset.write_memmap(directory)


def load_or_measure(results_path: Path, key: dict, measure: Callable[[], dict]) -> dict:
    """Return the row of `results_path` that matches `key`. A missing row is measured and saved."""
    results_path.parent.mkdir(parents=True, exist_ok=True)
    with results_path.open("a+") as file:
        file.seek(0)
        for row in map(json.loads, file):
            if key.items() <= row.items():
                return row
        print(json.dumps(row := key | measure()), file=file)
    return row


def measure_cold_run(*arguments: object) -> dict:
    """Call `measure_run` with an empty cache and a temporary run directory."""
    with tempfile.TemporaryDirectory() as directory, use_empty_cache():
        return measure_run(Path(directory), *arguments)


def measure_run(run_directory: Path, *arguments: object) -> dict:
    """Run `evocnn ARGUMENTS`, and return its test metrics and resource usage."""
    start_time, start_cpu_times, peak_bytes = time.monotonic(), psutil.cpu_times(percpu=True), 0
    command_line = build_command("evocnn", *arguments, "--out", run_directory, "--quiet")
    with psutil.Popen(command_line, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                resident_bytes = sum(p.memory_info().rss for p in (process, *process.children()))
                peak_bytes = max(peak_bytes, resident_bytes)
                process.wait(0.5)
    seconds = time.monotonic() - start_time
    cpu_times = zip(start_cpu_times, psutil.cpu_times(percpu=True), strict=True)
    max_idle_seconds = max(end.idle - start.idle for start, end in cpu_times)
    results = run_json_command("evocnn", "show", run_directory, "--json")
    state = RunDirectory(run_directory).read_state()
    scored = (event for event in state.evaluations if isinstance(event, CandidateScored))
    compile_seconds = sum(e.compile_seconds for e in scored) + state.plans[0].compile_seconds
    return {
        "accuracy": results["best"]["test"]["accuracy"],
        "auc": results["best"]["test"]["auc"],
        "candidates": len(results["candidates"]),
        "seconds": round(seconds, 1),
        "min_core_utilization": round(1 - max_idle_seconds / seconds, 3),
        "compile_fraction": round(compile_seconds / seconds / state.worker_count, 3),
        "peak_gigabytes": round(peak_bytes / 1e9, 2),
        "architecture": results["best"]["architecture"],
    }
