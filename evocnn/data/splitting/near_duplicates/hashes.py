"""Finding images that are all but identical by a perceptual hash, however many there are.

The neighbor searches then need only one image of each set.
"""

import numpy as np

from evocnn.data.samples import Samples
from evocnn.data.splitting.near_duplicates.thumbnails import compute_details

MIN_CLASS_SIZE = 64
MAX_THUMBNAIL_RATIO, REFERENCE_QUANTILE = 0.03, 0.2
"""Relative to this quantile of the distances between random images of the class."""

MAX_DETAIL_DISTANCE = 0.15
"""Beyond this median, the thumbnails match only because they average out independent noise."""

REFERENCE_PAIR_COUNT, DETAIL_PAIR_COUNT = 1000, 32


def find_representatives(
    samples: Samples, indices: np.ndarray, thumbnails: np.ndarray
) -> np.ndarray:
    """Return for each image of a class the first row that is all but identical to it.

    `thumbnails` are normalized, so their signs are an average hash.
    """
    rows, vectors = np.arange(len(indices)), thumbnails.reshape(len(indices), -1)
    if samples.layout.kind != "image" or len(indices) < MIN_CLASS_SIZE:
        return rows
    bits = np.packbits(vectors > 0, axis=1)
    hashes = np.pad(bits, ((0, 0), (0, 8 - bits.shape[1]))).view(np.uint64).ravel()
    _, first_rows, hash_ids = np.unique(hashes, return_index=True, return_inverse=True)
    first, second = np.random.default_rng(0).integers(len(rows), size=(2, REFERENCE_PAIR_COUNT))
    reference = np.quantile(
        np.linalg.norm(vectors[first] - vectors[second], axis=1), REFERENCE_QUANTILE
    )
    candidates = first_rows[hash_ids]
    distances = np.linalg.norm(vectors - vectors[candidates], axis=1)
    is_match = (distances < MAX_THUMBNAIL_RATIO * reference) & (candidates != rows) & (hashes != 0)
    if not len(probe := rows[is_match][:DETAIL_PAIR_COUNT]):
        return rows
    differences = compute_details(samples, indices[probe]) - compute_details(
        samples, indices[candidates[probe]]
    )
    has_noise = np.median(np.linalg.norm(differences, axis=(1, 2))) > MAX_DETAIL_DISTANCE
    return rows if has_noise else np.where(is_match, candidates, rows)
