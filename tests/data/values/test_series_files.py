"""Series of unequal length, `.ts` files, and aligned files of values and labels."""

import numpy as np
import pytest

from evocnn import InputError
from evocnn.data.info import TEST, TRAIN

RNG = np.random.default_rng(0)
ROWS = np.arange(30)
Y = ROWS % 3
SERIES = [RNG.normal(size=6 + row * 7 % 15).round(3) for row in ROWS]
PADDED = np.array([np.pad(s, (0, 20 - len(s)), "edge") for s in SERIES], "f4")[:, None, :, None]
HEADER = ["# A comment", "@problemName P", "@classLabel true a b c", "@data"]


def format_values(values, separator=","):
    return separator.join(map(str, values))


@pytest.fixture
def write_ts(write_rows):
    def write_ts(name, lines, header=HEADER):
        return write_rows([[line] for line in (*header, *lines)], name)

    return write_ts


@pytest.mark.parametrize("form", ["NaN", "empty", "ragged", "cell", "ts", "lists", "array"])
def test_shorter_series_are_padded_in_training_and_prediction(
    write_rows, write_ts, read_dataset, read_inputs, form
):
    pairs = list(zip(Y, SERIES, strict=True))
    if form in ("NaN", "empty", "ragged"):
        filler = {"NaN": ["NaN"], "empty": [""], "ragged": []}[form]
        data = inputs = write_rows([y, *s, *filler * (22 - len(s))] for y, s in pairs)
    elif form == "cell":
        data = inputs = write_rows(
            [("label", "v"), *((y, format_values(s, " ")) for y, s in pairs)]
        )
    elif form == "ts":
        data = inputs = write_ts("p.ts", (f"{format_values(s)}:{'abc'[y]}" for y, s in pairs))
    else:
        nan_padded = np.array([np.r_[s, [np.nan] * (20 - len(s))] for s in SERIES])
        data = (inputs := [s.tolist() for s in SERIES] if form == "lists" else nan_padded), Y
    dataset = read_dataset(data)
    np.testing.assert_array_equal(dataset.samples.take(ROWS), PADDED)
    np.testing.assert_array_equal(dataset.y, Y)
    np.testing.assert_array_equal(read_inputs(inputs, dataset.info)[1], PADDED)
    np.testing.assert_array_equal(read_inputs([SERIES[1]], dataset.info)[1], PADDED[1:2])
    with pytest.raises(InputError, match="longer than the 20 steps"):
        read_inputs([SERIES[0], np.ones(21)], dataset.info)


def test_test_table_without_its_label_column_is_not_padded(write_rows, read_dataset):
    pixels = RNG.integers(3, size=(30, 9))
    write_rows(pixels[:, 1:], "test.csv")
    with pytest.raises(InputError, match=r"test\.csv has 8 cells, but other lines have 9"):
        read_dataset(write_rows(pixels, "train.csv"), label_column=1)


def test_model_of_equal_lengths_refuses_shorter_series(write_ts, read_dataset, read_inputs):
    info = read_dataset((PADDED[:, 0, :, 0], Y)).info
    for inputs in (SERIES, write_ts("p.ts", [f"{format_values(SERIES[0])}:a"])):
        with pytest.raises(InputError, match=r"NaN|shape"):
            read_inputs(inputs, info)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_multivariate_lists_are_padded_across_splits(read_dataset, read_inputs, is_transposed):
    series = [np.stack([s, -s], axis=int(not is_transposed)) for s in SERIES]
    dataset = read_dataset({"train": (series, Y), "test": (series[:2], Y[:2])})
    expected = np.concatenate([PADDED, -PADDED], axis=3)
    np.testing.assert_array_equal(dataset.samples.take(np.arange(32)), expected[[*ROWS, 0, 1]])
    np.testing.assert_array_equal(read_inputs(series[:2], dataset.info)[1], expected[:2])


def test_ts_files_are_read_with_channels_gaps_and_splits(tmp_path, write_ts, read_dataset):
    lines = [f"{row},?,{row + 1},NaN:5,6,7,{row}:{'abc'[row % 3]}" for row in ROWS]
    path = write_ts("P_TRAIN.ts", ["", *lines, "1,2:3,4:?"], [line.upper() for line in HEADER])
    write_ts("P_TEST.ts", ["0,1,2,3,4:5,6,7,8,9:b"])
    write_ts("Other_TEST.ts", lines)
    for source in (path, tmp_path):
        samples = read_dataset(source).samples
        assert list(samples.splits) == [TRAIN] * 30 + [TEST]
        assert (samples.names[2], samples.skipped[0].file) == ("P_TRAIN.ts:8", "P_TRAIN.ts:36")
        assert samples.take(ROWS[2:3])[0, 0].T.tolist() == [[2, 2.5, 3, 3, 3], [5, 6, 7, 2, 2]]
    assert samples.skipped[1].file == "Other_TEST.ts"


