"""Weights as safetensors files, with a checksum of the tensors in the metadata."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from evocnn.errors import InputError
from evocnn.files import compute_checksum

if TYPE_CHECKING:
    from evocnn.nn.weights import Weights

CHECKSUM_KEY = "crc32"


class CorruptWeightsError(InputError):
    """A weights file is missing, malformed, or differs from its checksum."""

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(problem, remedy)
        self.problem, self.remedy = problem, remedy

    def __str__(self) -> str:
        return f"{self.problem}. {self.remedy}."


def encode_weights(weights: "Weights") -> bytes:
    import numpy as np
    from safetensors.numpy import save

    # safetensors silently saves the wrong values of an array that is not contiguous.
    tensors = {name: np.require(value, requirements="C") for name, value in weights.items()}
    return save(tensors, {CHECKSUM_KEY: compute_checksum(_iterate_chunks(tensors))})


def read_weights(file: Path, remedy: str = "Restore it from a backup") -> "Weights":
    """A file without a checksum, as older releases and other programs write it, is accepted."""
    from safetensors import SafetensorError, safe_open

    if not file.is_file():
        raise CorruptWeightsError(f"{file} is missing", remedy)
    try:
        with safe_open(file, "numpy") as tensors:
            checksum = (tensors.metadata() or {}).get(CHECKSUM_KEY)
            weights = {name: tensors.get_tensor(name) for name in tensors.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise CorruptWeightsError(f"{file} is corrupt ({error})", remedy) from None
    if checksum is not None and checksum != compute_checksum(_iterate_chunks(weights)):
        raise CorruptWeightsError(f"{file} is corrupt (checksum mismatch)", remedy)
    return weights


def _iterate_chunks(weights: "Weights") -> Iterator[bytes]:
    """Yield what the checksum covers. This is part of the stored format."""
    for name, value in sorted(weights.items()):
        yield f"{name} {value.dtype} {value.shape}".encode()
        yield value.tobytes()
