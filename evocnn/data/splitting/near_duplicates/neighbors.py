"""Approximate nearest-neighbor search: exhaustive within the leaves of randomized k-d trees."""

from collections.abc import Iterator

import numpy as np

TREE_DIMENSIONS = 8
MAX_COVARIANCE_SAMPLES = 2000
MAX_DISTANCE_COUNT = 4_000_000
"""The size limit of a distance matrix."""

DISTANCE_FLOOR = 0.005
"""Added to distances between unit vectors, so that rounding errors do not decide their ratios."""


def iterate_leaves(
    features: np.ndarray, max_size: int, tree_count: int = 2
) -> Iterator[np.ndarray]:
    """Yield sets of up to `max_size` row indices, such that close rows likely share a set."""
    if len(features) <= max_size:
        yield np.arange(len(features))
        return
    subset = features[:: len(features) // MAX_COVARIANCE_SAMPLES + 1]
    axes = np.linalg.eigh(np.cov(subset.T))[1][:, -TREE_DIMENSIONS:]
    points, rng = features @ axes.astype(np.float32), np.random.default_rng(0)
    for _ in range(tree_count):
        yield from _split_at_medians(points, np.arange(len(points)), max_size)
        points = points @ np.linalg.qr(rng.normal(size=(points.shape[1],) * 2))[0]


def _split_at_medians(points: np.ndarray, rows: np.ndarray, max_size: int) -> Iterator[np.ndarray]:
    """Importing SciPy's k-d tree would take as long as the whole search of 50,000 images."""
    if len(rows) <= max_size:
        yield rows
        return
    values = points[rows]
    for half in np.array_split(
        np.argsort(values[:, values.var(axis=0).argmax()], kind="stable"), 2
    ):
        yield from _split_at_medians(points, rows[half], max_size)


def compute_squared_distances(queries: np.ndarray, features: np.ndarray) -> np.ndarray:
    distances = queries @ (-2 * features).T
    distances += np.einsum("ij,ij->i", features, features)
    distances += np.einsum("ij,ij->i", queries, queries)[:, None]
    return distances


def find_nearest(
    features: np.ndarray, rows: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return `select_nearest` for `rows`, by exhaustive search."""
    chunks = np.array_split(rows, len(rows) * len(features) // MAX_DISTANCE_COUNT + 1)
    columns, distances = zip(
        *(
            select_nearest(compute_squared_distances(features[chunk], features), chunk, count)
            for chunk in chunks
        ),
        strict=True,
    )
    return np.concatenate(columns), np.concatenate(distances)


def select_nearest(
    squared_distances: np.ndarray, own_columns: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns and distances of each row's nearest neighbors, in ascending order."""
    squared_distances[np.arange(len(own_columns)), own_columns] = np.inf
    columns = np.argpartition(squared_distances, count - 1)[:, :count]
    nearest = np.take_along_axis(squared_distances, columns, 1)
    order = np.argsort(nearest, kind="stable")
    distances = np.sqrt(np.maximum(np.take_along_axis(nearest, order, 1), 0)) + DISTANCE_FLOOR
    return np.take_along_axis(columns, order, 1), distances
