"""Computing a dataset's metadata: its input statistics and its fingerprint."""

import hashlib
from collections.abc import Mapping
from math import prod

import numpy as np

from evocnn.data.info import SPLITS, DatasetInfo, Split
from evocnn.data.labels import encode_labels
from evocnn.data.ranges.measurement import measure_value_range
from evocnn.data.samples import Samples, iterate_chunks

STATISTICS_VALUE_COUNT, MIN_STATISTICS_SAMPLES = 4_000_000, 200
"""The mean and standard deviation are estimated on a random subset of about this size."""


def describe_dataset(
    samples: Samples,
    classes: tuple[str, ...],
    indices: Mapping[Split, np.ndarray],
    overlap_count: int = 0,
) -> DatasetInfo:
    value_range = measure_value_range(samples, encode_labels(samples.labels)[1])
    mean, std = _compute_mean_and_std(samples, indices["train"])
    return DatasetInfo(
        layout=samples.layout,
        dtype=samples.parts[0].dtype.name,
        classes=classes,
        counts={split: len(indices[split]) for split in SPLITS},
        mean=_round_to_float32(mean),
        std=_round_to_float32(std),
        fingerprint=compute_fingerprint(samples),
        skipped=samples.skipped,
        from_files=samples.from_files,
        columns=samples.columns,
        overlap_count=overlap_count,
        value_range=value_range,
    )


def compute_fingerprint(samples: Samples) -> str:
    classes, y = encode_labels(samples.labels)
    digest = hashlib.sha256(repr(classes).encode())
    digest.update(samples.file_hashes.astype("<u8").data)
    digest.update(y.astype("<i8").data)
    return digest.hexdigest()


def _compute_mean_and_std(samples: Samples, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    count = max(STATISTICS_VALUE_COUNT // prod(samples.layout.shape), MIN_STATISTICS_SAMPLES)
    indices = indices[np.argsort(samples.file_hashes[indices])][:count]
    # Subtracting the first sample's mean avoids catastrophic cancellation in the variance.
    offset = samples.take(indices[:1]).mean(axis=(0, 1, 2), dtype=np.float64)
    sums = np.zeros((2, len(offset)))
    for chunk in iterate_chunks(len(indices), samples.layout):
        values = (samples.take(indices[chunk]) - offset).reshape(-1, len(offset))
        sums += np.einsum("ij->j", values), np.einsum("ij,ij->j", values, values)
    mean, mean_square = sums / (len(indices) * prod(samples.layout.shape[:2]))
    std = np.sqrt(np.maximum(mean_square - mean**2, 0))
    return offset + mean, np.where(std > 0, std, 1)


def _round_to_float32(values: np.ndarray) -> tuple[float, ...]:
    """Keep only the significant digits, since an exported module contains them as literals."""
    return tuple(float(str(value)) for value in values.astype(np.float32))
