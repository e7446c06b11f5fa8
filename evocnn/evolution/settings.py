"""The hyperparameters of a search. It imports only the standard library, to keep `--help` fast."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral, Real

from evocnn.errors import InputError, format_option

STRATEGIES = ("immune", "genetic", "greedy", "random")

COMPONENTS = (
    "vaccination",
    "annealing",
    "hypermutation",
    "tabu",
    "model",
    "novelty",
    "crossover",
    "breeding",
)
"""The values of `without`. Without `breeding`, the surrogate model ranks uniform samples."""


@dataclass(frozen=True)
class Settings:
    """The hyperparameters of the evolutionary algorithm."""

    population: int = 6
    """The size of the initial population, and afterwards the number of parents."""
    offspring: int = 384
    """The number of offspring generated for each ask, of which the top-ranked one is proposed."""
    crossover_rate: float = 0.3
    """The fraction of offspring that have two parents."""
    mutation_rate: float = 1.0
    """The expected number of mutated genes per offspring; doubled with the surrogate model."""
    vaccination_rate: float = 0.4
    """The fraction of offspring that are vaccinated."""
    tenure: int = 12
    """The number of results for which a move stays tabu."""
    patience: int = 25
    """The number of results without a new best score after which novelty search starts."""
    front_share: float = 0.5
    """The fraction of asks that target the Pareto front, once 20 results have a cost."""
    refusals: int | None = None
    """The number of invalid or duplicate chromosomes after which `ask` raises `Exhausted`."""

    def __post_init__(self) -> None:
        for name, minimum in (("population", 2), ("offspring", 1), ("tenure", 0), ("patience", 1)):
            validate_integer(name, getattr(self, name), minimum)
        for name in ("crossover_rate", "vaccination_rate", "front_share"):
            validate_number(name, getattr(self, name), maximum=1)
        if self.refusals is not None:
            validate_integer("refusals", self.refusals, minimum=1)
        validate_number("mutation_rate", self.mutation_rate, maximum=100)


def validate_integer(name: str, value: object, minimum: int) -> None:
    if not isinstance(value, Integral) or int(value) < minimum:
        raise _make_option_error(name, value, f"an integer of at least {minimum}")


def validate_number(name: str, value: object, maximum: float) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) <= maximum:
        raise _make_option_error(name, value, f"a number from 0 to {maximum}")


def get_enabled_components(strategy: str, without: Iterable[str]) -> frozenset[str]:
    if strategy not in STRATEGIES:
        raise _make_option_error("strategy", strategy, f"one of {', '.join(STRATEGIES)}")
    disabled = [without] if isinstance(without, str) else list(without)
    for component in disabled:
        if component not in COMPONENTS:
            raise _make_option_error("without", component, f"one of {', '.join(COMPONENTS)}")
    components = COMPONENTS if strategy == "immune" else ("crossover", "breeding")
    return frozenset(components).difference(disabled)


def _make_option_error(name: str, value: object, expected: str) -> InputError:
    return InputError(f"Invalid {format_option(name, value)}: expected {expected}.")
