"""Reading all of an audio file, whatever length its header states.

libsndfile stops at the stated length. A header that was written to a stream is wrong, and an MP3
file may have none, so the header is corrected before decoding.
"""

import io
import re
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np

from evocnn.data.limits import check_pixel_count

UNKNOWN_LENGTH = 2**63 - 1
"""The frame count that libsndfile reports for a file that was written as a stream."""

BLOCK_VALUES = 2**16
MAX_MP3_BITRATE_RATIO = 64
MAX_MP3_TRAILER_BYTES = 4096
"""A decoding error within this distance of the end is a truncated frame or a tag."""

_OGG_STREAM_START = re.compile(rb"OggS\x00\x02")
_XING_HEADER = re.compile(rb"(?:Xing|Info)\x00{3}[\x03\x07\x0b\x0f].{4}(.{4})", re.DOTALL)


class Waveform(NamedTuple):
    values: np.ndarray
    sample_rate: int


def decode_audio(content: bytes, *, trust_header: bool = False) -> Waveform:
    """Return the mean of the channels. `trust_header` selects decoder version 1."""
    import soundfile

    try:
        waveform = _read_stated_length(content) if trust_header else _read_all(content)
    except soundfile.LibsndfileError as error:
        raise ValueError(f"it is not in a supported audio format ({error.error_string})") from None
    if not len(waveform.values):
        raise ValueError("it contains no audio frames")
    return waveform


def _read_stated_length(content: bytes) -> Waveform:
    import soundfile

    with soundfile.SoundFile(io.BytesIO(content)) as file:
        if file.frames == UNKNOWN_LENGTH:
            raise ValueError("it has no length in its header; re-encode it")
        check_pixel_count(file.frames, file.channels)
        return Waveform(file.read(dtype="float32", always_2d=True).mean(axis=1), file.samplerate)


def _read_all(content: bytes) -> Waveform:
    while content.startswith(b"ID3"):  # Its size has 7 bits in each byte.
        size = sum(byte << 7 * index for index, byte in enumerate(content[9:5:-1]))
        content = content[10 + size :].lstrip(b"\0")
    match content[:4]:
        case b"RIFF":
            return _read_stated_length(_extend_last_chunk(content, b"data", "little"))
        case b"FORM":
            return _read_stated_length(_extend_last_chunk(content, b"SSND", "big"))
        case b".snd":
            return _read_stated_length(content[:8] + b"\xff" * 4 + content[12:])
        case b"fLaC":
            return _read_flac(content)
        case b"OggS":
            return _read_ogg(content)
        case header if header >= b"\xff\xe0":
            return _read_mp3(content.partition(b"APETAGEX")[0])
    return _read_stated_length(content)


def _extend_last_chunk(content: bytes, name: bytes, order: Literal["little", "big"]) -> bytes:
    """Extend the chunk `name` to the end of the file, unless a chunk or a tag follows it."""

    def find_end(start: int) -> int:
        return start + 8 + int.from_bytes(content[start + 4 : start + 8], order)

    def is_chunk(start: int) -> bool:
        has_name = re.fullmatch(rb"\w[\w ]{3}", content[start : start + 4])
        return bool(has_name) and find_end(start) <= len(content)

    start = 12
    while start < len(content) and not content.startswith(name, start):
        start = (end := find_end(start)) + end % 2
    end = find_end(start)
    is_complete = any(
        is_chunk(offset) or content.startswith((b"ID3", b"TAG", b"LIST"), offset)
        for offset in (end, end + end % 2)
    )
    if is_complete or len(content[end:].strip(b"\0")) < 8:
        return content
    file_size, size = ((len(content) - n - 8).to_bytes(4, order) for n in (0, start))
    return content[:4] + file_size + content[8 : start + 4] + size + content[start + 8 :]


def _read_flac(content: bytes) -> Waveform:
    """The low 36 bits of bytes 21 to 25 are the length, and zero stands for an unknown one."""
    field = int.from_bytes(content[21:26])
    stated_length = field % 2**36
    stream = io.BytesIO(content[:21] + (field - stated_length).to_bytes(5) + content[26:])
    waveform, error = _read_until_error(stream)
    if error and not 0 < stated_length <= len(waveform.values):  # A tag may follow the audio.
        raise error
    return waveform


def _read_ogg(content: bytes) -> Waveform:
    """Concatenate the streams of a chained file."""
    starts = [match.start() for match in _OGG_STREAM_START.finditer(content, 1)]
    # The first pages of multiplexed streams are adjacent.
    starts = [end for start, end in pairwise([0, *starts]) if b"OggS" in content[start + 1 : end]]
    parts, frame_count = [], 0
    for start, end in pairwise([0, *starts, len(content)]):
        waveform, error = _read_until_error(io.BytesIO(content[start:end]))
        if error:
            raise error
        parts.append(waveform)
        check_pixel_count(frame_count := frame_count + len(waveform.values))
    if len({part.sample_rate for part in parts}) > 1:
        raise ValueError("it chains streams of different sample rates; re-encode it")
    return Waveform(np.concatenate([part.values for part in parts]), parts[0].sample_rate)


def _read_mp3(content: bytes) -> Waveform:
    if xing := _XING_HEADER.search(content, 0, 64):
        if int.from_bytes(xing[1]) >= 0.99 * len(content) - 256:
            return _read_stated_length(content)
        content = content[: xing.start()] + bytes(4) + content[xing.start() + 4 :]
    waveform, error = _read_until_error(stream := _OversizedStream(content))
    if error and len(content[stream.tell() :].strip(b"\0")) > MAX_MP3_TRAILER_BYTES:
        raise error
    return waveform


class _OversizedStream(io.BytesIO):
    """Overstates its size, from which mpg123 estimates the length at the first frame's bitrate."""

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self._size = MAX_MP3_BITRATE_RATIO * len(content)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            return super().seek(self._size + offset)
        return super().seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        """mpg123 reads the last 128 bytes to look for a tag, and fails if there are none."""
        if self.tell() < self._size - 128:
            return super().readinto(buffer)
        buffer[:] = bytes(len(buffer))
        return len(buffer)


def _read_until_error(stream: io.BytesIO) -> tuple[Waveform, Exception | None]:
    import soundfile

    class SequentialFile(soundfile.SoundFile):
        def seekable(self) -> bool:
            return False  # soundfile would seek after each read, which needs the true length.

    blocks, frame_count, error = list[np.ndarray](), 0, None
    with SequentialFile(stream) as file:
        while not error and (not blocks or len(blocks[-1])):
            block = np.full((BLOCK_VALUES // file.channels, file.channels), np.nan, np.float32)
            try:
                block = file.read(out=block)
            except soundfile.LibsndfileError as read_error:
                block, error = block[~np.isnan(block).any(axis=1)], read_error
            check_pixel_count(frame_count := frame_count + len(block), file.channels)
            blocks.append(block.mean(axis=1))
        return Waveform(np.concatenate(blocks), file.samplerate), error
