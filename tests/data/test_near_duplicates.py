import csv
import io

import numpy as np
import pytest
import soundfile
from PIL import Image

from evocnn import InputError, inspect
from evocnn.data.splitting.near_duplicates import copies, frames
from evocnn.data.splitting.sample_hashes import compute_sample_hashes, find_known_samples
from experiments.quality import grouping


def create_dataset(name, group_count=30):
    return grouping.create_dataset(grouping.GENERATORS[name], group_count, seed=0)


def count_divided_groups(dataset, groups):
    return sum(len(set(groups[indices])) for indices in dataset.indices.values()) - len(set(groups))


@pytest.mark.slow
@pytest.mark.parametrize("name", grouping.GENERATORS)
def test_random_group_labels_are_learnable_only_without_grouping(name):
    data = create_dataset(name, 30 if "frames" in name else 80)
    result = grouping.measure_leakage(data, 0)
    group_count = len(set(data.groups))
    assert result["clean_fraction"] == 1
    assert result["group_count"] >= 0.7 * group_count
    # A third of the groups are held out, and the standard deviation of each is at most 0.5.
    assert result["accuracy"] < 0.5 + 1.96 * 0.5 / np.sqrt(group_count / 3)
    assert grouping.measure_leakage(data, 0, group_column="none")["clean_fraction"] < 0.2


@pytest.mark.parametrize(("name", "module"), [("flipped", copies), ("frames", frames)])
def test_groups_are_found_in_classes_that_exceed_a_leaf(name, module, monkeypatch):
    monkeypatch.setattr(module, "LEAF_SIZE", 150)
    data = create_dataset(name, 20 if name == "frames" else 100)
    assert grouping.measure_leakage(data, 0)["clean_fraction"] >= 0.95


@pytest.mark.parametrize("name", ["resized", "frames", "windows"])
def test_the_splits_do_not_depend_on_the_order(name):
    x, y, _ = create_dataset(name, 16)
    forward, backward = (inspect((x[::step], y[::step])).dataset.indices for step in (1, -1))
    assert set(forward["test"]) == set(len(y) - 1 - backward["test"])


def create_squares(rng, y):
    images = rng.normal(60, 25, (len(y), 32, 32, 2))
    for image, label, (top, left) in zip(
        images, y, rng.integers(22, size=(len(y), 2)), strict=True
    ):
        image[top : top + 10, left : left + 10, label] += 150
    return images


def create_shifted_prototypes(rng, y):
    prototypes = rng.integers(256, size=(2, 4, 4)).repeat(4, 1).repeat(4, 2)
    shifted = [np.roll(prototypes[label], rng.integers(-1, 2, 2), (0, 1)) for label in y]
    return rng.normal(shifted, 12)


def create_sines(rng, y):
    phases = np.arange(64) * 0.2 * (y[:, None] + 1) + rng.uniform(0, 7, (len(y), 1))
    return rng.normal(np.sin(phases), 0.05)


@pytest.mark.parametrize(
    "create_samples",
    [
        create_squares,
        create_shifted_prototypes,
        create_sines,
        lambda rng, y: rng.normal(rng.normal(size=(2, 16, 16))[y], 0.01),
        lambda rng, y: rng.integers(-3, 4, (len(y), 64)).cumsum(axis=1),
        lambda rng, y: rng.poisson(1, (len(y), 32)),
    ],
)
def test_distinct_but_similar_samples_are_neither_grouped_nor_left_out(create_samples):
    x = create_samples(np.random.default_rng(0), y := np.arange(300) % 2)
    dataset = inspect({"train": (x[:240], y[:240]), "test": (x[240:], y[240:])}).dataset
    assert dataset.info.overlap_count == 0
    assert len(set(dataset.group_ids)) > 280


def create_bar(rng, label):
    image = np.zeros((16, 16))
    image[(row := rng.integers(14)) : row + 2] = 1
    return image.T if label else image


def create_shape(rng, label):
    offsets = np.abs(np.mgrid[:16, :16] - rng.integers(5, 11, (2, 1, 1)))
    is_inside = np.linalg.norm(offsets, (2, np.inf)[label], axis=0) < rng.integers(3, 6)
    return np.where(is_inside[..., None], rng.uniform(0.5, 1, 3), rng.uniform(0, 0.3, 3))


