"""Finding re-encoded, resized, flipped, rotated and brightness-changed copies of a sample.

A sample's nearest neighbors are its copies if a gap separates them from all further neighbors.
In data of intrinsic dimension d, the ratio of consecutive neighbor distances is below r with a
probability of at most r^d (Facco et al., 2017), so the thresholds follow from an estimate of d.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from evocnn.data.info import Layout
from evocnn.data.samples import Samples
from evocnn.data.splitting.graph import SampleSets
from evocnn.data.splitting.near_duplicates import neighbors
from evocnn.data.splitting.near_duplicates.thumbnails import (
    CHUNK_SIZE,
    compute_details,
    get_orientations,
    is_square,
)

MIN_CLASS_SIZE, LEAF_SIZE = 6, 512
MAX_COPY_COUNT = 32


class Threshold(NamedTuple):
    false_positive_rate: float
    min_ratio: float
    max_ratio: float

    def get_ratio(self, dimension: float) -> float:
        return min(max(self.false_positive_rate ** (1 / dimension), self.min_ratio), self.max_ratio)


LIKELY, CERTAIN = Threshold(0.05, 0.2, 0.65), Threshold(0.0005, 0.03, 0.35)
MAX_CERTAIN_DETAIL_RATIO = 0.7
MIN_AUGMENTED_FRACTION, MIN_AUGMENTED_DIMENSION = 0.5, 4
"""If so many samples of so varied a class have likely copies, these are not false positives."""

SCREENING_RATIO = 0.8
"""Only samples with such a gap in flip-invariant features are compared in all orientations."""

MIN_LARGE_SET_SIZE, MIN_LARGE_SET_FRACTION, MAX_LARGE_SET_DETAIL_RATIO = 6, 0.06, 0.2
"""A large set may be a mode of its class plus independent noise, so its details must match too."""


class Copies(NamedTuple):
    likely_pairs: np.ndarray
    """Sample indices, shaped (pairs, 2)."""
    certain_pairs: np.ndarray


_CANDIDATE_DTYPE = np.dtype(
    [
        *((name, np.int64) for name in ("sample", "copy", "non_copy", "set_size")),
        *((name, np.uint8) for name in ("copy_orientation", "non_copy_orientation")),
        ("ratio", np.float32),
    ]
)
"""`non_copy` is the nearest neighbor beyond the gap. `ratio` divides the distances of the two."""


def find_copies(samples: Samples, indices: np.ndarray, thumbnails: np.ndarray) -> Copies:
    """`indices` are the distinct samples of one class. Their `thumbnails` are normalized."""
    layout, no_pairs = samples.layout, np.empty((0, 2), int)
    is_varying = thumbnails.any(axis=(1, 2))
    thumbnails, indices = thumbnails[is_varying], indices[is_varying]
    if len(indices) < MIN_CLASS_SIZE:
        return Copies(no_pairs, no_pairs)
    features = _compute_invariant_features(thumbnails, layout)
    max_set_size = min(max(len(indices) // 4, 2), MAX_COPY_COUNT)
    leaves = list(neighbors.iterate_leaves(features, LEAF_SIZE))
    dimension = _estimate_dimension(thumbnails[leaves[0]], max_set_size)
    max_ratio, found = LIKELY.get_ratio(dimension), []
    for leaf in leaves:
        rows = _screen_rows(features[leaf], max_set_size)
        found.append(
            _find_gaps(thumbnails[leaf], indices[leaf], rows, layout, max_set_size, max_ratio)
        )
    candidates = np.concatenate(found)
    min_large_size = max(MIN_LARGE_SET_SIZE, MIN_LARGE_SET_FRACTION * len(indices))
    candidates = _select_best_per_pair(candidates, min_large_size)
    detail_ratios = _compute_detail_ratios(samples, candidates)
    is_small = candidates["set_size"] <= min_large_size
    is_likely = is_small | (detail_ratios < MAX_LARGE_SET_DETAIL_RATIO)
    pairs = np.column_stack([candidates["sample"], candidates["copy"]])
    has_same_details = is_likely & (detail_ratios < MAX_CERTAIN_DETAIL_RATIO)
    is_certain = has_same_details & (candidates["ratio"] < CERTAIN.get_ratio(dimension))
    # Copies form small sets, whereas the shifts of a pattern form a long chain.
    is_likely[is_likely] = _compute_component_sizes(pairs[is_likely]) <= 2 * max_set_size
    copied_fraction = len(np.unique(pairs[is_likely & has_same_details])) / len(indices)
    if copied_fraction > MIN_AUGMENTED_FRACTION and dimension > MIN_AUGMENTED_DIMENSION:
        is_certain |= is_likely & has_same_details
    return Copies(pairs[is_likely | is_certain], pairs[is_certain])


def _select_best_per_pair(candidates: np.ndarray, min_large_size: float) -> np.ndarray:
    """A pair is found from both of its samples and in every tree. The order is kept."""
    order = np.lexsort((candidates["ratio"], candidates["set_size"] > min_large_size))
    low, high = np.sort([candidates["sample"][order], candidates["copy"][order]], axis=0)
    first_rows = np.unique(low << 32 | high, return_index=True)[1]
    return candidates[np.sort(order[first_rows])]


def _compute_component_sizes(pairs: np.ndarray) -> np.ndarray:
    """Return for each pair the number of samples that are connected to it."""
    members, nodes = np.unique(pairs, return_inverse=True)
    components = SampleSets.from_pairs(nodes).compute_components(len(members))
    return np.bincount(components)[components[nodes.ravel()[::2]]]


def _compute_invariant_features(thumbnails: np.ndarray, layout: Layout) -> np.ndarray:
    """A flip changes only the signs of DCT coefficients, and a transposition swaps pairs."""
    features = thumbnails.reshape(len(thumbnails), -1)
    if layout.kind != "image":
        return features
    magnitudes = np.abs(features @ create_dct_matrix(*thumbnails.shape[1:]))
    if not is_square(layout):
        return magnitudes
    transposed_columns = np.arange(features.shape[1]).reshape(thumbnails.shape[1:]).T.ravel()
    is_upper = transposed_columns > np.arange(features.shape[1])
    transposed = magnitudes.take(transposed_columns, axis=1)
    signs = np.where(is_upper, np.float32(1), np.float32(-1))
    return np.maximum(magnitudes * signs, transposed * signs)


@cache
def create_dct_matrix(height: int, width: int) -> np.ndarray:
    bases = [
        np.cos(np.outer(np.arange(n) + 0.5, np.arange(n)) * np.pi / n) for n in (height, width)
    ]
    matrix = np.kron(*bases)
    return (matrix / np.linalg.norm(matrix, axis=0)).astype(np.float32)


def _sort_distances(features: np.ndarray, count: int) -> np.ndarray:
    """Return each row's distances to its `count` nearest neighbors."""
    squared_distances = neighbors.compute_squared_distances(features, features)
    squared_distances.partition(count)
    nearest = np.sort(squared_distances[:, : count + 1])[:, 1:]
    return np.sqrt(np.maximum(nearest, 0)) + neighbors.DISTANCE_FLOOR


