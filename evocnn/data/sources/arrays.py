"""Converting arrays, from Python or from a file, to samples."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from evocnn.data.groups import Evidence, GroupCandidate, infer_groups
from evocnn.data.info import SPLITS, TRAIN, Layout, Skipped
from evocnn.data.labels import validate_labels
from evocnn.data.layouts import infer_layout
from evocnn.data.options import DataOptions
from evocnn.data.samples import Samples, compute_hash, iterate_chunks, validate_samples
from evocnn.data.sources.columns import MISSING_VALUES, find_missing_labels
from evocnn.data.sources.values import series
from evocnn.data.splitting.assignment import check_class_counts
from evocnn.errors import InputError


class ArraySplit(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    groups: np.ndarray | None = None


ArraySplits = Mapping[int, ArraySplit]
"""The arrays of each predefined split, by its index in `SPLITS`."""


def make_array_split(
    samples: ArrayLike, labels: ArrayLike, groups: ArrayLike | None = None
) -> ArraySplit:
    try:
        x, y = np.asarray(samples), np.asarray(labels)
        if y.dtype == object:  # pandas encodes a missing string as NaN, and NaN != NaN.
            y = np.array([label if label == label else None for label in y.flat]).reshape(y.shape)
    except (ValueError, TypeError):
        raise InputError(
            "The samples differ in shape, or one has no label. "
            "Crop or pad them to one size, and label every sample."
        ) from None
    return ArraySplit(x, y, None if groups is None else np.asarray(groups).astype(str))


def read_arrays(
    parts: ArraySplits, options: DataOptions, layout: Layout | None, *, keep_unlabeled: bool = False
) -> Samples:
    """`keep_unlabeled` makes -1 and `unlabeled` classes."""
    parts = {s: part for s, part in parts.items() if s == TRAIN or part.x.size or part.y.size}
    if parts[TRAIN].x.ndim < 2 or parts[TRAIN].x.dtype.kind not in "buif":
        layout = infer_layout(np.empty(parts[TRAIN].x.shape), options)  # Hashing rejects the dtype.
    for part in parts.values():
        check_task(part.y, len(part.x))
    labels = np.concatenate([validate_labels(p.y, len(p.x), SPLITS[s]) for s, p in parts.items()])
    splits = np.repeat(list(parts), [len(part.x) for part in parts.values()])
    missing = set() if keep_unlabeled else find_missing_labels(map(str, np.unique(labels)))
    # Unlike a cell of a table, an array has no placeholders such as `?` and `null`.
    missing = {label for label in missing if not label or label.lower() not in MISSING_VALUES}
    is_labeled = np.isin(labels, [c for c in np.unique(labels) if str(c) not in missing])
    check_class_counts(labels[is_labeled], splits[is_labeled], options)
    arrays = {f"{SPLITS[split]} samples": part.x for split, part in parts.items()}
    layout = layout or _infer_array_layout(list(arrays.values()), options)
    if layout.is_padded:
        arrays = {name: _fill_padding(x, layout) for name, x in arrays.items()}
    hashes = compute_content_hashes(arrays, layout)
    grouping = None
    if any(part.groups is not None for part in parts.values()):
        ids = np.concatenate([*map(_validate_groups, parts.values())]).tolist()
        grouping = infer_groups([GroupCandidate("groups", ids, Evidence.DECLARED)], labels, splits)
    samples = Samples(
        parts=list(arrays.values()),
        layout=layout,
        labels=labels,
        splits=splits,
        content_hashes=hashes,
        file_hashes=hashes,
        groups=grouping.names if grouping else None,
        group_spellings=grouping.spellings if grouping else None,
        notes=(series.PADDING_NOTE,) if layout.is_padded else (),
    )
    return samples if is_labeled.all() else _remove_unlabeled(samples, is_labeled)


def _remove_unlabeled(samples: Samples, is_labeled: np.ndarray) -> Samples:
    masks = np.split(is_labeled, np.cumsum(list(map(len, samples.parts)))[:-1])
    fields = "labels", "splits", "content_hashes", "file_hashes", "groups", "group_spellings"
    columns = {name: getattr(samples, name) for name in fields}
    reason = f"{(~is_labeled).sum():,} samples have no label and are left out; this is the first"
    return replace(
        samples,
        parts=[part[mask] for part, mask in zip(samples.parts, masks, strict=True) if mask.any()],
        names=list(map(samples.get_name, np.flatnonzero(is_labeled).tolist())),
        skipped=(Skipped(samples.get_name(int(is_labeled.argmin())), reason),),
        **{name: column[is_labeled] for name, column in columns.items() if column is not None},
    )


def check_task(y: np.ndarray, sample_count: int) -> None:
    """Name the unsupported task that labels with several values per sample belong to."""
    if y.ndim < 2 or len(y) != sample_count or y.size <= len(y) or y.dtype.kind not in "buif":
        return
    if sum(size > 1 for size in y.shape[1:]) > 1:
        content, task = "masks", "segmentation"
    elif not np.isin(y, (0, 1)).all():
        content, task = "several values per sample", "multi-target regression or labeling each step"
    elif (y.reshape(len(y), -1).sum(axis=1) != 1).any():
        content, task = "multi-hot vectors", "multi-label classification"
    else:
        return
    raise InputError(
        f"The labels have shape {y.shape} and are {content}, but {task} is not supported. "
        "Specify exactly one label per sample, as a class or a one-hot vector."
    )


def _infer_array_layout(arrays: list[np.ndarray], options: DataOptions) -> Layout:
    """NaN at the end of series marks them as shorter than the array."""
    axes = (series.find_padded_axis(x) for x in arrays if x.shape[1:] == arrays[0].shape[1:])
    if options.kind == "image" or not (axis := next(filter(None, axes), None)):
        return infer_layout(arrays[0], options)
    return series.infer_padded_layout(arrays[0], options, axis)


def _fill_padding(x: np.ndarray, layout: Layout) -> np.ndarray:
    """Return `x` unchanged if it is invalid, for `compute_content_hashes` to report."""
    is_valid = x.shape[1:] == layout.source_shape and series.find_padded_axis(x)
    return series.fill_series(x, layout) if is_valid else x


def compute_content_hashes(arrays: Mapping[str, np.ndarray], layout: Layout) -> np.ndarray:
    """Hash every sample, and validate its values in the same pass."""
    dtype = np.result_type(*(validate_samples(x[:1], layout, name) for name, x in arrays.items()))
    chunks = (
        validate_samples(x[chunk], layout, name, chunk.start).astype(dtype, copy=False)
        for name, x in arrays.items()
        for chunk in iterate_chunks(len(x), layout)
    )
    return np.fromiter((compute_hash(sample.data) for x in chunks for sample in x), np.uint64)


def _validate_groups(part: ArraySplit) -> np.ndarray:
    if part.groups is None:
        return np.full(len(part.x), "")
    if part.groups.size != len(part.x):
        raise InputError(
            f"There are {len(part.x):,} samples, but their groups have shape {part.groups.shape}. "
            "Specify exactly one group per sample."
        )
    return part.groups.astype(str).ravel()