TOY_GENERATORS = {
    "bar": create_bar,
    "shape": create_shape,
    "stripes": lambda rng, label: np.sin(np.mgrid[:16, :16][label] + rng.uniform(0, 7)),
    "color": lambda rng, label: np.ones((28, 28, 3)) * (np.eye(3)[label] + rng.random(3)),
    "sawtooth": lambda rng, label: (np.arange(64) / (16 + 5 * label) + rng.random()) % 1,
    "prototype": lambda rng, label: np.random.default_rng(label).random(64) * rng.uniform(1, 2),
}


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("name", TOY_GENERATORS)
def test_one_pattern_per_class_keeps_its_samples_and_splits_normally(name, noise):
    rng, y = np.random.default_rng(0), np.arange(160) % 2
    x = rng.normal([TOY_GENERATORS[name](rng, label) for label in y], noise).astype(np.float32)
    dataset = inspect({"train": (x[:120], y[:120]), "test": (x[120:], y[120:])}).dataset
    assert dataset.info.overlap_count == 0
    assert len(set(dataset.group_ids)) == len(np.unique(x, axis=0))


def test_flipped_copies_of_one_pattern_are_recognized_by_their_noise():
    def create_copies(rng):
        image = rng.normal(create_bar(np.random.default_rng(0), 0), 0.05)
        return np.array([image, image[:, ::-1]])

    data = grouping.create_dataset(create_copies, 100, seed=0)
    assert grouping.measure_leakage(data, 0)["clean_fraction"] == 1


def test_short_videos_whose_adjacent_frames_look_like_copies_stay_in_one_split():
    def create_video(rng):
        coarse = Image.fromarray(rng.integers(256, size=(8, 8), dtype=np.uint8))
        scene = np.asarray(coarse.resize((32, 32), Image.Resampling.BICUBIC))
        return rng.normal([np.roll(scene, shift, axis=1) for shift in range(12)], 4)

    data = grouping.create_dataset(create_video, 60, seed=0)
    assert grouping.measure_leakage(data, 0)["clean_fraction"] == 1


def test_resized_images_of_a_pretraining_dataset_are_recognized():
    def read_images(images):
        return inspect((np.array(images), np.arange(len(images)) % 2)).dataset.samples

    rng = np.random.default_rng(0)
    scenes = [grouping.create_scene(rng) for _ in range(60)]
    known_hashes = compute_sample_hashes(read_images(scenes[:30])).ravel()
    for side in (24, 96):
        samples = read_images([Image.fromarray(scene).resize((side, side)) for scene in scenes])
        is_known = find_known_samples(samples, compute_sample_hashes(samples), known_hashes)
        assert is_known.tolist() == [True] * 30 + [False] * 30


def test_shifts_of_one_pattern_are_not_windows_of_a_recording():
    y, centers = np.arange(120) % 2, np.arange(120)[:, None] // 2 + 20
    x = np.exp(-(((np.arange(100) - centers) / (3 + 3 * y[:, None])) ** 2))
    assert len(set(inspect((x, y)).dataset.group_ids)) > 100


def test_copies_of_test_samples_are_left_out_of_training():
    rng = np.random.default_rng(0)
    x, y = np.array([grouping.create_scene(rng) for _ in range(120)]), np.arange(120) % 2
    transforms = grouping.encode_as_jpeg, grouping.resize_and_restore, grouping.flip_and_rotate
    x[100:112] = [transforms[index % 3](x[index], rng) for index in range(12)]
    data = {"train": (x[:100], y[:100]), "test": (x[100:], y[100:])}
    indices = inspect(data).dataset.indices
    assert sorted([*indices["train"], *indices["validation"]]) == list(range(12, 100))
    assert len(indices["test"]) == 20
    assert inspect(data, group_column="none").dataset.info.overlap_count == 0


def test_videos_are_left_out_only_if_a_predefined_split_divides_them():
    x, y, groups = create_dataset("frames", 16)

    def inspect_splits(is_test):
        return inspect({"train": (x[~is_test], y[~is_test]), "test": (x[is_test], y[is_test])})

    assert inspect_splits(groups < 4).dataset.info.overlap_count == 0
    with pytest.raises(InputError, match="resplit"):
        inspect_splits(np.arange(len(y)) % 4 == 0)


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_only_the_windows_that_share_values_with_the_test_split_are_left_out(dtype):
    recordings = np.random.default_rng(0).normal(0, 100, (8, 400)).astype(dtype)
    windows = np.lib.stride_tricks.sliding_window_view(recordings, 64, axis=1)[:, ::16]

    def flatten(part):
        return part.reshape(-1, 64), np.arange(8).repeat(part.shape[1]) % 2

    data = {"train": flatten(windows[:, :16]), "test": flatten(windows[:, 16:])}
    assert inspect(data).dataset.info.overlap_count == 8 * 3


