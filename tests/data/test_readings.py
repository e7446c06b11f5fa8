"""Detecting the labels, splits and folds of datasets in their published layouts."""

import json
import shlex
from dataclasses import replace
from typing import NamedTuple

import pytest
from dataset_trees import PETS, count_samples, expand_paths, format_csv, read_tree, write_tree

from evocnn import InputError, errors
from evocnn.data.description import compute_fingerprint
from evocnn.data.options import DataOptions
from evocnn.data.readings.reading import AmbiguousDataError
from evocnn.data.sources.reader import read_samples


class Case(NamedTuple):
    images: list
    expected: object
    """The sample counts by split and class, or a part of the error message."""
    texts: dict | None = None
    masks: tuple | list = ()
    data: str = ""
    options: dict | None = None


def create_counts(classes=PETS, **counts):
    return {split: dict.fromkeys(classes, count) for split, count in counts.items()}


def label_files(template, count=8, classes=PETS):
    return [(template.format(n), classes[n % len(classes)]) for n in range(count)]


CLASS_FILES = expand_paths("{0}/{0}{1}.png", PETS, 4)
FLAT_FILES = expand_paths("images/im{}.png", 8)
FLAT_ROWS = label_files("im{}.png")
FOUR_EACH = create_counts(train=4)
SPLIT_COUNTS = create_counts(train=4, test=2)
SPLIT_FILES = expand_paths("train/{}.png", 8) + expand_paths("test/{}.png", 4)
NESTED_FILES = expand_paths("images/{0}/{0}{1}.png", PETS, 6)
LISTS = {
    "train": "\n".join(expand_paths("{0}/{0}{1}", PETS, 4)),
    "test": "\n".join(expand_paths("{0}/{0}{1}", PETS, (4, 5))),
}


def create_split_files(train, test):
    return expand_paths(train, PETS, 4) + expand_paths(test, PETS, 2)


def format_json_lines(rows, *keys):
    return "\n".join(json.dumps(dict(zip(keys, row, strict=True))) for row in rows)


