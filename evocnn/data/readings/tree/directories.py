"""The readings that take each file's label from its path."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import dropwhile
from pathlib import Path

from evocnn.data.info import TRAIN
from evocnn.data.labels import normalize_text
from evocnn.data.readings.reading import Reading, format_names
from evocnn.data.readings.tree.levels import (
    DirectoryTree,
    Location,
    NameKind,
    classify_names,
    get_directories,
)
from evocnn.data.sources.names import CONTAINER_WORDS, MEDIA_SUFFIXES, parse_split_name

MIN_IDS_PER_CLASS_NAME = 3
"""Codes above a level of words are group IDs if they outnumber the words by this factor."""

MIN_WRAPPER_FRACTION = 0.75
"""A directory with this fraction of the files may hold the dataset, and not one class."""

MIN_SAMPLES_PER_CLASS = 3

FALLBACK_PATTERNS = (
    r"^([^\W\d_]+)[\W\d_]",  # cat.1.jpg
    r"^(\D+?)[-_ .]*\d+\.\w+$",  # great_dane_12.jpg
    r"^(\d+)[-_]",  # 3_lucas_1.wav
    r"[-_]([^\W\d_]+)\.\w+$",  # 0001_cat.png
    r"([^/]+)/[^/]+$",  # part_1/1.jpg
)
"""Common positions of a label in a path. They are suggested, and never used unasked."""

_STORAGE_NAMES = CONTAINER_WORDS - MEDIA_SUFFIXES
"""These are never classes, whereas file formats can be."""


def match_pattern(files: Sequence[str], pattern: str) -> list[str]:
    """Return what `pattern` captures in each base name, or in each path if it contains a `/`.

    The result is an empty string for a file that does not match.
    """
    names = files if "/" in pattern else (file.rpartition("/")[2] for file in files)
    matches = map(re.compile(pattern).search, names)
    return [(" ".join(match.groups("")).strip() or match[0]) if match else "" for match in matches]


def read_pattern(data: Path, files: Sequence[str], pattern: str) -> Reading:
    labels, directories = match_pattern(files, pattern), get_directories(files)
    tree = DirectoryTree(directories, set(labels))
    description = f"the {'paths' if '/' in pattern else 'file names'}"
    return _create_reading(data, description, pattern, files, labels, directories, tree)


def propose_level_readings(data: Path, files: Sequence[str]) -> list[Reading]:
    """Return a reading for each directory level that could hold the classes."""
    tree = DirectoryTree(directories := get_directories(files))
    if len(tree.partitions) > 1 and data.is_dir():
        return [r for name in tree.partitions for r in _read_partition(data, files, name)]
    locations = {d: loc for d, loc in tree.locations.items() if not loc.exclusion}
    names = _list_level_names(list(locations.values()))
    candidates = _find_class_levels(names, Counter(directories), locations)
    readings = []
    for level in candidates or range(len(names[:1])):
        by_directory = {
            d: "".join(loc.levels[level : level + 1]) for d, loc in tree.locations.items()
        }
        labels = list(map(by_directory.__getitem__, directories))
        pattern = _create_level_pattern(locations, level)
        if len(candidates) == 1 and not tree.unexplained:
            reading = _create_reading(
                data, "the directory names", pattern, files, labels, directories, tree
            )
        else:
            reading = read_pattern(data, files, pattern)
        reading.unexplained += tree.unexplained
        reading.unexplained += [
            f"the directories {format_names(sorted(names[other]))} could be the classes too"
            for other in candidates
            if other != level
        ]
        if not candidates:
            reading.unexplained.append("these names look like IDs of groups, such as patients")
        elif generic := sorted(name for name in names[level] if name.lower() in _STORAGE_NAMES):
            reading.unexplained.append(f"{generic[0]} is no class name")
        readings.append(reading)
    return [reading for reading in readings if len(reading.count_classes()) > 1]


def _read_partition(data: Path, files: Sequence[str], directory: str) -> list[Reading]:
    prefix = f"{directory}/"
    members = [file.removeprefix(prefix) for file in files if file.startswith(prefix)]
    readings = propose_level_readings(data / directory, members)
    for reading in readings:
        reading.unexplained.append(f"{directory} is one of several ways to split the data")
    return readings


def suggest_pattern_readings(data: Path, files: Sequence[str]) -> Iterator[Reading]:
    previous_labels = []
    for pattern in FALLBACK_PATTERNS:
        counts = (reading := read_pattern(data, files, pattern)).count_classes()
        is_plausible = 1 < len(counts) <= counts.total() / MIN_SAMPLES_PER_CLASS
        is_plausible &= all(parse_split_name(name) is None for name in counts)
        if is_plausible and reading.labels not in previous_labels:
            previous_labels.append(reading.labels)
            reading.unexplained.append("nothing confirms that these are the classes")
            yield reading


def apply_locations(reading: Reading, directories: Sequence[str], tree: DirectoryTree) -> None:
    """Set the splits and folds that the directories define."""
    splits = {d: location.split or TRAIN for d, location in tree.locations.items()}
    reading.splits = list(map(splits.__getitem__, directories))
    if not reading.folds and any(location.fold for location in tree.locations.values()):
        reading.folds = [tree.locations[directory].fold for directory in directories]


def _create_reading(
    data: Path,
    description: str,
    pattern: str,
    files: Sequence[str],
    labels: list[str],
    directories: Sequence[str],
    tree: DirectoryTree,
) -> Reading:
    reading = Reading(
        description=description,
        data=data,
        options={"label_pattern": pattern},
        files=list(files),
        labels=labels,
        splits=[],
        are_names=True,
    )
    apply_locations(reading, directories, tree)
    if reasons := {d: loc.exclusion for d, loc in tree.locations.items() if loc.exclusion}:
        for row, directory in enumerate(directories):
            if directory in reasons:
                labels[row], reading.exclusions[files[row]] = "", reasons[directory]
    remove_placeholder_labels(reading)
    spellings = defaultdict(set)
    for directory, label in set(zip(directories, labels, strict=True)):
        parent, is_directory_name, _ = f"/{directory}/".partition(f"/{label}/")
        if is_directory_name:
            spellings[parent, normalize_text(label)].add(label)
    if variants := next((names for names in spellings.values() if len(names) > 1), None):
        reading.is_case_sensitive = True
        reading.notes.append(
            f"The directories {' and '.join(sorted(variants))} are different classes"
        )
    return reading


def remove_placeholder_labels(reading: Reading) -> None:
    """A held-out split is unlabeled if its only label is no class, as `test/unknown` or -1."""
    labels = defaultdict[int, set[str]](set)
    for split, label in set(zip(reading.splits, reading.labels, strict=True)):
        labels[split] |= {normalize_text(label)} - {""}
    classes = labels.pop(TRAIN, set())
    splits = {split for split, names in labels.items() if len(names) == 1 and not names & classes}
    if splits and len(classes) > 1:
        pairs = zip(reading.splits, reading.labels, strict=True)
        reading.labels = ["" if split in splits else label for split, label in pairs]


def _list_level_names(locations: Sequence[Location]) -> list[set[str]]:
    depth = max((len(location.levels) for location in locations), default=0)
    return [{name for loc in locations for name in loc.levels[i : i + 1]} for i in range(depth)]


def _find_class_levels(
    names: list[set[str]], file_counts: Counter[str], locations: dict[str, Location]
) -> list[int]:
    """Return the first level that holds no IDs, and each deeper one that looks like classes."""
    kinds = list(map(classify_names, names))
    levels = [level for level in range(len(names)) if len(names[level]) > 1]
    levels = list(dropwhile(lambda level: kinds[level] == NameKind.ENTITY, levels))
    candidates, id_level = levels[:1], None
    for level in levels[1:]:
        counts = Counter[tuple[str, str]]()
        for directory, location in locations.items():
            for name in location.levels[level : level + 1]:
                counts[location.levels[id_level or levels[0]], name] += file_counts[directory]
        if id_level is not None:
            candidates += [level] * _describes_groups(counts.keys())
        elif kinds[level] != NameKind.WORD:
            id_level = level
        elif _resembles_classes(counts, file_counts.total()):
            candidates.append(level)
    if len(candidates) > 1 and kinds[first := candidates[0]] == NameKind.CODE:
        is_enumeration = any(name.lstrip("0") in ("", "1") for name in names[first])
        id_ratio = len(names[first]) / len(names[candidates[1]])
        if not is_enumeration and id_ratio >= MIN_IDS_PER_CLASS_NAME:
            return candidates[1:]
    return candidates


def _resembles_classes(counts: Counter[tuple[str, str]], file_count: int) -> bool:
    """Whether names recur in several parents, or one parent has nearly all files in them.

    `counts` has the number of files of each pair of a parent and a name.
    """
    parent_counts = Counter(name for _, name in counts)
    recurring_count = sum(count for (_, name), count in counts.items() if parent_counts[name] > 1)
    has_one_parent = len({parent for parent, _ in counts}) == 1
    return 2 * recurring_count > file_count or (
        has_one_parent and counts.total() > MIN_WRAPPER_FRACTION * file_count
    )


def _describes_groups(pairs: Collection[tuple[str, str]]) -> bool:
    """Whether each group has about one of a few words, like `positive`, and not one per view."""
    words = {(group, re.sub(r"[\W\d_]", "", name.lower())) for group, name in pairs}
    group_count, word_count = (len(set(column)) for column in zip(*words, strict=True))
    is_few = 1 < word_count <= group_count / MIN_IDS_PER_CLASS_NAME
    return is_few and len(words) < 1.5 * group_count


def _create_level_pattern(locations: dict[str, Location], level: int) -> str:
    paths = [
        (d.split("/"), loc.depths[level]) for d, loc in locations.items() if len(loc.depths) > level
    ]
    if len(depths := {depth for _, depth in paths}) == 1:
        return f"^{'[^/]+/' * depths.pop()}([^/]+)/"
    if len(heights := {len(names) - depth for names, depth in paths}) == 1:
        return f"([^/]+){'/[^/]+' * heights.pop()}$"
    return f"(?:^|/)({'|'.join(sorted({re.escape(names[depth]) for names, depth in paths}))})/"
