"""An immune genetic algorithm with tabu memory and a surrogate model, for any discrete space."""

from typing import TYPE_CHECKING

from evocnn.evolution.genes import Chromosome, Gene
from evocnn.evolution.records import Exhausted, Proposal, Record
from evocnn.evolution.settings import COMPONENTS, STRATEGIES, Settings

if TYPE_CHECKING:
    from evocnn.evolution.search import Evolution

__all__ = [
    "COMPONENTS",
    "STRATEGIES",
    "Chromosome",
    "Evolution",
    "Exhausted",
    "Gene",
    "Proposal",
    "Record",
    "Settings",
]


def __getattr__(name: str) -> "type[Evolution]":
    # NumPy and DEAP take 0.2 s to import, and reading a journal needs neither.
    if name == "Evolution":
        from evocnn.evolution.search import Evolution

        return Evolution
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
