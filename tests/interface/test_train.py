"""A user's architecture: training it, searching from it, ensembles and transfer learning."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits

import evocnn
from evocnn.data.splitting.sample_hashes import compute_sample_hashes
from evocnn.data.splitting.split_dataset import split_dataset

ARCHITECTURE = "conv3-16 max2 skip(conv3-16) flatten dropout-0.1"
DIGITS = load_digits()


def export_and_load(run, directory):
    model = runpy.run_path(str(run.export(directory) / "model.py"))
    return model, model["load"]()


def read_split_indices(run):
    with np.load(Path(run) / "splits.npz") as splits:
        return {name: set(splits[name].tolist()) for name in ("train", "validation", "test")}


@pytest.fixture(scope="module")
def trained_run(cli, tmp_path_factory):
    run = tmp_path_factory.mktemp("trained") / "run"
    cli("train", ARCHITECTURE, "digits", "--ensemble", 2, "--time", "12s", "--out", run)
    return run


def test_train_creates_a_run_that_can_be_shown_and_exported(cli, trained_run, tmp_path):
    results = cli.show_json(trained_run)
    (candidate,) = results["candidates"]
    assert candidate["architecture"] == results["best"]["architecture"] == ARCHITECTURE
    assert results["best"]["parameters"] == 2 * candidate["parameters"]
    assert results["best"]["test"]["accuracy"] > 0.9
    model, network = export_and_load(evocnn.open(trained_run), tmp_path)
    assert not np.allclose(network.member1.conv1.kernel[...], network.member2.conv1.kernel[...])
    network.train()
    x = model["preprocess"](DIGITS.images[:4])
    assert not np.allclose(network(x), network(x))  # Dropout is active in training mode.
    assert "trains one network" in cli("resume", trained_run, "--candidates", 2, status=2).stderr
    assert "no candidate 5" in cli("train", f"{trained_run}:5", "digits", status=2).stderr


@pytest.fixture(scope="module")
def ensemble_run(cli, small_space_args, trained_run, tmp_path_factory):
    run = tmp_path_factory.mktemp("ensemble") / "run"
    options = ("--candidates", 4, "--ensemble", 3, "--max-bytes", "90kB", "--augment", "shift")
    cli(
        "search",
        "digits",
        "--start-from",
        f"{trained_run}:0",
        *options,
        *small_space_args,
        "--out",
        run,
    )
    return evocnn.open(run)


def test_a_time_series_uses_the_signal_search_space(cli, tmp_path):
    y = np.arange(90) % 2
    x = np.sin(np.arange(24) * (0.4 + y[:, None]) + np.arange(90)[:, None])
    np.savez(tmp_path / "waves.npz", x=x, y=y)
    options = ("--candidates", 1, "--augment", "none", "--out", tmp_path / "run")
    assert "Space   signal" in cli("search", tmp_path / "waves.npz", *options).stderr
    assert cli.show_json(tmp_path / "run")["best"]["test"]["accuracy"] == 1
    rejected = cli(
        "search", tmp_path / "waves.npz", *options, "--resume", "--space", "lenet", status=2
    )
    assert "a different --space" in rejected.stderr


def test_a_search_starts_from_the_users_architecture(ensemble_run):
    assert ensemble_run.candidates[0].architecture == ARCHITECTURE


def test_an_ensemble_is_exported_as_one_model_within_the_size_limit(ensemble_run, tmp_path):
    assert len({member.architecture for member in ensemble_run.best.members}) == 3
    model, network = export_and_load(ensemble_run, tmp_path)
    assert (tmp_path / "weights.safetensors").stat().st_size <= 90_000
    indices = sorted(read_split_indices(ensemble_run.path)["test"])
    probabilities = model["predict"](network, DIGITS.images[indices])
    np.testing.assert_allclose(
        probabilities, ensemble_run.predict(DIGITS.images[indices]), atol=1e-4
    )
    accuracy = np.mean(probabilities.argmax(axis=1) == DIGITS.target[indices])
    assert accuracy == pytest.approx(ensemble_run.best.test["accuracy"], abs=1e-4)


def test_an_ensemble_interrupted_between_members_resumes_to_the_same_model(ensemble_run, tmp_path):
    run = shutil.copytree(ensemble_run.path, tmp_path / "run")
    lines = (run / "journal.jsonl").read_text().splitlines(keepends=True)
    second_start = [
        index for index, line in enumerate(lines) if json.loads(line)["event"] == "chosen"
    ][1]
    (run / "journal.jsonl").write_text("".join(lines[:second_start]))
    assert evocnn.resume(run, quiet=True).best == ensemble_run.best


def test_a_failed_final_training_falls_back_to_the_next_candidate(ensemble_run, tmp_path):
    run = shutil.copytree(ensemble_run.path, tmp_path / "run")
    events = [json.loads(line) for line in (run / "journal.jsonl").read_text().splitlines()]
    first_start = next(index for index, event in enumerate(events) if event["event"] == "chosen")
    events[0]["options"]["ensemble"], events[first_start]["recipe"]["other_rate"] = 1, 1e38
    (run / "journal.jsonl").write_text(
        "".join(f"{json.dumps(e)}\n" for e in events[: first_start + 1])
    )
    resumed = evocnn.resume(run, quiet=True)
    assert [c.id for c in resumed.candidates if c.reason] == [ensemble_run.best.id]
    assert resumed.best.id != ensemble_run.best.id
    assert resumed.best.test["accuracy"] > 0.8


def test_transfer_copies_weights_and_never_evaluates_on_pretraining_samples(trained_run, tmp_path):
    source = shutil.copytree(trained_run, tmp_path / "source")
    rescaled = DIGITS.images[:900] / 16, DIGITS.target[:900]
    options = {"time": "1s", "split_seed": 5, "augment": "none", "quiet": True}
    target = evocnn.train(source, rescaled, init_from=source, out=tmp_path / "target", **options)
    shutil.rmtree(source)
    pretraining_indices, splits = (
        read_split_indices(trained_run)["train"],
        read_split_indices(target.path),
    )
    assert splits["test"]
    assert not pretraining_indices & (splits["validation"] | splits["test"])
    target_kernel = export_and_load(target, tmp_path / "target_export")[1].conv2.kernel[...]
    source_kernel = export_and_load(evocnn.open(trained_run), tmp_path / "source_export")[
        1
    ].member1.conv2.kernel[...]
    top_rows = [np.ravel(kernel[0]) for kernel in (target_kernel, source_kernel)]
    assert np.corrcoef(top_rows)[0, 1] > 0.9
    with pytest.raises(evocnn.InputError, match="can take no layer from"):
        evocnn.train(
            "lenet5", "digits", init_from=trained_run, out=tmp_path / "incompatible", **options
        )
    assert not (tmp_path / "incompatible").exists()


def test_a_pretraining_sample_and_its_group_leave_a_predefined_test_split():
    x, y = DIGITS.images[:600], DIGITS.target[:600]
    data = {"train": (x[:400], y[:400]), "test": (x[400:], y[400:])}
    groups = {"train": np.arange(400) // 2, "test": np.arange(400, 600) // 2}
    samples, is_pretrained = (
        evocnn.inspect(data, groups=groups).dataset.samples,
        np.arange(600) % 4 == 0,
    )
    indices = split_dataset(samples, pretrained_mask=is_pretrained).indices
    assert set(indices["test"]) == {row for row in range(400, 600) if row % 4 > 1}
    assert all(row % 4 > 1 for row in indices["validation"])
    with pytest.raises(evocnn.InputError, match="class '3' in your test split"):
        split_dataset(samples, pretrained_mask=y == 3)
    with pytest.raises(evocnn.InputError, match="Add new samples"):
        split_dataset(samples, pretrained_mask=np.ones(600, bool))


def test_sample_hashes_match_only_the_same_sample_in_another_format():
    def compute_hashes(x):
        return compute_sample_hashes(evocnn.inspect((x, np.arange(len(x)) % 2)).dataset.samples)

    gray = np.random.default_rng(0).integers(0, 256, (40, 9, 12), np.uint8)
    color = np.stack([(gray - 99.0) / 58] * 3, axis=1)
    expected = [True] * 20 + [False] * 20
    assert (
        np.isin(compute_hashes(color), compute_hashes(gray[:20])).any(axis=1).tolist() == expected
    )
    smooth = np.sort(gray.reshape(40, -1), axis=1)
    is_match = np.isin(compute_hashes(smooth / 255), compute_hashes(smooth[:20])).any(axis=1)
    assert is_match.tolist() == expected
