"""The text output of `show`, and shell completion."""

import csv


def test_show_prints_the_layers_of_a_candidate(cli, image_run):
    candidate = cli.show_json(image_run, "--candidate", 3)
    layers, arguments = candidate["layers"], ("show", image_run, "--candidate", 3)
    assert sum(layer["parameters"] for layer in layers) == candidate["parameters"]
    assert (layers[0]["output"], layers[-1]["output"]) == ([8, 8, 1], [3])
    assert len(list(csv.DictReader(cli(*arguments, "--csv").stdout.splitlines()))) == len(layers)
    assert "convolution 3x3" in cli(*arguments).stdout


def test_shell_completes_command_names(cli):
    env = {"_EVOCNN_COMPLETE": "complete_bash", "COMP_WORDS": "evocnn re", "COMP_CWORD": "1"}
    assert sorted(cli(env=env).stdout.split()) == ["report", "resume"]
