"""The state of a run, as the result of applying its journal's events in order."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from math import inf

from evocnn.architecture import Architecture
from evocnn.data.info import DatasetInfo
from evocnn.errors import EvocnnError, InputError, format_option
from evocnn.storage import events
from evocnn.storage.events import CandidateFailed, CandidateScored
from evocnn.tasks.objective import Objective


@dataclass
class Candidate:
    proposed: events.CandidateProposed
    scores: dict[int, CandidateScored] = field(default_factory=dict)
    """By rung."""
    trained_samples: dict[int, int] = field(default_factory=dict)
    """By rung, including the earlier rungs that it continued from."""
    failure: CandidateFailed | None = None
    checkpoint: CandidateScored | None = None
    """The search result whose weights are still in the run directory."""
    fitness: float | None = None
    """The latest value that the evolution or the selection used."""

    @property
    def id(self) -> int:
        return self.proposed.proposal.id

    @property
    def architecture(self) -> Architecture:
        return self.proposed.architecture

    @property
    def is_baseline(self) -> bool:
        """Whether it is a baseline of the search space, and not an offspring or a random one."""
        return self.proposed.proposal.operators == ("vaccine",)

    @property
    def is_evaluated(self) -> bool:
        return bool(self.scores or self.failure)

    @property
    def latest_result(self) -> CandidateScored:
        return self.scores[max(self.scores)]

    def get_checkpoint_before(self, rung: int) -> CandidateScored | None:
        """Return the result whose weights a training for `rung` continues from."""
        return self.checkpoint if self.checkpoint and self.checkpoint.rung < rung else None

    def add_score(self, event: CandidateScored) -> None:
        checkpoint = self.get_checkpoint_before(event.rung)
        prior_samples = self.trained_samples[checkpoint.rung] if checkpoint else 0
        self.trained_samples[event.rung] = prior_samples + event.samples
        self.scores[event.rung] = self.checkpoint = event


@dataclass
class FinalTrainingState:
    started: events.FinalTrainingStarted
    candidate: Candidate
    checkpoints: list[events.CheckpointSaved] = field(default_factory=list)
    has_failed: bool = False

    @property
    def checkpoint(self) -> events.CheckpointSaved | None:
        return self.checkpoints[-1] if self.checkpoints else None

    @property
    def progress(self) -> float:
        return self.checkpoints[-1].progress if self.checkpoints else 0.0

    @property
    def is_running(self) -> bool:
        return self.progress < 1 and not self.has_failed


@dataclass
class Round:
    """The progress through one budget."""

    budget: events.BudgetAdded
    plan: events.Plan | None = None
    planned_for: events.DataLoaded | None = None
    """Has the device and the backend that `plan` was measured on."""
    promotions: list[events.CandidatesPromoted] = field(default_factory=list)
    finalists: list[FinalTrainingState] = field(default_factory=list)
    pending_ids: tuple[int, ...] = ()
    """The finalists whose training has not started."""
    finished: events.RoundFinished | None = None

    @property
    def active_finalists(self) -> list[FinalTrainingState]:
        return [finalist for finalist in self.finalists if not finalist.has_failed]

    @property
    def progress(self) -> float:
        """Of the final training."""
        fractions = [finalist.progress for finalist in self.active_finalists]
        return sum(fractions) / max(len(fractions) + len(self.pending_ids), 1)

    def find_finalists(self, candidate_id: int) -> tuple[int, ...]:
        """Return the indices of a candidate's final trainings, one for each replica."""
        return tuple(n for n, f in enumerate(self.finalists) if f.candidate.id == candidate_id)


