"""The kernel systems and the segment projection, compared with scikit-learn."""

import math

import numpy as np
import pytest
import torch
from sklearn.gaussian_process.kernels import RationalQuadratic
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge

from mdetorch.classifier.systems import KernelSystem
from mdetorch.training.classifier.config import KernelTrainingConfig
from mdetorch.training.classifier.dataset import ClipDataset
from mdetorch.training.classifier.kernel_systems import fit_kernel_systems
from mdetorch.training.classifier.projection import fit_projection, fit_ridge_regression

FEATURE_COUNT = 5  # the size of the cepstra summary of one band


def sample_clusters(class_sizes):
    """Return points [clip, FEATURE_COUNT] from one Gaussian per class, and their classes."""
    classes = torch.arange(len(class_sizes)).repeat_interleave(torch.tensor(class_sizes))
    return 2 * torch.eye(FEATURE_COUNT)[classes] + torch.randn(len(classes), FEATURE_COUNT), classes


def create_dataset(classes):
    """Return a data set without spectrograms, whose clips alternate between two folds."""
    labels = sorted(set(map(str, classes.tolist())))
    return ClipDataset(labels, spectrogram_paths=[], classes=classes.numpy(), folds=np.arange(len(classes)) % 2)


def fit_systems(summaries, classes, ridge, max_exemplars):
    systems = [KernelSystem(band_count=1, class_count=0, summary_name="cepstra", exemplar_count=0) for _ in summaries]
    config = KernelTrainingConfig(summaries=[], ridge=ridge, most_exemplars=max_exemplars, joint=True)
    training_mask = torch.ones(len(classes), dtype=torch.bool)
    return fit_kernel_systems(systems, summaries, create_dataset(classes), config, training_mask, has_joint_system=True)


def test_kernel_and_joint_systems_match_sklearn_kernel_ridge():
    torch.manual_seed(0)
    first_summaries, classes = sample_clusters([8, 8, 8])
    second_summaries, _ = sample_clusters([8, 8, 8])
    queries, _ = sample_clusters([3, 3, 3])
    summaries = [first_summaries, second_summaries]
    fitted = fit_systems(summaries, classes, ridge=0.1, max_exemplars=100)
    machines = [system.machine for system in fitted.systems]

    kernel = RationalQuadratic(math.sqrt(2 * FEATURE_COUNT))
    training_kernels = []
    query_kernels = []
    for points, machine in zip(summaries, machines, strict=True):
        training_kernels.append(kernel(points / machine.scale))
        query_kernels.append(kernel(queries / machine.scale, points / machine.scale))
    targets = np.eye(3)[classes] - 1 / 3
    reference = KernelRidge(0.1, kernel="precomputed")

    scores = machines[0].compute_similarities(queries) @ machines[0].weights
    expected = reference.fit(training_kernels[0], targets).predict(query_kernels[0])
    assert scores.numpy() == pytest.approx(expected, abs=1e-3)

    joint_scores = sum(machine.compute_similarities(queries) for machine in machines) / 2 @ fitted.joint_weights
    expected = reference.fit(sum(training_kernels) / 2, targets).predict(sum(query_kernels) / 2)
    assert joint_scores.numpy() == pytest.approx(expected, abs=1e-3)

    out_of_fold_scores = fitted.scores[0][1::2]
    expected = reference.fit(training_kernels[0][::2, ::2], targets[::2]).predict(training_kernels[0][1::2, ::2])
    assert out_of_fold_scores.numpy() == pytest.approx(expected, abs=1e-3)


def test_minority_class_keeps_exemplars_and_recall():
    torch.manual_seed(0)
    summaries, classes = sample_clusters([465, 44])
    machine = fit_systems([summaries], classes, ridge=0.02, max_exemplars=20).systems[0].machine
    test_summaries, test_classes = sample_clusters([500, 500])
    assert machine.classes.bincount().tolist() == [10, 10]
    predictions = (machine.compute_similarities(test_summaries) @ machine.weights).argmax(1)
    assert (predictions == test_classes).view(2, -1).float().mean(1).min() > 0.83


@pytest.mark.parametrize("row_count", [6, 40])
def test_primal_and_dual_ridge_regression_match_sklearn(row_count):
    torch.manual_seed(0)
    points = torch.randn(row_count, 12) + 3
    targets = torch.randn(row_count, 3)
    weights = torch.rand(row_count)
    projection = fit_ridge_regression(points, targets, weights, 0.3)
    reference = Ridge(0.3 * float(weights.sum())).fit(points.numpy(), targets.numpy(), weights.numpy())
    assert projection.apply(points).numpy() == pytest.approx(reference.predict(points.numpy()), abs=1e-4)


def test_out_of_fold_projection_does_not_separate_noise():
    """The summaries are noise with so many dimensions that a projection can separate any training labels."""
    torch.manual_seed(0)
    summaries = torch.randn(80, 2, 400)
    classes = torch.arange(80) // 40
    fitted = fit_projection(list(summaries), create_dataset(classes), 0.3)

    def compute_class_separation(projected):
        return abs(float(projected[:40].mean() - projected[40:].mean()))

    assert compute_class_separation(torch.stack(fitted.out_of_fold)) < 0.5
    assert compute_class_separation(fitted.projection.apply(summaries)) > 1.5
