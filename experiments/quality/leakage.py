"""Two synthetic datasets that test for information loss and data leakage, with default options.

`dots` has a low-contrast 3x3 dot in one 16-bit patch of twenty. Downscaling, clipping or ignoring
the minority class loses it. `duplicates` has random labels and three copies of each image, so only
leakage between the splits scores above chance.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

import evocnn

PATCH_SIZE, NOISE_STD, TEXTURE_STD = 128, 300, 1500


def write_image(image: np.ndarray, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(image).save(path, compress_level=1)


def write_dots(directory: Path, count: int, contrast: float, rng: np.random.Generator) -> None:
    for index in range(count):
        texture = gaussian_filter(rng.normal(size=(PATCH_SIZE, PATCH_SIZE)), 6)
        patch = rng.normal(20_000 + TEXTURE_STD * texture / texture.std(), NOISE_STD)
        if (label := "normal" if index % 20 else "dot") == "dot":
            row, column = rng.integers(4, PATCH_SIZE - 7, size=2)
            patch[row : row + 3, column : column + 3] += contrast * NOISE_STD
        write_image(patch.astype(np.uint16), directory / label / f"{index}.png")


def write_duplicates(directory: Path, count: int, rng: np.random.Generator) -> None:
    for index in range(count // 3):
        image, label = rng.integers(256, size=(16, 16), dtype=np.uint8), rng.choice(("a", "b"))
        for copy_index in range(3):
            write_image(image, directory / label / f"{index}-{copy_index}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", choices=("dots", "duplicates"))
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--contrast", type=float, default=3, help="in noise standard deviations")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--time")
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    with tempfile.TemporaryDirectory() as directory:
        (data_directory := Path(directory, "data")).mkdir()
        if options.dataset == "dots":
            write_dots(data_directory, options.count, options.contrast, rng)
        else:
            write_duplicates(data_directory, options.count, rng)
        best = evocnn.search(data_directory, out=Path(directory, "run"), time=options.time).best
    for name, (lower, upper) in best.intervals.items():
        print(f"{name}: {best.test[name]:.3f} ({lower:.3f} to {upper:.3f})")


if __name__ == "__main__":
    main()
