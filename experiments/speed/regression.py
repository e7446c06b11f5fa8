"""The CPU speed of this checkout against another, in alternating runs from empty caches.

Both search the other checkout's default space, so that they train the same networks.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from experiments.measuring import build_command, use_empty_cache

NETWORK = "conv3-32 max2 conv3-64 max2 conv3-64 conv3-128 max2 conv3-128 global-average with gelu"


def measure_checkout(checkout: Path, *arguments: object) -> tuple[float, int]:
    """Return the command's duration in seconds, and the number of samples that it trained on."""
    environment = {"PYTHONPATH": str(checkout), "JAX_PLATFORMS": "cpu"}
    with tempfile.TemporaryDirectory() as run_directory, use_empty_cache():

        def run_evocnn(*arguments: object) -> bytes:
            command_line = build_command("evocnn", *arguments)
            return subprocess.check_output(command_line, cwd=checkout, env=os.environ | environment)

        start_time = time.monotonic()
        run_evocnn(*arguments, "--out", run_directory, "--quiet")
        seconds = time.monotonic() - start_time
        history = json.loads(run_evocnn("show", run_directory, "--history", "--json"))
    return seconds, history[-1]["spent_samples"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "checkout", type=Path, help="the reference, such as a worktree of a release"
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    checkouts = options.checkout.absolute(), Path(__file__).parents[2]
    data, space = options.data.absolute(), checkouts[0] / "search_spaces" / "default.toml"
    search_options = ("--candidates", 6, "--strategy", "random", "--augment", "shift")
    benchmarks = {
        "search": ("search", data, "--space", space, *search_options),
        "train": ("train", NETWORK, data, "--time", "25s", "--augment", "mirror,shift"),
    }
    for name, arguments in benchmarks.items():
        ratios = []
        for _ in range(options.rounds):
            results = [measure_checkout(checkout, *arguments) for checkout in checkouts]
            reference_speed, speed = (samples / seconds for seconds, samples in results)
            ratios.append(speed / reference_speed)
            print(name, *(f"{samples:,} samples in {s:.1f} s;" for s, samples in results))
        print(f"{name}: this checkout is {median(ratios):.2f} times as fast", flush=True)


if __name__ == "__main__":
    main()
