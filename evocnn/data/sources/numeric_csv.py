"""Reading a numeric table, whose rows contain time series or flattened images."""

from collections.abc import Sequence
from contextlib import suppress
from math import prod
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from evocnn.data.description import compute_fingerprint
from evocnn.data.info import DatasetInfo, Layout, Skipped
from evocnn.data.labels import normalize_text
from evocnn.data.options import DataOptions
from evocnn.data.samples import Samples
from evocnn.data.sources.columns import parse_folds
from evocnn.data.sources.numeric import headers, long_tables, parsing, screening
from evocnn.data.sources.numeric.headers import MIN_VALUE_COLUMNS, format_columns
from evocnn.data.sources.numeric.labeling import infer_label_columns, read_labels
from evocnn.data.sources.numeric.parsing import ParsedRows, SplitTables
from evocnn.data.sources.numeric.previous_columns import find_previous_columns, parse_previous_rows
from evocnn.data.sources.numeric.unlabeled import parse_input_rows
from evocnn.data.sources.tables import Table
from evocnn.data.sources.values.rows import ValueRows, find_labeled_rows
from evocnn.data.sources.values.series import fit_series
from evocnn.errors import InputError, format_option


class AlignedColumns(NamedTuple):
    """The labels and group IDs from files whose rows are aligned with those of the tables."""

    labels: list[str]
    groups: list[str] | None
    group_name: str


def is_numeric_table(table: Table) -> bool:
    if table.options.value_columns or headers.find_list_columns(table):
        return True
    columns = headers.find_numeric_columns(table)
    is_wide = max(len(columns), len(find_previous_columns(table))) >= MIN_VALUE_COLUMNS
    return is_wide or long_tables.detect_long_format(table, columns) is not None


def read_numeric_csv(
    tables: SplitTables,
    options: DataOptions,
    layout: Layout | None,
    skipped: Sequence[Skipped],
    aligned: AlignedColumns | None = None,
    *,
    fingerprint: str | None = None,
) -> Samples:
    """`layout` and `fingerprint` are those of a resumed run, which may have read other columns."""

    def is_stored(samples: Samples) -> bool:
        return fingerprint is None or compute_fingerprint(samples) == fingerprint

    def find_previous_samples() -> Samples | None:
        # Older formats also recognized fewer names of split tables.
        for split_tables in (tables, tables[:1]) if layout and not aligned else ():
            with suppress(InputError):
                if is_stored(samples := _read_previous_samples(split_tables, options, layout)):
                    return samples
        return None

    try:
        samples = _read_samples(tables, options, layout, skipped, aligned)
    except InputError:
        if previous_samples := find_previous_samples():
            return previous_samples
        raise
    return samples if is_stored(samples) else find_previous_samples() or samples


def _read_samples(
    tables: SplitTables,
    options: DataOptions,
    layout: Layout | None,
    skipped: Sequence[Skipped],
    aligned: AlignedColumns | None,
) -> Samples:
    rows = _read_rows(tables, aligned)
    rows.skipped += skipped
    is_image = rows.x.ndim == 2 and screening.is_image_size(rows.x.shape[1])
    if is_image and rows.columns and all(map(headers.is_image_name, rows.columns)):
        options = replace(options, kind=options.kind or "image")
    elif rows.x.ndim == 3 and len(rows.columns) > 1:  # Each column is a channel.
        options = replace(options, kind=options.kind or "signal", channels="last")
    return rows.create_samples(options, layout)


def read_unlabeled_values(table: Table, info: DatasetInfo) -> tuple[list[str], np.ndarray]:
    """Return the name of each sample, and its input values in the model's source shape."""
    rows, shape = parse_input_rows(table, info), info.layout.source_shape
    x = fit_series(rows.x, info.layout)
    if x.shape[1:] not in (shape, (prod(shape),)) or np.isnan(x).any():
        raise InputError(
            f"The samples of {table.path} have shape {x.shape[1:]} or lack values, but the model "
            f"expects {shape}. Use complete samples of that shape, as in training."
        )
    return [f"{table.path}:{origin.line}" for origin in rows.origins], x.reshape(len(x), *shape)


def _read_previous_samples(
    tables: SplitTables, options: DataOptions, layout: Layout | None
) -> Samples:
    rows, label = parse_previous_rows(tables)
    roles = rows.table.infer_roles() | {"label": label}
    value_rows = _create_value_rows(rows, roles, rows.get_cells(label), [], None)
    return value_rows.create_samples(options, layout, keep_unlabeled=True)


def _read_rows(tables: SplitTables, aligned: AlignedColumns | None) -> ValueRows:
    table = tables[0][0]
    roles, option = table.infer_roles(), table.options.value_columns
    rows, is_wide, unnumbered = _parse_rows(tables)
    label_columns = [roles["label"]] if "label" in roles else []
    if not (label_columns or aligned):
        label_columns = infer_label_columns(rows, roles, is_wide=is_wide)
        if is_wide:
            rows.remove_columns(label_columns)
    labels = aligned.labels if aligned else read_labels(rows, label_columns)
    notes, reasons = [], dict[int, str]()
    if len(label_columns) > 1:
        notes.append(
            f"The labels are one-hot in the columns {format_columns(table, label_columns)}"
        )
    elif label_columns:
        roles["label"] = label_columns[0]
    if is_wide and not option:
        others = [column for column in unnumbered if column not in label_columns]
        reasons = _remove_metadata(rows, labels, others)
        long_tables.check_no_unnamed_steps(rows, reasons)
    if is_wide:
        parsing.check_missing_values(rows, is_series=_is_series(rows))
    unused = [c for c in rows.list_other_columns() if c not in (*roles.values(), *label_columns)]
    notes += _describe_unused_columns(table, unused, reasons)
    if is_wide and not option and len(rows.columns) < MIN_VALUE_COLUMNS:
        raise InputError(
            f"{table.path} has fewer than {MIN_VALUE_COLUMNS} columns of values. "
            f"{''.join(f'{note}. ' for note in notes)}"
            "Use one row per sample or, with one row per time step, a header with `id` and `time`."
        )
    return _create_value_rows(rows, roles, labels, notes, aligned, unused)


