"""The options schema: Python keywords, flags, `--config` files, error messages and `--resume`."""

import inspect
import shlex
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

import evocnn
from evocnn.api.options import get_command_options
from evocnn.cli.commands import app
from evocnn.cli.options import SETTING_HELP
from evocnn.errors import format_option
from evocnn.storage.command import format_command
from evocnn.storage.options import Options
from evocnn.storage.run_directory import RunDirectory
from evocnn.workers.machine import Machine
from experiments.simulation import SimulatedHost

DATA_DEFAULTS = {"split_seed": 0, "resplit": False, "quiet": False} | dict.fromkeys(
    ("groups", "kind", "channels", "size", "path_column", "label_column", "split_column"), None
)
DATA_DEFAULTS |= dict.fromkeys(("group_column", "group_pattern", "split", "folds", "fold"))
DATA_DEFAULTS |= dict.fromkeys(("label_pattern", "root", "value_columns"))
TRAIN_DEFAULTS = (
    DATA_DEFAULTS
    | dict.fromkeys(("out", "time", "init_from", "workers", "scheduler", "metric", "positive"))
    | {"ensemble": 1, "seed": 0, "backend": "auto", "backend_options": ""}
    | {"augment": "auto", "resume": False}
)
SEARCH_DEFAULTS = (
    TRAIN_DEFAULTS
    | dict.fromkeys(("candidates", "space", "start_from", "fitness", "settings"))
    | dict.fromkeys(("max_params", "max_macs", "max_bytes"))
    | {"strategy": "immune", "without": ()}
)
RESUME_DEFAULTS = {"quiet": False} | dict.fromkeys(
    ("time", "candidates", "data", "workers", "scheduler", "backend", "backend_options", "fitness")
)


@pytest.fixture(autouse=True)
def enter_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def skip_execution(monkeypatch):
    """A command only creates its journal."""
    monkeypatch.setattr("evocnn.api.search.execute_run", lambda *arguments: None)
    monkeypatch.setattr("evocnn.cli.output.print_run_summary", lambda run: None)


def invoke(command):
    return CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)


def get_error(command):
    with pytest.raises(evocnn.InputError) as error:
        invoke(command)
    return str(error.value)


def read_state(path="run"):
    return RunDirectory(Path(path)).read_state()


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("search", SEARCH_DEFAULTS),
        ("train", TRAIN_DEFAULTS),
        ("resume", RESUME_DEFAULTS),
        ("inspect", DATA_DEFAULTS),
    ],
)
def test_keywords_and_flags_are_those_of_the_release(command, expected):
    function = getattr(evocnn, command)
    parameters = inspect.signature(function).parameters.values()
    keywords = [parameter for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY]
    assert {keyword.name: keyword.default for keyword in keywords} == expected
    for option in get_command_options(command).values():
        assert f"{option.name}: {option.help}" in function.__doc__
    flags = {parameter.name for parameter in typer.main.get_command(app).commands[command].params}
    cli_only = {"data", "run", "architecture", "config", "json", "csv", *SETTING_HELP}
    assert flags - cli_only == set(expected) - {"data", "groups", "fitness", "settings"}


def test_an_unknown_keyword_raises_type_error():
    with pytest.raises(TypeError, match="tiem"):
        evocnn.search("digits", tiem="1m")
    with pytest.raises(TypeError, match="max_params"):
        evocnn.train("lenet5", "digits", max_params=10)
    with pytest.raises(TypeError, match="seed"):
        evocnn.inspect("digits", seed=1)


def test_default_keywords_and_flags_store_the_default_options(skip_execution):
    evocnn.search("digits", out="python")
    invoke("search digits --out cli")
    assert read_state("python").options == read_state("cli").options == Options()


@pytest.mark.parametrize(
    "command",
    [
        "search digits --time 90s --candidates 5 --space lenet --ensemble 2 --seed 3 --workers 2 "
        "--max-params 50000 --strategy greedy --without tabu,racing --augment none --metric auc "
        "--backend fused --backend-options batch_size=64 --size 6x8 --split 0.7/0.15/0.15 "
        "--resplit --folds 5 --fold 2 --population 4 --crossover-rate 0.5 --start-from lenet5",
        "train 'conv3-8 flatten' digits --split-seed 1 --augment shift,zoom --kind image",
    ],
)
def test_the_quoted_command_repeats_the_flags(skip_execution, command):
    invoke(f"{command} --out run")
    assert format_command(read_state()) == f"evocnn {command}"


