"""Converting arrays, files, directories and tables to batches for a trained model."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from evocnn.data.info import DatasetInfo, Layout, Skipped
from evocnn.data.options import DataOptions
from evocnn.data.ranges.bounds import compute_input_bounds
from evocnn.data.ranges.check import find_mismatch, find_outlier
from evocnn.data.samples import check_shape_and_dtype, convert_to_model_input, iterate_chunks
from evocnn.data.sources import array_files
from evocnn.data.sources.names import TABLE_SUFFIXES, get_suffix
from evocnn.data.sources.values.series import fit_series
from evocnn.errors import InputError

_SCALE_REMEDY = "Scale them as in training, with the same bit depth and unit"


class Batch(NamedTuple):
    names: Sequence[str]
    x: np.ndarray
    skipped: Sequence[Skipped] = ()


@dataclass(frozen=True)
class ArrayInput:
    names: Sequence[str]
    x: np.ndarray

    def iterate_batches(self, info: DatasetInfo) -> Iterator[Batch]:
        is_resized = info.layout.resized and self.x.shape[1:] == info.layout.input_shape
        samples = self.x if is_resized else fit_series(self.x, info.layout)
        layout = _match_layout(samples.shape[1:], info.layout) or info.layout
        check_shape_and_dtype(samples, layout)
        for chunk in iterate_chunks(len(samples), layout):
            x = convert_to_model_input(samples[chunk], layout, chunk.start)
            _check_range(x, samples[chunk], self.names[chunk], info)
            yield Batch(self.names[chunk], x)


@dataclass(frozen=True)
class FileInput:
    names: Sequence[str]
    skip_unreadable: bool = False

    def iterate_batches(self, info: DatasetInfo) -> Iterator[Batch]:
        from evocnn.data.decoding.encodings import find_unmappable_file, has_known_scale
        from evocnn.data.decoding.files import decode_for_model

        if info.layout.kind == "signal" and not info.from_files:
            raise InputError(
                f"The model accepts {info.layout}, not files such as {self.names[0]}. "
                "Specify a CSV, .npy or .npz file with one sample per row."
            )
        for chunk in iterate_chunks(len(self.names), info.layout):
            names = self.names[chunk]
            x, encodings, reasons = decode_for_model(names, info.layout, info.dtype)
            skipped = [Skipped(names[index], reason) for index, reason in reasons.items()]
            if skipped and not self.skip_unreadable:
                raise make_unreadable_error(skipped[0])
            names = [name for index, name in enumerate(names) if index not in reasons]
            if not has_known_scale(encodings, info):
                if unmappable := find_unmappable_file(x, encodings, info):
                    raise _make_range_error(names[unmappable[0]], unmappable[1])
                _check_range(x, x, names, info)
            yield Batch(names, x, skipped)


def make_unreadable_error(skipped: Skipped) -> InputError:
    return InputError(f"Fix or omit {skipped.file}: {skipped.reason}.")


def list_input_paths(inputs: Any) -> list[Path]:
    """Return nothing unless `inputs` is a path or a sequence of paths."""
    if isinstance(inputs, str | os.PathLike):
        return [Path(inputs).expanduser()]
    items = np.asarray(inputs).ravel() if hasattr(inputs, "__array__") else inputs
    if isinstance(items, Sequence | np.ndarray) and all(
        isinstance(item, str | os.PathLike) for item in items
    ):
        return [Path(item).expanduser() for item in items]
    return []


def open_inference_inputs(inputs: Any, info: DatasetInfo) -> list[ArrayInput | FileInput]:
    """`inputs` is a batch of unnormalized values, a dataset, a path, or a sequence of paths."""
    from evocnn.data.sources.values.inference import open_object_inputs

    if object_sources := open_object_inputs(inputs, info):
        return object_sources
    if not (paths := list_input_paths(inputs)):
        try:
            x = np.asarray(inputs)
        except ValueError:
            raise InputError(
                "The samples differ in shape. Use the training samples' shape."
            ) from None
        return [ArrayInput(list(map(str, range(len(x) if x.ndim else 0))), np.atleast_1d(x))]
    sources: list[ArrayInput | FileInput] = []
    media_files: list[str] = []
    for path in paths:
        if contents := _open_container(path, info):
            sources, media_files = [*sources, *contents], []
        else:
            if not media_files:  # Consecutive media files are decoded together.
                sources.append(FileInput(media_files))
            media_files.append(str(path))
    return sources


def _open_container(path: Path, info: DatasetInfo) -> Sequence[ArrayInput | FileInput]:
    """Open a directory, an array file or a table. Return nothing for a single media file."""
    from evocnn.data.sources.values.inference import open_value_inputs

    if not path.exists():
        raise InputError(f"{path} does not exist. Specify files, directories or arrays as input.")
    if sources := open_value_inputs(path, info):
        return sources
    if path.is_dir():
        return _open_directory(path, info.layout)
    if array_files.is_array_file(path):
        return [_wrap_array(str(path), array_files.read_array_file(path), info.layout)]
    if get_suffix(path.name) == "npz":
        return _open_npz(path, info.layout)
    return [_open_table(path, info)] if get_suffix(path.name) in TABLE_SUFFIXES else []


def _open_directory(directory: Path, layout: Layout) -> Sequence[ArrayInput | FileInput]:
    from evocnn.data.readings.inventory import walk_media_files

    if not (files := [f"{directory}/{file}" for file in walk_media_files(directory)]):
        raise InputError(f"{directory} contains no image or audio files. Specify the input file.")
    if not all(get_suffix(file) == "npy" for file in files):
        return [FileInput(files, skip_unreadable=True)]
    arrays = [_wrap_array(f, array_files.read_array_file(Path(f)), layout) for f in files]
    if len({(array.x.shape, array.x.dtype) for array in arrays}) > 1 or len(arrays[0].x) > 1:
        return arrays
    # The range check of a batch detects more than that of each sample.
    return [ArrayInput([a.names[0] for a in arrays], np.concatenate([a.x for a in arrays]))]


def _open_npz(path: Path, layout: Layout) -> list[ArrayInput]:
    with array_files.open_npz(path) as (names, read_array):
        names = [n for n in names if array_files.infer_role(n) == array_files.SAMPLES] or names
        arrays = {name: read_array(name) for name in names}
    matching = [name for name, x in arrays.items() if _match_layout(x.shape[1:], layout)]
    if not (names := matching or names[:1]):  # Without a match, the shape check fails later.
        raise InputError(f"{path} contains no array. Save one with numpy.savez(path, x=samples).")
    return [_wrap_array(f"{path}{f':{n}' * (len(names) > 1)}", arrays[n], layout) for n in names]


def _open_table(path: Path, info: DatasetInfo) -> ArrayInput | FileInput:
    from evocnn.data.readings.manifests import is_manifest, list_manifest_files
    from evocnn.data.sources.numeric_csv import read_unlabeled_values
    from evocnn.data.sources.tables import Table

    if is_manifest(table := Table(path, DataOptions())):
        files = [str(path.parent / file) for file in list_manifest_files(table)]
        return FileInput(files, skip_unreadable=True)
    names, x = read_unlabeled_values(table, info)
    return ArrayInput(names, x.reshape(len(x), *info.layout.source_shape))


def _wrap_array(name: str, x: np.ndarray, layout: Layout) -> ArrayInput:
    """`x` is either a batch or a single sample."""
    if _match_layout(x.shape, layout) and not _match_layout(x.shape[1:], layout):
        return ArrayInput([name], x[None])
    x = np.atleast_1d(x)
    return ArrayInput([f"{name}:{index}" for index in range(len(x))], x)


def _match_layout(shape: tuple[int, ...], layout: Layout) -> Layout | None:
    """Accept `layout.source_shape` or `layout.input_shape`, and return None for any other."""
    if shape == layout.source_shape:
        return layout
    return Layout(shape, unflattened_shape=layout.shape) if shape == layout.input_shape else None  # type: ignore[arg-type]


def _check_range(
    x: np.ndarray, source: np.ndarray, names: Sequence[str], info: DatasetInfo
) -> None:
    """`source` holds the samples of `x` in their own dtype and size."""
    bounds = compute_input_bounds(info)
    if outlier := find_outlier(x, bounds):
        raise _make_range_error(names[outlier[0]], outlier[1])
    if cause := find_mismatch(x, source, bounds):
        raise InputError(f"The inputs, from sample {names[0]} on, {cause}. {_SCALE_REMEDY}.")


def _make_range_error(name: str, cause: str) -> InputError:
    return InputError(
        f"Sample {name} {cause}. Check the inputs' values. "
        f"{_SCALE_REMEDY}, and replace any nodata value."
    )
