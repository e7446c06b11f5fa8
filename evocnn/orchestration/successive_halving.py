"""Training the best candidates for longer rungs, and selecting the finalists."""

from evocnn.orchestration.inputs.problem import Problem
from evocnn.orchestration.journal import Journal
from evocnn.orchestration.rungs import RungEvaluator
from evocnn.policy.budget import count_sequential_batches
from evocnn.policy.ensemble import Contender, select_members, select_pending_finalists
from evocnn.policy.promotion import find_contenders, select_promotions
from evocnn.policy.ranking import Ranker, estimate_cost
from evocnn.storage.events import CandidatesPromoted, CandidatesRanked
from evocnn.workers.pool import Pool


def select_finalists(journal: Journal, pool: Pool, problem: Problem) -> tuple[int, ...]:
    """Run the remaining rungs. Return the finalists whose training has not started."""
    state, labels = journal.state, problem.dataset.y["validation"]
    ranker = Ranker(state, problem.task, labels)
    _run_rungs(journal, pool, problem, ranker)
    ranking = ranker.rank_candidates(state.candidates.values())
    journal.record_event(CandidatesRanked({ranked.id: ranked.fitness for ranked in ranking}))
    chromosomes = (state.candidates[r.id].proposed.proposal.chromosome for r in ranking)
    scores = (ranked.score if state.options.fitness else ranked.fitness for ranked in ranking)
    winner, *others = map(Contender, (ranked.id for ranked in ranking), scores, chromosomes)
    standard_error = problem.task.compute_standard_error(ranking[0].score, labels)
    member_ids = select_members(winner, others, size := state.options.ensemble, standard_error)
    started_ids = [finalist.candidate.id for finalist in state.current_round.active_finalists]
    slot_count = count_sequential_batches(size, pool.capacity) * pool.capacity.parallel_final_count
    return select_pending_finalists(member_ids, [c.id for c in others], started_ids, slot_count)


def _run_rungs(journal: Journal, pool: Pool, problem: Problem, ranker: Ranker) -> None:
    state, plan, labels = journal.state, journal.state.plan, problem.dataset.y["validation"]
    promotions, eligible_ids = state.current_round.promotions, tuple(state.candidates)
    for rung in range(1, len(plan.rungs)):
        if len(promotions) < rung:
            ranking = ranker.rank_candidates(state.candidates.values())
            ranking = [ranked for ranked in ranking if ranked.id in eligible_ids]
            scored_labels = labels[: plan.get_validation_count(rung - 1)]
            selected = select_promotions(
                *find_contenders(ranking, problem.task, scored_labels),
                plan,
                rung,
                pool.capacity.worker_count,
                len(labels),
                journal.get_time_left(),
            )
            if len(selected) < 2 or "racing" in state.options.without:
                return
            journal.record_event(CandidatesPromoted(rung, tuple(ranked.id for ranked in selected)))
        eligible_ids = promotions[rung - 1].candidates
        promoted = [state.candidates[candidate_id] for candidate_id in eligible_ids]
        evaluator = RungEvaluator(journal, pool, problem, rung)
        # The slowest start first, so that the workers finish together.
        for candidate in sorted(promoted, key=lambda c: -estimate_cost(c.architecture, plan)):
            if rung not in candidate.scores and not candidate.failure:
                evaluator.submit_candidate(candidate)
        evaluator.precompile_final_training(promoted[0].architecture)
        evaluator.record_all_results()
