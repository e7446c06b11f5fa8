"""Validating the user's own fitness function."""

import inspect
from collections.abc import Callable

from evocnn.errors import InputError

FitnessFunction = Callable[[dict[str, float], int, int], float]
"""Takes the validation metrics by name, the parameters and the MACs. Higher is better."""


def validate_fitness_function(function: FitnessFunction) -> str:
    """Return its name."""
    try:
        inspect.signature(function).bind({}, 0, 0)
    except (TypeError, ValueError):
        raise InputError(
            "fitness= must be a function of three arguments, such as "
            'lambda metrics, parameters, macs: metrics["accuracy"] - macs / 1e9.'
        ) from None
    return getattr(function, "__name__", type(function).__name__)


def check_fitness_matches_run(stored_name: str | None, function: FitnessFunction | None) -> None:
    name = None if function is None else validate_fitness_function(function)
    if stored_name is not None and name != stored_name:
        raise InputError(
            f"This run ranks its candidates by your function {stored_name}, and stores no code. "
            "Resume it from Python with that function, as in evocnn.resume(run, fitness=...)."
        )
    if stored_name is None and function is not None:
        raise InputError(
            "This run was started without fitness=, so its results would not be comparable. "
            "Omit it, or start a new search."
        )
