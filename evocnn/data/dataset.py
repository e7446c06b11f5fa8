"""The splits of a dataset as memory-mapped arrays, which training reads."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from evocnn.data.info import SPLITS, DatasetInfo, Split


@dataclass(frozen=True)
class Dataset:
    info: DatasetInfo
    x: dict[Split, np.ndarray]
    """Unnormalized values, shaped (samples, height, width, channels)."""
    y: dict[Split, np.ndarray]
    """Indices into `info.classes`."""
    directory: Path

    @staticmethod
    def get_array_path(directory: Path, name: str, split: Split) -> Path:
        return directory / f"{name}_{split}.npy"

    @classmethod
    def open_memmap(cls, directory: Path, info: DatasetInfo) -> "Dataset":
        """Map the arrays read-only, so that all processes share one copy in the page cache."""
        x, y = (
            {s: np.asarray(np.load(cls.get_array_path(directory, name, s), "r")) for s in SPLITS}
            for name in "xy"
        )
        return cls(info, x, y, directory)
