"""Converting Python objects to NumPy arrays and Arrow columns, whatever their library."""

import io
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from evocnn.data.layouts import MAX_COLOR_CHANNELS
from evocnn.data.sources.values.series import stack_series
from evocnn.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


def is_data_frame(value: Any) -> bool:
    """Detect the tables of pandas, Polars and Arrow."""
    is_table = hasattr(value, "iloc") or hasattr(type(value), "__arrow_c_stream__")
    return is_table and hasattr(type(value), "columns")


def is_indexable(value: Any) -> bool:
    has_methods = hasattr(value, "__len__") and hasattr(value, "__getitem__")
    is_scalar = isinstance(value, str | bytes) or getattr(value, "ndim", 1) == 0
    return has_methods and not (is_scalar or isinstance(value, Mapping))


def is_file(value: Any) -> bool:
    """Return whether `value` is a path, a file's bytes, a PIL image or Hugging Face's audio."""
    return isinstance(value, str | bytes | os.PathLike | Mapping) or hasattr(value, "getbands")


def convert_to_array(value: Any) -> np.ndarray:
    """A tensor may be on a GPU, or require gradients."""
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def stack_samples(samples: Sequence[Any]) -> np.ndarray | None:
    """Return one array, in which shorter series end in NaN, or None for images of unequal size."""
    try:
        arrays = list(map(convert_to_array, samples))
    except (ValueError, TypeError):
        arrays = []
    if len(shapes := {array.shape for array in arrays}) == 1:
        return np.stack(arrays)
    ndims, kinds = set(map(len, shapes)), {array.dtype.kind for array in arrays}
    if ndims not in ({1}, {2}, {3}, {2, 3}) or not kinds <= set("buif"):
        raise InputError(
            "The samples differ in shape, and are neither all time series nor all images. "
            "Specify arrays of numbers shaped (length), (length, channels) or like an image."
        )
    varying_axis_count = sum(len(set(sizes)) > 1 for sizes in zip(*shapes, strict=False))
    is_multivariate = ndims == {2} and varying_axis_count == 1 and arrays[0].itemsize > 1
    return stack_series(arrays) if ndims == {1} or is_multivariate else None


def convert_data_frame(frame: Any) -> "pa.Table":
    """Keep a pandas index only if it has a name."""
    import pyarrow as pa

    if not hasattr(frame, "iloc"):
        return pa.table(frame)
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    items = [*((name, frame.index.get_level_values(name)) for name in levels), *frame.items()]
    columns = [
        convert_cells(cells.to_numpy(object, na_value=None).tolist())
        if cells.dtype.kind == "O"
        else pa.array(cells, from_pandas=True)
        for _, cells in items
    ]
    if len(set(names := [str(name) for name, _ in items])) < len(names):
        duplicate = next(name for name in names if names.count(name) > 1)
        raise InputError(f"The DataFrame has several columns named {duplicate!r}. Rename them.")
    return pa.Table.from_arrays(columns, names)


def convert_cells(cells: Sequence[Any]) -> "pa.Array":
    """Images and audio become embedded files, and a column of mixed types becomes text."""
    import pyarrow as pa

    cells = list(map(_convert_cell, cells))
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return pa.array([None if cell is None else str(cell) for cell in cells])


def _convert_cell(cell: Any) -> Any:
    if isinstance(cell, os.PathLike):
        return os.fspath(cell)
    if hasattr(cell, "getbands") or (isinstance(cell, Mapping) and "sampling_rate" in cell):
        return {"bytes": encode_file(cell), "path": None}
    if not hasattr(cell, "__array__"):
        return cell
    array = convert_to_array(cell)
    is_image = array.ndim == 3 or (array.ndim == 2 and array.itemsize == 1)
    return {"bytes": encode_file(array), "path": None} if is_image else array.tolist()


def encode_file(sample: Any) -> bytes:
    """Encode a PIL image, an image array or Hugging Face's decoded audio, without loss."""
    file = io.BytesIO()
    if isinstance(sample, Mapping):
        import soundfile

        # Unlike WAV, this format stores no timestamp, so equal samples give equal bytes.
        values = convert_to_array(sample["array"]).T
        soundfile.write(file, values, int(sample["sampling_rate"]), "FLOAT", format="AU")
    elif hasattr(sample, "getbands"):
        from PIL import ImageOps

        format = "PNG" if sample.mode in _PNG_MODES else "TIFF"
        ImageOps.exif_transpose(sample).save(file, format, compress_level=1)
    else:
        from tifffile import imwrite

        values = np.atleast_3d(convert_to_array(sample))
        is_planar = values.shape[0] <= MAX_COLOR_CHANNELS < values.shape[2]
        planes = values if is_planar else np.moveaxis(values, 2, 0)
        imwrite(file, planes, photometric="minisblack", planarconfig=None, metadata=None)
    return file.getvalue()
