"""Fitting and extension of kernel systems, with out-of-fold scores."""

from collections.abc import Sequence
from copy import deepcopy
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from mdetorch.classifier.systems import KernelMachine, KernelSystem
from mdetorch.training.classifier.config import KernelTrainingConfig
from mdetorch.training.classifier.dataset import ClipDataset
from mdetorch.training.classifier.weighting import compute_balanced_weights, compute_feature_scales

DUPLICATE_SIMILARITY = 0.9999  # a clip at least this similar to an exemplar is the same clip
ROWS_PER_BLOCK = 2048  # bounds the memory of the kernel's intermediate results


class FittedKernelSystems(NamedTuple):
    """Kernel systems with their out-of-fold scores."""

    systems: list[KernelSystem]
    joint_weights: Tensor  # [exemplar, class]; empty if there is no joint system
    scores: list[Tensor]  # [clip, class] for each system, then for the joint one


class RegressionRows(NamedTuple):
    """The rows of a regression: the data set's clips, followed by the initial system's exemplars."""

    classes: Tensor
    training_mask: Tensor
    exemplar_indices: Tensor  # the rows that are the columns of the similarity matrix
    class_count: int


def fit_kernel_systems(
    initial_systems: Sequence[KernelSystem],
    summaries: Sequence[Tensor],
    dataset: ClipDataset,
    config: KernelTrainingConfig,
    training_mask: Tensor,
    has_joint_system: bool,
) -> FittedKernelSystems:
    """Fit copies of `initial_systems` to their own exemplars and to the clips in `training_mask`.

    `summaries` holds one tensor [clip, feature] per system. A score is NaN where the class occurs only in the clip's
    own fold.
    """
    class_count = len(dataset.labels)
    # A clip that is given again replaces its exemplar, so that a corrected label takes effect.
    retained_masks = [
        (system.machine.compute_similarities(clip_summaries[training_mask]) < DUPLICATE_SIMILARITY).all(0)
        for system, clip_summaries in zip(initial_systems, summaries, strict=True)
    ]
    if has_joint_system:  # it requires the same exemplars in every system
        retained_masks = [torch.stack(retained_masks).any(0)] * len(retained_masks)

    systems = deepcopy(list(initial_systems))
    scores = []
    mean_similarities = torch.zeros(())
    for system, clip_summaries, retained_mask in zip(systems, summaries, retained_masks, strict=True):
        points = torch.cat([clip_summaries, system.machine.exemplars])
        classes = torch.cat([torch.from_numpy(dataset.classes), system.machine.classes])
        row_mask = torch.cat([training_mask, retained_mask])
        exemplar_indices = _select_exemplars(classes, row_mask, class_count, config.most_exemplars)
        rows = RegressionRows(classes, row_mask, exemplar_indices, class_count)
        scales = compute_feature_scales(points[row_mask])
        system.machine = KernelMachine(points[exemplar_indices], classes[exemplar_indices], scales, class_count)
        similarities = torch.cat([system.machine.compute_similarities(block) for block in points.split(ROWS_PER_BLOCK)])
        system.machine.weights = _fit_ridge_weights(similarities, rows, config.ridge)
        scores.append(_compute_out_of_fold_scores(similarities, rows, dataset, config.ridge))
        if has_joint_system:
            mean_similarities = mean_similarities + similarities / len(systems)
    if not has_joint_system:
        return FittedKernelSystems(systems, torch.zeros(0, class_count), scores)
    scores.append(_compute_out_of_fold_scores(mean_similarities, rows, dataset, config.ridge))
    return FittedKernelSystems(systems, _fit_ridge_weights(mean_similarities, rows, config.ridge), scores)


def score_frozen_kernel_systems(
    systems: Sequence[KernelSystem], summaries: Sequence[Tensor], joint_weights: Tensor
) -> FittedKernelSystems:
    """Score `summaries` [clip, feature], one tensor per system, without changing the systems."""
    similarities = [
        system.machine.compute_similarities(clip_summaries)
        for system, clip_summaries in zip(systems, summaries, strict=True)
    ]
    scores = [values @ system.machine.weights for system, values in zip(systems, similarities, strict=True)]
    if len(joint_weights) > 0:
        scores.append(torch.stack(similarities).mean(0) @ joint_weights)
    return FittedKernelSystems(list(systems), joint_weights, scores)


def _select_exemplars(classes: Tensor, training_mask: Tensor, class_count: int, max_count: int) -> Tensor:
    """Select up to `max_count` training rows round-robin over the classes, and at least one for each class."""
    indices = training_mask.nonzero()[:, 0]
    one_hot_classes = functional.one_hot(classes[indices], class_count)
    ranks_in_class = (one_hot_classes.cumsum(0) * one_hot_classes).sum(1)
    return indices[ranks_in_class.argsort(stable=True)[: max(max_count, class_count)]]


def _compute_out_of_fold_scores(
    similarities: Tensor, rows: RegressionRows, dataset: ClipDataset, ridge: float
) -> Tensor:
    scores = torch.full((len(dataset.classes), rows.class_count), torch.nan)
    for split in dataset.iterate_splits():
        fold_mask = rows.training_mask.index_fill(0, torch.from_numpy(split.validation), False)
        fold_exemplars = rows.exemplar_indices[fold_mask[rows.exemplar_indices]]
        has_exemplar = rows.classes[fold_exemplars].bincount(minlength=rows.class_count) > 0
        weights = _fit_ridge_weights(similarities, rows._replace(training_mask=fold_mask), ridge)
        scores[split.validation] = (similarities[split.validation] @ weights).where(has_exemplar, torch.nan)
    return scores


def _fit_ridge_weights(similarities: Tensor, rows: RegressionRows, ridge: float) -> Tensor:
    """Fit weights [exemplar, class] by class-balanced, regularised least squares on `similarities` [row, exemplar].

    If every training row is an exemplar, this is kernel ridge regression. Otherwise it is the Nyström approximation,
    whose cost is linear in the number of rows.
    """
    column_mask = rows.training_mask[rows.exemplar_indices]
    exemplar_indices = rows.exemplar_indices[column_mask]
    gram_matrix = similarities[exemplar_indices][:, column_mask].double()
    targets = functional.one_hot(rows.classes, rows.class_count).double() - 1 / rows.class_count
    if column_mask.sum() == rows.training_mask.sum():
        gram_matrix.diagonal().add_(ridge / compute_balanced_weights(rows.classes[exemplar_indices]))
        solution = torch.linalg.solve(gram_matrix, targets[exemplar_indices])
    else:
        design_matrix = similarities[rows.training_mask][:, column_mask].double()
        weighted = design_matrix.T * compute_balanced_weights(rows.classes[rows.training_mask])
        penalty = ridge * (gram_matrix + 1e-3 * torch.eye(len(gram_matrix)))
        solution = torch.linalg.solve(weighted @ design_matrix + penalty, weighted @ targets[rows.training_mask])
    weights = torch.zeros(len(rows.exemplar_indices), rows.class_count)
    weights[column_mask] = solution.float()
    return weights
