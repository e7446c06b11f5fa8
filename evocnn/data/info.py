"""The metadata of a dataset, as the journal and the exports store it."""

from typing import Literal

from msgspec import Struct

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
TRAIN, VALIDATION, TEST = range(len(SPLITS))
"""Indices into `SPLITS`, by which arrays encode a split."""

DECODER_VERSION = 2


class Spectrogram(Struct, frozen=True, rename={"max_frequency": "highest"}):
    """The clip duration and the upper frequency, in hertz, of a log-mel spectrogram."""

    seconds: float
    max_frequency: float


class Layout(
    Struct,
    frozen=True,
    omit_defaults=True,
    rename={"source_shape": "given", "unflattened_shape": "folded"},
):
    """The mapping from one sample of the source array to the network's input."""

    source_shape: tuple[int, ...]
    channels_first: bool = False
    unflattened_shape: tuple[int, int, int] | None = None
    """The three axes of a time series or a flattened image, in storage order."""
    resized: tuple[int, int] | None = None
    spectrogram: Spectrogram | None = None
    is_padded: bool = False
    """Whether the time series had unequal lengths or missing values, which `fill_series` fills."""
    decoder_version: int = 1
    """Version 2 fills the nodata that a file declares, composites white content over black, and
    ignores an audio header's length."""
    dicom_range: tuple[int, int] | None = None
    """The range of stored values that DICOM files without physical units are mapped to."""

    @property
    def axes(self) -> tuple[int, ...]:
        """`source_shape` expanded to three axes, in storage order."""
        by_ndim = {1: (1, *self.source_shape, 1), 2: (*self.source_shape, 1), 3: self.source_shape}
        return self.unflattened_shape or by_ndim[len(self.source_shape)]

    @property
    def stored_shape(self) -> tuple[int, ...]:
        """(height, width, channels) before resizing."""
        return (self.axes * 2)[self.channels_first :][:3]

    @property
    def shape(self) -> tuple[int, ...]:
        """(height, width, channels) of the network's input. A time series has height 1."""
        height, width, channels = self.stored_shape
        return (*(self.resized or (height, width)), channels)

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape that `inspect` and ONNX use, in which a time series is (length, channels)."""
        return self.shape[self.kind == "signal" :]

    @property
    def kind(self) -> str:
        return "sound" if self.spectrogram else "signal" if self.shape[0] == 1 else "image"

    def __str__(self) -> str:
        height, width, channel_count = self.shape
        channels = f"{channel_count} channel{'s' * (channel_count > 1)}"
        return {
            "sound": f"spectrograms of {height} mel bands by {width} frames",
            "signal": f"time series of {width} steps with {channels}",
            "image": f"{height}x{width} images with {channels}",
        }[self.kind]


class Skipped(Struct, frozen=True):
    file: str
    reason: str


class ValueRange(Struct, frozen=True):
    minima: tuple[float, ...]
    """Per channel, as are `maxima`."""
    maxima: tuple[float, ...]
    contrast: float
    """The median of a sample's maximum minus its minimum, in the class where it is lowest."""
    low_contrast: float
    """Its 5th percentile over all samples."""
    min_contrast: float = 0.0
    """The lowest contrast of a sample that is not constant."""
    high_contrast: float = 0.0
    """Its 95th percentile over all samples, or its highest median in a class if that is higher."""


class DatasetInfo(Struct, frozen=True, rename={"std": "deviation"}):
    layout: Layout
    dtype: str
    classes: tuple[str, ...]
    counts: dict[Split, int]
    mean: tuple[float, ...]
    """Computed per channel on the training split, as is `std`."""
    std: tuple[float, ...]
    fingerprint: str
    """A hash of all samples and labels."""
    skipped: tuple[Skipped, ...] = ()
    from_files: bool = False
    """Whether the samples were decoded from image or audio files."""
    columns: tuple[str, ...] = ()
    """The header names of a table's value columns."""
    overlap_count: int = 0
    """The samples that were left out because predefined splits overlap."""
    value_range: ValueRange | None = None
    is_validation_published: bool = False
    """Whether the validation split is predefined, and the test split was drawn from training."""

    def __str__(self) -> str:
        counts = ", ".join(f"{count:,} {split}" for split, count in self.counts.items())
        return f"{self.layout}, in {len(self.classes)} classes: {counts}"
