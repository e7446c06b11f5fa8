"""The final training of a network, in checkpointed segments that are fitted to the time left."""

from concurrent.futures import Future

from evocnn.backends.config import ExecutionConfig
from evocnn.backends.failures import FailureCode, JobFailure
from evocnn.backends.jobs import EvalSpec, Job, JobResult, TrainSpec
from evocnn.errors import EvocnnError
from evocnn.nn.recipe import Augmentation, create_recipe
from evocnn.nn.weights import Weights
from evocnn.orchestration.augmentation_probe import probe_augmentation
from evocnn.orchestration.inputs.problem import Problem
from evocnn.orchestration.journal import Journal
from evocnn.policy import segments
from evocnn.policy.augmentation import create_augmentation
from evocnn.policy.budget import count_sequential_batches
from evocnn.policy.ranking import estimate_cost
from evocnn.policy.segments import estimate_evaluation_seconds
from evocnn.storage.events import CheckpointSaved, FinalTrainingStarted
from evocnn.storage.run_state import Candidate
from evocnn.workers.pool import Pool

MAX_RETRY_COUNT = 2


def start_final_training(
    journal: Journal, pool: Pool, problem: Problem, pending_ids: tuple[int, ...]
) -> None:
    """Start the first of `pending_ids`, with an equal fraction of the remaining budget."""
    state, plan = journal.state, journal.state.plan
    capacity, info = pool.capacity, problem.dataset.info
    candidate, reserved_seconds = state.candidates[pending_ids[0]], 0.0
    cost = estimate_cost(candidate.architecture, plan)
    if (time_left := journal.get_time_left()) is None:
        samples = segments.count_untimed_samples(plan, cost, problem.train_size)
    else:
        sample_seconds = cost / plan.relative_throughput / capacity.thread_count
        pass_count = 2 * count_sequential_batches(state.options.ensemble, capacity)
        seconds = time_left - estimate_evaluation_seconds(plan, info, sample_seconds, pass_count)
        batch_count = count_sequential_batches(len(pending_ids), capacity)
        reserved_seconds = max(seconds, 0) * (1 - 1 / batch_count)
        samples = max(round((time_left - reserved_seconds) / sample_seconds), plan.rungs[0])
    # A network that continues an earlier final training is treated as one longer training.
    replica_index = len(state.current_round.find_finalists(candidate.id))
    total_samples = samples + state.count_prior_samples(candidate.id, replica_index)
    config = pool.select_final_config(info, candidate.architecture, samples)
    epochs = total_samples / problem.train_size
    augmentation, unflipped = _select_augmentation(journal, pool, problem, candidate, epochs)
    recipe = create_recipe(
        candidate.architecture.config,
        total_samples / config.global_batch_size,
        augmentation,
        samples / total_samples,
        problem.task.final_label_smoothing,
        unflipped,
    )
    event = FinalTrainingStarted(candidate.id, recipe, samples, pending_ids[1:], reserved_seconds)
    journal.record_event(event)


def _select_augmentation(
    journal: Journal, pool: Pool, problem: Problem, candidate: Candidate, epochs: float
) -> tuple[Augmentation, tuple[int, ...]]:
    """Also return the classes that the flip is not applied to."""
    state = journal.state
    if finalists := state.current_round.active_finalists:
        recipe = finalists[0].started.recipe
        return recipe.augmentation, recipe.unflipped_classes
    if state.options.augment is not None:
        return create_augmentation(state.options.augment), ()
    checkpoint = candidate.checkpoint
    weights = journal.directory.load_weights(checkpoint.weights) if checkpoint else None
    return probe_augmentation(pool, problem, candidate.architecture, weights, epochs)


