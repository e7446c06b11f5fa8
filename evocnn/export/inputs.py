"""A model's input format: its documentation, and synthetic samples for verification."""

from collections.abc import Iterator

import numpy as np

from evocnn.data.decoding import audio, images
from evocnn.data.info import DatasetInfo, Layout
from evocnn.data.ranges.bounds import MIN_16_BIT_PEAK, get_value_range, has_raw_values

MIN_PIXEL_STD = 10
"""8-bit arrays that vary less are counts, and not the pixels of an image file."""

_AXIS_NAMES = {
    (1, False): "steps",
    (2, False): "steps, channels",
    (2, True): "channels, steps",
    (3, False): "height, width, channels",
    (3, True): "channels, height, width",
}


def describe_axes(layout: Layout) -> str:
    if layout.spectrogram:
        return "mel bands, frames"
    if len(layout.source_shape) == 2 and not layout.unflattened_shape:
        return "height, width"
    if len(layout.source_shape) == 1 and layout.unflattened_shape:
        return f"the values of an image shaped {layout.unflattened_shape}, row by row"
    return _AXIS_NAMES[len(layout.source_shape), layout.channels_first]


def describe_decoding(info: DatasetInfo) -> list[str]:
    """Return the steps that convert a file to a sample, if the inputs are images or audio."""
    if info.layout.spectrogram:
        return _describe_audio_decoding(info.layout)
    if info.layout.is_padded:
        return ["Pad a shorter series to the input length by repeating its last value."]
    if not _accepts_images(info):
        return []
    height, width, channels = info.layout.shape
    channel_steps = {
        1: "Convert to one grayscale channel, as 0.299 R + 0.587 G + 0.114 B.",
        3: "Convert to RGB channel order. Grayscale is replicated.",
    }
    range_steps = {
        "uint8": "Keep 8-bit values in the range 0 to 255. Divide 16-bit values by 257.",
        "uint16": "Keep 16-bit values as stored.",
    }
    if max(get_value_range(info).maxima) >= MIN_16_BIT_PEAK:
        range_steps["uint16"] += " Multiply 8-bit values by 257."
    return [
        "Apply the EXIF orientation, and composite transparent pixels over white."
        + (
            " Use black if the largest standard deviation of a channel would then be over "
            f"{1 / images.MIN_WHITE_CONTRAST_RATIO:g} times as high."
        )
        * (info.layout.decoder_version >= 2),
        range_steps.get(info.dtype, "Keep values as stored, after any DICOM rescaling."),
        "Invert a DICOM or TIFF image whose minimum value is white, within its value range.",
        *_describe_header_steps(info),
        f"Resize to height {height} and width {width} with Pillow's antialiasing BILINEAR filter, "
        "without cropping or preserving the aspect ratio. Decode a large JPEG with Pillow's "
        f"`draft` first, to at least {2 * max(height, width)} pixels on each axis.",
        channel_steps.get(channels, f"Keep the {channels} channels in their stored order."),
    ]


def _describe_header_steps(info: DatasetInfo) -> Iterator[str]:
    if info.layout.decoder_version >= 2 and info.dtype != "uint8":
        yield (
            "Replace DICOM padding with the image's lowest other value, and a TIFF's nonzero "
            "nodata value with the mean of its channel's other values."
        )
    if info.layout.dicom_range:
        low, high = info.layout.dicom_range
        yield (
            f"Map the range of a DICOM file's BitsStored linearly to the range {low} to {high}, "
            "unless it is CT or PET, or has a modality transform."
        )


