"""A dataset's own validation split is reported beside a test split that is drawn from training."""

import numpy as np
import pytest
from virtual_time import create_host, simulate_run

import evocnn
from evocnn.cli.output import print_run_summary


@pytest.mark.parametrize(("held_out", "expected"), [("validation", True), ("test", False)])
def test_a_published_validation_split_is_reported(tmp_path, capsys, held_out, expected):
    x, y = np.random.default_rng(0).normal(size=(400, 8, 8)), np.arange(400) % 2
    data = {"train": (x[:300], y[:300]), held_out: (x[300:], y[300:])}
    with simulate_run(create_host()):
        run = evocnn.train("mlp", data, time=10, out=tmp_path, quiet=True)
    print_run_summary(run)
    accuracy = f"{run.best.validation['accuracy']:.4f}"
    assert (f"Validation   accuracy {accuracy}" in capsys.readouterr().out) == expected
    assert run.results.is_validation_published == expected
