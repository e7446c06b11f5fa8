"""Evaluating a network under each kind of augmentation, to select those of its final training."""

from evocnn.architecture import Architecture
from evocnn.backends.failures import JobFailure
from evocnn.backends.jobs import EvalSpec, Job
from evocnn.nn.recipe import Augmentation
from evocnn.nn.weights import Weights
from evocnn.orchestration.inputs.problem import Problem
from evocnn.policy import augmentation as policy
from evocnn.workers.pool import Pool


def probe_augmentation(
    pool: Pool, problem: Problem, architecture: Architecture, weights: Weights | None, epochs: float
) -> tuple[Augmentation, tuple[int, ...]]:
    """Also return the classes that the flip is not applied to."""
    if not (magnitudes := policy.get_magnitudes(epochs, architecture.config)):
        return Augmentation(), ()
    task = problem.task.get_probe_task()
    count = policy.count_probe_samples(len(task.classes))
    probes = (policy.create_augmentation([kind], magnitudes) for kind in magnitudes)
    evaluations = tuple(
        EvalSpec("validation", task, count, augmentation=probe, keep_outputs=True)
        for probe in (Augmentation(), *probes)
    )
    config = pool.select_final_config(problem.dataset.info, architecture)
    (result,) = pool.run_jobs([Job(architecture, config, weights, None, evaluations)])
    if isinstance(result, JobFailure):
        return Augmentation(), ()
    plain, *augmented = result.statistics
    selection = policy.select_kinds(task, plain, dict(zip(magnitudes, augmented, strict=True)))
    return policy.create_augmentation(selection.kinds, magnitudes), selection.unflipped_classes
