"""Finding signals that are overlapping windows of one recording, at any stride and in any order.

The steepest step of an overlap is a running maximum from the start of the later window, and from
the end of the earlier one. A window of n steps has about 2 ln n such anchors, so only the values
next to them are compared. All comparisons are invariant to the normalization of each window.
"""

from typing import NamedTuple

import numpy as np

from evocnn.data.samples import MAX_CHUNK_VALUES, Samples
from evocnn.data.splitting.graph import SampleSets
from evocnn.data.splitting.near_duplicates.thumbnails import gather_rows, get_views

SNIPPET_LENGTH, MAX_COMPARED_LENGTH = 8, 64
"""The shortest overlap that is found, and the longest part of one that is verified."""

MAX_ANCHOR_COUNT = 16
"""From each end of a window."""

QUANTIZATION_LEVELS = 2.718
"""Not an integer, so that round values do not fall on the boundary between two levels."""

MIN_INNOVATION, MAX_MISMATCH = 0.01, 0.1
"""An overlap must be unpredictable from its own past, unlike a ramp or a sine. The windows may
differ by a fraction of that innovation, which allows for rounding."""

MIN_DISTINCT_SNIPPET_STEPS, MIN_DISTINCT_STEPS = 4, SNIPPET_LENGTH - 1
"""Fewer values, as in pulses on a flat baseline, would match by chance."""

MIN_CHANCE_MISMATCH = 0.4
"""If any two windows of a class match better, it is one pattern, and an overlap adds nothing."""

PROBE_COUNT, MAX_PROBE_LENGTH = 32, 512
PATTERN_TOLERANCE = 1e-5
MAX_CHANNEL_COUNT, MAX_PROBE_VALUES = 2, 100_000
CHUNK_SIZE = 20_000


class _Anchors(NamedTuple):
    indices: np.ndarray
    starts: np.ndarray
    """Where each snippet starts in its sample."""
    buckets: np.ndarray
    """A hash of the quantized snippet."""
    projections: np.ndarray
    """A continuous function of the snippet, which makes matches adjacent within a bucket."""