def test_one_recording_per_class_is_refused_unless_grouping_is_disabled():
    recordings = np.random.default_rng(0).normal(size=(2, 2000))
    x = np.lib.stride_tricks.sliding_window_view(recordings, 64, axis=1)[:, ::20].reshape(-1, 64)
    y = np.arange(len(x)) * 2 // len(x)
    with pytest.raises(InputError, match=r"has 1 training groups.*group_column='none'"):
        inspect((x, y))
    assert inspect((x, y), group_column="none").summary.counts["test"] == 30


def test_overlapping_audio_clips_stay_in_one_split(tmp_path):
    rng = np.random.default_rng(0)
    groups = rng.permutation(48)
    for recording, names in enumerate(groups.reshape(12, 4)):
        waveform = rng.normal(0, 0.1, 20_000)
        (directory := tmp_path / "ab"[recording % 2]).mkdir(exist_ok=True)
        for index, name in enumerate(names):
            soundfile.write(directory / f"{name}.wav", waveform[index * 2345 :][:8000], 8000)
    dataset = inspect(tmp_path).dataset
    numbers = [int(name[2:-4]) for name in dataset.samples.names]
    assert count_divided_groups(dataset, np.argsort(groups)[numbers] // 4) == 0
    assert len(set(dataset.group_ids)) == 12


def test_noise_free_sweeps_are_not_clips_of_one_recording(tmp_path):
    rng, times = np.random.default_rng(0), np.arange(8000) / 8000
    for index in range(24):
        (directory := tmp_path / "ab"[index % 2]).mkdir(exist_ok=True)
        phases = (4000 + 2000 * (index % 2) - 3000 * times) * times + rng.uniform(0, 6)
        soundfile.write(directory / f"{index}.wav", np.sin(phases) / 2, 8000)
    assert len(set(inspect(tmp_path).dataset.group_ids)) == 24


@pytest.mark.slow
def test_traffic_sign_tracks_are_found_and_published_splits_are_intact(real_data):
    path = real_data / "images" / "traffic_sign_frames.npz"
    tracks, dataset = (
        np.load(path.with_name(f"{path.stem}_train_tracks.npy")),
        inspect(path).dataset,
    )
    train, validation = (tracks[dataset.indices[split]] for split in ("train", "validation"))
    assert np.isin(validation, train).mean() < 0.2
    assert dataset.info.overlap_count <= 1  # Of 6,420 frames, one resembles a test frame.
    for name in ("GunPoint.npz", "ECG200.npz", "spoken_digits"):
        assert inspect(real_data / "signals" / name).dataset.info.overlap_count == 0


def test_inspect_groups_copies_and_omits_those_of_test_images(cli, tmp_path):
    x, y, groups = create_dataset("re-encoded")
    is_test = np.arange(len(y)) < 5
    for index, pixels in enumerate(x):
        directory = tmp_path / ("test" if is_test[index] else "train") / "ab"[y[index]]
        directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(directory / f"{index}.png")
    group_splits = {
        (groups[int(row["sample"].rpartition("/")[2][:-4])], row["split"])
        for row in csv.DictReader(io.StringIO(cli("inspect", tmp_path, "--csv").stdout))
    }
    assert len(group_splits) == 30
    output = " ".join(cli("inspect", tmp_path).stdout.split())
    assert "form 30 groups; --group-column none disables this" in output
    assert f"{(np.isin(groups, groups[is_test]) & ~is_test).sum()} of the 115 train" in output


def test_any_number_of_all_but_identical_images_form_one_group():
    def create_group(rng):
        return grouping.create_scene(rng) + rng.normal(0, 0.1, (50, 32, 32, 3)).astype(np.float32)

    x, y, groups = grouping.create_dataset(create_group, 20, seed=0)
    is_test = np.arange(len(y)) < 2
    dataset = inspect({"train": (x[~is_test], y[~is_test]), "test": (x[:2], y[:2])}).dataset
    assert dataset.info.overlap_count == np.isin(groups[2:], groups[:2]).sum()
    assert len(set(dataset.group_ids)) == 20
