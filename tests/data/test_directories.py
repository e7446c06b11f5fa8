import csv
import json
import struct
import sys

import numpy as np
import pytest
import soundfile
from PIL import Image

from evocnn import InputError, errors, inspect
from evocnn.data.decoding import files, images
from evocnn.data.options import DataOptions
from evocnn.data.sources.reader import read_samples


def read_values(directory, **options):
    samples = inspect(directory, **options).dataset.samples
    return dict(zip(samples.names, samples.parts[0], strict=True))


def test_inspect_reports_classes_splits_and_skipped_files(cli, pets):
    for ignored in ("Thumbs.db", "cat/Thumbs.db", "cat/._p1.png", ".git/a.png", "dog/notes.txt"):
        (pets / ignored).parent.mkdir(exist_ok=True)
        (pets / ignored).write_text("ignored")
    (pets / "dog" / "truncated.png").write_bytes((pets / "cat" / "p0_0.png").read_bytes()[:60])
    (pets / "cat").rename(pets / "=cat")
    summary = json.loads(cli("inspect", pets, "--json").stdout)
    assert (summary["classes"], summary["shape"]) == (["=cat", "dog"], [6, 5, 1])
    assert summary["counts"] == {"train": 26, "validation": 8, "test": 6}
    assert [skipped["file"] for skipped in summary["skipped"]] == ["dog/truncated.png"]

    output = cli("inspect", pets, "--csv", "--group-pattern", r"p(\d)_|truncated").stdout
    rows = list(csv.DictReader(output.splitlines()))
    assert {row["label"] for row in rows} == {"'=cat", "dog"}
    assert len({(row["group"], row["split"]) for row in rows}) == 10

    (pets / "=cat").rename(pets / "猫\x1b")
    output = cli("inspect", pets, env={"PYTHONIOENCODING": "ascii"}).stdout
    assert "Skipped dog/truncated.png: it cannot be read" in output
    assert r"\u732b\x1b" in output  # Unprintable characters are escaped.


def test_split_directories_are_case_insensitive(tmp_path, write_image):
    for directory, count in (("TRAIN/cat", 4), ("TRAIN/dog", 4), ("Valid/Cat", 1), ("test/dog", 2)):
        for index in range(count):
            write_image(tmp_path / "extracted" / directory / f"{index}.PNG")
    expected = {"train": [4, 4], "validation": [1, 0], "test": [0, 2]}
    assert inspect(tmp_path).summary.class_counts == expected


def test_split_with_unknown_name_is_not_read_as_a_class(tmp_path, write_image):
    for index, directory in enumerate(("train/cat", "train/dog", "holdout/cat", "holdout/dog") * 5):
        write_image(tmp_path / directory / f"{index}.png")
    with pytest.raises(InputError, match="train has subdirectories, and so does holdout"):
        inspect(tmp_path)


def test_forced_layout_does_not_leak_through_the_cache(pets):
    default_layout = read_samples(pets).layout
    forced_layout = read_samples(pets, DataOptions(size=(3,))).layout
    assert (
        read_samples(pets, DataOptions(), forced_layout).layout == forced_layout != default_layout
    )
    assert read_samples(pets).layout == default_layout


def test_class_can_be_named_train(pets):
    (pets / "dog").rename(pets / "train")
    assert inspect(pets).summary.classes == ("cat", "train")


@pytest.mark.parametrize(
    "min_file_count",
    [pytest.param(100, id="processes", marks=pytest.mark.slow), pytest.param(1000, id="thread")],
)
def test_one_rgb_or_16_bit_file_promotes_the_format(
    tmp_path, write_image, monkeypatch, min_file_count
):
    monkeypatch.setattr(files, "MIN_FILES_FOR_PROCESSES", min_file_count)
    gray = [write_image(tmp_path / "ab"[n % 2] / f"{n:03}.png") for n in range(300)]
    rgb = write_image(tmp_path / "a" / "001.png", (6, 5, 3))
    gray_16_bit = write_image(tmp_path / "b" / "002.png", dtype=np.uint16)
    values = read_values(tmp_path)
    np.testing.assert_array_equal(values["a/000.png"][..., 2], gray[0].astype(int) * 257)
    np.testing.assert_array_equal(values["a/001.png"], rgb.astype(int) * 257)
    np.testing.assert_array_equal(values["b/002.png"][..., 0], gray_16_bit)


@pytest.mark.parametrize(
    ("shape", "step", "options", "expected_shape"),
    [
        ((128, 128), 0, {}, (128, 128, 1)),
        ((224, 224, 3), 0, {}, (224, 224, 3)),
        ((512, 512), 0, {}, (256, 256, 1)),
        ((200, 450, 3), 1, {}, (64, 143, 3)),
        ((200, 400, 3), 0, {"size": 32}, (16, 32, 3)),
    ],
)
def test_photos_are_downsampled_more_than_scans(
    tmp_path, write_image, shape, step, options, expected_shape
):
    for index in range(6):
        write_image(
            tmp_path / "ab"[index % 2] / f"{index}.png", (shape[0] + step * index, *shape[1:])
        )
    summary = inspect(tmp_path, **options).summary
    assert summary.shape == expected_shape
    assert any("blurs details" in note for note in summary.notes) == (expected_shape[0] < shape[0])


