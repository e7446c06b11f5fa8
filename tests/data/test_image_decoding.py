"""The decode_dicom pixel values of each image format."""

import io

import numpy as np
import pillow_heif
import pydicom
import pytest
import tifffile
from PIL import Image, ImageOps

from evocnn import InputError, inspect
from evocnn.data.decoding.images import decode_image

NOISE = np.random.default_rng(0).integers(256, size=(6, 5, 3), dtype=np.uint8)


def read_pixels(path):
    return decode_image(path.read_bytes()).values


def compute_mean_error(first, second):
    return np.abs(first.astype(float) - second).mean()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("image_format", ["PNG", "WEBP", "TIFF"])
def test_every_orientation_is_applied(orientation, image_format):
    image = Image.fromarray(NOISE)
    (exif := image.getexif())[0x0112] = orientation
    image.save(file := io.BytesIO(), image_format, exif=exif, lossless=True)
    np.testing.assert_array_equal(
        decode_image(file.getvalue()).values, ImageOps.exif_transpose(image)
    )


@pytest.mark.parametrize("planes", ["contig", "separate"])
def test_tiff_keeps_its_floats_and_channels(planes):
    values = np.random.default_rng(0).normal(size=(6, 5, 7)).astype("f4") * 1e4
    stored = values if planes == "contig" else np.moveaxis(values, 2, 0)
    options = {"photometric": "minisblack", "planarconfig": planes, "compression": "lzw"}
    tifffile.imwrite(file := io.BytesIO(), stored, **options)
    np.testing.assert_array_equal(decode_image(file.getvalue()).values, values)


@pytest.mark.parametrize("options", [{}, {"colormap": np.tile(np.arange(256, dtype="u2"), (3, 1))}])
def test_tiff_pages_become_channels_except_for_the_thumbnail(tmp_path, options):
    for plane in (*np.moveaxis(NOISE, 2, 0), NOISE[:2, :2, 0]):
        tifffile.imwrite(tmp_path / "a.tif", plane, append=True, **options)
    np.testing.assert_array_equal(read_pixels(tmp_path / "a.tif"), NOISE)


def test_multifile_ome_tiff_decodes_only_its_stored_plane():
    planes = "".join(
        f'<TiffData FirstC="{n}" PlaneCount="1"><UUID FileName="{n}.tif">{n}</UUID></TiffData>'
        for n in range(2)
    )
    sizes = 'SizeX="5" SizeY="6" SizeC="2" SizeZ="1" SizeT="1" DimensionOrder="XYCZT" Type="uint8"'
    xml = f'<OME UUID="0"><Image><Pixels {sizes}>{planes}</Pixels></Image></OME>'
    tifffile.imwrite(file := io.BytesIO(), NOISE[..., 0], description=xml, metadata=None)
    np.testing.assert_array_equal(decode_image(file.getvalue()).values, NOISE[..., :1], strict=True)


@pytest.mark.parametrize("max_value", [4095, 65535])
@pytest.mark.parametrize(("magic", "channels"), [(b"P5", 1), (b"P6", 3)])
def test_16_bit_ppm_keeps_its_range(magic, channels, max_value):
    values = NOISE[..., :channels].astype(np.uint16) * 13
    content = magic + b" 5 6 %d\n" % max_value + values.astype(">u2").tobytes()
    np.testing.assert_array_equal(decode_image(content).values, values, strict=True)


def test_heic_is_read():
    flat = np.full((64, 48, 3), (200, 90, 30), np.uint8)
    pillow_heif.from_pillow(Image.fromarray(flat)).save(file := io.BytesIO(), quality=95)
    assert compute_mean_error(decode_image(file.getvalue()).values, flat) < 2


def test_every_png_color_type_and_bit_depth(real_data):
    files = sorted((real_data / "formats" / "png").glob("*.png"))
    assert len(files) == 20
    for file in files:
        values, image = read_pixels(file), Image.open(io.BytesIO(file.read_bytes()))
        assert values.dtype == (np.uint16 if "16" in file.name else np.uint8), file.name
        if image.mode == "I;16":
            np.testing.assert_array_equal(values[..., 0], image)
            continue
        white = Image.new("RGBA", image.size, "white")
        expected = np.asarray(Image.alpha_composite(white, image.convert("RGBA")))[..., :3]
        assert np.abs(values / (257 if "16" in file.name else 1) - expected).max() < 2, file.name
    assert len(np.unique(read_pixels(real_data / "formats" / "png" / "basn2c16.png") % 257)) > 1


@pytest.mark.parametrize("format", ["png", "webp"])
@pytest.mark.parametrize(("color", "background"), [(255, 0), (240, 0), (128, 255), (0, 255)])
def test_transparent_background_contrasts_with_the_content(format, color, background):
    pixels = np.full((8, 8, 4), color, np.uint8)
    pixels[..., 3] = 255 * (is_opaque := np.eye(8, dtype=bool))
    Image.fromarray(pixels).save(file := io.BytesIO(), format, lossless=True)
    for version, expected in ((2, background), (1, 255)):
        values = decode_image(file.getvalue(), version=version).values
        np.testing.assert_array_equal(values[..., 0], np.where(is_opaque, color, expected))


