"""The partition of the classes into groups, between which a mixture's gate selects."""

import numpy as np
from torch import Tensor
from torch.nn import functional

from mdetorch.errors import UserError
from mdetorch.io.text import fold_case, format_list


def cluster_confused_classes(posteriors: Tensor, classes: Tensor) -> list[list[int]]:
    """Split the classes into two groups with little confusion between them.

    This is the normalised cut of the confusion matrix of `posteriors` [clip, class] against the true `classes` [clip].
    """
    class_averages = functional.normalize(functional.one_hot(classes, posteriors.shape[1]).double(), p=1, dim=0)
    confusions = (class_averages.T @ posteriors.double()).numpy()
    affinities = (confusions + confusions.T + 1e-3) * (1 - np.eye(len(confusions)))
    degrees = affinities.sum(0)
    fiedler_vector = np.linalg.eigh(affinities / np.sqrt(np.outer(degrees, degrees))).eigenvectors[:, -2]
    sides = fiedler_vector > 0
    return [np.flatnonzero(sides == sides[0]).tolist(), np.flatnonzero(sides != sides[0]).tolist()]


def resolve_groups(groups: list[list[str]], labels: list[str]) -> list[list[int]]:
    """Convert `classifier.mixture.groups` to indices into `labels`. The classes left out form one more group.

    A name without an exact match is compared case-insensitively.
    """
    indices_by_name = {fold_case(label): index for index, label in enumerate(labels)}
    indices_by_name |= {label: index for index, label in enumerate(labels)}
    groups = [[name if name in indices_by_name else fold_case(name) for name in group] for group in groups]
    if unknown := [name for group in groups for name in group if name not in indices_by_name]:
        raise UserError(
            f"classifier.mixture.groups names {format_list(unknown)}, but the classes are {format_list(labels)}."
        )
    index_groups = [[indices_by_name[name] for name in group] for group in groups]
    assigned = [index for group in index_groups for index in group]
    index_groups.append([index for index in range(len(labels)) if index not in assigned])
    index_groups = [group for group in index_groups if group]
    if len(index_groups) < 2 or len(assigned) > len(set(assigned)):
        raise UserError(
            "classifier.mixture.groups must partition the classes into two groups or more, each class in one."
        )
    return index_groups
