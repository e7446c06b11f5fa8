"""The test error of the default search against its alternatives, over all tasks.

Every run starts from an empty cache. Each result is appended to `--results`, and one that is
already there is not measured again.
"""

import argparse
import json
import subprocess
import tempfile
import time
from collections import defaultdict
from functools import partial
from itertools import product
from pathlib import Path
from statistics import geometric_mean, mean

from experiments.measuring import build_command, load_or_measure, use_empty_cache
from experiments.search_gain.tasks import TASKS

VARIANTS = {
    "default": [],
    "baseline": ["--candidates", "1"],
    "random": ["--strategy", "random"],
    "released": [],
    "released-baseline": ["--candidates", "1"],
}

MIN_ERROR = 0.003
"""About half a sample of the smallest test splits. An error of zero has no logarithm."""


def measure_search(command: list[str], arguments: list[str]) -> dict:
    with tempfile.TemporaryDirectory() as directory, use_empty_cache():
        start_time = time.monotonic()
        search = [*command, "search", *arguments, "--out", directory, "--quiet"]
        subprocess.run(search, stdout=subprocess.DEVNULL, check=True)
        seconds = time.monotonic() - start_time
        results = json.loads(subprocess.check_output([*command, "show", directory, "--json"]))
    best, candidates = results["best"], results["candidates"]
    return {
        "error": 1 - best["test"][results["metric"]],
        "elapsed": round(seconds, 1),
        "candidates": len(candidates),
        "offspring": sum(bool(candidate["parents"]) for candidate in candidates),
        "operators": next(c["operators"] for c in candidates if c["id"] == best["id"]),
        "architecture": best["architecture"],
    }


def format_arguments(options: dict) -> list[str]:
    pairs = ((f"--{name.replace('_', '-')}", value) for name, value in options.items())
    return [flag if value is True else f"{flag}={value}" for flag, value in pairs]


def print_summary(errors: dict[str, dict[str, list[float]]], variants: list[str]) -> None:
    print("task", *variants, sep="\t")
    for name, by_variant in errors.items():
        cells = (f"{mean(e):.4f} ({min(e):.4f} to {max(e):.4f})" for e in by_variant.values())
        print(name, *cells, sep="\t")
    for title, is_held_out in (("Tuning tasks", False), ("Held-out tasks", True)):
        rows = [row for name, row in errors.items() if TASKS[name].is_held_out == is_held_out]
        for variant in variants[1:] if rows else ():
            ratio = geometric_mean(
                max(mean(row[variants[0]]), MIN_ERROR) / max(mean(row[variant]), MIN_ERROR)
                for row in rows
            )
            print(f"{title}: {variants[0]} has {ratio:.2f} of the error of {variant}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS)[:3])
    parser.add_argument("--released", metavar="EXECUTABLE", help="`evocnn` of the last release")
    parser.add_argument("--time", type=int, default=120, metavar="SECONDS")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--results", type=Path, default=Path("runs/search_gain.jsonl"))
    options = parser.parse_args()
    if not options.released and any("released" in variant for variant in options.variants):
        parser.error("The variants `released` and `released-baseline` require --released.")

    errors = defaultdict(lambda: defaultdict(list))
    # Variants are interleaved, so that drift in the machine's speed favors none of them.
    for seed, name, variant in product(range(options.seeds), options.tasks, options.variants):
        task = TASKS[name]
        command = [options.released] if "released" in variant else build_command("evocnn")
        arguments = format_arguments(task.options | {"time": options.time, "seed": seed})
        arguments += [str(task.get_path(options.data_directory)), *VARIANTS[variant]]
        key = {"task": name, "variant": variant, "time": options.time, "seed": seed}
        row = load_or_measure(options.results, key, partial(measure_search, command, arguments))
        errors[name][variant].append(row["error"])
    print_summary(errors, options.variants)


if __name__ == "__main__":
    main()