def test_cached_note_names_the_option_as_its_caller_does(pets, monkeypatch):
    assert inspect(pets, size=3).summary.notes[0].endswith("wide; size= overrides this")
    monkeypatch.setattr(errors, "_uses_cli_names", True)
    assert inspect(pets, size=3).summary.notes[0].endswith("wide; --size overrides this")


def test_files_are_decoded_again_only_when_they_change(pets, write_image, monkeypatch):
    inspect(pets)
    with monkeypatch.context() as patch:
        patch.delattr(images, "decode_image")
        assert len(read_values(pets)) == 40
    changed = write_image(pets / "cat" / "p0_0.png")
    np.testing.assert_array_equal(read_values(pets)["cat/p0_0.png"], changed)


def test_too_many_unreadable_files_raise_input_error(pets):
    oversized = bytearray((pets / "cat" / "p0_0.png").read_bytes())
    struct.pack_into(">II", oversized, 16, 60_000, 60_000)
    for index in range(5):
        (pets / "cat" / f"oversized{index}.png").write_bytes(oversized)
    assert ["over the limit" in s.reason for s in inspect(pets).summary.skipped] == [True] * 5
    (pets / "dog" / "empty.jpg").touch()
    with pytest.raises(InputError, match=r"(?s)too many to skip.*empty.jpg: it is empty"):
        inspect(pets)


def test_missing_optional_dependency_is_named(pets, monkeypatch):
    (pets / "cat" / "IM0001").write_bytes(bytes(128) + b"DICM")
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(InputError, match="pip install pydicom"):
        inspect(pets)


def test_dicom_patients_are_groups(real_data, tmp_path):
    import pydicom

    scan = pydicom.dcmread(real_data / "formats" / "dicom" / "MR_small.dcm")
    pixels = scan.pixel_array
    for index in range(24):
        scan.PatientID, scan.PixelData = f"patient{index // 4}", (pixels + index).tobytes()
        (directory := tmp_path / "ab"[index % 2]).mkdir(exist_ok=True)
        scan.save_as(directory / f"1.2.840.{index}")
    assert inspect(tmp_path).summary.groups == {"train": 4, "validation": 1, "test": 1}


def test_raw_photo_is_not_decoded_as_its_thumbnail(pets):
    Image.new("RGB", (4, 4)).save(pets / "cat" / "DSC1.NEF", "TIFF")
    assert "raw file" in str(inspect(pets).summary.skipped)


def test_uncommon_audio_formats_are_decoded_or_reported(tmp_path):
    formats = {"opus": ("OGG", "OPUS"), "au": ("AU", None), "flac": ("FLAC", None)}
    for index, (suffix, (format, subtype)) in enumerate([*formats.items()] * 4):
        (directory := tmp_path / "ab"[index % 2]).mkdir(exist_ok=True)
        tone = np.sin(np.arange(4000) * (index + 1) / 9) / 2
        soundfile.write(file := directory / f"{index}.{suffix}", tone, 8000, subtype, format=format)
    content = file.read_bytes()  # The header of a stream has a length of zero.
    file.write_bytes(content[:22] + bytes(4) + content[26:])
    (directory / "voice.aac").write_bytes(b"audio")
    summary = inspect(tmp_path).summary
    assert sum(summary.counts.values()) == 12
    assert [skipped.file for skipped in summary.skipped] == ["b/voice.aac"]


def test_spectrogram_is_independent_of_the_sample_rate(tmp_path):
    for index, rate in enumerate((8000, 44100, 16000) * 2):
        frequency, seconds = (500, 2000)[index // 3], 0.3 if rate == 16000 else 1
        tone = 0.3 * np.sin(2 * np.pi * frequency * np.arange(seconds * rate) / rate)
        (directory := tmp_path / str(frequency)).mkdir(exist_ok=True)
        soundfile.write(directory / f"{rate}.wav", np.stack([tone] * (1 + index % 2), 1), rate)
    Image.new("L", (4, 4)).save(directory / "cover.png")
    values = read_values(tmp_path)
    assert values["500/8000.wav"].shape == (40, 63)
    center_frames = {name: spectrogram[:, 31] for name, spectrogram in values.items()}
    # The peak is in the nearest of the 40 mel bands from 0 to 4,000 Hz.
    assert [frame.argmax() for frame in center_frames.values()] == [28] * 3 + [11] * 3
    assert center_frames["500/8000.wav"].max() == pytest.approx(
        center_frames["500/44100.wav"].max(), abs=0.1
    )
    assert values["500/16000.wav"][:, 0].max() == pytest.approx(-110)


@pytest.mark.parametrize("other", ["test1", "train_masks/cat", "unlabeled"])
def test_unrecognized_siblings_of_the_training_split_are_skipped(pets, write_image, other):
    pets.rename(pets.with_name("train"))
    write_image(pets.with_name("train").parent / other / "1.png")
    summary = inspect(pets.parent).summary
    assert (summary.classes, sum(summary.counts.values()), len(summary.skipped)) == (
        ("cat", "dog"),
        40,
        1,
    )


def test_numeric_directory_names_are_classes(pets):
    (pets / "cat").rename(pets / "0")
    (pets / "dog").rename(pets / "0.5")
    np.save(pets / "mean.npy", 0)
    np.save(pets / "std.npy", 1)
    assert inspect(pets).summary.classes == ("0", "0.5")
