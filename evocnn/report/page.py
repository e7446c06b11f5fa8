"""Rendering of the HTML page, which escapes all values and contains no script."""

from collections.abc import Sequence
from functools import partial

from jinja2 import Environment, PackageLoader, StrictUndefined

from evocnn.architecture.layers import format_shape
from evocnn.report import charts
from evocnn.report.classification import ClassificationReport
from evocnn.report.diagram import build_diagram
from evocnn.report.operators import OPERATOR_DESCRIPTIONS, compute_operator_stats
from evocnn.storage.command import format_command
from evocnn.storage.results import (
    Results,
    build_class_info,
    build_layer_rows,
    describe_augmentation,
)
from evocnn.storage.run_state import RunState
from evocnn.units import escape_control_characters, format_count, format_duration

SIGNATURE = '<!doctype html>\n<html lang="en" data-generator="evocnn">'
"""The prefix that identifies a file as a report, which may be overwritten."""

MAX_TABULATED_CLASSES = 30
MAX_PLOTTED_CANDIDATES = 40


def render_page(
    run_name: str,
    state: RunState,
    results: Results,
    classification: ClassificationReport | None,
    images: Sequence[str],
    *,
    show_samples: bool,
) -> str:
    """`images` show the top losses. Without `show_samples`, their file names are omitted too."""
    class_info = build_class_info(state)
    environment = Environment(
        loader=PackageLoader("evocnn", "report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "augmentation": partial(describe_augmentation, state),
        "si_count": format_count,
        "duration": format_duration,
        "metric_name": class_info.format_metric_name,
        "class_name": lambda label: escape_control_characters(class_info.format_class(label)),
        "printable": escape_control_characters,
        "shape": lambda shape: format_shape(shape).replace("x", "\N{MULTIPLICATION SIGN}"),
        "thousands": "{:,}".format,
        "fraction": lambda value: "\N{EN DASH}" if value is None else f"{value:.3f}",
    }
    best = results.best
    assert best
    finalists = (state.model_round or state.current_round).active_finalists
    networks = [state.candidates[n] for n in dict.fromkeys(m.id for m in best.members or [best])]
    return SIGNATURE + environment.get_template("page.html.jinja").render(
        run_name=run_name,
        state=state,
        results=results,
        rows={row.id: row for row in results.candidates},
        networks=[
            (c, build_diagram(c.architecture), build_layer_rows(c.architecture)) for c in networks
        ],
        promoted=[c for c in state.get_ranking()[:MAX_PLOTTED_CANDIDATES] if len(c.scores) > 1],
        finalists=finalists,
        curves=[f.checkpoints for f in finalists if any(c.loss for c in f.checkpoints)],
        operators=compute_operator_stats(state),
        operator_descriptions=OPERATOR_DESCRIPTIONS,
        classification=classification,
        has_confusion_table=len(results.classes) <= MAX_TABULATED_CLASSES,
        images=images,
        show_samples=show_samples,
        command=format_command(state),
        charts=charts,
    )
