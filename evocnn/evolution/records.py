"""The proposals and results that a search reports."""

from dataclasses import dataclass
from typing import Any

from evocnn.errors import EvocnnError
from evocnn.evolution.genes import Chromosome


class Exhausted(EvocnnError):
    """Every valid chromosome has been proposed."""


@dataclass(frozen=True)
class Proposal:
    """The chromosome of one `ask` call and its provenance. Journals store it as JSON."""

    id: int
    """The zero-based index of the `ask` call."""
    chromosome: dict[str, Any]
    generation: int = 0
    """One more than the highest generation among its parents; 0 if it has none."""
    parents: tuple[int, ...] = ()
    """The parents' ids, starting with the one that was cloned."""
    operators: tuple[str, ...] = ()
    vaccinated: tuple[str, ...] = ()
    """The names of the genes that a vaccine set."""


@dataclass(frozen=True)
class Record:
    """A proposal and its result."""

    proposal: Proposal
    score: float | None = None
    cost: float | None = None
    failure: str | None = None
    told: int | None = None
    """The zero-based index of the `tell` call; None while the proposal is pending."""

    @property
    def chromosome(self) -> Chromosome:
        return Chromosome(self.proposal.chromosome)
