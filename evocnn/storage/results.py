"""A run's results as the plain records that `show` prints and the Python API returns."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from evocnn.architecture import Architecture
from evocnn.data.class_names import get_class_names
from evocnn.data.info import Skipped
from evocnn.nn.recipe import Recipe
from evocnn.storage.events import CandidateFailed, CandidateScored, RoundFinished, RunStatus
from evocnn.storage.lineage import BaselineComparison, compare_with_baseline, find_lineage
from evocnn.storage.options import describe_choices
from evocnn.storage.run_state import Candidate, RunState
from evocnn.tasks.objective import ClassInfo, describe_classes, format_score_name

TOP_CANDIDATE_COUNT = 5


class CandidateRow(Struct, frozen=True, kw_only=True):
    id: int
    architecture: str
    status: str
    """`scored` or `failed`."""
    score: float | None
    rung: int
    generation: int
    parents: tuple[int, ...]
    operators: tuple[str, ...]
    parameters: int
    macs: int
    reason: str | None
    """The cause of a failure."""
    fitness: float | None
    """What selection used: the predicted final score, or the user's fitness function's value."""


class HistoryRow(CandidateRow, frozen=True, kw_only=True):
    """One evaluation, with the run's cumulative compute at its end."""

    clock: float
    spent_samples: int
    spent_macs: int
    """The MACs of all forward passes in training."""


class LayerRow(Struct, frozen=True):
    layer: str
    name: str
    """The layer's attribute in an exported module, if it has one."""
    output: tuple[int, ...]
    parameters: int
    macs: int


class NetworkSummary(Struct, frozen=True, kw_only=True):
    id: int
    architecture: str
    parameters: int
    macs: int
    score: float


class ModelSummary(NetworkSummary, frozen=True, kw_only=True, omit_defaults=True):
    """An ensemble has its first member's ID and architecture, and the combined size and scores."""

    members: tuple[NetworkSummary, ...] = ()
    validation: dict[str, float] | None = None
    test: dict[str, float] | None = None
    """None until the final training has finished."""
    intervals: dict[str, tuple[float, float]] | None = None
    """The 95% confidence intervals of the test metrics."""
    recall: dict[str, float] | None = None
    """On the test split, by class."""
    recall_intervals: dict[str, tuple[float, float]] | None = None


class Results(Struct, frozen=True, kw_only=True):
    state: RunStatus
    failure: str | None
    """A message if the best model is no better than chance on the validation split."""
    warning: str | None
    """A message if the validation split is too small to tell."""
    seconds: float
    classes: tuple[str, ...]
    class_names: dict[str, str]
    """The names of a built-in dataset's numbered classes, by their entry in `classes`."""
    metric: str
    score_name: str
    """What each `score` measures on the validation split, such as soft accuracy."""
    positive: str | None
    """The class that sensitivity and average precision refer to in binary classification."""
    is_positive_known: bool
    """Whether the user or the class names determined `positive`, and not the class sizes."""
    overlap_count: int
    """The samples that were left out because predefined splits overlap."""
    is_validation_published: bool
    """The dataset defines a validation split but no test split, which was drawn from training."""
    skipped: tuple[Skipped, ...]
    candidates: list[CandidateRow]
    leaders: list[int]
    """The IDs of the top candidates, ranked by rung, and then by score or custom fitness."""
    front: list[int]
    """The IDs on the Pareto front of rung-0 score and MACs."""
    front_scores: list[float]
    """The rung-0 score of each ID in `front`."""
    best: ModelSummary | None
    lineage: list[int]
    """The IDs of the best candidate's ancestors, and then its own."""
    baseline_comparison: BaselineComparison | None
    """None if the best candidate is the first baseline."""
    tests: list[ModelSummary]
    """Each successive best model, with its test metrics."""
    others: list[ModelSummary]
    """The candidates that were retrained for an export."""


