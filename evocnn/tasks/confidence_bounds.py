"""95% confidence intervals for a weighted mean over few independent groups.

A small sample can miss a rare kind of group, so its variance alone gives too narrow an interval.
Each bound therefore adds one pseudo-group with the least favorable value, and is a quantile of the
distribution that has the resulting mean and variance. For a binomial proportion this gives the
interval of Clopper and Pearson (1934). For unequal weights it follows Fay and Feuer (1997).

In each function, `variance` is that of the estimate `value`, and `weight` is the pseudo-group's,
as a fraction of the total weight of the observed groups.
"""

from math import inf

from evocnn.tasks.base import Interval

TAIL_PROBABILITY = 0.025


def compute_lower_bound(value: float, variance: float, weight: float) -> float:
    """Return the lower bound of a quantity between 0 and 1."""
    from scipy.special import betaincinv  # Workers import this module, and never call this.

    mean, variance = _add_pseudo_group(value, variance, weight, 0)
    concentration = mean * (1 - mean) / variance - 1 if mean > 0 else -inf
    if concentration <= 0:
        return 0.0
    bound = betaincinv(mean * concentration, (1 - mean) * concentration, TAIL_PROBABILITY)
    return min(float(bound), value)


def compute_upper_bound(value: float, variance: float, weight: float) -> float:
    """Return the upper bound of a quantity between 0 and 1."""
    return max(1 - compute_lower_bound(1 - value, variance, weight), value)


def compute_unit_interval(value: float, variance: float, weight: float) -> Interval:
    """Return the interval of a quantity between 0 and 1."""
    arguments = value, variance, weight
    return compute_lower_bound(*arguments), compute_upper_bound(*arguments)


def compute_loss_interval(
    value: float, variance: float, weight: float, worst_loss: float
) -> Interval:
    """Return the interval of a nonnegative loss, which is `worst_loss` in a failing group."""
    from scipy.special import gammaincinv

    def compute_quantile(pseudo_loss: float, probability: float) -> float:
        mean, spread = _add_pseudo_group(value, variance, weight, pseudo_loss)
        return float(gammaincinv(mean**2 / spread, probability) * spread / mean) if spread else mean

    low = compute_quantile(0, TAIL_PROBABILITY)
    return min(low, value), max(compute_quantile(worst_loss, 1 - TAIL_PROBABILITY), value)


def _add_pseudo_group(
    value: float, variance: float, weight: float, pseudo_value: float
) -> tuple[float, float]:
    """Return the mean and variance under the Bayesian bootstrap's weights (Rubin, 1981)."""
    shift = weight * (pseudo_value - value) / (1 + weight)
    return value + shift, (variance / (1 + weight) + shift**2) / (1 + 2 * weight)
