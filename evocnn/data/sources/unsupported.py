"""Naming the formats and tasks that are not supported, each with its remedy."""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from evocnn.data.sources.names import get_suffix
from evocnn.errors import InputError

MIN_SAMPLE_FILES = 8
"""Fewer files of one format are not taken for the samples or their annotations."""

_SAVE_ARRAYS = "Save the arrays with numpy.savez(path, x=samples, y=labels)"
_SAVE_SLICES = "Save 2D slices as PNG or TIFF files, in CLASS/PATIENT/ directories"
_SAVE_FRAMES = "Save frames as images, in CLASS/VIDEO/ directories"

_FORMATS = {
    suffix: (name, remedy)
    for suffixes, name, remedy in (
        ("pkl pickle p pt pth joblib", "pickle", f"It is unsafe to load. {_SAVE_ARRAYS}"),
        ("h5 hdf5 hdf he5 h5ad", "HDF5", f"Read it with h5py. {_SAVE_ARRAYS}"),
        ("mat", "MATLAB MAT", f"Read it with scipy.io.loadmat. {_SAVE_ARRAYS}, or labels as CSV"),
        ("nc", "NetCDF", _SAVE_ARRAYS),
        ("rds rdata rda", "R data", "Export it as CSV"),
        ("arff", "ARFF", "Use the dataset's .ts or CSV version"),
        ("edf bdf hea fif", "EDF, WFDB or FIF biosignal", _SAVE_ARRAYS),
        ("nii", "NIfTI volume", _SAVE_SLICES),
        ("mha mhd nrrd mgz", "3D volume", _SAVE_SLICES),
        ("svs ndpi mrxs", "whole-slide image", "Save tiles in CLASS/SLIDE/ directories"),
        ("mp4 avi mov mkv webm mpg mpeg wmv m4v", "video", _SAVE_FRAMES),
        ("aac m4a wma", "AAC or WMA audio", "Convert it to WAV or FLAC"),
        ("tfrecord tfrecords tfrec", "TFRecord", f"Read it with TensorFlow. {_SAVE_ARRAYS}"),
        ("arrow feather", "Arrow", "Save it as Parquet, or pass the loaded dataset in Python"),
        ("mdb lmdb sqlite sqlite3", "database", "Export the samples as files and a CSV manifest"),
        ("xml", "XML", "List each file with its label in a CSV file"),
        ("xlsx xls ods numbers", "spreadsheet", "Export it as CSV"),
        ("zip tar tgz 7z rar bz2 xz", "archive", "Extract it first"),
    )
    for suffix in suffixes.split()
}
_LABEL_SUFFIXES = {"mat", "h5", "hdf5", "pkl", "xml", "xlsx", "xls", "ods"}
"""Beside samples, a file in such a format may hold their labels."""


def get_format_suffix(name: str) -> str:
    """Return `nii` for `scan.nii.gz`, and `tfrecord` for `train.tfrecord-00000-of-00002`."""
    return get_suffix(name.lower().removesuffix(".gz")).partition("-")[0]


def check_file_format(path: Path) -> None:
    if (suffix := get_format_suffix(path.name)) in _FORMATS:
        name, remedy = _FORMATS[suffix]
        raise InputError(f"{path} has the {name} format, which is not supported. {remedy}.")


def check_sample_formats(source: Path, files: Sequence[str]) -> None:
    """Reject a dataset of which most files have an unsupported format."""
    probes = files[:: len(files) // 100 + 1]
    for suffix, count in Counter(map(get_format_suffix, probes)).most_common(1):
        if 2 * count > len(probes) and (description := _describe_format(suffix)):
            raise InputError(f"The samples of {source} cannot be read. {description}")


def describe_unsupported(sample_count: int, masks: Collection[str], counts: Counter[str]) -> str:
    """Name what a directory has instead of labels. `counts` are those of its other suffixes."""
    if masks:
        return (
            f"Its masks, such as {min(masks)}, are not used, since segmentation is not supported. "
            "Each image needs one label, from its path or from a table."
        )
    for suffix, name in (("xml", "Pascal VOC"), ("txt", "YOLO"), ("json", "LabelMe")):
        if sample_count and 2 * counts[suffix] > max(sample_count, MIN_SAMPLE_FILES):
            return (
                f"Most samples have a .{suffix} file, like {name} annotations, and object "
                "detection is not supported. Crop the objects into one directory per class, or "
                "list each image with one label in a CSV file."
            )
    if not sample_count and counts["csv"] + counts["tsv"] + counts["txt"] >= MIN_SAMPLE_FILES:
        return f"One table per sample is not supported. {_SAVE_ARRAYS}."
    suffixes = (s for s, _ in counts.most_common() if not sample_count or s in _LABEL_SUFFIXES)
    return next(filter(None, map(_describe_format, suffixes)), "")


def describe_ignored_tables(counts: Counter[str]) -> list[str]:
    """Return a note for each format that cannot be read, and may hold labels, splits or groups."""
    return [
        f"The .{suffix} files are ignored. If they hold splits or groups, export them as CSV"
        for suffix in sorted(counts.keys() & _LABEL_SUFFIXES - {"xml"})
    ]


def _describe_format(suffix: str) -> str:
    if suffix == "npy":
        return f"One .npy file per sample is not supported. {_SAVE_ARRAYS}."
    if suffix not in _FORMATS:
        return ""
    name, remedy = _FORMATS[suffix]
    return f"Its .{suffix} files have the {name} format, which is not supported. {remedy}."