def test_jpeg_orientation_is_applied_at_full_and_reduced_size(real_data):
    contents = [
        file.read_bytes() for file in sorted((real_data / "formats" / "exif").glob("*.jpg"))
    ]
    for min_size, shape in ((None, (1200, 1800, 3)), (128, (150, 225, 3))):
        reference, *others = (decode_image(content, min_size).values for content in contents)
        assert reference.shape == shape
        assert [compute_mean_error(other, reference) < 4 for other in others] == [True, True]


@pytest.mark.parametrize(
    ("suffix", "tolerance"),
    {
        "-16bit.tiff": 0.5,
        "-gray-16bit.tiff": 8,
        "-gray.tiff": 8,
        ".bmp": 0,
        ".cmyk.jpeg": 4,
        ".gif": 6,
        ".lossy.webp": 6,
        ".progressive.jpeg": 3,
    }.items(),
)
def test_all_formats_decode_to_the_same_image(real_data, suffix, tolerance):
    directory = real_data / "formats" / "mixed"
    with Image.open(directory / "video-001.png") as image:
        reference = np.atleast_3d(image.convert("L" if "gray" in suffix else "RGB"))
    values = read_pixels(directory / f"video-001{suffix}")
    if "cmyk" in suffix:  # This file was converted from linear RGB, so it decodes darker.
        reference = 255 * (reference / 255) ** 2.2
    assert values.shape == reference.shape
    assert compute_mean_error(values / (257 if "16bit" in suffix else 1), reference) <= tolerance


def test_dicom_files_decode_to_their_rescaled_pixels(real_data):
    directory = real_data / "formats" / "dicom"
    ct = pydicom.dcmread(directory / "CT_small.dcm")
    stored = np.frombuffer(ct.PixelData, "<i2").reshape(128, 128, 1)
    np.testing.assert_array_equal(read_pixels(directory / "CT_small.dcm"), stored - 1024)

    mr = pydicom.dcmread(directory / "MR_small.dcm")
    stored = np.frombuffer(mr.PixelData, "<i2").reshape(64, 64, 1)
    for name in ("MR_small", "MR_small_RLE", "MR_small_jp2klossless"):
        np.testing.assert_array_equal(read_pixels(directory / f"{name}.dcm"), stored)
    mr.PhotometricInterpretation, mr.PixelRepresentation, mr.BitsStored = "MONOCHROME1", 0, 12
    mr.save_as(file := io.BytesIO())
    np.testing.assert_array_equal(decode_image(file.getvalue()).values, 4095 - stored)

    color = pydicom.dcmread(directory / "examples_rgb_color.dcm")
    stored = np.frombuffer(color.PixelData, "u1").reshape(240, 320, 3)
    np.testing.assert_array_equal(read_pixels(directory / "examples_rgb_color.dcm"), stored)
    with pytest.raises(ValueError, match="without pixel data"):
        read_pixels(directory / "rtplan.dcm")


def test_dicom_lookup_tables_precede_inversion_and_may_be_nested():
    def decode_dicom(photometric, **elements):
        scan = create_dicom(SOPClassUID=pydicom.uid.SecondaryCaptureImageStorage, **elements)
        scan.set_pixel_data(NOISE[..., 0].copy(), photometric, 8)
        scan.save_as(file := io.BytesIO(), enforce_file_format=True)
        return decode_image(file.getvalue()).values

    def create_dicom(**elements):
        (dataset := pydicom.Dataset()).update(elements)
        return dataset

    stored, squares = NOISE[..., :1].astype(int), np.arange(256, dtype="<u2") ** 2
    rescaling = create_dicom(RescaleSlope=2, RescaleIntercept=-9)
    nested = [create_dicom(PixelValueTransformationSequence=[rescaling])]
    assert (
        decode_dicom("MONOCHROME2", SharedFunctionalGroupsSequence=nested) == 2 * stored - 9
    ).all()
    table = [create_dicom(LUTDescriptor=[256, 0, 16], LUTData=squares.tobytes())]
    assert (decode_dicom("MONOCHROME1", ModalityLUTSequence=table) == 255**2 - stored**2).all()
    palette = {
        f"{color}PaletteColorLookupTable{part}": value
        for color in ("Red", "Green", "Blue")
        for part, value in (("Descriptor", [256, 0, 16]), ("Data", squares.tobytes()))
    }
    assert (decode_dicom("PALETTE COLOR", **palette) == stored**2 // 256).all()


def test_dicom_patients_are_groups_unless_disabled_and_a_missing_codec_is_named(tmp_path):
    scan = pydicom.Dataset()
    scan.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    for index in range(40):
        scan.set_pixel_data(np.full((4, 4), index, np.uint8), "MONOCHROME2", 8)
        scan.PatientID = str(index // 4)
        (directory := tmp_path / "ab"[index % 2]).mkdir(exist_ok=True)
        scan.save_as(directory / f"{index}.dcm", enforce_file_format=True)
    assert sum(inspect(tmp_path).summary.groups.values()) == 10
    assert not inspect(tmp_path, group_column="none").summary.groups

    scan.file_meta.TransferSyntaxUID = pydicom.uid.JPEGLSLossless
    scan.PixelData = pydicom.encaps.encapsulate([bytes(16)])
    scan.save_as(directory / "0.dcm", enforce_file_format=True)
    with pytest.raises(InputError, match=r"JPEG-LS.*pyjpegls"):
        inspect(tmp_path)
