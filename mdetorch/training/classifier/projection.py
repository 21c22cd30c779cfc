"""The discriminant projection of segment summaries: a ridge regression from each clip's mean summary onto its class.

A clip's label need not apply to each of its segments, but the mean of their projections is the projection of the mean.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mdetorch.training.classifier.dataset import ClipDataset
from mdetorch.training.classifier.weighting import compute_balanced_weights, compute_feature_scales

MIN_DEVIATION = 1e-2  # prevents amplifying a direction in which the segments do not vary


class Projection(NamedTuple):
    """The affine map `points @ directions - origin`."""

    directions: Tensor
    origin: Tensor

    def apply(self, points: Tensor) -> Tensor:
        return points @ self.directions - self.origin


class FittedProjection(NamedTuple):
    """The projection fitted to all clips, and each clip's segments as projected by a fit without its fold."""

    projection: Projection
    out_of_fold: list[Tensor]


def fit_projection(summaries: Sequence[Tensor], dataset: ClipDataset, shrinkage: float) -> FittedProjection:
    """Fit the projection to each clip's `summaries` [segment, feature], and scale its outputs to unit variance.

    A projection separates its training clips better than new ones, so the HMMs are trained on out-of-fold outputs.
    """
    scales = compute_feature_scales(torch.cat(list(summaries)))
    means = torch.stack([segments.mean(0) for segments in summaries]) / scales
    classes = torch.from_numpy(dataset.classes)
    class_count = len(dataset.labels)
    direction_count = class_count if class_count > 2 else 1  # with two classes, the second target is redundant
    targets = torch.eye(class_count)[classes, :direction_count]

    def fit_subset(indices: np.ndarray) -> Projection:
        weights = compute_balanced_weights(classes[indices])
        regression = fit_ridge_regression(means[indices], targets[indices], weights, shrinkage)
        return Projection(regression.directions / scales[:, None], regression.origin)

    projection = fit_subset(np.arange(len(summaries)))
    projected = [projection.apply(segments) for segments in summaries]
    for split in dataset.iterate_splits():
        fold_projection = fit_subset(split.training)
        has_trained_class = np.isin(dataset.classes[split.validation], dataset.classes[split.training])
        for index in split.validation[has_trained_class]:
            projected[index] = fold_projection.apply(summaries[index])
    deviations = torch.cat(projected).std(0, correction=0).clamp_min(MIN_DEVIATION)
    return FittedProjection(
        projection=Projection(projection.directions / deviations, projection.origin / deviations),
        out_of_fold=[segments / deviations for segments in projected],
    )


def fit_ridge_regression(points: Tensor, targets: Tensor, weights: Tensor, shrinkage: float) -> Projection:
    """Fit an affine map from `points` [row, feature] to `targets`, with row `weights` normalised to sum to 1."""
    weights = weights / weights.sum()
    mean_point = weights @ points
    mean_target = weights @ targets
    root_weights = weights.sqrt()[:, None]
    x = root_weights * (points - mean_point)
    y = root_weights * (targets - mean_target)
    if len(x) < x.shape[1]:  # the dual form gives the same solution from a smaller matrix
        directions = x.T @ torch.linalg.solve(x @ x.T + shrinkage * torch.eye(len(x)), y)
    else:
        directions = torch.linalg.solve(x.T @ x + shrinkage * torch.eye(x.shape[1]), x.T @ y)
    return Projection(directions, mean_point @ directions - mean_target)
