"""The common shape and dtype that the files of a dataset are decoded to."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from math import prod, sqrt
from statistics import median_low
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from evocnn.data.decoding import audio, images
from evocnn.data.decoding.dicom import convert_depth
from evocnn.data.decoding.encodings import NORMALIZED_AUDIO, UNNORMALIZED_AUDIO
from evocnn.data.decoding.waveforms import decode_audio
from evocnn.data.info import DECODER_VERSION, Layout
from evocnn.data.layouts import resolve_size
from evocnn.data.limits import MAX_INPUT_PIXELS
from evocnn.data.ranges.measurement import MAX_DEPTH_CONTRAST_RATIO
from evocnn.data.ranges.outliers import compute_extremes
from evocnn.data.samples import canonicalize_dtype
from evocnn.errors import InputError, format_option

MAX_PHOTO_SIZE, MAX_SCAN_SIZE = 96, 256
"""The largest square that is not downsampled. A scan's features can be a few pixels wide."""

MAX_PATCH_SIZE = 512
"""Color images that all have one size, up to this one, are treated as patches of a scan."""

MAX_NORMALIZED_AMPLITUDE = 8
"""A float waveform may overshoot 1."""


class DecodedFile(NamedTuple):
    values: np.ndarray
    """At the input size, in the file's dtype and with its channels."""
    encoding: str
    dicom_ids: tuple[str, ...] = ()
    extremes: np.ndarray | None = None
    """As `compute_extremes` returns them, if resizing may have blurred an outlier."""
    sample_rate: int = 0


class SampleFormat(Struct, frozen=True, dict=True):
    layout: Layout
    dtype: str
    note: str = ""

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    def matches(self, values: np.ndarray) -> bool:
        return values.shape == self.shape and values.dtype == self.dtype

    def decode_file(self, content: bytes) -> DecodedFile:
        decoded = (self._decode_audio if self.layout.spectrogram else self._decode_image)(content)
        if decoded.values.dtype.kind == "f" and not np.isfinite(decoded.values).all():
            raise ValueError("it contains NaN or infinite values; impute them")
        return decoded

    def _decode_audio(self, content: bytes) -> DecodedFile:
        waveform = decode_audio(content, trust_header=self.layout.decoder_version < 2)
        values = audio.compute_spectrogram(waveform, self.layout)[..., None]
        is_normalized = np.abs(waveform.values).max() <= MAX_NORMALIZED_AMPLITUDE
        encoding = NORMALIZED_AUDIO if is_normalized else UNNORMALIZED_AUDIO
        return DecodedFile(values, encoding, sample_rate=waveform.sample_rate)

    def _decode_image(self, content: bytes) -> DecodedFile:
        size = self.shape[:2]
        image = images.decode_image(content, 2 * max(size), self.layout.decoder_version)
        values, extremes = canonicalize_dtype(image.values), None
        if image.dicom_ids and image.stored_range and self.layout.dicom_range:
            values = convert_depth(values, image.stored_range, self.layout.dicom_range)
        if values.itemsize > 1 and values.shape[:2] != size:
            extremes = compute_extremes(values[None])[0]
        values = images.resize_image(values, size)
        return DecodedFile(values, image.encoding, image.dicom_ids, extremes)

    def covers_spectrum(self, sample_rate: int) -> bool:
        spectrogram = self.layout.spectrogram
        min_rate = 2 * audio.MIN_BANDWIDTH_RATIO * spectrogram.max_frequency if spectrogram else 0
        return sample_rate >= min_rate

    def limit_spectrum(self, sample_rate: int) -> "SampleFormat":
        assert self.layout.spectrogram
        spectrogram = replace(self.layout.spectrogram, max_frequency=sample_rate / 2)
        return _create_audio_format(replace(self.layout, spectrogram=spectrogram))

    def promote_format(self, values: np.ndarray) -> "SampleFormat":
        """Return the narrowest format that also covers the channels and dtype of `values`."""
        *size, channels = self.shape
        if values.shape[2] != channels and {values.shape[2], channels} != {1, 3}:
            raise ValueError(f"it has {values.shape[2]} channels, but other files have {channels}")
        dtype = canonicalize_dtype(np.empty(0, np.result_type(self.dtype, values))).dtype.name
        is_wider = values.shape[2] > channels
        layout = replace(self.layout, source_shape=(*size, 3)) if is_wider else self.layout
        return SampleFormat(layout, dtype, self.note)

    def convert_values(self, values: np.ndarray) -> np.ndarray:
        """Values that `dtype` cannot represent become float32, and are never clipped."""
        if values.dtype == np.uint8 and self.dtype == "uint16":
            values = values * np.uint16(257)  # This maps 255 to 65535.
        elif values.dtype == np.uint16 and self.dtype == "uint8":
            values = (values / 257).round().astype(np.uint8)
        dtype = np.dtype(self.dtype if np.can_cast(values.dtype, self.dtype) else np.float32)
        if (values.shape[2], self.shape[2]) == (3, 1):
            values = values @ np.array([[0.299], [0.587], [0.114]])
            values = values if dtype.kind == "f" else values.round()
        return np.ascontiguousarray(np.broadcast_to(values, self.shape), dtype)