def build_results(state: RunState, status: RunStatus, children: Mapping[int, RunState]) -> Results:
    """`children` maps the ID of each retrained candidate to the state of its child run."""
    tests = [_summarize_model(state, model) for model in state.tested_models]
    best, classes = state.get_best(), state.info.classes if state.info else ()
    interim = ModelSummary(**_get_fields(best), score=best.latest_result.score) if best else None
    class_info, front = build_class_info(state), state.get_pareto_front()
    has_failed = state.best_model and state.best_model.chance_test == "failed"
    return Results(
        state=status,
        failure=state.describe_chance_test() if has_failed else None,
        warning=None if has_failed else state.describe_chance_test(),
        seconds=state.clock,
        classes=classes,
        class_names=class_info.names,
        metric=state.objective.metric,
        score_name=format_score_name(state.objective.metric),
        positive=class_info.positive,
        is_positive_known=class_info.is_positive_known,
        overlap_count=state.info.overlap_count if state.info else 0,
        is_validation_published=bool(state.info and state.info.is_validation_published),
        skipped=state.info.skipped if state.info else (),
        candidates=[
            CandidateRow(**_get_row_fields(c, state.get_failure(c) or c.latest_result))
            for c in state.get_evaluated()
        ],
        leaders=[candidate.id for candidate in state.get_ranking()[:TOP_CANDIDATE_COUNT]],
        front=[candidate.id for candidate in front],
        front_scores=[candidate.scores[0].score for candidate in front],
        best=tests[-1] if tests else interim,
        lineage=find_lineage(state),
        baseline_comparison=compare_with_baseline(state),
        tests=tests,
        others=[
            replace(_summarize_model(child, model), id=candidate_id)
            for candidate_id, child in children.items()
            for model in child.tested_models
        ],
    )


def build_class_info(state: RunState) -> ClassInfo:
    classes = state.info.classes if state.info else ()
    names, positive = (
        get_class_names(state.started.source),
        state.objective.get_positive_class(classes),
    )
    return describe_classes(
        classes, names, positive, is_requested=state.options.positive is not None
    )


def describe_augmentation(state: RunState, recipe: Recipe) -> str:
    """The result contains class names, which are not escaped."""
    assert state.info
    text = describe_choices(recipe.augmentation.get_enabled_names())
    labels = [state.info.classes[index] for index in recipe.unflipped_classes]
    names = ", ".join(map(build_class_info(state).format_class, labels))
    return f"{text}; classes that are not flipped: {names}" if labels else text


def build_layer_rows(architecture: Architecture) -> list[LayerRow]:
    rows = [LayerRow("input", "", architecture.input_shape, 0, 0)]
    for node in architecture.get_graph():
        size = node.count_parameters(), node.count_macs()
        rows.append(LayerRow(str(node.layer), node.name, node.output_shape, *size))
    return rows


def build_history(state: RunState) -> list[HistoryRow]:
    rows, sample_count, macs = [], 0, 0
    for event in state.evaluations:
        candidate = state.candidates[event.candidate]
        if isinstance(event, CandidateScored):
            sample_count += event.samples
            macs += event.samples * candidate.proposed.macs
        fields = _get_row_fields(candidate, event)
        fields.update(clock=event.clock, spent_samples=sample_count, spent_macs=macs)
        rows.append(HistoryRow(**fields))
    return rows


def _summarize_model(state: RunState, model: RoundFinished) -> ModelSummary:
    members = tuple(
        NetworkSummary(**_get_fields(state.candidates[member.candidate]), score=member.score)
        for member in model.members
    )
    class_info, test = build_class_info(state), model.test or {}
    pairs = (class_info.negative, "specificity"), (class_info.positive, "sensitivity")
    recall_names = {label: name for label, name in pairs if label is not None and name in test}
    return ModelSummary(
        id=members[0].id,
        architecture=members[0].architecture,
        parameters=sum(member.parameters for member in members),
        macs=sum(member.macs for member in members),
        score=model.score,
        members=members if model.other_members else (),
        validation=model.validation,
        test=model.test,
        intervals=model.intervals,
        recall=model.recall or {label: test[name] for label, name in recall_names.items()},
        recall_intervals=model.recall_intervals
        or {
            label: model.intervals[name] for label, name in recall_names.items() if model.intervals
        },
    )


def _get_fields(candidate: Candidate) -> dict[str, Any]:
    """Return the fields that `CandidateRow` and `NetworkSummary` take from the candidate."""
    size = {"parameters": candidate.proposed.parameters, "macs": candidate.proposed.macs}
    return {"id": candidate.id, "architecture": str(candidate.architecture), **size}


def _get_row_fields(
    candidate: Candidate, event: CandidateScored | CandidateFailed
) -> dict[str, Any]:
    proposal, custom_fitness = candidate.proposed.proposal, getattr(event, "fitness", None)
    fitness = candidate.fitness if custom_fitness is None else custom_fitness
    return {
        **_get_fields(candidate),
        **(
            {"status": "scored", "score": event.score, "fitness": fitness, "reason": None}
            if isinstance(event, CandidateScored)
            else {"status": "failed", "score": None, "fitness": None, "reason": event.reason}
        ),
        "rung": event.rung,
        "generation": proposal.generation,
        "parents": proposal.parents,
        "operators": proposal.operators,
    }
