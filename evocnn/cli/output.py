"""Results as text, JSON and CSV on standard output."""

import shlex
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TextIO

import msgspec

from evocnn import cache
from evocnn.api.run import Run
from evocnn.architecture.layers import format_shape
from evocnn.cli.formatting import escape_line, print_field, print_table
from evocnn.data.info import Skipped
from evocnn.errors import format_option
from evocnn.files import write_csv
from evocnn.report.operators import OPERATOR_DESCRIPTIONS
from evocnn.space.definition import parse_space
from evocnn.space.files import list_builtin_spaces, read_space, read_space_text
from evocnn.storage.results import CandidateRow, LayerRow, ModelSummary
from evocnn.tasks.objective import BINARY_METRICS, ClassInfo, format_metric_name, format_metrics
from evocnn.units import format_count, format_duration, format_model_size

if TYPE_CHECKING:
    from evocnn.api.exporting import ExportResult
    from evocnn.api.inspection import Inspection
    from evocnn.api.model import PredictionResult

MAX_LISTED_CLASSES = 50
MAX_LISTED_RECALLS = 3


def print_json(value: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(value)).decode())


def print_csv(row_type: type[msgspec.Struct], rows: Iterable[msgspec.Struct]) -> None:
    def flatten_row(row: msgspec.Struct) -> Iterable[object]:
        cells = msgspec.structs.astuple(row)
        return (" ".join(map(str, cell)) if isinstance(cell, tuple) else cell for cell in cells)

    write_csv(sys.stdout, [row_type.__struct_fields__, *map(flatten_row, rows)])


def print_samples(inspection: "Inspection") -> None:
    write_csv(sys.stdout, [("sample", "label", "split", "group")])
    write_csv(sys.stdout, inspection.samples())


def print_inspection(inspection: "Inspection") -> None:
    summary, (minimum, maximum) = inspection.summary, inspection.summary.range
    print_field("Data", f"{sum(summary.counts.values()):,} {inspection.dataset.info.layout}")
    for note in summary.notes:
        print_field("", note)
    print_field("Values", f"{summary.dtype}, from {minimum:g} to {maximum:g}")
    _print_overlap(summary.overlap_count)
    if summary.copies:
        print_field("Duplicates", f"{summary.copies:,} of the samples are identical to another")
    format_class, remark = ClassInfo(summary.class_names).format_class, ""
    if summary.positive is not None and summary.is_positive_known:
        remark = f"; the positive class is {format_class(summary.positive)}"
    elif summary.positive is not None:
        remark = f"; no positive class, unless you train with {format_option('positive')}"
    print_field("Metric", format_metric_name(summary.metric) + remark)
    names = map(format_class, summary.classes)
    rows = [*zip(*summary.class_counts.values(), names, strict=True)][:MAX_LISTED_CLASSES]
    rows.append((*summary.counts.values(), f"total of {len(summary.classes):,} classes"))
    if summary.groups:
        rows.append((*summary.groups.values(), "groups"))
    print()
    cells = [(*map("{:,}".format, counts), name) for *counts, name in rows]
    print_table((*summary.counts, "class"), cells)
    print(end="\n" * bool(summary.skipped))
    print_skipped(summary.skipped, sys.stdout)


def print_skipped(skipped_files: Iterable[Skipped], stream: TextIO) -> None:
    for skipped in skipped_files:
        print(escape_line(f"Skipped {skipped.file}: {skipped.reason}"), file=stream)


def print_spaces() -> None:
    rows = []
    for name in list_builtin_spaces():
        space = parse_space(read_space(name))
        gene_count = sum(len(alleles) > 1 for alleles in space.options.values())
        size = f"{space.count_chromosomes():.0e}".replace("e+0", "e").replace("+", "")
        description = read_space_text(name).partition("\n")[0].lstrip("# ")
        rows.append((name, str(gene_count), size, description))
    print_table(("name", "genes", "chromosomes", "description"), rows)
    print("\nTo edit one: evocnn spaces NAME > mine.toml, then search with --space mine.toml")


