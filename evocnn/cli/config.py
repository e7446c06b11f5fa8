"""`--config FILE`: options from a TOML file, which those on the command line override."""

import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from evocnn.errors import InputError, suggest_close_match
from evocnn.files import read_toml_text


def apply_config(context: typer.Context, file: Path | None) -> None:
    """Set the file's values as defaults, in text form, so that they are validated like flags."""
    if file is None or context.resilient_parsing:
        return
    if not (file := file.expanduser()).is_file():
        raise InputError(f"--config {file}: No such file. Specify a TOML file of options.")
    try:
        document = tomllib.loads(read_toml_text(file))
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f'Invalid TOML in {file}: {error}. Write each option like time = "10m", and a path '
            "with backslashes in single quotes."
        ) from None
    parameters = {str(parameter.name): parameter for parameter in context.command.params}
    del parameters["config"]
    defaults: dict[str, Any] = {}
    for key, value in _iterate_entries(document, context.command.name):
        name = key.lower().lstrip("-").replace("-", "_").replace(" ", "_")
        if name not in parameters:
            raise InputError(
                f"Unknown option {key!r} in {file}.{suggest_close_match(name, parameters)} "
                f"`{context.command_path} --help` lists the options."
            )
        if name in defaults or isinstance(value, dict):
            raise InputError(f"{key!r} must have one value in {file}, as on the command line.")
        text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
        defaults[name] = [text] if parameters[name].multiple else text
    context.default_map = defaults


def _iterate_entries(document: dict[str, Any], command: str | None) -> Iterator[tuple[str, Any]]:
    """Yield the top-level entries, and those of a table named after `command`."""
    for key, value in document.items():
        is_command_table = key.lower() == command and isinstance(value, dict)
        yield from value.items() if is_command_table else [(key, value)]


ConfigFile = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="TOML file of options. The command line overrides them.",
        callback=apply_config,
        is_eager=True,
    ),
]
