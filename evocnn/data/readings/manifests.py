"""The readings that take each file's label from a table."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from evocnn.data.info import TRAIN
from evocnn.data.labels import normalize_text
from evocnn.data.readings.listings import (
    FILE_ID_NAMES,
    FileTable,
    Listing,
    find_path_columns,
    read_listing,
)
from evocnn.data.readings.paths import PathResolver, is_media_reference
from evocnn.data.readings.reading import MAX_PRINTED_READINGS, Reading, format_names
from evocnn.data.readings.tree.directories import apply_locations, remove_placeholder_labels
from evocnn.data.readings.tree.levels import DirectoryTree, get_directories
from evocnn.data.sources import columns
from evocnn.data.sources.names import tokenize_name
from evocnn.data.sources.tables import Table, is_number
from evocnn.errors import InputError

MAX_ID_MANIFEST_COLUMNS = 40
"""The IDs in a wider table are not looked up as file names."""

_BOOKKEEPING_WORDS = {
    *("x", "y", "xmin", "xmax", "ymin", "ymax", "x1", "x2", "y1", "y2", "width", "height", "bbox"),
    *("start", "end", "duration", "annotator", "date", "time", "timestamp", "at", "url", "license"),
    *("by", "cancelled"),
}


def is_manifest(table: Table) -> bool:
    if table.options.path_column or any(map(is_media_reference, table.head[0])):
        return True
    ids = [
        cell
        for name, header, cell in zip(table.names, table.header, table.head[0], strict=False)
        if name in FILE_ID_NAMES or (columns.is_id_name(header) and not is_number(cell))
    ]
    is_narrow = table.width <= MAX_ID_MANIFEST_COLUMNS
    return is_narrow and any(map(create_resolver(table).find_files, filter(None, ids)))


def create_resolver(table: Table) -> PathResolver:
    has_file_names = not table.options.root and any(map(is_media_reference, table.head[0]))
    return PathResolver(
        Path(table.options.root or table.path.parent), has_file_names=has_file_names
    )


def open_file_table(
    table: Table, resolver: PathResolver, start: str = "", split: int | None = None
) -> FileTable:
    if len(candidates := find_path_columns(table, resolver, start)) != 1:
        raise table.make_ambiguity_error("path", candidates)
    return FileTable(table, candidates[0], start, split)


def list_manifest_files(table: Table) -> list[str]:
    """Return paths that are absolute or relative to the table, which needs no label column."""
    resolver = create_resolver(table)
    return read_listing([open_file_table(table, resolver)], resolver).files


def read_declared_labels(listing: Listing) -> Reading | None:
    """Return the reading of the column that is named as the label, or of one-hot columns."""
    if "label" in listing.roles:
        return read_label_column(listing, listing.roles["label"])
    unused = _get_unused_columns(listing)
    if not listing.tables[0].header or not (names := columns.find_one_hot_columns(unused)):
        return None
    reading = _create_reading(listing, names, columns.decode_one_hot(unused, names))
    reading.description = f"the one-hot columns of {listing.name}"
    return reading


def read_label_column(listing: Listing, name: str) -> Reading:
    reading = _create_reading(listing, [name], listing.columns[name])
    reading.options = {"label_column": name}
    if not listing.tables[0].options.label_column:
        reading.unexplained += _explain_label_cells(reading.count_classes())
    return reading


def guess_label_readings(listing: Listing) -> list[Reading]:
    """Return a reading for each column that could be the label, although none is named so."""
    unused = _get_unused_columns(listing)
    distinct = {name: set(cells) - {""} for name, cells in unused.items()}
    names = [
        name
        for name in unused
        if 1 < len(distinct[name]) < len(listing.files) - unused[name].count("")
    ]
    names = [name for name in names if _BOOKKEEPING_WORDS.isdisjoint(tokenize_name(name))]
    names = [name for name in names if not columns.is_measurement(unused[name])] or names
    names = [n for n in names if columns.is_attribute_name(n) or not columns.is_id_name(n)] or names
    # A class name and its number are one candidate.
    names.sort(key=lambda name: all(map(is_number, distinct[name])))
    partitions = {_encode_partition(unused[name]): name for name in reversed(names)}
    names = [name for name in unused if name in partitions.values()]
    if not names and "group" in listing.roles and not listing.tables[0].options.group_column:
        names = [listing.roles["group"]]  # A column named `group` or `speaker` can be the label.

    readings = {name: read_label_column(listing, name) for name in names[:MAX_PRINTED_READINGS]}
    binary = columns.find_binary_columns({name: listing.columns[name] for name in names})
    is_multilabel = len(binary) > 1 and np.sum(list(binary.values()), axis=0).max() > 1
    for name, reading in readings.items():
        if is_multilabel and name in binary:
            reading.unexplained.append(
                "samples have several labels, and multi-label classification is not supported"
            )
        if len(names) > 1:
            among = format_names([*map(repr, names)])
            reading.unexplained.append(f"the label column of {listing.name} is one among {among}")
        elif columns.is_entity_name(name) and name.lower() not in ("group", "speaker", "person"):
            reading.unexplained.append("the column is named like an ID of groups")
    return list(readings.values())


def check_single_label(reading: Reading) -> None:
    """Reject a table with a row per object or tag. A few conflicting rows are label noise."""
    file_count = len(set(reading.files))
    if file_count == len(reading.files):
        return
    if len(set(zip(reading.files, reading.labels, strict=True))) > 1.1 * file_count + 1:
        raise InputError(
            f"{reading.data} assigns multiple labels to many files, and neither multi-label "
            "classification nor object detection is supported. Keep one label per file."
        )


def _get_unused_columns(listing: Listing) -> dict[str, list[str]]:
    return {
        name: cells for name, cells in listing.columns.items() if name not in listing.roles.values()
    }


def _encode_partition(cells: Sequence[str]) -> tuple[int, ...]:
    numbers: dict[str, int] = {}
    return tuple(numbers.setdefault(cell, len(numbers)) for cell in cells)


def _create_reading(
    listing: Listing, label_columns: Sequence[str], cells: Sequence[str]
) -> Reading:
    missing = columns.find_missing_labels(cells)
    reading = Reading(
        description=f"column {label_columns[0]!r} of {listing.name}",
        data=listing.path,
        files=list(listing.files),
        labels=["" if cell in missing else cell for cell in cells],
        splits=[],
    )
    apply_listing(reading, listing, label_columns)
    if "label" not in listing.roles:
        names = format_names([*map(repr, label_columns)])
        reading.notes.append(f"The labels are in column{'s' * (len(label_columns) > 1)} {names}")
    return reading


def apply_listing(reading: Reading, listing: Listing, label_columns: Sequence[str] = ()) -> None:
    """Take the splits, folds and group IDs of a `reading` of `listing.files` from the listing."""
    excluded = {*label_columns, listing.roles.get("fold")}
    reading.columns = {n: list(cells) for n, cells in listing.columns.items() if n not in excluded}
    reading.group_column = name if (name := listing.roles.get("group")) in reading.columns else None
    reading.folds = list(listing.get_cells("fold"))
    reading.notes += listing.notes
    if not listing.tables[0].options.is_column_disabled("split"):
        directories = get_directories(reading.files)
        apply_locations(reading, directories, DirectoryTree(directories, set(reading.labels)))
    if any(listing.splits) or not reading.splits:
        reading.splits = [split or TRAIN for split in listing.splits]
    if TRAIN not in reading.splits and "split" not in listing.tables[0].infer_roles():
        reading.splits = [TRAIN] * len(reading.files)
    remove_placeholder_labels(reading)


def _explain_label_cells(counts: Counter[str]) -> Iterator[str]:
    parts = {
        cell: set(re.split(r"\s*[|;,]\s*", cell.strip("[]").replace('"', "").replace("'", "")))
        for cell in counts
        if not is_number(cell)
    }
    words = {cell: set(cell.split()) for cell in counts}
    for tags, min_count in ((parts, 1), (words, 2)):
        singles = {tag for cell_tags in tags.values() if len(cell_tags) == 1 for tag in cell_tags}
        combinations = [cell for cell in tags if len(tags[cell]) > 1 and tags[cell] <= singles]
        # Tags that never occur alone still form more combinations than there are tags.
        if len(tags) > len(set().union(*tags.values())) and len({*map(len, tags.values())}) > 2:
            combinations = [cell for cell in tags if len(tags[cell]) > 1]
        if len(combinations) >= min_count:
            yield (
                f"a cell such as {combinations[0]!r} holds several labels, and multi-label "
                "classification is not supported. This reading makes each combination a class"
            )
            return


def check_label_case(reading: Reading) -> None:
    """`Cat` and `cat` are one class, whereas `CM7` and `Cm7`, used equally often, may be two."""
    spellings, counts = defaultdict(list), reading.count_classes()
    for cell, _ in counts.most_common():
        spellings[normalize_text(cell)].append(cell)
    if reading.are_names or all(len(cells) > 1 for cells in spellings.values()):
        return
    for first, second, *_ in (cells for cells in spellings.values() if len(cells) > 1):
        is_style = first.islower() or second.islower() or first.upper() != second.upper()
        if not is_style and 2 * counts[second] >= counts[first]:
            raise InputError(
                f"The labels {first!r} and {second!r} of {reading.data} differ only in case. Spell "
                "them alike if they are one class, or rename one if they are two."
            )
