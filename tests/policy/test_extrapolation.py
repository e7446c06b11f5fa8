"""The learning curve model, and its fit to the recorded curves."""

import numpy as np
import pytest

from evocnn.architecture.text import parse_architecture
from evocnn.policy.extrapolation import CurveModel, CurvePoint, Observation, load_parameters
from experiments.search_gain import fit_extrapolation

MODEL = CurveModel(load_parameters(), train_size=9000, chance_score=0.1)


def create_point(samples, head="global-average", filters=32):
    text = f"conv3-{filters} max2 conv3-64 max2 conv3-64 max2 conv3-64 {head}"
    return CurvePoint(parse_architecture(text, (32, 32, 3), 10), False, samples)


def predict_scores(observations, points, model=MODEL):
    return model.convert_to_scores(model.predict_curves(observations, points).mean)


def test_a_precise_score_is_reproduced_and_a_longer_training_is_better_and_less_certain():
    observations = [Observation(create_point(2000), 0.6, 10**6)]
    points = [create_point(samples) for samples in (2000, 20_000, 200_000)]
    scores = predict_scores(observations, points)
    assert scores[0] == pytest.approx(0.6, abs=1e-3) and (np.diff(scores) > 0).all()
    assert (np.diff(MODEL.predict_curves(observations, points).covariance.diagonal()) > 0).all()


def test_a_lead_on_few_validation_samples_counts_less():
    def predict_lead(evaluated_count):
        observations = [
            Observation(create_point(2000, filters=filters), score, evaluated_count)
            for filters, score in ((32, 0.7), (33, 0.6))
        ]
        first, second = predict_scores(
            observations, [create_point(10**5, filters=n) for n in (32, 33)]
        )
        return first - second

    assert 0 < predict_lead(20) < predict_lead(5000) / 3


def test_the_run_shows_which_kind_of_network_keeps_improving():
    def predict_flatten_lead(flatten_score):
        late_scores = {"flatten": flatten_score, "global-average": 0.8}
        observations = [
            Observation(create_point(samples, head, filters), score, 5000)
            for head, late_score in late_scores.items()
            for filters in (31, 32, 33)
            for samples, score in ((2000, 0.6), (18_000, late_score))
        ]
        new_points = [create_point(2000, head, 34) for head in late_scores]
        observations += [Observation(point, 0.6, 5000) for point in new_points]
        flatten, average = predict_scores(
            observations, [p._replace(samples=10**5) for p in new_points]
        )
        return flatten - average

    assert predict_flatten_lead(0.9) > 0 > predict_flatten_lead(0.7)


@pytest.mark.parametrize("score", [0, 0.1, 1])
def test_extreme_scores_give_finite_predictions(score):
    (predicted,) = predict_scores([Observation(create_point(100), score, 5)], [create_point(10**7)])
    assert -0.2 < predicted < 1


@pytest.mark.slow
def test_the_shipped_parameters_are_the_fit_to_the_recorded_curves():
    fitted = fit_extrapolation.fit_parameters(
        fit_extrapolation.read_curves(fit_extrapolation.CURVES_PATH)
    )
    assert fitted.coefficients == pytest.approx(load_parameters().coefficients, abs=0.005)
