"""Reading a run from the outside, and waiting for a running one."""

import json
import time


def read_events(run):
    journal = run / "journal.jsonl"
    lines = journal.read_bytes().split(b"\n")[:-1] if journal.exists() else []
    return [json.loads(line) for line in lines]


def wait_for_event(process, run, kind, count=1):
    while sum(event["event"] == kind for event in read_events(run)) < count:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)


def read_results(cli, run):
    return {key: value for key, value in cli.show_json(run).items() if key != "seconds"}
