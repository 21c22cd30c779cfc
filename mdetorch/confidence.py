"""Confidence intervals for proportions."""

from typing import NamedTuple

CONFIDENCE_LEVEL = 0.95


class ConfidenceInterval(NamedTuple):
    """The bounds of a two-sided interval at `CONFIDENCE_LEVEL`."""

    low: float
    high: float


def compute_binomial_interval(success_count: int, trial_count: int) -> ConfidenceInterval:
    """Return the exact (Clopper-Pearson) interval for the success probability of independent trials."""
    from scipy.special import betaincinv

    failure_count = trial_count - success_count
    tail_probability = (1 - CONFIDENCE_LEVEL) / 2
    low = float(betaincinv(success_count, failure_count + 1, tail_probability)) if success_count else 0.0
    high = float(betaincinv(success_count + 1, failure_count, 1 - tail_probability)) if failure_count else 1.0
    return ConfidenceInterval(low, high)
