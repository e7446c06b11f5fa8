"""Linking the frames of a video, which form a chain of neighbors, in any order.

The metric is learned from the data, as in slow feature analysis (Wiskott and Sejnowski, 2002): it
discounts the directions in which nearest neighbors differ, such as camera jitter.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from evocnn.data.samples import Samples
from evocnn.data.splitting.graph import Edges, SampleSets, merge_groups
from evocnn.data.splitting.near_duplicates import neighbors
from evocnn.data.splitting.near_duplicates.thumbnails import compute_details, compute_thumbnails

MIN_CLASS_SIZE, LEAF_SIZE, TREE_COUNT = 24, 2048, 4
MIN_NEIGHBOR_COUNT, MAX_NEIGHBOR_COUNT, SLOW_NEIGHBOR_COUNT = 6, 16, 5
PROBE_COUNT, MIN_CHAIN_LENGTH = 400, 4
LOCAL_RANK, MAX_LOCAL_RATIO, MAX_GLOBAL_RATIO = 5, 0.62, 0.17
"""Data has frames if for a quarter of its samples, the nearest neighbor is this much closer than
the one at `LOCAL_RANK` (a moving scene), or than a random sample of the class (a static scene)."""

MAX_CERTAIN_GLOBAL_RATIO = 0.36
"""Above this, neighbors differ in their details, as those with independent noise do."""

CONTINUUM_AFFINITY, MIN_CONTINUUM_FRACTION, MAX_CONTINUUM_SHARE = 0.2, 0.7, 1 / 3
"""A class is a continuum, such as one shape at random positions, if the affinity merges this
fraction of it. Data with a larger share of such classes does not consist of videos."""

RANDOM_SAMPLE_COUNT = 5
MAX_LEARNING_SAMPLES, LEARNING_ITERATIONS, REGULARIZATION = 8000, 2, 0.02
LOG_OFFSET_FRACTION = 1 / 32
MIN_WEIGHT, WEIGHT_SCALE = 0.01, 3


class Frames(NamedTuple):
    edges: Edges = Edges()
    is_certain: bool = False
    """Whether the evidence suffices to leave samples out, and not only to group them."""


def find_frames(
    samples: Samples,
    class_indices: Sequence[np.ndarray],
    class_thumbnails: Sequence[np.ndarray],
    copy_edges: Edges,
) -> Frames:
    """Return no edges unless the samples, which `class_indices` lists by class, are videos."""
    if samples.layout.kind != "image":
        return Frames()
    # Copies alone would pass for frames, so the probe omits one sample of each pair. Unlike
    # frames, they form no chain, which has fewer pairs than samples.
    is_original, pairs = np.ones(len(samples.labels), bool), copy_edges.pairs
    components = SampleSets.from_pairs(pairs).compute_components(len(is_original))
    sizes = np.bincount(components)[pair_components := components[pairs[:, 0]]]
    pairs = pairs[
        (sizes < MIN_CHAIN_LENGTH) | (np.bincount(pair_components)[pair_components] >= sizes)
    ]
    is_original[pairs[np.arange(len(pairs)), samples.content_hashes[pairs].argmax(axis=1)]] = False
    probe_ratios = partial(_probe_ratios, samples, class_indices, class_thumbnails)
    local_ratio, global_ratio = probe_ratios(is_original)
    if local_ratio > MAX_LOCAL_RATIO and global_ratio > MAX_GLOBAL_RATIO:
        return Frames()
    class_indices = [indices for indices in class_indices if len(indices) >= MIN_CLASS_SIZE]
    edges = _link_frames(samples, class_indices)
    if _is_continuum(Edges.concatenate([copy_edges, edges]), class_indices, len(is_original)):
        return Frames()
    _, global_ratio = probe_ratios(np.ones_like(is_original))
    return Frames(edges, global_ratio < MAX_CERTAIN_GLOBAL_RATIO)


def _is_continuum(edges: Edges, class_indices: Sequence[np.ndarray], sample_count: int) -> bool:
    group_ids = merge_groups(np.arange(sample_count), edges, min_affinity=CONTINUUM_AFFINITY)
    sizes, class_sizes = np.bincount(group_ids), np.array(list(map(len, class_indices)))
    max_sizes = np.array([sizes[group_ids[indices]].max() for indices in class_indices])
    continuum_size = class_sizes[max_sizes > MIN_CONTINUUM_FRACTION * class_sizes].sum()
    return bool(continuum_size > MAX_CONTINUUM_SHARE * class_sizes.sum())


def _probe_ratios(
    samples: Samples,
    class_indices: Sequence[np.ndarray],
    class_thumbnails: Sequence[np.ndarray],
    is_included: np.ndarray,
) -> list[float]:
    """Return the lower quartiles of the local and the global ratio, over evenly spaced samples."""
    step = sum(is_included[indices].sum() for indices in class_indices) // PROBE_COUNT + 1
    ratios, offset = [np.ones((1, 2))], 0
    for indices, thumbnails in zip(class_indices, class_thumbnails, strict=True):
        count = (mask := is_included[indices]).sum()
        if count >= MIN_CLASS_SIZE and len(rows := np.arange(-offset % step, count, step)):
            ratios.append(_compute_distance_ratios(samples, indices[mask], thumbnails[mask], rows))
        offset += count
    return np.quantile(np.concatenate(ratios), 0.25, axis=0).tolist()


def _compute_distance_ratios(
    samples: Samples, indices: np.ndarray, thumbnails: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Return the local and the global ratio of each of `rows`."""
    nearest, local = neighbors.find_nearest(thumbnails.reshape(len(indices), -1), rows, LOCAL_RANK)
    # Without averaging, a few prototypes plus independent noise do not pass for static scenes.
    random = np.random.default_rng(0).integers(len(indices), size=(len(rows), RANDOM_SAMPLE_COUNT))
    columns = np.column_stack([rows, nearest[:, 0], random])
    details = compute_details(samples, indices[columns.ravel()]).reshape(*columns.shape, -1)
    distances = np.linalg.norm(details[:, 1:] - details[:, :1], axis=2) + neighbors.DISTANCE_FLOOR
    global_ratios = distances[:, 0] / np.median(distances[:, 1:], axis=1)
    return np.column_stack([local[:, 0] / local[:, -1], global_ratios])