class ImageInfo(NamedTuple):
    size: tuple[int, int]
    channels: int
    dtype: str
    is_8_bit_color: bool
    dicom_range: tuple[int, int] | None
    contrast: float


def probe_image(content: bytes) -> ImageInfo:
    values, downscale_factor, dicom_ids, stored_range = images.decode_image(content, MAX_SCAN_SIZE)
    height, width, channels = values.shape
    is_color = values.dtype == np.uint8 and channels == 3 and (values != values[..., :1]).any()
    size = round(height * downscale_factor), round(width * downscale_factor)
    dtype, contrast = canonicalize_dtype(values[:0]).dtype.name, float(np.ptp(values))
    dicom_range = stored_range if dicom_ids else None
    return ImageInfo(size, channels, dtype, bool(is_color), dicom_range, contrast)


def probe_audio(content: bytes) -> tuple[float, int]:
    """Return the duration in seconds and the sample rate."""
    values, sample_rate = decode_audio(content)
    return len(values) / sample_rate, sample_rate


def infer_image_format(infos: Sequence[ImageInfo], size: tuple[int, ...] | None) -> SampleFormat:
    median = height, width = tuple(median_low(info.size[i] for info in infos) for i in (0, 1))
    is_uniform = len({info.size for info in infos}) == 1
    are_patches = is_uniform and prod(median) <= MAX_PATCH_SIZE**2
    are_photos = not are_patches and median_low(info.is_8_bit_color for info in infos)
    default_factor = max(sqrt(prod(median)) / (MAX_PHOTO_SIZE if are_photos else MAX_SCAN_SIZE), 1)
    size = resolve_size(median, size or (round(max(median) / default_factor),))
    if prod(size) > MAX_INPUT_PIXELS:
        raise InputError(
            f"An input size of {size[0]}x{size[1]} is over the limit of {MAX_INPUT_PIXELS:,} "
            f"pixels. Specify a smaller {format_option('size')}."
        )
    note = f"Images of {'' if is_uniform else 'about '}{height}x{width} pixels"
    note += f" are resized to {size[0]}x{size[1]}"
    if (factor := sqrt(prod(median) / prod(size))) >= 1.5:
        note += f", which blurs details under {factor:.0f} pixels wide"
    channels = median_low(info.channels for info in infos)
    dtype = next(info.dtype for info in infos if info.channels == channels)
    shape, dicom_range = size if channels == 1 else (*size, channels), _infer_dicom_range(infos)
    layout = Layout(shape, decoder_version=DECODER_VERSION, dicom_range=dicom_range)
    return SampleFormat(layout, dtype, "" if is_uniform and size == median else note)


def _infer_dicom_range(infos: Sequence[ImageInfo]) -> tuple[int, int] | None:
    """Return the most common range, or None if the stored values agree and the headers do not.

    Some devices declare 16 bits for values that have 12.
    """
    counts = Counter(info.dicom_range for info in infos if info.dicom_range)
    contrasts = {
        key: median_low(info.contrast for info in infos if info.dicom_range == key)
        for key in counts
    }
    stored = [contrast for contrast in contrasts.values() if contrast]
    scaled = [contrast / (high - low) for (low, high), contrast in contrasts.items() if contrast]
    if stored and max(scaled) / min(scaled) > MAX_DEPTH_CONTRAST_RATIO > max(stored) / min(stored):
        return None
    return max(counts, key=lambda key: (key[0] == 0, counts[key]), default=None)


def infer_audio_format(
    infos: Sequence[tuple[float, int]], size: tuple[int, ...] | None
) -> SampleFormat:
    durations, sample_rates = zip(*infos, strict=True)
    return _create_audio_format(audio.infer_spectrogram_layout(durations, sample_rates, size))


def _create_audio_format(layout: Layout) -> SampleFormat:
    assert layout.spectrogram
    note = (
        f"Audio is padded or cropped to its loudest {layout.spectrogram.seconds:g} s, "
        f"with a maximum frequency of {layout.spectrogram.max_frequency:g} Hz"
    )
    return SampleFormat(layout, "float32", note)
