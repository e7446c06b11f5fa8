"""Compare the evolutionary algorithm with baseline optimizers on tabular NAS benchmarks.

    python -m experiments.sample_efficiency TABLES_DIR --ordered channel_bench_resnet

Each CSV file in TABLES_DIR is one benchmark. The results are printed as Markdown.
"""

import argparse
import tempfile
from pathlib import Path

from threadpoolctl import threadpool_limits

from experiments.sample_efficiency.landscapes import TabularSpace
from experiments.sample_efficiency.runner import Runner
from experiments.sample_efficiency.studies import STUDIES


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m experiments.sample_efficiency",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("tables", type=Path, metavar="TABLES_DIR")
    add("--ordered", nargs="+", default=[], metavar="TABLE", help="tables whose genes are ordinal")
    add("--studies", nargs="*", choices=STUDIES, default=list(STUDIES))
    add("--seeds", type=int, default=200, help="the number of seeds (default: 200)")
    add("--cache", type=Path, help="a directory for finished runs; clear it after code changes")
    add("--plot", type=Path, metavar="FILE", help="also draw the regret curves")
    options = parser.parse_args()
    options.tables = {path.stem: path for path in sorted(options.tables.glob("*.csv"))}
    if not options.tables:
        parser.error("TABLES_DIR contains no CSV files")
    if unknown := set(options.ordered) - set(options.tables):
        parser.error(f"unknown --ordered tables: {', '.join(sorted(unknown))}")
    return options


def print_study(runner: Runner, study: str) -> None:
    print(f"\n{STUDIES[study].__doc__}\n")
    for index, row in enumerate(STUDIES[study](runner)):
        print(f"| {' | '.join(row)} |", flush=True)
        if index == 0:
            print("|---" * len(row) + "|")


def main() -> None:
    options = parse_arguments()
    tables = {p.stem: TabularSpace(p, p.stem in options.ordered) for p in options.tables.values()}
    with tempfile.TemporaryDirectory() as temporary, threadpool_limits(1):
        runner = Runner(tables, range(options.seeds), options.cache or Path(temporary))
        runner.cache_directory.mkdir(parents=True, exist_ok=True)
        for study in options.studies:
            print_study(runner, study)
        if options.plot:
            from experiments.sample_efficiency.plot import plot_regret

            plot_regret(runner, options.plot)


if __name__ == "__main__":
    main()
