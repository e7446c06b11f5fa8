"""Accounting for the other tables and label sources of a dataset in a reading."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, permutations

from evocnn.data.info import TRAIN
from evocnn.data.labels import normalize_text
from evocnn.data.readings.listings import Listing
from evocnn.data.readings.reading import Reading

MAX_UNEXPLAINED_FRACTION = 0.1
"""Of a reading's samples: fewer files that only another source labels are counted and left out."""


def normalize_label(label: str) -> str:
    """Make the directory name `007` equal to the cells `7` and `7.0`."""
    text = normalize_text(label).removesuffix(".0")
    return (text.lstrip("0") or "0") if text.isdecimal() else text


def map_labels(
    reading: Reading, files: Sequence[str], labels: Sequence[str]
) -> dict[str, str] | None:
    """Translate another source's `labels` to those of `reading`. Return None if they conflict.

    Two sources agree if they use the same names, or if their names correspond one to one.
    """
    classes = {normalize_label(label): label for label in reading.count_classes()}
    by_name = {
        label: classes[key] for label in set(labels) if (key := normalize_label(label)) in classes
    }
    rows = map(reading.rows.get, files)
    pairs = {
        (label, reading.labels[row])
        for label, row in zip(labels, rows, strict=True)
        if row is not None
    }
    pairs = {(label, own) for label, own in pairs if label and own}
    keys = {(normalize_label(label), normalize_label(own)) for label, own in pairs}
    if all(key == own_key for key, own_key in keys):
        return by_name
    is_bijective = len(keys) == len({key for key, _ in keys}) == len({own for _, own in keys})
    is_renaming = not by_name or all(key.isdecimal() for key, _ in keys)
    return dict(pairs) if is_bijective and is_renaming else None


def find_agreeing_cells(reading: Reading, listing: Listing) -> list[str] | None:
    """Return the column of `listing` that repeats the labels of `reading`, if any."""
    columns = listing.columns.values()
    # A cell may continue with a bounding box after the label.
    first_words = ([c.partition(" ")[0] for c in cells] for cells in columns if " " in cells[0])
    for cells in chain(columns, first_words):
        values, mapping = set(cells) - {""}, map_labels(reading, listing.files, cells) or {}
        if len(values) > 1 and values <= mapping.keys():
            return cells
    return None


def reconcile_labels(
    readings: Sequence[Reading], owners: Mapping[Reading, Listing], listings: Sequence[Listing]
) -> None:
    """Extend each reading by the labels that agree with it, and list the others as unexplained.

    `owners` has the listing of each reading whose labels come from a table.
    """
    sources = [reading for reading in readings if not reading.unexplained]
    labels = {owners[source]: list(source.labels) for source in sources if source in owners}
    for reading in readings:
        for listing in listings:
            if listing is not owners.get(reading):
                cells = labels.get(listing) or find_agreeing_cells(reading, listing)
                _add_held_out_labels(reading, listing, cells or [])
    for reading, other in permutations(sources, 2):
        _compare_labels(reading, other)


def _add_held_out_labels(reading: Reading, listing: Listing, labels: Sequence[str]) -> None:
    """Label the validation and test files that only `listing` labels."""
    mapping, count = (labels and map_labels(reading, listing.files, labels)) or {}, 0
    for file, label, split in zip(listing.files, labels, listing.splits, strict=False):
        if (row := reading.rows.get(file)) is None:
            # A reading of the paths has every file that exists.
            if reading.are_names or not split or label not in mapping:
                continue
            row = reading.add_file(file, split)
        if label in mapping and not reading.labels[row] and (split := split or reading.splits[row]):
            reading.labels[row], reading.splits[row], count = mapping[label], split, count + 1
    if count:
        reading.notes.append(f"{listing.name} labels {count:,} held-out samples")
        if all(map(str.isdecimal, classes := reading.count_classes())):
            numbers = {label: normalize_label(label) for label in classes}
            reading.labels = [numbers.get(label, "") for label in reading.labels]


def _compare_labels(reading: Reading, other: Reading) -> None:
    """List as unexplained what `other` labels differently, or in addition."""
    if map_labels(reading, other.files, other.labels) is None:
        reading.unexplained.append(f"other labels are in {other.description}")
        return
    labeled = {file for file, label in zip(reading.files, reading.labels, strict=True) if label}
    rows = zip(other.files, other.labels, other.splits, strict=True)
    missing = [split for file, label, split in rows if label and file not in labeled]
    if len(missing) > MAX_UNEXPLAINED_FRACTION * len(labeled) or any(missing):
        reading.unexplained.append(
            f"{len(missing):,} other files have labels in {other.description}"
        )


def add_columns(reading: Reading, listing: Listing) -> None:
    """Add the folds and the possible group IDs of another table."""
    pairs = [
        (i, row)
        for i, file in enumerate(listing.files)
        if (row := reading.rows.get(file)) is not None
    ]
    for name, cells in listing.columns.items() if pairs else ():
        if name == listing.roles.get("label") or name in reading.columns:
            continue
        aligned = [""] * len(reading.files)
        for index, row in pairs:
            aligned[row] = cells[index]
        if name == listing.roles.get("fold"):
            reading.folds = reading.folds or aligned
        elif not name.isdecimal() or name == listing.roles.get("group"):
            reading.columns[name] = aligned
            if name == listing.roles.get("group"):
                reading.group_column = reading.group_column or name


def find_split_definitions(reading: Reading, listings: Sequence[Listing]) -> list[Listing]:
    """Return the listings that hold out some of the training samples of `reading`."""

    def holds_out(file: str, split: int | None) -> bool:
        row = reading.rows.get(file) if split else None
        return row is not None and reading.splits[row] == TRAIN and bool(reading.labels[row])

    return [listing for listing in listings if any(map(holds_out, listing.files, listing.splits))]


def apply_split_definitions(reading: Reading, listings: Sequence[Listing]) -> bool:
    """Move the listed files to their splits. Return False if the listings contradict each other."""
    splits = defaultdict(set)
    for listing in listings:
        # A file that one listing has in two splits stays out of training.
        rows = sorted(
            zip(listing.files, listing.splits, strict=True), key=lambda row: row[1] or TRAIN
        )
        for file, split in dict(rows).items():
            splits[file].add(split or TRAIN)
    if any(len(file_splits) > 1 for file_splits in splits.values()):
        return False
    lists_training_files = {TRAIN} in splits.values()
    for row, file in enumerate(reading.files):
        if file in splits:
            reading.splits[row] = max(reading.splits[row], *splits[file])
        elif lists_training_files and reading.splits[row] == TRAIN and reading.labels[row]:
            reading.labels[row], reading.exclusions[file] = "", "in no split list"
    if names := dict.fromkeys(table.path.name for listing in listings for table in listing.tables):
        reading.notes.append(f"The splits are defined by {', '.join(names)}")
    return True
