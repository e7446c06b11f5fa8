"""Telling near duplicates from samples that are similar by chance.

If a class is one pattern at varying positions, such as a bar or a sine wave, independent samples
nearly coincide. Regardless of position, they then match other groups as well as their own, which
the copies of a photograph and the frames of a video do not.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from statistics import NormalDist

import numpy as np

from evocnn.data.samples import Samples
from evocnn.data.splitting.near_duplicates import neighbors
from evocnn.data.splitting.near_duplicates.thumbnails import (
    CHUNK_SIZE,
    THUMBNAIL_SIDE,
    compute_details,
    compute_spectra,
    get_orientations,
)

PROBE_COUNT, ALIGNED_COUNT, MAX_REFERENCE_COUNT = 24, 64, 512
OTHER_GROUP_QUANTILE, CLASS_QUANTILE = 0.04, 0.75
"""Of a sample's distances to the other groups, and to its whole class, which may be one group."""

MIN_CHANCE_RATIO, MIN_UNIFORM_RATIO, MAX_COPY_RATIO = 0.85, 0.25, 0.35
"""Of the distance within a pair to that of a match by chance."""

COARSE_FREQUENCY, FINE_FREQUENCY = 5, 12
MIN_NOISE_DISTANCE, MAX_NOISE_GAIN, MAX_NOISE_RATIO = 0.002, 0.6, 0.6
"""If only their own noise separates the samples that match by chance, copies share that noise."""

MAX_UNIFORM_DISTANCE = 0.25
"""If matches by chance are this close, the data is uniform, and a pair must be much closer."""

DISTANCE_FLOOR, MAX_PATTERN_DISTANCE = 0.015, 0.1


