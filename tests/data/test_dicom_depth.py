"""DICOM's bit depth, padding and identifiers."""

import numpy as np
import pydicom
import pytest
from msgspec.structs import replace
from PIL import Image

from evocnn import InputError, inspect
from evocnn.data.decoding.dicom import select_group_ids
from evocnn.data.inference_inputs import open_inference_inputs
from evocnn.data.info import Layout
from evocnn.data.options import DataOptions
from evocnn.data.sources.reader import read_samples

FRACTIONS = np.random.default_rng(0).uniform(0.2, 0.6, (12, 6, 6))


def write_scan(path, stored, bits, photometric="MONOCHROME2", padding=None, **elements):
    (scan := pydicom.Dataset()).update(elements)
    scan.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dtype = np.dtype(f"{'i' if stored.min() < 0 else 'u'}{1 + (bits > 8)}")
    scan.set_pixel_data(stored.round().astype(dtype), photometric, bits)
    if padding is not None:
        scan.add_new("PixelPaddingValue", "US", padding % 2**16)
    path.parent.mkdir(parents=True, exist_ok=True)
    scan.save_as(path, enforce_file_format=True)
    return path


def write_dataset(directory, declared_bits=(12,), used_bits=None):
    for index, fractions in enumerate(FRACTIONS):
        bits = declared_bits[index // 2 % len(declared_bits)]
        path = directory / "ab"[index % 2] / f"{index:02}.dcm"
        write_scan(path, fractions * (2 ** (used_bits or bits) - 1), bits)
    return directory


def read_input(path, info):
    (source,) = open_inference_inputs(path, info)
    return next(source.iterate_batches(info)).x[0, ..., 0]


@pytest.fixture(scope="module")
def info_12_bit(tmp_path_factory):
    return inspect(write_dataset(tmp_path_factory.mktemp("scans"))).dataset.info


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("encoding", ["plain", "inverted", "signed"])
def test_every_depth_is_mapped_to_the_training_depth(info_12_bit, bits, encoding, tmp_path):
    fractions = 1 - FRACTIONS[0] if encoding == "inverted" else FRACTIONS[0]
    stored = fractions * (2**bits - 1) - 2 ** (bits - 1) * (encoding == "signed")
    photometric = "MONOCHROME1" if encoding == "inverted" else "MONOCHROME2"
    actual = read_input(write_scan(tmp_path / "a.dcm", stored, bits, photometric), info_12_bit)
    np.testing.assert_allclose(actual, FRACTIONS[0] * 4095, atol=4096 / 2**bits)


def test_dark_and_bright_scans_are_accepted_and_unknown_scales_refused(info_12_bit, tmp_path):
    for gain in (0.02, 1.6):
        path = write_scan(tmp_path / "a.dcm", FRACTIONS[0] * gain * 16383, 14)
        np.testing.assert_allclose(
            read_input(path, info_12_bit), FRACTIONS[0] * gain * 4095, atol=1
        )
    with pytest.raises(InputError, match="declares 16 bits"):
        read_input(write_scan(tmp_path / "a.dcm", FRACTIONS[0] * 4095, 16), info_12_bit)
    Image.fromarray((FRACTIONS[0] * 255).astype("u1")).save(tmp_path / "a.png")
    with pytest.raises(InputError, match="has 8 bits"):
        read_input(tmp_path / "a.png", info_12_bit)


@pytest.mark.parametrize(("declared_bits", "used_bits"), [((12, 10, 12, 14), None), ((12, 16), 12)])
def test_training_set_of_mixed_depth_gets_one_scale(declared_bits, used_bits, tmp_path):
    samples = read_samples(write_dataset(tmp_path, declared_bits, used_bits))
    order = [int(name[2:4]) for name in samples.names]
    np.testing.assert_allclose(samples.parts[0], FRACTIONS[order] * 4095, atol=3)


def test_old_layout_keeps_stored_values_and_refuses_other_depths(info_12_bit, tmp_path):
    old_info = replace(info_12_bit, layout=Layout((6, 6)), value_range=None)
    for bits in (10, 14):
        with pytest.raises(InputError, match="Scale them as in training"):
            read_input(write_scan(tmp_path / "a.dcm", FRACTIONS[0] * 2**bits, bits), old_info)
    directory = write_dataset(tmp_path / "mixed", (12, 14))
    assert read_samples(directory).parts[0].max() == pytest.approx(0.6 * 4095, rel=0.01)
    resumed = read_samples(directory, DataOptions(), old_info.layout)
    assert resumed.parts[0].max() == pytest.approx(0.6 * 16383, rel=0.01)


def test_ct_keeps_hounsfield_units_at_any_depth_and_fills_its_padding(tmp_path):
    units = (FRACTIONS * 2000 - 1000).round()
    units[:, 0] = units[:, 1:].min(axis=(1, 2))[:, None]
    for index, image in enumerate(units):
        bits, intercept, padding = ((12, -1024, 4095), (16, 0, -32000), (14, -8192, 0))[index % 3]
        stored = image - intercept
        stored[0] = padding
        rescaling = {"RescaleSlope": 1, "RescaleIntercept": intercept}
        path = tmp_path / "ab"[index % 2] / f"{index:02}.dcm"
        write_scan(path, stored, bits, padding=padding, Modality="CT", **rescaling)
    samples = read_samples(tmp_path)
    order = [int(name[2:4]) for name in samples.names]
    np.testing.assert_array_equal(samples.parts[0], units[order])


@pytest.mark.parametrize(
    ("file_ids", "expected", "attribute"),
    [
        (["Pa s1 r1", "pa s2 r2", "Pa s3 r3"], ["Pa", "pa", "Pa"], "patient ID"),
        ([" s1 r1", " s1 r2", " s2 r3"], ["s1", "s1", "s2"], "study UID"),
        (["X7 s1 r1", "X7 s1 r2", "X7 s2 r3"], ["s1", "s1", "s2"], "study UID"),
        (["X7 s1 r1", "X7 s1 r1", "X7 s1 r2"], ["r1", "r1", "r2"], "series UID"),
        (["A s1 r1", " s1 r2", "Anonymous s2 r3", "  r4"], ["A", "A", "s2", "r4"], "study UID"),
        (["X7 s1 r1", "X7 s1 r1"], ["X7", "X7"], "patient ID"),
    ],
)
def test_groups_fall_back_to_the_study_and_the_series(file_ids, expected, attribute):
    assert select_group_ids([tuple(ids.split(" ")) for ids in file_ids]) == (expected, attribute)


def test_studies_are_the_groups_of_anonymized_files(tmp_path):
    for index, fractions in enumerate(FRACTIONS):
        path = tmp_path / "ab"[index % 2] / f"{index}.dcm"
        write_scan(path, fractions * 4095, 12, PatientID="", StudyInstanceUID=f"1.2.{index // 2}")
    assert set(read_samples(tmp_path).groups) == {f"1.2.{study}" for study in range(6)}
