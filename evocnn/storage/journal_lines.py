"""The checksum that ends each line of a journal.

It covers the line and the previous line's checksum, so it also detects a missing or repeated line.
"""

from collections.abc import Iterable, Iterator, Sequence

import msgspec

from evocnn.files import CHECKSUM_LENGTH, compute_checksum
from evocnn.storage.events import Event

_KEY, _END = b',"crc32":"', b'"}'

SUFFIX_LENGTH = len(_KEY) + CHECKSUM_LENGTH + len(_END)


def encode_lines(events: Iterable[Event], previous_line: bytes = b"") -> Iterator[bytes]:
    """Only the last `SUFFIX_LENGTH` bytes of `previous_line`, without its newline, are needed."""
    for event in events:
        content = msgspec.json.encode(event).removesuffix(b"}")
        previous_line = content + _compute_suffix(content, previous_line)
        yield previous_line + b"\n"


def verify_line(lines: Sequence[bytes], index: int) -> None:
    """Raise `DecodeError` on a mismatch. If the first line has a checksum, every line needs one."""
    line, previous_line = lines[index], lines[index - 1] if index else b""
    content, suffix = line[:-SUFFIX_LENGTH], line[-SUFFIX_LENGTH:]
    has_checksum = suffix.startswith(_KEY) or lines[0][-SUFFIX_LENGTH:].startswith(_KEY)
    if has_checksum and suffix != _compute_suffix(content, previous_line):
        raise msgspec.DecodeError("checksum mismatch, or the previous line is missing")


def _compute_suffix(content: bytes, previous_line: bytes) -> bytes:
    return _KEY + compute_checksum([previous_line[-SUFFIX_LENGTH:], content]).encode() + _END
