"""Parquet files with embedded images and audio, and datasets that are Python objects."""

import io
import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from PIL import Image

import evocnn
from evocnn import InputError
from evocnn.data.description import compute_fingerprint
from evocnn.data.info import TEST, TRAIN
from evocnn.data.sources.reader import read_samples
from evocnn.orchestration.inputs.sources import (
    resolve_recorded_source,
    resolve_source,
    store_arrays,
)
from evocnn.storage.run_directory import RunDirectory

RNG = np.random.default_rng(0)
ROWS = np.arange(30)
Y, NAMES = ROWS % 2, ["dog", "cat"]
LABELS = np.array(NAMES)[Y]
IMAGES = RNG.integers(256, size=(30, 10, 12, 3), dtype=np.uint8)
SERIES = RNG.normal(size=(30, 8)).astype("f4")


def encode_png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def write_shard(path, contents, labels, names=None, **columns):
    files = [{"bytes": c, "path": names and names[i]} for i, c in enumerate(contents)]
    features = {"label": {"names": NAMES, "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table({"img": files, "label": labels} | columns, metadata=metadata)
    pq.write_table(table, path, row_group_size=4)
    return path


class ListDataset:
    """Indexable like the datasets of torchvision and Hugging Face, and not a sequence."""

    def __init__(self, rows, **attributes):
        self.rows = list(rows)
        vars(self).update(attributes)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index]


def test_shards_and_sibling_splits_are_read(tmp_path, read_dataset, read_inputs):
    files, labels = list(map(encode_png, IMAGES)), np.where(ROWS == 29, -1, Y)
    shards = {"train-00000-of-00002": ROWS[:12], "train-00001-of-00002": ROWS[12:24]}
    for name, rows in (shards | {"test-00000-of-00001": ROWS[24:], "extra": ROWS[:2]}).items():
        path = tmp_path / "data" / f"{name}.parquet"
        write_shard(path, [files[row] for row in rows], labels[rows])
    for source in (tmp_path / "data" / "train-00001-of-00002.parquet", tmp_path):
        samples = (dataset := read_dataset(source)).samples
        np.testing.assert_array_equal(samples.parts[0], IMAGES[:29])
        np.testing.assert_array_equal(samples.labels, LABELS[:29])
        assert list(samples.splits) == [TRAIN] * 24 + [TEST] * 5
    assert samples.skipped[-1].file == "data/extra.parquet"
    names, x = read_inputs(path := tmp_path / "data" / "test-00000-of-00001.parquet", dataset.info)
    assert names == [f"{path}:{row}" for row in range(1, 7)]
    np.testing.assert_array_equal(x, IMAGES[24:])


def test_embedded_names_cannot_collide_or_leave_the_directory(tmp_path, read_dataset):
    names = ["../../a.png", "/b/a.png", "A.PNG", "..", "n" * 300 + ".png"] * 6
    path = write_shard(tmp_path / "d.parquet", map(encode_png, IMAGES), Y, names, patient=ROWS // 3)
    samples = read_dataset(path).samples
    np.testing.assert_array_equal(samples.parts[0], IMAGES)
    assert samples.names[:4] == ["train/a.png", "train/1-a.png", "train/2-A.PNG", "train/3.png"]
    np.testing.assert_array_equal(samples.groups, (ROWS // 3).astype(str))


def test_embedded_and_decoded_audio_give_the_same_samples(tmp_path, read_dataset):
    sounds, files = RNG.uniform(-0.5, 0.5, (12, 800)).astype("f4"), []
    for sound in sounds:
        soundfile.write(file := io.BytesIO(), sound, 8000, "FLOAT", format="WAV")
        files.append(file.getvalue())
    expected = read_dataset(write_shard(tmp_path / "d.parquet", files, Y[:12])).samples
    rows = [
        {"audio": {"array": s, "sampling_rate": 8000}, "label": y}
        for s, y in zip(sounds, Y, strict=False)
    ]
    assert expected.layout.kind == "sound"
    np.testing.assert_array_equal(read_dataset(rows).samples.parts[0], expected.parts[0])


def test_unsupported_or_corrupt_parquet_is_named(tmp_path, read_dataset):
    files = list(map(encode_png, IMAGES))
    path = write_shard(tmp_path / "d.parquet", files, Y, mask=files)
    with pytest.raises(InputError, match=r"'img', 'mask'. Segmentation masks"):
        read_dataset(path)
    assert read_dataset(path, path_column="img").info.classes == ("cat", "dog")
    with pytest.raises(InputError, match="multi-label"):
        read_dataset(write_shard(path, files, [[0, 1, 2]] * 30))
    with pytest.raises(InputError, match="names only 2 classes"):
        read_dataset(write_shard(path, files, Y + 1))
    path.write_bytes(path.read_bytes()[:999])
    with pytest.raises(InputError, match=r"d\.parquet is not a Parquet file, or it is corrupt"):
        read_dataset(path)


def create_python_data(kind, directory):
    """Return the data, the values that it must be read as, and inputs for prediction."""
    pil_images = [Image.fromarray(pixels) for pixels in IMAGES]
    paths = [f"{row}.png" for row in ROWS]
    for path, pil_image in zip(paths, pil_images, strict=True):
        pil_image.save(directory / path)
    frame = pd.DataFrame(SERIES, columns=[f"t{step}" for step in range(8)])
    features = {"label": SimpleNamespace(names=NAMES), "image": None}
    series, tensors = SERIES[:, None, :, None], IMAGES.transpose(0, 3, 1, 2)
    rows = ({"image": pil_image, "label": y} for pil_image, y in zip(pil_images, Y, strict=True))
    if kind == "numeric frame":
        return frame.assign(label=LABELS, code=Y), series, frame.iloc[:, ::-1]
    if kind == "frame and labels":
        return (frame.assign(code=Y), pd.Series(LABELS)), series, frame
    if kind == "manifest frame":
        return (data := pd.DataFrame({"file": paths, "label": LABELS})), IMAGES, data[["file"]]
    if kind == "paths":
        return (paths, LABELS), IMAGES, paths
    if kind == "PIL images":
        return (pil_images, LABELS), IMAGES, pil_images
    data = {
        "PIL dataset": ListDataset(zip(pil_images, Y.tolist(), strict=True), classes=NAMES),
        "tensor dataset": ListDataset(zip(tensors, Y, strict=True), classes=NAMES),
        "row dataset": ListDataset(rows, features=features),
    }[kind]
    return data, IMAGES, data


@pytest.mark.parametrize(
    "kind",
    [
        *("numeric frame", "frame and labels", "manifest frame", "paths", "PIL images"),
        *("PIL dataset", "tensor dataset", "row dataset"),
    ],
)
def test_python_data_is_read_stored_and_predicted(
    tmp_path, monkeypatch, read_dataset, read_inputs, kind
):
    monkeypatch.chdir(tmp_path)
    data, expected, inputs = create_python_data(kind, tmp_path)
    dataset = read_dataset(data, groups=[f"P{row // 3}" for row in ROWS])
    np.testing.assert_array_equal(dataset.samples.take(ROWS), expected)
    np.testing.assert_array_equal(dataset.samples.labels, LABELS)
    assert [dataset.get_sample_metadata(row)[2] for row in (2, 3)] == ["P0", "P1"]
    np.testing.assert_array_equal(read_inputs(inputs, dataset.info)[1], expected)

    (directory := RunDirectory(tmp_path / "run")).path.mkdir()
    store_arrays(source := resolve_source(data), directory)
    monkeypatch.chdir(directory.path)
    stored = read_samples(resolve_recorded_source(source.name, directory).content)
    assert compute_fingerprint(stored) == dataset.info.fingerprint


@pytest.mark.parametrize("convert", [Image.fromarray, lambda x: x.transpose(2, 0, 1) / 255])
def test_images_of_differing_sizes_are_resized_by_split(read_dataset, read_inputs, convert):
    images = [convert(x[: 10 - row % 3]) for row, x in enumerate(IMAGES)]
    pairs = list(zip(images, Y, strict=True))
    data = {"train": ListDataset(pairs[:24]), "test": ListDataset(pairs[24:])}
    dataset = read_dataset(data, groups={"train": ROWS[:24] // 2})
    assert (dataset.info.layout.shape, dataset.info.counts["test"]) == ((9, 12, 3), 6)
    assert len(set(dataset.samples.groups) - {""}) == 12
    np.testing.assert_array_equal(read_inputs(images, dataset.info)[1], dataset.samples.take(ROWS))


@pytest.mark.parametrize(
    ("data", "groups", "message"),
    [
        (iter([]), None, "an indexable dataset"),
        (ListDataset([(1, 2, 3)]), None, "an indexable dataset"),
        ({"train": (SERIES, Y), "extra": (SERIES, Y)}, None, "keys 'train', 'extra'"),
        (ListDataset([]), None, r"shape \(0,\)"),
        ((["a.png"] * 30, Y[:29]), None, "one label per sample"),
        ((["a.png"] * 30, Y), ROWS[:5], "one group per sample"),
        (ListDataset((Image.fromarray(x), x[..., 0]) for x in IMAGES), None, "segmentation"),
        (pd.DataFrame(SERIES, columns=list("abcdefgg")), None, "several columns named 'g'"),
    ],
)
def test_invalid_python_data_is_reported(read_dataset, data, groups, message):
    with pytest.raises(InputError, match=message):
        read_dataset(data, groups=groups)


def test_run_of_a_dataset_resumes_without_it_and_predicts_parquet(tmp_path, cli, small_space_args):
    images = (IMAGES // 4 + 150 * Y[:, None, None, None]).astype(np.uint8)
    dataset = ListDataset(zip(map(Image.fromarray, images), Y.tolist(), strict=True), classes=NAMES)
    options = {"space": small_space_args[1], "workers": 1, "quiet": True, "out": tmp_path / "run"}
    evocnn.search(dataset, candidates=1, **options)
    assert len(evocnn.resume(tmp_path / "run", candidates=1, quiet=True).candidates) == 2
    path = write_shard(tmp_path / "new.parquet", map(encode_png, images), [-1] * 30)
    lines = cli("predict", tmp_path / "run", path, "--csv").stdout.splitlines()
    assert [line.split(",")[1] for line in lines[1:]] == list(LABELS)


def test_rows_of_numeric_shards_are_named_by_their_shard(tmp_path, read_dataset):
    for index, rows in enumerate((ROWS[:12], ROWS[12:])):
        table = pa.table({"signal": SERIES[rows].tolist(), "label": Y[rows]})
        pq.write_table(table, tmp_path / f"part-{index}.parquet")
    samples = read_dataset(tmp_path).samples
    np.testing.assert_array_equal(samples.parts[0], SERIES)
    assert samples.names[11:13] == ["part-0.parquet:12", "part-1.parquet:1"]
