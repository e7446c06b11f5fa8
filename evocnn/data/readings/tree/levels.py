"""Explaining a tree's directories as splits, folds, storage, or levels of classes and groups."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from evocnn.data.info import TEST, TRAIN, VALIDATION
from evocnn.data.sources.columns import ENTITY_WORDS, UNLABELED_WORDS
from evocnn.data.sources.names import (
    CONTAINER_WORDS,
    SPLIT_WORDS,
    parse_split_name,
    strip_split_words,
    tokenize_name,
)

MAX_SPLIT_SIBLINGS = 4
"""Among more directories than this, `train` and `test` without subdirectories are classes."""

_FOLD = re.compile(r"(?:cv[-_ ]?)?fold[-_ ]?(\d+)", re.IGNORECASE)
_STORAGE = re.compile(
    rf"(.*[-_ ])?(part|shard|chunk|folder|disk|{'|'.join(CONTAINER_WORDS)})[-_ ]?\d+", re.IGNORECASE
)
_BATCH = re.compile(r"(.*[-_ ])?batch[-_ ]?\d+", re.IGNORECASE)
_ENTITY = re.compile(
    rf"(.*[-_ ])?({'|'.join(ENTITY_WORDS)}|sub|pat|vid|rec)[-_ ]?(id)?[-_ ]?[a-z]?\d.*"
    r"|[0-9a-f-]{16,}|(\d+\.){4,}\d+",
    re.IGNORECASE,
)
_CODE = re.compile(
    r"(?!class|label|cat\w*y|grade|stage|level|type)[a-z]+[-_ ]?\d+[a-z]?"
    r"|\d{3,}|0\d|[0-9a-f]{8,}|(\D*\d){5}[^a-z]*[a-z]{0,2}",
    re.IGNORECASE,
)


class NameKind(IntEnum):
    """What a directory level's names look like."""

    ENTITY = 0
    """`patient_01`, `video3`, or UIDs."""
    CODE = 1
    """`P017`, `10253`: IDs, but possibly those of classes."""
    WORD = 2


class Location(NamedTuple):
    """What a directory's path says about its files."""

    split: int | None = None
    fold: str = ""
    levels: tuple[str, ...] = ()
    """The names that are no split, fold or storage directory, and thus a class or a group."""
    depths: tuple[int, ...] = ()
    """The index of each of `levels` in the path."""
    exclusion: str = ""
    """Why the files cannot be labeled by their path, if so."""

    def add_level(self, name: str, depth: int) -> "Location":
        return self._replace(levels=(*self.levels, name), depths=(*self.depths, depth))


@dataclass
class _Node:
    path: str
    name: str
    depth: int
    children: dict[str, "_Node"] = field(default_factory=dict)

    def get_content_names(self) -> set[str]:
        """Return the names of the subdirectories, looking through one such as `images`."""
        if len(self.children) == 1 and self.is_wrapper(child := next(iter(self.children.values()))):
            return child.get_content_names()
        return {name.lower() for name in self.children}

    def is_wrapper(self, child: "_Node") -> bool:
        name = child.name.lower()
        return name in CONTAINER_WORDS or name == self.name.lower()


def classify_names(names: Collection[str]) -> NameKind:
    for kind, pattern in ((NameKind.ENTITY, _ENTITY), (NameKind.CODE, _CODE)):
        if sum(1 for name in names if pattern.fullmatch(name)) >= 0.9 * len(names):
            return kind
    # Classes that are numbered start from 0, or are few.
    is_serial = all(map(str.isdecimal, names)) and len(names) > (10 if "0" in names else 4)
    return NameKind.CODE if is_serial else NameKind.WORD


def get_directories(files: Iterable[str]) -> list[str]:
    return [file.rpartition("/")[0] for file in files]


