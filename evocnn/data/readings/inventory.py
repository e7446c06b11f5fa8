"""Listing a directory tree once: its samples, its tables and its other files."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from evocnn.data.readings.tree.masks import find_masks
from evocnn.data.sources.names import MEDIA_SUFFIXES, TABLE_SUFFIXES, get_stem, get_suffix
from evocnn.data.sources.unsupported import get_format_suffix
from evocnn.errors import InputError

MAX_TABLES_PER_DIRECTORY = 100
"""More tables than this are files of individual samples, and not manifests."""

_IGNORED_NAMES = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "dicomdir"}
_EXPORT_FILES = {"model.json", "weights.safetensors", "example_input.npy", "example_output.npy"}
_DOCUMENTATION = re.compile(r"~|(read_?me|licen[cs]e|copying|citation|changelog)", re.IGNORECASE)
_OUTPUT_START = re.compile(
    rb'(\xef\xbb\xbf)?(\{"event":|sample,label,(probability,|group,predicted,|split,group\r?\n)'
    rb"|id,architecture,)"
)
"""The start of a journal, and of the CSV files that evocnn writes."""


@dataclass
class Inventory:
    """Paths are relative to `root`, in depth-first order."""

    root: Path
    media: list[str] = field(default_factory=list)
    tables: list[str] = field(default_factory=list)
    other_suffixes: Counter[str] = field(default_factory=Counter)

    @cached_property
    def masks(self) -> set[str]:
        return find_masks(self.root, self.media)

    @cached_property
    def samples(self) -> list[str]:
        return [file for file in self.media if file not in self.masks]

    def find_tables(self) -> list[str]:
        """Return the tables except documentation, evocnn's outputs and per-sample annotations."""
        stems = set(map(get_stem, self.media)) if self.tables else set()
        tables = [table for table in self.tables if get_stem(table) not in stems]
        return [table for table in tables if _is_data_table(self.root / table)]


def list_tables(directory: Path) -> list[Path]:
    """Return the tables directly in `directory`, except documentation and evocnn's outputs."""
    names = (name for name in _list_entries(str(directory)) if get_suffix(name) in TABLE_SUFFIXES)
    return list(filter(_is_data_table, (directory / name for name in sorted(names))))


def _is_data_table(path: Path) -> bool:
    return path.is_file() and not (_DOCUMENTATION.match(path.name) or _is_output(path))


def scan_directory(root: Path) -> Inventory:
    inventory = Inventory(root)
    _scan_subtree(inventory, str(root), "", (os.path.realpath(root),))
    return inventory


def walk_media_files(directory: Path) -> Iterator[str]:
    """Yield the relative POSIX path of every image or audio file, recursively and sorted."""
    return iter(scan_directory(directory).media)


def _scan_subtree(
    inventory: Inventory, directory: str, prefix: str, real_paths: tuple[str, ...]
) -> None:
    """`real_paths` are those of `directory` and its ancestors, to detect symbolic link cycles."""
    entries = _list_entries(directory)
    if prefix and "journal.jsonl" in entries and _is_output(Path(entries["journal.jsonl"])):
        return
    ignored_names = _EXPORT_FILES if "weights.safetensors" in entries else ()
    tables = []
    for name in sorted(entries):
        entry = entries[name]
        if entry.is_dir():
            real_path = (
                os.path.realpath(entry) if entry.is_symlink() else f"{real_paths[-1]}/{name}"
            )
            if real_path not in real_paths:
                _scan_subtree(inventory, entry.path, f"{prefix}{name}/", (*real_paths, real_path))
        elif name in ignored_names:
            continue
        elif (suffix := get_suffix(name)) in TABLE_SUFFIXES:
            tables.append(prefix + name)
            inventory.other_suffixes[suffix] += 1
        elif _is_media(entry, suffix):
            inventory.media.append(prefix + name)
        else:
            inventory.other_suffixes[get_format_suffix(name)] += 1
    if len(tables) <= MAX_TABLES_PER_DIRECTORY:
        inventory.tables += tables


def _list_entries(directory: str) -> dict[str, os.DirEntry[str]]:
    try:
        with os.scandir(directory) as scan:
            return {
                e.name: e for e in scan if e.name[0] != "." and e.name.lower() not in _IGNORED_NAMES
            }
    except PermissionError:
        raise InputError(f"Permission denied for {directory}. Make it readable.") from None


def _is_media(entry: os.DirEntry[str], suffix: str) -> bool:
    if suffix in MEDIA_SUFFIXES:
        return entry.is_file() or not Path(entry).exists()  # A broken link is reported later.
    # The image decoders are slow to import, and most directories have no such file.
    from evocnn.data.decoding import images

    return entry.is_file() and images.is_image_header(_read_start(Path(entry), images.HEADER_BYTES))


def _is_output(path: Path) -> bool:
    return bool(_OUTPUT_START.match(_read_start(path, 64)))


def _read_start(path: Path, byte_count: int) -> bytes:
    with suppress(OSError), path.open("rb") as file:
        return file.read(byte_count)
    return b""
