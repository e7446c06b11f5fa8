"""Parses and validates a search space: gene options, receptive field bounds and baselines."""

from collections.abc import Collection, Mapping
from math import prod
from typing import Any, NamedTuple

from evocnn.architecture.bounds import Bounds
from evocnn.errors import InputError, suggest_close_match
from evocnn.space.keys import (
    HEAD_KEYS,
    NETWORK_KEYS,
    STAGE_KEYS,
    ParameterSpec,
    create_number_spec,
    get_magnitude,
    get_parameter_spec,
)

SpaceConfig = dict[str, Any]
"""A parsed TOML file. Runs store it, so its keys and defaults are part of the run format."""

GeneOptions = dict[str, tuple[Any, ...]]
GeneValues = dict[str, Any]
"""Both are keyed by gene names such as `norm`, `stage2.kernel` and `head.kind`."""

MAX_OPTION_COUNT = 256
UNBOUNDED = 1e9
_RECEPTIVE_FIELD_KEYS = {
    "least_field": create_number_spec(Bounds(0, 100), 0.0, float),
    "most_field": create_number_spec(Bounds(0, UNBOUNDED), UNBOUNDED, float),
}
_SIZE_SPEC = create_number_spec(Bounds(0, 100_000), 0)
_SCALING_KEYS = {"least_side": _SIZE_SPEC, "least_filters": _SIZE_SPEC, "resolution": _SIZE_SPEC}
_HEAD_GENES = {"head": "head.kind", "hidden": "head.hidden", "head_dropout": "head.dropout"}


class Baseline(NamedTuple):
    """A `[[design]]` table. It is skipped if the input or its widest layer is below a minimum."""

    values: GeneValues
    """If `stages` is absent, the stage count is derived from the input size."""
    min_input_size: int = 0
    min_filters: int = 0
    resolution: int = 0
    """If set, `downsample` is the option that brings the input's longer side nearest to it."""


class Space(NamedTuple):
    options: GeneOptions
    receptive_field_bounds: dict[str, Bounds]
    """Fractions of the input size, for the stages that have bounds."""
    baselines: tuple[Baseline, ...] = ()

    def count_chromosomes(self) -> int:
        """Count the chromosomes that differ in an active gene."""
        counts = {name: len(options) for name, options in self.options.items() if name != "stages"}
        return sum(
            prod(count for name, count in counts.items() if is_gene_active(name, stage_count))
            for stage_count in self.options["stages"]
        )


def get_stage_names(count: int) -> list[str]:
    return [f"stage{number}" for number in range(1, count + 1)]


def is_gene_active(name: str, stage_count: int) -> bool:
    table = name.rpartition(".")[0]
    return not table.startswith("stage") or int(table.removeprefix("stage")) <= stage_count


def parse_space(document: SpaceConfig) -> Space:
    options = _parse_options(document, NETWORK_KEYS, "", other_keys=("stage", "head", "design"))
    tables, field_bounds = _get_tables(document, "stage"), {}
    if (count := max(options["stages"])) > len(tables):
        raise InputError(f"`stages` = {count} needs that many [[stage]] tables, got {len(tables)}.")
    stages = get_stage_names(len(tables))
    for stage, table in zip(stages, tables, strict=True):
        options |= _parse_options(table, STAGE_KEYS, f"{stage}.", _RECEPTIVE_FIELD_KEYS)
        _validate_stage(options, stage)
        low, high = _parse_scalars(table, _RECEPTIVE_FIELD_KEYS, f"{stage}.")
        if low > high:
            raise InputError(f"`{stage}.least_field` ({low}) exceeds `most_field` ({high}).")
        if (low, high) != (0, UNBOUNDED):
            field_bounds[stage] = Bounds(low, high)
    if not isinstance(head := document.get("head", {}), dict):
        raise InputError("`head` must be one table, written [head].")
    options |= _parse_options(head, HEAD_KEYS, "head.")
    baselines = tuple(
        _parse_baseline(table, options, stages, f"design{number}.")
        for number, table in enumerate(_get_tables(document, "design"), 1)
    )
    return Space(options, field_bounds, baselines)


