"""The options that a run's journal stores. Each field declares its keyword and flag."""

import os
from functools import partial
from typing import Annotated, Any

from msgspec import Struct
from msgspec.structs import asdict

from evocnn.backends import BACKEND_NAMES
from evocnn.backends.config import BackendOptions
from evocnn.data.options import DataOptions
from evocnn.evolution import COMPONENTS, STRATEGIES
from evocnn.option_schema import (
    DATA_COMMANDS,
    RUN_COMMANDS,
    Option,
    collect_options,
    declare_int_option,
    parse_choice,
    parse_choices,
)
from evocnn.space.definition import SpaceConfig
from evocnn.storage import option_parsers as parsers
from evocnn.tasks.objective import METRICS
from evocnn.units import parse_byte_size, parse_count

SEARCH_ONLY = ("search",)
OPTIONAL_COMPONENTS = (*COMPONENTS, "racing", "designs")
MAX_WORKER_COUNT = 1024
MAX_ENSEMBLE_SIZE = 64
MAX_SEED = 2**63 - 1

_CHOICE_DEFINITIONS = {
    "immune": "a genetic algorithm with vaccination, tabu memory and a surrogate model",
    "annealing": "Boltzmann parent selection",
    "hypermutation": "more offspring from good parents, more mutation for poor ones",
    "model": "the surrogate model",
    "novelty": "exploration after stagnation",
    "breeding": "evolution, which leaves random sampling",
    "racing": "successive halving",
    "designs": "baseline architectures",
    "mirror": "horizontal flip",
    "shift": "translation",
    "light": "brightness and contrast",
    "blockwise": "compiles each layer separately; auto on a CPU",
    "fused": "compiles the whole training step; auto on a GPU",
}


def describe_choices(choices: tuple[str, ...]) -> str:
    return ", ".join(
        f"{name} ({_CHOICE_DEFINITIONS[name]})" if name in _CHOICE_DEFINITIONS else name
        for name in choices
    )


def _declare_choice(noun: str, choices: tuple[str, ...], *args: Any, **keywords: Any) -> Option:
    parser = partial(parse_choice, choices=choices, noun=noun)
    return Option("NAME", f"The {noun}: {describe_choices(choices)}.", parser, *args, **keywords)


def _declare_limit(quantity: str, parser: Any = parse_count) -> Option:
    return Option("N", f"Maximum {quantity}.", lambda n: parser(n, "The limit"), SEARCH_ONLY)


class Options(Struct, frozen=True, kw_only=True):
    space: Annotated[
        SpaceConfig | str | None,
        Option(
            "NAME|FILE",
            "Search space: built-in (see `spaces`) or TOML.  [default: inferred from the data]",
            parsers.resolve_space,
            SEARCH_ONLY,
            formatter=lambda space: "SPACE.toml" if isinstance(space, dict) else space,
        ),
    ] = None
    start: Annotated[
        str | None,
        Option(
            "ARCHITECTURE",
            "Architecture to evaluate first, specified as for `train`.",
            parsers.resolve_architecture,
            SEARCH_ONLY,
            name="start_from",
            formatter=os.path.basename,
        ),
    ] = None
    searching: bool = True
    """False for the `train` command, which trains only `start`."""
    init_from: Annotated[
        str | None,
        Option(
            "RUN",
            "Transfer learning: initialize the first layers from a run on similar data.",
            parsers.resolve_path,
            formatter=os.path.basename,
        ),
    ] = None
    ensemble: Annotated[
        int, declare_int_option("Number of networks in the final ensemble.", 1, MAX_ENSEMBLE_SIZE)
    ] = 1
    seed: Annotated[int, declare_int_option("Random seed of search and training.", 0, MAX_SEED)] = 0
    split_seed: Annotated[
        int, declare_int_option("Random seed of data splits.", 0, MAX_SEED, commands=DATA_COMMANDS)
    ] = 0
    workers: Annotated[
        int | None,
        declare_int_option(
            "Number of training processes.  [default: one per GPU or CPU core]",
            1,
            MAX_WORKER_COUNT,
            commands=RUN_COMMANDS,
            is_compared=False,  # A requeued job may run on another machine.
        ),
    ] = None
    max_params: Annotated[int | None, _declare_limit("parameter count, such as 50k")] = None
    max_macs: Annotated[
        int | None, _declare_limit("multiply-accumulate operations (MACs) per sample, such as 1.5M")
    ] = None
    max_bytes: Annotated[
        int | None, _declare_limit("size of the exported weights, such as 100kB", parse_byte_size)
    ] = None
    strategy: Annotated[str, _declare_choice("search strategy", STRATEGIES, SEARCH_ONLY)] = "immune"
    without: Annotated[
        tuple[str, ...],
        Option(
            "COMPONENT",
            f"Components to disable: {describe_choices(OPTIONAL_COMPONENTS)}.",
            partial(parse_choices, choices=OPTIONAL_COMPONENTS, noun="component"),
            SEARCH_ONLY,
            cli_type=list[str],
        ),
    ] = ()
    settings: Annotated[
        dict[str, int | float],
        Option(
            "",
            "A dict of fields of `evocnn.evolution.Settings`.",
            parsers.parse_settings,
            SEARCH_ONLY,
            cli_type=None,
        ),
    ] = {}
    augment: Annotated[
        tuple[str, ...] | None,
        Option(
            "NAMES",
            f"Data augmentation: auto, none, or any of {describe_choices(parsers.AUGMENTATIONS)}.",
            parsers.parse_augmentations,
            default="auto",
        ),
    ] = None
    reading: DataOptions = DataOptions()
    metric: Annotated[
        str | None,
        Option(
            "NAME",
            f"Metric to optimize: {', '.join(METRICS)}.  [default: depends on the class balance]",
            parsers.parse_metric,
        ),
    ] = None
    positive: Annotated[
        str | None, Option("CLASS", "Positive class in binary classification.", str)
    ] = None
    fitness: str | None = None
    """The name of the user's fitness function. A run stores no code."""
    backend: Annotated[
        str, _declare_choice("backend", BACKEND_NAMES, RUN_COMMANDS, is_compared=False)
    ] = "auto"
    backend_options: Annotated[
        BackendOptions,
        Option(
            "KEY=VALUE,...",
            f"Backend settings: {', '.join(BackendOptions.__struct_fields__)}.",
            parsers.parse_backend_options,
            RUN_COMMANDS,
            default="",
            is_compared=False,
            formatter=parsers.format_backend_options,
        ),
    ] = BackendOptions()

    def flatten(self) -> dict[str, Any]:
        """Return the values by name, with the contents of `reading` and `settings` inlined."""
        values = asdict(self) | asdict(self.reading) | self.settings
        del values["reading"], values["settings"]
        return values


STORED_OPTIONS = collect_options(Options) | collect_options(DataOptions)
