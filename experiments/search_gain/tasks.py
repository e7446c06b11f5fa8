"""The benchmark's tasks. docs/benchmarks.md describes the files that they expect."""

from pathlib import Path
from typing import Any, NamedTuple


class BenchmarkTask(NamedTuple):
    data: str
    """Relative to the data directory."""
    options: dict[str, Any]
    """Keyword options of `evocnn.search`."""
    is_held_out: bool = False
    """No default, constant or coefficient may be chosen by its results."""

    def get_path(self, data_directory: Path) -> Path:
        return data_directory / self.data


SPEAKER_SPLITS = {"resplit": True, "group_pattern": "_([a-z]+)_"}

TASKS = {
    "flowers": BenchmarkTask("images/flowers", {}),
    "signs-500k-macs": BenchmarkTask("images/traffic_sign_frames.npz", {"max_macs": 500_000}),
    "cifar": BenchmarkTask("images/cifar10_10k.npz", {}),
    "cifar-1m-macs": BenchmarkTask("images/cifar10_10k.npz", {"max_macs": 1_000_000}),
    "fashion": BenchmarkTask("images/fashion-mnist", {}),
    "fashion-8k-params": BenchmarkTask("images/fashion-mnist", {"max_params": 8000}),
    "breast": BenchmarkTask("images/breastmnist.npz", {}),
    "spoken-digits": BenchmarkTask("signals/spoken_digits", SPEAKER_SPLITS),
    "ecg200": BenchmarkTask("signals/ECG200.npz", {}),
    "gunpoint": BenchmarkTask("signals/GunPoint.npz", {}),
    "mnist-200k-macs": BenchmarkTask("images/mnist.npz", {"max_macs": 200_000}, is_held_out=True),
    "pneumonia": BenchmarkTask("images/pneumoniamnist.npz", {}, is_held_out=True),
    "arrowhead": BenchmarkTask("signals/ArrowHead_TRAIN.ts", {}, is_held_out=True),
}
