"""Manifests and numeric tables, in their common CSV dialects."""

import numpy as np
import pytest

from evocnn import InputError, inspect

DIALECTS = {
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", ", "),
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n,,\n", 3) + "\n\n",
    "title": lambda text: f"My data,,\nExported on,2024\n\n{text}",
    "trailing": lambda text: text.replace("\n", ",\n"),
    "quoted": lambda text: '"' + text.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "uppercase header": lambda text: text.replace(first := text.partition("\n")[0], first.upper()),
    "no header": lambda text: text.partition("\n")[2],
}
MANIFEST_VARIANTS = DIALECTS | {
    "backslashes": lambda text: text.replace("/", "\\"),
    "another machine": lambda text: text.replace("\npets/", "\nC:\\Users\\Me\\pets\\"),
    "file stems": lambda text: text.replace("pets/cat/", "").replace(".png", ""),
    "letter case": lambda text: text.replace(".png", ".PNG").replace(",cat", ",Cat", 3),
    "notes": lambda text: text.replace("\n", ",left; upper\n").replace("left; upper", "note", 1),
    "unknown names": lambda text: text.replace("file,label,split", "Datei,Tier,Teil"),
}
NUMERIC_VARIANTS = DIALECTS | {
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "space-aligned": lambda text: text.replace(",", "   ").replace("\n", "\n  "),
    "wavelengths": lambda text: text.replace(
        text.partition("\n")[0], ",".join(["Variety", *(str(400 + 2.5 * n) for n in range(12))])
    ),
    "uneven wavelengths": lambda text: text.replace(
        text.partition("\n")[0], ",".join(["Variety", *(f"{1.5**n:.3e}" for n in range(12))])
    ),
    "ids": lambda text: "record_id,class_id," + text.replace("\n", "\n7,1,")[:-4],
    "row numbers": lambda text: "".join(f"{n},{r}\n" for n, r in enumerate(text.split()[1:])),
}
VALUES = np.random.default_rng(0).normal(size=(30, 12)).round(3).astype("f4")


@pytest.fixture
def manifest(pets):
    files = sorted(file.relative_to(pets.parent) for file in pets.glob("*/*"))
    rows = (
        f"{f.as_posix()},{f.parent.name},{('train', 'test')[n % 5 == 0]}\n"
        for n, f in enumerate(files)
    )
    return "file,label,split\n" + "".join(rows)


@pytest.fixture
def numeric_table():
    header = ",".join(["label", *(f"t{step}" for step in range(12))])
    rows = (",".join([str(n % 3 - 1), *map(str, row)]) for n, row in enumerate(VALUES))
    return "\n".join([header, *rows, ""])


@pytest.fixture
def inspect_table(tmp_path):
    def inspect_table(text, encoding="utf-8", **options):
        (tmp_path / "table.csv").write_bytes(text.encode(encoding))
        return inspect(tmp_path / "table.csv", **options)

    return inspect_table


@pytest.mark.parametrize("variant", MANIFEST_VARIANTS)
def test_manifest_variants_give_the_same_samples(inspect_table, manifest, variant):
    expected = list(inspect_table(manifest).samples())
    assert sum(split == "test" for _, _, split, _ in expected) == 8
    assert all(name.startswith(f"pets/{label}/") for name, label, _, _ in expected)
    assert list(inspect_table(MANIFEST_VARIANTS[variant](manifest)).samples()) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_spreadsheet_encodings_are_detected(inspect_table, manifest, encoding):
    assert inspect_table(manifest.replace(",cat", ",Käfer"), encoding).summary.classes == (
        "Käfer",
        "dog",
    )


def test_options_select_columns(inspect_table, manifest):
    lines = manifest.splitlines()[1:]
    text = "a,b,c,d\n" + "".join(f"{line},{n % 10}\n" for n, line in enumerate(lines))
    with pytest.raises(InputError, match=r"the label column of .* among 'b', 'd'"):
        inspect_table(text)
    text = text.replace(",5\n", ",\uff15\n", 1)  # A full-width digit names the same group.
    summary = inspect_table(text, label_column="B", group_column=4).summary
    assert (summary.classes, summary.groups["test"]) == (("cat", "dog"), 2)


