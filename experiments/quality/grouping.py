"""Measure how well the default split keeps related samples together, given no groups.

Each generated dataset has a random label per group, so only leakage can raise the accuracy of a
1-nearest-neighbor classifier above 0.5. With DATA and GROUPS, an `.npz` file and the true group of
each of its training samples, that dataset is measured instead, in a new random order per seed.
"""

import argparse
import io
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

import evocnn
from experiments.measuring import load_or_measure

SIDE = 32


class GroupedData(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    groups: np.ndarray


def create_scene(rng: np.random.Generator, width: int = SIDE) -> np.ndarray:
    """Return a random RGB texture, with a coarse and a fine scale."""
    layers = (
        Image.fromarray(rng.integers(256, size=(SIDE // cell, width // cell, 3), dtype=np.uint8))
        for cell in (8, 2)
    )
    coarse, fine = (layer.resize((width, SIDE), Image.Resampling.BICUBIC) for layer in layers)
    return np.asarray(Image.blend(coarse, fine, 0.3))


def encode_as_jpeg(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=int(rng.integers(30, 95)))
    return np.asarray(Image.open(file))


def resize_and_restore(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    side = int(rng.integers(SIDE // 2, 2 * SIDE))
    return np.asarray(Image.fromarray(pixels).resize((side, side)).resize((SIDE, SIDE)))


def change_brightness(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    changed = pixels * rng.uniform(0.6, 1.3) + rng.normal(0, 5, pixels.shape)
    return changed.clip(0, 255).astype(np.uint8)


def flip_and_rotate(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    flipped = np.rot90(pixels[:, :: rng.choice((1, -1))], rng.integers(4))
    return change_brightness(flipped, rng)


def create_copies(transform: Callable, rng: np.random.Generator, count: int = 4) -> np.ndarray:
    scene = create_scene(rng)
    return np.array([transform(scene, rng) for _ in range(count)])


def create_frames(rng: np.random.Generator, count: int = 20) -> np.ndarray:
    """A camera pans by one pixel per frame."""
    scene = create_scene(rng, SIDE + count)
    return np.array([change_brightness(scene[:, i : i + SIDE], rng) for i in range(count)])


def create_windows(rng: np.random.Generator, count: int = 8, length: int = 128) -> np.ndarray:
    """Standardized windows of a 3-channel recording, at a random stride."""
    stride = rng.integers(1, length * 3 // 4)
    recording = rng.normal(size=(length + count * stride, 3)).cumsum(axis=0)
    windows = np.array([recording[i * stride :][:length] for i in range(count)])
    return (windows - windows.mean(axis=1, keepdims=True)) / windows.std(axis=1, keepdims=True)


GENERATORS: dict[str, Callable[[np.random.Generator], np.ndarray]] = {
    "re-encoded": partial(create_copies, encode_as_jpeg),
    "resized": partial(create_copies, resize_and_restore),
    "brightness": partial(create_copies, change_brightness),
    "flipped": partial(create_copies, flip_and_rotate),
    "frames": create_frames,
    "static-frames": partial(create_copies, change_brightness, count=40),
    "windows": create_windows,
}
"""Each returns the samples of one group."""


def create_dataset(create_group: Callable, group_count: int, seed: int) -> GroupedData:
    rng = np.random.default_rng(seed)
    members = [create_group(rng) for _ in range(group_count)]
    groups = np.repeat(np.arange(group_count), list(map(len, members)))
    return shuffle_dataset(GroupedData(np.concatenate(members), groups % 2, groups), seed)


def shuffle_dataset(data: GroupedData, seed: int) -> GroupedData:
    order = np.random.default_rng(seed).permutation(len(data.y))
    return GroupedData(*(array[order] for array in data))


def measure_leakage(data: GroupedData, seed: int, test: tuple | None = None, **options) -> dict:
    """`test` holds the samples and labels of a predefined test split."""
    start_time, source = time.process_time(), {"train": data[:2]} | ({"test": test} if test else {})
    dataset = evocnn.inspect(source, split_seed=seed, quiet=True, **options).dataset
    seconds, train = time.process_time() - start_time, dataset.indices["train"]
    held_out = np.concatenate([dataset.indices["validation"], dataset.indices["test"]])
    held_out = held_out[held_out < len(data.y)]
    vectors = data.x.reshape(len(data.y), -1).astype(np.float32)
    vectors -= vectors.mean(axis=1, keepdims=True)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    predicted = data.y[train][(vectors[held_out] @ vectors[train].T).argmax(axis=1)]
    return {
        "clean_fraction": float(
            np.isin(data.groups[held_out], data.groups[train], invert=True).mean()
        ),
        "accuracy": float((predicted == data.y[held_out]).mean()),
        "group_count": len(np.unique(dataset.group_ids)),
        "cpu_seconds": seconds,
    }


def measure_generated(name: str, group_count: int, seed: int, **options) -> dict:
    return measure_leakage(create_dataset(GENERATORS[name], group_count, seed), seed, **options)


def measure_file(data_path: Path, groups_path: Path, seed: int, **options) -> dict:
    with np.load(data_path) as arrays:
        data = GroupedData(arrays["x_train"], arrays["y_train"], np.load(groups_path))
        test = arrays["x_test"], arrays["y_test"]
    return measure_leakage(shuffle_dataset(data, seed), seed, test, **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("groups", type=Path, nargs="?")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--group-count", type=int, default=200)
    parser.add_argument("--results", type=Path, default=Path("results/grouping.jsonl"))
    options = parser.parse_args()
    if bool(options.data) != bool(options.groups):
        parser.error("specify DATA together with GROUPS")
    measures = {name: partial(measure_generated, name, options.group_count) for name in GENERATORS}
    if options.data:
        measures = {options.data.stem: partial(measure_file, options.data, options.groups)}
    print("| Data | Grouping | Clean held-out samples (minimum) | Accuracy | Groups | CPU time |")
    for name, measure in measures.items():
        for grouping, group_column in (("default", None), ("none", "none")):
            key = {"data": name, "grouping": grouping, "size": options.group_count}
            rows = [
                load_or_measure(
                    options.results,
                    key | {"seed": seed},
                    partial(measure, seed, group_column=group_column),
                )
                for seed in range(options.seeds)
            ]
            clean, accuracy, groups, seconds = (
                np.array([row[field] for row in rows])
                for field in ("clean_fraction", "accuracy", "group_count", "cpu_seconds")
            )
            print(
                f"| {name} | {grouping} | {clean.mean():.0%} ({clean.min():.0%}) | "
                f"{accuracy.mean():.2f} | {groups.mean():,.0f} | {np.median(seconds):.2f} s |",
                flush=True,
            )


if __name__ == "__main__":
    main()
