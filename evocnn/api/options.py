"""The options of `search`, `train`, `resume` and `inspect`, and the keywords derived from them."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import wraps
from inspect import Parameter, getdoc, signature
from pathlib import Path
from typing import Any, TypeVar

from evocnn.option_schema import DATA_COMMANDS, RUN_COMMANDS, Option
from evocnn.storage.options import STORED_OPTIONS
from evocnn.units import parse_count, parse_duration

Result = TypeVar("Result")

_INVOCATION_OPTIONS = {
    "out": Option("RUN", "Run directory.  [default: a new one in runs/]", Path),
    "time": Option(
        "10m",
        "Time budget of the whole command.  [default: 1m to 30m, depending on the dataset size]",
        parse_duration,
        RUN_COMMANDS,
        resume_help="Time to add to the budget.",
    ),
    "candidates": Option(
        "N",
        "Number of architectures to evaluate. Without a time budget, the run is reproducible.",
        lambda count: parse_count(count, "The value"),
        ("search", "resume"),
        resume_help="Number of architectures to add to the budget.",
    ),
    "resume": Option("", "Continue the run if it already exists.", default=False, cli_type=bool),
    "data": Option("PATH", "New location of the data, if it has moved.", commands=("resume",)),
    "scheduler": Option("ADDRESS", "Dask scheduler of a training cluster.", commands=RUN_COMMANDS),
    "groups": Option("", "Group IDs of array samples.", commands=DATA_COMMANDS, cli_type=None),
    "fitness": Option(
        "",
        "A function of (metrics, parameters, macs) that ranks the candidates. Higher is better.",
        commands=("search", "resume"),
        cli_type=None,
    ),
    "quiet": Option(
        "",
        "Do not print progress.",
        commands=(*RUN_COMMANDS, "inspect"),
        default=False,
        cli_type=bool,
        short_flags=("-q",),
    ),
}
"""The options that the journal does not store, or not as the user specifies them."""

OPTIONS = {name: replace(option, name=name) for name, option in _INVOCATION_OPTIONS.items()}
OPTIONS |= STORED_OPTIONS


def get_command_options(command: str) -> dict[str, Option]:
    options = {field: option for field, option in OPTIONS.items() if command in option.commands}
    if command == "resume":
        for field, option in options.items():
            # None keeps the value that the run was started with.
            default = None if field in STORED_OPTIONS else option.default
            options[field] = replace(
                option, default=default, help=option.resume_help or option.help
            )
    return options


def set_signature(
    function: Callable[..., Any], options: Iterable[Option], annotate: Callable[[Option], Any]
) -> None:
    """List `options` in the signature of `function`, in place of its final `**options`."""
    original, kind = signature(function), Parameter.KEYWORD_ONLY
    parameters = [*original.parameters.values()][:-1] + [
        Parameter(option.name, kind, default=option.default, annotation=annotate(option))
        for option in options
    ]
    function.__signature__ = original.replace(parameters=parameters)  # type: ignore[attr-defined]


def add_keyword_options(function: Callable[..., Result]) -> Callable[..., Result]:
    """Accept the options of the command that `function` is named after, as keyword arguments.

    `function` receives all of them as `**options`, parsed and keyed by field name.
    """
    options = get_command_options(function.__name__)

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Result:
        arguments = signature(call).bind(*args, **kwargs).arguments
        values = {
            field: option.parse(arguments.pop(option.name, option.default))
            for field, option in options.items()
        }
        return function(**arguments, **values)

    set_signature(call, options.values(), lambda option: Parameter.empty)
    descriptions = "".join(f"\n    {option.name}: {option.help}" for option in options.values())
    call.__doc__ = f"{getdoc(function)}\n\nOptions:{descriptions}"
    return call
