"""Which columns of a numeric table become input, in training and in prediction."""

import json

import numpy as np
import pytest
from msgspec.structs import replace
from sklearn.datasets import load_digits, load_wine

from evocnn import InputError
from evocnn.data.description import compute_fingerprint
from evocnn.data.info import TEST, VALIDATION, Layout
from evocnn.data.options import DataOptions
from evocnn.data.sources.arrays import ArraySplit, read_arrays
from evocnn.data.sources.reader import read_samples

RNG = np.random.default_rng(0)
COUNT = 90
ROWS, Y = np.arange(COUNT), np.repeat([0, 1, 2], 30)
LABELS = np.array(["a", "b", "c"])[Y]
SERIES = RNG.normal(size=(COUNT, 16)).round(3)
PIXELS = np.pad(RNG.integers(256, size=(COUNT, 6, 6)), ((0, 0), (1, 1), (1, 1))).reshape(COUNT, 64)
SHUFFLE = RNG.permutation(COUNT)
METADATA = {
    "label code": [Y],
    "scaled label code": [Y * 0.37 - 1],
    "one-hot label": list(np.eye(3, dtype=int)[Y].T),
    "row number": [ROWS + 7],
    "Unix time": [1_700_000_000 + 61 * ROWS],
    "Unix milliseconds": [1_700_000_000_000 + np.cumsum(RNG.integers(1, 99, COUNT))],
    "seconds": [ROWS * 0.25],
    "subject": [1000 + ROWS // 3],
    "sparse ID": [5000 + np.cumsum(RNG.integers(1, 50, COUNT))],
    "fold": [ROWS % 5 + 1],
    "several": [1_700_000_000 + 61 * ROWS, 1000 + ROWS // 3, 2 - Y],
}


def create_rows(columns, order=ROWS):
    """`columns` maps each name to the cells of all rows. The first row is the header."""
    return [list(columns), *([cells[row] for cells in columns.values()] for row in order)]


def name_columns(values, stem="t"):
    return {f"{stem}{index}": cells for index, cells in enumerate(values.T)}


@pytest.mark.parametrize("has_header", [True, False])
@pytest.mark.parametrize("values", [SERIES, PIXELS], ids=["series", "pixels"])
@pytest.mark.parametrize("kind", METADATA)
def test_metadata_is_not_input(write_rows, kind, values, has_header):
    extra = dict(zip(("foo", "bar", "baz"), METADATA[kind], strict=False))
    for order, columns in (
        (ROWS, {"label": LABELS} | extra | name_columns(values)),
        (SHUFFLE, name_columns(values) | extra | {"label": LABELS}),
    ):
        samples = read_samples(write_rows(create_rows(columns, order)[not has_header :]))
        np.testing.assert_array_equal(samples.parts[0], values[order].astype("f4"))
        np.testing.assert_array_equal(samples.labels, LABELS[order])
        assert "not input" in " ".join(samples.notes)


@pytest.mark.parametrize("kind", ["label code", "row number", "Unix time", "subject", "seconds"])
@pytest.mark.parametrize("names", ["numbered", "words"])
def test_metadata_that_is_named_like_the_values_is_not_input(write_rows, kind, names):
    values = np.column_stack([SERIES[:, :5], METADATA[kind][0], SERIES[:, 5:]])
    columns = name_columns(values)
    if names == "words":
        columns = dict(zip((f"q{letter}" for letter in "abcdefghijklmnopq"), values.T, strict=True))
    samples = read_samples(write_rows(create_rows({"label": LABELS} | columns)))
    np.testing.assert_array_equal(samples.parts[0], SERIES.astype("f4"))


def create_real_values(kind):
    values = SERIES.copy()
    if kind == "separating first step":
        values[:, 0] = values[:, 0] * 0.01 + 10 * Y
    elif kind == "separating pixel":
        values = PIXELS.copy()
        values[:, 27], values[:, 0] = 100 * Y, 80 * Y + RNG.integers(9, size=COUNT)
    elif kind == "constant ends":
        values[:, [0, -1]] = 0
    elif kind == "trend":
        values += 10 * ROWS[:, None]
    elif kind == "noise-free":
        values = values[Y] + np.eye(16)[-1] * values
    elif kind == "16-bit spike":
        values = (values * 50 + 3000 * np.eye(16)[8]).round()
    elif kind == "binary pixels":
        values = RNG.integers(2, size=(COUNT, 40))
    elif kind == "mixed features":
        values = values * 10.0 ** (np.arange(16) % 5)
        values[:, [0, -1]] = RNG.integers(18, 40, (COUNT, 2))
    return values.round(4)


@pytest.mark.parametrize("has_header", [True, False])
@pytest.mark.parametrize(
    "kind",
    [
        *("separating first step", "separating pixel", "constant ends", "trend", "noise-free"),
        *("16-bit spike", "binary pixels", "mixed features"),
    ],
)
def test_real_values_are_kept(write_rows, kind, has_header):
    values = create_real_values(kind)
    rows = create_rows({"label": LABELS} | name_columns(values))
    samples = read_samples(write_rows(rows[not has_header :]))
    np.testing.assert_array_equal(samples.parts[0], values.astype("f4"))


@pytest.mark.parametrize("load", [load_wine, load_digits])
def test_published_features_without_a_header_are_kept(write_rows, load):
    x, y = (array[:178] for array in load(return_X_y=True))
    rows = np.column_stack([x, y])[order := np.argsort(y, kind="stable")]
    samples = read_samples(write_rows(rows))
    np.testing.assert_array_equal(samples.parts[0], x[order].astype("f4"))
    np.testing.assert_array_equal(samples.labels, y[order])


def test_predictor_beside_a_series_requires_a_choice(write_rows, read_dataset):
    columns = {"label": LABELS, "score": Y + SERIES[:, 0] / 9} | name_columns(SERIES)
    path = write_rows(create_rows(columns))
    with pytest.raises(InputError, match=r"'score' .* predicts the label.* value_columns="):
        read_dataset(path)
    assert read_dataset(path, value_columns="T0:t15").info.columns == tuple(name_columns(SERIES))
    assert read_dataset(path, value_columns="score,3:6").info.columns == (*list(columns)[1:6],)
    with pytest.raises(InputError, match="has no column 't16'"):
        read_dataset(path, value_columns="t0:t16")


def test_integer_feature_that_determines_the_label_requires_a_choice(write_rows):
    features = dict(zip(("mean", "num", "peak_idx", "rise_time"), SERIES.T, strict=False))
    columns = features | {"pulse": 60 + 30 * Y + ROWS % 5, "label": LABELS}
    with pytest.raises(InputError, match=r"'pulse' .* the values in 'mean' to 'rise_time'"):
        read_samples(write_rows(create_rows(columns, SHUFFLE)))


@pytest.mark.parametrize("has_header", [True, False])
@pytest.mark.parametrize("values", [SERIES, PIXELS], ids=["series", "pixels"])
def test_one_hot_columns_are_the_label(write_rows, values, has_header):
    one_hot = dict(zip("abc", np.eye(3, dtype=int)[Y].T, strict=True))
    rows = create_rows(name_columns(values) | one_hot)
    samples = read_samples(write_rows(rows[not has_header :]))
    np.testing.assert_array_equal(samples.labels, LABELS if has_header else Y)
    np.testing.assert_array_equal(samples.parts[0], values.astype("f4"))


def test_multi_hot_columns_are_named_as_multi_label(write_rows):
    columns = name_columns(SERIES) | dict(zip("abc", RNG.integers(2, size=(3, COUNT)), strict=True))
    with pytest.raises(InputError, match="'a', 'b', 'c', and multi-label"):
        read_samples(write_rows(create_rows(columns)))


def test_unnamed_label_is_found_behind_metadata_or_refused(write_rows):
    columns = {"time": METADATA["Unix time"][0], "y": Y} | name_columns(SERIES) | {"code": 2 - Y}
    samples = read_samples(write_rows(create_rows(columns, SHUFFLE)[1:]))
    np.testing.assert_array_equal(samples.labels, Y[SHUFFLE])
    np.testing.assert_array_equal(samples.parts[0], SERIES[SHUFFLE].astype("f4"))
    with pytest.raises(InputError, match=r"label column .* among 2, 19.* label_column="):
        read_samples(write_rows(create_rows(columns | {"code": ROWS % 5}, SHUFFLE)[1:]))


def test_split_flags_folds_groups_and_unlabeled_rows(write_rows):
    ids = [f"Rec {row // 3}" if row % 3 else f"REC  {row // 3}" for row in ROWS]
    labels = np.where(ROWS < 3, "", LABELS)
    columns = {"label": labels, "is_valid": (ROWS // 3 % 5 == 1) * 1, "kfold": ROWS // 3 % 3}
    samples = read_samples(write_rows(create_rows(columns | {"zz": ids} | name_columns(SERIES))))
    np.testing.assert_array_equal(samples.parts[0], SERIES[3:].astype("f4"))
    np.testing.assert_array_equal(samples.splits == VALIDATION, columns["is_valid"][3:])
    np.testing.assert_array_equal(samples.folds, columns["kfold"][3:] + 1)
    assert (len(set(samples.groups)), list(samples.group_spellings)) == (29, ids[3:])
    ((name, reason),) = ((item.file, item.reason) for item in samples.skipped)
    assert (name, reason[:20]) == ("table.csv:2", "3 rows have no label")


@pytest.mark.parametrize("separator", [" ", ", ", ";"])
def test_one_cell_holds_the_pixels(write_rows, read_dataset, read_inputs, separator):
    cells = ['"' + separator.join(map(str, row)) + '"' for row in PIXELS]
    usage = np.where(ROWS % 10, "Training", "PrivateTest")
    path = write_rows(create_rows({"emotion": Y, "pixels": cells, "Usage": usage}))
    dataset = read_dataset(path)
    np.testing.assert_array_equal(dataset.samples.take(ROWS), PIXELS.reshape(-1, 8, 8, 1))
    np.testing.assert_array_equal(dataset.samples.splits == TEST, ROWS % 10 == 0)
    np.testing.assert_array_equal(read_inputs(path, dataset.info)[1], dataset.samples.take(ROWS))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"signal": SERIES}, SERIES[:, None, :, None]),
        ({"u": SERIES, "v": -SERIES}, np.stack([SERIES, -SERIES], axis=2)[:, None]),
        ({"m": PIXELS.reshape(-1, 8, 8)}, PIXELS.reshape(-1, 8, 8, 1)),
        ({"m": PIXELS[:, :48].reshape(-1, 2, 8, 3)}, PIXELS[:, :48].reshape(-1, 2, 8, 3)),
        ({"m": SERIES.reshape(-1, 8, 2)}, SERIES.reshape(-1, 1, 8, 2)),
    ],
)
def test_json_lists_hold_the_values(tmp_path, read_dataset, read_inputs, fields, expected):
    records = (
        {"id": int(row), "label": np.eye(3, dtype=int)[Y[row]].tolist(), "time": list(range(16))}
        | {name: values[row].tolist() for name, values in fields.items()}
        for row in ROWS
    )
    (path := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, records)))
    dataset = read_dataset(path)
    np.testing.assert_array_equal(dataset.samples.take(ROWS), expected.astype("f4"))
    np.testing.assert_array_equal(dataset.y, Y)
    np.testing.assert_array_equal(read_inputs(path, dataset.info)[1], expected.astype("f4"))


