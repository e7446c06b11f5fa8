"""How the evolution arrived at the best candidate, and what it gained over its first baseline."""

from msgspec import Struct

from evocnn.storage.run_state import RunState


class BaselineComparison(Struct, frozen=True):
    """The scores of the best candidate and the first baseline, on the highest rung of both."""

    baseline_id: int
    rung: int
    score: float
    baseline_score: float


def find_lineage(state: RunState) -> list[int]:
    """Return the IDs of the best candidate's ancestors in order of proposal, and then its own."""
    lineage = {best.id} if (best := state.get_best()) else set()
    for candidate in reversed(state.candidates.values()):  # Parents precede their offspring.
        if candidate.id in lineage:
            lineage.update(candidate.proposed.proposal.parents)
    return sorted(lineage)


def compare_with_baseline(state: RunState) -> BaselineComparison | None:
    best, baseline = state.get_best(), next((c for c in state.get_scored() if c.is_baseline), None)
    if not best or not baseline or best is baseline:
        return None
    # Final trainings differ in length, so only the rungs of successive halving are compared.
    rung = max(best.trained_samples.keys() & baseline.trained_samples.keys())
    scores = best.scores[rung].score, baseline.scores[rung].score
    return BaselineComparison(baseline.id, rung, *scores)
