"""Fitting memory banks so that held-out normal audio has a median novelty of 0 and a deviation of at most 1."""

import math
from copy import deepcopy
from statistics import NormalDist
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from mdetorch.novelty.config import BankConfig
from mdetorch.novelty.memory_bank import MemoryBank, compute_partial_distances


class Examples(NamedTuple):
    """Shuffled `points` [n, dimension] of one descriptor, with the fold and the group [n] of each.

    Points of one fold are correlated, so each is scored against the other folds only. Points of one group are scored
    by their mean. A point in group -1 can enter the bank, but is not scored.
    """

    points: Tensor
    folds: Tensor
    groups: Tensor

    def select(self, index: Tensor | slice) -> Examples:
        return Examples(*(column[index] for column in self))

    def exclude_fold(self, fold: int) -> Examples:
        """Return the examples of the other folds, or all of them if there is only one fold."""
        return self.select((self.folds != fold) | (self.folds == fold).all())


class BankSpec(NamedTuple):
    """How to fit one bank.

    `whitening` names the scatter matrix: the points' variances ("diagonal"), their covariance ("full"), or the
    covariance of each point's difference from its nearest neighbour in another fold ("neighbour").
    """

    whitening: Literal["diagonal", "full", "neighbour"]
    size: int
    resolution: float
    support: float = 1.0


def fit_calibrated_bank(examples: Examples, spec: BankSpec, config: BankConfig) -> MemoryBank:
    """Fit a bank to a random subset of `examples`, and its scale to their out-of-fold distances.

    The subset is not chosen to cover outliers, since that would make a fault in the training data look normal.
    """
    bank = _fit_bank(examples, spec, config)
    is_scored = examples.groups >= 0
    point_distances = torch.zeros(len(examples.points))
    for fold in examples.folds.unique().tolist():
        mask = (examples.folds == fold) & is_scored
        point_distances[mask] = fit_held_out_bank(bank, examples, fold, spec, config)(examples.points[mask])
    groups = examples.groups[is_scored].unique(return_inverse=True)[1]
    log_distances = groups.bincount(point_distances[is_scored]) / groups.bincount()
    upper_range = float(log_distances.quantile(config.quantile) - log_distances.median())
    bank.centre.fill_(log_distances.median())
    bank.scale.fill_(math.hypot(upper_range / NormalDist().inv_cdf(config.quantile), config.min_scale))
    return bank


def fit_held_out_bank(
    bank: MemoryBank, examples: Examples, fold: int, spec: BankSpec, config: BankConfig
) -> MemoryBank:
    """Fit examples and whitening without `fold`, and keep the centre and scale of `bank`."""
    held_out_bank = _fit_bank(examples.exclude_fold(fold), spec, config)
    held_out_bank.centre = bank.centre
    held_out_bank.scale = bank.scale
    return held_out_bank


def extend_bank(bank: MemoryBank, points: Tensor, max_size: int | None = None) -> MemoryBank:
    """Return a copy of `bank` with `points` added, pruned to `max_size`. Its whitening and scale do not change."""
    bank = deepcopy(bank)
    bank.examples = torch.cat([bank.examples, points @ bank.whitening])
    if max_size is not None:
        bank.examples = prune_points(bank.examples, max_size)
    return bank


def prune_points(points: Tensor, max_size: int) -> Tensor:
    """Reduce `points` to `max_size` rows by repeatedly removing one point of the closest pair."""
    distances = torch.cdist(points, points).fill_diagonal_(torch.inf)
    is_retained = torch.ones(len(points), dtype=torch.bool)
    nearest_distances, nearest_indices = distances.min(1)
    for _ in range(len(points) - max_size):
        removed = int(nearest_distances.argmin())
        is_retained[removed] = False
        nearest_distances[removed] = torch.inf
        distances[:, removed] = torch.inf
        stale = ((nearest_indices == removed) & is_retained).nonzero()[:, 0]
        nearest_distances[stale], nearest_indices[stale] = distances[stale].min(1)
    return points[is_retained]


def _fit_bank(examples: Examples, spec: BankSpec, config: BankConfig) -> MemoryBank:
    stored = examples.select(slice(spec.size))
    if spec.whitening == "neighbour":
        queries = examples.select(examples.groups >= 0).select(slice(spec.size))
        residuals = _subtract_nearest(queries, stored)
    else:
        residuals = stored.points - stored.points.mean(0)
    scatter = residuals.T @ residuals
    if spec.whitening == "diagonal":
        scatter = scatter.diag().diag()
    bank = MemoryBank(examples.points.shape[1])
    bank.whitening = _compute_whitening(scatter, config.shrinkage)
    bank.examples = stored.points @ bank.whitening
    bank.is_fitted.fill_(True)
    bank.resolution.fill_(spec.resolution)
    bank.support.fill_(spec.support)
    return bank


def _subtract_nearest(queries: Examples, examples: Examples) -> Tensor:
    """Subtract from each query its nearest example, from another fold if there is one."""
    is_same_fold = queries.folds[:, None] == examples.folds
    distances = compute_partial_distances(queries.points, examples.points)
    distances.masked_fill_(is_same_fold & ~is_same_fold.all(1, True), torch.inf)
    return queries.points - examples.points[distances.argmin(1)]


def _compute_whitening(scatter: Tensor, shrinkage: float) -> Tensor:
    """Shrink the directions of high variance, while a distance stays a root mean square in the descriptor's unit."""
    eigenvalues, eigenvectors = torch.linalg.eigh(scatter / scatter.diag().mean().clamp_min(1e-9))
    log_deviations = (eigenvalues.clamp_min(0) + shrinkage).log() / 2
    return eigenvectors * (log_deviations.mean() - log_deviations).exp() / math.sqrt(len(scatter))
