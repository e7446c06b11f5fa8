"""Deciding which samples must share a split: named groups, duplicates and near duplicates."""

from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from evocnn.data.options import DataOptions
from evocnn.data.samples import Samples
from evocnn.data.splitting.graph import Edges, SampleSets, merge_groups
from evocnn.data.splitting.near_duplicates import clips, copies, frames, hashes, patterns, windows
from evocnn.data.splitting.near_duplicates.thumbnails import compute_normalized_thumbnails
from evocnn.errors import format_option

MIN_VALUE_COUNT = 16
"""Samples with fewer values per channel are similar by chance."""

MAX_ISOLATED_CUT, MAX_VIDEO_CUT = 0.001, 0.03
"""Limits on the fraction of a group's edge weight that leads to other groups. Above the first,
other groups may contain frames of the same video. Above the second, it is not a set of videos."""

MIN_INTERLEAVED_WEIGHT, MIN_INTERLEAVED_COUNT = 0.75, 2
"""A video is divided if this many held-out frames have this fraction of their weight elsewhere."""


class _Links(NamedTuple):
    identical_pairs: np.ndarray
    certain_pairs: np.ndarray
    likely_pairs: np.ndarray
    overlaps: SampleSets
    videos: frames.Frames


class Grouping(NamedTuple):
    group_ids: np.ndarray
    """Consecutive IDs, in the order in which groups are drawn into the held-out splits."""
    named_groups: SampleSets
    duplicates: SampleSets
    """Samples that are identical, or all but identical."""
    near_duplicates: SampleSets = SampleSets()
    frame_edges: Edges = Edges()
    """Both hold only what is certain, and refer to one sample of each set of `duplicates`."""
    note: str = ""
    """Describes the near duplicates, if there are any."""

    def find_overlapping(self, mask: np.ndarray) -> np.ndarray:
        """Return `mask` with the samples added that directly overlap one in it.

        Unlike a group, this is not transitive: it adds only the windows that share values.
        """
        expanded = self.duplicates.expand_mask(mask)
        near = self.near_duplicates.expand_mask(expanded) | self._find_divided_videos(expanded)
        return self.duplicates.expand_mask(near) | self.named_groups.expand_mask(mask)

    def _find_divided_videos(self, mask: np.ndarray) -> np.ndarray:
        pairs, weights = self.frame_edges
        total = np.bincount(pairs[:, 0], weights, len(mask))
        outside = np.bincount(pairs[:, 0], weights * ~mask[pairs[:, 1]], len(mask))
        is_interleaved = mask & (outside > MIN_INTERLEAVED_WEIGHT * total)
        is_divided = np.bincount(self.group_ids, is_interleaved) >= MIN_INTERLEAVED_COUNT
        is_video = self.frame_edges.compute_cut_fractions(self.group_ids) < MAX_VIDEO_CUT
        return (is_divided & is_video)[self.group_ids]


def compute_group_ids(samples: Samples, seed: int) -> np.ndarray:
    """Return the group IDs that follow from named groups and exact duplicates alone."""
    components = SampleSets.concatenate(_find_exact_sets(samples)).compute_components(
        len(samples.labels)
    )
    return _shuffle_groups(components, samples, seed)


def group_samples(samples: Samples, y: np.ndarray, options: DataOptions, seed: int) -> Grouping:
    """The result depends only on `seed` and the samples, not on their order."""
    named_groups, duplicates = _find_exact_sets(samples)
    if (
        options.is_column_disabled("group")
        or prod(samples.layout.stored_shape[:2]) < MIN_VALUE_COUNT
    ):
        return Grouping(compute_group_ids(samples, seed), named_groups, duplicates)
    class_indices = _list_distinct_samples(samples, y)
    # The matrices are too small for more threads to help.
    with threadpool_limits(1, "blas"):
        links = _find_links(samples, class_indices)
        exact_sets = SampleSets.concatenate([named_groups, duplicates])
        group_ids = _merge_links(links, exact_sets, samples, y)
        if verified := _remove_chance_links(
            links, patterns.ChanceTest(samples, y, class_indices, group_ids)
        ):
            links, group_ids = verified, _merge_links(verified, exact_sets, samples, y)
    identical_pairs, certain_pairs, likely_pairs, overlaps, (frame_edges, is_certain) = links
    identical = SampleSets.from_pairs(identical_pairs)
    duplicate_ids = SampleSets.concatenate([duplicates, identical]).compute_components(len(y))
    duplicates = SampleSets.from_keys(np.arange(len(y)), duplicate_ids)
    near_duplicates = SampleSets.concatenate([SampleSets.from_pairs(certain_pairs), overlaps])
    is_entangled = frame_edges.compute_cut_fractions(group_ids) > MAX_ISOLATED_CUT
    group_ids = _shuffle_groups(group_ids, samples, seed, is_entangled)
    merged_pairs = likely_pairs[np.equal(*group_ids[likely_pairs].T)]
    members = {
        "near duplicates": np.concatenate([identical.members, merged_pairs.ravel()]),
        "overlapping windows": overlaps.members,
        "consecutive frames": frame_edges.pairs.ravel(),
    }
    note = _describe_near_duplicates(members, group_ids)
    certain_edges = frame_edges if is_certain else Edges()
    return Grouping(group_ids, named_groups, duplicates, near_duplicates, certain_edges, note)


