"""Default options on inputs that can yield a wrong model."""

import re

import numpy as np
from run_inspection import read_events

NETWORK = "conv3-16 max2 conv3-32 flatten"


def test_mirror_image_classes_stay_distinct_among_symmetric_ones(cli, tmp_path):
    rng = np.random.default_rng(0)
    halves = rng.integers(0, 200, (24, 8, 8))
    prototypes = np.concatenate([[halves[0], halves[0, :, ::-1]], halves + halves[..., ::-1]])
    labels = np.arange(2600) % len(prototypes)
    x = prototypes[labels] + rng.normal(0, 30, (len(labels), 8, 8))
    np.savez(data := tmp_path / "data.npz", x=x.astype(np.float32), y=labels)
    cli("search", data, "--start-from", NETWORK, "--candidates", 1, "--out", tmp_path / "run")
    events = {event["event"]: event for event in read_events(tmp_path / "run")}
    recipe = events["chosen"]["recipe"]
    assert recipe["augmentation"]["mirror"] and recipe["unflipped_classes"] == [0, 1]
    assert "mirror" not in events["finished"]["augmentation"]
    cli("predict", tmp_path / "run", data, "--out", tmp_path / "labels.csv")
    predicted = np.genfromtxt(tmp_path / "labels.csv", int, delimiter=",", names=True)["label"]
    assert (predicted == labels).all()


def test_a_model_at_chance_fails_the_run(cli, tmp_path):
    x = np.random.default_rng(0).integers(0, 256, (400, 8, 8), np.uint8)
    np.savez(data := tmp_path / "noise.npz", x=x, y=np.arange(400) % 2)
    arguments = (
        "search",
        data,
        "--start-from",
        NETWORK,
        "--candidates",
        1,
        "--out",
        tmp_path / "run",
    )
    process = cli(*arguments, status=1)
    assert "no better than chance" in process.stderr and "accuracy" not in process.stdout


def test_a_budget_that_cannot_be_kept_is_refused_with_both_remedies(cli, tmp_path):
    x = np.random.default_rng(0).integers(0, 256, (20, 500_000), np.uint8)
    np.savez(data := tmp_path / "long.npz", x=x, y=np.arange(20) % 2)
    process = cli("search", data, "--time", "10s", "--out", tmp_path / "run", status=2)
    assert re.search(r"--time \d+s.*--size \d+", process.stderr)
    assert not (tmp_path / "run").exists()
