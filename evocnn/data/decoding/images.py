"""Decoding an image file, with its orientation applied and its range and channels preserved."""

import io
import logging
import struct
from math import prod
from typing import NamedTuple, cast

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from evocnn.data.decoding.dicom import decode_dicom
from evocnn.data.info import DECODER_VERSION
from evocnn.data.limits import check_pixel_count
from evocnn.errors import import_optional_dependency

_PNG_MAGIC = b"\x89PNG\r\n\x1a\n"
_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HEIC_MAGIC = (b"ftyphei", b"ftyphev", b"ftypmif1", b"ftypmsf1")
HEADER_BYTES = 132

MIN_WHITE_CONTRAST_RATIO = 0.25
"""Of an image's standard deviation over white to that over black."""

for _library in ("imagecodecs", "tifffile"):  # They log a warning for every nonconforming file.
    logging.getLogger(_library).addHandler(logging.NullHandler())


class DecodedImage(NamedTuple):
    values: np.ndarray
    """The pixels, shaped (height, width, channels)."""
    downscale_factor: float = 1.0
    dicom_ids: tuple[str, ...] = ()
    stored_range: tuple[int, int] | None = None
    """The range of the bit depth, if the header states one apart from the dtype."""

    @property
    def encoding(self) -> str:
        """Return the name of the scale of `values`."""
        is_dicom = bool(self.dicom_ids) and self.values.shape[2] == 1
        if self.stored_range:
            low, high = self.stored_range
            return f"{(high - low).bit_length()}-bit" + " DICOM" * is_dicom
        if is_dicom:
            return "rescaled DICOM"
        return "float" if self.values.dtype.kind == "f" else f"{8 * self.values.itemsize}-bit"


def is_image_header(header: bytes) -> bool:
    """Detect an image by its magic number, since DICOM files often have no suffix."""
    magic_numbers = (_PNG_MAGIC, b"\xff\xd8\xff", *_TIFF_MAGIC)
    return header.startswith(magic_numbers) or _is_dicom(header) or _is_heic(header)


def _is_dicom(content: bytes) -> bool:
    return content.startswith(b"DICM", 128)


def _is_heic(content: bytes) -> bool:
    return content.startswith(_HEIC_MAGIC, 4)


def decode_image(
    content: bytes, min_size: int | None = None, version: int = DECODER_VERSION
) -> DecodedImage:
    """With `min_size`, a large JPEG is decoded faster, downscaled to no less than that size."""
    fill_nodata = version >= 2
    if _is_dicom(content):
        values, ids, stored_range = decode_dicom(content, fill_padding=fill_nodata)
        return DecodedImage(values, dicom_ids=ids, stored_range=stored_range)
    if content.startswith(_PNG_MAGIC):
        return DecodedImage(_decode_png(content, version))
    if content.startswith(_TIFF_MAGIC) and (image := _decode_tiff(content, fill_nodata)):
        return image
    return _decode_with_pillow(content, min_size, version)


