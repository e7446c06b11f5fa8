"""Parsing and formatting of durations, counts and byte sizes, and text for the terminal."""

import re
import shutil
import textwrap
from datetime import timedelta
from numbers import Real

from evocnn.errors import InputError

Duration = str | float | timedelta
Count = str | int

_NUMBER = r"(\d+\.?\d*|\.\d+)"
_DURATION_PATTERN = re.compile(
    rf"{_NUMBER}\s*(d(?:ays?)?|h(?:ours?|rs?)?|m(?:inutes?|ins?)?|s(?:econds?|ecs?)?)\s*"
)
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_COUNT_PATTERN = re.compile(r"((?:\d+\.?\d*|\.\d+)(?:e\+?\d\d?)?)\s*([kmg]?)")
_SI_FACTORS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}
MAX_DURATION_SECONDS = 365 * 86400


def parse_duration(duration: Duration) -> float:
    """Convert `90s`, `10m`, `1h30m`, a number of seconds or a timedelta to seconds."""
    text = str(duration).strip().lower()
    if isinstance(duration, timedelta):
        seconds = duration.total_seconds()
    elif isinstance(duration, Real) or re.fullmatch(_NUMBER, text):
        seconds = float(duration)
    elif _DURATION_PATTERN.sub("", text):
        seconds = 0
    else:
        terms = _DURATION_PATTERN.findall(text)
        seconds = sum(float(number) * _UNIT_SECONDS[unit[0]] for number, unit in terms)
    if not 0 < seconds <= MAX_DURATION_SECONDS:
        raise InputError(
            f"A duration must be positive and at most a year, like 90s or 2h, not {duration!r}."
        )
    return seconds


def parse_count(value: Count, name: str) -> int:
    """Parse `24`, `50k` or `1.5M`. An error refers to the value as `name`."""
    match = _COUNT_PATTERN.fullmatch(str(value).strip().lower())
    count = round(float(match[1]) * _SI_FACTORS[match[2]], 3) if match else 0
    if not 1 <= count < 2**63 or count % 1:
        raise InputError(f"{name} must be a positive integer like 24 or 1.5M, not {value!r}.")
    return int(count)


def parse_byte_size(value: Count, name: str) -> int:
    """Parse a count of bytes, `100kB` or `64KiB`. An error refers to the value as `name`."""
    match = re.fullmatch(rf"{_NUMBER}\s*([kmg])ib", text := str(value).strip().lower())
    if match:
        text = str(int(float(match[1]) * 1024 ** ("kmg".index(match[2]) + 1)))
    try:
        return parse_count(re.sub(r"\s*b(ytes)?$", "", text), name)
    except InputError:
        raise InputError(f"{name} must be a size like 100kB or 64KiB, not {value!r}.") from None


def format_duration(seconds: float) -> str:
    return str(timedelta(seconds=round(max(seconds, 0)))).removeprefix("0:")


def format_count(count: int) -> str:
    rounded = float(f"{count:.3g}")
    prefix = next((p for p, factor in reversed(_SI_FACTORS.items()) if rounded >= factor), "")
    return f"{rounded / _SI_FACTORS[prefix]:g}{prefix if prefix == 'k' else prefix.upper()}"


def format_model_size(parameters: int, macs: int) -> str:
    return f"{format_count(parameters)} parameters, {format_count(macs)} MACs"


def escape_control_characters(text: str) -> str:
    """Escape all but newlines, so that a name cannot inject terminal escape sequences."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def wrap_hanging_indent(prefix: str, text: str) -> str:
    """Wrap `text` to the terminal's width, indenting continuation lines to follow `prefix`."""
    width = max(shutil.get_terminal_size().columns - len(prefix), 20)
    lines = textwrap.wrap(text, width, break_on_hyphens=False, break_long_words=False)
    return prefix + f"\n{' ' * len(prefix)}".join(lines)
