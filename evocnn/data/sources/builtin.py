"""The built-in datasets, downloaded once and verified against their published checksums."""

import os
import tarfile
from importlib.metadata import distribution
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from evocnn.cache import find_entry, get_cache_directory
from evocnn.errors import InputError

if TYPE_CHECKING:
    from evocnn.data.sources.arrays import ArraySplits


class Download(NamedTuple):
    base_url: str
    checksums: dict[str, str]
    """The MD5 of each file, by name. MD5 is the checksum that all these datasets publish."""


def _make_idx_download(base_url: str, *checksums: str) -> Download:
    kinds = ("images-idx3", "labels-idx1")
    names = [f"{split}-{kind}-ubyte.gz" for split in ("train", "t10k") for kind in kinds]
    return Download(base_url, dict(zip(names, checksums, strict=True)))


_MEDMNIST_CHECKSUMS = {
    "bloodmnist": "7053d0359d879ad8a5505303e11de1dc",
    "breastmnist": "750601b1f35ba3300ea97c75c52ff8f6",
    "dermamnist": "0744692d530f8e62ec473284d019b0c7",
    "octmnist": "c68d92d5b585d8d81f7112f81e2d0842",
    "organamnist": "68e3f8846a6bd62f0c9bf841c0d9eacc",
    "organcmnist": "b9ceb9546e10131b32923c5bbeaea2b1",
    "organsmnist": "9ab87b696fb54e2a387ebe992d6ed5f1",
    "pathmnist": "a8b06965200029087d5bd730944a56c1",
    "pneumoniamnist": "28209eda62fecd6e6a2d98b1501bb15f",
    "retinamnist": "bd4c0672f1bba3e3a89f0e4e876791e4",
    "tissuemnist": "ebe78ee8b05294063de985d821c1c34b",
}

DOWNLOADS = {
    "mnist": _make_idx_download(
        "https://ossci-datasets.s3.amazonaws.com/mnist",
        "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "d53e105ee54ea40749a09fcbcd1e9432",
        "9fb629c4189551a2d022fa330f9573f3",
        "ec29112dd5afa0611ce80d1b7f02629c",
    ),
    "fashion-mnist": _make_idx_download(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
        "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "25c81989df183df01b3e8a0aad5dffbe",
        "bef4ecab320f06d8554ea6380940ec79",
        "bb300cfdad3c16e7a12a480ee83cd310",
    ),
    # This is the binary version, since the Python version is pickled.
    "cifar10": Download(
        "https://www.cs.toronto.edu/~kriz",
        {"cifar-10-binary.tar.gz": "c32a1d4ab5d03f1284b67883e8d87530"},
    ),
} | {
    name: Download("https://zenodo.org/records/10519652/files", {f"{name}.npz": checksum})
    for name, checksum in _MEDMNIST_CHECKSUMS.items()
}

BUILTIN_DATASETS = ("digits", *DOWNLOADS)


def read_builtin_dataset(name: str) -> "ArraySplits":
    from evocnn.data.info import TRAIN
    from evocnn.data.sources import array_files
    from evocnn.data.sources.arrays import ArraySplit

    if name == "digits":
        import numpy as np

        # Importing scikit-learn for its `load_digits` would take over a second.
        file = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
        rows = np.loadtxt(str(file), np.int64, delimiter=",")
        return {TRAIN: ArraySplit(rows[:, :-1].reshape(-1, 8, 8).astype("u1"), rows[:, -1])}
    path, *_ = _download_files(name)
    if name == "cifar10":
        return _read_cifar(path)
    if name in _MEDMNIST_CHECKSUMS:
        return array_files.read_npz(path)
    return array_files.read_array_directory(path.parent)


def _download_files(name: str) -> list[Path]:
    import pooch

    base_url, checksums = DOWNLOADS[name]
    if mirror := os.environ.get("EVOCNN_MIRROR"):
        base_url = f"{mirror.rstrip('/')}/{name}"
    directory = get_cache_directory("downloads") / name
    if all(find_entry("downloads", f"{name}/{file}") for file in checksums):
        directory = find_entry("downloads", name) or directory  # The cache may be read-only.
    try:
        return [
            Path(pooch.retrieve(f"{base_url}/{file}", f"md5:{checksum}", file, directory))
            for file, checksum in checksums.items()
        ]
    except (OSError, ValueError) as error:
        cause = "the request failed" if isinstance(error, OSError) else "checksum mismatch"
        urls = "".join(f"\n  {base_url}/{file} (MD5 {md5})" for file, md5 in checksums.items())
        raise InputError(
            f"Cannot download {name}: {cause}. Save these files in {directory}, and retry:{urls}"
        ) from None


def _read_cifar(path: Path) -> "ArraySplits":
    import numpy as np

    from evocnn.data.info import TEST, TRAIN
    from evocnn.data.sources.arrays import ArraySplit

    with tarfile.open(path) as archive:
        files = {
            Path(member.name).name: file.read()
            for member in archive
            if (file := archive.extractfile(member))
        }
    classes = np.array(files["batches.meta.txt"].decode().split())

    def read_split(prefix: str) -> ArraySplit:
        content = b"".join(files[name] for name in sorted(files) if name.startswith(prefix))
        records = np.frombuffer(content, np.uint8).reshape(-1, 1 + 3 * 32 * 32)
        images = np.moveaxis(records[:, 1:].reshape(-1, 3, 32, 32), 1, -1)
        return ArraySplit(images, classes[records[:, 0]])

    return {TRAIN: read_split("data_batch"), TEST: read_split("test_batch")}
