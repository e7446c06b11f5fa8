from dataclasses import replace

import numpy as np
import pytest

from evocnn import InputError, inspect
from evocnn.data.options import DataOptions
from evocnn.data.splitting.split_dataset import split_dataset

X = np.arange(200 * 6 * 5).reshape(200, 6, 5)
Y = np.repeat([0, 1, 2], [140, 40, 20])


def get_splits(data, **options):
    return {name: split for name, _, split, _ in inspect(data, **options).samples()}


def test_splits_are_stratified_and_depend_on_the_seed_but_not_the_order():
    inspection = inspect((X, Y))
    expected = {"train": [91, 26, 13], "validation": [28, 8, 4], "test": [21, 6, 3]}
    assert inspection.summary.class_counts == expected
    assert list(np.bincount(Y[inspection.dataset.indices["validation"][:10]])) == [7, 2, 1]
    assert get_splits((X, Y)) != get_splits((X, Y), split_seed=1)
    reversed_indices = inspect((X[::-1], Y[::-1])).dataset.indices
    assert set(199 - reversed_indices["test"]) == set(inspection.dataset.indices["test"])


def test_split_fractions_are_configurable():
    for fractions in ("50/20/30", "0.5, 0.2, 0.3", (50, 20, 30)):
        assert list(inspect((X, Y), split=fractions).summary.counts.values()) == [100, 40, 60]


@pytest.mark.parametrize("seed", range(20))
def test_groups_and_duplicates_stay_in_one_split(seed):
    rng = np.random.default_rng(seed)
    values, y = rng.integers(4000, size=400), rng.choice(3, 400, p=(0.8, 0.15, 0.05))
    groups = rng.integers(rng.integers(60, 300), size=400)
    dataset = inspect((values[:, None], y), groups=groups, split_seed=seed).dataset
    assert sorted(np.concatenate(list(dataset.indices.values()))) == list(range(400))
    for keys in (values, groups):
        assert sum(len(set(keys[indices])) for indices in dataset.indices.values()) == len(
            set(keys)
        )
    assert 0.08 < len(dataset.indices["test"]) / 400 < 0.25
    assert all(set(y[indices]) == {0, 1, 2} for indices in dataset.indices.values())


def test_folds_partition_the_samples():
    test_indices = [
        inspect((X, Y), folds=5, fold=fold).dataset.indices["test"] for fold in range(1, 6)
    ]
    assert sorted(np.concatenate(test_indices)) == list(range(200))
    assert all(list(np.bincount(Y[indices])) == [28, 8, 4] for indices in test_indices)


