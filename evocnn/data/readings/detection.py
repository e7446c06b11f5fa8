"""Collecting the readings that the sources propose for a directory or a table."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from evocnn.data.groups import MIN_ID_COUNT
from evocnn.data.options import DataOptions
from evocnn.data.readings import manifests, reconciliation
from evocnn.data.readings.inventory import Inventory
from evocnn.data.readings.listings import Listing
from evocnn.data.readings.reading import Reading
from evocnn.data.readings.survey import TableSurvey, survey_manifest
from evocnn.data.readings.tree import directories
from evocnn.data.readings.tree.masks import is_mask_name
from evocnn.data.sources.columns import is_attribute_name, is_id_name
from evocnn.data.sources.tables import Table, is_media_path
from evocnn.errors import InputError, format_option


def propose_directory_readings(
    data: Path, inventory: Inventory, survey: TableSurvey, options: DataOptions
) -> list[Reading]:
    files, listings_by_reading = inventory.samples, dict[Reading, Listing]()
    if not files:
        return []
    if options.label_pattern is not None:
        readings = [_read_required_pattern(data, files, options.label_pattern)]
    else:
        readings, listings_by_reading = _propose_label_sources(data, files, survey, options)
    reconciliation.reconcile_labels(readings, listings_by_reading, survey.listings)

    for reading in list(readings):
        own = listings_by_reading.get(reading)
        others = [listing for listing in survey.listings if listing is not own]
        readings += _apply_listings(reading, own, others, options)
        if own:
            unlisted = (file for file in files if file not in reading.rows)
            reading.exclusions |= dict.fromkeys(unlisted, f"not in {own.name}")
        reading.exclusions |= dict.fromkeys(sorted(inventory.masks), "segmentation masks")
        reading.notes += survey.notes
        if options.label_pattern is None:
            reading.unexplained += survey.unexplained
    for reading in readings:
        # A table in a subdirectory, if it is passed as data, must find the same files.
        directory = reading.data.parent
        if reading.data.is_file() and directory != data:
            is_local = (data / reading.files[0]).is_relative_to(directory)
            if reading.are_names or not is_local:
                reading.options = {**reading.options, "root": str(inventory.root)}
    return readings


def _propose_label_sources(
    data: Path, files: Sequence[str], survey: TableSurvey, options: DataOptions
) -> tuple[list[Reading], dict[Reading, Listing]]:
    """Return the readings of the paths and the tables, and the listing of each of the latter."""
    by_table = {
        reading: listing
        for listing in survey.listings
        if listing.tables[0].options.label_column == options.label_column
        and (reading := manifests.read_declared_labels(listing))
        and len(reading.count_classes()) > 1
    }
    if options.label_column:
        return list(by_table), by_table
    by_level = directories.propose_level_readings(data, files)
    classes = next((reading for reading in by_level if not reading.unexplained), None)
    if classes and any(_overrides_directories(reading, classes) for reading in by_table):
        return list(by_table), by_table
    guesses: dict[Reading, Listing] = {}
    for listing in () if by_table else survey.listings:
        if not classes:
            guesses |= dict.fromkeys(manifests.guess_label_readings(listing), listing)
        elif listing.path.parent == data and not reconciliation.find_agreeing_cells(
            classes, listing
        ):
            guesses |= dict.fromkeys(
                filter(_is_rival, manifests.guess_label_readings(listing)), listing
            )
    by_table |= guesses
    if classes:
        for reading in by_table:  # The directories may hold a subset of a published table's files.
            pairs = zip(reading.files, reading.labels, strict=True)
            reading.labels = [label if file in classes.rows else "" for file, label in pairs]
        return [classes, *by_table], by_table
    if len(set(by_table.values())) > 1 and any(reading.unexplained for reading in by_table):
        for reading in guesses:
            reading.unexplained.append("another table has columns that could be the label")
    if any(not reading.unexplained for reading in by_table):
        return list(by_table), by_table
    return [*(by_level or directories.suggest_pattern_readings(data, files)), *by_table], by_table


def propose_table_readings(table: Table, options: DataOptions) -> list[Reading]:
    """Read the manifest or list `table`, with those of the other splits if it is for training."""
    survey = survey_manifest(table, manifests.create_resolver(table))
    (listing, *others), data = survey.listings, table.path
    if options.label_pattern is not None:
        readings = [_read_required_pattern(data, listing.files, options.label_pattern)]
    elif declared := manifests.read_declared_labels(listing):
        readings = [declared]
    else:
        readings = manifests.guess_label_readings(listing)
        if all(is_id_name(reading.options["label_column"]) for reading in readings):
            readings = directories.propose_level_readings(data, listing.files) or readings
        readings = readings or list(directories.suggest_pattern_readings(data, listing.files))
    paths = (name for name, cells in listing.columns.items() if is_media_path(cells[0]))
    if not readings and (name := next(filter(is_mask_name, paths), None)):
        raise InputError(
            f"Column {name!r} of {data} lists masks, and segmentation is not supported. To "
            "classify the images, add a column `label`."
        )
    for reading in readings:
        if reading.are_names:
            manifests.apply_listing(reading, listing)
        reading.notes += survey.notes
        _apply_listings(reading, listing, others, options)
    return readings


def _read_required_pattern(data: Path, files: Sequence[str], pattern: str) -> Reading:
    if not any((reading := directories.read_pattern(data, files, pattern)).labels):
        raise InputError(
            f"{format_option('label_pattern', pattern)} matches no file, such as {files[0]}. It "
            "is searched in the file name, or in the path if it contains a /."
        )
    return reading


def _overrides_directories(manifest: Reading, classes: Reading) -> bool:
    """A top-level manifest with labels of its own explains the directories as mere storage."""
    counts = classes.count_classes()
    names = set(map(reconciliation.normalize_label, counts))
    labels = set(map(reconciliation.normalize_label, manifest.count_classes()))
    if manifest.data.parent != classes.data or names & labels:
        return False
    pairs = zip(classes.files, classes.labels, strict=True)
    return 2 * sum(file in manifest.rows for file, label in pairs if label) > counts.total()


def _is_rival(guess: Reading) -> bool:
    """Whether a column could be the label although the directories are named like classes."""
    name = guess.options["label_column"]
    if guess.unexplained or is_attribute_name(name) or is_id_name(name) or name.isdecimal():
        return False
    counts = guess.count_classes()
    return len(counts) < min(MIN_ID_COUNT, counts.total() / 2)


def _apply_listings(
    reading: Reading, own: Listing | None, others: Sequence[Listing], options: DataOptions
) -> list[Reading]:
    """Add the splits, folds and IDs of `others`. If they conflict, return a reading for each."""
    for listing in others:
        reconciliation.add_columns(reading, listing)
    if (own and any(own.splits)) or options.is_column_disabled("split"):
        return []
    definitions = reconciliation.find_split_definitions(reading, others)
    if reconciliation.apply_split_definitions(reading, definitions):
        return []
    cause = f"{', '.join(listing.name for listing in definitions[:5])} define different splits"
    alternatives = [
        replace(
            reading,
            description=f"{reading.description}, with the splits of {listing.name}",
            data=listing.path,
            unexplained=[cause],
        )
        for listing in definitions
        if reading.are_names
    ]
    reading.unexplained.append(f"{cause}, which this reading ignores")
    reading.options = {**reading.options, "split_column": "none"}
    return alternatives
