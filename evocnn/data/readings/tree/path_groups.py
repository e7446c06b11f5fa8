"""Finding group IDs in paths: directory levels, IDs in file names, and the stems of copies."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from evocnn.data.groups import Evidence, GroupCandidate
from evocnn.data.info import TRAIN
from evocnn.data.readings.tree.levels import (
    DirectoryTree,
    NameKind,
    classify_names,
    get_directories,
)
from evocnn.data.sources.columns import ENTITY_WORDS
from evocnn.data.sources.names import SUBJECT_WORDS, get_stem

MAX_ATTRIBUTE_DIRECTORIES = 2
MIN_RESTART_FRACTION = 0.9
"""If numbering restarts in each split, at least this fraction of held-out IDs recurs."""

_AUGMENTATIONS = (
    "aug|augment|augmented|augmentation|[hv]?flip(?:lr|ud|tb)?|flipped|mirror|mirrored|rot|rotate|"
    r"rotated|rotation|\d+deg|copy|noise|noisy|blur|blurred|bright|brightness|contrast|zoom|zoomed|"
    "shift|shifted|shear|scaled|crop|cropped|pitch|stretch|stretched|speed|reverb"
)
_COPY_SUFFIX = re.compile(
    rf"\.rf\.|\.(?:jpe?g|png)_|[-_. ]+(?:{_AUGMENTATIONS}|orig(?:inal)?$)(?![a-z])", re.MULTILINE
)
"""Roboflow appends `.rf.HASH`, and Augmentor a UUID after the source's file suffix."""

_PART_SUFFIX = re.compile(
    r"[-_. ]+(?:frame|slice|patch|tile|seg|segment|chunk|window|nohash)(?![a-z])"
)
_COPY_PREFIX = re.compile(rf"^(?:(?:{_AUGMENTATIONS}|orig|original)\d*[-_. ]+)+", re.MULTILINE)
_COPY_DIRECTORY = re.compile(rf"({_AUGMENTATIONS}|orig|original)s?(?![a-z]).*", re.IGNORECASE)
_SUBJECT_ID = re.compile(rf"(?<![a-z])(?:{'|'.join(SUBJECT_WORDS)}|subj?)[-_ ]?(?:id)?[-_ ]?\d+")
_ENTITY_ID = re.compile(rf"(?<![a-z])(?:{'|'.join(ENTITY_WORDS - SUBJECT_WORDS)}|vid)[-_ ]?\d+")
_LEADING_ID = re.compile(r"^(?:[0-9a-f]{6,}|[a-z]*[-_]?\d+)(?=[-_]\w)")


def find_path_ids(
    files: Sequence[str], labels: Sequence[str], splits: Sequence[int]
) -> Iterator[GroupCandidate]:
    stems = list(map(get_stem, files))
    for candidate in (*_find_level_ids(files, labels), *_find_name_ids(stems, labels, splits)):
        is_subject = _SUBJECT_ID.search(next(filter(None, candidate.values), "").lower())
        is_per_split = not is_subject and _is_renumbered(candidate.values, stems, labels, splits)
        yield candidate._replace(is_per_split=is_per_split)


def _find_level_ids(files: Sequence[str], labels: Sequence[str]) -> Iterator[GroupCandidate]:
    """Yield the level that most resembles IDs, among those that do not hold the classes."""
    directories, class_count = get_directories(files), len(set(labels))
    locations = DirectoryTree(directories, set(labels)).locations
    pairs = set(zip(directories, labels, strict=True))
    labeled = {(locations[directory].levels, label) for directory, label in pairs}
    has_class_level, candidates = False, []
    for level in range(max(len(levels) for levels, _ in labeled)):
        pairs = {(levels[level], label) for levels, label in labeled if level < len(levels)}
        names, is_everywhere = {name for name, _ in pairs}, all(level < len(p) for p, _ in labeled)
        if is_everywhere and not has_class_level and len(pairs) == len(names) == class_count:
            has_class_level = True
        elif is_everywhere and len(names) == 1:
            continue
        elif all(map(_COPY_DIRECTORY.fullmatch, names)):
            ids = [f"{label}/{get_stem(file)}" for file, label in zip(files, labels, strict=True)]
            yield GroupCandidate("the common name of copies", ids, Evidence.IDENTIFIER)
        elif len(names) > 1:
            # A few names that recur in every class are an attribute, such as `day` and `night`.
            is_id = len(pairs) == len(names) or len(names) > MAX_ATTRIBUTE_DIRECTORIES
            candidates.append((classify_names(names), not is_id, level, min(names)))
    if candidates:
        kind, is_attribute, level, example = min(candidates)
        is_certain = kind == NameKind.ENTITY or (has_class_level and not is_attribute)
        ids = ["".join(locations[directory].levels[level : level + 1]) for directory in directories]
        evidence = Evidence.ENTITY if is_certain else Evidence.CODE
        yield GroupCandidate(
            f"directories such as {example}",
            ids,
            evidence,
            may_name_classes=kind != NameKind.ENTITY,
        )


