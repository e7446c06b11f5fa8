"""The declaration of an option, from which its keyword, flag, TOML key and stored value derive.

A stored option is declared on its field of `Options` or `DataOptions`, and any other option in
`evocnn.api.options`.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, TypeVar

from msgspec import NODEFAULT, Struct, structs

from evocnn.errors import InputError, format_option, suggest_close_match

StructType = TypeVar("StructType", bound=Struct)

NEW_RUN_COMMANDS = ("search", "train")
RUN_COMMANDS = (*NEW_RUN_COMMANDS, "resume")
DATA_COMMANDS = (*NEW_RUN_COMMANDS, "inspect")


def format_value(value: Any, separator: str = ",") -> str:
    return (separator.join(map(str, value)) or "none") if isinstance(value, tuple) else str(value)


@dataclass(frozen=True)
class Option:
    metavar: str
    help: str
    parser: Callable[[Any], Any] = lambda value: value
    """Converts the user's value to the stored one, or raises `InputError`."""
    commands: tuple[str, ...] = NEW_RUN_COMMANDS
    _: KW_ONLY
    name: str = ""
    default: Any = None
    """Of the keyword and the flag. Unless specified, `name` and `default` are the field's."""
    cli_type: Any = str
    """None for an option that exists only in Python."""
    short_flags: tuple[str, ...] = ()
    resume_help: str = ""
    """Replaces `help` for the `resume` command."""
    is_compared: bool = True
    """Whether `--resume` rejects a value that differs from the stored one."""
    formatter: Callable[[Any], str] = format_value
    """Converts the stored value to the argument of the flag."""

    def parse(self, value: Any) -> Any:
        if value is None and self.default is None:
            return None
        try:
            if self.cli_type is None:
                return self.parser(value)
            return parse_value(self.name, value, self.parser)
        except (TypeError, AttributeError):
            raise InputError(
                f"{format_option(self.name)} does not accept the type {type(value).__name__}. "
                f"{self.help}"
            ) from None


def parse_value(name: str, value: Any, parser: Callable[[Any], Any]) -> Any:
    """Call `parser`, and prefix its error with the option as the caller wrote it."""
    try:
        return parser(value)
    except InputError as error:
        raise InputError(f"{format_option(name, value)}: {error}") from None


def collect_options(struct_type: type[Struct]) -> dict[str, Option]:
    """Return the options that annotate the fields of `struct_type`, by field name."""
    options = {}
    for field in structs.fields(struct_type):
        for option in getattr(field.type, "__metadata__", ()):
            if option.default is None and field.default is not NODEFAULT:
                option = replace(option, default=field.default)
            options[field.name] = replace(option, name=option.name or field.name)
    return options


def create_struct(struct_type: type[StructType], values: Mapping[str, Any]) -> StructType:
    """Fill the fields from parsed `values`. A missing value or None leaves the field's default."""
    names = [name for name in struct_type.__struct_fields__ if values.get(name) is not None]
    return struct_type(**{name: values[name] for name in names})


def validate_int(value: int, subject: str, minimum: int, maximum: int) -> int:
    if not hasattr(value, "__index__") or not minimum <= value <= maximum:
        raise InputError(
            f"{subject} must be an integer from {minimum} to {maximum}, not {value!r}."
        )
    return int(value)


def declare_int_option(help: str, minimum: int, maximum: int, **keywords: Any) -> Option:
    parser = partial(validate_int, subject="The value", minimum=minimum, maximum=maximum)
    return Option("N", help, parser, cli_type=int, **keywords)


def parse_choices(value: str | Iterable[str], choices: Iterable[str], noun: str) -> tuple[str, ...]:
    """Parse an iterable of names or a comma-separated string, in any letter case."""
    text = value if isinstance(value, str) else ",".join(map(str, value))
    names = tuple(dict.fromkeys(text.lower().replace(",", " ").split()))
    for name in names:
        if name not in choices:
            raise InputError(
                f"Unknown {noun} {name!r}.{suggest_close_match(name, choices)} "
                f"Choose from: {', '.join(choices)}."
            )
    return names


def parse_choice(value: str, choices: Iterable[str], noun: str) -> str:
    if len(names := parse_choices([value], choices, noun)) != 1:
        raise InputError(f"Specify exactly one of: {', '.join(choices)}.")
    return names[0]
