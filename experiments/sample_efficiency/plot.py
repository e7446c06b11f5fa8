"""Plots regret against the evaluation count, with a panel for each landscape."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from experiments.sample_efficiency.runner import NK, Runner
from experiments.sample_efficiency.studies import IMMUNE, OPTUNA_GP
from experiments.sample_efficiency.trials import Method

COLORS = {
    Method("random"): "#999999",
    Method("genetic"): "#cc79a7",
    Method("regularized evolution"): "#e69f00",
    Method("local search"): "#009e73",
    Method("Optuna TPE"): "#56b4e9",
    OPTUNA_GP: "#0072b2",
    IMMUNE: "#000000",
}
MIN_REGRET = 0.003


def plot_regret(runner: Runner, path: Path) -> None:
    figure = Figure(figsize=(3 * len(runner.names), 3.6), layout="constrained")
    panels = figure.subplots(1, len(runner.names))
    for panel, name in zip(panels, runner.names, strict=True):
        for method, color in COLORS.items():
            if (method, name) == (OPTUNA_GP, NK):
                continue
            budget = 50 if method == OPTUNA_GP else 100
            mean = runner.get_regrets(name, method, budget).mean(axis=0)
            width = 2.4 if method == IMMUNE else 1.2
            panel.plot(np.arange(10, len(mean) + 1), mean[9:], color, lw=width, label=str(method))
        panel.set(title=name, xlabel="evaluations", yscale="log", xlim=(10, 100))
        panel.set_ylim(bottom=max(panel.get_ylim()[0], MIN_REGRET))
        panel.yaxis.set_major_formatter("{x:g}")
        panel.yaxis.set_minor_formatter(lambda y, _: f"{y:g}" if f"{y:e}"[0] in "25" else "")
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("mean regret in points")
    entries = panels[0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside lower center", ncols=len(COLORS), frameon=False)
    figure.savefig(path, dpi=110)
