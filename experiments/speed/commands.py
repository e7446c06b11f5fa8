"""The time of every command and of its Python call, on synthetic data not used for tuning."""

import argparse
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
from PIL import Image

from experiments.measuring import build_command, time_command, use_empty_cache

BUDGET_SECONDS = 20

PYTHON_CALLS = {
    "inspect {data}": "inspect({data!r})",
    "search {data} --time {time} --out run": "search({data!r}, time={time}, out='run')",
    "show run": "open('run').best",
    "export run --out model --format onnx": "open('run').export('model', format='onnx')",
    "predict model {inputs}": "load('model').classify({inputs!r})",
    "report run": "open('run').report()",
    "resume run --time {time}": "resume('run', time={time})",
    "train run {data} --time {time}": "train('run', {data!r}, time={time})",
}


def write_photos(directory: Path) -> tuple[Path, Path]:
    """Write 300 JPEG files of 1600x1200 pixels. The class is the brightest color channel."""
    rng = np.random.default_rng(0)
    for index in range(300):
        pixels = rng.integers(0, 200, (30, 40, 3), np.uint8)
        pixels[..., index % 3] += 20
        class_directory = directory / "photos" / "rgb"[index % 3]
        class_directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).resize((1600, 1200)).save(class_directory / f"{index}.jpg")
    return directory / "photos", class_directory


def write_signals(directory: Path) -> tuple[Path, Path]:
    """Write 500,000 noisy sine waves of 128 steps and 3 channels, at 50 frequencies."""
    rng = np.random.default_rng(0)
    y, x = rng.integers(50, size=500_000), rng.standard_normal((500_000, 128, 3), np.float32)
    x += np.sin(np.outer(np.arange(1, 51) / 20, np.arange(128)), dtype=np.float32)[y, :, None]
    np.savez(directory / "signals.npz", x=x, y=y)
    np.save(directory / "inputs.npy", x[:100_000])
    return directory / "signals.npz", directory / "inputs.npy"


def time_sequence(commands: list[list[str]]) -> list[float]:
    with tempfile.TemporaryDirectory() as directory, chdir(directory), use_empty_cache():
        return list(map(time_command, commands))


def main() -> None:
    writers = {"photos": write_photos, "signals": write_signals}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=writers)
    with tempfile.TemporaryDirectory() as directory:
        data, inputs = map(str, writers[parser.parse_args().data](Path(directory)))
        values = {"data": data, "inputs": inputs, "time": BUDGET_SECONDS}
        commands = [[token.format(**values) for token in line.split()] for line in PYTHON_CALLS]
        scripts = [f"import evocnn; evocnn.{c.format(**values)}" for c in PYTHON_CALLS.values()]
        cli_times = time_sequence([build_command("evocnn", *arguments) for arguments in commands])
        python_times = time_sequence([[sys.executable, "-c", script] for script in scripts])
    print(f"{'':8}{'command':>9}{'Python':>9}")
    for (name, *_), *times in zip(commands, cli_times, python_times, strict=True):
        print(f"{name:8}", *(f"{seconds:8.1f}s" for seconds in times), sep="")


if __name__ == "__main__":
    main()