def _find_exact_sets(samples: Samples) -> tuple[SampleSets, SampleSets]:
    """Return the named groups and the duplicates."""
    duplicates = SampleSets.from_keys(np.arange(len(samples.labels)), samples.content_hashes)
    if samples.groups is None:
        return SampleSets(), duplicates
    members = np.flatnonzero(samples.groups != "")
    return SampleSets.from_keys(members, samples.groups[members]), duplicates


def _list_distinct_samples(samples: Samples, y: np.ndarray) -> list[np.ndarray]:
    """Return each class's indices without duplicates, in the order of their content hashes."""
    order = np.lexsort((samples.content_hashes, y))
    order = order[
        np.r_[True, (np.diff(samples.content_hashes[order]) != 0) | (np.diff(y[order]) != 0)]
    ]
    return np.split(order, np.cumsum(np.bincount(y[order]))[:-1])


def _find_links(samples: Samples, class_indices: list[np.ndarray]) -> _Links:
    """Of the images that are all but identical, only one is compared with the others."""
    identical_pairs, distinct_indices, class_thumbnails = [], [], []
    for indices in class_indices:
        thumbnails = compute_normalized_thumbnails(samples, indices)
        representatives = hashes.find_representatives(samples, indices, thumbnails)
        is_first = representatives == np.arange(len(indices))
        identical_pairs.append(np.column_stack([indices, indices[representatives]])[~is_first])
        distinct_indices.append(indices[is_first])
        class_thumbnails.append(thumbnails[is_first])
    found = map(partial(copies.find_copies, samples), distinct_indices, class_thumbnails)
    likely_pairs, certain_pairs = map(np.concatenate, zip(*found, strict=True))
    copy_edges = Edges(likely_pairs, np.ones(len(likely_pairs)))
    return _Links(
        np.concatenate(identical_pairs),
        certain_pairs,
        likely_pairs,
        _find_overlaps(samples, distinct_indices),
        frames.find_frames(samples, distinct_indices, class_thumbnails, copy_edges),
    )


def _merge_links(
    links: _Links, exact_sets: SampleSets, samples: Samples, y: np.ndarray
) -> np.ndarray:
    pairs = SampleSets.from_pairs(np.concatenate([links.identical_pairs, links.certain_pairs]))
    components = SampleSets.concatenate([exact_sets, pairs, links.overlaps]).compute_components(
        len(y)
    )
    copy_edges = Edges(links.likely_pairs, np.ones(len(links.likely_pairs)))
    edges = Edges.concatenate([copy_edges, links.videos.edges])
    return merge_groups(_shuffle_groups(components, samples, 0), edges, y)


def _remove_chance_links(links: _Links, test: patterns.ChanceTest) -> _Links | None:
    """Return None unless most of the similar samples are so by chance."""
    frame_pairs = links.videos.edges.pairs
    nearest_pairs = frame_pairs[np.unique(frame_pairs[:, 0], return_index=True)[1]]
    pairs = np.concatenate([links.identical_pairs, links.likely_pairs, nearest_pairs])
    if not len(pairs) or not test.are_mostly_chance(pairs):
        return None
    identical, certain, likely = map(test.select_copies, links[:3])
    return _Links(identical, certain, likely, links.overlaps, frames.Frames())


def _find_overlaps(samples: Samples, class_indices: list[np.ndarray]) -> SampleSets:
    finders = {"signal": windows.find_overlapping_windows, "sound": clips.find_overlapping_clips}
    if not (find := finders.get(samples.layout.kind)):
        return SampleSets()
    return SampleSets.concatenate(find(samples, indices) for indices in class_indices)


def _shuffle_groups(
    group_ids: np.ndarray, samples: Samples, seed: int, is_last: np.ndarray | None = None
) -> np.ndarray:
    """Renumber the groups in a random order that depends only on `seed` and the data."""
    mask, factor = np.random.SeedSequence(seed).generate_state(2, np.uint64)
    shuffle_keys = np.full(group_ids.max() + 1, np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(shuffle_keys, group_ids, (samples.file_hashes ^ mask) * (factor | np.uint64(1)))
    ranks = np.unique(shuffle_keys[group_ids], return_inverse=True)[1]
    if is_last is None:
        return ranks
    return np.unique(ranks + len(ranks) * is_last[group_ids], return_inverse=True)[1]


def _describe_near_duplicates(members: dict[str, np.ndarray], group_ids: np.ndarray) -> str:
    if not (kinds := [kind for kind, indices in members.items() if len(indices)]):
        return ""
    indices = np.unique(np.concatenate(list(members.values())))
    group_count = len(np.unique(group_ids[indices]))
    return (
        f"{len(indices):,} samples are {' or '.join(kinds)}, and form {group_count:,} "
        f"group{'s' * (group_count > 1)}; {format_option('group_column', 'none')} disables this"
    )
