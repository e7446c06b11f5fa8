"""Dropout masks from a counter-based hash, so that NumPy and JAX compute identical masks."""

from typing import Any

import jax
import numpy as np

from evocnn.nn.layers.layout import Layout, broadcast_to_positions, merge_spatial_axes

_COUNTER_MULTIPLIER = np.uint32(0x9E3779B9)
_HASH_MULTIPLIERS = np.uint32(0x85EBCA6B), np.uint32(0xC2B2AE35)
"""Of MurmurHash3's finalizer."""


def sample_dropout_mask(keys: Any, channels: range, rate: Any) -> Any:
    """Return a (samples, channels) array of 0 and 1 / (1 - rate), in the library of `keys`.

    `keys` has a random uint32 for each sample. Layers with disjoint `channels` are independent.
    """
    xp = keys.__array_namespace__()
    counters = xp.arange(len(channels), dtype=xp.uint32) + np.uint32(channels.start)
    bits = keys[:, None] + counters * _COUNTER_MULTIPLIER
    for shift, multiplier in zip((16, 13), _HASH_MULTIPLIERS, strict=True):
        bits = (bits ^ (bits >> shift)) * multiplier
    is_kept = (bits >> 8).astype(xp.float32) >= rate * 2**24
    return (is_kept / (1 - rate)).astype(xp.float32)


def apply_dropout(x: jax.Array, mask: jax.Array, layout: Layout) -> jax.Array:
    values = merge_spatial_axes(x, layout)
    return (values * broadcast_to_positions(mask, values)).reshape(x.shape).astype(x.dtype)