def print_cache() -> None:
    def format_row(name: str) -> tuple[str, str, str]:
        has_limit = name in cache.DEFAULT_MAX_BYTES
        limit = f"{format_count(cache.get_size_limit(name))}B" if has_limit else ""
        return name, f"{format_count(cache.measure_size(name))}B", limit

    print_field("Cache", str(cache.get_cache_root()), wrap=False)
    rows = map(format_row, cache.DIRECTORY_NAMES)
    print_table(("directory", "size", "limit"), rows, left_aligned=(0,))


def print_run_summary(run: Run) -> None:
    _print_summary(run)
    print_field("Next", f"evocnn export {shlex.quote(str(run.path))} --out model", wrap=False)


def print_results(run: Run) -> None:
    print_field("Run", f"{run.path}, {run.state}", wrap=False)
    if labels := run.class_info.names:
        print_field("Classes", "; ".join(map(run.class_info.format_class, labels)))
    _print_summary(run)
    if run.state == "interrupted":
        print_field("Next", f"evocnn resume {shlex.quote(str(run.path))}", wrap=False)
    latest_rows = {row.id: row for row in run.candidates}
    lineage = run.results.lineage
    first_rows = {row.id: row for row in run.history if row.rung == 0 and row.score is not None}
    tables: dict[str, Sequence[CandidateRow]] = {
        "Lineage of the best candidate": [latest_rows[n] for n in lineage] * (len(lineage) > 1),
        "Top candidates": [latest_rows[candidate_id] for candidate_id in run.results.leaders],
        "Pareto front": [first_rows[candidate_id] for candidate_id in run.results.front],
    }
    for title, rows in tables.items():
        if rows:
            print(f"\n{title}")
            cells = [(*_format_cells(row), row.architecture) for row in rows]
            print_table((*_get_columns(run), "architecture"), cells)


def print_candidate(run: Run, row: CandidateRow, layers: Sequence[LayerRow]) -> None:
    print_field("Network", f"candidate {row.id}, {format_model_size(row.parameters, row.macs)}")
    print_field("", row.architecture)
    if row.parents:
        print_field("Parents", ", ".join(f"candidate {parent}" for parent in row.parents))
    for index, name in enumerate(row.operators):
        print_field("" if index else "Operators", f"{name}: {OPERATOR_DESCRIPTIONS.get(name, '')}")
    scores = (f"{_format_score(r)} on rung {r.rung}" for r in run.history if r.id == row.id)
    print_field("Validation", f"{run.results.score_name} {', '.join(scores)}")
    if row.fitness is not None:
        print_field("Fitness", _format_fitness(row))
    if row.reason:
        print_field("Failed", row.reason)
    for model in (*run.results.tests, *run.results.others):
        if model.id == row.id and not model.members:
            print_field("Test", format_metrics(model.test or {}, run.class_info))
    print()
    cells = []
    for layer in layers:
        size = (f"{count:,}" if count else "" for count in (layer.parameters, layer.macs))
        cells.append((layer.layer, layer.name, format_shape(layer.output), *size))
    print_table(("layer", "name", "output", "params", "MACs"), cells, left_aligned=(0, 1))


def print_export(export: "ExportResult") -> None:
    count = len(export.spec.members)
    title = f"an ensemble of {count}" if count > 1 else f"candidate {export.candidate_id}"
    print_field("Model", f"{title}, {format_model_size(*export.spec.size)}")
    print_field("Test", format_metrics(export.spec.test, export.spec.class_info))
    print_field("Verified", f"probabilities match the run's to within {export.max_difference:.0e}")
    if seconds := export.latency_seconds:
        print_field("Latency", f"{1000 * seconds:.3g} ms per sample, in onnxruntime on the CPU")
    print_field("Wrote", str(export.directory / export.file_names[0]), wrap=False)
    print_field("", f"and {', '.join(export.file_names[1:])}")


def print_predictions(result: "PredictionResult", class_info: ClassInfo) -> None:
    _, *rows = (row[:3] for row in result.rows())
    cells = [
        (class_info.format_class(label), f"{probability:.4f}", sample)
        for sample, label, probability in rows
    ]
    print_table(("label", "probability", "sample"), cells, left_aligned=(0, 2), wrap=False)


def print_history(run: Run) -> None:
    rows = []
    for row in run.history:
        compute = format_duration(row.clock), format_count(row.spent_samples)
        lineage = str(row.generation), " ".join(map(str, row.parents)), ", ".join(row.operators)
        rows.append((*compute, *_format_cells(row), *lineage))
    print_table(
        ("time", "training samples", *_get_columns(run), "generation", "parents", "operators"), rows
    )


