import gzip
import io
import zipfile

import numpy as np
import pytest
from sklearn.datasets import load_digits

from evocnn import InputError, inspect
from evocnn.data.description import compute_fingerprint
from evocnn.data.options import DataOptions
from evocnn.data.sources import array_files
from evocnn.data.sources.arrays import ArraySplit, read_arrays
from evocnn.data.sources.reader import read_samples

X = np.arange(200 * 6 * 5).reshape(200, 6, 5).astype(np.uint16)
Y = np.repeat([0, 1, 2], [140, 40, 20])


def read_info(data, **options):
    return inspect(data, **options).dataset.info


def encode_idx(array):
    shape = np.array(array.shape, ">u4").tobytes()
    return bytes([0, 0, 8, array.ndim]) + shape + array.astype("u1").tobytes()


def test_normalization_uses_only_the_training_split(tmp_path):
    data = inspect({"train": (X, Y), "test": (X + 9000, Y)}).dataset.write_memmap(tmp_path)
    assert data.info.mean == pytest.approx([data.x["train"].mean()])
    assert data.info.std == pytest.approx([data.x["train"].std()])
    np.testing.assert_array_equal(data.x["test"][..., 0], X + 9000)


@pytest.mark.parametrize(
    "keys",
    [
        "x_train y_train x_test y_test",
        "X_TRAIN Y_TRAIN X_TEST Y_TEST",
        "train_images train_labels test_images test_labels",
        "trainX trainY testX testY",
    ],
)
def test_npz_keeps_its_predefined_test_split(tmp_path, keys):
    arrays = dict(zip(keys.split(), (np.asfortranarray(X), Y, X[:7], Y[:7]), strict=True))
    np.savez(tmp_path / "d.npz", label_names=["a"], **arrays)
    assert read_info(tmp_path / "d.npz") == read_info({"train": (X, Y), "test": (X[:7], Y[:7])})


def test_large_array_is_memory_mapped(tmp_path, monkeypatch):
    np.savez_compressed(tmp_path / "d.npz", x=X, y=Y)
    monkeypatch.setattr(array_files, "MAX_IN_MEMORY_BYTES", 2000)
    dataset = inspect(tmp_path / "d.npz").dataset
    assert isinstance(dataset.samples.parts[0].base, np.memmap)
    assert dataset.info == read_info((X, Y))


def test_idx_files_are_read_with_or_without_gzip(tmp_path):
    x = np.random.default_rng(0).integers(256, size=X.shape, dtype=np.uint8)
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(encode_idx(x)))
    (tmp_path / "train-images-idx3-ubyte").write_bytes(encode_idx(x))
    (tmp_path / "train-labels.idx1-ubyte").write_bytes(encode_idx(Y))
    (tmp_path / "t10k-images-idx3-ubyte").write_bytes(encode_idx(x[:9]))
    (tmp_path / "t10k-labels-idx1-ubyte.gz").write_bytes(gzip.compress(encode_idx(Y[-9:])))
    assert read_info(tmp_path) == read_info({"train": (x, Y), "test": (x[:9], Y[-9:])})
    (tmp_path / "t10k-images-idx3-ubyte").write_bytes(encode_idx(x[:9])[:-1])
    with pytest.raises(InputError, match="t10k-images-idx3-ubyte is corrupt"):
        inspect(tmp_path)


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (Y[:, None], "012"),
        (Y[None], "012"),
        (np.eye(3)[Y], "012"),
        (Y.astype(float), "012"),
        (np.array([2, 10, 30])[Y], ("2", "10", "30")),
        (np.array([b"a", b"b", b"c"])[Y], "abc"),
        (np.array(list("abc"), object)[Y], "abc"),
    ],
)
def test_labels_are_encoded_from_every_supported_format(y, classes):
    dataset = inspect((X, y)).dataset
    assert dataset.info.classes == tuple(classes)
    np.testing.assert_array_equal(dataset.y, Y)


@pytest.mark.parametrize(
    ("source_shape", "options", "shape"),
    [
        ((64,), {}, (64, 1)),
        ((64,), {"kind": "image"}, (8, 8, 1)),
        ((100, 6), {}, (100, 6)),
        ((6, 100), {}, (100, 6)),
        ((3, 12), {}, (12, 3)),
        ((6, 100), {"kind": "image"}, (6, 100, 1)),
        ((12, 20), {}, (12, 20, 1)),
        ((12, 20), {"kind": "signal"}, (20, 12)),
        ((12, 20), {"channels": "last"}, (12, 20)),
        ((3, 8, 9), {}, (8, 9, 3)),
        ((13, 8, 8), {}, (8, 8, 13)),
        ((8, 8, 13), {}, (8, 8, 13)),
        ((12, 20), {"size": 10}, (6, 10, 1)),
        ((100, 6), {"size": 25}, (25, 6)),
    ],
)
def test_axes_are_inferred_by_the_documented_rules(source_shape, options, shape):
    x = np.random.default_rng(0).normal(size=(200, *source_shape))
    assert inspect((x, Y), **options).summary.shape == shape


