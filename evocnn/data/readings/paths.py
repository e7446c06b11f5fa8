"""Resolving the paths and IDs in a table to files, even if it was written on another machine."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from unicodedata import normalize
from urllib.parse import unquote

from evocnn.data.info import TRAIN
from evocnn.data.readings.inventory import Inventory, scan_directory
from evocnn.data.readings.tree.masks import is_mask_name
from evocnn.data.sources.names import parse_split_name, tokenize_name
from evocnn.data.sources.tables import is_media_path

MAX_DATASET_ENTRIES = 12

_METADATA_WORDS = {
    *("meta", "metadata", "annotation", "annotations", "label", "labels", "split", "splits"),
    *("list", "lists", "manifest", "manifests", "csv", "csvs", "tables", "sets", "setup"),
}
"""A directory with such a name holds tables, and the samples are in its siblings."""

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
"""Label Studio adds this to the name of an uploaded file."""


def convert_url(cell: str) -> str:
    """Return the path of a URL, which Label Studio gives in the query parameter `d`."""
    path, _, query = cell.partition("?")
    return unquote(query[2:] if query.startswith("d=") else path)


def is_media_reference(cell: str) -> bool:
    return is_media_path(cell) or is_media_path(convert_url(cell))


class PathResolver:
    """Results are relative to `root`. The tree is only listed if a path is not found directly.

    If `root` has no samples, its siblings are searched: when its name says that it holds tables,
    or when the cells are file names and not mere IDs, as `has_file_names` tells.
    """

    def __init__(
        self, root: Path, inventory: Inventory | None = None, *, has_file_names: bool = False
    ) -> None:
        self.root, self._inventory = root, inventory
        self._has_file_names = has_file_names
        self._known_files = set(inventory.media) if inventory else set()

    def find_files(self, cell: str, start: str = "") -> list[str]:
        """Return the file at that path, or else the files with the same trailing components.

        `start` is the table's directory relative to `root`, with a trailing slash unless empty.
        """
        path = cell.replace("\\", "/").removeprefix("./")
        joined = posixpath.normpath(start + path) if start else path
        for file in (joined, path):
            # os.path is several times faster than pathlib.
            if file in self._known_files or os.path.isfile(os.path.join(self.root, file)):  # noqa: PTH113, PTH118
                return [self._relativize_path(file)]
        if "/" in path and os.path.isfile(f"{self.root.parent}/{path}"):  # noqa: PTH113
            return [self._relativize_path(f"../{path}")]
        files = self._by_path.get(_normalize_path(joined)) or self._match_path(path)
        return files or self._match_path(convert_url(path))

    def find_directory_files(self, cell: str) -> list[str]:
        """Return the files below the directories named `cell`, as a patient's ID can name one."""
        return self._by_directory.get(_normalize_path(cell).lstrip("0"), [])

    def select_files(
        self, files: list[str], start: str, split: int | None, cells: Sequence[str]
    ) -> list[str]:
        """Narrow down several matches by the table's directory, and the row's split and `cells`."""

        def get_split(file: str) -> int | None:
            splits = map(parse_split_name, reversed(file.split("/")[:-1]))
            return next((split for split in splits if split is not None), None)

        names = {cell.casefold() for cell in cells}
        predicates: tuple[Callable[[str], bool], ...] = (
            lambda file: file.startswith(start),
            lambda file: get_split(file) == (split or TRAIN),
            lambda file: not names.isdisjoint(file.casefold().split("/")[:-1]),
        )
        for predicate in predicates:
            files = list(filter(predicate, files)) or files
        return files

    def _relativize_path(self, file: str) -> str:
        """Spell a path as the inventory does, if it leads into the listed tree."""
        if self._inventory is None or file in self._known_files:
            return file
        relative = os.path.relpath(self.root / file, self.root).replace("\\", "/")
        return relative if relative in self._known_files else file

    def _match_path(self, path: str) -> list[str]:
        parts = (key := _normalize_path(path)).split("/")
        tails = (self._by_path.get("/".join(parts[start:])) for start in range(1, len(parts)))
        if (
            files := self._by_path.get(key)
            or self._by_tail.get(key)
            or next(filter(None, tails), None)
        ):
            return files
        # The file is missing if its directory exists. Otherwise the directory has been renamed.
        if len(parts) == 1 or parts[-2] in self._directory_names:
            return self._by_tail.get("/".join(parts[-2:]), [])
        return self._by_tail.get(parts[-1]) or self._by_tail.get(
            _UPLOAD_PREFIX.sub("", parts[-1]), []
        )

    @cached_property
    def _samples(self) -> dict[str, str]:
        """The normalized path of each sample within the listed tree, by its path from `root`."""
        files = (self._inventory or scan_directory(self.root)).samples
        root, prefix = self.root.resolve(), ""
        directories = {file.partition("/")[0] for file in files}
        if not self._inventory and all(map(is_mask_name, directories)):
            while _is_metadata_directory(root):
                root, prefix = root.parent, f"{prefix}../"
            if self._has_file_names and not prefix and _is_dataset_directory(root.parent):
                root, prefix = root.parent, "../"
        files = scan_directory(root).samples if prefix else files
        return {prefix + file: _normalize_path(file) for file in files}

    @cached_property
    def _directory_names(self) -> set[str]:
        return {name for path in self._samples.values() for name in path.split("/")[-2:-1]}

    @cached_property
    def _by_directory(self) -> dict[str, list[str]]:
        files = defaultdict(list)
        for file, path in self._samples.items():
            for name in set(path.split("/")[:-1]):
                files[name.lstrip("0")].append(file)
        return files

    @cached_property
    def _by_path(self) -> dict[str, list[str]]:
        """The files by their normalized paths, with and without the file suffix."""
        files = defaultdict(list)
        for file, path in self._samples.items():
            files[path].append(file)
            if path.rfind(".") > path.rfind("/") + 1:
                files[path.rpartition(".")[0]].append(file)
        return files

    @cached_property
    def _by_tail(self) -> dict[str, list[str]]:
        files = defaultdict[str, list[str]](list)
        for tail, matches in self._by_path.items():
            while tail := tail.partition("/")[2]:
                files[tail] += matches
        return files


def _is_metadata_directory(directory: Path) -> bool:
    words = tokenize_name(directory.name) or [""]
    is_image_set = words == ["main"] and _is_metadata_directory(directory.parent)  # ImageSets/Main
    return words[-1] in _METADATA_WORDS or is_image_set


def _is_dataset_directory(directory: Path) -> bool:
    """A file system's root, a home directory, or one with many entries is too large to search."""
    if len(directory.parts) <= 2 or directory == Path.home() or not os.access(directory, os.R_OK):
        return False
    return len(list(directory.iterdir())) <= MAX_DATASET_ENTRIES


def _normalize_path(path: str) -> str:
    return normalize("NFC", path).casefold()
