"""A real Dask scheduler and workers on 127.0.0.1, and the training processes below them."""

import json
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from experiments.measuring import build_command

PRIVATE = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


def wait_until(condition: Callable[[], object], seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds} s in vain.")
        time.sleep(0.005)


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def find_worker_processes(parents: Iterable[psutil.Process]) -> list[psutil.Process]:
    found = []
    for parent in filter(is_alive, parents):
        for child in parent.children():
            with suppress(psutil.Error):
                found += [child] * ("evocnn.workers.process" in " ".join(child.cmdline()))
    return found


class DaskCluster:
    def __init__(self, workers: int, protocol: str = "tcp") -> None:
        self._temporary, self._protocol = tempfile.TemporaryDirectory(), protocol
        self.directory, self.workers = Path(self._temporary.name), list[psutil.Popen]()
        self.file = self.directory / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", 0)
        wait_until(lambda: self.file.exists() and self.file.read_text().rstrip().endswith("}"))
        self.address = json.loads(self.file.read_text())["address"]
        for _ in range(workers):
            self.add_worker()

    def _start(self, *arguments: object) -> psutil.Popen:
        shared = (*PRIVATE, "--protocol", self._protocol, "--scheduler-file", self.file)
        return psutil.Popen(build_command("dask", *arguments, *shared), stderr=subprocess.DEVNULL)

    def add_worker(self, threads: int = 1) -> None:
        options = ("--nthreads", threads, "--no-nanny", "--local-directory", self.directory)
        self.workers.append(self._start("worker", *options))

    def close(self) -> None:
        for process in (*self.workers, self.scheduler):
            with suppress(psutil.NoSuchProcess), process:
                process.kill()
        self._temporary.cleanup()
