"""The utilization of simulated CPU cores or GPUs in a timed run."""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path

import evocnn
from evocnn.storage.run_directory import RunDirectory
from evocnn.workers.machine import Machine
from experiments.simulation import SimulatedHost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--cores", type=int, default=64)
    parser.add_argument("--gpus", type=int, default=0)
    parser.add_argument("--compile-seconds", type=float, default=0.4)
    parser.add_argument("--train-seconds", type=float, help="the duration of every first rung")
    parser.add_argument("--time", default="5m")
    parser.add_argument("--out", type=Path, help="the run directory; temporary by default")
    options = parser.parse_args()
    gpus = tuple(map(str, range(options.gpus)))
    machine = Machine("simulated", tuple(range(options.cores)), options.cores, 10**13, gpus)
    host = SimulatedHost(machine, options.compile_seconds, 1.0, options.train_seconds, 1.5)
    with tempfile.TemporaryDirectory() as directory, host.replace_local_workers():
        start_time, cpu_seconds = time.monotonic(), time.process_time()
        run = evocnn.search(
            options.data, time=options.time, out=options.out or directory, quiet=True
        )
        seconds, cpu_seconds = time.monotonic() - start_time, time.process_time() - cpu_seconds
        run_state = RunDirectory(run.path).read_state()
    # The search lasts from the first proposal until the first finalist is selected.
    search_times = (
        run_state.candidates[0].proposed.clock,
        run_state.current_round.finalists[0].started.clock,
    )
    worker_count = machine.max_parallel_workers
    for name, (start, end) in (("search", search_times), ("whole run", (0, seconds))):
        busy_seconds = Counter[str | None]()
        for slot, job, interval_start, interval_seconds in host.busy_intervals:
            offset = interval_start - start_time
            overlap = min(offset + interval_seconds, end) - max(offset, start)
            busy_seconds[slot.gpu] += max(overlap, 0) * job.config.thread_count / (end - start)
        by_gpu = "".join(f", GPU {gpu} {busy_seconds[gpu]:.0%}" for gpu in gpus)
        utilization = busy_seconds.total() / worker_count
        print(f"The {name}: {utilization:.1%} utilization over {end - start:.0f} s{by_gpu}")
    print(
        f"{worker_count} workers evaluated {len(run.candidates)} candidates. "
        f"The coordinator used {cpu_seconds / seconds:.0%} of a core."
    )


if __name__ == "__main__":
    main()
