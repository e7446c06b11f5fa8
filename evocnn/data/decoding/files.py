"""Decoding a list of files in parallel into one cached, memory-mapped array."""

import hashlib
import os
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from math import prod
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from evocnn import cache
from evocnn.data.decoding import formats
from evocnn.data.decoding.dicom import select_group_ids
from evocnn.data.decoding.encodings import check_common_scale
from evocnn.data.decoding.formats import DecodedFile, SampleFormat
from evocnn.data.info import DECODER_VERSION, Layout
from evocnn.data.limits import check_disk_space
from evocnn.data.ranges.outliers import EXTREMES_DTYPE, check_no_outliers
from evocnn.data.samples import compute_hash
from evocnn.data.sources.names import AUDIO_SUFFIXES, RAW_PHOTO_SUFFIXES, get_suffix
from evocnn.errors import InputError
from evocnn.files import compute_file_checksum, open_atomic

ProgressCallback = Callable[[int, int], None]
"""Receives the number of decoded files and the total."""

CACHE_VERSION = 5
"""Increment this whenever a file would decode to different values."""

PROBE_FILE_COUNT = 100
MAX_UNREADABLE_FILES, MAX_UNREADABLE_FRACTION = 5, 0.01
"""Decoding fails if the unreadable files exceed both limits."""

BATCH_BYTES, MIN_FILE_COST_BYTES = 2**19, 2**11
"""Small files are submitted in batches, since submitting one takes longer than decoding it."""

MAX_GIL_BOUND_BYTES, MIN_FILES_FOR_PROCESSES, MAX_WORKERS = 2**14, 15_000, 8


class DecodeIndex(msgspec.Struct):
    """The cached metadata of the decoded files, in order."""

    format: SampleFormat
    file_hashes: list[int] = []
    content_hashes: list[int] = []
    encodings: list[str] = []
    patient_ids: list[str] = []
    """Each DICOM file's patient ID, or the UID that replaces it."""
    group_attribute: str = ""
    """The name of the DICOM attribute that most `patient_ids` come from."""
    extremes: dict[int, bytes] = {}
    """`DecodedFile.extremes` by the file's index, at the format's channel count."""
    unreadable: dict[int, str] = {}
    """The reason for each unreadable file, by its index."""
    is_forced: bool = False
    """Whether the layout is a previous run's, and differs from the inferred one."""
    values_checksum: str = ""


class ModelInputs(NamedTuple):
    values: np.ndarray
    """The readable files, as NHWC samples."""
    encodings: list[str]
    unreadable: dict[int, str]


_Sample = tuple[bytes, int, int, str, tuple[str, ...], bytes]
"""Values, file hash, content hash, encoding, DICOM IDs and extremes, in types that pickle fast."""


class _Unreadable(NamedTuple):
    reason: str


class _FormatPromotionError(Exception):
    """A file needs the format in `args[0]`, which the probed files did not."""