READABLE = {
    "holdout column": Case(
        expand_paths("{}.png", 12),
        SPLIT_COUNTS,
        {
            "a.csv": format_csv(
                "file,label,is_holdout", [(f"{n}.png", PETS[n % 2], n > 7) for n in range(12)]
            )
        },
    ),
    "one-hot columns beside a binary attribute": Case(
        expand_paths("{}.png", 12),
        create_counts("abc", train=4),
        {
            "a.csv": format_csv(
                "file,a,b,c,male",
                [(f"{n}.png", n % 3 == 0, n % 3 == 1, n % 3 == 2, n % 2) for n in range(12)],
            )
        },
    ),
    "label -1 beside numbered classes": Case(
        expand_paths("{}.png", 16),
        create_counts((0, 1, 2), train=4),
        {"a.csv": format_csv("file,label", label_files("{}.png", 16, (-1, 0, 1, 2)))},
    ),
    "harmless extra files": Case(
        [*CLASS_FILES, "preview.png"],
        FOUR_EACH,
        {
            "README.txt": 'See cat0.png, "for example',
            "LICENSE": "MIT",
            "classes.txt": "cat\ndog",
            "notes.txt": 'a b\n"c d',
            "config.json": '{"size": 3, "names": ["cat"]}',
            "train_log.csv": "epoch,loss\n1,0.5\n2,0.4",
            "code/train.py": "",
        },
    ),
    "class index with numeric file names": Case(
        expand_paths("{}/{}.png", PETS, 4), FOUR_EACH, {"classes.csv": "0,cat\n1,dog"}
    ),
    "split names with suffixes": Case(
        create_split_files("trainset/{}/{}.png", "test2017/{}/{}.png"), SPLIT_COUNTS
    ),
    "repeated split directories": Case(
        [
            *create_split_files("seg_train/seg_train/{}/{}.png", "seg_test/seg_test/{}/{}.png"),
            "seg_pred/seg_pred/1.png",
        ],
        SPLIT_COUNTS,
    ),
    "wrapper in each split": Case(
        create_split_files("a/train/Pets/{}/{}.png", "a/test/Pets/{}/{}.png"), SPLIT_COUNTS
    ),
    "splits below the classes": Case(
        create_split_files("{}/train/{}.png", "{}/test/{}.png"), SPLIT_COUNTS
    ),
    "split and class in one name": Case(
        create_split_files("train_{}/{}.png", "test_{}/{}.png"), SPLIT_COUNTS
    ),
    "test split beside the classes": Case(
        create_split_files("{}/{}.png", "test/{}/{}.png"), SPLIT_COUNTS
    ),
    "classes named like splits": Case(
        expand_paths("{}/{}.png", ("valid", "invalid"), 4),
        create_counts(("valid", "invalid"), train=4),
    ),
    "unlabeled directories": Case(
        CLASS_FILES + expand_paths("{}/{}.png", ("unlabeled", "_noise_", "test"), 4), FOUR_EACH
    ),
    "placeholder class in the test split": Case(
        create_split_files("train/{}/{}.png", "test/unknown/{}{}.png"), FOUR_EACH
    ),
    "figures beside the images": Case(
        expand_paths("images/{}/{}.png", PETS, 4) + expand_paths("docs/{}.png", 4), FOUR_EACH
    ),
    "shards above the classes": Case(expand_paths("part_{}/{}/{}.png", 2, PETS, 2), FOUR_EACH),
    "patients above the classes": Case(expand_paths("patient{}/{}/0.png", 4, PETS), FOUR_EACH),
    "classes that differ in case": Case(
        expand_paths("{}/{}.png", ("AM", "Am", "G"), 4), create_counts(("AM", "Am", "G"), train=4)
    ),
    "masks with a suffix": Case(
        CLASS_FILES, FOUR_EACH, masks=expand_paths("{0}/{0}{1}_mask{2}.png", PETS, 4, ("", "_1"))
    ),
    "masks in each class": Case(
        expand_paths("{}/images/{}.png", PETS, 4),
        FOUR_EACH,
        masks=expand_paths("{}/masks/{}.png", PETS, 4),
    ),
    "masks in a parallel tree": Case(
        expand_paths("photos/{}/{}.png", PETS, 4),
        FOUR_EACH,
        masks=expand_paths("segmentations/{}/{}.png", PETS, 4),
    ),
    "class named mask": Case(
        expand_paths("{}/{}.png", ("mask", "no_mask", "hat"), 4),
        create_counts(("mask", "no_mask", "hat"), train=4),
    ),
    "two classes named mask": Case(
        expand_paths("{0}/{1}_{0}.png", ("with_mask", "without_mask"), 4),
        create_counts(("with_mask", "without_mask"), train=4),
    ),
    "boxes beside the classes": Case(
        NESTED_FILES,
        create_counts(train=6),
        dict.fromkeys(expand_paths("boxes/{0}/{0}{1}.txt", PETS, 6), "0 0.5 0.5 0.2 0.2"),
    ),
    "anomalies, split again": Case(
        expand_paths("train/good/{}.png", 4) + expand_paths("test/{}/{}.png", ("good", "crack"), 3),
        {"train": {"good": 4}, "test": {"good": 3, "crack": 3}},
        masks=expand_paths("ground_truth/crack/{}_mask.png", 3),
        options={"resplit": True},
    ),
    "split lists": Case(
        NESTED_FILES, SPLIT_COUNTS, {f"meta/{name}.txt": text for name, text in LISTS.items()}
    ),
    "split list as data": Case(
        NESTED_FILES,
        SPLIT_COUNTS,
        {f"meta/{name}.txt": text for name, text in LISTS.items()},
        data="meta/train.txt",
    ),
    "test list only": Case(NESTED_FILES, SPLIT_COUNTS, {"testing_list.txt": LISTS["test"]}),
    "files in no list": Case(
        [*NESTED_FILES, "images/cat/other.png"],
        SPLIT_COUNTS,
        {f"{name}.txt": text for name, text in LISTS.items()},
    ),
    "trainval list beside its parts": Case(
        NESTED_FILES,
        create_counts(train=4, validation=2),
        {
            "ImageSets/train.txt": LISTS["train"],
            "ImageSets/val.txt": LISTS["test"],
            "ImageSets/trainval.txt": "\n".join(LISTS.values()),
        },
    ),
    "tables joined by a key": Case(
        NESTED_FILES,
        SPLIT_COUNTS,
        {
            "images.txt": format_csv("", enumerate(NESTED_FILES, 1), " "),
            "train_test_split.txt": format_csv("", [(n + 1, int(n % 6 < 4)) for n in range(12)]),
        },
    ),
    "numbered labels for a flat validation split": Case(
        expand_paths("train/{0}/{0}{1}.png", PETS, 4) + expand_paths("val/v{}.png", 4),
        create_counts(train=4, validation=2),
        {
            "train.txt": format_csv("", [(f, int("dog" in f)) for f in CLASS_FILES], " "),
            "val.txt": format_csv("", label_files("v{}.png", 4, (0, 1)), " "),
        },
    ),
    "table that labels the test split": Case(
        expand_paths("Train/0{}/{}.png", 2, 4) + expand_paths("Test/t{}.png", 4),
        create_counts((0, 1), train=4, test=2),
        {"Test.csv": format_csv("Path,ClassId", label_files("Test/t{}.png", 4, (0, 1)))},
    ),
    "table of more files than the directories": Case(
        CLASS_FILES,
        FOUR_EACH,
        {"all.csv": format_csv("file,label", [(f"{c}{n}.png", c) for n in range(9) for c in PETS])},
    ),
    "manifest of storage directories": Case(
        [f"images_part_{n % 3}/im{n}.png" for n in range(8)],
        FOUR_EACH,
        {"meta.csv": format_csv("image_id,severity", label_files("im{}"))},
    ),
    "competition": Case(
        SPLIT_FILES,
        FOUR_EACH,
        {
            "train.csv": format_csv("id,label", label_files("{}")),
            "test.csv": "id\n0\n1\n2\n3",
            "sample_submission.csv": format_csv("id,label", label_files("{}", 4)),
        },
    ),
    "manifest in each split": Case(
        SPLIT_FILES,
        SPLIT_COUNTS,
        {
            f"{split}/metadata.jsonl": format_json_lines(
                label_files("{}.png", count), "file_name", "label"
            )
            for split, count in (("train", 8), ("test", 4))
        },
    ),
    "manifest of the training directory as data": Case(
        SPLIT_FILES,
        SPLIT_COUNTS,
        {
            f"{split}/labels.csv": format_csv("file,label", label_files("{}.png", count))
            for split, count in (("train", 8), ("test", 4))
        },
        data="train/labels.csv",
    ),
    "one manifest of split directories": Case(
        SPLIT_FILES,
        SPLIT_COUNTS,
        {"all.csv": format_csv("file,label", zip(SPLIT_FILES, PETS * 6, strict=True))},
    ),
    "manifest in a sibling directory": Case(
        FLAT_FILES, FOUR_EACH, {"info/a.csv": format_csv("file,y", FLAT_ROWS)}, data="info/a.csv"
    ),
    "manifest and split lists": Case(
        expand_paths("images/im{}.png", 12),
        SPLIT_COUNTS,
        {
            "labels.csv": format_csv("file,label", label_files("im{}.png", 12)),
            "train_val_list.txt": "\n".join(expand_paths("im{}.png", 8)),
            "test_list.txt": "\n".join(expand_paths("im{}.png", range(8, 12))),
        },
        data="labels.csv",
    ),
    "one-hot columns that differ by split": Case(
        SPLIT_FILES,
        {"train": {"bus": 4, "train": 4}, "test": {"train": 3}},
        {
            "train/_classes.csv": format_csv(
                "filename, bus, train", [(f"{n}.png", n % 2, 1 - n % 2) for n in range(8)], ", "
            ),
            "test/_classes.csv": format_csv(
                "filename, Unlabeled, train",
                [(f"{n}.png", int(not n), int(n > 0)) for n in range(4)],
            ),
        },
    ),
    "boolean split columns": Case(
        expand_paths("im{}.png", 12),
        create_counts(train=4, validation=1, test=1),
        {
            "a.csv": format_csv(
                "file,label,is_valid,is_test",
                [(f"im{n}.png", PETS[n % 2], n // 2 == 0, n // 2 == 1) for n in range(12)],
            )
        },
    ),
    "unlabeled rows": Case(
        expand_paths("im{}.png", 12),
        create_counts((0, 1), train=3),
        {"a.csv": format_csv("file,label", label_files("im{}.png", 12, (0, 1, "", "NA")))},
    ),
    "coordinates": Case(
        FLAT_FILES,
        FOUR_EACH,
        {"a.csv": format_csv("file,x,y,kind", [(f, 0, f > "im3", c) for f, c in FLAT_ROWS])},
    ),
    "labels by file name in JSON": Case(
        FLAT_FILES, FOUR_EACH, {"labels.json": json.dumps(dict(FLAT_ROWS))}
    ),
    "Label Studio JSON": Case(
        FLAT_FILES,
        FOUR_EACH,
        {
            "project-1.json": json.dumps(
                [
                    {
                        "id": n,
                        "annotations": [
                            {
                                "id": n,
                                "completed_by": 1 + n // 5,
                                "result": [{"value": {"choices": [label]}}],
                            }
                        ],
                        "data": {"image": f"/data/upload/1/0a1b2c3{n}-{file}"},
                    }
                    for n, (file, label) in enumerate(FLAT_ROWS)
                ]
            )
        },
    ),
    "URLs": Case(
        expand_paths("images/my photo{}.png", 8),
        FOUR_EACH,
        {"a.csv": format_csv("url,label", label_files("https://b.example/x/my%20photo{}.png?k=1"))},
    ),
    "labels by patient": Case(
        expand_paths("train/P{:03}/{}.png", 4, 2),
        FOUR_EACH,
        {"train_labels.csv": format_csv("patient_id,label", label_files("P{:03}", 4))},
    ),
    "labels joined to a list of files": Case(
        FLAT_FILES,
        FOUR_EACH,
        {
            "files.csv": format_csv(
                "file,patient", [(f"im{n}.png", f"P{n % 6}") for n in range(8)]
            ),
            "clinical.csv": format_csv("patient,diagnosis", label_files("P{}", 7)),
        },
    ),
    "lists of patients": Case(
        expand_paths("{}/patient{}/{}.png", PETS, 3, 2),
        SPLIT_COUNTS,
        {"train.txt": "patient0\npatient1", "test.txt": "patient2"},
    ),
    "two test directories": Case(
        expand_paths("Training/{}/{}.png", PETS, 4)
        + expand_paths("{}Test/{}/0.png", ("Public", "Private"), PETS),
        SPLIT_COUNTS,
    ),
    "evaluation split": Case(
        create_split_files("training/{}/{}.png", "evaluation/{}/{}.png"), SPLIT_COUNTS
    ),
    "classes with split words": Case(
        expand_paths("{}/{}.png", ("car", "test_tube", "train"), 4),
        create_counts(("car", "test_tube", "train"), train=4),
    ),
    "tables of numbers beside numbered files": Case(
        [f"{PETS[n // 4]}/{n}.png" for n in range(8)],
        FOUR_EACH,
        {"classes.csv": "id,label\n0,cat\n1,dog", "test_scores.csv": "epoch,loss\n1,0.5\n2,0.4"},
    ),
    "lists by split in JSON": Case(
        NESTED_FILES,
        SPLIT_COUNTS,
        {"splits.json": json.dumps({k: v.split() for k, v in LISTS.items()})},
    ),
    "numbered splits beside the manifest": Case(
        expand_paths("im{}.png", 12),
        create_counts(train=4, validation=1, test=1),
        {
            "a.csv": format_csv("file,label", label_files("im{}.png", 12)),
            "partition.csv": format_csv(
                "file,partition", [(f"im{n}.png", max(n // 2 - 3, 0)) for n in range(12)]
            ),
        },
        data="a.csv",
    ),
    "labels with spaces": Case(
        FLAT_FILES,
        create_counts(("Boeing", "Boeing 707"), train=4),
        {"a.txt": format_csv("", label_files("im{}", 8, ("Boeing", "Boeing 707")), " ")},
    ),
    "labels in the file names": Case(
        [*create_split_files("train/{}.{}.png", "test/{}.{}.png"), "train/17.png"],
        SPLIT_COUNTS,
        options={"label_pattern": r"^([a-z]+)\."},
    ),
}

AMBIGUOUS = {
    "two levels of words": Case(
        expand_paths("{}/{}/{}.png", ("day", "night"), PETS, 3), "could be the classes too"
    ),
    "two levels below splits of unequal depth": Case(
        expand_paths("{}/{}/{}/{}.png", ("train/images", "test"), ("day", "night"), PETS, 3),
        "could be the classes too",
    ),
    "figures beside the dataset": Case(
        expand_paths("Pets/{}/{}.png", PETS, 8) + expand_paths("figures/{}.png", 3),
        "could be the classes too",
    ),
    "findings below the patients": Case(
        [f"{part}/patient{n}/{PETS[n % 2]}/0.png" for part in ("ear", "paw") for n in range(8)],
        "could be the classes too",
    ),
    "patients without classes": Case(expand_paths("patient_{}/{}.png", 3, 4), "look like IDs"),
    "storage without classes": Case(expand_paths("part_{}/{}.png", 2, 4), "nothing confirms"),
    "file names": Case(expand_paths("train/{}.{}.png", PETS, 4), "nothing confirms"),
    "manifest that corrects the directories": Case(
        CLASS_FILES,
        "other labels are in the directory names",
        {"a.csv": format_csv("file,label", zip(CLASS_FILES, PETS * 4, strict=True))},
    ),
    "column that may be the label": Case(
        expand_paths("{}/{}.png", ("left", "right"), 4),
        "column 'animal'",
        {
            "a.csv": format_csv(
                "file,animal",
                zip(expand_paths("{}/{}.png", ("left", "right"), 4), PETS * 4, strict=True),
            )
        },
    ),
    "two manifests": Case(
        FLAT_FILES,
        "other labels are in column 'label' of b.csv",
        {
            "a.csv": format_csv("file,label", FLAT_ROWS),
            "b.csv": format_csv("file,label", label_files("im{}.png", 8, "aabb")),
        },
    ),
    "several published splits": Case(
        NESTED_FILES,
        "train1.txt, train2.txt define different splits",
        {f"labels/{name}1.txt": text for name, text in LISTS.items()}
        | {
            "labels/train2.txt": "\n".join(expand_paths("{0}/{0}{1}", PETS, range(1, 6))),
            "labels/test2.txt": "cat/cat0\ndog/dog0",
        },
    ),
    "split table without file names": Case(
        CLASS_FILES, "split.txt has a row per file", {"split.txt": "train\ntest\n" * 4}
    ),
    "several labels in a cell": Case(
        expand_paths("im{}.png", 9),
        "multi-label",
        {"a.csv": format_csv("file,labels", label_files("im{}.png", 9, ("cat", "dog", "cat|dog")))},
    ),
    "several true columns": Case(
        FLAT_FILES,
        "multi-label",
        {"a.csv": format_csv("file,cat,dog", [(f"im{n}.png", n % 2, n // 4) for n in range(8)])},
    ),
    "folds that each split the data": Case(
        expand_paths("fold{}/{}/{}/{}.png", 2, ("train", "test"), PETS, 3), "one of several ways"
    ),
}

REJECTED = {
    "segmentation": Case(FLAT_FILES, "segmentation", masks=expand_paths("masks/im{}.png", 8)),
    "manifest of masks": Case(
        FLAT_FILES,
        "segmentation",
        {
            "a.csv": format_csv(
                "image,mask", [(f"images/im{n}.png", f"masks/im{n}.png") for n in range(8)]
            )
        },
        expand_paths("masks/im{}.png", 8),
        "a.csv",
    ),
    "labels that differ in case": Case(
        expand_paths("im{}.png", 9),
        "'CM7' and 'Cm7'",
        {"a.csv": format_csv("file,label", label_files("im{}.png", 9, ("CM7", "Cm7", "G7")))},
    ),
    "missing files": Case([], "root=", {"a.csv": format_csv("file,label", label_files("x{}.png"))}),
    "invalid one-hot cell": Case(
        expand_paths("im{}.png", 12),
        "'dog' has '1*' instead of 0 or 1",
        {
            "a.csv": format_csv(
                "file,cat,dog", [(f"im{n}.png", n % 2, 1 - n % 2 if n else "1*") for n in range(12)]
            )
        },
    ),
    "quality flag": Case(
        FLAT_FILES,
        "'is_valid' of /a.csv is mostly true",
        {
            "a.csv": format_csv(
                "file,label,is_valid", [(*row, n > 0) for n, row in enumerate(FLAT_ROWS)]
            )
        },
    ),
    "YOLO": Case(FLAT_FILES, "YOLO", dict.fromkeys(expand_paths("labels/im{}.txt", 8), "0 1 1")),
    "VOC": Case(FLAT_FILES, "Pascal VOC", dict.fromkeys(expand_paths("xml/im{}.xml", 8), "<a/>")),
    "COCO": Case(
        SPLIT_FILES,
        "COCO",
        {"train/_annotations.coco.json": '{"images": [], "annotations": [], "categories": []}'},
    ),
    "row per object": Case(
        FLAT_FILES,
        "object detection",
        {"a.csv": format_csv("file,class", [(f, c) for f, _ in FLAT_ROWS for c in PETS])},
    ),
    "anomalies": Case(
        expand_paths("train/good/{}.png", 4) + expand_paths("test/{}/{}.png", ("good", "crack"), 3),
        "anomaly detection",
    ),
    "MAT labels": Case(FLAT_FILES, "MATLAB", {"imagelabels.mat": ""}),
    "videos": Case([], "video", dict.fromkeys(expand_paths("{}/{}.mp4", PETS, 4), "")),
    "AVI videos": Case([], "video", dict.fromkeys(expand_paths("{}/{}.avi", PETS, 4), "")),
    "volumes": Case([], "NIfTI", dict.fromkeys(expand_paths("{}/{}.nii.gz", PETS, 4), "")),
    "table per sample": Case(
        [], "table per sample", dict.fromkeys(expand_paths("{}/{}.csv", PETS, 4), "t,v\n0,1")
    ),
    "TFRecord": Case([], "TFRecord", {"train.tfrecord-00000-of-00001": ""}),
    "Arrow": Case([], "Arrow", {"train/data-0.arrow": "", "dataset_dict.json": "{}"}),
    "compressed table": Case([], "is compressed", {"a.csv.gz": ""}, data="a.csv.gz"),
    "unknown format": Case([], "unknown format", {"a.yaml": ""}, data="a.yaml"),
    "HDF5": Case([], "HDF5", {"a.h5": ""}, data="a.h5"),
}


def read_case(root, case):
    write_tree(root, case.images, case.texts, case.masks)
    return read_tree(root / case.data, **case.options or {})


@pytest.mark.parametrize("name", READABLE)
def test_layout_is_read_as_published(tmp_path, name):
    assert count_samples(read_case(tmp_path, READABLE[name])) == READABLE[name].expected


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_each_printed_candidate_selects_its_reading(tmp_path, name, monkeypatch):
    monkeypatch.setattr(errors, "_uses_cli_names", True)
    with pytest.raises(AmbiguousDataError, match=AMBIGUOUS[name].expected) as raised:
        read_case(tmp_path, AMBIGUOUS[name])
    lines = str(raised.value).splitlines()
    commands = [line.partition("with: ")[2] for line in lines if "Select it with: " in line]
    for command, reading in zip(commands, raised.value.readings, strict=True):
        data, *flags = shlex.split(command)
        options = {k[2:].replace("-", "_"): v for k, v in zip(flags[::2], flags[1::2], strict=True)}
        samples = read_tree(tmp_path / data, **options)
        assert sorted(samples.labels.astype(str)) == sorted(filter(None, reading.labels))


@pytest.mark.parametrize("name", REJECTED)
def test_unsupported_format_task_or_label_is_named(tmp_path, name):
    with pytest.raises(InputError) as raised:
        read_case(tmp_path, REJECTED[name])
    assert REJECTED[name].expected in str(raised.value).replace(str(tmp_path), "")


def test_left_out_files_are_counted(tmp_path):
    images = CLASS_FILES + expand_paths("unlabeled/{}.png", 3)
    samples = read_case(tmp_path, Case(images, None, masks=["cat/cat0_mask.png"]))
    assert [(skipped.file, skipped.reason) for skipped in samples.skipped] == [
        ("unlabeled/", "3 files (unlabeled)"),
        ("cat/", "1 file (segmentation masks)"),
    ]


def test_folds_are_counted_from_one(tmp_path):
    rows = [(file, label, n // 2) for n, (file, label) in enumerate(FLAT_ROWS)]
    write_tree(tmp_path / "column", FLAT_FILES, {"a.csv": format_csv("file,label,kfold", rows)})
    write_tree(tmp_path / "directories", expand_paths("fold{}/{}/0.png", 4, PETS))
    for name in ("column", "directories"):
        assert read_tree(tmp_path / name).folds.tolist() == [1, 1, 2, 2, 3, 3, 4, 4]


def test_root_selects_among_equal_file_names(tmp_path):
    images = expand_paths("{}/im{}.png", ("large", "small"), 8)
    write_tree(tmp_path, images, {"a.csv": format_csv("file,label", FLAT_ROWS)})
    with pytest.raises(InputError, match=r"both large/im0.png and small/im0.png.*root="):
        read_tree(tmp_path / "a.csv")
    write_tree(tmp_path, texts={"small/a.csv": format_csv("file,label", FLAT_ROWS)})
    expected = compute_fingerprint(read_tree(tmp_path / "small" / "a.csv"))
    assert compute_fingerprint(read_tree(tmp_path / "a.csv", root=f"{tmp_path}/small")) == expected


def test_parquet_manifest_is_read(tmp_path):
    import pyarrow
    from pyarrow import parquet

    write_tree(tmp_path, FLAT_FILES)
    files, labels = zip(*FLAT_ROWS, strict=True)
    parquet.write_table(pyarrow.table({"file": files, "label": labels}), tmp_path / "a.parquet")
    assert count_samples(read_tree(tmp_path)) == FOUR_EACH


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", '{"file": "1.png"}\n\n[1', "Line 3 .* is not a JSON object"),
        ("a.json", '[{"file": ', "is not valid JSON"),
        ("a.json", "[" * 10**5, "nested too deeply"),
        ("a.json", "[1, 2]", "no list of records"),
        ("a.parquet", "PAR1", "Parquet"),
    ],
    ids=["line", "truncated", "nested", "numbers", "parquet"],
)
def test_corrupt_record_file_is_reported(tmp_path, name, text, message):
    write_tree(tmp_path, texts={name: text})
    with pytest.raises(InputError, match=message):
        read_tree(tmp_path / name)


def test_own_outputs_are_not_data(tmp_path):
    rows = format_csv(
        "sample,label,probability,p(cat),p(dog)",
        [(f, PETS[f[-5] > "1"], 1, 1, 0) for f in CLASS_FILES],
    )
    outputs = {
        "predictions.csv": rows,
        "runs/first/journal.jsonl": '{"event":"started"}',
        "runs/first/scratch/x_train.npy": "",
        "model/weights.safetensors": "",
        "model/example_input.npy": "",
        "report.html": "",
    }
    samples = read_case(tmp_path, Case(CLASS_FILES, None, outputs))
    assert (count_samples(samples), samples.skipped, samples.notes) == (FOUR_EACH, (), ())


@pytest.mark.parametrize(
    "addition",
    [
        {"a.csv": format_csv("file,label", zip(CLASS_FILES, PETS * 4, strict=True))},
        {"train.txt": "\n".join(CLASS_FILES[1:-1]), "test.txt": CLASS_FILES[0]},
    ],
    ids=["ambiguous", "different"],
)
def test_resumed_run_reproduces_its_reading(tmp_path, addition):
    stored = read_case(tmp_path, Case(CLASS_FILES, None))
    write_tree(tmp_path, texts=addition)
    fingerprint = compute_fingerprint(stored)
    resumed = read_samples(tmp_path, DataOptions(), stored.layout, fingerprint=fingerprint)
    assert (resumed.names, compute_fingerprint(resumed)) == (stored.names, fingerprint)


def test_resumed_run_keeps_a_class_named_unlabeled(tmp_path):
    labels = ("cat", "dog", "unlabeled")
    text = format_csv("file,label", label_files("{}.png", 12, labels))
    write_tree(tmp_path, expand_paths("{}.png", 12), {"a.csv": text.replace("unlabeled", "other")})
    stored = replace(read_tree(tmp_path / "a.csv"), labels=list(labels) * 4)
    write_tree(tmp_path, texts={"a.csv": text})
    resumed = read_samples(tmp_path / "a.csv", fingerprint=compute_fingerprint(stored))
    assert resumed.labels.tolist() == stored.labels


@pytest.mark.slow
def test_cli_prints_candidates_that_can_be_pasted(cli, tmp_path):
    write_tree(tmp_path, expand_paths("my data/{}.{}.png", PETS, 10))
    message = cli("inspect", tmp_path / "my data", status=2).stderr
    arguments = shlex.split(message.rpartition("Select it with: ")[2])
    assert json.loads(cli("inspect", *arguments, "--json").stdout)["classes"] == ["cat", "dog"]
