"""Parsing the names of files, arrays and columns."""

import re

from evocnn.data.info import TEST, TRAIN, VALIDATION

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing", "t10k"), TEST),
}
SUBJECT_WORDS = {"patient", "subject", "speaker", "participant", "person"}
CONTAINER_WORDS = {"images", "img", "imgs", "jpegimages", "jpg", "jpeg", "png", "dicom", "audio"}
CONTAINER_WORDS |= {"wav", "wavs", "clips", "recordings", "data", "dataset", "files", "samples"}
"""A directory with such a name only stores files."""

IMAGE_SUFFIXES = {"png", "jpg", "jpeg", "jpe", "jfif", "tif", "tiff", "bmp", "gif", "webp", "avif"}
IMAGE_SUFFIXES |= {"jp2", "ppm", "pgm", "pbm", "pnm", "dcm", "dicom", "ima", "heic", "heif"}
AUDIO_SUFFIXES = {"wav", "wave", "flac", "ogg", "oga", "opus", "mp3", "aif", "aiff", "aifc", "au"}
RAW_PHOTO_SUFFIXES = {"dng", "cr2", "cr3", "nef", "arw", "orf", "pef", "raf", "rw2"}
UNSUPPORTED_SUFFIXES = {"svg", "jxl", "nii", "npy", "aac", "m4a", "wma", "mp4", "webm"}
"""Such files are intended as samples, so they are reported as skipped instead of ignored."""

MEDIA_SUFFIXES = IMAGE_SUFFIXES | AUDIO_SUFFIXES | RAW_PHOTO_SUFFIXES | UNSUPPORTED_SUFFIXES
RECORD_SUFFIXES = {"jsonl", "ndjson", "json", "labels", "parquet"}
"""Tables whose rows are records with named fields. Edge Impulse's `info.labels` is JSON."""

TABLE_SUFFIXES = {"csv", "tsv", "txt", "tab"} | RECORD_SUFFIXES

_SPLIT_TOKEN = re.compile(
    rf"(?:trainval|({'|'.join(SPLIT_WORDS)}))(?:sets?|data|dataset|images|list|split)?\d*"
)


def tokenize_name(name: str) -> list[str]:
    """Split a name such as `x_test`, `trainX` or `Patient ID` into lowercase words."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z0-9]+|[A-Z0-9]+(?![a-z])", name)]


def parse_split_name(name: str) -> int | None:
    """Return the first split that a name such as `x_test`, `trainset` or `val2017` contains."""
    match = next(filter(None, map(_SPLIT_TOKEN.fullmatch, tokenize_name(name))), None)
    return SPLIT_WORDS[match[1] or "train"] if match else None


def is_split_name(name: str) -> bool:
    """Whether `name` is only that of a split, like `Train` or `test_set`."""
    return (
        bool(_SPLIT_TOKEN.fullmatch(re.sub(r"[-_ ]", "", name.lower()))) and not name[-1].isdigit()
    )


def strip_split_words(name: str) -> tuple[str, ...]:
    """Return the words that `name` shares with the names of the other splits, with any number."""
    words = (re.sub(r"\D", "", w) if _SPLIT_TOKEN.fullmatch(w) else w for w in tokenize_name(name))
    return tuple(filter(None, words))


def get_stem(path: str) -> str:
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] or name


def get_suffix(name: str) -> str:
    _, dot, suffix = name.rpartition(".")
    return suffix.lower() if dot else ""
