"""The unsplit samples that every source returns, and their conversion to network inputs."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from evocnn.data.info import SPLITS, Layout, Skipped
from evocnn.data.layouts import reshape_to_nhwc
from evocnn.errors import InputError

MAX_CHUNK_VALUES = 8_000_000
"""Data is processed in chunks of this size, so that it need not fit in memory."""


@dataclass(frozen=True, kw_only=True)
class Samples:
    parts: Sequence[np.ndarray]
    """The values, as consecutive arrays that may be memory-mapped."""
    layout: Layout
    labels: np.ndarray
    splits: np.ndarray
    """Each sample's predefined split, which defaults to `TRAIN`."""
    content_hashes: np.ndarray
    """Hashes of the decoded values."""
    file_hashes: np.ndarray
    """Hashes of the stored bytes, which do not depend on the decoding."""
    groups: np.ndarray | None = None
    """Each sample's group name, or an empty string if it has none."""
    group_spellings: np.ndarray | None = None
    """Each sample's group ID as its source spells it, where that differs from `groups`."""
    folds: np.ndarray | None = None
    """Each sample's predefined cross-validation fold, counted from 1."""
    names: Sequence[str] | None = None
    columns: tuple[str, ...] = ()
    """The header names of a table's value columns."""
    skipped: tuple[Skipped, ...] = ()
    notes: tuple[str, ...] = ()
    """Messages that report what was inferred while reading."""
    from_files: bool = False

    def get_name(self, index: int) -> str:
        """Return a file path, a table line, or an index into the source array of the split."""
        if self.names is not None:
            return self.names[index]
        if len(self.parts) == 1:
            return str(index)
        split = self.splits[index]
        for part in self.parts:
            if index < len(part):
                break
            index -= len(part)
        return f"{SPLITS[split]}:{index}"

    def take(self, indices: np.ndarray) -> np.ndarray:
        """Return the samples at `indices` as network inputs."""
        x = np.empty((len(indices), *self.layout.source_shape), np.result_type(*self.parts))
        start = 0
        for part in self.parts:
            is_in_part = (start <= indices) & (indices < start + len(part))
            x[is_in_part], start = part[indices[is_in_part] - start], start + len(part)
        return convert_to_model_input(x, self.layout)


def iterate_chunks(sample_count: int, layout: Layout) -> Iterator[slice]:
    step = max(MAX_CHUNK_VALUES // max(prod(layout.source_shape), prod(layout.shape)), 1)
    return (slice(start, start + step) for start in range(0, sample_count, step))


def compute_hash(content: bytes | memoryview) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def check_shape_and_dtype(x: np.ndarray, layout: Layout, name: str = "samples") -> None:
    if x.shape[1:] != layout.source_shape:
        expected = ", ".join(map(str, layout.source_shape))
        raise InputError(
            f"The {name} have shape {x.shape}, but (any number, {expected}) is expected. "
            "Reshape them to match the training samples."
        )
    if x.dtype.kind not in "buif":
        raise InputError(f"The {name} have dtype {x.dtype}. Specify an array of real numbers.")


def canonicalize_dtype(values: np.ndarray) -> np.ndarray:
    """Keep integers of up to 16 bits, in native byte order. Cast all other dtypes to float32."""
    is_small = values.dtype.kind in "ui" and values.itemsize <= 2
    if is_small and values.dtype.isnative:
        return values
    return values.astype(values.dtype.newbyteorder("=") if is_small else np.float32, copy=False)


def validate_samples(x: np.ndarray, layout: Layout, name: str, start: int = 0) -> np.ndarray:
    """Return `x` in its canonical dtype. `name` and `start`, its first index, are for errors."""
    check_shape_and_dtype(x, layout, name)
    with np.errstate(over="ignore"):
        x = np.ascontiguousarray(canonicalize_dtype(x))
    if x.dtype.kind == "f" and not (is_finite := np.isfinite(x)).all():
        raise InputError(
            f"The {name} contain NaN or infinite values, first in sample "
            f"{start + np.argwhere(~is_finite)[0, 0]}. Impute them, or remove those samples."
        )
    return x


def convert_to_model_input(x: np.ndarray, layout: Layout, start: int = 0) -> np.ndarray:
    """Convert from the source layout to (samples, height, width, channels) at the input size."""
    x = reshape_to_nhwc(validate_samples(x, layout, "samples", start), layout)
    if not layout.resized:
        return x
    from evocnn.data.decoding.images import resize_image

    resized = [resize_image(sample.astype(np.float32), layout.resized) for sample in x]
    return np.array(resized, np.float32).reshape(len(x), *layout.shape)
