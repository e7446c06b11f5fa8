"""Paths of the stored fixtures, and functions that read, write and compare their JSON."""

import json
from pathlib import Path

import msgspec

GOLDEN_DIRECTORY = Path(__file__).parents[1] / "golden"
RELEASED_DIRECTORY = Path(__file__).parents[1] / "released_runs"


def read_events(directory, tag=None):
    """Return the journal's events as JSON objects, only those with `tag` if it is specified."""
    events = map(json.loads, (directory / "journal.jsonl").read_bytes().splitlines())
    return [event for event in events if tag in (None, event["event"])]


def write_events(directory, events):
    (directory / "journal.jsonl").write_text("".join(f"{json.dumps(event)}\n" for event in events))


def convert_to_json_value(value):
    return json.loads(msgspec.json.encode(value))


def assert_subset(expected, actual, path="$"):
    """Assert recursive equality of JSON values, except that objects in `actual` may add keys."""
    assert type(actual) is type(expected), f"{path} is {actual!r}, expected {expected!r}"
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{path}.{key} is missing"
            assert_subset(value, actual[key], f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), f"{path} is {actual!r}, expected {expected!r}"
        for index, value in enumerate(expected):
            assert_subset(value, actual[index], f"{path}[{index}]")
    else:
        assert actual == expected, f"{path} is {actual!r}, expected {expected!r}"