@dataclass(frozen=True)
class ChanceTest:
    samples: Samples
    y: np.ndarray
    class_indices: Sequence[np.ndarray]
    """Each class's distinct samples, in random order."""
    group_ids: np.ndarray
    """The groups that would result if no pair matched by chance."""

    def are_mostly_chance(self, pairs: np.ndarray) -> bool:
        """Compare a few of `pairs` with other groups at every shift."""
        order = np.lexsort(self.samples.content_hashes[pairs].T)
        ratios, chances, magnitudes = [], [], {}
        for pair in pairs[order[:: len(pairs) // PROBE_COUNT + 1]]:
            references = self._select_references(label := self.y[pair[0]])
            if label not in magnitudes:
                magnitudes[label] = _compute_magnitudes(self.samples, references)
            similarities = magnitudes[label] @ _compute_magnitudes(self.samples, pair[:1])[0]
            is_own_group = self.group_ids[references] == self.group_ids[pair[0]]
            references = references[np.lexsort((-similarities, is_own_group))[:ALIGNED_COUNT]]
            query, partner, *others = compute_spectra(
                self.samples, np.r_[pair, references], COARSE_FREQUENCY
            )
            distances = _compute_aligned_distances(query, np.array(others))
            chances.append(self._select_chance_distances(distances[None], pair[:1], references)[0])
            distances = _compute_aligned_distances(query, _orient_spectra(partner, self.samples))
            ratios.append((distances.min() + DISTANCE_FLOOR) / chances[-1])
        is_uniform = np.median(chances) < MAX_UNIFORM_DISTANCE
        return bool(np.median(ratios) > (MIN_UNIFORM_RATIO if is_uniform else MIN_CHANCE_RATIO))

    def select_copies(self, pairs: np.ndarray) -> np.ndarray:
        """Return the `pairs` that are closer than chance, in their outlines or in their noise."""
        is_copy, labels = np.zeros(len(pairs), bool), self.y[pairs[:, 0]]
        for label in np.unique(labels):
            rows = np.flatnonzero(labels == label)
            distances, chance = self._compare_magnitudes(pairs[rows], COARSE_FREQUENCY)
            is_copy[rows] = distances + DISTANCE_FLOOR < MAX_COPY_RATIO * chance
            if noise := _estimate_noise(self.samples, self.class_indices[label][:PROBE_COUNT]):
                fine_distances, fine_chance = self._compare_magnitudes(pairs[rows], FINE_FREQUENCY)
                if MIN_NOISE_DISTANCE < fine_chance < MAX_NOISE_GAIN * noise:
                    ratios = np.minimum(distances / chance, fine_distances / fine_chance)
                    is_copy[rows] |= ratios < MAX_NOISE_RATIO
        return pairs[is_copy]

    def _compare_magnitudes(
        self, pairs: np.ndarray, max_frequency: int
    ) -> tuple[np.ndarray, float]:
        """Return the distances of the `pairs` of one class, and that of a match by chance."""
        compute = partial(_compute_magnitudes, self.samples, max_frequency=max_frequency)
        magnitudes = compute(references := self._select_references(self.y[pairs[0, 0]]))
        distances = np.sqrt(np.abs(neighbors.compute_squared_distances(magnitudes, magnitudes)))
        chance = np.median(self._select_chance_distances(distances, references, references))
        chunks = np.array_split(pairs, len(pairs) // CHUNK_SIZE + 1)
        differences = (compute(chunk[:, 0]) - compute(chunk[:, 1]) for chunk in chunks)
        return np.concatenate([np.linalg.norm(rows, axis=1) for rows in differences]), float(chance)

    def _select_references(self, label: int) -> np.ndarray:
        """A few links can do little harm, and are worth only a few comparisons."""
        grouped_count = len(self.y) - np.count_nonzero(np.bincount(self.group_ids))
        return self.class_indices[label][
            : np.clip(grouped_count, ALIGNED_COUNT, MAX_REFERENCE_COUNT)
        ]

    def _select_chance_distances(
        self, distances: np.ndarray, indices: np.ndarray, references: np.ndarray
    ) -> np.ndarray:
        """`distances` has a row for each of `indices`, and a column for each of `references`."""
        is_other = self.group_ids[indices, None] != self.group_ids[references]
        ranks = (OTHER_GROUP_QUANTILE * is_other.sum(axis=1).clip(max=ALIGNED_COUNT)).astype(int)
        other = np.sort(np.where(is_other, distances, np.inf))[np.arange(len(indices)), ranks]
        return np.minimum(other, np.quantile(distances, CLASS_QUANTILE, axis=1)).clip(min=1e-6)


def is_pattern(samples: Samples, indices: np.ndarray) -> bool:
    """Whether most of `indices` differ from another one only in position and orientation."""
    magnitudes = _compute_magnitudes(samples, indices[:MAX_REFERENCE_COUNT])
    squared_distances = neighbors.compute_squared_distances(magnitudes, magnitudes)
    np.fill_diagonal(squared_distances, np.inf)
    return bool(np.median(squared_distances.min(axis=1)) < MAX_PATTERN_DISTANCE**2)


def _estimate_noise(samples: Samples, indices: np.ndarray) -> float:
    """Return the norm of the independent noise in images of unit norm, regardless of edges."""
    if samples.layout.kind != "image" or min(samples.layout.stored_shape[:2]) < THUMBNAIL_SIDE:
        return 0
    details = compute_details(samples, indices)
    residuals = np.diff(np.diff(details, axis=1), axis=2) / 2
    return float(np.median(np.abs(residuals)) / NormalDist().inv_cdf(0.75) * details[0].size ** 0.5)


def _orient_spectra(spectra: np.ndarray, samples: Samples) -> np.ndarray:
    """Return the spectra in every orientation, along a new first axis."""
    permutations = get_orientations(spectra.shape[-2:], samples.layout)
    oriented = spectra.reshape(*spectra.shape[:-2], -1)[..., permutations]
    return np.moveaxis(oriented, -2, 0).reshape(-1, *spectra.shape)


def _compute_magnitudes(
    samples: Samples, indices: np.ndarray, max_frequency: int = COARSE_FREQUENCY
) -> np.ndarray:
    """Return unit vectors that no shift, flip or rotation by 90° changes."""
    oriented = np.sort(
        _orient_spectra(np.abs(compute_spectra(samples, indices, max_frequency)), samples), axis=0
    )
    return np.moveaxis(oriented, 0, 1).reshape(len(indices), -1) / len(oriented) ** 0.5


def _compute_aligned_distances(query: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return the distance to each of `references` at its best circular shift."""
    products = (query * references.conj()).sum(axis=1)
    shape = [1 if size == 1 else 5 * size for size in products.shape[1:]]
    # Frequencies that start below zero change only the phase of the correlation.
    correlations = np.abs(np.fft.fft2(products, shape)).max(axis=(1, 2))
    return np.sqrt(np.abs(2 - 2 * correlations))