class DirectoryTree:
    """`locations` explains each of `directories`. One of `class_names` is never a split."""

    def __init__(self, directories: Iterable[str], class_names: Collection[str] = ()) -> None:
        self.locations: dict[str, Location] = {}
        self.unexplained: list[str] = []
        self.partitions: list[str] = []
        """Fold directories that each split the whole dataset."""
        self._class_names, self._wrapper_names = class_names, set[str]()
        root, directories = _Node("", "", -1), dict.fromkeys(directories)
        for directory in filter(None, directories):
            node, names = root, directory.split("/")
            for depth, name in enumerate(names):
                if name not in node.children:
                    node.children[name] = _Node("/".join(names[: depth + 1]), name, depth)
                node = node.children[name]
        self._visit_node(root, Location())
        self.locations = {directory: self.locations[directory] for directory in directories}
        if all(location.split for location in self.locations.values()):  # None is for training.
            self.locations = {d: loc._replace(split=None) for d, loc in self.locations.items()}

    def _visit_node(self, node: _Node, location: Location) -> None:
        self.locations[node.path] = location
        located = {} if location.exclusion else self._locate_children(node, location)
        # The training split comes first, since its wrapper directories explain those of the others.
        for name in sorted(node.children, key=lambda name: located.get(name, location).split or 0):
            self._visit_node(node.children[name], located.get(name, location))

    def _locate_children(self, node: _Node, location: Location) -> dict[str, Location]:
        splits = self._find_splits(node, location)
        located = _locate_splits(node, location, splits)
        others = [child for name, child in node.children.items() if name not in splits]
        if TRAIN in splits.values() and not location.levels:
            reason = f"not in the split directories {', '.join(sorted(splits))}"
            return located | {child.name: location._replace(exclusion=reason) for child in others}

        # `_background_noise_` among words is auxiliary, but every class may start like that.
        has_plain_names = 2 * sum(child.name[:1] == "_" for child in others) < len(others)
        containers = [
            c for c in others if c.name.lower() in CONTAINER_WORDS and c.get_content_names()
        ]
        for child in others:
            is_auxiliary = has_plain_names and child.name[:1] == "_"
            is_auxiliary |= bool(containers) and not child.get_content_names()
            if "".join(tokenize_name(child.name)) in UNLABELED_WORDS:
                located[child.name] = location._replace(exclusion="unlabeled")
            elif is_auxiliary and child.name not in self._class_names and not location.levels:
                located[child.name] = location._replace(exclusion="not in a class directory")
        return located | self._locate_content(
            node, location, [c for c in others if c.name not in located]
        )

    def _locate_content(
        self, node: _Node, location: Location, children: list[_Node]
    ) -> dict[str, Location]:
        if len(children) == 1:
            (child,) = children
            # An extracted archive adds a level. In a held-out split, it could be the only class.
            if child.children and not location.levels and not location.split:
                self._wrapper_names.add(child.name)
            if node.is_wrapper(child) or (
                child.name in self._wrapper_names and not location.levels
            ):
                return {}
        elif not any(child.name in self._class_names for child in children):
            if all(_FOLD.fullmatch(child.name) for child in children):
                self.partitions += [
                    c.path for c in children if TRAIN in map(parse_split_name, c.children)
                ]
                return {
                    c.name: location._replace(fold=str(int(re.sub(r"\D", "", c.name))))
                    for c in children
                }
            patterns = (_STORAGE,) if location.levels else (_STORAGE, _BATCH)
            if any(all(pattern.fullmatch(c.name) for c in children) for pattern in patterns):
                return {}
        return {child.name: location.add_level(child.name, child.depth) for child in children}

    def _find_splits(self, node: _Node, location: Location) -> dict[str, int]:
        """Return the children that are splits. A class can be named `train` or `test_tube` too."""
        children = node.children
        parsed = {n: parse_split_name(n) for n in children if n not in self._class_names}
        named = {name: split for name, split in parsed.items() if split is not None}
        if TRAIN in named.values():  # These words denote whichever held-out split is missing.
            missing = VALIDATION if TEST in named.values() else TEST
            words = ("eval", "evaluation", *["holdout"] * (VALIDATION in named.values()))
            named |= {name: missing for name in parsed if name.lower() in words}
        exact = {name: split for name, split in named.items() if name.lower() in SPLIT_WORDS}
        others, split_count = children.keys() - named.keys(), len(set(named.values()))
        if not named or (split_count > 1 and not others):
            return named
        if location.split is not None:
            return {n: s for n, s in named.items() if s == location.split and len(children) == 1}
        if location.levels:
            return exact
        if len(children) == 1:
            return {}
        content = {name: child.get_content_names() for name, child in children.items()}
        if train := min((n for n in named if named[n] == TRAIN), key=len, default=None):
            stems = {tuple(filter(str.isalpha, strip_split_words(name))) for name in named}
            is_uniform = len(stems) == 1 and len(others) <= MAX_SPLIT_SIBLINGS
            if split_count > 1 and (content[train] or is_uniform):
                return named
            if content[train] and not any(content[name] for name in others):
                return named
            if similar := sorted(name for name in others if content[name] & content[train]):
                self.unexplained.append(
                    f"{train} has subdirectories, and so does {', '.join(similar[:5])}. If these "
                    "are splits, rename the other to `val` or `test`"
                )
            return {}
        # A held-out split beside the classes. `valid` and `invalid` are classes, as are `test`
        # and `control`.
        class_names = {name.lower() for name in others}.union(*(content[name] for name in others))
        return {
            name: split
            for name, split in named.items()
            if content[name] & class_names
            or (
                name.lower() in ("test", "testing", "val", "validation")
                and (len(others) > 1 or others <= CONTAINER_WORDS)
            )
        }


def _locate_splits(node: _Node, location: Location, splits: dict[str, int]) -> dict[str, Location]:
    names_by_split = defaultdict(list)
    for name in sorted(splits, key=len):
        names_by_split[splits[name]].append(name)
    located = {name: location._replace(split=split) for name, split in splits.items()}
    has_class_names = False
    for split, (shortest, *longer) in sorted(names_by_split.items()):
        words = set(strip_split_words(shortest))
        if all(words < set(strip_split_words(name)) for name in longer):  # `train`, `train_extra`
            reason = f"not in the split directory {shortest}"
            located |= dict.fromkeys(longer, location._replace(split=split, exclusion=reason))
        elif split == TRAIN:  # `train_cats`, `train_dogs`
            has_class_names = not node.children[shortest].get_content_names()
    for name in splits if has_class_names else ():
        if (level := "_".join(strip_split_words(name))) and not level.isdecimal():
            located[name] = located[name].add_level(level, node.depth + 1)
    return located
