"""Relations between samples, and their conversion to groups."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

MAX_AFFINITY_SIZE = 32
"""The affinity of two groups is the weight between them per sample of the smaller one. At most
this many samples count, since the parts of a long video meet in few frames."""

WEAK_AFFINITY, STRONG_AFFINITY = 0.05, 1
MAX_WEAK_FRACTION, MAX_STRONG_FRACTION = 0.2501, 0.6
"""The fraction of a class up to which each affinity merges groups."""


class SampleSets(NamedTuple):
    """Sets of samples that certainly belong together. A sample can be in any number of sets."""

    members: np.ndarray = np.empty(0, int)
    set_ids: np.ndarray = np.empty(0, int)

    @classmethod
    def from_pairs(cls, pairs: np.ndarray) -> Self:
        return cls(pairs.ravel(), np.arange(pairs.size) // 2)

    @classmethod
    def from_keys(cls, members: np.ndarray, keys: np.ndarray) -> Self:
        """Return a set for each key that occurs more than once."""
        _, set_ids, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        return cls(members[is_shared := sizes[set_ids] > 1], set_ids[is_shared])

    @classmethod
    def concatenate(cls, parts: Iterable["SampleSets"]) -> Self:
        members, set_ids, offset = [np.empty(0, int)], [np.empty(0, int)], 0
        for part in parts:
            members.append(part.members)
            set_ids.append(part.set_ids + offset)
            offset += part.set_ids.max(initial=-1) + 1
        return cls(np.concatenate(members), np.concatenate(set_ids))

    def expand_mask(self, mask: np.ndarray) -> np.ndarray:
        """Return `mask` with the samples added that share a set with one in it."""
        expanded = mask.copy()
        expanded[self.members[np.isin(self.set_ids, self.set_ids[mask[self.members]])]] = True
        return expanded

    def compute_components(self, sample_count: int) -> np.ndarray:
        """Return an ID for each sample, which is equal if a chain of sets connects two samples.

        This is hooking and pointer jumping (Shiloach and Vishkin, 1982). Importing SciPy's
        `connected_components` would take a twentieth of the time to read 50,000 files.
        """
        roots = np.arange(sample_count)
        while len(self.members):
            member_roots, set_roots = (
                roots[self.members],
                np.full(self.set_ids.max() + 1, sample_count),
            )
            np.minimum.at(set_roots, self.set_ids, member_roots)
            if np.array_equal(member_roots, set_roots[self.set_ids]):
                break
            np.minimum.at(roots, member_roots, set_roots[self.set_ids])
            while not np.array_equal(roots, ancestors := roots[roots]):
                roots = ancestors
        return (np.cumsum(roots == np.arange(sample_count)) - 1)[roots]


class Edges(NamedTuple):
    """Evidence that two samples belong together, where a weight of 1 suffices for a pair."""

    pairs: np.ndarray = np.empty((0, 2), int)
    weights: np.ndarray = np.empty(0)

    @classmethod
    def concatenate(cls, parts: Iterable["Edges"]) -> Self:
        return cls(*map(np.concatenate, zip(cls(), *parts, strict=True)))

    def compute_cut_fractions(self, group_ids: np.ndarray) -> np.ndarray:
        """Return for each group the fraction of its edge weight that leads to other groups."""
        ends, count = group_ids[self.pairs], group_ids.max() + 1
        cut_weights = self.weights * (ends[:, 0] != ends[:, 1])
        total = np.bincount(ends.ravel(), self.weights.repeat(2), count)
        return np.bincount(ends.ravel(), cut_weights.repeat(2), count) / np.maximum(total, 1e-9)


def merge_groups(
    group_ids: np.ndarray,
    edges: Edges,
    y: np.ndarray | None = None,
    min_affinity: float = WEAK_AFFINITY,
) -> np.ndarray:
    """Agglomerate groups. In each round, those that are each other's strongest neighbor merge.

    With the class indices `y`, the size of a group is limited to a fraction of its class.
    """
    count, (pairs, weights) = group_ids.max() + 1, edges
    sizes = np.bincount(group_ids).astype(float)
    fractions = np.zeros(count) if y is None else np.bincount(group_ids, 1 / np.bincount(y)[y])
    first, second = group_ids[pairs].astype(np.int64).T
    merged_ids = identity = np.arange(count)
    while True:
        # A pair that exceeds the size limit can never merge later.
        is_open = (first != second) & (fractions[first] + fractions[second] < MAX_STRONG_FRACTION)
        keys = (np.minimum(first, second) * count + np.maximum(first, second))[is_open]
        keys, edge_ids = np.unique(keys, return_inverse=True)
        (first, second), weights = np.divmod(keys, count), np.bincount(edge_ids, weights[is_open])
        affinities = weights / np.minimum(sizes[first], sizes[second]).clip(max=MAX_AFFINITY_SIZE)
        is_small = fractions[first] + fractions[second] < MAX_WEAK_FRACTION
        eligible = np.flatnonzero(affinities >= np.where(is_small, min_affinity, STRONG_AFFINITY))
        if not len(eligible):
            return merged_ids[group_ids]
        eligible = eligible[np.argsort(-affinities[eligible], kind="stable")]
        best_ranks, ranks = np.full(count, len(eligible)), np.arange(len(eligible))
        for end in (first, second):
            np.minimum.at(best_ranks, end[eligible], ranks)
        mutual = eligible[
            (best_ranks[first[eligible]] == ranks) & (best_ranks[second[eligible]] == ranks)
        ]
        targets = identity.copy()
        targets[second[mutual]] = first[mutual]
        merged_ids, first, second = targets[merged_ids], targets[first], targets[second]
        sizes, fractions = (np.bincount(targets, values, count) for values in (sizes, fractions))
