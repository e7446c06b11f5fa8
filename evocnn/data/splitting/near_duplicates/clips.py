"""Finding audio clips that overlap in time, from their spectrograms.

The fingerprint is that of Haitsma and Kalker (2002): the signs of the differences between adjacent
bands and frames. The start of each clip is compared with every position of similar clips.
"""

import numpy as np

from evocnn.data.samples import Samples
from evocnn.data.splitting.graph import SampleSets
from evocnn.data.splitting.near_duplicates import neighbors
from evocnn.data.splitting.near_duplicates.thumbnails import (
    compute_thumbnails,
    gather_rows,
    get_views,
)

LEAF_SIZE = 128
MAX_BANDS, MAX_FRAMES, MIN_BANDS, MIN_FRAMES = 64, 256, 8, 12
QUERY_FRAMES = 16
DYNAMIC_RANGE_DB = 70
"""Weaker bands hold only the spectral leakage of synthetic tones, which many clips share."""

MIN_SCORE = 11
"""The sum of the products of two fingerprints, divided by the square root of their size."""


def find_overlapping_clips(samples: Samples, indices: np.ndarray) -> SampleSets:
    """`indices` are the distinct samples of one class."""
    views = [view[:, :MAX_BANDS, :MAX_FRAMES, 0] for view in get_views(samples)]
    _, band_count, frame_count = views[0].shape
    if band_count < MIN_BANDS or frame_count < MIN_FRAMES:
        return SampleSets()
    spectra = compute_thumbnails(samples, indices).mean(axis=(1, 3))
    pairs = [
        indices[leaf][_match_clips(gather_rows(views, indices[leaf]))]
        for leaf in neighbors.iterate_leaves(spectra, LEAF_SIZE)
    ]
    return SampleSets.from_pairs(np.concatenate(pairs))


def _match_clips(spectrograms: np.ndarray) -> np.ndarray:
    """Return the pairs of rows for which the first starts within the second."""
    floors = spectrograms.max(axis=(1, 2), keepdims=True) - DYNAMIC_RANGE_DB
    spectrograms = np.maximum(spectrograms, floors)
    # The first and last frames include padding.
    contrasts = np.diff(spectrograms[:, :, 1:-1], axis=1).transpose(0, 2, 1)
    contrasts = contrasts[:, 1:] + contrasts[:, :-1]
    changes = contrasts[:, 2:] - contrasts[:, :-2]
    clip_count, frame_count, band_count = changes.shape
    queries = np.sign(changes[:, : min(QUERY_FRAMES, frame_count // 3)]).reshape(clip_count, -1)
    is_match = np.zeros((clip_count, clip_count), bool)
    # The sums of adjacent frames serve offsets that are not multiples of the hop.
    for shifted in (changes, changes[:, 1:] + changes[:, :-1]):
        signs = np.sign(shifted).reshape(clip_count, -1)
        windows = np.lib.stride_tricks.sliding_window_view(signs, queries.shape[1], axis=1)
        for row, positions in enumerate(windows[:, ::band_count]):
            scores = (queries @ positions.copy().T).max(axis=1)
            is_match[:, row] |= scores > MIN_SCORE * np.sqrt(queries.shape[1])
    np.fill_diagonal(is_match, False)
    # What most of a class has in common is its pattern, not a recording.
    is_rare = is_match.sum(axis=1, keepdims=True) <= clip_count // 2
    return np.argwhere(is_match & is_rare)
