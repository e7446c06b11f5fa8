"""Reads built-in and user-defined search space files."""

import tomllib
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path

from evocnn.errors import InputError, suggest_close_match
from evocnn.files import read_toml_text
from evocnn.space.definition import SpaceConfig, parse_space


def list_builtin_spaces() -> dict[str, Traversable]:
    files = sorted(resources.files("evocnn.search_spaces").iterdir(), key=lambda file: file.name)
    return {file.name.removesuffix(".toml"): file for file in files if file.name.endswith(".toml")}


def read_space_text(name_or_path: str | Path) -> str:
    builtin_spaces, name = list_builtin_spaces(), str(name_or_path).lower()
    if name in builtin_spaces:
        return builtin_spaces[name].read_text("utf-8")
    if not (path := Path(name_or_path).expanduser()).is_file():
        raise InputError(
            f"Unknown search space {name_or_path}.{suggest_close_match(name, builtin_spaces)} "
            f"Specify a TOML file or one of: {', '.join(builtin_spaces)}."
        )
    return read_toml_text(path)


def read_space(name_or_path: str | Path) -> SpaceConfig:
    """Return the validated TOML document, in the form that a run stores."""
    text = read_space_text(name_or_path)
    try:
        parse_space(document := tomllib.loads(text.lower()))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"Invalid TOML in search space {name_or_path}: {error}.") from None
    except InputError as error:
        raise InputError(f"Invalid search space {name_or_path}: {error}") from None
    return document
