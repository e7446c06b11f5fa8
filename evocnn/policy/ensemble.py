"""The finalists: the winner, the other members of an ensemble, and runner-ups."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import cycle, islice
from typing import Any, NamedTuple

MIN_GENE_DISTANCE = 3
"""The genes in which members should differ, since similar networks make the same errors."""

MAX_ERROR_RATIO, MAX_Z_SCORE = 1.3, 2
"""A member's predicted error may be this multiple of the winner's, plus these standard errors."""


class Contender(NamedTuple):
    id: int
    predicted_score: float
    chromosome: Mapping[str, Any]


def select_members(
    winner: Contender, others: Sequence[Contender], size: int, standard_error: float
) -> tuple[int, ...]:
    """`others` are best first. If too few qualify, some are repeated, as replicas."""
    min_score = 1 - MAX_ERROR_RATIO * (1 - winner.predicted_score) - MAX_Z_SCORE * standard_error
    eligible, members = [each for each in others if each.predicted_score >= min_score], [winner]

    def compute_distance(contender: Contender) -> int:
        genes = contender.chromosome.items()
        return min(MIN_GENE_DISTANCE, *(len(genes - m.chromosome.items()) for m in members))

    while eligible and len(members) < size:
        members.append(max(eligible, key=compute_distance))
        eligible.remove(members[-1])
    return tuple(member.id for member in islice(cycle(members), size))


def select_pending_finalists(
    member_ids: Sequence[int], other_ids: Sequence[int], started_ids: Sequence[int], slot_count: int
) -> tuple[int, ...]:
    """Return the finalists to start. Runner-ups fill the slots that the members leave idle."""
    if started_ids:  # A finalist has failed, and is replaced.
        missing = Counter(member_ids) - Counter(started_ids)
        return tuple(missing.elements())[: len(member_ids) - len(started_ids)]
    runner_ups = (candidate_id for candidate_id in other_ids if candidate_id not in member_ids)
    return (*member_ids, *islice(runner_ups, slot_count - len(member_ids)))
