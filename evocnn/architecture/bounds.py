"""The valid ranges of the numbers in a search space or in architecture text."""

from typing import NamedTuple


class Bounds(NamedTuple):
    minimum: float
    maximum: float

    def contains(self, *numbers: float) -> bool:
        return all(self.minimum <= number <= self.maximum for number in numbers)

    def __str__(self) -> str:
        return f"from {self.minimum:g} to {self.maximum:g}"


BOUNDS = {
    "filters": Bounds(1, 4096),
    "units": Bounds(1, 8192),
    "kernel": Bounds(1, 63),
    "stride": Bounds(1, 16),
    "dilation": Bounds(1, 256),
    "window": Bounds(1, 11),  # Max pooling stores an index into the window as an int8.
    "downsample": Bounds(1, 64),
    "dropout": Bounds(0, 0.95),
    "rate": Bounds(0, 10),
    "decay": Bounds(0, 1),
    "strength": Bounds(0, 3),
}

MAX_TOKEN_COUNT = 1000
MAX_PARAMETER_COUNT = 500_000_000
