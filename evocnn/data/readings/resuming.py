"""The readings that a run may have started with, although they leave something unexplained.

They serve only to resume such a run, and only if they reproduce its fingerprint.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from evocnn.data.info import TRAIN
from evocnn.data.options import DataOptions
from evocnn.data.readings import manifests
from evocnn.data.readings.inventory import list_tables, scan_directory
from evocnn.data.readings.listings import read_listing
from evocnn.data.readings.reading import Reading
from evocnn.data.readings.survey import find_sibling_tables
from evocnn.data.sources.names import SPLIT_WORDS, TABLE_SUFFIXES, get_suffix, tokenize_name
from evocnn.data.sources.numeric_csv import is_numeric_table
from evocnn.data.sources.tables import Table
from evocnn.errors import InputError


def propose_plain_readings(source: Path, options: DataOptions) -> Iterator[Reading]:
    if source.is_dir():
        yield from _read_first_level(source)
    is_table = get_suffix(source.name) in TABLE_SUFFIXES
    for path in list_tables(source) if source.is_dir() else [source] * is_table:
        with suppress(InputError):
            if manifests.is_manifest(table := Table(path, options)) or not is_numeric_table(table):
                yield from _read_every_column(table)


def _read_first_level(root: Path) -> Iterator[Reading]:
    """Every directory is a class and every file a sample, with and without split directories."""
    paths = {file: file.split("/") for file in scan_directory(root).media}
    while paths := {file: names for file, names in paths.items() if len(names) > 1}:
        top_names = sorted(
            {names[0] for names in paths.values()}, key=lambda name: (-len(name), name)
        )
        split_names = {
            next(
                (SPLIT_WORDS[word] for word in tokenize_name(name) if word in SPLIT_WORDS), None
            ): name
            for name in top_names
        }
        split_names.pop(None, None)
        in_splits = {}
        for file, (first, *names) in paths.items():
            while names[0].lower() == first.lower() and len(names) > 2:
                names.pop(0)
            if first in split_names.values() and len(names) > 1:
                in_splits[file] = names
        for layout in filter(None, (in_splits, paths)):
            labels = [names[0] for names in layout.values()]
            splits = [TRAIN] * len(labels)
            yield Reading(
                description="",
                data=root,
                files=list(layout),
                labels=labels,
                splits=splits,
                are_names=True,
            )
        paths = {file: names[1:] for file, names in paths.items() if len(top_names) == 1}


def _read_every_column(table: Table) -> Iterator[Reading]:
    """The table alone, and with the sibling tables that have the same columns."""
    resolver = manifests.create_resolver(table)
    members = [manifests.open_file_table(table, resolver)]
    for path, split in find_sibling_tables(table.path):
        with suppress(InputError):
            sibling = Table(path, table.options)
            if path.parent == table.path.parent and sibling.names == table.names:
                members.append(manifests.open_file_table(sibling, resolver, "", split))
    for count in {len(members), 1}:
        listing = read_listing(members[:count], resolver)
        for name, cells in listing.columns.items():
            yield (reading := manifests.read_label_column(listing, name))
            if reading.labels != cells:  # A label such as `unlabeled` is a class.
                yield replace(reading, labels=cells)
