import pytest
import torch

from mdetorch import UserError
from mdetorch.training.classifier.groups import cluster_confused_classes, resolve_groups


def test_confused_classes_are_clustered_together():
    confusions = torch.tensor([[6, 0, 3, 0, 1], [0, 7, 0, 3, 0], [3, 0.2, 5, 0, 2], [0, 4, 0, 6, 0], [2, 0, 2, 0, 6]])
    assert cluster_confused_classes(confusions / 10, torch.arange(5)) == [[0, 2, 4], [1, 3]]


def test_configured_groups_must_partition_known_labels():
    labels = ["TV", "kitchen", "speech", "steps"]
    assert resolve_groups([["tv", "speech"]], labels) == [[0, 2], [1, 3]]
    with pytest.raises(UserError, match="names radio"):
        resolve_groups([["radio"]], labels)
    for groups in ([labels], [["TV"], ["TV", "steps"]]):
        with pytest.raises(UserError, match="two groups or more, each class in one"):
            resolve_groups(groups, labels)
