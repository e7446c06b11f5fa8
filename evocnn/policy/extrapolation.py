"""Learning curve extrapolation: the score that a longer training is expected to reach.

The log odds of the error are a Gaussian process over networks and training lengths. Its mean is
linear in `compute_features`, with coefficients that `experiments.search_gain.fit_extrapolation`
fits to recorded curves. Its covariance lets a run's own results correct them.
"""

from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.resources import files
from math import log, log1p, sqrt
from typing import NamedTuple

import msgspec
import numpy as np

from evocnn.architecture import Architecture
from evocnn.architecture.layers import Dropout, Flatten

PARAMETERS_FILE = "extrapolation.json"

LEVEL_STD = 2.0
CURVE_LENGTH_SCALE, TRANSIENT_LENGTH_SCALE = 3.0, 1.5
"""In log samples."""

EARLY_SAMPLES, SATURATION_EPOCHS, SAMPLES_PER_CUBED_WIDTH = 1000, 30, 5.5
"""The scales at which a training stops being short, repeats its data, and fills its network."""

ERROR_BOUND_RATIO, MAX_ERROR_FRACTION = 1.25, 0.9
"""The odds are against this multiple of the error by chance, so that they are finite at chance."""


class CurveParameters(msgspec.Struct, frozen=True):
    coefficients: dict[str, float]
    curve_std: float
    """Of the shape of a dataset's curve."""
    coefficient_std: float
    early_coefficient_std: float
    """Both are of each coefficient between datasets, the latter for the `early_` features."""
    network_std: float
    """Of a network's lasting deviation from what its features predict."""
    transient_std: float
    """Of its further deviation, which decorrelates over `TRANSIENT_LENGTH_SCALE`."""
    noise_scale: float
    """Multiplies the binomial standard error of a score."""


class CurvePoint(NamedTuple):
    architecture: Architecture
    is_baseline: bool
    samples: float


class Observation(NamedTuple):
    point: CurvePoint
    score: float
    evaluated_count: float
    """The effective number of validation samples."""


class Forecast(NamedTuple):
    """The log odds of the error at some points."""

    mean: np.ndarray
    covariance: np.ndarray


@cache
def load_parameters() -> CurveParameters:
    content = files(__package__).joinpath(PARAMETERS_FILE).read_bytes()
    return msgspec.json.decode(content, type=CurveParameters)


@lru_cache(maxsize=4096)
def compute_features(point: CurvePoint, train_size: int) -> dict[str, float]:
    """Each is scaled to vary by about 1 between the networks of a run."""
    architecture, is_baseline, samples = point
    config, layers = architecture.config, [node.layer for node in architecture.get_graph()]
    resolution = 1.5 * log(max(architecture.remove_downsampling().input_shape[:2]) / 32)
    traits = {
        "width": 2 * log(architecture.width / 32),
        "depth": 2 * log((architecture.depth + 1) / 7),
        "flatten": float(Flatten() in layers),
        "low_resolution": max(-resolution, 0),
        "high_resolution": max(resolution, 0),
        "dropout": float(any(isinstance(layer, Dropout) for layer in layers)),
    }
    earliness = sqrt(EARLY_SAMPLES / (samples + EARLY_SAMPLES))
    growth = log(samples / (100 * EARLY_SAMPLES)) / 2
    repetition = log1p(samples / train_size / SATURATION_EPOCHS)
    augmentation = config.strength * (0.5 if config.augmentation == "basic" else 1) - 1
    augmentation *= min(repetition, 1)
    # Regularization helps a network that can memorize the data, and harms one that cannot.
    excess_capacity = min(max(log(architecture.parameters / train_size / 10) / 2, -1), 1)
    return {
        "samples": log(samples / EARLY_SAMPLES),
        "repetition": repetition,
        "saturation": log1p(samples / (SAMPLES_PER_CUBED_WIDTH * architecture.width**3)),
        "augmentation": augmentation,
        "augmentation_by_capacity": augmentation * excess_capacity,
        "dropout_by_capacity": traits["dropout"] * excess_capacity * (1 - earliness),
        "baseline": float(is_baseline),
        **traits,
        **{f"early_{name}": value * earliness for name, value in traits.items()},
        # Curves keep diverging in a long training, such as those of deep and shallow networks.
        **{f"growth_{name}": traits[name] * growth for name in ("width", "depth", "flatten")},
    }


class CurveModel(NamedTuple):
    """The learning curves of all networks on one dataset."""

    parameters: CurveParameters
    train_size: int
    chance_score: float

    @property
    def error_bound(self) -> float:
        return ERROR_BOUND_RATIO * (1 - self.chance_score)

    def predict_curves(
        self, observations: Sequence[Observation], points: Sequence[CurvePoint]
    ) -> Forecast:
        count, (values, noise) = len(observations), self.transform_scores(observations)
        all_points = [*(observation.point for observation in observations), *points]
        coefficients = np.array(list(self.parameters.coefficients.values()))
        mean, covariance = (
            self.stack_features(all_points) @ coefficients,
            self.compute_covariance(all_points),
        )
        cross = covariance[:count, count:]
        gains = np.linalg.solve(covariance[:count, :count] + np.diag(noise), cross).T
        return Forecast(
            mean[count:] + gains @ (values - mean[:count]),
            covariance[count:, count:] - gains @ cross,
        )

    def stack_features(self, points: Sequence[CurvePoint]) -> np.ndarray:
        names = self.parameters.coefficients
        rows = (compute_features(point, self.train_size) for point in points)
        return np.array([[row[name] for name in names] for row in rows]).reshape(-1, len(names))

    def compute_covariance(self, points: Sequence[CurvePoint]) -> np.ndarray:
        parameters, features = self.parameters, self.stack_features(points)
        is_early = [name.startswith("early_") for name in parameters.coefficients]
        features *= np.where(is_early, parameters.early_coefficient_std, parameters.coefficient_std)
        indices: dict[Architecture, int] = {}
        networks = np.array([indices.setdefault(p.architecture, len(indices)) for p in points])
        lengths = np.log([point.samples for point in points])
        distances = np.abs(lengths[:, None] - lengths)
        transient = parameters.transient_std**2 * np.exp(-distances / TRANSIENT_LENGTH_SCALE)
        return (
            LEVEL_STD**2
            + parameters.curve_std**2 * np.exp(-((distances / CURVE_LENGTH_SCALE) ** 2) / 2)
            + features @ features.T
            + (networks[:, None] == networks) * (parameters.network_std**2 + transient)
        )

    def transform_scores(
        self, observations: Sequence[Observation]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the log odds of each error against `error_bound`, and their variances."""
        scores = np.array([observation.score for observation in observations])
        counts = np.array([observation.evaluated_count for observation in observations])
        errors = ((1 - scores) * counts + 0.5) / (counts + 1)
        fractions = np.minimum(errors / self.error_bound, MAX_ERROR_FRACTION)
        variances = (1 - errors) / (errors * counts * (1 - fractions) ** 2)
        return np.log(fractions / (1 - fractions)), self.parameters.noise_scale**2 * variances

    def convert_to_scores(self, log_odds: np.ndarray) -> np.ndarray:
        return 1 - self.error_bound / (1 + np.exp(-log_odds))
