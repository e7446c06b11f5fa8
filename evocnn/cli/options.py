"""The flags derived from the options schema, and the parameters that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from evocnn.api.options import OPTIONS, get_command_options, set_signature
from evocnn.errors import InputError
from evocnn.evolution import Settings
from evocnn.option_schema import Option

SETTING_HELP = {
    "population": "Population size of the genetic algorithm.",
    "crossover_rate": "Fraction of offspring with two parents.",
    "mutation_rate": "Expected number of mutated genes (architecture choices) per offspring.",
    "vaccination_rate": "Fraction of offspring that are vaccinated: some of their genes are "
    "overwritten with values known to perform well.",
    "tenure": "Number of evaluations for which a change of a gene is tabu: a good change is not "
    "reverted, and a bad one is not repeated.",
}
"""The fields of `Settings` that `search` has flags for. In Python they are keys of `settings=`."""


def create_flag(metavar: str, help: str, **keywords: Any) -> Any:
    return typer.Option(metavar=metavar, help=help, **keywords)


def _create_annotation(declaration: Option) -> Any:
    flag = typer.Option(
        f"--{declaration.name.replace('_', '-')}",
        *declaration.short_flags,
        metavar=declaration.metavar or None,
        help=declaration.help,
        show_default=declaration.default not in ("", ()),
    )
    return Annotated[declaration.cli_type, flag]


def _declare_setting(name: str, help: str) -> Option:
    default = getattr(Settings(), name)
    metavar = "N" if isinstance(default, int) else "RATE"
    return Option(metavar, f"{help}  [default: {default}]", name=name, cli_type=type(default))


Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Csv = Annotated[bool, typer.Option("--csv", help="Print CSV.")]
Force = Annotated[bool, typer.Option("--force", help="Overwrite existing files.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help=OPTIONS["quiet"].help)]
MovedData = Annotated[str | None, create_flag("PATH", OPTIONS["data"].help)]
RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="A run directory.")]


def check_exclusive_formats(json: bool, csv: bool) -> None:
    if json and csv:
        raise InputError("Specify either --json or --csv.")


def add_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Accept the options of the command that `command` is named after, as its `**options`."""
    declarations = []
    for declaration in get_command_options(command.__name__).values():
        if declaration.name == "settings":
            declarations += [_declare_setting(*item) for item in SETTING_HELP.items()]
        elif declaration.cli_type:
            declarations.append(declaration)
    set_signature(command, declarations, _create_annotation)
    return command
