"""Converting a waveform to a log-mel spectrogram.

Windows are defined in seconds and bands in hertz, so the result is independent of the sample rate.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import ceil

import numpy as np

from evocnn.data.decoding.waveforms import Waveform
from evocnn.data.info import DECODER_VERSION, Layout, Spectrogram

WINDOW_SECONDS, HOP_SECONDS = 0.032, 0.016
MAX_FRAMES = 256
MIN_BANDWIDTH_RATIO = 0.9
"""Of a file's Nyquist frequency to the spectrogram's. 44.1 kHz is close enough to 48 kHz."""

POWER_FLOOR = 1e-11
"""The power floor that is added before the logarithm: about the quantization noise of 16 bits."""


def infer_spectrogram_layout(
    durations: Sequence[float], sample_rates: Sequence[int], size: tuple[int, ...] | None
) -> Layout:
    """Use the 95th percentile of `durations` and the lowest Nyquist frequency."""
    seconds = round(max(float(np.quantile(durations, 0.95)), WINDOW_SECONDS), 3)
    max_frequency = min(sample_rates) / 2
    default = (40 if max_frequency <= 8000 else 64, min(ceil(seconds / HOP_SECONDS), MAX_FRAMES))
    shape = default if not size else size if len(size) == 2 else (default[0], size[0])
    spectrogram = Spectrogram(seconds, max_frequency)
    return Layout(shape, spectrogram=spectrogram, decoder_version=DECODER_VERSION)


def compute_spectrogram(waveform: Waveform, layout: Layout) -> np.ndarray:
    """Return decibels shaped (bands, frames), with the lowest band first."""
    assert layout.spectrogram
    (bands, frames), seconds = layout.source_shape, layout.spectrogram.seconds
    values, sample_rate = waveform
    window = np.hanning(max(round(WINDOW_SECONDS * sample_rate), 4) + 1)[:-1].astype(np.float32)
    clip = _pad_or_crop(values, max(round(seconds * sample_rate), 1))
    pool_size = count_windows_per_frame(seconds, frames)
    centers = ((np.arange(frames * pool_size) + 0.5) * len(clip) / frames / pool_size).astype(int)
    padded = np.pad(clip, (len(window) // 2, len(window)))
    segments = np.lib.stride_tricks.sliding_window_view(padded, len(window))[centers]
    power = np.abs(np.fft.rfft(segments * (window / window.sum()))) ** 2
    power = power.reshape(frames, pool_size, -1).mean(axis=1)
    filters = _build_mel_filters(bands, layout.spectrogram.max_frequency, len(window), sample_rate)
    return (10 * np.log10(filters @ power.T + POWER_FLOOR)).astype(np.float32)


def count_windows_per_frame(seconds: float, frames: int) -> int:
    """Return how many windows each frame averages, so that their hop is at most `HOP_SECONDS`."""
    return ceil(seconds / HOP_SECONDS / frames)


def _pad_or_crop(values: np.ndarray, length: int) -> np.ndarray:
    """Zero-pad a short waveform symmetrically, or crop a long one to its highest-energy segment."""
    if (padding := length - len(values)) >= 0:
        return np.pad(values, (padding // 2, padding - padding // 2))
    energy = np.cumsum(np.square(values), dtype=np.float64)
    start = int((energy[length:] - energy[:-length]).argmax()) + 1
    return values[start : start + length]


@lru_cache(maxsize=16)
def _build_mel_filters(bands: int, max_frequency: float, fft_size: int, rate: int) -> np.ndarray:
    """Return triangular filters that are evenly spaced on the HTK mel scale."""
    edges = 700 * np.expm1(np.linspace(0, np.log1p(max_frequency / 700), bands + 2))
    frequencies = np.fft.rfftfreq(fft_size, 1 / rate)
    return np.array([np.interp(frequencies, edges[i : i + 3], (0, 1, 0)) for i in range(bands)])
