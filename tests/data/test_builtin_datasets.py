"""Built-in datasets, downloaded from a local mirror."""

import hashlib
import io
import tarfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import numpy as np
import pytest
from typer.testing import CliRunner

from evocnn import InputError, inspect, search
from evocnn.cli.commands import app
from evocnn.data.sources.builtin import DOWNLOADS

RECORDS = np.random.default_rng(0).integers(256, size=(40, 3073), dtype=np.uint8)
RECORDS[:, 0] = np.arange(40) % 2


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """The root directory of a local HTTP server, and the server."""
    (root := tmp_path / "root").mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=root)) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("EVOCNN_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("EVOCNN_CACHE", str(tmp_path / "cache"))
        yield root, server
        server.shutdown()


def test_dataset_is_verified_and_downloaded_once(mirror, monkeypatch):
    (directory := mirror[0] / "cifar10").mkdir()
    members = {
        "data_batch_1.bin": RECORDS[:30].tobytes(),
        "test_batch.bin": RECORDS[30:].tobytes(),
        "batches.meta.txt": b"ship\nbird\n\n",
    }
    with tarfile.open(file := directory / "cifar-10-binary.tar.gz", "w:gz") as archive:
        for name, content in members.items():
            (member := tarfile.TarInfo(f"cifar-10-batches-bin/{name}")).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    with pytest.raises(InputError, match="checksum mismatch"):
        inspect("cifar10")

    checksum = hashlib.md5(file.read_bytes()).hexdigest()
    monkeypatch.setitem(DOWNLOADS["cifar10"].checksums, file.name, checksum)
    samples = inspect("cifar10").dataset.samples
    assert list(samples.labels[:2]) == ["ship", "bird"]
    assert list(samples.parts[0][0, 0, 1]) == list(RECORDS[0, 2::1024])
    file.unlink()
    assert inspect("CIFAR-10").summary.counts["test"] == 10


def test_published_file_matches_its_checksum(mirror, real_data):
    (mirror[0] / "pneumoniamnist").symlink_to(real_data / "images")
    summary = inspect("pneumoniamnist").summary
    assert summary.counts["test"] == 624 and summary.overlap_count < 20
    assert sum(summary.counts.values()) + summary.overlap_count == 4708 + 524 + 624


def test_failed_download_lists_the_urls_and_the_destination(cli, mirror, tmp_path):
    mirror[1].shutdown()
    mirror[1].server_close()
    message = cli("inspect", "mnist", status=2).stderr
    assert str(tmp_path / "cache" / "downloads" / "mnist") in message
    assert "/t10k-labels-idx1-ubyte.gz (MD5 ec29112d" in message


@pytest.mark.slow
def test_class_names_are_shown_and_the_numbers_remain_the_labels(mirror, monkeypatch, tmp_path):
    (directory := mirror[0] / "breastmnist").mkdir()
    y = (np.arange(120) % 3 > 0).astype("u1")
    x = np.random.default_rng(0).integers(60, size=(120, 8, 8), dtype="u1") + 150 * y[:, None, None]
    arrays = {
        f"{split}_{kind}": values[index * 40 :][:40]
        for index, split in enumerate(("train", "val", "test"))
        for kind, values in (("images", x), ("labels", y))
    }
    np.savez(file := directory / "breastmnist.npz", **arrays)
    checksum = hashlib.md5(file.read_bytes()).hexdigest()
    monkeypatch.setitem(DOWNLOADS["breastmnist"].checksums, file.name, checksum)

    def run_command(*arguments):  # In this process, which has the modified checksum.
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout

    assert "the positive class is 0 (malignant)" in run_command("inspect", "breastmnist")
    run = search("breastmnist", candidates=1, workers=1, out=tmp_path / "run", quiet=True)
    assert (run.classes, run.results.positive) == (("0", "1"), "0")
    assert "sensitivity (recall of 0 (malignant))" in run_command("show", run.path)
    assert ">1 (normal, benign)</bdi>" in run.report(quiet=True).read_text()
    np.save(tmp_path / "x.npy", x[:1])
    assert "0 (malignant) " in run_command("predict", run.path, tmp_path / "x.npy")
    assert run.classify(x[:2]) == ["0", "1"]
