"""The public view of a run: its results, predictions, exports and report."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from evocnn.errors import InputError
from evocnn.storage import results
from evocnn.storage.results import CandidateRow, HistoryRow, LayerRow, ModelSummary
from evocnn.storage.run_directory import RunDirectory
from evocnn.units import Duration

if TYPE_CHECKING:
    import numpy as np

    from evocnn.api.model import Inputs, Model
    from evocnn.orchestration.inputs.sources import Data


class Run:
    """A snapshot of a run directory, refreshed by each prediction, export and report."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self._directory = RunDirectory(self.path)
        self._read_journal()  # Its errors quote the path as the caller wrote it.
        self._directory = RunDirectory(self.path.absolute())

    def _read_journal(self) -> None:
        directory = self._directory
        self._journal_size, self._run_state = directory.get_journal_size(), directory.read_state()
        self._model: Model | None = None
        self.state = directory.get_status(self._run_state)
        child_runs = directory.read_child_runs()
        self.results = results.build_results(self._run_state, self.state, child_runs)
        self.class_info = results.build_class_info(self._run_state)
        self.classes, self.candidates = self.results.classes, self.results.candidates

    def _refresh_snapshot(self) -> None:
        """A resumed run may have replaced its best model and deleted the previous weights."""
        if self._directory.get_journal_size() != self._journal_size:
            self._read_journal()

    def __repr__(self) -> str:
        return f"<Run {self.path}: {self.state}, {len(self.candidates)} candidates>"

    @property
    def best(self) -> ModelSummary:
        """The best model, or the top-ranked candidate until the final training has finished."""
        if self.results.best is None:
            raise InputError(f"{self.path} has no result yet. Continue it with `evocnn resume`.")
        return self.results.best

    @property
    def history(self) -> list[HistoryRow]:
        """All evaluations in chronological order, with the cumulative compute."""
        return results.build_history(self._run_state)

    def candidate(self, number: int) -> CandidateRow:
        """Return the candidate with ID `number`, with its latest score."""
        self._run_state.get_candidate(number)  # Raises for an unknown ID.
        return next(row for row in self.candidates if row.id == number)

    def layers(self, candidate: int | None = None) -> list[LayerRow]:
        """Return the shape and size of each layer of `candidate`, by default the best one."""
        candidate_id = self.best.id if candidate is None else candidate
        return results.build_layer_rows(self._run_state.get_candidate(candidate_id).architecture)

    @property
    def model(self) -> "Model":
        """The best model, with its trained weights."""
        from evocnn.api.model import load_best_model

        self._refresh_snapshot()
        self._model = self._model or load_best_model(self._directory, self._run_state)
        return self._model

    def predict(self, samples: "Inputs") -> "np.ndarray":
        """Return probabilities in the order of `classes`, for raw samples or file paths."""
        return self.model.predict(samples)

    def classify(self, samples: "Inputs") -> list[str]:
        """Return each sample's class name, by the decision rule that the run was tested with."""
        return self.model.classify(samples)

    def export(
        self,
        out: str | os.PathLike[str] = "model",
        *,
        candidate: int | None = None,
        top: int | None = None,
        format: str = "flax",
        time: Duration | None = None,
        data: "Data | None" = None,
        force: bool = False,
        quiet: bool = False,
    ) -> Path:
        """Export the best model, one `candidate` or the `top` few as standalone Python modules.

        A candidate other than the best model is first retrained from scratch, for `time` if that
        is specified. `data` is the new location of the dataset, if it has moved.
        """
        from evocnn.api.exporting import export_models

        path = self._directory.path
        export_models(path, out, candidate, top, format, time, data, force=force, quiet=quiet)
        self._read_journal()
        return Path(out).expanduser()

    def report(
        self,
        out: str | os.PathLike[str] | None = None,
        *,
        data: "Data | None" = None,
        pictures: bool = True,
        force: bool = False,
        quiet: bool = False,
    ) -> Path:
        """Write a self-contained HTML report, by default `report.html` in the run directory.

        With `pictures`, it shows the misclassified test samples that have the highest loss.
        """
        from evocnn.api.reporting import render_report, write_report

        self._refresh_snapshot()
        file = self.path / "report.html" if out is None else Path(out).expanduser()
        html = render_report(
            self._directory, self._run_state, self.results, data, show_samples=pictures, quiet=quiet
        )
        inputs = [*self._directory.list_files(), self._directory.path / self._run_state.source]
        inputs += [Path(data).expanduser()] if isinstance(data, str | os.PathLike) else []
        write_report(file, html, inputs, force=force)
        return file


def open(path: str | os.PathLike[str]) -> Run:
    """Open a finished or unfinished run. No code in its directory is executed."""
    return Run(path)
