"""Decoding a DICOM file by its header: physical units, bit depth, polarity and padding."""

import io
import re
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from evocnn.data.limits import check_pixel_count
from evocnn.errors import InputError, import_optional_dependency

PHYSICAL_MODALITIES = ("CT", "PT", "RTDOSE")
GROUP_ATTRIBUTES = {
    "PatientID": "patient ID",
    "StudyInstanceUID": "study UID",
    "SeriesInstanceUID": "series UID",
}

_PLACEHOLDER_ID = re.compile(r"\W*|anon(ym(ous|i[sz]ed))?|unknown|none|n/?a|removed", re.IGNORECASE)


class DicomImage(NamedTuple):
    values: np.ndarray
    ids: tuple[str, ...]
    """The values of `GROUP_ATTRIBUTES`."""
    stored_range: tuple[int, int] | None = None
    """The range of the bit depth, for a grayscale image without physical units."""


def decode_dicom(content: bytes, *, fill_padding: bool) -> DicomImage:
    pydicom = import_optional_dependency("pydicom", "dicom", "To read DICOM")
    file = pydicom.dcmread(io.BytesIO(content))
    if not any(f"{prefix}PixelData" in file for prefix in ("", "Float", "DoubleFloat")):
        raise ValueError("it is a DICOM file without pixel data")
    if (frame_count := int(file.get("NumberOfFrames") or 1)) > 1:
        raise ValueError(f"it contains {frame_count} frames; save one frame per file")
    check_pixel_count(file.Rows * file.Columns)
    decoder = pydicom.pixels.get_decoder(file.file_meta.TransferSyntaxUID)
    if not decoder.is_available:  # A ValueError would cache the file as unreadable.
        raise InputError(
            f"The data contains DICOM files compressed as {decoder.UID.name}. To read them, "
            f"install one of pydicom's plugins: {'; '.join(decoder.missing_dependencies)}."
        )
    values, stored_range = file.pixel_array, None
    if file.PhotometricInterpretation == "PALETTE COLOR":
        values = pydicom.pixels.apply_color_lut(values, file)
        values = (values >> 8 * (values.itemsize - 1)).astype(np.uint8)  # As other color images.
    elif values.ndim == 2:
        values, stored_range = _decode_grayscale(file)
        if fill_padding and (is_padding := _find_padding(file)).any():
            values[is_padding] = 0 if is_padding.all() else values[~is_padding].min()
    ids = tuple(str(file.get(keyword) or "") for keyword in GROUP_ATTRIBUTES)
    return DicomImage(np.atleast_3d(values), ids, stored_range)


def _decode_grayscale(file: Any) -> tuple[np.ndarray, tuple[int, int] | None]:
    """Return floats, so that 8-bit scans are not rescaled to the range of 16-bit ones."""
    from pydicom.pixels import apply_modality_lut

    # An enhanced DICOM file stores its modality transform in a nested sequence.
    groups = chain(*(file.get(f"{n}FunctionalGroupsSequence", ()) for n in ("PerFrame", "Shared")))
    transform = next(chain(*(g.get("PixelValueTransformationSequence", ()) for g in groups)), file)
    values = apply_modality_lut(file.pixel_array, transform).astype(np.float32)
    if "PixelData" not in file:
        return values, None
    min_value = -(2 ** (file.BitsStored - 1)) * file.PixelRepresentation
    stored_range = min_value, min_value + 2**file.BitsStored - 1
    bounds = apply_modality_lut(np.array(stored_range), transform)
    if file.PhotometricInterpretation == "MONOCHROME1":  # The minimum value is white.
        values = np.float32(bounds.sum()) - values
    is_physical = file.get("Modality") in PHYSICAL_MODALITIES or tuple(bounds) != stored_range
    return values, None if is_physical else stored_range


def _find_padding(file: Any) -> np.ndarray:
    stored = file.pixel_array
    prefix = {"float32": "Float", "float64": "DoubleFloat"}.get(stored.dtype.name, "")
    limits = [file.get(f"{prefix}PixelPadding{suffix}") for suffix in ("Value", "RangeLimit")]
    if not (limits := [limit for limit in limits if limit is not None]):
        return np.zeros(stored.shape, bool)
    bounds = np.array(limits).astype(stored.dtype)  # Writers often store -2000 as 63536.
    return np.isnan(stored) | ((bounds.min() <= stored) & (stored <= bounds.max()))


def convert_depth(
    values: np.ndarray, source: tuple[int, int], target: tuple[int, int]
) -> np.ndarray:
    """Map the range `source` to `target`. Zero stays zero unless the signedness differs."""
    scale = np.float32((target[1] - target[0]) / (source[1] - source[0]))
    # Many devices declare unsigned values as signed.
    is_signed = source[0] < 0 and (target[0] < 0 or values.min() < 0)
    if is_signed == (target[0] < 0):
        return values * scale
    return (values - source[0]) * scale + target[0]


def select_group_ids(file_ids: Sequence[tuple[str, ...]]) -> tuple[list[str], str]:
    """Return each file's first informative ID, and the name of the attribute that most use.

    An ID is informative unless it is empty, a placeholder, or the only one in the dataset.
    """
    groups, counts = [""] * len(file_ids), dict[str, int]()
    dicom_ids = {index: ids for index, ids in enumerate(file_ids) if ids}
    for level, name in enumerate(GROUP_ATTRIBUTES.values()):
        if len({ids[level] for ids in dicom_ids.values()}) < 2:
            continue
        level_ids = {
            index: ids[level]
            for index, ids in dicom_ids.items()
            if not _PLACEHOLDER_ID.fullmatch(ids[level])
        }
        # A file without a patient ID belongs to the patient of the other files of its study.
        owners = {value: groups[index] for index, value in level_ids.items() if groups[index]}
        pending = {index: value for index, value in level_ids.items() if not groups[index]}
        for index, value in pending.items():
            groups[index] = owners.get(value, value)
        counts[name] = len(pending)
    if not any(groups):
        return [ids[0] if ids else "" for ids in file_ids], GROUP_ATTRIBUTES["PatientID"]
    return groups, max(counts, key=counts.__getitem__)
