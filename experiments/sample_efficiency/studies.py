"""The studies. Each yields the rows of a table, starting with the header."""

import time
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from evocnn.evolution import COMPONENTS, Evolution
from experiments.sample_efficiency.landscapes import NKLandscape
from experiments.sample_efficiency.runner import Runner
from experiments.sample_efficiency.trials import HYPERVOLUME_AXES, Method

Rows = Iterator[list[str]]

BUDGETS = (25, 50, 100)
BASELINE_NAMES = ("regularized evolution", "local search", "Optuna TPE")
IMMUNE, OPTUNA_GP = Method("immune"), Method("Optuna GP")


def compare_baselines(runner: Runner) -> Rows:
    """Mean regret in points after 25 / 50 / 100 evaluations."""
    names = ("random", "greedy", "genetic", *BASELINE_NAMES, "immune")
    methods = [*map(Method, names), Method("immune", with_cost=True)]
    return _format_regrets(runner, methods, runner.names)


def compare_optuna_gp(runner: Runner) -> Rows:
    """Mean regret after 50 evaluations, and the CPU time that they took."""
    yield ["Method", *runner.tables]
    for method, budget in ((OPTUNA_GP, 50), (IMMUNE, 100)):
        cells = [
            f"{_format_mean(runner.get_regrets(name, method, budget)[:, 49])}"
            f" in {runner.measure_seconds(name, method, 50):.2f} s"
            for name in runner.tables
        ]
        yield [str(method), *cells]


def measure_robustness(runner: Runner) -> Rows:
    """Mean regret with single-run scores instead of the mean, and with concurrent asks."""
    methods = [Method(name, noisy=True) for name in (*BASELINE_NAMES, "immune")]
    return _format_regrets(runner, [*methods, Method("immune", concurrency=8)], [*runner.tables])


def compare_fronts(runner: Runner) -> Rows:
    """Percentage of the true hypervolume missed: immune after 100 / NSGA-II after 200."""
    trials = ((Method("immune", with_cost=True), 100), (Method("NSGA-II"), 200))
    means = [
        [runner.get_front_gaps(name, *trial).mean(axis=0) for trial in trials]
        for name in runner.tables
    ]
    yield ["Axes", *runner.tables]
    for i, axes in enumerate(HYPERVOLUME_AXES):
        yield [axes, *(f"{immune[i]:.2f} / {nsga2[i]:.2f}" for immune, nsga2 in means)]


def run_ablation(runner: Runner) -> Rows:
    """Regret averaged over evaluations 25 to 100, with its standard error."""
    operators = [name for name in COMPONENTS if name not in ("model", "breeding")]
    ablations = [(), *((name,) for name in [*operators, "breeding", "model"])]
    ablations += [("model", name) for name in operators]
    yield ["Method", *runner.names]
    for method in [*(Method("immune", without) for without in ablations), Method("genetic")]:
        averages = (runner.get_regrets(name, method)[:, 24:].mean(axis=1) for name in runner.names)
        yield [str(method), *map(_format_mean, averages)]


def measure_latency(runner: Runner) -> Rows:
    """Milliseconds on 20 genes, with costs. The slowest ask is one that refits the model."""
    landscape = NKLandscape(seed=0)
    yield ["Results", "Median ask", "Slowest of 30 asks", "Replay of all results"]
    for count in (200, 5000):
        source = Evolution(landscape.genes, strategy="immune" if count <= 200 else "random")
        _time_asks(source, landscape, count)
        evolution = Evolution(landscape.genes)
        start = time.process_time()
        for record in source.history:
            chromosome = evolution.restore_proposal(record.proposal)
            evolution.tell(chromosome, record.score, cost=record.cost)
        replay = time.process_time() - start
        asks = _time_asks(evolution, landscape, 30)
        yield [f"{count:,}", *(f"{1000 * s:.1f}" for s in (np.median(asks), max(asks), replay))]


def _time_asks(evolution: Evolution, landscape: NKLandscape, count: int) -> list[float]:
    seconds = []
    for _ in range(count):
        start = time.process_time()
        chromosome = evolution.ask()
        seconds.append(time.process_time() - start)
        point = tuple(chromosome.values())
        evolution.tell(chromosome, landscape.get_score(point), cost=landscape.get_cost(point))
    return seconds


def _format_regrets(runner: Runner, methods: Iterable[Method], names: list[str]) -> Rows:
    yield ["Method", *names]
    for method in methods:
        means = (runner.get_regrets(name, method).mean(axis=0) for name in names)
        yield [str(method), *(" / ".join(_format_value(m[n - 1]) for n in BUDGETS) for m in means)]


def _format_mean(values: np.ndarray) -> str:
    return f"{_format_value(values.mean())} ± {values.std(ddof=1) / len(values) ** 0.5:.3f}"


def _format_value(value: float) -> str:
    return f"{value:.3f}" if value < 2 else f"{value:.2f}"


STUDIES: dict[str, Callable[[Runner], Rows]] = {
    "baselines": compare_baselines,
    "optuna-gp": compare_optuna_gp,
    "robustness": measure_robustness,
    "front": compare_fronts,
    "ablation": run_ablation,
    "latency": measure_latency,
}
