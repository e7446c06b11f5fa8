"""The charts of a report. Each public function returns an SVG image as a data URI."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from evocnn.report.images import ACCENT_COLOR, BORDER_COLOR, RUNG_COLORS, TEXT_COLOR, render_svg
from evocnn.report.operators import OperatorStats
from evocnn.storage.events import CandidateScored, CheckpointSaved
from evocnn.storage.run_state import Candidate, RunState
from evocnn.tasks.objective import format_score_name
from evocnn.units import format_count, format_duration

MAX_VECTOR_POINTS = 500
"""A larger scatter plot is rasterized, to limit the file size."""

MAX_ANNOTATED_POINTS = 12


@render_svg()
def plot_score_history(axes: Axes, state: RunState) -> None:
    results = [event for event in state.evaluations if isinstance(event, CandidateScored)]
    times, scores = np.array([(r.clock, r.score) for r in results if r.rung == 0]).T
    best_scores = np.maximum.accumulate(scores)
    axes.step(times, best_scores, TEXT_COLOR, where="post", linewidth=1, label="best on rung 0")
    _scatter_by_rung(axes, results, [result.clock for result in results])
    _label_score_axes(axes, state)
    axes.set(xlabel="elapsed time", xlim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=(1, 1.5, 3, 6, 10), integer=True))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda seconds, _: format_duration(seconds)))


@render_svg()
def plot_pareto_front(axes: Axes, state: RunState) -> None:
    scored, front = state.get_scored(), state.get_pareto_front()
    points = {str(c.id): (c.proposed.macs, c.scores[0].score) for c in front}
    macs, scores = zip(*points.values(), strict=True)
    axes.step(macs, scores, TEXT_COLOR, where="post", linewidth=1, label="Pareto front")
    _scatter_by_rung(axes, [c.scores[0] for c in scored], [c.proposed.macs for c in scored])
    _label_score_axes(axes, state)
    for label, point in list(points.items())[-MAX_ANNOTATED_POINTS:]:
        axes.annotate(label, point, (-3, 4), textcoords="offset points", ha="right", size=7.5)
    axes.margins(y=0.1)
    _set_log_x_axis(axes, "MACs per sample")


@render_svg()
def plot_operator_credit(axes: Axes, operators: Mapping[str, OperatorStats]) -> None:
    percentages = [100 * stats.credit for stats in operators.values()]
    bars = axes.barh(list(operators), percentages, 0.6, color=ACCENT_COLOR)
    axes.bar_label(bars, fmt="{:.1f}%", padding=3)
    axes.set(xlabel="credit for the best model (%)")
    axes.set(xlim=(0, max(percentages) * 1.15 or 1), ylim=(max(len(percentages), 5) - 0.5, -0.5))
    axes.grid(axis="y", visible=False)


@render_svg()
def plot_successive_halving(axes: Axes, state: RunState, promoted: Sequence[Candidate]) -> None:
    best = state.get_best()
    for candidate in sorted(promoted, key=lambda c: c is best):
        results = [candidate.scores[rung] for rung in sorted(candidate.scores)]
        axes.plot(
            np.cumsum([result.samples for result in results]),
            [result.score for result in results],
            "o-",
            color=ACCENT_COLOR if candidate is best else RUNG_COLORS[0],
            linewidth=1.6 if candidate is best else 0.8,
            markersize=3,
            label=f"candidate {candidate.id}" if candidate is best else None,
        )
    _set_log_x_axis(axes, "training samples seen")
    _label_score_axes(axes, state)


@render_svg()
def plot_final_training(
    axes: Axes, state: RunState, curves: Sequence[Sequence[CheckpointSaved]]
) -> None:
    loss_axes = axes.twinx()
    series = (axes, "score", ACCENT_COLOR), (loss_axes, "loss", RUNG_COLORS[3])
    for checkpoints in curves:
        for target_axes, field, color in series:
            points = [(c.samples, y) for c in checkpoints if (y := getattr(c, field)) is not None]
            target_axes.plot(*np.reshape(points, (-1, 2)).T, "o-", color=color, markersize=3)
    axes.set_ylabel(_format_score_label(state), color=ACCENT_COLOR)
    loss_axes.set_ylabel("training loss", color=RUNG_COLORS[3])
    loss_axes.grid(visible=False)
    loss_axes.spines["right"].set(visible=True, color=BORDER_COLOR)
    axes.set(xlabel="training samples seen", xlim=(0, None))
    axes.xaxis.set_major_formatter(_format_count_tick)


@render_svg(4.4, 3.8)
def plot_confusion_matrix(axes: Axes, counts: np.ndarray) -> None:
    image = axes.imshow(counts / counts.sum(axis=1, keepdims=True).clip(1), "GnBu", vmin=0, vmax=1)
    axes.figure.colorbar(image, label="fraction of the true class")
    axes.set(xlabel="predicted class index", ylabel="true class index")
    axes.grid(visible=False)


def _scatter_by_rung(axes: Axes, results: Sequence[CandidateScored], x: Sequence[float]) -> None:
    rungs, scores = np.array([(result.rung, result.score) for result in results]).T
    for rung, color in enumerate(RUNG_COLORS):
        if count := (mask := rungs == rung).sum():
            is_dense, is_final = count > MAX_VECTOR_POINTS, rung == len(RUNG_COLORS) - 1
            axes.scatter(
                np.asarray(x)[mask],
                scores[mask],
                s=3 if is_dense else 90 if is_final else 16,
                c=color,
                marker="*" if is_final else "o",
                linewidths=0,
                label="final" if is_final else f"rung {rung}",
                rasterized=is_dense,
                zorder=3 if rung else 1,
            )


def _format_score_label(state: RunState) -> str:
    return f"validation {format_score_name(state.objective.metric)}"


def _label_score_axes(axes: Axes, state: RunState) -> None:
    axes.set(ylabel=_format_score_label(state))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=5, borderaxespad=0, fontsize=8)


def _set_log_x_axis(axes: Axes, label: str) -> None:
    axes.set(xscale="log", xlabel=label)
    low, high = axes.get_xlim()
    steps = (1, 1.5, 2, 3, 5, 7) if high < 10 * low else (1, 2, 5) if high < 300 * low else (1,)
    axes.xaxis.set_major_locator(LogLocator(subs=steps))
    axes.xaxis.set_major_formatter(_format_count_tick)
    axes.xaxis.set_minor_formatter(NullFormatter())


def _format_count_tick(count: float, _position: float) -> str:
    return format_count(round(count))
