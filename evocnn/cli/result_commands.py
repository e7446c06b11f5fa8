"""The commands that use a run's results: `show`, `export`, `predict` and `report`."""

import sys
from pathlib import Path
from typing import Annotated

import msgspec
import typer

import evocnn
from evocnn.cli import output
from evocnn.cli.formatting import print_field
from evocnn.cli.options import (
    Csv,
    Force,
    Json,
    MovedData,
    Quiet,
    RunPath,
    check_exclusive_formats,
    create_flag,
)
from evocnn.errors import InputError
from evocnn.files import write_csv
from evocnn.storage.results import CandidateRow, HistoryRow, LayerRow


def show(
    run: RunPath,
    candidate: Annotated[
        int | None, create_flag("ID", "Print this candidate and its layers.")
    ] = None,
    history: Annotated[
        bool, typer.Option("--history", help="Print every evaluation, in chronological order.")
    ] = False,
    json: Json = False,
    csv: Csv = False,
) -> None:
    """Print the results of a finished or unfinished run."""
    check_exclusive_formats(json, csv)
    snapshot = evocnn.open(run)
    if candidate is not None:
        if history:
            raise InputError("Specify either --candidate or --history, not both.")
        row, layers = snapshot.candidate(candidate), snapshot.layers(candidate)
        if json:
            output.print_json(msgspec.structs.asdict(row) | {"layers": layers})
        elif csv:
            output.print_csv(LayerRow, layers)
        else:
            output.print_candidate(snapshot, row, layers)
    elif json:
        output.print_json(snapshot.history if history else snapshot.results)
    elif csv and history:
        output.print_csv(HistoryRow, snapshot.history)
    elif csv:
        output.print_csv(CandidateRow, snapshot.candidates)
    elif history:
        output.print_history(snapshot)
    else:
        output.print_results(snapshot)


def export(
    run: RunPath,
    out: Annotated[Path, create_flag("DIR", "The output directory.")] = Path("model"),
    candidate: Annotated[
        int | None,
        create_flag("ID", "Retrain and export this candidate instead of the best model."),
    ] = None,
    top: Annotated[
        int | None, create_flag("N", "Export N models: the best, then the rung-0 Pareto front.")
    ] = None,
    format: Annotated[str, create_flag("flax|onnx", "With onnx, also write model.onnx.")] = "flax",
    time: Annotated[
        str | None,
        create_flag("10m", "Retraining time per candidate.  [default: up to the best model's]"),
    ] = None,
    data: MovedData = None,
    force: Force = False,
    quiet: Quiet = False,
) -> None:
    """Export a trained model as a standalone Python module."""
    from evocnn.api.exporting import export_models

    try:
        exports = export_models(
            run, out, candidate, top, format, time, data, force=force, quiet=quiet
        )
    except KeyboardInterrupt:
        print("\nInterrupted. Repeat the command to resume.", file=sys.stderr)
        raise typer.Exit(130) from None
    for index, result in enumerate(exports):
        print(end="\n" * bool(index))
        output.print_export(result)


def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A run or export directory.")],
    inputs: Annotated[
        list[Path],
        typer.Argument(
            metavar="INPUT...", help="Image, audio, .npy, .npz or CSV files, or directories."
        ),
    ],
    out: Annotated[
        Path | None, create_flag("FILE.csv", "Write all probabilities to a file.")
    ] = None,
    csv: Csv = False,
    force: Force = False,
    quiet: Quiet = False,
) -> None:
    """Print each sample's predicted label and its probability."""
    loaded_model = evocnn.load(model)
    result = loaded_model.answers(inputs, quiet=quiet)
    output.print_skipped(result.skipped, sys.stderr)
    if out:
        result.save(out, force=force)
        print_field("Wrote", f"{out} ({len(result.samples):,} samples)", wrap=False)
    elif csv:
        write_csv(sys.stdout, result.rows())
    else:
        output.print_predictions(result, loaded_model.spec.class_info)


def report(
    run: RunPath,
    out: Annotated[
        Path | None, create_flag("FILE.html", "The output file.  [default: RUN/report.html]")
    ] = None,
    pictures: Annotated[
        bool, typer.Option(help="Show the misclassified test samples with the highest loss.")
    ] = True,
    data: MovedData = None,
    force: Force = False,
    quiet: Quiet = False,
) -> None:
    """Write a run's results as a self-contained HTML page."""
    file = evocnn.open(run).report(out, data=data, pictures=pictures, force=force, quiet=quiet)
    print_field("Wrote", str(file), wrap=False)
