"""The search operators' descriptions, their rung-0 statistics, and their credit for the result."""

from collections import defaultdict
from dataclasses import dataclass
from math import inf

from evocnn.storage.run_state import RunState

PARENT_CREDIT_FRACTION = 0.5

OPERATOR_DESCRIPTIONS = {
    "vaccine": "a baseline or user-specified architecture that seeds the population",
    "vaccination": "copies choices from a baseline, or the best-scoring choices so far",
    "draw": "a random sample from the search space",
    "sweep": "an enumerated architecture, once random sampling finds no new one",
    "crossover": "combines the stages of two parents",
    "mutation": "changes some of a parent's choices at random",
    "hypermutation": "mutates a copy of a parent, at a higher rate the lower the parent ranks",
    "repair": "changes an invalid offspring to satisfy the constraints",
    "novelty": "selects for distance from all evaluated candidates",
    "front": "selects for the expected improvement of the Pareto front",
    "cut": "reduces the best initial candidate to the minimum depth, in greedy search",
    "growth": "increases a parent's depth by one step, in greedy search",
}


@dataclass
class OperatorStats:
    candidate_count: int = 0
    offspring_count: int = 0
    """The candidates that have a scored parent."""
    improved_count: int = 0
    """The offspring that scored higher than all of their parents."""
    new_best_count: int = 0
    """The candidates that scored higher than all earlier ones."""
    credit: float = 0.0
    """The operator's fraction of the credit for the best model."""


def compute_operator_stats(state: RunState) -> dict[str, OperatorStats]:
    """Return the statistics by operator name, in descending order of credit."""
    results = {c.id: c.scores[0] for c in state.candidates.values() if 0 in c.scores}
    by_name, best_score = defaultdict[str, OperatorStats](OperatorStats), -inf
    for result in sorted(results.values(), key=lambda result: result.clock):
        proposal = state.candidates[result.candidate].proposed.proposal
        parent_scores = [results[parent].score for parent in proposal.parents if parent in results]
        for stats in (by_name[operator] for operator in set(proposal.operators)):
            stats.candidate_count += 1
            stats.offspring_count += bool(parent_scores)
            stats.improved_count += bool(parent_scores) and result.score > max(parent_scores)
            stats.new_best_count += result.score > best_score
        best_score = max(best_score, result.score)
    for operator, credit in _assign_credit(state).items():
        by_name[operator].credit = credit
    ranked = sorted(by_name, key=lambda n: (-by_name[n].credit, -by_name[n].candidate_count, n))
    return {name: by_name[name] for name in ranked}


def _assign_credit(state: RunState) -> dict[str, float]:
    """Divide the credit for the best model among the operators in its lineage (Davis, 1989).

    Rung-0 scores cannot assign it, since another candidate often leads on rung 0.
    """
    best_ids = [candidate.id for candidate in state.get_ranking()[:1]]
    if state.best_model:
        best_ids = [member.candidate for member in state.best_model.members]
    by_candidate, by_operator = defaultdict[int, float](float), defaultdict[str, float](float)
    for candidate_id in best_ids:
        by_candidate[candidate_id] += 1 / len(best_ids)
    for candidate in reversed(state.candidates.values()):  # Parents precede their offspring.
        proposal, credit = candidate.proposed.proposal, by_candidate[candidate.id]
        parent_credit = credit * PARENT_CREDIT_FRACTION * bool(proposal.parents)
        for parent in proposal.parents:
            by_candidate[parent] += parent_credit / len(proposal.parents)
        for operator in proposal.operators:
            by_operator[operator] += (credit - parent_credit) / len(proposal.operators)
    return {operator: credit for operator, credit in by_operator.items() if credit}
