"""A worker process imports its libraries before a thread reads requests, and is never orphaned."""

import os
import subprocess
import sys
from textwrap import dedent

import psutil
import pytest

from experiments.cluster import is_alive, wait_until

pytestmark = pytest.mark.slow

COORDINATOR = """
    import time
    from evocnn.workers.local import WorkerProcess
    from evocnn.workers.messages import DeviceSlot

    worker = WorkerProcess(DeviceSlot((0,)))
    time.sleep(120)
"""

HANGING_NUMPY = """
    import os, pathlib, threading, time

    names = [thread.name for thread in threading.enumerate()]
    is_stdin_null = os.path.samestat(os.fstat(0), os.stat(os.devnull))
    pathlib.Path("imported").write_text(f"{is_stdin_null} {names}")
    time.sleep(120)
"""


def test_a_worker_imports_numpy_first_and_exits_if_its_coordinator_is_killed(tmp_path):
    (tmp_path / "numpy.py").write_text(dedent(HANGING_NUMPY))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    command, report = [sys.executable, "-c", dedent(COORDINATOR)], tmp_path / "imported"
    with subprocess.Popen(command, cwd=tmp_path, env=environment) as coordinator:
        try:
            wait_until(lambda: report.exists() and report.read_text(), 60)
            (worker,) = psutil.Process(coordinator.pid).children()
        finally:
            coordinator.kill()
    wait_until(lambda: not is_alive(worker), 30)
    assert report.read_text().startswith("True")
    assert "_send_heartbeats" in report.read_text()
    assert "_read_requests" not in report.read_text()
