"""Whether a trained model is better than one that ignores its input."""

from evocnn.storage.events import ChanceTest

MIN_Z_SCORE = 2

SUFFICIENT_DISCRIMINATION = 0.4
"""An AUC of 0.7. A model that reaches it passes even on a few validation samples."""


def classify_discrimination(discrimination: float, standard_error: float) -> ChanceTest:
    """The arguments are those of `Task.compute_discrimination`."""
    threshold = MIN_Z_SCORE * standard_error
    if discrimination >= min(threshold, SUFFICIENT_DISCRIMINATION):
        return "passed"
    return "failed" if threshold <= SUFFICIENT_DISCRIMINATION else "inconclusive"
