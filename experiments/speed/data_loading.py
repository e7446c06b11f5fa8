"""Reading many small PNG files: `evocnn inspect` with a cold and a warm cache, against Pillow.

All times include Python's startup, and the files are in the page cache for every measurement.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from evocnn.data.sources.reader import read_samples
from experiments.measuring import build_command, use_empty_cache

PILLOW_LOOP = """
import sys, pathlib, numpy, PIL.Image
numpy.stack([numpy.asarray(PIL.Image.open(f)) for f in pathlib.Path(sys.argv[1]).glob("*/*.png")])
"""


def write_images(data: Path, directory: Path, indices: range) -> None:
    """The first pixels of each image encode its index, so that there are no duplicates."""
    samples = read_samples(data)
    images = samples.parts[0]
    for index in indices:
        image, label = images[index % len(images)].copy(), str(samples.labels[index % len(images)])
        image.flat[:4] = np.frombuffer(index.to_bytes(4), np.uint8)
        (directory / label).mkdir(exist_ok=True)
        Image.fromarray(image).save(directory / label / f"{index}.png", compress_level=1)


def measure_command(arguments: list[str]) -> tuple[float, float]:
    """Return the command's duration in seconds and its peak memory in megabytes."""
    start_time, peak_bytes = time.perf_counter(), 0
    with psutil.Popen(arguments, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                usages = [member.memory_info() for member in (process, *process.children())]
                # Memory-mapped files are excluded, since the kernel can evict them.
                peak_bytes = max(peak_bytes, sum(u.rss - getattr(u, "shared", 0) for u in usages))
            time.sleep(0.1)
    assert process.returncode == 0
    return time.perf_counter() - start_time, peak_bytes / 1e6


def measure_round(directory: str) -> list[tuple[float, float]]:
    pillow = [sys.executable, "-c", PILLOW_LOOP, directory]
    inspect = build_command("evocnn", "inspect", directory, "--quiet")
    with use_empty_cache():
        return list(map(measure_command, (pillow, inspect, inspect)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a dataset of 8-bit images to write as PNG files")
    parser.add_argument("--counts", type=int, nargs="+", default=(50_000, 500_000))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        for previous_count, count in zip((0, *options.counts), options.counts, strict=False):
            write_images(options.data, Path(directory), range(previous_count, count))
            os.sync()
            rounds = [measure_round(directory) for _ in range(5 if count <= 100_000 else 1)]
            names = ("Pillow", "evocnn, cold cache", "evocnn, warm cache")
            for name, (seconds, megabytes) in zip(names, np.median(rounds, axis=0), strict=True):
                print(f"{count:,} files, {name}: {seconds:.2f} s, {megabytes:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