def find_overlapping_windows(samples: Samples, indices: np.ndarray) -> SampleSets:
    """Return the sets of windows that share a snippet. `indices` are the samples of one class."""
    views = [view[:, 0] for view in get_views(samples)]
    _, length, channel_count = views[0].shape
    if length < 2 * SNIPPET_LENGTH:
        return SampleSets()
    probe_length = min(length, MAX_COMPARED_LENGTH)
    probe_indices = indices[: MAX_PROBE_VALUES // (probe_length * channel_count) + 1]
    probe = gather_rows([view[:, :probe_length] for view in views], probe_indices)
    distinct_counts = _count_distinct(np.diff(probe, axis=1)).sum(axis=0)
    channels = np.argsort(-distinct_counts, kind="stable")[:MAX_CHANNEL_COUNT]
    return SampleSets.concatenate(
        _find_in_channel([view[..., channel] for view in views], indices) for channel in channels
    )


def _compute_chance_mismatch(views: list[np.ndarray], indices: np.ndarray) -> float:
    """Return the median distance of half a window from its best match in a random other one."""
    probe = gather_rows([view[:, :MAX_PROBE_LENGTH] for view in views], indices[:PROBE_COUNT])
    steps = np.diff(probe.astype(float))
    segments = np.lib.stride_tricks.sliding_window_view(steps, steps.shape[1] // 2, axis=1)
    segments = segments / np.linalg.norm(segments, axis=2, keepdims=True).clip(min=1e-30)
    queries = np.roll(segments[:, segments.shape[1] // 2], 1, axis=0)
    similarities = np.einsum("ij,ikj->ik", queries, segments).max(axis=1)
    return float(np.sqrt(max(2 - 2 * np.median(similarities), 0)))


def _count_distinct(values: np.ndarray) -> np.ndarray:
    return 1 + np.count_nonzero(np.diff(np.sort(values, axis=1), axis=1), axis=1)


def _find_in_channel(views: list[np.ndarray], indices: np.ndarray) -> SampleSets:
    if (chance_mismatch := _compute_chance_mismatch(views, indices)) < MIN_CHANCE_MISMATCH:
        return SampleSets()
    step = MAX_CHUNK_VALUES // 8 // views[0].shape[1] + 1
    chunks = (_find_anchors(views, indices[i : i + step]) for i in range(0, len(indices), step))
    anchors = _Anchors(*map(np.concatenate, zip(*chunks, strict=True)))
    order = np.lexsort((anchors.projections, anchors.buckets))
    # A snippet that most of a class has in common is its pattern, not part of a recording.
    run_ids = np.cumsum(np.abs(np.diff(anchors.projections[order], prepend=0)) > PATTERN_TOLERANCE)
    is_pattern = np.bincount(run_ids)[run_ids] > max(len(indices) // 2, 2)
    order = order[~np.isin(anchors.indices[order], anchors.indices[order[is_pattern]])]
    members, starts, buckets, _ = (column[order] for column in anchors)
    is_match = (buckets[1:] == buckets[:-1]) & (members[1:] != members[:-1])
    candidates = np.flatnonzero(is_match)
    for start in range(0, len(candidates), CHUNK_SIZE):
        rows = candidates[start : start + CHUNK_SIZE, None] + (0, 1)
        is_match[rows[:, 0]] = _verify_overlaps(views, members[rows], starts[rows], chance_mismatch)
    return SampleSets.from_keys(members, np.cumsum(np.r_[True, ~is_match])[: len(members)])


def _find_anchors(views: list[np.ndarray], indices: np.ndarray) -> _Anchors:
    steps = np.diff(gather_rows(views, indices))
    step_count = SNIPPET_LENGTH - 1
    scores = steps[:, step_count // 2 : -(step_count // 2)]
    is_anchor = np.zeros(scores.shape, bool)
    for direction in (1, -1):
        oriented = scores[:, ::direction]
        is_anchor[:, ::direction] |= oriented == np.maximum.accumulate(oriented, axis=1)
    rows, starts = np.nonzero(is_anchor & (scores > 0))
    if np.bincount(rows).max(initial=0) > 2 * MAX_ANCHOR_COUNT:
        order = np.lexsort((-scores[rows, starts], rows))
        is_steep = np.arange(len(rows)) - np.searchsorted(rows, rows) < 2 * MAX_ANCHOR_COUNT
        rows, starts = rows[order][is_steep], starts[order][is_steep]
    snippets = np.lib.stride_tricks.sliding_window_view(steps, step_count, axis=1)[rows, starts]
    is_varied = _count_distinct(snippets) >= MIN_DISTINCT_SNIPPET_STEPS
    rows, starts, snippets = rows[is_varied], starts[is_varied], snippets[is_varied]
    snippets /= np.abs(snippets).max(axis=1, keepdims=True)
    levels = np.round(snippets * QUANTIZATION_LEVELS).astype(np.int64)
    projections = snippets @ np.sqrt(np.arange(2, step_count + 2))
    return _Anchors(indices[rows], starts, levels @ 8 ** np.arange(step_count), projections)


def _compute_innovations(steps: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the norm that the error of predicting `steps` would have without its outliers.

    The predictor is exact for a sine, whose steps satisfy s[t - 1] + s[t + 1] = c s[t].
    """
    is_inside = np.arange(3, steps.shape[1] + 1) < lengths[:, None]
    sums, centers = (steps[:, :-2] + steps[:, 2:]) * is_inside, steps[:, 1:-1] * is_inside
    factors = (sums * centers).sum(axis=1) / np.maximum((centers**2).sum(axis=1), 1e-12)
    errors = np.sort(np.abs(sums - factors[:, None] * centers))
    counts = np.count_nonzero(errors, axis=1)
    return errors[np.arange(len(errors)), -1 - counts // 2] * np.sqrt(counts)


def _verify_overlaps(
    views: list[np.ndarray], pairs: np.ndarray, starts: np.ndarray, chance_mismatch: float
) -> np.ndarray:
    """Return whether two windows, aligned at `starts`, agree wherever both have values."""
    length = views[0].shape[1]
    offsets = starts - starts.min(axis=1, keepdims=True)
    overlap_lengths = length - offsets.max(axis=1)
    compared_lengths = np.minimum(overlap_lengths, MAX_COMPARED_LENGTH)
    skipped = (starts.min(axis=1) - MAX_COMPARED_LENGTH // 2).clip(
        0, overlap_lengths - compared_lengths
    )
    positions = np.arange(min(length, MAX_COMPARED_LENGTH))
    # Beyond a short overlap its last value is repeated, which adds steps of zero.
    columns = skipped[:, None] + np.minimum(positions, compared_lengths[:, None] - 1)
    first, second = (
        np.diff(gather_rows(views, pairs[:, side], offsets[:, side, None] + columns).astype(float))
        for side in (0, 1)
    )
    first, second = (steps / np.linalg.norm(steps, axis=1)[:, None] for steps in (first, second))
    innovations = _compute_innovations(first, compared_lengths).clip(max=chance_mismatch)
    # The fewer values are compared, the better they must match.
    tolerances = MAX_MISMATCH * innovations * np.minimum(compared_lengths / 32, 1) ** 3
    return (
        (np.linalg.norm(first - second, axis=1) < tolerances)
        & (innovations > MIN_INNOVATION)
        & (_count_distinct(first.round(6)) >= MIN_DISTINCT_STEPS)
    )
