"""Hashes that identify a sample in another dataset."""

import numpy as np

from evocnn.data.layouts import reshape_to_nhwc
from evocnn.data.samples import Samples, compute_hash, iterate_chunks
from evocnn.data.splitting.near_duplicates.copies import create_dct_matrix
from evocnn.data.splitting.near_duplicates.thumbnails import (
    THUMBNAIL_SIDE,
    compute_thumbnails,
)

MAX_HASH_BITS = 4096
QUANTIZATION_LEVELS = 61.8034
"""Not an integer, so that round values do not fall on the boundary between two levels."""

MIN_SIGN_CHANGES = 16
"""With fewer sign changes, a difference hash would collide with those of other samples."""

MAX_AVERAGED_SIDE = 256
UNCERTAIN_BIT_COUNT, MAX_AMBIGUOUS_FRACTION = 6, 0.02
"""If more samples match another one of their own dataset, its images are too uniform to hash."""


def compute_sample_hashes(samples: Samples) -> np.ndarray:
    """Return each sample's file hash, content hash and two perceptual hashes.

    One is a difference hash of the first channel, which is invariant to dtype and scale. The other
    is a DCT hash, which is invariant to the image size too.
    """
    hashes: list[int] = []
    for part in samples.parts:
        for chunk in iterate_chunks(len(part), samples.layout):
            channel = (x := reshape_to_nhwc(part[chunk], samples.layout))[..., 0]
            values = channel.reshape(len(x), -1)[:, :: channel[0].size // MAX_HASH_BITS + 1]
            signs = values[:, 1:] > values[:, :-1]
            change_counts = np.count_nonzero(signs[:, 1:] != signs[:, :-1], axis=1)
            hashes += [
                compute_hash(bits.tobytes() if count >= MIN_SIGN_CHANGES else _quantize(sample))
                for bits, count, sample in zip(np.packbits(signs, 1), change_counts, x, strict=True)
            ]
    columns = samples.file_hashes, samples.content_hashes, np.array(hashes, np.uint64)
    return np.column_stack([*columns, _compute_dct_hashes(samples)[:, 0]])


def find_known_samples(
    samples: Samples, hashes: np.ndarray, known_hashes: np.ndarray
) -> np.ndarray:
    """Return a mask of the samples that have one of `known_hashes`, or nearly their DCT hash."""
    if not len(known_hashes):
        return np.zeros(len(hashes), bool)
    return np.isin(np.hstack([hashes, _compute_dct_hashes(samples)]), known_hashes).sum(axis=1) > 0


def _compute_dct_hashes(samples: Samples) -> np.ndarray:
    """Return each sample's hash, followed by those with its least certain bits flipped.

    Where such hashes would match by chance, return the content hashes.
    """
    fallback = samples.content_hashes[:, None]
    if samples.layout.kind != "image" or min(samples.layout.stored_shape[:2]) < THUMBNAIL_SIDE:
        return fallback
    thumbnails = compute_thumbnails(samples, np.arange(len(fallback)), MAX_AVERAGED_SIDE).mean(
        axis=1
    )
    matrix = create_dct_matrix(THUMBNAIL_SIDE, THUMBNAIL_SIDE)[:, 1:]
    coefficients = thumbnails.reshape(len(fallback), -1) @ matrix
    bits = np.uint64(1) << np.arange(matrix.shape[1], dtype=np.uint64)
    hashes = (bits * (coefficients > 0)).sum(axis=1, keepdims=True)
    for column in np.argsort(np.abs(coefficients))[:, :UNCERTAIN_BIT_COUNT].T:
        hashes = np.hstack([hashes, hashes ^ bits[column, None]])
    distinct = hashes[np.unique(fallback, return_index=True)[1]]
    keys, counts = np.unique(distinct[:, 0], return_counts=True)
    is_ambiguous = np.isin(hashes[:, 1:], keys).any(axis=1) | np.isin(
        hashes[:, 0], keys[counts > 1]
    )
    if is_ambiguous.mean() > MAX_AMBIGUOUS_FRACTION:
        return fallback
    return np.where(np.ptp(thumbnails, axis=(1, 2))[:, None] > 0, hashes, fallback)


def _quantize(sample: np.ndarray) -> bytes:
    values = sample.astype(np.float64) - sample.min()
    return np.round(values * (QUANTIZATION_LEVELS / (values.max() or 1))).tobytes()