def generate_pillow_code(info: DatasetInfo) -> list[str]:
    """Return the decoding steps as code, for 8-bit grayscale and RGB images only."""
    height, width, channels = info.layout.shape
    if not _accepts_images(info) or info.dtype != "uint8" or channels not in (1, 3):
        return []
    draft_size, mode = 2 * max(height, width), "RGB" if channels == 3 else "F"
    rounding, batch_shape = ".round()" * (channels == 1), (1, *info.layout.input_shape)
    return [
        "image = Image.open(path)",
        f"image.draft(None, ({draft_size}, {draft_size}))",
        f'image = ImageOps.exif_transpose(image).convert("{mode}")',
        f"image = image.resize(({width}, {height}), Image.Resampling.BILINEAR)",
        f"batch = np.asarray(image, np.float32){rounding}.reshape{batch_shape}",
    ]


def _accepts_images(info: DatasetInfo) -> bool:
    has_pixel_range = info.dtype == "uint8" and min(info.std) > MIN_PIXEL_STD
    is_image = info.from_files or (has_pixel_range and info.layout.kind == "image")
    layout = info.layout
    is_reshaped = layout.channels_first or layout.unflattened_shape or layout.resized
    return is_image and not (is_reshaped or layout.spectrogram)


def _describe_audio_decoding(layout: Layout) -> list[str]:
    assert layout.spectrogram
    (bands, frames), seconds = layout.source_shape, layout.spectrogram.seconds
    min_rate = 2 * audio.MIN_BANDWIDTH_RATIO * layout.spectrogram.max_frequency
    windows = frames * (per_frame := audio.count_windows_per_frame(seconds, frames))
    return [
        "Decode to floats from -1 to 1 at the file's sample rate, and average the channels. "
        f"The model needs a rate of at least {min_rate:g} Hz.",
        f"Pad or crop to n = round({seconds:g} * rate) values. Zero-pad a shorter clip at both "
        "ends, with an odd zero last. Crop a longer clip to its segment of highest energy.",
        f"Apply {windows} periodic Hann windows of w = round({audio.WINDOW_SECONDS} * rate) "
        "values, scaled to sum to 1. Window k, from 0, starts at "
        f"floor((k + 0.5) * n / {windows}) - w // 2, and values outside the clip are zero. "
        "Its power is abs(rfft(values * window)) ** 2."
        + f" A frame is the mean of {per_frame} consecutive windows."
        * (per_frame > 1),
        f"Apply a filter bank of {bands} triangles of height 1, lowest frequency first. Each ends "
        f"at its neighbors' peaks; the {bands + 2} corners are evenly spaced on the HTK mel scale "
        f"from 0 to {layout.spectrogram.max_frequency:g} Hz.",
        f"The sample is 10 * log10(mel_power + {audio.POWER_FLOOR}), with a last axis of size 1.",
    ]


def generate_synthetic_inputs(info: DatasetInfo, count: int) -> np.ndarray:
    """Return noise in the training data's range, as the input that every format accepts.

    An export therefore leaks no sample.
    """
    if info.layout.source_shape == info.layout.input_shape:  # The source's axis order applies.
        return generate_source_inputs(info, count)
    return _generate_noise(info, (count, *info.layout.shape)).reshape(-1, *info.layout.input_shape)


def generate_source_inputs(info: DatasetInfo, count: int) -> np.ndarray:
    """Return noise with the axes and the size of the training array."""
    x = _generate_noise(info, (count, *info.layout.stored_shape))
    x = np.moveaxis(x, -1, 1) if info.layout.channels_first else x
    return x.reshape(-1, *info.layout.source_shape)


def _generate_noise(info: DatasetInfo, shape: tuple[int, ...]) -> np.ndarray:
    (count, height, width, _), rng = shape, np.random.default_rng(0)
    noise = rng.standard_normal(shape)
    smooth_noise = rng.standard_normal(shape).cumsum(axis=1).cumsum(axis=2)
    smooth_noise /= np.sqrt(height * width / 4)
    x = info.mean + (smooth_noise + noise * rng.random((count, 1, 1, 1))) / 2 * info.std
    x = x.clip((value_range := get_value_range(info)).minima, value_range.maxima)
    return (x.round() if has_raw_values(info) else x).astype(np.float32)