@pytest.mark.parametrize(
    ("header", "line", "message"),
    [
        (["@timeStamps true", *HEADER], "(0,1.5),(1,2):a", "timestamped"),
        (["@targetLabel true", "@data"], "1,2:0.5", "regression is not supported"),
        (["@classLabel false", "@data"], "1,2", "declares no labels"),
        (HEADER, "1,2:3,4", "Line 5 .* ends with '3,4'"),
        (HEADER, "1;2:a", "Line 5 .* Separate the values with commas"),
        (HEADER, "1,2:a\n1,2:3,4:b", "Line 6 .* has 2 channels, but line 5 has 1"),
        ([], "export const x = 1;", "no series after an `@data` line"),
    ],
)
def test_invalid_ts_file_is_reported(write_ts, read_dataset, header, line, message):
    with pytest.raises(InputError, match=message):
        read_dataset(write_ts("p.ts", [line], header))


def test_real_ts_files_have_their_published_sizes(real_data, read_dataset):
    info = read_dataset(real_data / "signals" / "JapaneseVowels_TRAIN.ts").info
    assert (info.layout.input_shape, info.counts["test"], len(info.classes)) == ((29, 12), 370, 9)


@pytest.mark.parametrize(
    ("names", "has_header"),
    [
        (("{0}/X_{0}.txt", "{0}/y_{0}.txt", "{0}/subject_{0}.txt"), False),
        (("{}/data.csv", "{}/labels.csv", "{}/patients.csv"), True),
        (("{}_features.tsv", "{}_target.tsv", "{}_groups.tsv"), False),
    ],
)
def test_aligned_files_are_joined(tmp_path, write_rows, read_dataset, names, has_header):
    x = RNG.normal(size=(45, 8)).round(3)
    contents = (x, np.arange(45)[:, None] % 3 + 1, np.arange(45)[:, None] // 3)
    headers = ([f"t{step}" for step in range(8)], ["activity"], ["who"])
    for split, rows in (("train", slice(36)), ("test", slice(36, 45))):
        for name, header, cells in zip(names, headers, contents, strict=True):
            write_rows(
                [*[header] * has_header, *cells[rows]], name.format(split), " \t"[has_header]
            )
    write_rows([(1, "WALKING"), (2, "SITTING")], "activity_labels.txt", " ")
    write_rows(enumerate(headers[0]), "features.txt", " ")
    for source in (tmp_path, tmp_path / names[0].format("train")):
        samples = read_dataset(source).samples
        np.testing.assert_array_equal(samples.parts[0], x.astype("f4"))
        np.testing.assert_array_equal(samples.labels, contents[1].ravel())
        np.testing.assert_array_equal(samples.groups, contents[2].ravel().astype(str))
        assert list(samples.splits) == [TRAIN] * 36 + [TEST] * 9
    write_rows(contents[1][:35], names[1].format("train"))
    with pytest.raises(InputError, match=r"has 35 rows, but .* has 36"):
        read_dataset(tmp_path)


def test_aligned_files_with_ids_are_joined_by_id(tmp_path, write_rows, read_dataset):
    write_rows([["id", *"abcdef"], *([row, *SERIES[row][:6]] for row in ROWS)], "X.csv")
    write_rows([("id", "kind"), *((row, "uvw"[Y[row]]) for row in ROWS[::-1])], "y.csv")
    np.testing.assert_array_equal(read_dataset(tmp_path).y, Y)


def test_array_files_in_split_directories_are_read(tmp_path, read_dataset):
    for split, rows in (("train", ROWS[:24]), ("test", ROWS[24:])):
        (tmp_path / split).mkdir()
        np.save(tmp_path / split / "X.npy", PADDED[rows, 0])
        np.save(tmp_path / split / "y.npy", Y[rows])
    assert list(read_dataset(tmp_path).samples.splits) == [TRAIN] * 24 + [TEST] * 6
