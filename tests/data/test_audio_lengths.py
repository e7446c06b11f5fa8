"""Audio whose header misstates its length, and audio of another sample rate or amplitude."""

import io

import numpy as np
import pytest
import soundfile

from evocnn import InputError, inspect
from evocnn.data.decoding import files
from evocnn.data.decoding.waveforms import decode_audio
from evocnn.data.inference_inputs import open_inference_inputs

RATE = 32_000
NOISE = np.random.default_rng(0).uniform(-0.5, 0.5, 8000)
WAVEFORM = np.r_[NOISE, np.zeros(40_000), np.sin(np.arange(8000) / 5) / 2]
ID3V1_TAG, ID3V2_TAG = b"TAG" + b"x" * 125, b"ID3\3\0\0\0\0\1\0" + bytes(128)


def encode_audio(format, **options):
    soundfile.write(file := io.BytesIO(), WAVEFORM, RATE, format=format, **options)
    return file.getvalue()


def overwrite_field(content, offset, value, order="big"):
    return content[:offset] + value.to_bytes(4, order) + content[offset + 4 :]


def test_mp3_is_read_to_its_end_without_a_correct_xing_header(capfd):
    complete = encode_audio("MP3", bitrate_mode="VARIABLE", compression_level=0.2)
    headerless = complete[complete.index(complete[:2], complete.index(b"LAME")) :]
    assert soundfile.info(io.BytesIO(headerless)).frames < len(WAVEFORM) / 2
    for content, copy_count in (
        (complete, 1),
        (headerless, 1),
        (ID3V2_TAG + headerless + ID3V1_TAG, 1),
        (headerless[:-20], 1),
        (complete + complete, 2),
    ):
        values = decode_audio(content).values
        assert len(values) == pytest.approx(copy_count * len(WAVEFORM), rel=0.06)
        assert values[-5000:-3000].std() == pytest.approx(0.35, abs=0.02)
    assert not capfd.readouterr().err
    with pytest.raises(ValueError, match="supported audio format"):
        decode_audio(headerless[:2000] + bytes(3000) + headerless * 2)


@pytest.mark.parametrize("stated_size", [0, 1000, 2**31 - 1, 2**32 - 1])
@pytest.mark.parametrize("format", ["WAV", "AIFF", "AU", "FLAC"])
def test_stated_length_is_ignored(format, stated_size):
    content = encode_audio(format)
    offset = {"WAV": 40, "AIFF": content.find(b"SSND") + 4, "AU": 8, "FLAC": 22}[format]
    streamed = overwrite_field(content, offset, stated_size, "little" if format == "WAV" else "big")
    np.testing.assert_allclose(decode_audio(streamed).values, WAVEFORM, atol=1e-4)


@pytest.mark.parametrize("trailer", [ID3V1_TAG, b"note\4\0\0\0text", bytes(100)])
@pytest.mark.parametrize("format", ["WAV", "FLAC"])
def test_trailing_metadata_is_not_audio(format, trailer):
    values = decode_audio(encode_audio(format) + trailer).values
    np.testing.assert_allclose(values, WAVEFORM, atol=1e-4)


def test_chained_ogg_streams_are_concatenated():
    first, second = encode_audio("OGG"), encode_audio("OGG")
    expected = np.tile(decode_audio(first, trust_header=True).values, 2)
    np.testing.assert_array_equal(decode_audio(first + second).values, expected)


def write_clips(directory, rates, gain=1):
    for index, rate in enumerate(rates):
        (path := directory / "ab"[index % 2] / f"{index}.wav").parent.mkdir(exist_ok=True)
        soundfile.write(path, gain * np.roll(NOISE, index)[: rate // 10], rate, "FLOAT")
    return directory


def test_prediction_refuses_a_lower_sample_rate_and_unnormalized_audio(tmp_path):
    info = inspect(write_clips(tmp_path, [48_000] * 8)).dataset.info

    def read_clip(rate, gain=1):
        (source,) = open_inference_inputs(write_clips(tmp_path, [rate], gain) / "a/0.wav", info)
        return next(source.iterate_batches(info)).x

    for rate, gain in ((44_100, 1), (64_000, 2), (48_000, 1e-4), (48_000, 0)):
        assert read_clip(rate, gain).shape == (1, *info.layout.shape)
    with pytest.raises(InputError, match=r"0\.wav has a sample rate of 16,000 Hz"):
        read_clip(16_000)
    with pytest.raises(InputError, match="Scale them as in training"):
        read_clip(48_000, 32768)
    with pytest.raises(InputError, match=r"0\.wav is audio far beyond"):
        inspect(tmp_path)


def test_unprobed_file_lowers_the_upper_frequency(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "PROBE_FILE_COUNT", 1)
    info = inspect(write_clips(tmp_path, [16_000] * 7 + [8000])).dataset.info
    assert info.layout.spectrogram.max_frequency == 4000
