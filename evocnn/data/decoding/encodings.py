"""Refusing files whose encoding puts their values on another scale than the training data's."""

from collections.abc import Sequence

import numpy as np

from evocnn.data.info import DatasetInfo
from evocnn.data.ranges.bounds import MIN_16_BIT_PEAK, compute_input_bounds, get_value_range
from evocnn.data.ranges.measurement import MAX_COMPARED_SAMPLES, MAX_DEPTH_CONTRAST_RATIO
from evocnn.errors import InputError

NORMALIZED_AUDIO, UNNORMALIZED_AUDIO = "audio from -1 to 1", "audio far beyond -1 to 1"

EXACT_DICOM_ENCODINGS = frozenset(f"{bits}-bit DICOM" for bits in range(1, 16))
"""A header of 16 bits often describes the container, and not the data."""


def check_common_scale(values: np.ndarray, encodings: Sequence[str], paths: Sequence[str]) -> None:
    """Compare the contrast of a dataset's encodings, after their conversion to `values`."""
    if len(names := set(encodings)) == 1 or names <= EXACT_DICOM_ENCODINGS:
        return
    contrasts: dict[str, float] = {}
    for name in sorted(names):
        indices = [index for index, encoding in enumerate(encodings) if encoding == name]
        subset = indices[:: max(len(indices) // MAX_COMPARED_SAMPLES, 1)]
        spans = (float(values[index].max()) - float(values[index].min()) for index in subset)
        if positive_spans := [span for span in spans if span]:
            contrasts[name] = float(np.median(positive_spans))
    if UNNORMALIZED_AUDIO in names:
        first, second, remedy = UNNORMALIZED_AUDIO, NORMALIZED_AUDIO, "Scale all to -1 to 1"
    elif contrasts and max(contrasts.values()) > MAX_DEPTH_CONTRAST_RATIO * min(contrasts.values()):
        first, *_, second = sorted(contrasts, key=contrasts.__getitem__)
        remedy = "Convert all to the same bit depth and unit"
    else:
        return
    examples = [
        f"{paths[encodings.index(name)]} is {name} ({encodings.count(name):,} of the files)"
        for name in (first, second)
    ]
    raise InputError(
        f"The files' values are on different scales: {' and '.join(examples)}. "
        f"{remedy}, or remove one kind."
    )


def has_known_scale(encodings: Sequence[str], info: DatasetInfo) -> bool:
    """Return whether the headers prove that files have the training data's scale."""
    if info.from_files and info.dtype == "uint8":
        return set(encodings) <= {"8-bit"}
    low, high = info.layout.dicom_range or (0, 0)
    return {*encodings, f"{(high - low).bit_length()}-bit DICOM"} <= EXACT_DICOM_ENCODINGS


def find_unmappable_file(
    x: np.ndarray, encodings: Sequence[str], info: DatasetInfo
) -> tuple[int, str] | None:
    """Return the index of a file whose depth was not converted correctly, and the cause."""
    high = max(get_value_range(info).maxima)
    # 8-bit values are multiplied by 257 for a 16-bit model, and are otherwise unchanged.
    if info.dtype == "uint16":
        accepts_8_bits = high >= MIN_16_BIT_PEAK
    else:
        accepts_8_bits = compute_input_bounds(info).accepts_uint8
    if "8-bit" in encodings and not accepts_8_bits:
        return encodings.index("8-bit"), f"has 8 bits, but the training data reaches {high:.5g}"
    for index, encoding in enumerate(encodings):
        prefix, is_dicom = encoding.partition("-")[0], "DICOM" in encoding
        if not prefix.isdecimal() or encoding == "8-bit":
            continue
        bits = int(prefix)
        is_too_shallow = 2**bits < high / 2 and not (is_dicom and info.layout.dicom_range)
        # The division by 257 for an 8-bit model assumes 16 bits.
        if is_too_shallow or (info.dtype == "uint8" and bits < 16 and not is_dicom):
            return index, f"has {bits} bits, but the training data reaches {high:.5g}"

    low, full_scale = info.layout.dicom_range or (0, 255 if info.dtype == "uint8" else 65535)
    encoding = "16-bit DICOM" if info.layout.dicom_range else "16-bit"
    indices = [index for index, name in enumerate(encodings) if name == encoding]
    # After the mapping from 16 bits, values that have 14 stay below a quarter of the range.
    min_peak = min(np.ceil((full_scale - low) / 4), high / MAX_DEPTH_CONTRAST_RATIO)
    if full_scale - low < 65535 and indices and x[indices].max() <= min_peak:
        return indices[0], "declares 16 bits, but uses fewer, so that its scale is unknown"
    return None
