"""The end of a round: selecting and calibrating its model, and evaluating the test split once."""

from collections.abc import Sequence
from math import inf

# Calibration needs it. Importing it takes a second, which at the deadline would exceed the budget.
import scipy.optimize  # noqa: F401
from msgspec.structs import replace

from evocnn.backends.failures import JobFailure
from evocnn.backends.jobs import EvalSpec, Job
from evocnn.data.info import Split
from evocnn.data.splitting.split_dataset import SplitDataset
from evocnn.errors import EvocnnError
from evocnn.files import encode_csv, open_atomic
from evocnn.nn.recipe import Augmentation
from evocnn.orchestration.inputs.problem import Problem
from evocnn.orchestration.journal import Journal
from evocnn.policy.augmentation import is_flip_tta_supported
from evocnn.policy.chance import classify_discrimination
from evocnn.storage.arrays import StoredPredictions, write_test_predictions
from evocnn.storage.events import CandidateScored, RoundFinished
from evocnn.storage.run_directory import RunDirectory
from evocnn.storage.run_state import FinalTrainingState
from evocnn.tasks.base import Predictions, SampleStatistics, Task
from evocnn.workers.pool import Pool


def finalize_round(journal: Journal, pool: Pool, problem: Problem, splits: SplitDataset) -> None:
    state, task = journal.state, problem.task
    finalists = state.current_round.active_finalists

    def get_selection_score(result: CandidateScored | RoundFinished) -> float:
        if problem.fitness_function is None:
            return result.score
        return -inf if result.fitness is None else result.fitness

    recipe = finalists[0].started.recipe
    has_flip = recipe.augmentation.mirror
    passes = _run_evaluations(journal, pool, problem, finalists, "validation", has_flip)
    plain, statistics = [each[0] for each in passes], list(map(task.combine_members, passes))
    flip_tta = has_flip and is_flip_tta_supported(
        task,
        task.combine_members(plain),
        task.combine_members(statistics),
        recipe.unflipped_classes,
    )
    statistics = statistics if flip_tta else plain
    results = [
        _create_result(journal, problem, *pair) for pair in zip(finalists, statistics, strict=True)
    ]
    indices = list(range(len(results)))
    if len(indices) > (size := state.options.ensemble):
        indices = sorted(indices, key=lambda index: -get_selection_score(results[index]))[:size]
    members, (best, *others) = [finalists[n] for n in indices], (results[n] for n in indices)
    combined = task.combine_members([statistics[index] for index in indices])
    calibration = task.fit_calibration(combined, problem.dataset.y["train"])
    architectures = [member.candidate.architecture for member in members]
    predictions = task.predict_samples(combined, calibration)
    event = RoundFinished(
        best,
        replace(recipe.augmentation, mirror=flip_tta),
        validation=task.compute_metrics(predictions),
        test=None,
        calibration=calibration,
        other_members=tuple(others),
        ensemble_score=task.compute_score(combined),
        fitness=problem.evaluate_custom_fitness(architectures, combined),
        chance_test=classify_discrimination(*task.compute_discrimination(predictions)),
    )
    if not state.best_model or get_selection_score(event) > get_selection_score(state.best_model):
        passes = _run_evaluations(journal, pool, problem, members, "test", flip_tta)
        statistics = list(map(task.combine_members, passes))
        predictions = task.predict_samples(task.combine_members(statistics), calibration)
        _save_test_predictions(journal.directory, task, splits, predictions)
        event.test = task.compute_metrics(predictions)
        group_ids = splits.group_ids[splits.indices["test"]]
        event.intervals = task.compute_intervals(predictions, group_ids)
        event.recall, event.recall_intervals = task.compute_recalls(predictions, group_ids)
    journal.record_event(event)


def _run_evaluations(
    journal: Journal,
    pool: Pool,
    problem: Problem,
    finalists: Sequence[FinalTrainingState],
    split: Split,
    with_flip: bool,
) -> list[tuple[SampleStatistics, ...]]:
    """Return each finalist's statistics on `split`, followed by those on its flipped samples."""
    evaluations = tuple(
        EvalSpec(split, problem.task, augmentation=Augmentation(mirror), keep_outputs=True)
        for mirror in (False, True)[: 1 + with_flip]
    )

    def create_job(finalist: FinalTrainingState) -> Job:
        architecture, samples = finalist.candidate.architecture, finalist.started.samples
        config = pool.select_final_config(problem.dataset.info, architecture, samples)
        weights = journal.directory.load_weights(finalist.checkpoints[-1].weights)
        config = pool.backend.select_test_config(config)
        return Job(architecture, config, weights, None, evaluations)

    passes = []
    for result in pool.run_jobs(map(create_job, finalists)):
        if isinstance(result, JobFailure):
            raise EvocnnError(
                f"Evaluating the trained model failed: {result.reason}. Resume to try again."
            )
        passes.append(result.statistics)
    return passes


def _create_result(
    journal: Journal, problem: Problem, finalist: FinalTrainingState, statistics: SampleStatistics
) -> CandidateScored:
    candidate, checkpoint = finalist.candidate, finalist.checkpoints[-1]
    return CandidateScored(
        candidate.id,
        len(journal.state.plan.rungs),
        checkpoint.samples,
        problem.task.compute_score(statistics),
        float(statistics.is_correct.mean()),
        checkpoint.seconds,
        checkpoint.compile_seconds,
        checkpoint.weights,
        problem.evaluate_custom_fitness([candidate.architecture], statistics),
        clock=round(journal.clock.get_time(), 3),
    )


def _save_test_predictions(
    directory: RunDirectory, task: Task, splits: SplitDataset, predictions: Predictions
) -> None:
    """The CSV file is for the user, and the arrays are for the report."""
    metadata = list(map(splits.get_sample_metadata, splits.indices["test"].tolist()))
    sample_rows = [("sample", "label", "group"), *metadata]
    rows = zip(sample_rows, task.format_prediction_rows(predictions), strict=True)
    with open_atomic(directory.predictions_csv) as file:
        file.write(encode_csv((*left, *right) for left, right in rows))
    write_test_predictions(directory, StoredPredictions([row[0] for row in metadata], predictions))