def _estimate_dimension(thumbnails: np.ndarray, rank: int) -> float:
    """Return the intrinsic dimension, from the distances at `rank` and at twice that rank."""
    distances = _sort_distances(thumbnails.reshape(len(thumbnails), -1), 2 * rank)
    return 1 / max(float(np.median(np.log2(distances[:, -1] / distances[:, rank - 1]))), 1e-3)


def _screen_rows(features: np.ndarray, max_set_size: int) -> np.ndarray:
    distances = _sort_distances(features, max_set_size)
    return np.flatnonzero((distances[:, :-1] < SCREENING_RATIO * distances[:, 1:]).any(axis=1))


def _find_gaps(
    thumbnails: np.ndarray,
    indices: np.ndarray,
    rows: np.ndarray,
    layout: Layout,
    max_set_size: int,
    max_ratio: float,
) -> np.ndarray:
    """Return a candidate for each neighbor of `rows` that precedes a gap."""
    vectors = thumbnails.reshape(len(thumbnails), -1)
    permutations = get_orientations(thumbnails.shape[1:], layout)
    similarities = vectors[rows][:, permutations].transpose(1, 0, 2).copy() @ vectors.T
    columns, distances = neighbors.select_nearest(
        2 - 2 * similarities.max(axis=0), rows, max_set_size
    )
    gap_rows, last_ranks = np.nonzero(distances[:, :-1] < max_ratio * distances[:, 1:])
    gaps, ranks = np.nonzero(np.arange(max_set_size) <= last_ranks[:, None])
    row, gap_ranks = gap_rows[gaps], last_ranks[gaps] + 1
    candidates = np.empty(len(gaps), _CANDIDATE_DTYPE)
    candidates["sample"], candidates["set_size"] = indices[rows[row]], gap_ranks + 1
    candidates["ratio"] = distances[row, ranks] / distances[row, gap_ranks]
    for name, column in (("copy", columns[row, ranks]), ("non_copy", columns[row, gap_ranks])):
        candidates[name] = indices[column]
        candidates[f"{name}_orientation"] = similarities[:, row, column].argmax(axis=0)
    return candidates


def _compute_detail_ratios(samples: Samples, candidates: np.ndarray) -> np.ndarray:
    """Return the equivalent of each candidate's `ratio`, for values that are not averaged."""
    ratios, names = np.empty(len(candidates)), ("sample", "copy", "non_copy")
    for start in range(0, len(candidates), 4 * CHUNK_SIZE):
        chunk = candidates[start : start + 4 * CHUNK_SIZE]
        indices, rows = np.unique([chunk[name] for name in names], return_inverse=True)
        details = compute_details(samples, indices)
        vectors, rows = details.reshape(len(details), -1), rows.reshape(len(names), -1)
        distances = np.empty((2, len(chunk)))
        for orientation, permutation in enumerate(
            get_orientations(details.shape[1:], samples.layout)
        ):
            for side, name in enumerate(names[1:]):
                selected = np.flatnonzero(chunk[f"{name}_orientation"] == orientation)
                oriented = vectors[rows[0, selected]].take(permutation, axis=1)
                differences = oriented - vectors[rows[side + 1, selected]]
                distances[side, selected] = np.einsum("ij,ij->i", differences, differences)
        ratios[start : start + len(chunk)] = np.divide(
            *np.sqrt(distances) + neighbors.DISTANCE_FLOOR
        )
    return ratios
