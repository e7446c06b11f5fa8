"""Training and scoring candidates for one rung."""

from concurrent.futures import Future

from evocnn.architecture import Architecture
from evocnn.backends.failures import REJECTED, JobFailure
from evocnn.backends.jobs import EvalSpec, Job, JobResult, TrainSpec
from evocnn.nn.recipe import create_recipe
from evocnn.orchestration.inputs.problem import Problem
from evocnn.orchestration.journal import Journal
from evocnn.policy.augmentation import get_rung_augmentation
from evocnn.policy.ranking import estimate_cost
from evocnn.storage.events import CandidateScored
from evocnn.storage.run_state import Candidate
from evocnn.workers.pool import Pool


class RungEvaluator:
    def __init__(self, journal: Journal, pool: Pool, problem: Problem, rung: int) -> None:
        self._journal, self._pool, self._problem, self._rung = journal, pool, problem, rung
        self._plan = journal.state.plan
        self.running: dict[Future[JobResult | JobFailure], tuple[Candidate, int]] = {}
        """With each job's candidate and sample count."""

    def submit_candidate(self, candidate: Candidate) -> None:
        problem, rung, rungs = self._problem, self._rung, self._plan.rungs
        architecture, samples, weights = candidate.architecture, rungs[rung], None
        if checkpoint := candidate.get_checkpoint_before(rung):
            samples -= rungs[checkpoint.rung]
            weights = self._journal.directory.load_weights(checkpoint.weights)
        config = self._pool.backend.select_search_config(problem.dataset.info, rungs[0])
        step_count = max(samples // config.global_batch_size, 1)
        # The genes have no effect on a run whose augmentation the user has specified.
        epochs = samples / problem.train_size * (self._journal.state.options.augment is None)
        augmentation = get_rung_augmentation(epochs, architecture.config)
        training = TrainSpec(
            create_recipe(architecture.config, step_count, augmentation),
            step_count,
            problem.derive_seed(candidate.id, rung),
            class_balanced=problem.task.objective.class_balanced,
        )
        sample_count = self._plan.get_validation_count(rung)
        keep_outputs = problem.fitness_function is not None
        evaluation = EvalSpec("validation", problem.task, sample_count, keep_outputs=keep_outputs)
        pretrained_weights = problem.get_pretrained_weights(architecture)
        job = Job(architecture, config, weights, training, (evaluation,), pretrained_weights)
        self.running[self._pool.submit_job(job)] = candidate, step_count * config.global_batch_size

    def estimate_queue_seconds(self) -> float:
        """Return how long a new job would wait for the device, beyond the jobs that hold it."""
        plan, worker_count = self._plan, self._pool.capacity.worker_count
        queued = list(self.running.values())[worker_count:]
        seconds = sum(estimate_cost(c.architecture, plan) * samples for c, samples in queued)
        return seconds / plan.relative_throughput / worker_count

    def record_next_results(self) -> None:
        """Wait for at least one job, and record all that have finished."""
        for future in self._pool.wait_for_any(self.running):
            self._record_result(*self.running.pop(future), future.result())

    def record_all_results(self) -> None:
        while self.running:
            self.record_next_results()

    def precompile_final_training(self, architecture: Architecture) -> None:
        """Compile for the likely winner.

        Only one network compiles at a time, since autotuning takes the device from the search.
        """
        pool, plan, info = self._pool, self._plan, self._problem.dataset.info
        if pool.can_compile_ahead and not pool.is_precompiling:
            samples = round(plan.final_budget / estimate_cost(architecture, plan)) + 1
            pool.precompile(architecture, pool.select_final_config(info, architecture, samples))

    def _record_result(
        self, candidate: Candidate, samples: int, result: JobResult | JobFailure
    ) -> None:
        journal, problem, rung = self._journal, self._problem, self._rung
        if isinstance(result, JobFailure):
            journal.record_failure(candidate.id, rung, result)
            return
        (statistics,) = result.statistics
        fitness = problem.evaluate_custom_fitness([candidate.architecture], statistics)
        if problem.fitness_function is not None and fitness is None:
            journal.record_failure(candidate.id, rung, REJECTED)
            return
        file_name = f"candidate-{candidate.id}-rung-{rung}.safetensors"
        event = CandidateScored(
            candidate.id,
            rung,
            samples,
            problem.task.compute_score(statistics),
            float(statistics.is_correct.mean()),
            round(result.seconds, 3),
            round(result.compile_seconds, 3),
            journal.directory.save_weights(file_name, result.weights),
            fitness,
        )
        journal.record_event(event)
