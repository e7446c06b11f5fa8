"""Grouping related files by default: by directories, file names and ID columns."""

import numpy as np
import pytest
from dataset_trees import PETS, count_groups, expand_paths, format_csv, read_tree, write_tree

from evocnn.data.groups import Evidence, GroupCandidate, infer_groups


def create_paths(template, group_count, *values):
    """Number the groups consecutively, and alternate their classes."""
    templates = (
        template.replace("CLASS", PETS[n % 2]).replace("ID", f"{n:03}") for n in range(group_count)
    )
    return [path for template in templates for path in expand_paths(template, *values)]


PATH_CASES = {
    "directories below the class": (create_paths("CLASS/ID/{}.png", 8, 2), 8),
    "named directories": (
        expand_paths("cat/{}/{}.png", "abc", 2) + expand_paths("dog/{}/{}.png", "xyz", 2),
        6,
    ),
    "patients with studies": (create_paths("CLASS/patient_ID/study{}/{}.png", 6, 2, 2), 6),
    "patients with views": (create_paths("CLASS/PID/{}/0.png", 6, ("left", "right")), 6),
    "patients below a subtype": (create_paths("CLASS/CLASS_type/case_ID/{}.png", 6, 2), 6),
    "patients above the classes": (expand_paths("{}/{}/0.png", range(9000, 9006), PETS), 6),
    "patients below sites": (create_paths("CLASS/site{0}/patient{0}ID/{1}.png", 4, 2, 2), 8),
    "videos numbered in each split": (
        expand_paths("{}/{}/video{}/{}.png", ("train", "test"), PETS, 3, 2),
        6,
    ),
    "one patient per class": (create_paths("CLASS/patient_ID/{}.png", 2, 4), 2),
    "shards": (expand_paths("{}/part_{}/{}.png", PETS, 2, 2), 0),
    "directory of images in each class": (expand_paths("{}/images/{}.png", PETS, 4), 0),
    "Roboflow copies": (create_paths("CLASS/aID_jpg.rf.{}.png", 6, ("0f", "a1")), 6),
    "copies with suffixes": (create_paths("CLASS/aID{}.png", 6, ("", "_flip", "-rot90")), 6),
    "copies with prefixes": (create_paths("CLASS/{}aID.png", 6, ("", "aug_")), 6),
    "directory of copies": (expand_paths("{}/{}{}.png", PETS, ("", "augmented/"), 4), 8),
    "copies of frames": (create_paths("CLASS/CLASS_frame_ID{}.png", 6, ("", "_flipLR")), 6),
    "frames": (create_paths("CLASS/xID_frame{}.png", 6, 2), 6),
    "subjects in file names": (expand_paths("{0}/{0}_subject{1}.png", PETS, 4), 4),
    "leading IDs": (create_paths("CLASS/ID_{}.png", 8, 2), 8),
    "frames of one class": (expand_paths("{0}/{0}_frame_{1}.png", PETS, 4), 0),
    "class IDs in file names": (expand_paths("n0{0}/n0{0}_{1}.png", (144, 145), 4), 0),
    "numbers that restart in each class": (expand_paths("{}/scan_{}.png", PETS, 12), 0),
}

