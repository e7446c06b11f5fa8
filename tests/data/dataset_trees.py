"""Small datasets of image files and tables, described by their paths."""

import io
import zlib
from collections import Counter, defaultdict
from itertools import product

import numpy as np
from PIL import Image

from evocnn.data.info import SPLITS
from evocnn.data.options import DataOptions
from evocnn.data.sources.reader import read_samples

PETS = ("cat", "dog")


def expand_paths(template, *values):
    """Return `template` formatted with every combination. An integer stands for its range."""
    ranges = (range(value) if isinstance(value, int) else value for value in values)
    return [template.format(*combination) for combination in product(*ranges)]


def format_csv(header, rows, delimiter=","):
    lines = (delimiter.join(map(str, row)) for row in rows)
    return "\n".join([*filter(None, [header]), *lines, ""])


def write_tree(root, images=(), texts=None, masks=()):
    """Write noise at each path of `images`, and a rectangle at each of `masks`."""
    contents = {path: text.encode() for path, text in (texts or {}).items()}
    for path in (*images, *masks):
        pixels = np.random.default_rng(zlib.crc32(path.encode())).integers(256, size=(12, 12))
        if path in masks:
            pixels = 255 * (np.indices((12, 12))[1] > pixels[0, 0] % 10)
        Image.fromarray(pixels.astype(np.uint8)).save(buffer := io.BytesIO(), "PPM")
        contents[path] = buffer.getvalue()
    for path, content in contents.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content)


def read_tree(data, **options):
    return read_samples(data, DataOptions(**options))


def count_samples(samples):
    """Return the sample counts by class, for each predefined split."""
    counts = defaultdict(Counter)
    for label, split in zip(samples.labels.tolist(), samples.splits, strict=True):
        counts[SPLITS[split]][label] += 1
    return counts


def count_groups(samples):
    return 0 if samples.groups is None else len(set(samples.groups) - {""})