def test_channels_first_or_last_give_the_same_samples():
    x = np.random.default_rng(0).normal(size=(200, 40, 3))
    first, last = (inspect((array, Y)).dataset.samples for array in (x.swapaxes(1, 2), x))
    np.testing.assert_array_equal(first.take(np.arange(9)), last.take(np.arange(9)))


def test_flattened_images_are_reshaped():
    digits = load_digits()
    rgb = np.stack([digits.images, 16 - digits.images, digits.images / 2], axis=3)
    for images in (digits.images[..., None], rgb):
        for stored in (images, np.moveaxis(images, 3, 1)):
            samples = inspect((stored.reshape(len(images), -1), digits.target)).dataset.samples
            np.testing.assert_array_equal(samples.take(np.arange(5)), images[:5])


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X, Y[:-1], "one label per sample"),
        (X, Y * 0, "two classes"),
        (X, Y + 0.5, "not a class"),
        (X, np.where(Y, 1, np.nan), "not a class"),
        (X, [None, *Y[1:]], "has no label"),
        (X, np.array([np.nan, *"ab" * 99, "a"], object), "has no label"),
        (X, np.arange(200), "needs at least 3"),
        (X * 0, Y, "not duplicates"),
        (np.ones((6000, 2)), np.arange(6000), "limit of 5,000"),
        (np.where(X == 95, np.nan, X), Y, "NaN or infinite values, first in sample 3"),
        (X[:, 0, 0], Y, "height, width"),
        (X.astype(str), Y, "real numbers"),
        ([X[0], X[1, 0]], Y[:2], "differ in shape"),
        (X[:0], Y[:0], "two classes"),
    ],
)
def test_invalid_arrays_raise_input_error(x, y, message):
    with pytest.raises(InputError, match=message):
        inspect((x, y))


def test_invalid_files_raise_input_error(tmp_path):
    np.savez(tmp_path / "pickled.npz", x=X.astype(object), y=Y)
    np.savez(tmp_path / "unnamed.npz", X, Y)
    np.savez(tmp_path / "half.npz", x_train=X, y_train=Y, x_test=X)
    (tmp_path / "truncated.npz").write_bytes((tmp_path / "half.npz").read_bytes()[:999])
    (tmp_path / "data.pkl").touch()
    header = {"descr": "|u1", "fortran_order": False, "shape": (10**9, 28, 28)}
    np.lib.format.write_array_header_1_0(header_only := io.BytesIO(), header)
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        archive.writestr("x.npy", header_only.getvalue())
        archive.writestr("y.npy", header_only.getvalue())
    messages = {
        "pickled.npz": "unsafe",
        "data.pkl": "unsafe",
        "unnamed.npz": "arr_0, arr_1",
        "half.npz": "the test samples",
        "truncated.npz": "it is truncated",
        "huge.npz": "784 GB, over the limit",
        "": "no class directories",
    }
    for name, message in messages.items():
        with pytest.raises(InputError, match=message):
            inspect(tmp_path / name)


@pytest.mark.parametrize("key", ["groups", "patient_id", "subjects", "group_ids", "video_ids"])
def test_npz_can_contain_groups(tmp_path, key):
    np.savez(tmp_path / "d.npz", x=X, y=Y, **{key: np.arange(200) % 20})
    assert sum(inspect(tmp_path / "d.npz").summary.groups.values()) == 20


@pytest.mark.parametrize(
    ("shape", "y", "message"),
    [
        ((28, 28, 28), Y[::8] > 0, "3D volumes.* channels='first'"),
        ((32, 32, 16), Y[::8] > 0, "3D volumes"),
        ((1, 6, 6, 6), Y[::8] > 0, "3D volumes and videos are not supported"),
        ((6, 5), X[:25] % 2, "are masks, but segmentation is not supported"),
        ((6, 5), np.tri(25, 3), "multi-label classification is not supported"),
        ((6, 5), X[:25, 0] / 7, "regression"),
    ],
)
def test_unsupported_tasks_are_named(shape, y, message):
    with pytest.raises(InputError, match=message):
        inspect((np.zeros((25, *shape), np.uint8), y))


@pytest.mark.parametrize(
    ("shape", "options"),
    [((16, 16, 16), {"channels": "last"}), ((5, 5, 200), {}), ((16, 16, 103), {})],
)
def test_spectral_bands_are_channels(shape, options):
    x = np.random.default_rng(0).integers(256, size=(25, *shape), dtype=np.uint8)
    assert inspect((x, Y[::8] > 0), **options).summary.shape == shape


def test_samples_labeled_minus_one_are_left_out_unless_a_resumed_run_used_them():
    y = np.where(np.arange(200) < 10, -1, Y)
    inspection = inspect((X, y))
    assert inspection.summary.classes == ("0", "1", "2")
    assert sorted(int(name) for name, *_ in inspection.samples()) == list(range(10, 200))
    assert "10 samples have no label" in inspection.summary.skipped[0].reason
    assert inspect((X, Y - 1)).summary.classes == ("-1", "0", "1")
    arrays = {0: ArraySplit(X, y)}
    stored = read_arrays(arrays, DataOptions(), None, keep_unlabeled=True)
    resumed = read_samples(arrays, layout=stored.layout, fingerprint=compute_fingerprint(stored))
    assert resumed.labels.tolist() == y.tolist()