COLUMN_CASES = {
    "named ID": ({"recording_id": lambda n: n // 4}, 12),
    "unnamed code": ({"wafer": lambda n: f"W{n // 4}"}, 12),
    "unnamed number that predicts the label": ({"hen": lambda n: n % 12}, 12),
    "unnamed word that predicts the label": ({"owner": lambda n: "abcdefghijkl"[n % 12]}, 12),
    "unnamed number of consecutive rows": ({"hive": lambda n: n // 4}, 12),
    "camera that predicts the label": ({"camera_id": lambda n: n % 12}, 12),
    "camera of every class": ({"camera_id": lambda n: n // 4}, 0),
    "unnamed measurement": ({"pulse": lambda n: 60 + n % 11}, 0),
    "attributes": (
        {
            "sex": lambda n: "FM"[n // 24],
            "site_id": lambda n: n % 4,
            "patient_age": lambda n: n % 12,
        },
        0,
    ),
    "label encodings": ({"kind_id": lambda n: n % 2, "class_idx": lambda n: n % 2}, 0),
    "unique IDs": ({"photo_id": lambda n: n}, 0),
    "nested IDs": ({"lesion_id": lambda n: n // 2, "owner_id": lambda n: n // 4}, 12),
    "chained IDs": (
        {"patient": lambda n: n // 2, "study_id": lambda n: (n % 8 + 1) // 2 + 9 * (n // 8)},
        6,
    ),
    "session numbers within patients": (
        {"patient": lambda n: n // 4, "session": lambda n: n % 3},
        12,
    ),
    "missing IDs": ({"video": lambda n: n // 4 if n < 16 else "unknown"}, 4),
}


def write_manifest(root, getters):
    rows = [(f"{n}.png", PETS[n % 2], *(get(n) for get in getters.values())) for n in range(48)]
    text = format_csv(",".join(["file", "label", *getters]), rows)
    write_tree(root, expand_paths("{}.png", 48), {"a.csv": text})


@pytest.mark.parametrize("name", PATH_CASES)
def test_paths_define_groups(tmp_path, name):
    paths, expected_count = PATH_CASES[name]
    write_tree(tmp_path, paths)
    samples = read_tree(tmp_path)
    assert (len(set(samples.labels)), count_groups(samples)) == (2, expected_count)
    assert any("grouped by" in note for note in samples.notes) == bool(expected_count)
    assert read_tree(tmp_path, group_column="none").groups is None


@pytest.mark.parametrize("name", COLUMN_CASES)
def test_columns_define_groups(tmp_path, name):
    getters, expected_count = COLUMN_CASES[name]
    write_manifest(tmp_path, getters)
    assert count_groups(read_tree(tmp_path)) == expected_count
    assert read_tree(tmp_path, group_column="none").groups is None


def test_patient_in_two_splits_is_one_group(tmp_path):
    paths = [*expand_paths("train/{}/patient{}/0.png", PETS, 4), "test/cat/patient3/0.png"]
    write_tree(tmp_path, paths)
    assert count_groups(read_tree(tmp_path)) == 4


def test_manifest_beside_classes_adds_groups(tmp_path):
    paths = expand_paths("{}/{}.png", PETS, 8)
    rows = [(path, f"S{n // 2}") for n, path in enumerate(paths)]
    write_tree(tmp_path, paths, {"scans.csv": format_csv("file,study", rows)})
    assert count_groups(read_tree(tmp_path)) == 8


def test_table_beside_the_manifest_adds_groups(tmp_path):
    write_manifest(tmp_path, {})
    write_tree(
        tmp_path, texts={"b.csv": format_csv("image,lesion", [(n, n // 4) for n in range(48)])}
    )
    assert count_groups(read_tree(tmp_path / "a.csv")) == 12


def test_each_sample_keeps_the_spelling_of_its_group(tmp_path):
    def get_patient(n):
        return ("AP {}", "ap  {}")[n % 2].format(n // 4)

    write_manifest(tmp_path, {"patient": get_patient})
    samples = read_tree(tmp_path)
    assert (count_groups(samples), samples.groups[1]) == (12, "AP 0")
    assert samples.group_spellings.tolist() == list(map(get_patient, range(48)))


@pytest.mark.parametrize("seed", range(5))
def test_samples_with_a_common_id_share_a_group(seed):
    rng = np.random.default_rng(seed)
    columns = [
        np.where(rng.random(300) < 0.6, rng.integers(200, size=300).astype(str), "") for _ in "ab"
    ]
    candidates = [GroupCandidate("", column.tolist(), Evidence.ENTITY) for column in columns]
    names = infer_groups(candidates, np.arange(300) % 2, np.zeros(300, int)).names
    for column in columns:
        assert all(len(set(names[column == value])) == 1 for value in set(column) - {""})
    assert len(set(names)) > 50
