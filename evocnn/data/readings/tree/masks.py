"""Finding the segmentation masks among a dataset's images.

A name alone is not enough, since `mask` is also a class of photographs.
"""

import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from evocnn.data.sources.names import (
    AUDIO_SUFFIXES,
    CONTAINER_WORDS,
    get_stem,
    get_suffix,
    tokenize_name,
)

PROBE_FILE_COUNT, MAX_MASKS_PER_IMAGE = 5, 4
MIN_MASK_FLATNESS, MIN_FLATNESS_MARGIN = 0.75, 0.15
"""Of the fraction of pixels that equal their neighbor: in masks, and over that in other images."""

_WORDS = (
    "mask|trimap|seg|segmentation|gt|truth|groundtruth|label|annot|annotation|manual|superpixel"
)
_MASK_WORD = re.compile(rf"({_WORDS})s?\d*")
_MASK_SUFFIX = re.compile(rf"[-_. ]({_WORDS})s?([-_ ]?\d+)?$", re.IGNORECASE)
_MASK_PREFIX = re.compile(rf"^({_WORDS})s?[-_. ]", re.IGNORECASE)


def is_mask_name(name: str) -> bool:
    return any(map(_MASK_WORD.fullmatch, tokenize_name(name)))


def find_masks(root: Path, files: Sequence[str]) -> set[str]:
    text = "\n".join(files).lower()
    if not any(word in text for word in _WORDS.split("|")):
        return set()

    @cache
    def find_mask_directory(directory: str) -> str | None:
        return next(filter(is_mask_name, reversed(directory.split("/"))), None)

    # The files with the same marker, each with the stem of the image that it would belong to.
    candidates = defaultdict[str, dict[str, str]](dict)
    images = []
    for file in (file for file in files if get_suffix(file) not in AUDIO_SUFFIXES):
        directory, stem = file.rpartition("/")[0], get_stem(file)
        if match := _MASK_SUFFIX.search(stem) or _MASK_PREFIX.match(stem):
            marker = match[1].lower() + ("/" if find_mask_directory(directory) else "")
            candidates[marker][file] = stem[: match.start()] + stem[match.end() :]
        elif name := find_mask_directory(directory):
            candidates[f"/{name}"][file] = stem
        else:
            images.append(file)

    originals = {(_normalize_directory(f.rpartition("/")[0], False), get_stem(f)) for f in images}
    masks: set[str] = set()
    for marker, stems in candidates.items():
        # A class directory `mask` has no counterpart in the same directory or in `images`.
        pair_count = sum(
            (_normalize_directory(file.rpartition("/")[0], "/" in marker), stem) in originals
            for file, stem in stems.items()
        )
        others = images or [f for key, group in candidates.items() if key != marker for f in group]
        if 2 * pair_count > len(stems) or _are_flat(root, list(stems), others):
            masks.update(stems)
    return masks


@lru_cache
def _normalize_directory(directory: str, is_mask: bool) -> tuple[str, ...]:
    """Return the directory names, which are equal for `a/images` and `a/masks`."""
    return tuple(
        "" if name.lower() in CONTAINER_WORDS or (is_mask and is_mask_name(name)) else name
        for name in directory.split("/")
    )


def _are_flat(root: Path, files: Sequence[str], others: Sequence[str]) -> bool:
    flatness = (
        _measure_flatness(root, files) if MAX_MASKS_PER_IMAGE * len(others) >= len(files) else 0
    )
    if flatness < MIN_MASK_FLATNESS:
        return False
    return flatness - _measure_flatness(root, others) >= MIN_FLATNESS_MARGIN


def _measure_flatness(root: Path, files: Sequence[str]) -> float:
    """Return the median fraction of pixels that equal their left neighbor, in a few `files`."""
    from PIL import Image

    def measure_file(file: str) -> float:
        try:
            with warnings.catch_warnings(action="error"), Image.open(root / file) as image:
                pixels = np.asarray(image)
                return float(np.mean(pixels[:, 1:] == pixels[:, :-1]))
        except (
            Exception
        ):  # Decoders raise arbitrary exceptions. The file is reported if it is read.
            return 0

    return float(np.median([*map(measure_file, files[:: max(len(files) // PROBE_FILE_COUNT, 1)])]))