def resize_image(values: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Resize to `size`, which is (height, width), by antialiased bilinear interpolation."""
    if values.shape[:2] == size:
        return values

    def resize_plane(plane: np.ndarray) -> np.ndarray:
        image = Image.fromarray(plane)
        return np.asarray(image.resize((size[1], size[0]), Image.Resampling.BILINEAR))

    if values.dtype == np.uint8 and values.shape[2] == 3:
        return resize_plane(values)
    planes = np.moveaxis(values, 2, 0)
    resized = np.stack([resize_plane(plane.astype(np.float32)) for plane in planes], axis=2)
    return resized if values.dtype.kind == "f" else resized.round().astype(values.dtype)


def _decode_png(content: bytes, version: int) -> np.ndarray:
    """Pillow is slower than imagecodecs, and truncates 16-bit color to 8 bits."""
    check_pixel_count(prod(struct.unpack_from(">II", content, 16)))
    values = np.atleast_3d(imagecodecs.png_decode(content))
    values = _composite_alpha(values, version) if values.shape[2] in (2, 4) else values
    if b"eXIf" not in content:
        return values
    return _apply_orientation(values, _get_orientation(Image.open(io.BytesIO(content))))


def _decode_tiff(content: bytes, fill_nodata: bool) -> DecodedImage | None:
    """Return None for what Pillow decodes better: a single palette, CMYK or sub-8-bit page."""
    from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile

    # With `is_ome`, the planes that the metadata locates in other files would be zero-filled.
    with TiffFile(io.BytesIO(content), is_ome=False) as file:
        page = file.pages.first
        # Each appended page is a separate series. A thumbnail has a different shape.
        stack = [series for series in file.series if series.keyframe.shape == page.shape]
        plane_count = sum(series.size for series in stack) // (page.imagelength * page.imagewidth)
        supported = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.MINISWHITE)
        is_single_page = plane_count == page.samplesperpixel
        if is_single_page and (page.photometric not in supported or page.bitspersample < 8):
            return None
        check_pixel_count(page.imagelength * page.imagewidth, plane_count)
        values = np.dstack([_reshape_to_hwc(series.asarray(), series.axes) for series in stack])
        if fill_nodata and (nodata := page.tags.valueof("GDAL_NODATA")):
            _fill_nodata(values, float(str(nodata).replace(",", ".")))
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            values = 2**page.bitspersample - 1 - values if values.dtype.kind == "u" else -values
        # Writers tag any fourth channel as alpha, so it is dropped only if it is 8-bit and opaque.
        has_alpha = page.extrasamples in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
        if has_alpha and values.dtype == np.uint8 and (values[..., -1] == 255).all():
            values = values[..., :-1]
        values = _apply_orientation(values, page.tags.valueof("Orientation", 1))
        has_depth = values.dtype.kind == "u" and isinstance(page.bitspersample, int)
        stored_range = (0, 2**page.bitspersample - 1) if has_depth else None
        return DecodedImage(values, stored_range=stored_range)


def _fill_nodata(values: np.ndarray, nodata: float) -> None:
    """Use each channel's mean. Zeros and 8-bit values are harmless, and may be measurements too."""
    if nodata == 0 or values.itemsize == 1:
        return
    is_float = values.dtype.kind == "f"
    for plane in np.moveaxis(values, 2, 0):
        # The tag is text, which may have fewer digits than the value.
        is_nodata = np.isclose(plane, np.float64(nodata), 1e-5 * is_float, 0, equal_nan=True)
        if is_nodata.all():
            raise ValueError(f"it has a channel that contains only the nodata value {nodata:g}")
        mean = plane[~is_nodata].mean(dtype=np.float64)
        plane[is_nodata] = mean if is_float else round(mean)


def _reshape_to_hwc(values: np.ndarray, axes: str) -> np.ndarray:
    values = np.moveaxis(values, [axes.index(axis) for axis in "YX"], (0, 1))
    return values.reshape(*values.shape[:2], -1).astype(np.result_type(values, np.uint8))


def _decode_with_pillow(content: bytes, min_size: int | None, version: int) -> DecodedImage:
    if _is_heic(content):
        import_optional_dependency("pillow_heif", "heic", "To read HEIC").register_heif_opener()
    try:
        image = Image.open(io.BytesIO(content))
    except UnidentifiedImageError:
        raise ValueError("it is not in a supported image format") from None
    check_pixel_count(image.width * image.height)
    if content.startswith((b"P5", b"P6")) and image.tile[0].codec_name == "ppm":
        # Pillow would rescale 12-bit grayscale, and truncate 16-bit color to 8 bits.
        offset, max_value = image.tile[0].offset, cast(tuple, image.tile[0].args)[1]
        if max_value > 255:
            shape = (image.height, image.width, len(image.getbands()))
            values = np.ndarray(shape, ">u2", content, offset).astype(np.uint16)
            return DecodedImage(values, stored_range=(0, max_value))
    stored_width = image.width
    if min_size:
        image.draft(None, (min_size, min_size))
    downscale_factor = stored_width / image.width
    image.load()  # For a TIFF, this applies the orientation and clears it.
    if image.mode.startswith(("I", "F")):
        values = np.atleast_3d(np.asarray(image))
        values = values.astype(np.uint16) if image.format == "PPM" else values
    else:
        mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
        has_alpha = image.has_transparency_data
        values = np.atleast_3d(np.asarray(image.convert(mode + "A" * has_alpha)))
        values = _composite_alpha(values, version) if has_alpha else values
    return DecodedImage(_apply_orientation(values, _get_orientation(image)), downscale_factor)


def _get_orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _apply_orientation(values: np.ndarray, orientation: int) -> np.ndarray:
    """EXIF orientations 1 to 4 are flips, and 5 to 8 are the same flips after a transposition."""
    if orientation not in range(2, 9):
        return values
    is_transposed, flip_index = divmod(orientation - 1, 4)
    values = values.swapaxes(0, 1) if is_transposed else values
    return np.flip(values, ((), (1,), (0, 1), (0,))[flip_index])


def _composite_alpha(values: np.ndarray, version: int) -> np.ndarray:
    """The color of a transparent pixel is arbitrary. Use white, unless that hides the content."""
    colors, alpha, white = values[..., :-1], values[..., -1:], np.iinfo(values.dtype).max
    if alpha.min() == white:
        return colors
    opacity = alpha / np.float32(white)
    darkness, brightness = (white - colors) * opacity, colors * opacity
    white_std, black_std = (x.std(axis=(0, 1), dtype=float).max() for x in (darkness, brightness))
    if version >= 2 and white_std < MIN_WHITE_CONTRAST_RATIO * black_std:
        return brightness.round().astype(values.dtype)
    return white - darkness.round().astype(values.dtype)
