import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from evocnn.workers.local import CPU_XLA_FLAGS

os.environ.setdefault("XLA_FLAGS", CPU_XLA_FLAGS)  # Programs are compiled here as in a worker.
# In a shell's background job SIGINT is ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

SMALL_SPACE = Path(__file__).with_name("small_space.toml")


def pytest_collection_modifyitems(items):
    for item in items:
        if "cli" in item.fixturenames:
            item.add_marker("slow")


@pytest.fixture(scope="session")
def shared_directory(tmp_path_factory):
    """A directory that all of pytest's processes share."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session", autouse=True)
def isolate_cache(shared_directory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EVOCNN_CACHE", str(shared_directory / "cache"))
        yield


class Cli:
    """The real command line, in a process of its own."""

    @staticmethod
    def build_command(*arguments):
        return [sys.executable, "-m", "evocnn", *map(str, arguments)]

    def __call__(self, *arguments, status=0, env=None, cwd=None):
        process = subprocess.run(
            self.build_command(*arguments),
            capture_output=True,
            text=True,
            env=os.environ | (env or {}),
            cwd=cwd,
            timeout=240,
        )
        assert process.returncode == status, process.stderr
        assert "Traceback" not in process.stderr
        return process

    def start(self, *arguments):
        return subprocess.Popen(
            self.build_command(*arguments),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )

    def show_json(self, run, *options):
        return json.loads(self("show", run, "--json", *options).stdout)


@pytest.fixture(scope="session")
def cli():
    return Cli()


@pytest.fixture(scope="session")
def small_space_args():
    """Options for a search with few programs to compile."""
    return ("--space", SMALL_SPACE, "--workers", 2)


@pytest.fixture(scope="session")
def search_args(small_space_args):
    return ("digits", "--candidates", 12, "--seed", 5, *small_space_args)


@pytest.fixture(scope="session")
def finished_run(cli, search_args, shared_directory):
    """An uninterrupted run, and its completed process. Copy it before changing it."""
    run, printed = shared_directory / "finished", shared_directory / "printed.json"
    with FileLock(shared_directory / "finished.lock"):
        if not printed.exists():
            printed.write_text(json.dumps(vars(cli("search", *search_args, "--out", run))))
    return run, subprocess.CompletedProcess(**json.loads(printed.read_text()))
