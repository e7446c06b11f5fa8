from pathlib import Path

import numpy as np
import pytest
from PIL import Image

REAL_DATA_DIRECTORY = Path(__file__).parents[3] / "shared" / "data"


@pytest.fixture
def real_data():
    if not REAL_DATA_DIRECTORY.is_dir():
        pytest.skip("the real datasets are not available")
    return REAL_DATA_DIRECTORY


@pytest.fixture
def write_image():
    """A function that writes a unique PNG of random noise, and returns its pixels."""
    rng = np.random.default_rng(0)

    def write_image(path, shape=(6, 5), dtype=np.uint8):
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(np.iinfo(dtype).max, size=shape, dtype=dtype)
        Image.fromarray(pixels).save(path, "PNG")
        return pixels

    return write_image


@pytest.fixture
def pets(tmp_path, write_image):
    """A directory of two classes with 20 images each."""
    for index in range(40):
        write_image(tmp_path / "pets" / ("cat", "dog")[index % 2] / f"p{index // 4}_{index}.png")
    return tmp_path / "pets"
