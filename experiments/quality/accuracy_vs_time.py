"""Test accuracy against time, for evocnn with an empty compilation cache and for its peers.

Each result is appended to `--results`. A result that is already there is not measured again.
"""

import argparse
import shlex
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from statistics import mean

from experiments.measuring import load_or_measure, measure_cold_run, run_json_command

PEERS = {"optuna": ("optuna",), "fixed": ("fixed",), "fixed-bfloat16": ("fixed", "--bfloat16")}
VARIANTS = {"default": "", "random": "--strategy random", "baseline": "--candidates 1"}
"""The default search, random search after the baselines, and the first baseline alone."""

RESOURCE_METRICS = ("seconds", "min_core_utilization", "compile_fraction", "peak_gigabytes")


def run_evocnn(data: str, seconds: int, seed: int, options: str) -> dict:
    arguments = ("--time", seconds, "--seed", seed, *shlex.split(options))
    return measure_cold_run("search", data, *arguments)


def run_peer(data: str, seconds: int, peer: str, options: str) -> dict:
    arguments = (*PEERS[peer], data, seconds, *shlex.split(options))
    return run_json_command("experiments.peers.torch_search", *arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a dataset with a predefined test split")
    parser.add_argument("--results", type=Path, default=Path("runs/accuracy_vs_time.jsonl"))
    parser.add_argument("--times", type=int, nargs="*", default=(150, 300, 600), metavar="SECONDS")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--variants", nargs="*", choices=VARIANTS, default=["default"])
    parser.add_argument("--options", default="", help="for evocnn, as in --options='--max-macs 1M'")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--peer-time", type=int, default=600, metavar="SECONDS")
    parser.add_argument("--peer-options", default="--flip", help="as in --peer-options='--shift 3'")
    options = parser.parse_args()

    runs: dict[tuple[str, int], Callable[[], dict]] = {}
    # Variants are interleaved, so that drift in the machine's speed favors none of them.
    for seconds, seed, variant in product(options.times, range(options.seeds), options.variants):
        name = f"{variant} {seconds}s {options.options}"
        search_options = f"{VARIANTS[variant]} {options.options}"
        runs[name, seed] = partial(run_evocnn, options.data, seconds, seed, search_options)
    for peer in options.peers:
        measure = partial(run_peer, options.data, options.peer_time, peer, options.peer_options)
        runs[f"{peer} {options.peer_time}s {options.peer_options}", 0] = measure

    rows_by_name = defaultdict(list)
    for (name, seed), measure in runs.items():
        key = {"data": options.data, "name": name, "seed": seed}
        rows_by_name[name].append(load_or_measure(options.results, key, measure))
    for name, rows in rows_by_name.items():
        metrics = (key for key in ("accuracy", "candidates", *RESOURCE_METRICS) if key in rows[0])
        means = ", ".join(f"{key} {mean(row[key] for row in rows):.4g}" for key in metrics)
        print(f"{name.strip()}: {means}; by seed {[row['accuracy'] for row in rows]}")


if __name__ == "__main__":
    main()
