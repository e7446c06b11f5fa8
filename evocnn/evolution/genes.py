"""Genes, and the chromosomes that assign an option to each gene."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from evocnn.errors import InputError


@dataclass(frozen=True)
class Gene:
    """A discrete variable of the search space."""

    name: str
    options: tuple[Any, ...]
    """Hashable values; JSON scalars if proposals are to be stored."""
    ordered: bool = False
    """Whether the options are ordinal, such as sizes, rather than categorical."""
    stage: str | None = None
    """Crossover exchanges the genes of one stage as a unit."""
    depth: bool = False
    """Whether the options are ascending layer or stage counts, which `greedy` increments."""

    def __post_init__(self) -> None:
        if isinstance(self.options, str | set | frozenset):
            raise InputError(f"The options of gene {self.name!r} must be a tuple or a list.")
        try:
            object.__setattr__(self, "options", tuple(self.options))
            distinct_count = len(set(self.options))
        except TypeError:
            raise InputError(f"Gene {self.name!r} needs a tuple of hashable options.") from None
        if not distinct_count or distinct_count < len(self.options):
            raise InputError(f"Gene {self.name!r} needs at least one option and no duplicates.")


class Chromosome(Mapping[str, Any]):
    """An immutable, hashable mapping from gene name to option. It equals the same plain dict."""

    __slots__ = ("_options",)

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = dict(options)

    def __getitem__(self, name: str) -> Any:
        return self._options[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._options)

    def __len__(self) -> int:
        return len(self._options)

    def __hash__(self) -> int:
        return hash(frozenset(self._options.items()))

    def __repr__(self) -> str:
        return f"Chromosome({self._options})"
