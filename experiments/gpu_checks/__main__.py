"""Check and benchmark evocnn on a GPU, in under 8 minutes and without network access.

Each check runs in its own process with a timeout, and prints its results at once. A failed check
does not stop the others. The PyTorch and Optuna peers are skipped where they are not installed.
A check that exceeds the remaining total time counts as failed: repeat it with --only.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

from experiments.gpu_checks.checks import CHECKS, Settings
from experiments.measuring import build_command, use_empty_cache

TOTAL_TIMEOUT_SECONDS = 470


def run_check_process(name: str, deadline: float) -> bool:
    timeout_seconds = min(CHECKS[name].timeout_seconds, deadline - time.monotonic())
    arguments = build_command("experiments.gpu_checks", *sys.argv[1:], "--in-process", name)
    environment = {"PYTHONUNBUFFERED": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    print(f"\n== {name}: {CHECKS[name].run.__doc__}", flush=True)
    start_time = time.monotonic()
    with subprocess.Popen(arguments, env=os.environ | environment, process_group=0) as process:
        try:
            outcome = "FAILED" if process.wait(timeout_seconds) else "done"
        except subprocess.TimeoutExpired:
            outcome = "TIMED OUT"
        finally:
            with suppress(ProcessLookupError):  # Peers must not keep the GPU.
                os.killpg(process.pid, signal.SIGKILL)
    print(f"== {name}: {outcome} after {time.monotonic() - start_time:.0f} s", flush=True)
    return outcome == "done"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="an .npz file of CIFAR-10 or Fashion-MNIST, with a test split")
    parser.add_argument("--only", nargs="+", choices=CHECKS, default=list(CHECKS))
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on all budgets")
    parser.add_argument("--peer-options", default="--flip", help="the Optuna peer's options")
    parser.add_argument("--in-process", choices=CHECKS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.in_process:
        settings = Settings(options.data, options.scale, options.peer_options)
        CHECKS[options.in_process].run(settings)
        return
    failed, deadline = [], time.monotonic() + TOTAL_TIMEOUT_SECONDS
    for name in options.only:
        with use_empty_cache():
            failed += [name] * (not run_check_process(name, deadline))
    sys.exit(f"Failed checks: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