def create_long_columns(labels=LABELS):
    rows, steps = np.divmod(np.arange(COUNT * 8), 8)
    columns = {"subject": rows // 3, "trial": rows % 3, "time": steps / 4, "label": labels[rows]}
    return columns | {"age": 20 + rows, "x": SERIES[:, :8].ravel(), "y": SERIES[:, 8:].ravel()}


def test_long_table_gives_one_series_per_id(write_rows, read_dataset, read_inputs):
    by_time = np.arange(COUNT * 8).reshape(COUNT, 8).T[::-1].ravel()
    dataset = read_dataset(path := write_rows(create_rows(create_long_columns(), by_time)))
    expected = SERIES.reshape(COUNT, 1, 2, 8).swapaxes(2, 3).astype("f4")
    np.testing.assert_array_equal(dataset.samples.take(ROWS), expected)
    np.testing.assert_array_equal(dataset.y, Y)
    assert len(set(dataset.samples.groups)) == COUNT // 3
    np.testing.assert_array_equal(read_inputs(path, dataset.info)[1], expected)


def test_long_table_with_changing_labels_is_named(write_rows):
    columns = create_long_columns() | {"label": np.tile(list("aaaabbbb"), COUNT)}
    with pytest.raises(InputError, match=r"Line 6 .* changes the label .* long-format"):
        read_samples(write_rows(create_rows(columns, range(COUNT * 8))))
    columns = {name.replace("label", "gait"): c for name, c in columns.items() if name != "age"}
    with pytest.raises(InputError, match="is a long-format table"):
        read_samples(write_rows(create_rows(columns, range(COUNT * 8))))


def test_long_table_without_a_header_is_named(write_rows):
    rows = ([row // 30, row % 30, *SERIES[row, :4], LABELS[row]] for row in ROWS)
    with pytest.raises(
        InputError, match="long-format table, with one row per time step in column 2"
    ):
        read_samples(write_rows(rows))


def test_prediction_matches_columns_by_name(write_rows, read_dataset, read_inputs):
    columns = {"label": LABELS, "code": Y} | name_columns(SERIES) | {"t16": Y}
    info = read_dataset(path := write_rows(create_rows(columns))).info
    expected = SERIES[:, None, :, None].astype("f4")
    np.testing.assert_array_equal(read_inputs(path, info)[1], expected)

    def read_columns(columns, info=info, start=0):
        return read_inputs(write_rows(create_rows(columns)[start:], "new.csv"), info)[1]

    values = name_columns(SERIES)
    shuffled = {"weight": ROWS % 7} | dict(reversed(name_columns(SERIES, "T").items()))
    np.testing.assert_array_equal(read_columns(shuffled), expected)
    np.testing.assert_array_equal(read_columns(values, start=1), expected)
    np.testing.assert_array_equal(read_columns(columns, start=1), expected)
    renamed = name_columns(SERIES, "v")
    np.testing.assert_array_equal(read_columns(renamed, replace(info, columns=())), expected)
    with pytest.raises(InputError, match="lacks the columns 't3', 't15'"):
        read_columns({name: v for name, v in values.items() if name not in ("t3", "t15")})
    with pytest.raises(InputError, match="has the additional columns 't16'"):
        read_columns(values | {"t16": SERIES[:, 0]})


def test_older_run_keeps_its_columns(write_rows, read_dataset, read_inputs):
    """Formats 2 and 3 took every numeric column that was not named as metadata."""
    extra = {"timestamp": ROWS / 8, "fold": ROWS % 5, "score": Y + SERIES[:, 0].round(1)}
    path = write_rows(create_rows({"no": ROWS, "label": Y} | extra | name_columns(SERIES)))
    samples = read_samples(path, layout=Layout((19,)))
    x = np.column_stack([*extra.values(), SERIES]).astype("f4")
    np.testing.assert_array_equal(samples.parts[0], x)
    np.savez(arrays := path.with_suffix(".npz"), x=x, y=Y)
    info = read_dataset(arrays).info
    assert compute_fingerprint(samples) == info.fingerprint
    np.testing.assert_array_equal(read_inputs(path, info)[1][:, 0, :, 0], x)


def test_older_run_keeps_a_class_named_unlabeled(write_rows):
    labels = np.array(["a", "b", "unlabeled"])[Y]
    path = write_rows(create_rows({"label": labels} | name_columns(SERIES)))
    stored = read_arrays({0: ArraySplit(SERIES, labels)}, DataOptions(), None, keep_unlabeled=True)
    fingerprint = compute_fingerprint(stored)
    assert len(read_samples(path).labels) == 60
    assert len(read_samples(path, layout=Layout((16,)), fingerprint=fingerprint).labels) == COUNT
