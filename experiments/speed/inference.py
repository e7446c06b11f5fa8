"""`predict` against the same network in PyTorch, and `show` and `report` on a very long search.

Each time is the median over `--rounds` of a whole command, including Python's startup.
"""

import argparse
import random
import shutil
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image

from evocnn.evolution import Proposal
from evocnn.orchestration.inputs.search_setup import create_decoder
from evocnn.storage.events import CandidateProposed, CandidateScored
from evocnn.storage.run_directory import RunDirectory
from experiments.measuring import build_command, time_command


def append_synthetic_candidates(run_directory: Path, total_count: int) -> None:
    """Extend the journal with random networks of the run's space, and synthetic scores."""
    state, rng, events = RunDirectory(run_directory).read_state(), random.Random(0), []
    decoder = create_decoder(state.options, state.setup, state.info.layout, len(state.info.classes))
    for index in range(len(state.candidates), total_count):
        chromosome = {gene.name: rng.choice(gene.options) for gene in decoder.genes}
        network, clock = decoder.decode(chromosome), state.clock + index
        proposal = Proposal(index, chromosome, 1, (rng.randrange(index),), ("mutation",))
        score = state.candidates[0].scores[0].score * rng.uniform(0.7, 1.05)
        events += [
            CandidateProposed(proposal, network, network.parameters, network.macs, (), clock=clock),
            CandidateScored(index, 0, 1024, score, score, 1, 0, "", clock=clock),
        ]
    for event in events:
        RunDirectory(run_directory).append_event(event)


def write_inputs(run_directory: Path, output_directory: Path, count: int) -> None:
    shape = RunDirectory(run_directory).read_state().info.layout.source_shape
    x = np.random.default_rng(0).integers(0, 256, (count, *shape), np.uint8)
    np.save(output_directory / "batch.npy", x)
    (output_directory / "images").mkdir()
    for index, pixels in enumerate(x):
        Image.fromarray(pixels).save(output_directory / "images" / f"{index}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a finished search on 8-bit images")
    parser.add_argument("--samples", type=int, default=10_000)
    parser.add_argument("--candidates", type=int, default=5000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        write_inputs(options.run, Path(directory), options.samples)
        long_run = shutil.copytree(options.run, Path(directory, "long_run"))
        append_synthetic_candidates(long_run, options.candidates)
        commands = {name: build_command("evocnn", name, long_run) for name in ("show", "report")}
        for inputs in ("images/0.png", "batch.npy", "images"):
            paths = options.run, Path(directory, inputs)
            commands[f"predict {inputs}"] = build_command(
                "evocnn", "predict", *paths, "--csv", "-q"
            )
            commands[f"PyTorch {inputs}"] = build_command(
                "experiments.peers.torch_inference", *paths
            )
        rounds = [list(map(time_command, commands.values())) for _ in range(options.rounds)]
    for name, times in zip(commands, zip(*rounds, strict=True), strict=True):
        print(f"{name}: {median(times):.2f} s")


if __name__ == "__main__":
    main()