def test_missing_file_is_not_resolved_to_another_directory(inspect_table, manifest):
    (skipped,) = inspect_table(manifest + "pets/dog/p0_0.png,dog,train").summary.skipped
    assert (skipped.file, skipped.reason) == ("pets/dog/p0_0.png", "it does not exist")


@pytest.mark.parametrize("variant", NUMERIC_VARIANTS)
def test_numeric_table_variants_give_the_same_samples(inspect_table, numeric_table, variant):
    samples = inspect_table(NUMERIC_VARIANTS[variant](numeric_table)).dataset.samples
    np.testing.assert_array_equal(samples.parts[0], VALUES)
    np.testing.assert_array_equal(samples.labels, np.arange(30) % 3 - 1)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1" + ",2.5" * 11, "Line 32 .* has 12 cells, but other lines have 13"),
        ("1,NaN" + ",2.5" * 11, "Line 32 .* contains NaN"),
        ("1," + ",2.5" * 11, "Line 32 .* has an empty cell"),
        ("1,high" + ",2.5" * 11, "'high' instead of a number"),
        ('1,"1,234"' + ",2.5" * 11, "decimal or thousands separator"),
        ("0.5" + ",2.5" * 12, "Continuous labels are not supported"),
    ],
)
def test_invalid_row_is_reported(inspect_table, numeric_table, row, message):
    with pytest.raises(InputError, match=message):
        inspect_table(numeric_table + row)


def test_ucr_train_and_test_files_are_read_together(real_data):
    text, arrays = (inspect(real_data / "signals" / n) for n in ("ECG200_TRAIN.txt", "ECG200.npz"))
    assert text.summary.counts == arrays.summary.counts
    rows = np.arange(200)
    np.testing.assert_allclose(*(data.dataset.samples.take(rows) for data in (text, arrays)))


def test_table_of_file_ids_and_numeric_columns_is_a_manifest(inspect_table, pets):
    rows = [f"{file.stem},{file.parent.name}" for file in sorted(pets.glob("*/*"))]
    assert sum(inspect_table("\n".join(rows)).summary.counts.values()) == 40
    text = "image_id,dx,age,width,height,depth,group,Patient No\n"
    text += "".join(f"{row[:-3]}{n % 2},5,6,7,8,control,{n % 10}\n" for n, row in enumerate(rows))
    summary = inspect_table(text).summary
    assert (summary.kind, sum(summary.groups.values())) == ("image", 10)
    assert inspect_table(text, group_column="none").summary.groups is None
    (pets / "labels.csv").write_text(text)
    assert inspect(pets).summary.classes == ("0", "1")


def test_malformed_or_multilabel_manifest_is_rejected(inspect_table, manifest):
    with pytest.raises(InputError, match=r"Line 7 .* unmatched quotation mark"):
        inspect_table(manifest.replace("cat,test", 'cat,"test', 2).replace('"', "", 1))
    with pytest.raises(InputError, match="multiple labels"):
        inspect_table(manifest + manifest.partition("\n")[2].replace(",cat", ",pet"))


def test_ids_that_restart_in_the_test_table_are_not_labels(tmp_path):
    rng = np.random.default_rng(0)
    for name in ("train", "test"):
        rows = [f"{n},{'ab'[n % 2]}," + ",".join(map(str, rng.random(6))) for n in range(40)]
        (tmp_path / f"{name}.csv").write_text("\n".join(["id,Sorte,u,v,w,x1,y1,z1", *rows]))
    assert inspect(tmp_path / "train.csv").summary.classes == ("a", "b")


def test_figures_beside_a_numeric_table_are_not_samples(tmp_path, numeric_table, write_image):
    (tmp_path / "table.csv").write_text(numeric_table)
    for index in range(8):
        write_image(tmp_path / "figures" / f"{('loss', 'accuracy')[index % 2]}_{index}.png")
    np.testing.assert_array_equal(inspect(tmp_path).dataset.samples.parts[0], VALUES)
