"""Progress on standard error: a live panel on a terminal, and plain lines elsewhere."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from evocnn.clock import ActiveTimeClock
from evocnn.storage import events
from evocnn.storage.results import describe_augmentation
from evocnn.storage.run_state import Candidate, RunState
from evocnn.tasks.objective import format_metric_name, format_score_name
from evocnn.units import (
    escape_control_characters,
    format_duration,
    format_model_size,
    wrap_hanging_indent,
)

MAX_SILENT_SECONDS = 15
"""Without a terminal, a line is printed at least this often while events occur."""

MAX_LISTED_SKIPPED_FILES = 10


def log_message(text: str, *, quiet: bool) -> None:
    _create_console(quiet).print(escape_control_characters(text), soft_wrap=True)


@contextmanager
def report_progress(
    *, quiet: bool, phase: str = "reading", unit: str = "files"
) -> Iterator[Callable[[int, int], None]]:
    """Yield a function that takes the finished and the total count."""
    console, last_line_time = _create_console(quiet), time.monotonic()
    panel: RenderableType = ""

    def update_progress(finished_count: int, total_count: int) -> None:
        nonlocal panel, last_line_time
        counts = f"{finished_count:,} of {total_count:,} {unit}"
        panel = _render_bar(finished_count / total_count, phase, counts)
        if not console.is_terminal and time.monotonic() - last_line_time > MAX_SILENT_SECONDS / 3:
            console.print(f"{phase.title()} {counts}")
            last_line_time = time.monotonic()

    with _show_live(console, lambda: panel):
        yield update_progress


class ProgressReporter:
    def __init__(self, state: RunState, clock: ActiveTimeClock, *, quiet: bool) -> None:
        self._state, self._clock, self._console = state, clock, _create_console(quiet)
        # Another thread renders the panel, so it reads these and never iterates over the state.
        self._evaluated_count, self._best = len(state.get_evaluated()), state.get_best()
        self._last_line_time = 0.0

    def show_live_panel(self) -> AbstractContextManager[object]:
        return _show_live(self._console, self._render_panel)

    def log_message(self, text: str) -> None:
        text = escape_control_characters(text)
        if self._console.is_terminal and (match := re.fullmatch(r"(\S*  +)(.*)", text)):
            text = wrap_hanging_indent(*match.groups())
        self._console.print(text, soft_wrap=True)
        self._last_line_time = self._clock.get_time()

    def log_run_header(
        self, loaded: events.DataLoaded, notes: Sequence[str], setup: events.SearchSetup, path: Path
    ) -> None:
        count, skipped, objective = loaded.worker_count, loaded.info.skipped, loaded.objective
        workers = f"{count} worker{'s' * (count > 1)}"
        fields = [
            ("Device", f"{loaded.device}, {workers}, {loaded.backend} backend"),
            ("Data", str(loaded.info)),
            *(("", note) for note in notes),
            *(("Skipped", f"{s.file}: {s.reason}") for s in skipped[:MAX_LISTED_SKIPPED_FILES]),
        ]
        if (unlisted_count := len(skipped) - MAX_LISTED_SKIPPED_FILES) > 0:
            fields.append(("", f"and {unlisted_count:,} more, which `evocnn inspect` lists"))
        remark = ", on imbalanced classes" * objective.class_balanced
        metric, score_name = (
            format_metric_name(objective.metric),
            format_score_name(objective.metric),
        )
        remark += f"; candidates are scored by {score_name}" * (score_name != metric)
        fields += [("Metric", metric + remark), ("Space", setup.name)]
        if setup.start:
            remark = ", with pretrained lower layers" * bool(setup.pretrained_architecture)
            fields.append(("Start", f"{setup.start}{remark}"))
        for label, text in (*fields, ("Run", str(path))):
            if text:
                self.log_message(f"{label:8}{text}")

    def report_event(self, event: events.Event) -> None:
        if isinstance(event, events.CandidateScored | events.CandidateFailed):
            self._evaluated_count = len(self._state.get_evaluated())
            self._best = self._state.get_best()
        if text := self._format_event(event) or self._format_progress(event):
            self.log_message(f"{format_duration(self._clock.get_time())}  {text}")

    def _format_event(self, event: events.Event) -> str | None:
        match event:
            case events.CandidateFailed():
                return f"Candidate {event.candidate} failed: {event.reason}"
            case events.CandidatesPromoted():
                return f"{len(event.candidates)} candidates are promoted to rung {event.rung}"
            case events.FinalTrainingStarted():
                subject = f" of candidate {event.candidate}" * self._state.options.searching
                note = self._format_selection_note(self._state.candidates[event.candidate])
                augmentation = describe_augmentation(self._state, event.recipe)
                return f"{note}Final training{subject}, with augmentation: {augmentation}"
            case events.RoundFinished(test=None):
                return "The new model is no better on validation, so the previous one is kept"
        return None

    def _format_selection_note(self, selected: Candidate) -> str:
        """Explain why the selected candidate is not the one with the best score so far."""
        state, best = self._state, self._best
        is_first = not state.best_model and len(state.current_round.finalists) == 1
        if not (is_first and best and best is not selected and best.fitness is not None):
            return ""
        name = f"predicted final {format_score_name(state.objective.metric)}"
        name = "fitness" if state.options.fitness else name
        scores = f"{selected.fitness:.4f}, against {best.fitness:.4f} for candidate {best.id}"
        return f"Selected candidate {selected.id}: {name} {scores}. "

    def _format_progress(self, event: events.Event) -> str | None:
        """Return what the panel would show on a terminal."""
        if self._console.is_terminal or not (best := self._best):
            return None
        if event is best.latest_result:
            return f"{self._format_counts()}; best {self._format_score(best)}: {best.architecture}"
        if self._clock.get_time() - self._last_line_time > MAX_SILENT_SECONDS:
            return f"{self._format_counts()}; {self._format_phase()}"
        return None

    def _format_phase(self) -> str:
        current_round = self._state.current_round
        if current_round.active_finalists:
            return f"final training {current_round.progress:.0%}"
        if current_round.promotions:
            return "successive halving"
        return "searching" if current_round.plan else "starting"

    def _format_counts(self) -> str:
        budget = self._state.current_round.budget
        total = f" of {budget.candidates}" if budget.candidates else ""
        text = f"{self._evaluated_count}{total} evaluated"
        if budget.deadline is None:
            return text
        return f"{text}, {format_duration(budget.deadline - self._clock.get_time())} left"

    def _render_panel(self) -> RenderableType:
        budget, progress = self._state.current_round.budget, self._state.current_round.progress
        fraction = (self._evaluated_count / (budget.candidates or 1) + progress) / 2
        if budget.deadline:
            duration = max(budget.deadline - budget.clock, 1e-3)
            fraction = (self._clock.get_time() - budget.clock) / duration
        bar = _render_bar(fraction, self._format_phase(), self._format_counts())
        if not (best := self._best):
            return Group("", bar)
        size = format_model_size(best.proposed.parameters, best.proposed.macs)
        score = self._format_score(best), "bold green"
        heading = Text.assemble("Best so far: ", score, f", {size}")
        return Group("", bar, heading, Text(str(best.architecture), "dim"))

    def _format_score(self, candidate: Candidate) -> str:
        result, name = candidate.latest_result, format_score_name(self._state.objective.metric)
        fitness = "" if result.fitness is None else f"fitness {result.fitness:.5g}, "
        origin = f"candidate {candidate.id}, rung {result.rung}"
        return f"{fitness}validation {name} {result.score:.4f} ({origin})"


def _create_console(quiet: bool) -> Console:
    # In a notebook, rich would make each line a separate output.
    return Console(
        stderr=True, quiet=quiet, force_jupyter=False, highlight=False, markup=False, emoji=False
    )


def _show_live(
    console: Console, render_panel: Callable[[], RenderableType]
) -> AbstractContextManager[object]:
    if not console.is_terminal:
        return nullcontext()
    return Live(
        console=console,
        get_renderable=render_panel,
        refresh_per_second=2,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )


def _render_bar(fraction: float, phase: str, counts: str) -> Table:
    line = Table.grid(padding=(0, 2))
    line.add_row(ProgressBar(total=1, completed=fraction, width=24), Text(phase, "bold"), counts)
    return line