def _find_name_ids(
    stems: Sequence[str], labels: Sequence[str], splits: Sequence[int]
) -> Iterator[GroupCandidate]:
    lowered = [stem.lower() for stem in stems]
    # Most datasets have no such names, which one search of the distinct name patterns shows.
    text = "\n".join(set(re.sub(r"\d+", "0", "\n".join(lowered)).split("\n")))

    def repeats(values: Sequence[str], *scopes: Sequence[object]) -> bool:
        keys = [key for key in zip(values, *scopes, strict=True) if key[0]]
        return len(set(keys)) < len(keys)

    def extract_ids(pattern: re.Pattern[str]) -> list[str]:
        matches = zip(stems, map(pattern.search, lowered), strict=True)
        return [
            stem[m.start() : m.end()] if m and len(m[0]) < len(stem) else "" for stem, m in matches
        ]

    def create_candidate(description: str, values: list[str], evidence: Evidence) -> GroupCandidate:
        return GroupCandidate(
            f"{description}, such as {next(filter(None, values))}", values, evidence
        )

    for pattern, evidence in ((_SUBJECT_ID, Evidence.ENTITY), (_ENTITY_ID, Evidence.IDENTIFIER)):
        if pattern.search(text) and repeats(ids := extract_ids(pattern), splits):
            yield create_candidate("IDs in the file names", ids, evidence)
    for pattern, description in ((_COPY_SUFFIX, "copies"), (_PART_SUFFIX, "parts")):
        if pattern.search(text) or _COPY_PREFIX.search(text):
            sources = [
                _strip_markers(*names, pattern) for names in zip(stems, lowered, strict=True)
            ]
            marked = {source for source, stem in zip(sources, stems, strict=True) if source != stem}
            if repeats(ids := [s if s in marked else "" for s in sources], labels, splits):
                yield create_candidate(
                    f"the common name of {description}", ids, Evidence.IDENTIFIER
                )
    if re.search(r"0[a-f]*[-_]\w", text):
        ids = extract_ids(_LEADING_ID)
        # A single digit is more often a class or an attribute.
        is_code = 2 * ids.count("") < len(ids) and any(
            re.search(r"\d\d", value) for value in set(ids)
        )
        if is_code and repeats(ids, labels, splits):
            yield create_candidate("the start of the file names", ids, Evidence.CODE)


def _strip_markers(stem: str, lowered: str, suffix_pattern: re.Pattern[str]) -> str:
    """Return `img1` for `aug_img1`, `img1_flip` and `img1_frame_003`."""
    start = prefix.end() if (prefix := _COPY_PREFIX.match(lowered)) else 0
    suffix = suffix_pattern.search(lowered, start)
    return stem[start : suffix.start() if suffix else None]


def _is_renumbered(
    ids: Sequence[str], stems: Sequence[str], labels: Sequence[str], splits: Sequence[int]
) -> bool:
    """Whether equal IDs in two splits come from numbering each split from the start."""
    if not any(splits):
        return False
    training = defaultdict[str, set[tuple[str, str]]](set)
    held_out = training.copy()
    for group, stem, label, split in zip(ids, stems, labels, splits, strict=True):
        if group:
            (training if split == TRAIN else held_out)[group].add((label, stem))
    if len(shared := training.keys() & held_out.keys()) < MIN_RESTART_FRACTION * len(held_out):
        return False
    # One group's files would have distinct names, and a label in common.
    return any(
        training[group] & held_out[group]
        or dict(training[group]).keys().isdisjoint(dict(held_out[group]))
        for group in shared
    )