def decode_files(
    source: Path,
    paths: Sequence[str],
    size: tuple[int, ...] | None,
    layout: Layout | None,
    progress: ProgressCallback,
) -> tuple[np.ndarray, DecodeIndex]:
    """`layout` is that of a previous run, and overrides the inferred one."""
    stat_hash, mean_bytes = _stat_files(paths)
    source_hash = f"{compute_hash(os.fsencode(f'{source} {size}')):016x}"
    entry_name = f"{source_hash}-{stat_hash}"
    if not (entry := _load_entry(entry_name, layout)):
        for path in (cache.get_cache_root() / "data").glob(f"{source_hash}-*"):
            if stat_hash not in path.name:
                with suppress(OSError):
                    path.unlink()
        batch_size = max(BATCH_BYTES // max(mean_bytes, MIN_FILE_COST_BYTES), 1)
        with _create_pool(len(paths), mean_bytes) as pool, warnings.catch_warnings(action="ignore"):
            decoder = _BatchDecoder(paths, pool, batch_size, progress)
            entry = _create_entry(entry_name, decoder, size, layout)
        cache.evict_lru_entries("data", keep_prefix=source_hash)
    if layout is None:  # A previous run has accepted its data.
        _check_values(*entry, paths)
    return entry


def decode_for_model(paths: Sequence[str], layout: Layout, dtype: str) -> ModelInputs:
    if layout.spectrogram:  # Only a resumed run needs the lengths that its decoder has read.
        layout = replace(layout, decoder_version=DECODER_VERSION)
    format = SampleFormat(layout, dtype if dtype in ("uint8", "uint16") else "float32")

    def decode_sample(content: bytes) -> DecodedFile:
        decoded = format.decode_file(content)
        if format.matches(decoded.values):
            return decoded
        format.promote_format(decoded.values)  # This raises for an incompatible channel count.
        return decoded._replace(values=format.convert_values(decoded.values))

    _, mean_bytes = _stat_files(paths[:PROBE_FILE_COUNT])
    with ThreadPoolExecutor(_get_worker_count()) as pool, warnings.catch_warnings(action="ignore"):
        map_files: Callable = pool.map if mean_bytes > MAX_GIL_BOUND_BYTES else map
        results = list(map_files(partial(_try_decode, decode_sample), paths))
    reasons = {i: item.reason for i, item in enumerate(results) if isinstance(item, _Unreadable)}
    readable = {index: file for index, file in enumerate(results) if index not in reasons}
    for index, file in readable.items():
        if layout.spectrogram and not format.covers_spectrum(file.sample_rate):
            frequency = layout.spectrogram.max_frequency
            raise InputError(
                f"{paths[index]} has a sample rate of {file.sample_rate:,} Hz, but the model uses "
                f"frequencies up to {frequency:,g} Hz, which resampling cannot restore. Record at "
                f"{2 * frequency:,g} Hz or more, or train on audio at {file.sample_rate:,} Hz."
            )
    values = np.array([file.values for file in readable.values()], np.float32)
    encodings = [file.encoding for file in readable.values()]
    return ModelInputs(values.reshape(-1, *layout.shape), encodings, reasons)


def _load_entry(name: str, layout: Layout | None) -> tuple[np.ndarray, DecodeIndex] | None:
    """Return None if the entry is missing or corrupt, or has another layout."""
    encoded_index = cache.read_entry("data", f"{name}.index")
    if not (encoded_index and (path := cache.find_entry("data", f"{name}.values"))):
        return None
    with suppress(OSError, ValueError, msgspec.DecodeError):
        index = msgspec.msgpack.decode(encoded_index, type=DecodeIndex)
        has_layout = layout == index.format.layout or not (layout or index.is_forced)
        if has_layout and compute_file_checksum(path) == index.values_checksum:
            cache.touch_entry(path)
            return _map_values(path, index), index
    return None


def _create_entry(
    name: str, decoder: "_BatchDecoder", size: tuple[int, ...] | None, layout: Layout | None
) -> tuple[np.ndarray, DecodeIndex]:
    format = decoder.infer_format(size)
    is_forced = layout is not None and layout != format.layout
    format = SampleFormat(layout, format.dtype) if layout and is_forced else format
    path, index = decoder.write_values(f"{name}.values", format)
    index.is_forced, index.values_checksum = is_forced, compute_file_checksum(path)
    cache.write_entry("data", f"{name}.index", msgspec.msgpack.encode(index))
    return _map_values(path, index), index


def _check_values(values: np.ndarray, index: DecodeIndex, paths: Sequence[str]) -> None:
    """Check what the decoded values alone do not show: blurred outliers and mixed encodings."""
    if resized := list(index.extremes):
        extremes = np.frombuffer(b"".join(index.extremes.values()), EXTREMES_DTYPE)
        check_no_outliers(extremes.reshape(len(resized), -1), lambda i: paths[resized[i]])
    readable = [path for i, path in enumerate(paths) if i not in index.unreadable]
    check_common_scale(values, index.encodings, readable)


def _create_pool(file_count: int, mean_bytes: int) -> Executor:
    """Decoding small files is bound by the GIL, and only many of them repay starting processes."""
    if mean_bytes > MAX_GIL_BOUND_BYTES:
        return ThreadPoolExecutor(_get_worker_count())
    if file_count < MIN_FILES_FOR_PROCESSES or _get_worker_count() == 1:
        return ThreadPoolExecutor(1)
    from loky import ProcessPoolExecutor

    environment = {"PYTHONWARNINGS": "ignore", "OPENBLAS_NUM_THREADS": "1"}
    return ProcessPoolExecutor(_get_worker_count(), timeout=5, env=environment)


@lru_cache
def _get_worker_count() -> int:
    from loky import cpu_count

    return min(cpu_count(), MAX_WORKERS)


def _stat_files(paths: Sequence[str]) -> tuple[str, int]:
    """Return a hash of the files' paths, sizes and timestamps, and their mean size in bytes."""
    digest, total_bytes = hashlib.sha256(bytes([CACHE_VERSION])), 0
    for path in paths:
        try:
            stat = os.stat(path)  # noqa: PTH116 - a Path for each file would double the time
        except (OSError, ValueError):
            digest.update(b"missing")
            continue
        digest.update(os.fsencode(f"{path} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"))
        total_bytes += stat.st_size
    return digest.hexdigest()[:16], total_bytes // len(paths)


def _map_values(path: Path, index: DecodeIndex) -> np.ndarray:
    shape = (len(index.file_hashes), *index.format.layout.source_shape)
    return np.asarray(np.memmap(path, index.format.dtype, "r", shape=shape))


@dataclass(frozen=True)
class _BatchDecoder:
    paths: Sequence[str]
    pool: Executor
    batch_size: int
    progress: ProgressCallback

    def infer_format(self, size: tuple[int, ...] | None) -> SampleFormat:
        """Probe about `PROBE_FILE_COUNT` evenly spaced files."""
        paths = sorted(self.paths)[:: max(len(self.paths) // PROBE_FILE_COUNT, 1)]
        is_audio = 2 * sum(get_suffix(path) in AUDIO_SUFFIXES for path in paths) > len(paths)
        probe_file = partial(_try_decode, formats.probe_audio if is_audio else formats.probe_image)
        results = dict(zip(paths, self.pool.map(probe_file, paths), strict=True))
        if not (infos := [item for item in results.values() if not isinstance(item, _Unreadable)]):
            raise _make_skip_limit_error({path: item.reason for path, item in results.items()})
        return (formats.infer_audio_format if is_audio else formats.infer_image_format)(infos, size)

    def write_values(self, file_name: str, format: SampleFormat) -> tuple[Path, DecodeIndex]:
        """Decode every file into a cache entry, restarting if one needs another format."""
        byte_count = len(self.paths) * prod(format.shape) * np.dtype(format.dtype).itemsize

        def write_file(directory: Path) -> tuple[Path, DecodeIndex]:
            check_disk_space(byte_count, directory)
            with open_atomic(path := directory / file_name) as file:
                return path, self._write_samples(file, format)

        try:
            return cache.write_with_fallback("data", write_file, byte_count)
        except _FormatPromotionError as error:
            return self.write_values(file_name, error.args[0])

    def _write_samples(self, file: BinaryIO, format: SampleFormat) -> DecodeIndex:
        index, count, file_ids = DecodeIndex(format), len(self.paths), []
        skip_limit = min(max(MAX_UNREADABLE_FILES, MAX_UNREADABLE_FRACTION * count), count / 2)
        for file_index, result in enumerate(self._iterate_results(format)):
            if isinstance(result, _Unreadable):
                index.unreadable[file_index] = result.reason
                if len(index.unreadable) > skip_limit:
                    reasons = {self.paths[i]: text for i, text in index.unreadable.items()}
                    raise _make_skip_limit_error(reasons)
                continue
            values, file_hash, content_hash, encoding, dicom_ids, extremes = result
            file.write(values)
            index.file_hashes.append(file_hash)
            index.content_hashes.append(content_hash)
            index.encodings.append(encoding)
            file_ids.append(dicom_ids)
            if extremes:
                index.extremes[file_index] = extremes
        index.patient_ids, index.group_attribute = select_group_ids(file_ids)
        return index

    def _iterate_results(self, format: SampleFormat) -> Iterator[_Sample | _Unreadable]:
        """Yield the results in order, with two batches per worker in flight."""

        def submit_batch(start: int) -> Future[list[_Sample | _Unreadable]]:
            paths = self.paths[start : start + self.batch_size]
            return self.pool.submit(_decode_batch, format, paths)

        starts = range(0, len(self.paths), self.batch_size)
        pending = deque(map(submit_batch, starts[: 2 * _get_worker_count()]))
        for next_batch, start in enumerate(starts, len(pending)):
            self.progress(start, len(self.paths))
            pending += map(submit_batch, starts[next_batch : next_batch + 1])
            yield from pending.popleft().result()


def _decode_batch(format: SampleFormat, paths: Sequence[str]) -> list[_Sample | _Unreadable]:
    """Its errors must name no option: they are cached, and a subprocess cannot format one."""

    def decode_sample(content: bytes) -> _Sample:
        values, encoding, dicom_ids, extremes, sample_rate = format.decode_file(content)
        if not format.covers_spectrum(sample_rate) and format.layout.decoder_version >= 2:
            raise _FormatPromotionError(format.limit_spectrum(sample_rate))
        if not format.matches(values):
            if (promoted := format.promote_format(values)) != format:
                raise _FormatPromotionError(promoted)
            values = format.convert_values(values)
        raw, shape = values.tobytes(), format.shape[2:]
        raw_extremes = b"" if extremes is None else np.broadcast_to(extremes, shape).tobytes()
        return raw, compute_hash(content), compute_hash(raw), encoding, dicom_ids, raw_extremes

    return [_try_decode(decode_sample, path) for path in paths]


def _try_decode(decode: Callable[[bytes], Any], path: str) -> Any:
    if get_suffix(path) in RAW_PHOTO_SUFFIXES:  # Most are TIFF files that start with a thumbnail.
        return _Unreadable("it is a camera raw file; convert it to JPEG, PNG or TIFF")
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - faster than a Path
            content = file.read()
        return decode(content) if content else _Unreadable("it is empty")
    except (InputError, _FormatPromotionError):
        raise
    except FileNotFoundError:
        return _Unreadable("it does not exist")
    except Exception as error:  # Decoders raise arbitrary exceptions for a corrupt file.
        reason = " ".join(str(getattr(error, "strerror", None) or error).split())
        return _Unreadable(reason if reason.startswith("it ") else f"it cannot be read: {reason}")


def _make_skip_limit_error(reasons: dict[str, str]) -> InputError:
    lines = [f"\n  {path}: {reason}" for path, reason in reasons.items()]
    return InputError(
        f"At least {len(reasons):,} files cannot be read, which is too many to skip. "
        f"Fix or remove them. The first are:{''.join(lines[: MAX_UNREADABLE_FILES + 1])}"
    )