class RunState:
    def __init__(self, started: events.RunStarted, budget: events.BudgetAdded) -> None:
        self.started, self.options, self.source = started, started.options, started.source
        self.current_round, self.clock = Round(budget), budget.clock
        self.budgets = [budget]
        self.next_budget: events.BudgetAdded | None = None
        """Added during a final training, which finishes first so that it is not lost."""
        self.loaded: events.DataLoaded | None = None
        self.info: DatasetInfo | None = None
        self.worker_count, self.objective, self.setup = 0, Objective(), events.SearchSetup(None)
        self.plans: list[events.Plan] = []
        self.candidates: dict[int, Candidate] = {}
        self.evaluations: list[CandidateScored | CandidateFailed] = []
        self.tested_models: list[events.RoundFinished] = []
        """Each has beaten the previous one on the validation split."""
        self.model_round: Round | None = None
        """The round of `best_model`."""

    def apply_event(self, event: events.Event) -> None:
        """Raise `LookupError` if it does not fit the earlier events."""
        self.clock, current_round = event.clock, self.current_round
        match event:
            case events.BudgetAdded():
                self.budgets.append(event)
                if current_round.active_finalists and not current_round.finished:
                    self.next_budget = event
                else:
                    self.current_round = Round(event)
            case events.DataLoaded():
                self.loaded, self.source, self.info = event, event.source, event.info
                self.worker_count, self.objective = event.worker_count, event.objective
                self.setup = event.setup or self.setup
            case events.PlanCreated() if self.loaded:
                current_round.plan, current_round.planned_for = event.plan, self.loaded
                self.plans.append(event.plan)
            case events.CandidateProposed(proposal) if self._is_next_candidate(proposal.id):
                self._set_fitnesses(event.reported_fitnesses)
                self.candidates[proposal.id] = Candidate(event)
            case events.CandidatesRanked():
                self._set_fitnesses(event.fitnesses)
            case CandidateScored():
                self.candidates[event.candidate].add_score(event)
                self.evaluations.append(event)
            case CandidateFailed():
                self.candidates[event.candidate].failure = event
                self.evaluations.append(event)
                pending_ids = (n for n in current_round.pending_ids if n != event.candidate)
                current_round.pending_ids = tuple(pending_ids)
                for index in event.finalist_indices:
                    current_round.finalists[index].has_failed = True
            case events.CheckpointsDeleted():
                for candidate_id in event.candidates:
                    self.candidates[candidate_id].checkpoint = None
            case events.CandidatesPromoted() if self._has_candidates(event.candidates):
                current_round.promotions.append(event)
            case events.FinalTrainingStarted(n) if self._has_candidates((n, *event.pending_ids)):
                current_round.finalists.append(FinalTrainingState(event, self.candidates[n]))
                current_round.pending_ids = event.pending_ids
            case events.CheckpointSaved():
                current_round.finalists[event.finalist_index].checkpoints.append(event)
            case events.RoundFinished() if self._has_candidates(m.candidate for m in event.members):
                self._finish_round(event)
            case _:
                raise LookupError("an earlier line is missing or repeated")

    def _set_fitnesses(self, fitnesses: dict[int, float]) -> None:
        for candidate_id, fitness in fitnesses.items():
            self.candidates[candidate_id].fitness = fitness

    def _is_next_candidate(self, candidate_id: int) -> bool:
        return bool(self.current_round.plan) and candidate_id == len(self.candidates)

    def _has_candidates(self, candidate_ids: Iterable[int]) -> bool:
        return all(candidate_id in self.candidates for candidate_id in candidate_ids)

    def _finish_round(self, event: events.RoundFinished) -> None:
        self.current_round.finished = event
        self.evaluations += event.members
        if event.test is not None:
            self.tested_models.append(event)
            self.model_round = self.current_round
            for member in reversed(event.members):
                self.candidates[member.candidate].scores[member.rung] = member
        if self.next_budget:
            self.current_round, self.next_budget = Round(self.next_budget), None

    @property
    def plan(self) -> events.Plan:
        assert self.current_round.plan
        return self.current_round.plan

    @property
    def best_model(self) -> events.RoundFinished | None:
        return self.tested_models[-1] if self.tested_models else None

    def describe_chance_test(self) -> str | None:
        """Explain why the best model is no result, unless it beats chance on validation."""
        if not (model := self.best_model) or model.chance_test == "passed":
            return None
        assert self.info
        evidence = f"{self.info.counts['validation']:,} validation samples"
        if "auc" in model.validation:
            evidence = f"AUC {model.validation['auc']:.2f} on {evidence}"
        if model.chance_test == "inconclusive":
            return (
                f"The model may be no better than chance ({evidence}, which are too few to "
                "tell). Label more samples of the smallest class."
            )
        return (
            f"The run failed: its model is no better than chance ({evidence}). Check the labels "
            f"with `evocnn inspect`, or resume the run with more {format_option('time')}."
        )

    def check_model_beats_chance(self) -> None:
        if self.best_model and self.best_model.chance_test == "failed":
            raise EvocnnError(self.describe_chance_test())

    def get_candidate(self, candidate_id: int) -> Candidate:
        """Look up an ID that the user has specified."""
        if candidate_id not in self.candidates or not self.candidates[candidate_id].is_evaluated:
            raise InputError(f"The run has no candidate {candidate_id}. `evocnn show` lists them.")
        return self.candidates[candidate_id]

    def get_evaluated(self) -> list[Candidate]:
        return [candidate for candidate in self.candidates.values() if candidate.is_evaluated]

    def get_failure(self, candidate: Candidate) -> CandidateFailed | None:
        """A member of the best model is valid, even if its further training has failed."""
        members = self.best_model.members if self.best_model else ()
        return None if any(m.candidate == candidate.id for m in members) else candidate.failure

    def get_scored(self) -> list[Candidate]:
        return [c for c in self.candidates.values() if c.scores and not self.get_failure(c)]

    def get_ranking(self) -> list[Candidate]:
        """Return the scored candidates, best first."""
        best = self.get_best()
        return sorted(self.get_scored(), key=lambda c: (c is not best, _get_sort_key(c)))

    def get_best(self) -> Candidate | None:
        if self.best_model:
            return self.candidates[self.best_model.result.candidate]
        return min(self.get_scored(), key=_get_sort_key, default=None)

    def get_pareto_front(self) -> list[Candidate]:
        """Return the candidates that no other beats on both score and MACs, by ascending MACs.

        The scores are those of rung 0, the only one on which all candidates are evaluated.
        """
        front, best_score = [], -inf
        by_macs = sorted(self.get_scored(), key=lambda c: (c.proposed.macs, -c.scores[0].score))
        for candidate in by_macs:
            if candidate.scores[0].score > best_score:
                front.append(candidate)
                best_score = candidate.scores[0].score
        return front

    def iterate_final_results(
        self, candidate_id: int, replica_index: int = 0
    ) -> Iterator[CandidateScored]:
        """Yield the earlier final trainings that another one would continue, latest first."""
        for model in reversed(self.tested_models):
            replicas = [member for member in model.members if member.candidate == candidate_id]
            if replica_index >= len(replicas):
                return
            yield replicas[replica_index]

    def count_prior_samples(self, candidate_id: int, replica_index: int = 0) -> int:
        return sum(r.samples for r in self.iterate_final_results(candidate_id, replica_index))

    def get_referenced_checkpoints(self) -> set[str]:
        results = [candidate.checkpoint for candidate in self.candidates.values()]
        results += self.best_model.members if self.best_model else ()
        finalists = [] if self.current_round.finished else self.current_round.active_finalists
        checkpoints = (finalist.checkpoint for finalist in finalists)
        return {event.weights for event in (*results, *checkpoints) if event}


def _get_sort_key(candidate: Candidate) -> tuple[int, float, int]:
    """Lower is better. Scores of different rungs are not comparable, so the rung comes first."""
    result = candidate.latest_result
    return -result.rung, -(result.score if result.fitness is None else result.fitness), candidate.id
