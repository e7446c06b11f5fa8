"""A cache of each source's split assignments, so that adding files moves no existing sample.

No stateless rule can both keep the splits stratified and never move a sample.
"""

import os
import zlib
from pathlib import Path

import numpy as np

from evocnn.cache import read_entry, write_entry
from evocnn.data.options import DataOptions
from evocnn.data.samples import Samples, compute_hash
from evocnn.data.splitting.assignment import UNASSIGNED

_ENTRY_DTYPE = np.dtype([("key", "<u8"), ("split", "i1")])


class SplitCache:
    def __init__(
        self, source: Path, samples: Samples, options: DataOptions, seed: int, missing: list[int]
    ) -> None:
        grouping = samples.groups is not None, options.group_column, options.group_pattern
        key = repr((source.resolve(), seed, options.split, missing, grouping))
        self.stem = f"{compute_hash(os.fsencode(key)):016x}"
        # A relabeled sample counts as new. Otherwise the class proportions would drift.
        classes, y = np.unique(samples.labels, return_inverse=True)
        class_hashes = np.array([zlib.crc32(str(name).encode()) for name in classes], np.uint64)
        self.keys = samples.file_hashes ^ class_hashes[y]

    def load_assignments(self) -> np.ndarray | None:
        if not (content := read_entry("splits", f"{self.stem}.splits")):
            return None
        entries = np.frombuffer(content, _ENTRY_DTYPE)
        nearest = entries[np.searchsorted(entries["key"], self.keys) % len(entries)]
        return np.where(nearest["key"] == self.keys, nearest["split"], UNASSIGNED)

    def save_assignments(self, splits: np.ndarray) -> None:
        entries, order = np.empty(len(splits), _ENTRY_DTYPE), np.argsort(self.keys)
        entries["key"], entries["split"] = self.keys[order], splits[order]
        write_entry("splits", f"{self.stem}.splits", entries.tobytes())