def _link_frames(samples: Samples, class_indices: Sequence[np.ndarray]) -> Edges:
    """Return each sample's edges to its nearest neighbors, weighted by their relative proximity."""
    subsets: list[np.ndarray] = []
    for indices in class_indices:
        if sum(map(len, subsets)) < MAX_LEARNING_SAMPLES:
            vectors = _compute_vectors(samples, indices)
            subsets.append(vectors[next(neighbors.iterate_leaves(vectors, LEAF_SIZE))])
    low, high = np.quantile(np.concatenate(subsets), (0.001, 0.999)).tolist()

    def compress_range(vectors: np.ndarray) -> np.ndarray:
        """The logarithm turns a change of exposure into an offset."""
        return np.log(((vectors - low) / (high - low or 1)).clip(0, 1) + LOG_OFFSET_FRACTION)

    projection = _learn_projection(list(map(compress_range, subsets)))
    edges = []
    for indices in class_indices:
        features = compress_range(_compute_vectors(samples, indices))
        pairs, weights = _link_class((features - features.mean(axis=0)) @ projection)
        edges.append(Edges(indices[pairs], weights))
    return Edges.concatenate(edges)


def _compute_vectors(samples: Samples, indices: np.ndarray) -> np.ndarray:
    return compute_thumbnails(samples, indices).reshape(len(indices), -1)


def _learn_projection(subsets: list[np.ndarray]) -> np.ndarray:
    """Whiten the differences between neighbors, and shrink the axes with no further variance."""
    subsets = [subset - subset.mean(axis=0) for subset in subsets]
    covariance = np.cov(np.concatenate(subsets).T)
    # The first neighbors are found regardless of exposure.
    projection = np.eye(len(covariance), dtype=np.float32) - 1 / len(covariance)
    for _ in range(LEARNING_ITERATIONS):
        differences = []
        for subset in subsets:
            rows = np.arange(len(subset))
            nearest, _ = neighbors.find_nearest(subset @ projection, rows, SLOW_NEIGHBOR_COUNT)
            differences.append((subset[nearest] - subset[:, None]).reshape(-1, len(covariance)))
        variances, axes = np.linalg.eigh(np.cov(np.concatenate(differences).T))
        whitening = axes / np.sqrt(variances + REGULARIZATION * variances.mean() + 1e-12)
        variances, axes = np.linalg.eigh(whitening.T @ covariance @ whitening)
        gains = np.sqrt(1 - 1 / np.maximum(variances, 1.01))
        projection = (whitening @ axes * gains).astype(np.float32)
    return projection


def _link_class(features: np.ndarray) -> Edges:
    """Return the edges to each row's nearest neighbors among all leaves that it is in."""
    count = min(max(len(features) // 10, MIN_NEIGHBOR_COUNT), MAX_NEIGHBOR_COUNT) + 1
    columns = np.full((len(features), count), -1)
    distances = np.full(columns.shape, np.inf, np.float32)
    for leaf in neighbors.iterate_leaves(features, LEAF_SIZE, TREE_COUNT):
        found, found_distances = neighbors.find_nearest(features[leaf], np.arange(len(leaf)), count)
        found_distances[(leaf[found][:, :, None] == columns[leaf, None]).any(axis=2)] = np.inf
        merged_distances = np.hstack([distances[leaf], found_distances])
        order = np.argsort(merged_distances, kind="stable")[:, :count]
        columns[leaf] = np.take_along_axis(np.hstack([columns[leaf], leaf[found]]), order, 1)
        distances[leaf] = np.take_along_axis(merged_distances, order, 1)
    columns, scales = columns[:, :-1], distances[:, -1]
    ratios = distances[:, :-1] / np.sqrt(scales[:, None] * scales[columns])
    weights = MIN_WEIGHT + WEIGHT_SCALE * np.maximum(1 - ratios, 0)
    rows = np.arange(len(features)).repeat(count - 1)
    return Edges(np.column_stack([rows, columns.ravel()]), weights.ravel())
