"""Feature scales and class weights, shared by the projections, the kernel systems and the experts."""

from torch import Tensor


def compute_feature_scales(points: Tensor) -> Tensor:
    """Compute each column's standard deviation, with a floor so that a nearly constant column does not dominate."""
    deviations = points.std(0, correction=0)
    return deviations + 0.01 * deviations.mean() + 1e-4


def compute_balanced_weights(classes: Tensor) -> Tensor:
    """Compute one weight per clip, with a mean of 1, such that every class has the same total weight."""
    weights = 1 / classes.bincount()[classes]
    return weights / weights.mean()
