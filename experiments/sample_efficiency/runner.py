"""Runs trials over many seeds, and caches them on disk so that a benchmark can resume."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from experiments.sample_efficiency.landscapes import Landscape, NKLandscape, TabularSpace
from experiments.sample_efficiency.trials import Method, compute_front_gaps, compute_regrets

NK = "NK landscape"
SEED_DIVISORS = {"Optuna TPE": 2, "Optuna GP": 10}
"""Slow optimizers run on the seed count divided by this."""


@dataclass
class Runner:
    """The `get_` methods return an array with a row for each seed."""

    tables: dict[str, TabularSpace]
    seeds: range
    cache_directory: Path

    @property
    def names(self) -> list[str]:
        return [*self.tables, NK]

    def get_regrets(self, name: str, method: Method, budget: int = 100) -> np.ndarray:
        def run_trial(seed: int) -> list[float]:
            return compute_regrets(method, self._get_landscape(name, seed), seed, budget)

        return self._run_seeds(f"regret {budget}", name, method, run_trial)

    def get_front_gaps(self, name: str, method: Method, budget: int) -> np.ndarray:
        def run_trial(seed: int) -> list[float]:
            return compute_front_gaps(method, self.tables[name], seed, budget)

        return self._run_seeds(f"front {budget}", name, method, run_trial)

    def measure_seconds(self, name: str, method: Method, budget: int) -> float:
        """Return the median CPU time of three runs."""
        times = []
        for seed in self.seeds[:3]:
            start = time.process_time()
            list(islice(method.run_search(self._get_landscape(name, seed), seed), budget))
            times.append(time.process_time() - start)
        return float(np.median(times))

    def _get_landscape(self, name: str, seed: int) -> Landscape:
        return NKLandscape(seed) if name == NK else self.tables[name]

    def _run_seeds(
        self, kind: str, name: str, method: Method, run_trial: Callable[[int], list[float]]
    ) -> np.ndarray:
        path = self.cache_directory / f"{method}; {name}; {kind}.jsonl"
        path.touch()
        rows = dict(json.loads(line) for line in path.read_text().splitlines())
        seeds = self.seeds[: max(len(self.seeds) // SEED_DIVISORS.get(method.name, 1), 2)]
        for seed in seeds:
            if seed not in rows:
                rows[seed] = run_trial(seed)
                with path.open("a") as file:
                    print(json.dumps([seed, rows[seed]]), file=file)
        return np.array([rows[seed] for seed in seeds])