def test_training_samples_that_overlap_a_predefined_split_are_left_out():
    data = {"train": (X, Y), "test": (X[:7], Y[:7])}
    groups = {"train": np.arange(200) // 2, "test": [0, 0, 1, 500, 500, 500, 9]}
    inspection = inspect(data, groups=groups)
    listed = {name for name, *_ in inspection.samples()}
    left_out = {index for index in range(200) if f"train:{index}" not in listed}
    assert left_out == {*range(7), 18, 19}
    assert inspection.dataset.info.overlap_count == 9
    assert list(inspection.dataset.indices["test"]) == list(range(200, 207))
    assert "9 of the 200 train samples overlap the test split" in " ".join(inspection.summary.notes)
    assert inspect(data, folds=4, fold=1).summary.counts["test"] == 7
    assert inspect(data, resplit=True).summary.notes == ()


def test_validation_samples_that_overlap_the_test_split_are_left_out():
    def inspect_splits(validation):
        test = X[1::10], Y[1::10]
        data = {"train": (X[::2], Y[::2]), "validation": (X[validation], Y[validation])}
        return inspect(data | {"test": test}).dataset.info

    info = inspect_splits([1, *range(3, 200, 10)])
    assert (list(info.counts.values()), info.overlap_count) == ([100, 20, 20], 1)
    info = inspect_splits(list(range(1, 200, 10)))
    assert (list(info.counts.values()), info.overlap_count) == ([80, 20, 20], 20)


@pytest.mark.parametrize(
    ("rows", "message"), [(slice(101), "too few"), (slice(180, None), "no sample of class '2'")]
)
def test_an_overlap_that_would_empty_the_training_split_is_refused(rows, message):
    with pytest.raises(InputError, match=f"{message} for training.*resplit=True [a-z ]*.$"):
        inspect({"train": (X, Y), "test": (X[rows], Y[rows])})


def test_a_test_split_drawn_beside_a_predefined_validation_split_is_reported():
    notes = inspect({"train": (X[::2], Y[::2]), "val": (X[1::2], Y[1::2])}).summary.notes
    assert "validation split of 100 samples" in notes[0]
    assert "14 test samples are drawn from the training split" in notes[0]


def get_split_folds(fold_count, seed=0, **options):
    folds = np.arange(200) % fold_count + 1
    samples = replace(inspect((X, Y)).dataset.samples, folds=folds)
    dataset = split_dataset(samples, DataOptions(**options), seed)
    assert len(set(dataset.group_ids)) == 200
    return [set(folds[indices]) for indices in dataset.indices.values()]


def test_predefined_folds_are_held_out_whole():
    assert get_split_folds(5, folds=5, fold=2) == [{1, 4, 5}, {3}, {2}]
    assert get_split_folds(5, folds=5, fold=5) == [{2, 3, 4}, {1}, {5}]
    assert get_split_folds(2, folds=2, fold=1) == [{2}, {2}, {1}]
    assert get_split_folds(2, folds=4, fold=1, resplit=True) == [{1, 2}] * 3
    drawn = [get_split_folds(10, seed, split=(0.7, 0.1, 0.2)) for seed in range(3)]
    assert all(list(map(len, folds)) == [7, 1, 2] for folds in drawn)
    assert drawn[0] != drawn[1]
    with pytest.raises(InputError, match="defines 5 folds, not 4"):
        get_split_folds(5, folds=4, fold=1)
    assert get_split_folds(2) in ([{1}, {1}, {2}], [{2}, {2}, {1}])


def test_a_corrupt_split_cache_is_ignored(pets, tmp_path, monkeypatch):
    monkeypatch.setenv("EVOCNN_CACHE", str(tmp_path / "cache"))
    expected = get_splits(pets)
    (entry,) = (tmp_path / "cache" / "splits").iterdir()
    content = bytearray(entry.read_bytes())
    content[-1] = (content[-1] + 1) % 3
    entry.write_bytes(content)
    assert get_splits(pets) == expected


def test_cached_splits_do_not_divide_a_new_group(tmp_path):
    samples = inspect((X, Y)).dataset.samples
    before = split_dataset(replace(samples, groups=np.full(200, "")), source=tmp_path)
    groups = np.arange(200) // 2
    after = split_dataset(replace(samples, groups=groups.astype(str)), source=tmp_path)
    assert sum(len(set(groups[indices])) for indices in after.indices.values()) == 100
    assert abs(after.info.counts["test"] - before.info.counts["test"]) <= 3


def test_adding_files_moves_no_existing_sample(pets, write_image):
    before = get_splits(pets)
    for index in range(60):
        write_image(pets / ("cat", "dog", "eel")[index % 3] / f"new{index}.png")
    assert before.items() <= get_splits(pets).items()
    assert inspect(pets).summary.class_counts["test"] == [6, 6, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": np.arange(200) % 2}, "2 training groups"),
        ({"groups": [1, 2]}, "one group per sample"),
        ({"split": "80/20"}, "like 70/15/15"),
        ({"folds": 5}, "with (--)?fold"),
        ({"folds": 5, "fold": 6}, "with (--)?fold"),
        ({"group_pattern": "("}, "regular expression"),
        ({"group_pattern": "a"}, "group_pattern= requires file names"),
        ({"size": "big"}, "like 64"),
    ],
)
def test_invalid_options_raise_input_error(options, message):
    with pytest.raises(InputError, match=message):
        inspect((X, Y), **options)
