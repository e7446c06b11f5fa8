"""Reading the `.ts` format of the UEA archive, aeon and sktime."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from evocnn.data.info import TRAIN, Layout, Skipped
from evocnn.data.options import DataOptions
from evocnn.data.samples import Samples
from evocnn.data.sources.columns import MISSING_VALUES
from evocnn.data.sources.records import read_text
from evocnn.data.sources.values.rows import ValueRows
from evocnn.data.sources.values.series import stack_series
from evocnn.errors import InputError


class TsFile(NamedTuple):
    tags: dict[str, list[str]]
    """The header's lowercase words, by lowercase tag without its `@`."""
    lines: list[int]
    series: list[np.ndarray]
    """Each is shaped (length, channels), with NaN for missing values."""
    labels: list[str]
    """Empty if the file declares neither class labels nor regression targets."""


def read_ts_files(
    files: Mapping[int, Path], options: DataOptions, layout: Layout | None
) -> Samples:
    """`files` contains the file of each split."""
    parsed, skipped = {split: parse_ts_file(path) for split, path in files.items()}, []
    for split, file in list(parsed.items()):
        if _is_enabled(file.tags, "targetlabel"):
            raise InputError(
                f"{files[split]} has regression targets (@targetLabel true), and regression is not "
                "supported. Specify a file with class labels."
            )
        if not file.labels and split == TRAIN:
            raise InputError(
                f"{files[split]} declares no labels. Add `@classLabel true` and the class names to "
                "its header, and end each line with a colon and its label."
            )
        if not file.labels:
            skipped.append(
                Skipped(files[split].name, f"its {len(file.lines):,} rows have no label")
            )
            del parsed[split]
    channel_counts = {files[split].name: file.series[0].shape[1] for split, file in parsed.items()}
    if len(set(channel_counts.values())) > 1:
        counts = " and ".join(f"{name} has {count}" for name, count in channel_counts.items())
        raise InputError(f"The splits differ in their channel count: {counts}. Use the same ones.")
    x = stack_series([values for file in parsed.values() for values in file.series])
    rows = ValueRows(
        x=x[..., 0] if x.shape[2] == 1 else x,
        names=[f"{files[s].name}:{line}" for s, file in parsed.items() for line in file.lines],
        labels=[label for file in parsed.values() for label in file.labels],
        splits=[split for split, file in parsed.items() for _ in file.lines],
        skipped=skipped,
        notes=[f"Series are read from {', '.join(channel_counts)}"],
    )
    options = replace(options, kind=options.kind or "signal", channels="last")
    return rows.create_samples(options, layout)


def parse_ts_file(path: Path) -> TsFile:
    file = TsFile({}, [], [], [])
    for line, text in enumerate(map(str.strip, read_text(path).splitlines()), 1):
        if "data" not in file.tags:
            if text.startswith("@"):
                tag, *words = text.lower().split()
                file.tags[tag[1:]] = words
        elif text and text[0] not in "#%":
            try:
                _add_series(file, text)
            except ValueError as error:
                raise InputError(f"Line {line} of {path} {error}.") from None
            file.lines.append(line)
    if not file.series:
        raise InputError(
            f"{path} has no series after an `@data` line. Expected the .ts format of aeon and "
            "sktime, with one line per sample such as `1.5,2,3:4,5,6:label`."
        )
    return file


def _is_enabled(tags: dict[str, list[str]], tag: str) -> bool:
    return tags.get(tag, [])[:1] == ["true"]


def _add_series(file: TsFile, text: str) -> None:
    """Raise a ValueError whose message continues `Line N of FILE`."""
    if _is_enabled(file.tags, "timestamps"):
        raise ValueError(
            "has timestamped values (@timeStamps true), which are not supported. Resample the "
            "series at a constant rate, and save them without timestamps"
        )
    channels = text.split(":")
    if _is_enabled(file.tags, "classlabel") or _is_enabled(file.tags, "targetlabel"):
        file.labels.append(label := channels.pop().strip())
        declared = file.tags.get("classlabel", [])[1:]
        is_declared = not declared or set(label.lower().split()) <= {*declared, *MISSING_VALUES}
        if not channels or not is_declared:
            raise ValueError(
                f"ends with {label[-30:]!r} instead of a colon and one of the labels that "
                "@classLabel declares. Fix or delete it"
            )
    if file.series and len(channels) != (expected := file.series[0].shape[1]):
        raise ValueError(
            f"has {len(channels)} channels, but line {file.lines[0]} has {expected}. "
            "Separate the channels and the label with colons"
        )
    try:
        values = [np.array(cells.replace("?", "nan").split(","), float) for cells in channels]
    except ValueError as error:
        raise ValueError(
            f"has an invalid value ({str(error)[:80]}). Separate the values with commas, and "
            "write `?` for a missing one"
        ) from None
    file.series.append(stack_series(values).T)
    if np.isinf(file.series[-1]).any():
        raise ValueError("contains infinite values. Replace them with `?`")
