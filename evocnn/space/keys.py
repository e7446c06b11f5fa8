"""The keys of a search space file, and the values that each accepts."""

import re
from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple, get_args

from evocnn.architecture import NetworkConfig
from evocnn.architecture.blocks import HeadKind, Pooling, format_size
from evocnn.architecture.bounds import BOUNDS, Bounds
from evocnn.architecture.config import CONFIG_KEYWORDS
from evocnn.architecture.layers import Padding, Size2D
from evocnn.architecture.text import SIZE_PATTERN, parse_size

Option = int | float | str
"""A JSON scalar, as a journal stores it. Several numbers form one string, such as `1x3`."""


class ParameterSpec(NamedTuple):
    parse: Callable[[Any], Option | None]
    """Converts a TOML value to its canonical form, or to None if it is invalid."""
    description: str
    default: Option | None = None
    """None if the key is required."""
    is_ordered: bool = True
    keywords: tuple[str, ...] = ()


def parse_integers(option: Option) -> tuple[int, ...]:
    return tuple(map(int, str(option).split("x")))


def get_magnitude(option: Option) -> float:
    """Return the sort key of an ordered option: the geometric mean of its numbers."""
    if not isinstance(option, str):
        return option
    return prod(integers := parse_integers(option)) ** (1 / len(integers))


def encode_size(size: Size2D) -> Option:
    return size[0] if size[0] == size[1] else format_size(size)


def encode_units(units: tuple[int, ...]) -> Option:
    return "x".join(map(str, units)) if len(units) > 1 else sum(units)


def create_number_spec(bounds: Bounds, default: float | None, dtype: type = int) -> ParameterSpec:
    def parse_number(value: Any) -> Option | None:
        is_valid = type(value) in (int, float) and bounds.contains(value) and dtype(value) == value
        return dtype(value) if is_valid else None

    description = f"{'integers' if dtype is int else 'numbers'} {bounds}"
    return ParameterSpec(parse_number, description, default)


def _normalize_size_text(value: Any) -> str:
    parts = value if isinstance(value, list) else [value]
    return "x".join(map(str, parts)).replace(" ", "").replace("\u00d7", "x")


def _create_size_spec(bounds: Bounds, default: int) -> ParameterSpec:
    def parse_option(value: Any) -> Option | None:
        text = _normalize_size_text(value)
        is_valid = re.fullmatch(SIZE_PATTERN, text) and bounds.contains(*parse_integers(text))
        return encode_size(parse_size(text)) if is_valid else None

    description = f'integers {bounds}, or a height and a width such as "1x3"'
    return ParameterSpec(parse_option, description, default)


def _parse_units(value: Any) -> Option | None:
    if (text := _normalize_size_text(value)) in ("0", ""):
        return 0
    units = parse_integers(text) if re.fullmatch(r"\d{1,9}(x\d{1,9}){0,7}", text) else ()
    return encode_units(units) if units and BOUNDS["units"].contains(*units) else None


def _create_keyword_spec(keywords: tuple[str, ...], default: str) -> ParameterSpec:
    def parse_keyword(value: Any) -> Option | None:
        keyword = re.sub(r"[\s_]+", "-", str(value).strip())
        return keyword if keyword in keywords else None

    description = ", ".join(f'"{keyword}"' for keyword in keywords)
    return ParameterSpec(parse_keyword, description, default, is_ordered=False, keywords=keywords)


_BOOLEAN_SPEC = ParameterSpec(lambda v: v if type(v) is bool else None, "true, false", False, False)
_DROPOUT_SPEC = create_number_spec(BOUNDS["dropout"], 0.0, float)
MAX_DEPTH = 32

NETWORK_KEYS = {
    "stages": create_number_spec(Bounds(1, MAX_DEPTH), default=None),
    "downsample": create_number_spec(BOUNDS["downsample"], 1),
    "fold": _BOOLEAN_SPEC,
    **{
        field: _create_keyword_spec(tuple(keywords), getattr(NetworkConfig(), field))
        for field, keywords in CONFIG_KEYWORDS.items()
    },
    "rate": create_number_spec(BOUNDS["rate"], 0.0, float),
    "decay": create_number_spec(BOUNDS["decay"], 0.0, float),
    "strength": create_number_spec(BOUNDS["strength"], 1.0, float),
}
STAGE_KEYS = {
    "layers": create_number_spec(Bounds(1, MAX_DEPTH), default=None),
    "filters": create_number_spec(BOUNDS["filters"], default=None),
    "kernel": _create_size_spec(BOUNDS["kernel"], 3),
    "pooling": _create_keyword_spec((*get_args(Pooling), "stride"), "max"),
    "window": _create_size_spec(BOUNDS["window"], 2),
    "overlap": _create_size_spec(Bounds(0, BOUNDS["window"].maximum - 1), 0),
    "pool_after": _create_keyword_spec(("first", "last"), "first"),
    "stride": _create_size_spec(BOUNDS["stride"], 1),
    "dilation": _create_size_spec(BOUNDS["dilation"], 1),
    "padding": _create_keyword_spec(get_args(Padding), "zero"),
    "separable": _BOOLEAN_SPEC,
    "skip": create_number_spec(Bounds(0, MAX_DEPTH), 0),
    "dropout": _DROPOUT_SPEC,
}
HEAD_KEYS = {
    "kind": _create_keyword_spec(get_args(HeadKind), "average"),
    "hidden": ParameterSpec(_parse_units, f"0, units {BOUNDS['units']}, or a nested list", 0),
    "dropout": _DROPOUT_SPEC,
}


def get_parameter_spec(gene_name: str) -> ParameterSpec:
    table, _, key = gene_name.rpartition(".")
    return (HEAD_KEYS if table == "head" else STAGE_KEYS if table else NETWORK_KEYS)[key]
