"""Nodata values, outliers and mixed scales: in training data, and in a model's inputs."""

import io

import numpy as np
import pytest
import tifffile
from msgspec.structs import replace
from PIL import Image

from evocnn import InputError, inspect
from evocnn.architecture.text import parse_architecture
from evocnn.data.decoding.files import decode_for_model
from evocnn.data.decoding.images import decode_image
from evocnn.data.inference_inputs import open_inference_inputs
from evocnn.data.info import Layout
from evocnn.export.flax_module import generate_flax_source
from evocnn.export.model_spec import ModelSpec

Y = np.arange(60) % 2
FLOAT_SENTINELS = [-999, -9999, -32768, 65535, 1e20, 9.97e36, -3.4e38, -1e6]


def create_images(mean=0.3, std=0.05, dtype="f4", seed=0, shape=(16, 16)):
    x = np.random.default_rng(seed).normal(mean, std, (len(Y), *shape))
    x[Y == 1, 4:12] += 3 * std
    return x.astype(dtype)


def create_12_bit_images(seed=0):
    return create_images(1500, 200, "u2", seed)


def write_images(directory, images, suffix="png", **options):
    for index, image in enumerate(images):
        path = directory / str(index % 2) / f"{index:02}.{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        if suffix == "tif":
            tifffile.imwrite(path, image, **options)
        else:
            Image.fromarray(image).save(path)
    return directory


def tag_nodata(text):
    return {"extratags": [(42113, "s", 0, text, False)]}


def describe(data, **options):
    return inspect(data, **options).dataset.info


def read_inputs(inputs, info):
    sources = open_inference_inputs(inputs, info)
    return np.concatenate([batch.x for s in sources for batch in s.iterate_batches(info)])


def create_preprocessor(info):
    network = parse_architecture("conv1-2 global-average", info.layout.shape, 2)
    exec(generate_flax_source(ModelSpec((network,), info)), module := {"__file__": "model.py"})
    return module["preprocess"]


@pytest.mark.parametrize("shape", [(16, 16), (50,), (16, 16, 3)], ids=str)
@pytest.mark.parametrize("sentinel", FLOAT_SENTINELS)
def test_sentinel_is_refused_in_one_value_or_in_every_border(sentinel, shape):
    x = create_images(shape=shape)
    x[41].flat[5] = sentinel
    with pytest.raises(InputError, match=r"Sample 41 contains .*Replace"):
        inspect((x, Y))
    with pytest.raises(InputError, match="Sample test:1 contains"):
        inspect({"train": (x[:40], Y[:40]), "test": (x[40:], Y[40:])}, size=8)
    x[:, :10] = sentinel
    with pytest.raises(InputError, match="60 samples contain"):
        inspect((x, Y))


@pytest.mark.parametrize(("dtype", "sentinel"), [("u2", 65534), ("i2", -32768), ("i4", -9999)])
def test_integer_sentinel_is_refused_although_resizing_blurs_it(dtype, sentinel, tmp_path):
    x = create_images(1500, 200, dtype)
    x[7, 3, 3] = sentinel
    with pytest.raises(InputError, match=rf"07\.tif contains {sentinel}"):
        inspect(write_images(tmp_path, x, "tif"), size=4)


@pytest.mark.parametrize(
    ("mean", "constant"), [(0.3, 255), (0.3, 1e4), (280, 0), (20, 0), (0.3, -100), (20, -1)]
)
def test_border_of_any_distant_constant_is_refused(mean, constant):
    x = create_images(mean)
    x[20:50, :2] = constant
    with pytest.raises(InputError, match=f"Sample 20 contains {constant:g},"):
        inspect((x, Y))


def test_saturated_pixels_are_refused_only_if_they_dominate(tmp_path):
    few, frequent, border, objects = (create_12_bit_images() for _ in range(4))
    few[7, 3, 3] = frequent[:, 3, 3] = border[:, :2] = objects[Y == 1, 5:9, 5:9] = 65535
    for x in (few, objects):
        assert len(read_inputs(x, describe((x, Y)))) == len(x)
    with pytest.raises(InputError, match="far more than typical"):
        read_inputs(create_12_bit_images() * 16, describe((few, Y)))
    for data, size in (((frequent, Y), None), (write_images(tmp_path, border), 4)):
        with pytest.raises(InputError, match="contains 65535"):
            inspect(data, size=size)


def test_rare_outlier_of_any_value_is_refused_in_a_table(tmp_path):
    x = create_images(shape=(20,))
    x[3, 4] = 412.5
    header = ",".join(["label", *(f"t{step}" for step in range(20))])
    np.savetxt(tmp_path / "a.csv", np.c_[Y, x], "%g", ",", header=header, comments="")
    with pytest.raises(InputError, match=r"a\.csv:5 contains 412\.5"):
        inspect(tmp_path / "a.csv")


