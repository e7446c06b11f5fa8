"""Reading table files: text, and the records of JSON Lines, JSON and Parquet as text cells."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from evocnn.data.limits import MAX_TABLE_BYTES
from evocnn.data.sources.names import get_suffix, parse_split_name
from evocnn.errors import InputError

_Field = tuple[str, ...]
"""The keys that lead to a value in a nested record."""


def read_text(path: Path) -> str:
    from charset_normalizer import from_path

    _check_file_size(path)
    # Spreadsheet applications write these encodings.
    text = from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()
    if text is None:
        raise InputError(f"{path} is not a text file. Save it as CSV in UTF-8.")
    return str(text)


def _check_file_size(path: Path) -> None:
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(
            f"{path} is over the limit of {MAX_TABLE_BYTES / 1e9:.0f} GB for a table. "
            "Save it with numpy.savez(path, x=samples, y=labels)."
        )


def read_records(path: Path) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """Return the header, and each record's line or row number with its cells."""
    is_parquet = get_suffix(path.name) == "parquet"
    try:
        records = _read_parquet(path) if is_parquet else _parse_json(path, read_text(path))
        rows = [(line, dict(_flatten_record(record))) for line, record in records]
    except RecursionError:
        raise InputError(f"{path} is nested too deeply. Use one flat record per sample.") from None
    fields = list(dict.fromkeys(field for _, row in rows for field in row))
    key_counts = Counter(field[-1] for field in fields)
    header = [field[-1] if key_counts[field[-1]] == 1 else ".".join(field) for field in fields]
    if len(rows) * len(fields) > MAX_TABLE_BYTES // 8:
        raise InputError(f"{path} has too many different fields. Use the same in every record.")
    return header, [
        (line, [row.get(f, "") for f in fields]) for line, row in rows if any(row.values())
    ]


def _read_parquet(path: Path) -> list[tuple[int, dict[str, Any]]]:
    from pyarrow import ArrowException, parquet

    _check_file_size(path)
    try:
        with parquet.ParquetFile(path) as file:
            row_groups = map(file.metadata.row_group, range(file.num_row_groups))
            if (
                sum(group.num_rows * group.num_columns for group in row_groups)
                > MAX_TABLE_BYTES // 8
            ):
                raise InputError(
                    f"{path} has over {MAX_TABLE_BYTES // 8:,} cells, the limit for a table. "
                    "Save it with numpy.savez(path, x=samples, y=labels)."
                )
            table = file.read()
    except (ArrowException, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path} is not a valid Parquet file ({cause}). Save it again.") from None
    # pandas stores its row index under such a name.
    columns = [name for name in table.column_names if not name.startswith("__index_level_")]
    return list(enumerate(table.select(columns).to_pylist(), 1))


def _parse_json(path: Path, text: str) -> list[tuple[int, dict[str, Any]]]:
    """Accept one document, or one record per line."""
    import json  # Unlike msgspec, it accepts the NaN that Python programs write.

    text = text.removeprefix("\ufeff")
    try:
        return list(enumerate(_find_records(path, json.loads(text)), 1))
    except json.JSONDecodeError as error:
        if get_suffix(path.name) == "json" and error.msg != "Extra data":
            raise InputError(f"{path} is not valid JSON ({error}). Fix it.") from None
    records = []
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        try:
            record = json.loads(line.strip() or "{}")
        except ValueError:
            record = None
        if not isinstance(record, dict):
            raise InputError(f"Line {number} of {path} is not a JSON object. Fix or delete it.")
        records.append((number, record))
    return records


def _find_records(path: Path, document: Any) -> list[dict[str, Any]]:
    """Accept a list of records, an object with one, lists by split or class, or labels by file."""

    def is_record_list(value: Any) -> bool:
        return isinstance(value, list) and {type(item) for item in value} == {dict}

    if is_record_list(document):
        return document
    if isinstance(document, dict):
        if {"images", "annotations", "categories"} <= document.keys():
            raise InputError(
                f"{path} contains COCO annotations, and object detection is not supported. "
                "List each image with one label in a CSV file, or crop the objects into one "
                "directory per class."
            )
        if len(lists := list(filter(is_record_list, document.values()))) == 1:
            return lists[0]
        if document and all(isinstance(value, list) for value in document.values()):
            key = "label" if None in map(parse_split_name, document) else "split"
            return [
                (item if isinstance(item, dict) else {"file": item}) | {key: name}
                for name, items in document.items()
                for item in items
            ]
        if not lists and not any(isinstance(value, list) for value in document.values()):
            return [
                {"file": file} | (value if isinstance(value, dict) else {"label": value})
                for file, value in document.items()
            ]
    raise InputError(f"{path} contains no list of records. Use one JSON object per sample.")


def _flatten_record(value: Any, field: _Field = ()) -> Iterator[tuple[_Field, str]]:
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict | str):
        yield from _flatten_record(value[0], field)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _flatten_record(item, (*field, key))
    elif isinstance(value, list):
        yield field, msgspec.json.encode(value, enc_hook=str).decode() if value else ""
    else:
        yield field, "" if value is None or isinstance(value, bytes) else str(value).strip()
