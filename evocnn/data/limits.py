"""Size limits for input data. Each is checked before the memory is allocated."""

import shutil
from pathlib import Path

from evocnn.errors import InputError, format_option

MAX_FILE_PIXELS = 120_000_000
"""An audio frame counts as a pixel. With over four channels, a pixel counts channels / 4 times."""

MAX_INPUT_PIXELS = 2048 * 2048
MAX_CLASSES = 5_000
MAX_UNCOMPRESSED_BYTES = 64 * 10**9
MAX_TABLE_BYTES = 2 * 10**9


def check_pixel_count(pixel_count: int, channel_count: int = 1) -> None:
    if pixel_count * max(channel_count / 4, 1) > MAX_FILE_PIXELS:
        raise ValueError(
            f"it contains {pixel_count * channel_count:,} values, over the limit of "
            f"{MAX_FILE_PIXELS:,} pixels; downsample or split it"
        )


def check_disk_space(required_bytes: int, directory: Path) -> None:
    if required_bytes > (free_bytes := shutil.disk_usage(directory).free):
        raise InputError(
            f"The uncompressed data needs {required_bytes / 1e9:,.1f} GB, but {directory} has "
            f"{free_bytes / 1e9:,.1f} GB free. Free disk space, or reduce {format_option('size')}."
        )