def _parse_rows(tables: SplitTables) -> tuple[ParsedRows, bool, list[int]]:
    """Also return whether each cell is one value of a sample, and the numbers beside a series."""
    table = tables[0][0]
    lists, columns = headers.find_list_columns(table), headers.find_numeric_columns(table)
    if option := table.options.value_columns:
        columns = headers.resolve_value_columns(table, option)
        lists = [column for column in columns if column in lists]
    if lists:
        return parsing.parse_list_rows(tables, lists), False, []
    if not columns:
        raise InputError(
            f"{table.path} has no columns of values. Select them with "
            f"{format_option('value_columns')}."
        )
    if format := long_tables.detect_long_format(table, columns):
        rows = long_tables.parse_long_rows(tables, columns, format, is_selected=bool(option))
        return rows, False, []
    columns, others = (
        (columns, []) if option else headers.separate_unnumbered_columns(table, columns)
    )
    return parsing.parse_wide_rows(tables, columns), True, others


def _is_series(rows: ParsedRows) -> bool:
    """Whether the columns are consecutive steps, so that missing last ones are padding."""
    names = rows.table.header
    stems = {headers.get_stem(names[c]) for c in rows.columns if c < len(names) and names[c]}
    return len(stems) < 2 and (None not in stems or not all(names))


def _remove_metadata(rows: ParsedRows, labels: list[str], unnumbered: list[int]) -> dict[int, str]:
    """Return what each removed column is. Refuse if an `unnumbered` one predicts the label."""
    table, is_labeled = rows.table, find_labeled_rows(labels)
    y = np.unique([normalize_text(label) for label in labels], return_inverse=True)[1][is_labeled]
    if len(set(y := np.unique(y, return_inverse=True)[1])) < 2:
        return {}
    for column in unnumbered:
        values = parsing.parse_number_cells(rows.cells[column])
        if values is None or not np.isfinite(values := values[is_labeled]).all():
            continue
        if screening.is_unexplained_predictor(screening.Column(values, y)):
            raise _make_predictor_error(rows, column)
    stems = {headers.get_stem(table.header[c]) for c in rows.columns[:1] if table.header}
    x = rows.x if is_labeled.all() else rows.x[is_labeled]
    found = screening.find_metadata(x, y, is_unnamed=stems <= {"#"} or not all(table.header[1:]))
    reasons = {rows.columns[index]: reason for index, reason in found.items()}
    for column, reason in reasons.items():
        if reason == screening.AMBIGUOUS:
            raise _make_predictor_error(rows, column)
    rows.remove_columns(reasons)
    return reasons


def _make_predictor_error(rows: ParsedRows, column: int) -> InputError:
    table, others = rows.table, [other for other in rows.columns if other != column]
    return InputError(
        f"The column {table.format_column(column)} of {table.path} predicts the label, and is "
        f"unlike the values in {format_columns(table, others)}. List the input columns with "
        f"{format_option('value_columns')}, as FIRST:LAST,NAME: include it if it is a measurement, "
        "and omit it if it is an ID or was derived from the label."
    )


def _describe_unused_columns(table: Table, unused: list[int], reasons: dict[int, str]) -> list[str]:
    def describe_column(column: int) -> str:
        return table.format_column(column) + (f" ({reasons[column]})" if column in reasons else "")

    if not unused:
        return []
    text = ", ".join(map(describe_column, unused)) if reasons else format_columns(table, unused)
    return [f"These columns are not input: {text}; {format_option('value_columns')} overrides this"]


def _create_value_rows(
    rows: ParsedRows,
    roles: dict[str, int],
    labels: list[str],
    notes: list[str],
    aligned: AlignedColumns | None,
    unused: Sequence[int] = (),
) -> ValueRows:
    first, origins = rows.table, rows.origins

    def get_name(column: int) -> str:
        return "".join(first.header[column : column + 1]) or str(column + 1)

    id_columns = {get_name(column): rows.cells[column] for column in unused}
    group_name = None
    if aligned and aligned.groups:
        id_columns[group_name := aligned.group_name] = aligned.groups
    elif roles.get("group") in rows.cells:
        id_columns[group_name := get_name(roles["group"])] = rows.cells[roles["group"]]
    split_cells = rows.cells.get(roles.get("split", -1), [""] * len(origins))
    names = tuple("".join(first.header[column : column + 1]) for column in rows.columns)
    values = f"{prod(rows.x.shape[1:]):,} values in {format_columns(first, rows.columns)}"
    tables = dict.fromkeys(origin.table for origin in origins)
    descriptions = (
        f"{table.describe_roles(roles)}, and {values}"
        if roles
        else f"{table.path.name} has {values}"
        for table in tables
    )
    return ValueRows(
        x=rows.x,
        names=[f"{origin.table.path.name}:{origin.line}" for origin in origins],
        labels=labels,
        splits=[
            origin.table.parse_split(origin.line, cell, origin.split)
            for origin, cell in zip(origins, split_cells, strict=True)
        ],
        id_columns=id_columns,
        group_name=group_name,
        folds=parse_folds(rows.cells.get(roles.get("fold", -1), [])),
        columns=names if all(names) and len({*map(str.casefold, names)}) == len(names) else (),
        notes=[*descriptions, *notes],
    )
