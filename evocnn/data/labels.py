"""Validating, parsing and encoding class labels."""

import re
from collections import Counter
from collections.abc import Sequence
from unicodedata import normalize

import numpy as np

from evocnn.data.limits import MAX_CLASSES
from evocnn.errors import InputError

_NUMBER = re.compile(r"[-+]?(0|[1-9]\d{0,14})([.,]\d+)?(e[-+]?\d+)?", re.IGNORECASE)


def validate_labels(y: np.ndarray, sample_count: int, split: str) -> np.ndarray:
    """Return one integer or string per sample, from a row, a column or a one-hot matrix."""
    if y.shape in ((sample_count, 1), (1, sample_count)):
        y = y.ravel()
    elif y.ndim == 2 and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():
        y = y.argmax(axis=1)
    if y.shape != (sample_count,):
        raise InputError(
            f"There are {sample_count:,} {split} samples, but their labels have shape {y.shape}. "
            "Specify exactly one label per sample."
        )
    if y.dtype.kind == "f":
        if not (is_integer := np.isfinite(y) & (y == np.round(y))).all():
            raise InputError(
                f"The labels include {y[~is_integer][0]:g}, which is not a class. Continuous "
                "labels are not supported: label every sample with an integer or a string."
            )
        return y.astype(np.int64)
    if y.dtype.kind == "S":
        return np.char.decode(y, "utf-8", "replace")
    if y.dtype.kind not in "buiU":
        raise InputError(
            f"A {split} sample has no label, or one that is neither a number nor a string. "
            "Label or remove it."
        )
    return y


def normalize_text(text: str) -> str:
    """Normalize the Unicode form, the letter case and the whitespace."""
    return " ".join(normalize("NFKC", text).casefold().split())


def parse_labels(
    texts: Sequence[str], *, are_names: bool = False, is_case_sensitive: bool = False
) -> np.ndarray:
    """Return integers if all `texts` are numbers, or else each label's most frequent spelling.

    With `are_names`, as for directory names, `0.5` and `NA` are valid classes.
    """
    counts = Counter(texts)
    if not all(map(str.isascii, counts)):  # A directory name may not be valid Unicode.
        counts = Counter(texts := [text.encode(errors="replace").decode() for text in texts])
    if "NA" in counts and all(map(_NUMBER.fullmatch, set(counts) - {"NA"})) and not are_names:
        raise InputError("Some samples have NA instead of a label. Label or remove them.")
    if all(_NUMBER.fullmatch(text) and (text.isdecimal() or not are_names) for text in counts):
        numbers = np.array([text.replace(",", ".") for text in texts], float)
        return validate_labels(numbers, len(texts), "input")
    if is_case_sensitive:
        return np.array(texts, str)
    # Single letters are case-sensitive, since `A` and `a` can be two classes.
    keys = {text: normalize_text(text) if len(text) > 1 else text for text in counts}
    spellings: dict[str, str] = {}
    for text, _ in counts.most_common():
        spellings.setdefault(keys[text], text)
    return np.array([spellings[keys[text]] for text in texts], str)


def encode_labels(labels: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the sorted class names, and each sample's class index."""
    classes, y = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        actual = f"only {str(classes[0])!r}" if len(classes) else "none"
        raise InputError(
            f"At least two classes are required, but the labels contain {actual}. "
            "Add samples of another class."
        )
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"The labels contain {len(classes):,} classes, over the limit of {MAX_CLASSES:,}. "
            "If they are measurements or IDs, specify class labels instead."
        )
    return tuple(map(str, classes)), y
