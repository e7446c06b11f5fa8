"""The search phase: ask the evolution for a candidate, train its first rung, tell the result."""

from collections import deque
from math import inf
from typing import Any

from evocnn.backends.cost_model import COST_MODELS
from evocnn.evolution import COMPONENTS, Exhausted, Settings
from evocnn.evolution.search import Evolution
from evocnn.orchestration.inputs.problem import Problem
from evocnn.orchestration.journal import Journal
from evocnn.orchestration.rungs import RungEvaluator
from evocnn.policy import search as policy
from evocnn.policy.ranking import Ranker
from evocnn.space.baselines import limit_cost, scale_baselines
from evocnn.space.decoder import Constraint
from evocnn.storage.events import CandidateProposed, CheckpointsDeleted
from evocnn.storage.run_state import Candidate, RunState
from evocnn.workers.pool import Pool

DEFAULT_SETTINGS: dict[str, Any] = {
    # Only the winner gets the final training, so the cheap end of the front gets few candidates.
    "front_share": 0.15,
    # Under a tight constraint, most chromosomes are repaired to the same few networks.
    "refusals": 500,
}


class Proposer:
    """The evolution, restored from the journal."""

    def __init__(self, state: RunState, problem: Problem) -> None:
        self._state, options, decoder, plan = state, state.options, problem.decoder, state.plan
        cost_model = COST_MODELS[plan.platform]
        target = Constraint(cost_model.estimate_layer_seconds, plan.target_sample_seconds)
        self._decoder = limit_cost(decoder, target)
        self.vaccines = [decoder.start_chromosome] if decoder.start_chromosome else []
        if "designs" not in options.without:
            self.vaccines += scale_baselines(self._decoder, target)
        settings: dict[str, Any] = DEFAULT_SETTINGS | options.settings
        self._evolution = Evolution(
            decoder.genes,
            seed=options.seed,
            strategy=options.strategy,
            without=[name for name in options.without if name in COMPONENTS],
            budget=state.current_round.budget.candidates,
            vaccines=self.vaccines,
            repair=self._decoder.repair,
            identity=self._decoder.decode,
            settings=Settings(**settings),
        )
        self.ranker = Ranker(state, problem.task, problem.dataset.y["validation"])
        self.unreported: dict[int, Candidate] = {}
        self._reported: list[Candidate] = []
        for candidate in state.candidates.values():
            proposed = candidate.proposed
            self._report_results(proposed.reported_ids, proposed.reported_fitnesses)
            self._evolution.restore_proposal(proposed.proposal)
            self.unreported[candidate.id] = candidate

    def propose_candidate(self, reported_ids: tuple[int, ...], now: float) -> CandidateProposed:
        fitnesses = self._report_results(reported_ids, {})
        deadline = self._state.plan.search_deadline
        chromosome = self._evolution.ask(None if deadline is None else min(now / deadline, 1))
        proposal = self._evolution.get_proposal(chromosome)
        network = self._decoder.decode(chromosome)
        size = network.parameters, network.macs
        return CandidateProposed(proposal, network, *size, reported_ids, fitnesses)

    def _report_results(
        self, candidate_ids: tuple[int, ...], known_fitnesses: dict[int, float]
    ) -> dict[int, float]:
        """Return the fitness of each candidate that has a score."""
        fitnesses = dict(known_fitnesses)
        for candidate in map(self.unreported.pop, candidate_ids):
            chromosome = candidate.proposed.proposal.chromosome
            if 0 in candidate.scores:
                if candidate.id not in fitnesses:
                    fitness = self.ranker.compute_first_fitness(candidate, self._reported)
                    fitnesses[candidate.id] = fitness
                self._evolution.tell(
                    chromosome, fitnesses[candidate.id], cost=candidate.proposed.macs
                )
                self._reported.append(candidate)
            elif candidate.failure:
                self._evolution.tell(chromosome, failure=candidate.failure.reason)
        return fitnesses


def run_search_phase(journal: Journal, pool: Pool, problem: Problem) -> None:
    state, plan, log_message = journal.state, journal.state.plan, journal.reporter.log_message
    proposer, evaluator = Proposer(state, problem), RungEvaluator(journal, pool, problem, rung=0)
    # After a resume, the candidates that were in flight go first.
    pending = deque(c for c in state.candidates.values() if not c.is_evaluated)
    required_count = policy.count_required_candidates(
        pool.capacity, len(proposer.vaccines), state.options.ensemble
    )

    def has_budget() -> bool:
        started_count, now = len(state.candidates) - len(pending), journal.clock.get_time()
        has_time = policy.is_before_deadline(plan, now, evaluator.estimate_queue_seconds())
        max_count = state.current_round.budget.candidates or inf
        return (has_time or started_count < required_count) and started_count < max_count

    while has_budget():
        if _has_too_many_failures(state):
            evaluator.record_all_results()  # Failures return sooner than scores.
            if _has_too_many_failures(state):
                log_message("The search ends early: the candidates keep failing")
                break
        unreported = list(proposer.unreported.values())
        reported_ids = policy.select_reported_ids(
            unreported, len(state.candidates), plan, pool.capacity
        )
        is_full = len(evaluator.running) >= max(pool.count_concurrent_jobs(), 1)
        if pending and not is_full:
            evaluator.submit_candidate(pending.popleft())
        elif reported_ids is None or is_full:
            evaluator.record_next_results()
            if not _is_search_worthwhile(journal, proposer.ranker):
                log_message("The search ends: the final training gains more from the time")
                break
        else:
            try:
                event = proposer.propose_candidate(reported_ids, journal.clock.get_time())
            except Exhausted:
                if state.options.searching:
                    log_message("The search ends early: no new network meets the constraints")
                break
            journal.record_event(event)
            candidate = proposer.unreported[event.proposal.id] = state.candidates[event.proposal.id]
            evaluator.submit_candidate(candidate)
            if pruned_ids := policy.select_pruned_ids(state.candidates.values()):
                journal.record_event(CheckpointsDeleted(pruned_ids))
    for leader in proposer.ranker.rank_candidates(state.candidates.values())[:1]:
        evaluator.precompile_final_training(leader.architecture)
    evaluator.record_all_results()


def _has_too_many_failures(state: RunState) -> bool:
    assert state.loaded
    candidates, has_scores = list(state.candidates.values()), bool(state.get_scored())
    return policy.has_too_many_failures(candidates, state.loaded.clock, has_scores=has_scores)


def _is_search_worthwhile(journal: Journal, ranker: Ranker) -> bool:
    state, time_left = journal.state, journal.get_time_left()
    if not state.plan.max_search_deadline or not time_left:
        return True
    ranking = ranker.rank_candidates(state.candidates.values())
    candidates = [state.candidates[each.id] for each in sorted(ranking, key=lambda each: each.id)]
    assert state.loaded
    start_time = max(state.current_round.budget.clock, state.loaded.clock)
    recent = [c for c in candidates if not c.is_baseline and c.proposed.clock >= start_time]
    recent = recent[-policy.MAX_RECENT_COUNT :]
    if len(recent) < policy.MIN_RECENT_COUNT:
        return True
    log_odds = {ranked.id: ranked.log_odds for ranked in ranking}
    return policy.is_search_worthwhile(
        policy.estimate_candidate_gain([log_odds[c.id] for c in recent], ranking[0].log_odds),
        (journal.clock.get_time() - recent[0].proposed.clock)
        / (len(state.candidates) - recent[0].id),
        ranker.compute_training_slope(candidates, state.candidates[ranking[0].id]),
        time_left,
    )
