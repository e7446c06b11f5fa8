"""Conversions from a user's option values to the values that the journal stores."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import msgspec

from evocnn.architecture.text import PRESETS, parse_blocks
from evocnn.backends.config import BackendOptions
from evocnn.errors import InputError
from evocnn.evolution import Settings
from evocnn.nn.recipe import Augmentation
from evocnn.option_schema import parse_choice, parse_choices, parse_value
from evocnn.space.definition import SpaceConfig
from evocnn.space.files import list_builtin_spaces, read_space
from evocnn.tasks.objective import METRICS

AUGMENTATIONS = Augmentation.__struct_fields__
METRIC_SYNONYMS = {"f1": "macro_f1", "f1_macro": "macro_f1", "roc_auc": "auc"}

PathLike = str | os.PathLike[str]


def resolve_path(path: PathLike) -> str:
    return str(Path(path).expanduser().absolute())


def resolve_space(name_or_path: PathLike) -> SpaceConfig | str:
    text = os.fspath(name_or_path)
    return text.lower() if text.lower() in list_builtin_spaces() else read_space(text)


def resolve_architecture(value: PathLike) -> str:
    """Validate architecture text. A run, or its candidate `RUN:7`, is read later with the data."""
    text = os.fspath(value)
    # A run may be named after the preset that it trained. Path.is_dir raises for a long text.
    is_directory = text.lower() not in PRESETS and os.path.isdir(text)  # noqa: PTH112
    if is_directory or re.search(r"[/\\]|:\d+$", text):
        return resolve_path(text)
    parse_blocks(text)
    return text


def parse_metric(value: str) -> str:
    name = re.sub(r"[\s-]+", "_", str(value).strip().lower())
    return parse_choice(METRIC_SYNONYMS.get(name, name), METRICS, "metric")


def parse_augmentations(value: str | Iterable[str]) -> tuple[str, ...] | None:
    """Return None for `auto`."""
    names = parse_choices(value, ("auto", "none", *AUGMENTATIONS), "augmentation")
    if len(names) > 1 and not set(names) <= set(AUGMENTATIONS):
        raise InputError("`auto` and `none` cannot be combined with other augmentations.")
    return None if names == ("auto",) else tuple(name for name in names if name != "none")


def parse_settings(values: Mapping[str, Any]) -> dict[str, int | float]:
    settings = {name: value for name, value in values.items() if value is not None}
    parse_choices(settings, [field.name for field in fields(Settings)], "setting")
    for name, value in settings.items():
        parse_value(name, value, lambda value: Settings(**{name: value}))  # noqa: B023
        settings[name] = int(value) if value == int(value) else float(value)
    return settings


def parse_backend_options(values: str | Mapping[str, Any]) -> BackendOptions:
    """Parse a mapping, or text such as `batch_size=256,autotune=all`."""
    if isinstance(values, str):
        items = re.sub(r"\s*=\s*", "=", values.lower()).replace(",", " ").split()
        values = dict(item.partition("=")[::2] for item in items)
    options = {str(name).replace("-", "_"): value for name, value in values.items()}
    parse_choices(options, BackendOptions.__struct_fields__, "backend option")
    try:
        return msgspec.convert(options, BackendOptions, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(
            f"{str(error).replace('$.', '')}. Write backend options like "
            "batch_size=256, dtype=auto|float32|bfloat16 and autotune=none|final|all."
        ) from None


def format_backend_options(options: BackendOptions) -> str:
    return ",".join(f"{name}={value}" for name, value in msgspec.to_builtins(options).items())
