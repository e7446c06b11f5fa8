"""Model selection by a custom fitness function."""

import pytest

import evocnn


def test_fitness_selects_the_best_model_and_is_required_to_resume(cli, small_space_args, tmp_path):
    def negate_size(metrics, parameters, macs):
        assert 0 <= metrics["accuracy"] <= 1 < parameters < macs
        return -parameters if parameters < 6000 else float("nan")

    options = {"space": small_space_args[1], "workers": 2, "augment": "none", "quiet": True}
    run = evocnn.search("digits", candidates=5, fitness=negate_size, out=tmp_path, **options)
    assert run.best.parameters == min(row.parameters for row in run.candidates)
    assert {row.status for row in run.candidates if row.parameters >= 6000} == {"failed"}
    assert run.candidate(run.best.id).fitness == -run.best.parameters
    assert "function negate_size" in cli("resume", tmp_path, "--time", "5s", status=2).stderr
    with pytest.raises(evocnn.InputError, match="three arguments"):
        evocnn.search("digits", fitness=lambda metrics: 1, out=tmp_path / "other")