class FinalTraining:
    def __init__(self, journal: Journal, pool: Pool, problem: Problem, index: int) -> None:
        """`index` is the finalist's, in the current round."""
        self._journal, self._pool, self._problem = journal, pool, problem
        self._state = state = journal.state
        self._index, self.finalist = index, state.current_round.finalists[index]
        self._started = started = self.finalist.started
        self._candidate = candidate = self.finalist.candidate
        architecture = candidate.architecture
        self._config = pool.select_final_config(problem.dataset.info, architecture, started.samples)
        self._replica_index = state.current_round.find_finalists(candidate.id).index(index)
        self._name = f"candidate-{candidate.id}-final-{len(state.tested_models)}-{index}"
        self._checkpoint = self.finalist.checkpoint or CheckpointSaved(0.0, 0, 0.0, 0.0, "")
        self._weights, self._retry_count = self._load_initial_weights(), 0
        self._cost = estimate_cost(architecture, state.plan)
        step_seconds = self._cost * self._config.batch_size / state.plan.relative_throughput
        self._speed = segments.TrainingSpeed(step_seconds)
        self._compilation = (
            pool.precompile(architecture, self._config) if pool.can_compile_ahead else None
        )

    def _load_initial_weights(self) -> Weights | None:
        """Load the most trained ones. A replica starts from new weights, so that it differs."""
        earlier = self._state.iterate_final_results(self._candidate.id, self._replica_index)
        from_search = None if self._replica_index else self._candidate.checkpoint
        result = self.finalist.checkpoint or next(earlier, None) or from_search
        return self._journal.directory.load_weights(result.weights) if result else None

    def submit_segment(self) -> Future[JobResult | JobFailure]:
        state, pool, problem, checkpoint = self._state, self._pool, self._problem, self._checkpoint
        architecture, segment = self._candidate.architecture, self._plan_segment()
        rung = len(state.plan.rungs) + len(state.tested_models)
        self._spec = TrainSpec(
            self._started.recipe,
            segment.step_count,
            problem.derive_seed(self._candidate.id, rung, self._replica_index),
            checkpoint.samples,
            checkpoint.progress,
            segment.get_end_progress(checkpoint.progress),
            problem.task.objective.class_balanced,
        )
        samples = segment.step_count * self._config.global_batch_size
        monitor_count = segments.count_monitor_samples(self._started.samples, samples)
        job = Job(
            architecture,
            self._select_config(),
            self._weights,
            self._spec,
            (EvalSpec("validation", problem.task, monitor_count),) if monitor_count else (),
            problem.get_pretrained_weights(architecture),
            training_id=self._name,
        )
        self._submit_time, future = self._journal.clock.get_time(), pool.submit_job(job)
        if self._compilation:
            pool.precompile(architecture, pool.backend.select_test_config(self._config))
        return future

    def _select_config(self) -> ExecutionConfig:
        """Train with the search's executable until the final one is compiled, or if that fails."""
        future = self._compilation
        if not future or (future.done() and isinstance(future.result(), JobResult)):
            return self._config
        return self._pool.backend.select_search_config(self._problem.dataset.info)

    def _plan_segment(self) -> segments.Segment:
        state, started, config, speed = self._state, self._started, self._config, self._speed
        plan, planned, progress = state.plan, started.samples, self._checkpoint.progress
        if (time_left := self._journal.get_time_left()) is None:
            trained = self._checkpoint.samples
            return segments.plan_untimed_segment(planned, trained, self._cost, config)
        capacity, info = self._pool.capacity, self._problem.dataset.info
        pass_count = count_sequential_batches(state.options.ensemble, capacity)
        pass_count *= 1 + started.recipe.augmentation.mirror
        sample_seconds = speed.step_seconds / config.global_batch_size
        time_left -= estimate_evaluation_seconds(plan, info, sample_seconds, pass_count)
        # A run may have been resumed with fewer workers than it has finalists in training.
        running_count = sum(finalist.is_running for finalist in state.current_round.finalists)
        batch_count = count_sequential_batches(running_count, capacity)
        seconds = (time_left - started.reserved_seconds) / batch_count
        return segments.plan_timed_segment(plan, planned, progress, seconds, speed, config)

    def record_segment(self, result: JobResult | JobFailure) -> None:
        if self._candidate.failure:  # One of its replicas has failed.
            return
        if isinstance(result, JobFailure):
            self._handle_failure(result)
            return
        journal, batch_size = self._journal, self._config.global_batch_size
        previous, self._weights, self._retry_count = self._checkpoint, result.weights, 0
        samples = previous.samples + self._spec.step_count * batch_size
        self._checkpoint = CheckpointSaved(
            self._spec.end_progress,
            samples,
            round(previous.seconds + result.seconds, 3),
            round(previous.compile_seconds + result.compile_seconds, 3),
            journal.directory.save_weights(f"{self._name}-{samples}.safetensors", result.weights),
            round(result.loss, 5),
            next(map(self._problem.task.compute_score, result.statistics), None),
            self._index,
        )
        journal.record_event(self._checkpoint)
        if result.sample_seconds:
            overhead = max(journal.clock.get_time() - self._submit_time - result.seconds, 0)
            self._speed = segments.TrainingSpeed(result.sample_seconds * batch_size, True, overhead)

    def _handle_failure(self, failure: JobFailure) -> None:
        """After a successful segment, a failure is the machine's and must keep the checkpoint."""
        self._retry_count += 1
        if failure.code == FailureCode.DIVERGED or not self.finalist.checkpoint:
            self._journal.record_failure(self._candidate.id, len(self._state.plan.rungs), failure)
        elif self._retry_count > MAX_RETRY_COUNT:
            raise EvocnnError(
                f"The final training cannot continue: {failure.reason}. Its progress is kept. "
                "Resume the run, on another machine if necessary."
            )
