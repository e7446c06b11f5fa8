"""Finding the `.ts` or Parquet files that make up each split of a dataset."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from evocnn.data.info import TRAIN
from evocnn.data.sources import names
from evocnn.errors import InputError

MAX_DEPTH = 2
"""Shards are stored as `data/train-00000-of-00001.parquet` or `CONFIG/train/0000.parquet`."""

MAX_MEDIA_FILES = 10
"""A directory with more holds samples as files, whereas a few may illustrate a README."""

_SHARD_NUMBER = re.compile(r"[-_]?\d{5}-of-\d{5}(-[0-9a-f]+)?|(^|-)\d{4,5}(?=\.)|^part[-.]\d+.*")

SplitFiles = dict[int, list[Path]]


def list_container_files(directory: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Return the files with one of `suffixes`, or none if `directory` holds media files."""
    files, media_count = [], 0
    for entry in _walk_files(directory, MAX_DEPTH):
        suffix = names.get_suffix(entry.name)
        if (media_count := media_count + (suffix in names.MEDIA_SUFFIXES)) > MAX_MEDIA_FILES:
            return []
        files += [Path(entry)] if suffix in suffixes else []
    return sorted(files)


def _walk_files(directory: str | Path, depth: int) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(directory) as scan:
        # A run keeps a copy of Python data, which is not part of the dataset around it.
        if depth < MAX_DEPTH and Path(directory, "journal.jsonl").exists():
            return
        for entry in scan:
            if entry.name[0] in "._~":
                continue
            if not entry.is_dir():
                yield entry
            elif depth:
                yield from _walk_files(entry.path, depth - 1)


def _get_family(path: Path, root: Path) -> tuple[tuple[str, ...], int | None]:
    """Return the words that `path` shares with all shards and splits, and its own split."""
    name = path.parent.relative_to(root).as_posix() + "/" + _SHARD_NUMBER.sub("", path.name)
    splits = (names.parse_split_name(part) for part in reversed(name.split("/")))
    words = names.strip_split_words(name.removesuffix(path.suffix))
    return words, next((split for split in splits if split is not None), None)


def find_related_files(path: Path) -> SplitFiles:
    """Return the shards of `path` as the training split and, if named so, the other splits."""
    root = path.parent.parent if names.parse_split_name(path.parent.name) == TRAIN else path.parent
    pattern = "*/*" if root != path.parent else "*"
    family, own_split = _get_family(path, root)
    splits: SplitFiles = {TRAIN: []}
    for file in sorted(root.glob(pattern)):
        if file.suffix.lower() == path.suffix.lower() and (file == path or file.name[0] != "."):
            words, split = _get_family(file, root)
            if words == family and split == own_split:
                splits[TRAIN].append(file)
            elif words == family and own_split == TRAIN and split is not None:
                splits.setdefault(split, []).append(file)
    # Only shards are merged: `train.parquet` and `training.parquet` are alternatives.
    splits[TRAIN] = list(filter(is_shard, splits[TRAIN])) if is_shard(path) else [path]
    return dict(sorted(splits.items()))


def is_shard(path: Path) -> bool:
    return bool(_SHARD_NUMBER.search(path.name))


def select_dataset_files(directory: Path, files: Iterable[Path]) -> SplitFiles:
    """Return the splits of the only dataset among `files`, preferring one with a training split."""
    firsts: dict[tuple[tuple[str, ...], int | None], Path] = {}
    for file in files:
        firsts.setdefault(_get_family(file, directory), file)
    candidates = [file for (_, split), file in firsts.items() if split == TRAIN]
    if len(candidates := candidates or list(firsts.values())) > 1:
        choices = ", ".join(file.relative_to(directory).as_posix() for file in candidates[:10])
        raise InputError(f"{directory} contains several datasets: {choices}. Specify one of them.")
    return find_related_files(candidates[0])
