"""A corrupt, full or unwritable cache of decoded files changes no value."""

import errno

import numpy as np
import pytest

from evocnn.data.decoding import files
from evocnn.data.sources.reader import read_samples


@pytest.fixture
def cache_root(tmp_path, monkeypatch):
    monkeypatch.setenv("EVOCNN_CACHE", str(root := tmp_path / "cache"))
    return root


@pytest.mark.parametrize("suffix", ["values", "index"])
def test_corrupt_entry_is_decoded_again(pets, cache_root, suffix):
    expected = read_samples(pets)
    expected_values = np.array(expected.parts[0])
    (path,) = cache_root.glob(f"data/*.{suffix}")
    content = bytearray(path.read_bytes())
    content[len(content) // 4] ^= 1
    path.write_bytes(content)
    actual = read_samples(pets)
    np.testing.assert_array_equal(actual.parts[0], expected_values)
    np.testing.assert_array_equal(actual.file_hashes, expected.file_hashes)
    assert path.read_bytes() != content


def test_cache_that_cannot_be_created_does_not_stop_reading(pets, cache_root):
    cache_root.touch()
    assert len(read_samples(pets).parts[0]) == 40


def test_full_cache_does_not_stop_reading(pets, cache_root, monkeypatch):
    open_atomic = files.open_atomic

    def open_outside_cache(path):
        if path.is_relative_to(cache_root):
            raise OSError(errno.ENOSPC, "No space left on device")
        return open_atomic(path)

    monkeypatch.setattr(files, "open_atomic", open_outside_cache)
    np.testing.assert_array_equal(read_samples(pets).parts[0], read_samples(pets).parts[0])
    assert not list(cache_root.glob("data/*.values"))
