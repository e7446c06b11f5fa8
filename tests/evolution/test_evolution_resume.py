"""A search that is restored from its proposals and results continues like the original."""

import os
import random
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from evocnn.errors import InputError
from evocnn.evolution import STRATEGIES, Proposal

ASK_COUNT = 60


def record_proposals(problem, strategy, stored=()):
    """Restore `stored` proposals, then continue with noise, failures and out-of-order results."""
    evolution = problem.create_evolution(
        seed=3,
        strategy=strategy,
        repair=problem.repair,
        identity=lambda chromosome: frozenset(map(str, chromosome.items())),
        vaccines=[{"a.pool": "max"}],
    )
    rng, pending = random.Random(0), []
    for id in range(ASK_COUNT):
        if id < len(stored):
            proposal = msgspec.json.decode(stored[id], type=Proposal)
            pending.append(evolution.restore_proposal(proposal))
        else:
            pending.append(evolution.ask(progress=id / ASK_COUNT))
        while len(pending) > rng.randrange(4):
            chromosome = pending.pop(rng.randrange(len(pending)))
            score = problem.get_score(chromosome) + rng.random()
            failure = "diverged" if rng.random() < 0.1 else None
            evolution.tell(chromosome, score, cost=problem.get_cost(chromosome), failure=failure)
    return [msgspec.json.encode(record.proposal) for record in evolution.history]


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.slow
def test_resuming_at_any_point_reproduces_the_proposals(problem, strategy):
    proposals = record_proposals(problem, strategy)
    for restored_count in range(1, ASK_COUNT, 3):
        assert record_proposals(problem, strategy, proposals[:restored_count]) == proposals


@pytest.mark.slow
def test_resuming_in_another_process_reproduces_the_proposals(problem):
    proposals = record_proposals(problem, "immune")
    script = """
import sys
from conftest import ToyProblem
from test_evolution_resume import record_proposals
stored = sys.stdin.buffer.read().splitlines()
print(b"\\n".join(record_proposals(ToyProblem(), "immune", stored)).decode())
"""
    resumed = subprocess.run(
        [sys.executable, "-c", script],
        input=b"\n".join(proposals[:27]),
        cwd=Path(__file__).parent,
        env={**os.environ, "PYTHONHASHSEED": "12345", "OPENBLAS_NUM_THREADS": "2"},
        capture_output=True,
        check=True,
    )
    assert resumed.stdout.splitlines() == proposals


def test_a_long_search_resumes(problem):
    original = problem.run_search(400, strategy="random", with_cost=True)
    resumed = problem.create_evolution()
    for record in original.history:
        resumed.tell(resumed.restore_proposal(record.proposal), record.score, cost=record.cost)
    assert (resumed.history, resumed.front) == (original.history, original.front)
    assert all(resumed.get_proposal(resumed.ask()).parents for _ in range(4))


def test_proposals_must_be_restored_in_order(problem):
    with pytest.raises(InputError, match="in order"):
        problem.create_evolution().restore_proposal(problem.run_search(2).history[1].proposal)
