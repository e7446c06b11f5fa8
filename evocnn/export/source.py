"""Formatting of Python source code, in the style of Ruff and Black."""

import json
import textwrap
from collections.abc import Sequence
from typing import Any

from evocnn.units import escape_control_characters

LINE_LENGTH, INDENT = 88, " " * 4


def format_string(text: str) -> str:
    """Return a string literal, in double quotes unless `text` has unprintable characters."""
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else ascii(text)


def format_constant(name: str, items: Sequence[object]) -> str:
    line = f"{name} = ({', '.join(map(str, items))}{',' * (len(items) == 1)})"
    return line if len(line) <= LINE_LENGTH else "\n".join(_format_multiline(f"{name} = ", items))


def format_record(name: str, record: Any) -> str:
    """Return the assignment of a named tuple of numbers, with one field in each line."""
    lines = [f"{name} = {type(record).__name__}("]
    for field, value in record._asdict().items():
        line = f"{field}={value!r}"
        if len(f"{INDENT}{line},") > LINE_LENGTH:
            line = f"\n{INDENT}".join(_format_multiline(f"{field}=", value))
        lines.append(f"{INDENT}{line},")
    return "\n".join([*lines, ")"]).replace("e+", "e")


def format_call(prefix: str, arguments: Sequence[str]) -> list[str]:
    """Return the lines of a call in a method body, without the body's indentation."""
    max_length, joined = LINE_LENGTH - 2 * len(INDENT), ", ".join(arguments)
    if len(line := f"{prefix}({joined})") <= max_length:
        return [line]
    if len(INDENT + joined) <= max_length:
        return [f"{prefix}(", INDENT + joined, ")"]
    return _format_multiline(prefix, arguments)


def format_subscript(slices: Sequence[slice], shape: Sequence[int]) -> str:
    """Return the shortest subscript that applies `slices` to each sample of a batch."""
    parts = [
        f"{s.start or ''}:{s.stop if s.stop + s.step <= length else ''}"
        + f":{s.step}" * (s.step > 1)
        for s, length in zip(slices, shape, strict=True)
    ]
    while parts and parts[-1] == ":":
        parts.pop()
    return f"[:, {', '.join(parts)}]" if parts else ""


def format_shell_command(command: str) -> str:
    """Wrap `command` with line continuations, escaped so that it cannot terminate a docstring."""
    wrapped = wrap_text(escape_docstring(command), INDENT, 2 * INDENT, LINE_LENGTH - 3)
    return wrapped.replace("\n", " \\\n")


def escape_docstring(text: str) -> str:
    return escape_control_characters(text.replace("\\", "\\\\").replace('"', '\\"'))


def wrap_text(text: str, prefix: str = "", indent: str = "", width: int = LINE_LENGTH) -> str:
    """`prefix` begins the first line, and `indent` the others."""
    wrapper = textwrap.TextWrapper(width, prefix, indent)
    wrapper.break_on_hyphens = wrapper.break_long_words = False
    return wrapper.fill(text)


def _format_multiline(prefix: str, items: Sequence[object]) -> list[str]:
    return [f"{prefix}(", *(f"{INDENT}{item}," for item in items), ")"]