def _validate_stage(options: GeneOptions, stage: str) -> None:
    """Reject an option that could never take effect."""
    skip, layers, overlap, window = (
        max(options[f"{stage}.{key}"], key=get_magnitude)
        for key in ("skip", "layers", "overlap", "window")
    )
    if skip > layers:
        raise InputError(f"`{stage}.skip` ({skip}) must not exceed `layers` ({layers}).")
    if get_magnitude(overlap) >= get_magnitude(window):
        raise InputError(f"`{stage}.overlap` ({overlap}) must be less than `window` ({window}).")


def _get_tables(document: SpaceConfig, name: str) -> list[SpaceConfig]:
    tables = document.get(name, [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise InputError(f"Each {name} table must start with [[{name}]], in double brackets.")
    return tables


def _parse_options(
    table: SpaceConfig, specs: Mapping[str, ParameterSpec], prefix: str, other_keys: Collection = ()
) -> GeneOptions:
    _validate_keys(table, (*specs, *other_keys), prefix)
    options = {}
    for key, spec in specs.items():
        name, value = prefix + key, table.get(key, spec.default)
        values = value if isinstance(value, list) else [value]
        if value is None or not 1 <= len(values) <= MAX_OPTION_COUNT:
            raise InputError(f"`{name}` needs 1 to {MAX_OPTION_COUNT} options: {spec.description}.")
        options[name] = tuple(dict.fromkeys(_parse_value(item, spec, name) for item in values))
    return options


def _validate_keys(table: SpaceConfig, valid_keys: Collection[str], prefix: str) -> None:
    for key in table:
        if key not in valid_keys:
            hint = suggest_close_match(key, valid_keys)
            if prefix and key in NETWORK_KEYS:
                hint = " It applies to the whole network, so move it above the first table."
            keys = ", ".join(valid_keys)
            raise InputError(f"Unknown key `{prefix}{key}`.{hint} The valid keys are: {keys}.")


def _parse_value(value: Any, spec: ParameterSpec, name: str) -> Any:
    if (option := spec.parse(value)) is None:
        hint = suggest_close_match(str(value), spec.keywords)
        raise InputError(f"`{name}` cannot be {value!r}.{hint} It accepts {spec.description}.")
    return option


def _parse_scalars(
    table: SpaceConfig, specs: Mapping[str, ParameterSpec], prefix: str
) -> list[Any]:
    return [_parse_value(table.get(key, s.default), s, prefix + key) for key, s in specs.items()]


def _parse_baseline(
    table: SpaceConfig, options: GeneOptions, stages: list[str], prefix: str
) -> Baseline:
    _validate_keys(table, (*STAGE_KEYS, *_HEAD_GENES, *NETWORK_KEYS, *_SCALING_KEYS), prefix)
    values = {name: choices[0] for name, choices in options.items() if name != "stages"}
    for key, value in table.items():
        if key in STAGE_KEYS:
            per_stage = value if isinstance(value, list) else [value] * len(stages)
            if len(per_stage) != len(stages):
                raise InputError(f"`{prefix}{key}` needs one option, or one for each [[stage]].")
            raw_values = dict(zip((f"{stage}.{key}" for stage in stages), per_stage, strict=True))
        elif key in _SCALING_KEYS or value is None:
            continue
        else:
            raw_values = {_HEAD_GENES.get(key, key): value}
        for name, raw_value in raw_values.items():
            values[name] = _parse_value(raw_value, get_parameter_spec(name), prefix + key)
            if values[name] not in options[name]:
                raise InputError(
                    f"`{prefix}{key}` is {raw_value!r}, "
                    f"but the options of `{name}` are {list(options[name])}."
                )
    return Baseline(values, *_parse_scalars(table, _SCALING_KEYS, prefix))
