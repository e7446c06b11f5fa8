"""The open journal of a running run."""

from dataclasses import dataclass

from evocnn.backends.failures import JobFailure
from evocnn.clock import ActiveTimeClock
from evocnn.orchestration.progress import ProgressReporter
from evocnn.storage.events import CandidateFailed, Event
from evocnn.storage.run_directory import RunDirectory
from evocnn.storage.run_state import RunState


@dataclass(frozen=True)
class Journal:
    """Recording an event is the only way to change `state`."""

    directory: RunDirectory
    state: RunState
    clock: ActiveTimeClock
    reporter: ProgressReporter

    def get_time_left(self) -> float | None:
        deadline = self.state.current_round.budget.deadline
        return None if deadline is None else deadline - self.clock.get_time()

    def record_event(self, event: Event) -> None:
        event.clock = round(self.clock.get_time(), 3)
        self.directory.append_event(event)
        self.state.apply_event(event)
        self.directory.delete_unused_checkpoints(self.state.get_referenced_checkpoints())
        self.reporter.report_event(event)

    def record_failure(self, candidate_id: int, rung: int, failure: JobFailure) -> None:
        indices = self.state.current_round.find_finalists(candidate_id)
        event = CandidateFailed(candidate_id, rung, failure.reason, failure.code, indices)
        self.record_event(event)
