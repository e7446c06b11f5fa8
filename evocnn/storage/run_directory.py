"""Reading and writing a run directory, so that a kill at any time loses no finished work."""

import os
import shlex
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from evocnn.errors import InputError
from evocnn.files import TEMP_FILE_PATTERN, create_directory, open_atomic
from evocnn.storage.events import FORMAT, BudgetAdded, Event, RunStarted, RunStatus
from evocnn.storage.journal_lines import SUFFIX_LENGTH, encode_lines, verify_line
from evocnn.storage.locking import RunLock
from evocnn.storage.migrations.events import EventMigrator
from evocnn.storage.run_state import RunState
from evocnn.storage.weight_files import encode_weights, read_weights

if TYPE_CHECKING:
    from evocnn.nn.weights import Weights

PRETRAINED_WEIGHTS_FILE = "inherited.safetensors"
"""A copy of the weights of the run that `init_from` names."""


class _Header(msgspec.Struct):
    format: int


def read_format_version(record: bytes) -> int:
    return msgspec.json.decode(record, type=_Header).format


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.journal = path / "journal.jsonl"
        self.weights = path / "weights"
        self.splits = path / "splits.npz"
        self.predictions = path / "test_predictions.npz"
        self.predictions_csv = path / "test_predictions.csv"
        self.scratch = path / "scratch"
        """The dataset as the workers map it. It exists only while the run is running."""
        self.lock = RunLock(path)

    def get_child_run(self, candidate_id: int) -> "RunDirectory":
        """Return the run that gives a candidate other than the best its own final training."""
        return RunDirectory(self.path / "candidates" / str(candidate_id))

    def read_child_runs(self) -> dict[int, RunState]:
        names = (journal.parent.name for journal in self.path.glob("candidates/*/journal.jsonl"))
        states = {}
        for candidate_id in sorted(int(name) for name in names if name.isdecimal()):
            with suppress(InputError):  # Corruption is reported when that candidate is exported.
                states[candidate_id] = self.get_child_run(candidate_id).read_state()
        return states

    def _read_lines(self) -> list[bytes]:
        """Return the journal's complete lines. A kill may have truncated the last."""
        return self.journal.read_bytes().split(b"\n")[:-1] if self.journal.is_file() else []

    def get_journal_size(self) -> int:
        return self.journal.stat().st_size if self.journal.is_file() else 0

    def has_journal(self) -> bool:
        return len(self._read_lines()) >= 2

    def is_empty(self) -> bool:
        """Ignore the files that a search may leave if it is killed as it starts."""
        if not self.path.is_dir():
            return not self.path.exists()
        return set(self.path.iterdir()) <= {*self.lock.files, *self._list_temp_files()}

    def list_files(self) -> list[Path]:
        """Return the files that the run's results depend on, which no output may overwrite."""
        patterns = (
            self.journal.name,
            "*.npz",
            self.predictions_csv.name,
            "weights/*",
            "*.parquet/*",
        )
        directories = (self.path, *self.path.glob("candidates/*"))
        return [file for path in directories for name in patterns for file in path.glob(name)]

    def _list_temp_files(self) -> list[Path]:
        """Return those of the files that only the holder of the lock writes."""
        names = {self.journal.name, self.predictions_csv.name}
        return [
            file
            for file in self.path.iterdir()
            if (match := TEMP_FILE_PATTERN.fullmatch(file.name))
            and (match["name"] in names or match["name"].endswith(".npz"))
        ]

    def read_state(self) -> RunState:
        return self._replay_journal()[0]

    def read_events(self) -> list[Event]:
        return self._replay_journal()[1]

    def _replay_journal(self) -> tuple[RunState, list[Event]]:
        lines, migrator, events = self._read_lines(), EventMigrator(), list[Event]()
        if not lines and not self.get_journal_size():
            raise InputError(
                f"There is no run at {self.path}. Specify a directory that `evocnn search` created."
            )

        def decode_next_line(event_type: Any, state: RunState | None = None) -> Any:
            verify_line(lines, len(events))
            return migrator.decode_line(lines[len(events)], event_type, state)

        try:
            if lines and read_format_version(lines[0]) > FORMAT:
                raise InputError(f"{self.path} was written by a newer evocnn. Upgrade to open it.")
            if len(lines) < 2:  # The first two are written atomically.
                raise msgspec.DecodeError("it is truncated")
            events.append(started := decode_next_line(RunStarted))
            events.append(budget := decode_next_line(BudgetAdded))
            state = RunState(started, budget)
            while len(events) < len(lines):
                state.apply_event(event := decode_next_line(Event, state))
                events.append(event)
        except (msgspec.DecodeError, UnicodeError, LookupError, RecursionError) as error:
            raise InputError(
                f"Line {len(events) + 1} of {self.journal} is corrupt ({error}). "
                "Restore the run from a backup, or start a new search."
            ) from None
        return state, events

    def get_status(self, state: RunState) -> RunStatus:
        if state.current_round.finished:
            return "finished"
        return "running" if self.lock.is_held() else "interrupted"

    def create_journal(self, started: RunStarted, budget: BudgetAdded, *others: Event) -> None:
        self.rewrite_journal(0, [started, budget, *others])

    def rewrite_journal(self, line_count: int, events: Iterable[Event]) -> None:
        """Atomically replace all but the first `line_count` lines with `events`."""
        lines = self._read_lines()[:line_count]
        with open_atomic(self.journal) as file:
            file.writelines(line + b"\n" for line in lines)
            file.writelines(encode_lines(events, *lines[-1:]))

    def append_event(self, event: Event) -> None:
        self.lock.check_ownership()
        with self.journal.open("a+b") as journal:
            journal.seek(max(journal.tell() - SUFFIX_LENGTH - 1, 0))
            journal.writelines(encode_lines([event], journal.read()[:-1]))
            journal.flush()
            os.fsync(journal.fileno())

    def truncate_partial_line(self) -> None:
        os.truncate(self.journal, sum(len(line) + 1 for line in self._read_lines()))

    def save_weights(self, name: str, weights: "Weights") -> str:
        self.lock.check_ownership()
        create_directory(self.weights)
        with open_atomic(self.weights / name) as file:
            file.write(encode_weights(weights))
        return name

    def load_weights(self, name: str) -> "Weights":
        remedy = "Restore it from a backup, or start a new search"
        if name != PRETRAINED_WEIGHTS_FILE:
            remedy = (
                "Restore it from a backup, or train the architecture again with "
                f"`evocnn train {shlex.quote(str(self.path))} DATA`"
            )
        return read_weights(self.weights / Path(name).name, remedy)

    def check_weights(self, state: RunState) -> None:
        """Verify the pretrained and the best model's weights, which resuming cannot recompute."""
        if state.setup.pretrained_architecture:
            self.load_weights(PRETRAINED_WEIGHTS_FILE)
        for member in state.best_model.members if state.best_model else ():
            self.load_weights(member.weights)

    def clear_scratch(self) -> None:
        """Delete what a killed process has left."""
        for file in self._list_temp_files():
            file.unlink()
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.scratch.mkdir()

    def delete_unused_checkpoints(self, referenced_names: set[str]) -> None:
        for file in self.weights.glob("candidate-*"):
            if file.name not in referenced_names:
                file.unlink()
