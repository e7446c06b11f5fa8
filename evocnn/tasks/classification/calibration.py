"""Fitting a model's temperature, bias and class weights to the validation split."""

import numpy as np
from msgspec.structs import replace

from evocnn.tasks.base import Predictions
from evocnn.tasks.classification.metrics import MetricCalculator
from evocnn.tasks.objective import Calibration, Objective

MAX_SAMPLE_COUNT = 3000
INVERSE_TEMPERATURE_BOUNDS = (0.05, 20)
"""The lower bound keeps the ranking of the samples even if validation does not support it."""

BIAS_RIDGE, BIAS_SIGNIFICANCE_LEVEL = 0.01, 0.01


def compute_probabilities(logits: np.ndarray, calibration: Calibration) -> np.ndarray:
    logits = calibration.inverse_temperature * logits + np.array(calibration.logit_bias)
    exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)


def predict_labels(probabilities: np.ndarray, class_weights: tuple[float, ...]) -> np.ndarray:
    return (probabilities * class_weights).argmax(axis=1)


def calibrate_predictions(
    logits: np.ndarray, y: np.ndarray, calibration: Calibration = Calibration()
) -> Predictions:
    probabilities = compute_probabilities(logits.astype(np.float64), calibration)
    return Predictions(y, predict_labels(probabilities, calibration.class_weights), probabilities)


def fit_calibration(
    logits: np.ndarray, y: np.ndarray, objective: Objective, train_counts: np.ndarray | None = None
) -> Calibration:
    """Calibrate the logits, and choose the class weights that maximize the objective.

    `train_counts` is the size of each class in the training split.
    """
    from scipy.special import chdtri  # Workers import this module, and never call this.

    logits, y = logits[:MAX_SAMPLE_COUNT].astype(np.float64), y[:MAX_SAMPLE_COUNT]
    count, class_count = logits.shape
    # Smoothing by one pseudo-sample keeps an error-free split from giving probabilities of 1.
    targets = (np.eye(class_count)[y] * count + 1 / class_count) / (count + 1)
    prior = targets.mean(axis=0)
    log_priors = np.log([prior, prior if train_counts is None else train_counts])
    log_priors -= log_priors.mean(axis=1, keepdims=True)
    calibration, loss = _minimize_log_loss(logits, targets, log_priors * objective.class_balanced)
    # A bias for each class would fit the noise of a small split, so it has to be significant.
    mean = logits.mean(axis=0)
    biased, biased_loss = _minimize_log_loss(logits - mean, targets, None)
    if 2 * (loss - biased_loss) > chdtri(class_count - 1, BIAS_SIGNIFICANCE_LEVEL):
        bias = biased.logit_bias - biased.inverse_temperature * mean
        calibration = replace(biased, logit_bias=tuple(bias.tolist()))

    def add_class_weights(exponent: float) -> Calibration:
        weights = (prior.max() / prior) ** exponent
        return replace(calibration, class_weights=tuple(float(f"{w:.6g}") for w in weights))

    def compute_macro_f1(weighted: Calibration) -> float:
        calculator = MetricCalculator(calibrate_predictions(logits, y, weighted))
        return calculator.compute_metrics(auc=False)["macro_f1"]

    if not objective.class_balanced:
        return calibration
    if objective.metric != "macro_f1":
        return add_class_weights(1)  # The Bayes decision rule for equally weighted classes.
    # `max` returns the first of equal values, so ties go to the exponent nearest 0.5.
    exponents = sorted(np.linspace(0, 1, 11), key=lambda exponent: abs(exponent - 0.5))
    return max(map(add_class_weights, exponents), key=compute_macro_f1)


def _minimize_log_loss(
    logits: np.ndarray, targets: np.ndarray, bias_basis: np.ndarray | None
) -> tuple[Calibration, float]:
    """Return the total loss too. The bias is a combination of `bias_basis`'s rows, or free."""
    from scipy.optimize import minimize

    def make_calibration(factors: np.ndarray) -> Calibration:
        bias = factors[1:] if bias_basis is None else factors[1:] @ bias_basis
        return Calibration(float(factors[0]), tuple(bias.tolist()))

    def compute_loss_and_gradient(factors: np.ndarray) -> tuple[float, np.ndarray]:
        probabilities = compute_probabilities(logits, make_calibration(factors))
        error, ridge = probabilities - targets, BIAS_RIDGE * factors[1:]
        bias_gradient = error.sum(axis=0) if bias_basis is None else bias_basis @ error.sum(axis=0)
        gradient = np.array([(error * logits).sum(), *(bias_gradient + ridge)])
        loss = ridge @ factors[1:] / 2 - (targets * np.log(probabilities + 1e-300)).sum()
        return loss / len(logits), gradient / len(logits)

    bias_count = logits.shape[1] if bias_basis is None else len(bias_basis)
    bounds = [INVERSE_TEMPERATURE_BOUNDS, *[(None, None)] * bias_count]
    optimum = minimize(compute_loss_and_gradient, [1, *[0] * bias_count], jac=True, bounds=bounds)
    return make_calibration(optimum.x), optimum.fun * len(logits)
