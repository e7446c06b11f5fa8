"""Errors that the CLI prints without a traceback, and helpers for their messages."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from types import ModuleType


class EvocnnError(Exception):
    """An operation failed. The message names the cause and the remedy."""


class InputError(EvocnnError, ValueError):
    """The data, a file or an option is invalid."""


class Interrupted(KeyboardInterrupt):
    """A run was interrupted by a signal, and can be resumed."""

    def __init__(self, run: Path) -> None:
        super().__init__(f"evocnn.resume({str(run)!r}) continues the search")
        self.run = run


_uses_cli_names = False


def use_cli_option_names(is_enabled: bool = True) -> None:
    global _uses_cli_names
    _uses_cli_names = is_enabled


def format_option(name: str, value: object = None) -> str:
    """Name an option as its caller writes it: `--max-macs 1M` in the CLI, or `max_macs='1M'`."""
    if _uses_cli_names:
        flag = f"--{name.replace('_', '-')}"
        return flag if value is None or value is True else f"{flag} {value}"
    return f"{name}=" if value is None else f"{name}={value!r}"


def import_optional_dependency(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a module of the optional `extra`. If it is missing, `purpose` starts the error."""
    try:
        return import_module(module)
    except ImportError:
        raise InputError(
            f'{purpose}, run: pip install ".[{extra}]" in evocnn\'s source directory, '
            f"or: pip install {module.replace('_', '-')}"
        ) from None


def suggest_close_match(word: str, choices: Iterable[str]) -> str:
    """Return a sentence to append to an error if `word` looks like a misspelled choice."""
    return "".join(f" Did you mean {name!r}?" for name in get_close_matches(word[:99], choices, 1))
