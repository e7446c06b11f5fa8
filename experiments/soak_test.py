"""Memory, memory mappings and run directory size over a very long search. Linux only."""

import argparse
import shlex
import subprocess
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil

from experiments.measuring import build_command, use_empty_cache

COLUMNS = ("coordinator, MB", "largest worker, MB", "max mappings", "run directory, MB")


def measure_usage(coordinator: psutil.Process, run_directory: Path) -> tuple[float, ...]:
    workers = coordinator.children()
    return (
        coordinator.memory_info().rss / 1e6,
        max(worker.memory_info().rss for worker in workers) / 1e6,
        max(Path(f"/proc/{worker.pid}/maps").read_bytes().count(b"\n") for worker in workers),
        sum(file.stat().st_size for file in run_directory.rglob("*")) / 1e6,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--search", default="digits", help="the arguments of `evocnn search`")
    parser.add_argument("--candidates", type=int, default=2000)
    options, usage_by_decile = parser.parse_args(), defaultdict(list)
    decile_size, start_time = options.candidates // 10, time.monotonic()
    with tempfile.TemporaryDirectory() as directory, use_empty_cache():
        arguments = (*shlex.split(options.search), "--candidates", options.candidates)
        command_line = build_command("evocnn", "search", *arguments, "--out", directory, "-q")
        with psutil.Popen(command_line, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                time.sleep(2)
                with suppress(OSError, ValueError, psutil.Error):
                    journal = Path(directory, "journal.jsonl").read_bytes()
                    decile = min(journal.count(b'"event":"proposed"') // decile_size, 9)
                    usage_by_decile[decile].append(measure_usage(process, Path(directory)))
    print(f"Exit status {process.returncode} after {time.monotonic() - start_time:.0f} s. Peaks:")
    print(f"{'up to candidate':>20}", *(f"{name:>20}" for name in COLUMNS))
    for decile, rows in usage_by_decile.items():
        peaks = (f"{max(column):20,.0f}" for column in zip(*rows, strict=True))
        print(f"{(decile + 1) * decile_size:20}", *peaks)


if __name__ == "__main__":
    main()