def create_legitimate_datasets(seed):
    rng, shape = np.random.default_rng(seed), (len(Y), 16, 16)
    is_source = rng.random(shape) < 0.01
    stars = rng.normal(1000, 10, shape) + is_source * 300 * rng.pareto(0.8, shape)
    spikes, fixed_spikes = rng.normal(0, 0.1, (2, len(Y), 200))
    spikes[Y == 1, 50] += rng.uniform(100, 500, 30)
    fixed_spikes[np.arange(60), 20 + 100 * Y] = 1000
    squares = rng.normal(100, 2, shape)
    squares[Y == 0, 2:8, 2:8] = squares[Y == 1, 8:14, 8:14] = 4095
    return [
        stars.clip(0, 65535).astype("u2"),
        stars,
        spikes,
        -spikes,
        rng.normal(size=(len(Y), 50)) * np.where(np.arange(len(Y)) < 20, 1, 100)[:, None],
        (rng.random(shape) < 0.3) * rng.normal(1000, 1, shape),
        fixed_spikes,
        squares,
        is_source * np.uint16(65535),
        is_source * rng.lognormal(0, 3, shape),
        is_source * rng.random(shape) + rng.normal(0, 1e-12, shape),
        rng.standard_t(2, (len(Y), 100)),
        rng.normal(size=(len(Y), 100, 2)) * (1e-6, 1e20),
        create_images(1500, 200) * rng.uniform(0.1, 2, (len(Y), 1, 1)),
        create_images(1500, 200) * (1 + 7 * Y[:, None, None]),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_heavy_tailed_and_sparse_data_is_accepted_in_training_and_prediction(seed):
    for x in create_legitimate_datasets(seed):
        info = describe({"train": (x[15:], Y[15:]), "test": (x[:15], Y[:15])})
        for batch in (x, x[:15]):
            assert len(read_inputs(batch, info)) == len(batch)


@pytest.mark.parametrize(
    ("dtype", "nodata", "text"),
    [
        ("f4", np.finfo("f4").min, "-3.40282e+38"),
        ("f8", np.finfo("f8").min, "-1.7976931348623157e+308"),
        ("f4", np.nan, "nan"),
        ("i2", -9999, "-9999"),
        ("u2", 65535, "65535"),
    ],
)
def test_tagged_tiff_nodata_is_filled_with_the_mean(dtype, nodata, text):
    image = np.array([[10, 30], [nodata, 50]], dtype)
    tifffile.imwrite(file := io.BytesIO(), image, **tag_nodata(text))
    np.testing.assert_array_equal(
        decode_image(file.getvalue()).values[..., 0], [[10, 30], [30, 50]]
    )


def test_only_new_layouts_fill_nodata(tmp_path):
    x = create_images()
    x[:, :2] = -9999
    info = describe(write_images(tmp_path, x, "tif", **tag_nodata("-9999")))
    assert info.mean[0] == pytest.approx(0.34, abs=0.01)
    assert read_inputs(tmp_path, info).min() > 0
    old = decode_for_model([str(tmp_path / "0" / "00.tif")], Layout((16, 16)), "float32")
    np.testing.assert_array_equal(old.values[0, ..., 0], x[0])


def test_training_set_of_mixed_depth_is_refused(tmp_path):
    x = create_12_bit_images()
    with pytest.raises(InputError, match=r"00\.png is 16-bit .*50\.png is 8-bit"):
        inspect(write_images(tmp_path / "a", [*x[:50], *(x[50:] // 16).astype("u1")]))
    with pytest.raises(InputError, match="differ in bit depth"):
        inspect(write_images(tmp_path / "b", [*x[:30], *x[30:] * 16]))
    signals = create_images(shape=(50,))
    with pytest.raises(InputError, match="The test samples, such as test:"):
        inspect({"train": (signals[:40], Y[:40]), "test": (signals[40:] / 255, Y[40:])})
    full_range = write_images(tmp_path / "c", [*x[:50] * 16, *(x[50:] // 16).astype("u1")])
    assert describe(full_range).dtype == "uint16"


@pytest.mark.slow
def test_files_of_another_depth_are_mapped_or_refused(tmp_path):
    x = create_12_bit_images()
    x_8_bit = (x // 16).astype("u1")
    copies = {"8": x_8_bit, "10": x // 4, "12": x, "14": x * 4, "16": x * 16}
    paths = {name: write_images(tmp_path / name, images) for name, images in copies.items()}
    paths["unit"] = write_images(tmp_path / "unit", (x / 4095).astype("f4"), "tif")
    for trained, accepted in {"8": ("8", "16"), "12": ("12",), "16": ("8", "16")}.items():
        info = describe(paths[trained])
        for name, path in paths.items():
            if name in accepted:
                assert read_inputs(path, info).mean() == pytest.approx(info.mean[0], rel=0.03)
                continue
            with pytest.raises(InputError, match="Scale them as in training"):
                read_inputs(path, info)
    for trained, name in (("8", "12"), ("12", "8"), ("12", "14"), ("8", "unit")):
        with pytest.raises(InputError, match="Scale them as in training"):
            read_inputs(next(paths[name].glob("0/00.*")), describe(paths[trained]))


@pytest.mark.slow
@pytest.mark.parametrize("stores_range", [True, False])
def test_arrays_on_another_scale_are_refused_by_the_run_and_the_module(stores_range):
    deep, floats, signals = (
        create_12_bit_images(),
        create_images(),
        create_images(0, 1, shape=(50,)),
    )
    pixels = create_images(100, 20, "u1")

    def insert_value(x, value):
        (x := x[:3].astype("f4")).flat[-1] = value
        return x

    refused_and_accepted = [
        (
            deep,
            [deep[:1] * 4, deep // 4, (deep[:1] // 16).astype("u1"), insert_value(deep, 65535)],
            [create_12_bit_images(1), deep[:3] // 2, deep * 0, np.minimum(deep * 2, 4095)],
        ),
        (
            pixels,
            [pixels[:1] / 255, (pixels[:1] - 110.0) / 30, deep[:1]],
            [pixels // 20, 255 - pixels // 20, pixels[:2] * 0.1, pixels[:9] // 100],
        ),
        (
            floats,
            [pixels[:1], insert_value(floats, -9999), insert_value(floats, 1e20)],
            [floats * 0.5, floats * 0 + 1, insert_value(floats, 2)],
        ),
        (
            signals,
            [signals[:1] * 1000, insert_value(signals, -9999), insert_value(signals, np.nan)],
            [signals * 2, signals / 5, signals[:1] / 10, insert_value(signals, 40)],
        ),
    ]
    for x, refused, accepted in refused_and_accepted:
        info = describe((x, Y))
        info = info if stores_range else replace(info, value_range=None)
        for read_batch in (create_preprocessor(info), lambda b, info=info: read_inputs(b, info)):
            for batch in accepted:
                assert len(read_batch(batch)) == len(batch)
            for batch in refused:
                with pytest.raises(ValueError, match=r"as in training|Impute"):
                    read_batch(batch)


def test_scales_within_the_bounds_are_refused():
    deep, signals = create_12_bit_images(), create_images(0, 1, shape=(50,))
    heavy_tailed = np.random.default_rng(0).standard_t(2, (len(Y), 100))
    unit_images = np.random.default_rng(0).random((len(Y), 16, 16))
    for x, batch, cause in (
        (deep * 4, deep[:1], "far less than any"),
        (signals, signals[:1] / 1000, "far less than any"),
        (heavy_tailed, heavy_tailed * 10, "far more than typical"),
        (unit_images.round().astype("u1") * 255, unit_images > 0.5, "far less than the"),
        (2 * unit_images - 1, unit_images, "have negative values"),
    ):
        info = describe((x, Y))
        for read_batch in (create_preprocessor(info), lambda b, info=info: read_inputs(b, info)):
            with pytest.raises(ValueError, match=cause):
                read_batch(batch)


def test_dark_sample_is_accepted_if_the_training_data_has_a_similar_one():
    (x := create_12_bit_images())[0] //= 10
    assert len(read_inputs(x[1:2] // 20, describe((x, Y)))) == 1


def test_8_bit_model_refuses_a_16_bit_container_of_lower_depth(tmp_path):
    x = create_12_bit_images()
    info = describe(write_images(tmp_path / "data", (x // 16).astype("u1")))
    (tmp_path / "a.pgm").write_bytes(b"P5 16 16 4095 " + x[0].astype(">u2").tobytes())
    Image.fromarray(x[0] // 32).save(tmp_path / "b.png")
    for name, cause in (("a.pgm", "has 12 bits"), ("b.png", "declares 16 bits")):
        with pytest.raises(InputError, match=cause):
            read_inputs(tmp_path / name, info)


def test_directory_of_arrays_is_checked_as_a_batch(tmp_path):
    info = describe((x := create_12_bit_images(), Y))
    for index, image in enumerate(x[:12]):
        np.save(tmp_path / f"{index:02}.npy", image)
    np.testing.assert_array_equal(read_inputs(tmp_path, info)[..., 0], x[:12])
    for index, image in enumerate(x[:12]):
        np.save(tmp_path / f"{index:02}.npy", image // 4)
    with pytest.raises(InputError, match="far less than"):
        read_inputs(tmp_path, info)


def test_inspect_command_names_the_nodata_sample(cli, tmp_path):
    x = create_images()
    x[9, 0, 0] = np.finfo("f4").min
    np.savez(tmp_path / "data.npz", x=x, y=Y)
    stderr = cli("inspect", tmp_path / "data.npz", status=2).stderr
    assert "Sample 9 contains -3.40282e+38" in stderr
    assert "Warning" not in stderr
