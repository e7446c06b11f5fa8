"""Stored keys and values that must survive any renaming in the code.

Never regenerate or edit a file in `golden/` to make a test pass: add a file for a new field.
`journal.jsonl`, `format-4*/journal.jsonl` and `model.json` hold synthetic values, so that
every field, including `format`, has a non-default value at least once. `interrupted-run/` is a
search on the digits that was killed halfway through its final training.
"""

import json
import shutil
from typing import get_args

import msgspec
import pytest
from networks import create_random_dataset, run_job
from safetensors.numpy import load_file
from stored_files import GOLDEN_DIRECTORY, assert_subset, convert_to_json_value, read_events

import evocnn
from evocnn.architecture.text import parse_architecture
from evocnn.backends.config import ExecutionConfig
from evocnn.backends.failures import FailureCode
from evocnn.backends.jobs import Job, TrainSpec
from evocnn.evolution import Settings
from evocnn.export.model_spec import ModelSpec
from evocnn.nn.recipe import create_recipe
from evocnn.storage.events import Event
from evocnn.storage.run_directory import RunDirectory
from evocnn.storage.run_state import Candidate

FORMAT_4_DIRECTORY = GOLDEN_DIRECTORY / "format-4"
GOLDEN_JOURNAL_DIRECTORIES = [GOLDEN_DIRECTORY, *sorted(GOLDEN_DIRECTORY.glob("format-4*"))]
GOLDEN_EVENTS = [event for path in GOLDEN_JOURNAL_DIRECTORIES for event in read_events(path)]
GOLDEN_MODEL_JSONS = [path.read_bytes() for path in sorted(GOLDEN_DIRECTORY.rglob("model.json"))]
INTERRUPTED_RUN = GOLDEN_DIRECTORY / "interrupted-run"
INTERRUPTED_ARCHITECTURE = "conv3-16 max2 conv3-32 max2 flatten"

PINNED_ARCHITECTURE = "conv3-4 max2 skip(sepconv3-4 conv3-4) dropout-0.1 global-average dense-6"
EXPECTED_WEIGHT_KEYS = """
    conv1.kernel
    conv2.depthwise.kernel conv2.pointwise.kernel
    conv3.kernel
    dense1.bias dense1.kernel
    dense2.bias dense2.kernel
    norm1.bias norm1.mean norm1.scale norm1.var
    norm2.bias norm2.mean norm2.scale norm2.var
    norm3.bias norm3.mean norm3.scale norm3.var
    norm4.bias norm4.mean norm4.scale norm4.var
"""
# The index in `moments.<index>.` depends on how the network is partitioned for compilation.
EXPECTED_OPTIMIZER_KEYS = {
    "muon": """
        moments.0.kernel.first
        moments.1.bias.first moments.1.bias.second moments.1.bias.steps moments.1.scale.first
        moments.1.scale.second moments.1.scale.steps
        moments.2.depthwise.kernel.first moments.2.pointwise.kernel.first
        moments.3.bias.first moments.3.bias.second moments.3.bias.steps moments.3.scale.first
        moments.3.scale.second moments.3.scale.steps
        moments.4.kernel.first
        moments.5.bias.first moments.5.bias.second moments.5.bias.steps moments.5.scale.first
        moments.5.scale.second moments.5.scale.steps
        moments.6.bias.first moments.6.bias.second moments.6.bias.steps moments.6.kernel.first
        moments.6.kernel.second moments.6.kernel.steps
        moments.7.bias.first moments.7.bias.second moments.7.bias.steps moments.7.scale.first
        moments.7.scale.second moments.7.scale.steps
        moments.8.bias.first moments.8.bias.second moments.8.bias.steps moments.8.kernel.first
        moments.8.kernel.second moments.8.kernel.steps
    """,
    "sgd": """
        moments.0.kernel.first
        moments.1.bias.first moments.1.scale.first
        moments.2.depthwise.kernel.first moments.2.pointwise.kernel.first
        moments.3.bias.first moments.3.scale.first
        moments.4.kernel.first
        moments.5.bias.first moments.5.scale.first
        moments.6.bias.first moments.6.kernel.first
        moments.7.bias.first moments.7.scale.first
        moments.8.bias.first moments.8.kernel.first
    """,
    "adagrad": """
        moments.0.kernel.second
        moments.1.bias.second moments.1.scale.second
        moments.2.depthwise.kernel.second moments.2.pointwise.kernel.second
        moments.3.bias.second moments.3.scale.second
        moments.4.kernel.second
        moments.5.bias.second moments.5.scale.second
        moments.6.bias.second moments.6.kernel.second
        moments.7.bias.second moments.7.scale.second
        moments.8.bias.second moments.8.kernel.second
    """,
    "adam": """
        moments.0.kernel.first moments.0.kernel.second moments.0.kernel.steps
        moments.1.bias.first moments.1.bias.second moments.1.bias.steps moments.1.scale.first
        moments.1.scale.second moments.1.scale.steps
        moments.2.depthwise.kernel.first moments.2.depthwise.kernel.second
        moments.2.depthwise.kernel.steps moments.2.pointwise.kernel.first
        moments.2.pointwise.kernel.second moments.2.pointwise.kernel.steps
        moments.3.bias.first moments.3.bias.second moments.3.bias.steps moments.3.scale.first
        moments.3.scale.second moments.3.scale.steps
        moments.4.kernel.first moments.4.kernel.second moments.4.kernel.steps
        moments.5.bias.first moments.5.bias.second moments.5.bias.steps moments.5.scale.first
        moments.5.scale.second moments.5.scale.steps
        moments.6.bias.first moments.6.bias.second moments.6.bias.steps moments.6.kernel.first
        moments.6.kernel.second moments.6.kernel.steps
        moments.7.bias.first moments.7.bias.second moments.7.bias.steps moments.7.scale.first
        moments.7.scale.second moments.7.scale.steps
        moments.8.bias.first moments.8.bias.second moments.8.bias.steps moments.8.kernel.first
        moments.8.kernel.second moments.8.kernel.steps
    """,
}


