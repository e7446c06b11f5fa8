"""The Typer application, and the commands that read data and train."""

import shlex
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import evocnn
from evocnn import cache
from evocnn.architecture.text import PRESETS
from evocnn.cli import output, result_commands
from evocnn.cli.config import ConfigFile
from evocnn.cli.options import SETTING_HELP, Json, RunPath, add_flags, check_exclusive_formats
from evocnn.errors import Interrupted, use_cli_option_names
from evocnn.space.files import read_space, read_space_text


class _CommandGroup(TyperGroup):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        """While a command runs, messages name flags instead of Python parameters."""
        use_cli_option_names()
        try:
            return super().main(*args, **kwargs)
        finally:
            use_cli_option_names(False)


app = typer.Typer(
    cls=_CommandGroup,
    help="Neural architecture search: find, train and export a convolutional network for your "
    "data within a time budget.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

DataArgument = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="A directory with one subdirectory per class, a CSV file, an .npz file, or a built-in "
        "dataset such as `digits`.",
    ),
]
ArchitectureArgument = Annotated[
    str,
    typer.Argument(
        metavar="ARCHITECTURE",
        help="Layers like 'conv3-32 max2 conv3-64 global-average', a RUN for its best model, RUN:7 "
        f"for its candidate 7, or a preset: {', '.join(PRESETS)}.",
    ),
]


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"evocnn {evocnn.__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    pass


def _execute_and_print(function: Callable[..., Any], *arguments: Any, **options: Any) -> None:
    # A repeated flag arrives as a list.
    options |= {name: ",".join(value) for name, value in options.items() if isinstance(value, list)}
    try:
        run = function(*arguments, **options)
    except Interrupted as interrupt:
        run_path = shlex.quote(str(interrupt.run))
        print(f"\nInterrupted. Continue with: evocnn resume {run_path}", file=sys.stderr)
        raise typer.Exit(130) from None
    output.print_run_summary(run)


@app.command()
@add_flags
def search(data: DataArgument, config: ConfigFile = None, **options: Any) -> None:
    """Search for an architecture, then train and test the best one."""
    settings = {name: options.pop(name) for name in SETTING_HELP}
    _execute_and_print(evocnn.search, data, settings=settings, **options)


@app.command()
@add_flags
def train(
    architecture: ArchitectureArgument,
    data: DataArgument,
    config: ConfigFile = None,
    **options: Any,
) -> None:
    """Train and test one architecture."""
    _execute_and_print(evocnn.train, architecture, data, **options)


@app.command()
def spaces(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", show_default=False)] = None,
) -> None:
    """List the built-in search spaces, or print one as TOML."""
    if name is None:
        output.print_spaces()
    else:
        read_space(name)  # Validates a user's file.
        print(read_space_text(name), end="")


@app.command()
@add_flags
def inspect(
    data: DataArgument,
    json: Json = False,
    csv: Annotated[
        bool, typer.Option("--csv", help="Print each sample's label, split and group.")
    ] = False,
    **options: Any,
) -> None:
    """Show how a dataset would be read and split."""
    check_exclusive_formats(json, csv)
    inspection = evocnn.inspect(data, **options)
    if json:
        output.print_json(inspection.summary)
    elif csv:
        output.print_samples(inspection)
    else:
        output.print_inspection(inspection)


@app.command()
@add_flags
def resume(run: RunPath, **options: Any) -> None:
    """Finish an interrupted run, or extend a run's budget."""
    _execute_and_print(evocnn.resume, run, **options)


for command in (
    result_commands.show,
    result_commands.export,
    result_commands.predict,
    result_commands.report,
):
    app.command()(command)


@app.command("cache")
def show_cache(
    clear: Annotated[
        bool, typer.Option("--clear", help="Delete the compiled executables and the decoded data.")
    ] = False,
) -> None:
    """Show the size of the cache, or clear it."""
    if clear:
        cache.clear_cache()
    output.print_cache()
