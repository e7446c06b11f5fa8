"""Decoding the files of a reading, and grouping them."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress
from pathlib import Path

import numpy as np

from evocnn.data.decoding.files import ProgressCallback, decode_files
from evocnn.data.groups import Evidence, GroupCandidate, infer_groups
from evocnn.data.info import TRAIN, Layout, Skipped
from evocnn.data.labels import parse_labels
from evocnn.data.options import DataOptions
from evocnn.data.readings.manifests import check_label_case, check_single_label
from evocnn.data.readings.reading import Reading
from evocnn.data.readings.tree.directories import match_pattern
from evocnn.data.readings.tree.path_groups import find_path_ids
from evocnn.data.samples import Samples
from evocnn.data.sources.columns import find_id_columns, parse_folds
from evocnn.data.sources.unsupported import check_sample_formats
from evocnn.data.splitting.assignment import check_class_counts
from evocnn.errors import InputError, format_option

MAX_REPORTED_DIRECTORIES = 10


def load_reading(
    reading: Reading,
    root: Path,
    options: DataOptions,
    layout: Layout | None,
    progress: ProgressCallback,
) -> Samples:
    """`layout` is that of a resumed run, whose splits are stored."""
    for name in ("kind", "channels", "value_columns"):
        if getattr(options, name):
            raise InputError(f"Omit {format_option(name)}, which is for arrays and tables.")
    files = list(compress(reading.files, reading.labels))
    splits = np.array(list(compress(reading.splits, reading.labels)), int)
    texts = list(filter(None, reading.labels))
    labels = parse_labels(
        texts, are_names=reading.are_names, is_case_sensitive=reading.is_case_sensitive
    )
    check_sample_formats(reading.data, files)
    check_single_label(reading)
    if layout is None:
        check_label_case(reading)
        _check_training_classes(labels, splits, options)
        check_class_counts(labels, splits, options)
    candidates = list(_find_group_candidates(reading, files, texts, splits.tolist(), options))
    # Joining 50,000 paths with pathlib would take a tenth of the loading time.
    prefix = f"{root}/"
    paths = [f if f[0] == "/" or f[1:2] == ":" else prefix + f for f in files]
    values, decoded = decode_files(reading.data, paths, options.size, layout, progress)

    readable = np.delete(np.arange(len(paths)), list(decoded.unreadable))
    rows = readable.tolist()
    # The cache serves both the CLI and Python, so any option name in its note is replaced.
    if (note := decoded.format.note) and not decoded.format.layout.spectrogram:
        note = f"{note.partition(';')[0]}; {format_option('size')} overrides this"
    notes = [*reading.notes, note]
    candidates = [c._replace(values=[c.values[row] for row in rows]) for c in candidates]
    if not (options.group_column or options.group_pattern):
        if (id_count := len(set(decoded.patient_ids) - {""})) > 1:
            description = f"DICOM {decoded.group_attribute}"
            candidates.append(GroupCandidate(description, decoded.patient_ids, Evidence.DECLARED))
        elif id_count:
            option = format_option("group_pattern")
            notes.append(f"All files have the same patient ID; {option} can define groups")
    grouping = infer_groups(candidates, labels[readable], splits[readable])
    folds = parse_folds(list(compress(reading.folds, reading.labels)))
    names = list(map(_replace_surrogates, files))
    unreadable = [Skipped(names[index], reason) for index, reason in decoded.unreadable.items()]
    return Samples(
        parts=[values],
        layout=decoded.format.layout,
        labels=labels[readable],
        splits=splits[readable],
        content_hashes=np.array(decoded.content_hashes, np.uint64),
        file_hashes=np.array(decoded.file_hashes, np.uint64),
        groups=grouping.names if grouping else None,
        group_spellings=grouping.spellings if grouping else None,
        folds=None if folds is None else folds[readable],
        names=[names[row] for row in rows],
        skipped=(*_count_left_out_files(reading), *unreadable),
        notes=tuple(map(_replace_surrogates, filter(None, [*notes, grouping and grouping.note]))),
        from_files=True,
    )


def _replace_surrogates(name: str) -> str:
    """A name that is not valid Unicode could be neither printed nor stored in the journal."""
    return name if name.isascii() else name.encode(errors="replace").decode()


def _check_training_classes(labels: np.ndarray, splits: np.ndarray, options: DataOptions) -> None:
    classes = np.unique(labels[splits == TRAIN])
    if len(classes) == 1 and (labels != classes[0]).any() and not options.resplit:
        raise InputError(
            f"The training split has only the class {str(classes[0])!r}, and anomaly detection is "
            f"not supported. {format_option('resplit', True)} merges the splits, to train a "
            "classifier on all classes."
        )


def _find_group_candidates(
    reading: Reading, files: list[str], labels: list[str], splits: list[int], options: DataOptions
) -> Iterator[GroupCandidate]:
    if (pattern := options.group_pattern) is not None:
        if "" in (ids := match_pattern(files, pattern)):
            raise InputError(
                f"{format_option('group_pattern', pattern)} does not match {files[ids.index('')]}. "
                "Specify one that matches every file name and captures the group, such as "
                "'_([a-z]+)_'."
            )
        yield GroupCandidate(format_option("group_pattern", pattern), ids, Evidence.DECLARED)
        return
    columns = {n: list(compress(cells, reading.labels)) for n, cells in reading.columns.items()}
    yield from find_id_columns(columns, reading.group_column, options)
    if not options.group_column:
        yield from find_path_ids(list(map(_replace_surrogates, files)), labels, splits)


def _count_left_out_files(reading: Reading) -> Iterator[Skipped]:
    """Yield one entry for each reason and top-level directory, or reason if those are many."""
    pairs = zip(reading.files, reading.labels, strict=True)
    reasons = {file: "unlabeled" for file, label in pairs if not label} | reading.exclusions
    files_by_reason = defaultdict[str, dict[str, list[str]]](lambda: defaultdict(list))
    for file, reason in reasons.items():
        if (row := reading.rows.get(file)) is None or not reading.labels[row]:
            directory = file.rpartition("/")[0]
            files_by_reason[reason][directory.partition("/")[0]].append(directory)
    for reason, by_top_level in files_by_reason.items():
        groups: Sequence[list[str]] = list(by_top_level.values())
        if len(groups) > MAX_REPORTED_DIRECTORIES:
            groups = [[directory for group in groups for directory in group]]
        for directories in groups:
            common = posixpath.commonprefix([f"{directory}/" for directory in directories])
            name = _replace_surrogates(common.rpartition("/")[0] or ".")
            count = len(directories)
            yield Skipped(f"{name}/", f"{count:,} file{'s' * (count > 1)} ({reason})")