def decode_event(stored):
    return msgspec.json.decode(json.dumps(stored), type=Event)


def collect_record_types(type_info, records):
    """Add every struct and dataclass that is reachable from `type_info` to `records`, by class."""
    if isinstance(type_info, msgspec.inspect.StructType | msgspec.inspect.DataclassType):
        if type_info.cls not in records:
            records[type_info.cls] = type_info.fields
            collect_record_types(tuple(field.type for field in type_info.fields), records)
    elif isinstance(type_info, msgspec.inspect.Type):
        collect_record_types(msgspec.structs.astuple(type_info), records)
    elif isinstance(type_info, tuple):
        for item in type_info:
            collect_record_types(item, records)


def iterate_non_default_fields(value, records):
    """Yield the class and name of every field within `value` that differs from its default."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from iterate_non_default_fields(item, records)
    for field in records.get(type(value), ()):
        has_factory = field.default_factory is not msgspec.NODEFAULT
        default = field.default_factory() if has_factory else field.default
        if (field_value := getattr(value, field.name)) != default:
            yield type(value), field.name
        yield from iterate_non_default_fields(field_value, records)


def find_unpinned_fields(events):
    """Return the stored fields that have their default throughout `events` and `model.json`."""
    records = {}
    collect_record_types(msgspec.inspect.multi_type_info([Event, ModelSpec]), records)
    specs = [msgspec.json.decode(text, type=ModelSpec) for text in GOLDEN_MODEL_JSONS]
    values = [*map(decode_event, events), *specs]
    pinned = set(iterate_non_default_fields(values, records))
    fields = {(record, field.name) for record in records for field in records[record]}
    return {f"{record.__name__}.{name}" for record, name in fields - pinned}


def create_checkpoint(architecture_text):
    """Return the weights and optimizer state after one step of an unfinished schedule."""
    architecture = parse_architecture(architecture_text, (8, 8, 1), 3)
    training = TrainSpec(create_recipe(architecture.config, 2), 1, seed=0, end_progress=0.5)
    job = Job(architecture, ExecutionConfig(8, numpy_optimizer=True), training=training)
    return run_job(job, create_random_dataset(architecture)).weights


@pytest.mark.parametrize("stored", GOLDEN_EVENTS, ids=lambda event: event["event"])
def test_event_round_trip_preserves_stored_keys_and_values(stored):
    assert_subset(stored, convert_to_json_value(decode_event(stored)))


def test_model_json_round_trip_preserves_stored_keys_and_values():
    for text in GOLDEN_MODEL_JSONS:
        spec = msgspec.json.decode(text, type=ModelSpec)
        assert_subset(json.loads(text), convert_to_json_value(spec))


def test_golden_files_set_every_stored_field_to_a_non_default_value():
    assert find_unpinned_fields(GOLDEN_EVENTS) == set()


def test_fields_that_no_golden_file_sets_are_detected():
    unpinned = find_unpinned_fields(read_events(GOLDEN_DIRECTORY))
    assert {"CandidateFailed.code", "Plan.platform", "BackendOptions.autotune"} <= unpinned


def test_golden_journal_contains_every_event_tag():
    tags = {event_type.__struct_config__.tag for event_type in get_args(Event)}
    assert tags == {event["event"] for event in GOLDEN_EVENTS}


def test_stored_settings_keys_are_accepted():
    (started,) = read_events(GOLDEN_DIRECTORY, "started")
    assert Settings(**started["options"]["settings"]) != Settings()


def test_golden_journal_contains_every_failure_code():
    codes = {event["code"] for event in read_events(FORMAT_4_DIRECTORY, "failed")}
    assert codes == set(FailureCode)


def test_format_4_failure_ends_the_listed_finalists():
    finalists = RunDirectory(FORMAT_4_DIRECTORY).read_state().current_round.finalists
    assert [finalist.has_failed for finalist in finalists] == [True, True]
    assert [len(finalist.checkpoints) for finalist in finalists] == [0, 1]


def test_vaccine_operator_name_is_written_and_recognized():
    stored = read_events(GOLDEN_DIRECTORY, "proposed")[0]
    assert stored["proposal"]["operators"] == ["vaccine"]
    assert Candidate(decode_event(stored)).is_baseline

    evolution = evocnn.Evolution([evocnn.Gene("width", (16, 32))], vaccines=[{"width": 32}])
    evolution.tell(evolution.ask(), 1.0)
    assert evolution.best.proposal.operators == ("vaccine",)


def test_interrupted_run_resumes_from_its_checkpoint(cli, tmp_path):
    run_directory = shutil.copytree(INTERRUPTED_RUN, tmp_path / "run")
    assert evocnn.open(run_directory).state == "interrupted"

    cli("resume", run_directory)
    run = evocnn.open(run_directory)
    assert run.state == "finished"
    assert run.best.test["accuracy"] > 0.9
    # A final training that restarted would also reach that accuracy, but would repeat its progress.
    progress = [event["progress"] for event in read_events(run_directory, "advanced")]
    assert progress == sorted(set(progress))


@pytest.mark.slow
def test_stored_checkpoint_keys_equal_current_keys():
    """A missing `moments.*` key raises no error on resume: it resets that optimizer state."""
    file_name = read_events(INTERRUPTED_RUN, "advanced")[-1]["weights"]
    stored = load_file(INTERRUPTED_RUN / "weights" / file_name)
    assert any(key.startswith("moments.") for key in stored)
    assert set(create_checkpoint(INTERRUPTED_ARCHITECTURE)) == set(stored)


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", EXPECTED_OPTIMIZER_KEYS)
def test_checkpoint_keys_equal_pinned_keys(optimizer):
    expected = {*EXPECTED_WEIGHT_KEYS.split(), *EXPECTED_OPTIMIZER_KEYS[optimizer].split()}
    assert set(create_checkpoint(f"{PINNED_ARCHITECTURE} with {optimizer}")) == expected
