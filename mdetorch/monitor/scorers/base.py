"""The interface of a scorer."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mdetorch.features import Features, StreamState
from mdetorch.monitor.network import Network
from mdetorch.novelty import AnomalyThreshold


class Scores(NamedTuple):
    """A scorer's output.

    Attributes:
        labels: [batch, label, frame], in the order of `LabelSet.labels`. A label is active where its score is positive.
        novelty: The anomaly score [batch, frame], which does not depend on any threshold.
    """

    labels: Tensor
    novelty: Tensor


class ScoreOffsets(nn.Module):
    """The user's adjustments: a threshold for each of the `classes`, and `irregular`, the negated sensitivity."""

    classes: Tensor
    irregular: Tensor

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.register_buffer("classes", torch.zeros(class_count))
        self.register_buffer("irregular", torch.zeros(()))


class Scorer(nn.Module, ABC):
    """Maps the next frames of a batch of streams to as many scores, `lag` frames late.

    A subclass is constructed from its config, the `FeatureExtractor` and the `CustomParts`. It keeps all memory of past
    frames in `History` modules, and does not branch on its input's size or values, so that it streams and exports.
    """

    lag: int
    detects_anomalies = True
    uses_replay = False  # whether a monitor stores a `ReplayBuffer` for this scorer's network

    @abstractmethod
    def forward(self, features: Features, offsets: ScoreOffsets, state: StreamState) -> Scores: ...

    def get_network(self) -> Network | None:
        """Return the part that is trained by gradient descent, if there is one."""
        return None

    def get_anomaly_threshold(self) -> AnomalyThreshold | None:
        """Return the calibrated threshold on `Scores.novelty`, if there is one."""
        return None