def _print_summary(run: Run) -> None:
    results, class_info = run.results, run.class_info
    failed_count = sum(row.status == "failed" for row in results.candidates)
    text = f"{len(results.candidates)} candidates in {format_duration(results.seconds)}"
    print_field("Evaluated", f"{text}, of which {failed_count} failed" if failed_count else text)
    if results.skipped:
        print_field("Skipped", f"{len(results.skipped):,} data files; `show --json` lists them")
    _print_overlap(results.overlap_count)
    if not (best := results.best):
        return
    size = format_model_size(best.parameters, best.macs)
    print_field("Best model" if best.test else "Best so far", f"{_format_title(best)}, {size}")
    for line in [f"candidate {m.id}: {m.architecture}" for m in best.members] or [
        best.architecture
    ]:
        print_field("", line)
    _print_origin(run)
    for label, message in (("Failure", results.failure), ("Warning", results.warning)):
        if message:
            print_field(label, message)
    if results.is_validation_published and best.validation:
        print_field("Validation", format_metrics(best.validation, class_info))
        print_field("", "on the dataset's own validation split, which also selected the model;")
        print_field("", "the test split was drawn from its training split")
    _print_test_metrics(best, results.metric, class_info)
    for label, models in (("Previous", results.tests[-2::-1]), ("Retrained", results.others)):
        for model in models:
            metrics = format_metrics(model.test or {}, class_info)
            print_field(label, f"{_format_title(model)}, test {metrics}")


def _print_origin(run: Run) -> None:
    if not (comparison := run.results.baseline_comparison):
        return
    row = run.candidate(run.results.lineage[-1])
    parents = " and ".join(map(str, row.parents))
    origin = f"generation {row.generation}, from candidate{'s' * (len(row.parents) > 1)} {parents}"
    origin = f"{origin} by {', '.join(row.operators)}"
    print_field("Origin", origin if parents else OPERATOR_DESCRIPTIONS.get(row.operators[0], ""))
    scores = (
        f"{comparison.score:.4f} on rung {comparison.rung}, against {comparison.baseline_score:.4f}"
    )
    print_field("", f"{run.results.score_name} {scores} for the first baseline")


def _print_overlap(overlap_count: int) -> None:
    if overlap_count:
        print_field(
            "Overlap", f"{overlap_count:,} samples left out, since the given splits overlap"
        )


def _print_test_metrics(model: ModelSummary, metric: str, class_info: ClassInfo) -> None:
    if not (test := model.test):
        return
    first, *names = sorted(test, key=lambda name: name != metric)
    interval = (model.intervals or {}).get(first)
    suffix = " (95% interval {:.4f} to {:.4f})".format(*interval) if interval else ""
    print_field("Test", format_metrics({first: test[first]}) + suffix)
    print_field("", format_metrics({n: test[n] for n in names if n not in BINARY_METRICS}))
    if binary := {name: test[name] for name in names if name in BINARY_METRICS}:
        print_field("", format_metrics(binary, class_info))
    elif model.recall and min(model.recall.values()) < 1:
        lowest = sorted(model.recall.items(), key=lambda item: item[1])[:MAX_LISTED_RECALLS]
        recalls = (f"{value:.4f} for class {class_info.format_class(n)}" for n, value in lowest)
        print_field("", f"lowest recall {', '.join(recalls)}")


def _format_title(model: ModelSummary) -> str:
    return f"an ensemble of {len(model.members)}" if model.members else f"candidate {model.id}"


def _get_columns(run: Run) -> tuple[str, ...]:
    """Return the header of `_format_cells`."""
    return "id", "rung", run.results.score_name, "fitness", "params", "MACs"


def _format_cells(row: CandidateRow) -> tuple[str, ...]:
    size = format_count(row.parameters), format_count(row.macs)
    return str(row.id), str(row.rung), _format_score(row), _format_fitness(row), *size


def _format_score(row: CandidateRow) -> str:
    return "failed" if row.score is None else f"{row.score:.4f}"


def _format_fitness(row: CandidateRow) -> str:
    return "" if row.fitness is None else f"{row.fitness:#.4g}"