def test_errors_name_the_flag_in_the_cli_and_the_parameter_in_python():
    assert get_error("search digits --max-macs many").startswith("--max-macs many: ")
    assert "--resume requires --out" in get_error("search digits --resume")
    assert format_option("max_macs") == "max_macs="
    with pytest.raises(evocnn.InputError, match=r"^max_macs='many': "):
        evocnn.search("digits", max_macs="many")
    with pytest.raises(evocnn.InputError, match="resume=True requires out="):
        evocnn.search("digits", resume=True)


@pytest.mark.parametrize(
    ("name", "value"), [("augment", False), ("settings", 3), ("space", 1), ("backend_options", [])]
)
def test_a_keyword_of_the_wrong_type_raises_an_input_error(name, value):
    expected = f"^{name}= does not accept the type {type(value).__name__}. "
    with pytest.raises(evocnn.InputError, match=expected):
        evocnn.search("digits", **{name: value})


def test_the_process_prints_an_input_error_and_exits_with_status_2(cli):
    stderr = cli("search", "digits", "--workers", 0, status=2).stderr
    assert stderr.startswith("Error: --workers 0: The value must be an integer from 1 to")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--time soon", "like 90s"),
        ("--candidates 0", "like 24"),
        ("--space huge", "one of: default, lenet"),
        ("--strategy magic", "Choose from: immune"),
        ("--without tabou", "Did you mean 'tabu'?"),
        ("--augment none,shift", "cannot be combined"),
        ("--backend fuse", "Did you mean 'fused'?"),
        ("--backend-options batch=64", "Choose from: batch_size"),
        ("--backend-options batch_size=1", ">= 4 - at `batch_size`"),
        ("--workers 0", "from 1 to"),
        ("--population 1", "at least 2"),
        ("--start-from lenet-4", "Did you mean 'lenet5'?"),
        ("--ensemble 0", "from 1 to"),
        ("--metric top5", "Choose from: accuracy"),
    ],
)
def test_an_invalid_value_is_explained_and_creates_no_files(tmp_path, arguments, expected):
    message = get_error(f"search digits {arguments} --out run")
    assert message.startswith(f"{arguments}: ")
    assert expected in message
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("missing.npz", "missing.npz"),
        ("digits --max-params 10", "The smallest is conv"),
        ("digits --max-bytes 1KiB", "MACs and 2,"),
        ("digits --start-from mlp --max-macs 1k", "start from exceeds the constraints"),
        ("digits --init-from nowhere", "There is no run at"),
    ],
)
def test_input_rejected_after_startup_leaves_no_files(tmp_path, arguments, expected):
    with SimulatedHost(Machine("simulated", (0, 1), 2, 10**10)).replace_local_workers():
        assert expected in get_error(f"search {arguments} --out run")
    assert not list(tmp_path.iterdir())


def test_resume_compares_all_options_except_those_of_the_machine(skip_execution):
    command = "search digits --out run --resume --workers 2"
    invoke(command)
    assert invoke(f"{command} --workers 1 --backend fused --time 5s").exit_code == 0
    message = get_error(f"{command} --seed 1 --size 4 --tenure 3")
    assert "a different --seed and --size and --tenure." in message
    assert "command" in get_error("train lenet5 digits --out run --resume").partition(".")[0]


def test_the_command_line_overrides_a_config_file(skip_execution):
    config = "[Search]\ndata = 'digits'\ncandidates = 9\nseed = 7\nMax-Params = '20k'\n"
    config += "without = ['tabu', 'model']\nsplit = [70, 15, 15]\nresplit = true\ntenure = 3\n"
    Path("options.toml").write_text(config, "utf-8-sig")
    invoke("search --config options.toml --seed 2 --out run")
    assert format_command(read_state()) == (
        "evocnn search digits --candidates 9 --seed 2 --max-params 20000 --without tabu,model "
        "--split 0.7/0.15/0.15 --resplit --tenure 3"
    )


def test_a_config_file_can_disable_progress_output(skip_execution, monkeypatch):
    invocations = []
    monkeypatch.setattr("evocnn.api.search.execute_run", lambda *args: invocations.append(args[2]))
    Path("options.toml").write_text("quiet = true")
    invoke("search digits --config options.toml")
    assert [invocation.quiet for invocation in invocations] == [True]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("tiem = '1m'", "Did you mean 'time'"),
        ("time = 1m", 'like time = "10m"'),
        ("max-macs = 1\nmax_macs = 2", "one value"),
    ],
)
def test_an_invalid_config_file_is_explained(text, expected):
    Path("options.toml").write_text(text)
    assert expected in get_error("search digits --config options.toml")


def test_a_config_value_is_type_checked_like_a_flag():
    Path("options.toml").write_text("seed = 'one'")
    result = invoke("search digits --config options.toml")
    assert result.exit_code == 2
    assert "--seed" in result.stderr
