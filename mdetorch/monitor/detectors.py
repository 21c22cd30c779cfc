"""Signal detectors, which map features [batch, dimension, frame] to margins [batch, class, frame]."""

import torch
from torch import Tensor, nn

from mdetorch import limits
from mdetorch.dtw import compute_discriminant, count_spans, softmin
from mdetorch.features.fast_paths import split_for_cache
from mdetorch.features.frame_ops import slice_at_lag
from mdetorch.features.stream_state import History, StreamState
from mdetorch.monitor.config import DetectorConfig


class KernelDetector(nn.Module):
    """One soft-min DTW detector per class, each with states, kernels, DMD matrices and a threshold (Watanabe et al.).

    A block extends `before` (L1) and `after` (L2) frames from its centre. `gamma` is the temperature of the soft
    minimum; 0 gives the paper's hard minimum.
    """

    unit: Tensor

    def __init__(
        self, classes: int, dimension: int, states: int, kernels: int, before: int, after: int, gamma: float
    ) -> None:
        super().__init__()
        self.before = before
        self.after = after
        self.gamma = float(gamma)
        self.span_count = max(1, int(count_spans(torch.tensor(before + 1), torch.tensor(after + 1), states)))
        self.kernels = nn.Parameter(0.3 * torch.randn(classes, states, kernels, dimension))
        self.metrics = nn.Parameter(torch.eye(dimension).repeat(classes, states, 1, 1))
        self.thresholds = nn.Parameter(torch.ones(classes))
        self.register_buffer("unit", torch.ones(classes))  # each class's unit of distance, for a common scale
        self.mask_history = History(before + after)
        self.distance_history = History(before + after, time_dim=3)

    def forward(self, features: Tensor) -> Tensor:
        """Return the detection measure (eq. 2). A class is detected where it is positive (eq. 1)."""
        return self.thresholds[:, None] - self.discriminant(features)

    def step(self, features: Tensor, mask: Tensor, state: StreamState) -> Tensor:
        """Run `forward` on a stream, `after` frames late. Blocks are truncated where `mask` [batch, 1, frame] is 0."""
        frame_count = features.shape[2]
        state_count = self.kernels.shape[1]
        mask = self.mask_history.prepend(mask, state)
        chunks = split_for_cache(features.mT.flatten(0, 1), self.metrics.numel() // features.shape[1])
        distances = torch.cat([self.local_distances(chunk.t()[None])[0] for chunk in chunks], 2)
        distances = self.distance_history.prepend(distances.unflatten(2, [-1, frame_count]).movedim(2, 0), state)
        distances = distances + 1e9 * (1 - mask[:, None])
        discriminant = compute_discriminant(distances, self.before, self.after, self.gamma)
        discriminant = slice_at_lag(discriminant, self.after, frame_count)

        # The soft minimum is normalised by the number of spans, and a truncated block has fewer.
        blocks = mask.unfold(2, self.before + self.after + 1, 1)
        span_count = count_spans(blocks[..., : self.before + 1].sum(3), blocks[..., self.before :].sum(3), state_count)
        discriminant = discriminant + self.gamma * (span_count.clamp_min(1.0) / self.span_count).log()
        return torch.where(span_count > 0, self.thresholds[:, None] - discriminant, -torch.inf)

    def discriminant(self, features: Tensor) -> Tensor:
        """Return the minimum mean distance over all paths through the block around each frame (eq. 6)."""
        return compute_discriminant(self.local_distances(features), self.before, self.after, self.gamma)

    def local_distances(self, features: Tensor) -> Tensor:
        """Return |W (x - r)|² to each state's nearest kernel (eq. 7), as [batch, class, state, frame]."""
        class_count, state_count, kernel_count, dimension = self.kernels.shape
        metrics = self.metrics / self.unit.sqrt()[:, None, None, None]
        centres = self.kernels @ metrics.transpose(2, 3)
        stacked_metrics = metrics.reshape(1, -1, dimension).expand(features.shape[0], -1, -1)
        # Measuring from each state's first kernel avoids cancellation when that is the only kernel.
        residuals = torch.baddbmm(-centres[:, :, 0].reshape(-1, 1), stacked_metrics, features)
        residuals = residuals.unflatten(1, [class_count, state_count, dimension])
        if kernel_count == 1 and not residuals.requires_grad:
            return residuals.square_().sum(3)
        # The backward pass of mse_loss reads this large tensor once, where that of a product reads it three times.
        zeros = residuals.new_zeros(1).expand_as(residuals)
        squared_norms = nn.functional.mse_loss(residuals, zeros, reduction="none").sum(3)
        if kernel_count == 1:
            return squared_norms
        offsets = centres - centres[:, :, :1]
        distances = squared_norms[:, :, :, None] - 2 * offsets @ residuals + offsets.square().sum(3, True)
        return softmin(distances, 3, self.gamma)

    @torch.no_grad()
    def match_scale(self, source: KernelDetector) -> None:
        """Set every class's unit and threshold to the mean of those in `source`."""
        self.unit.fill_(source.unit.mean())
        self.thresholds.fill_(source.thresholds.mean())


class MlpDetector(nn.Module):
    """A perceptron with one hidden layer over the whole block, as an alternative discriminant for MDE training."""

    def __init__(self, classes: int, dimension: int, hidden: int, before: int, after: int) -> None:
        super().__init__()
        self.before = before
        self.after = after
        self.hidden = nn.Conv1d(dimension, hidden, before + after + 1)
        self.output = nn.Conv1d(hidden, classes, 1)

    def forward(self, features: Tensor) -> Tensor:
        padded = nn.functional.pad(features, [self.before, self.after], mode="replicate")
        return self.output(self.hidden(padded).relu())


def build_detector(class_count: int, dimension: int, config: DetectorConfig) -> nn.Module:
    limits.check_block(config.states, config.before + config.after + 1)
    if config.kind == "mlp":
        return MlpDetector(class_count, dimension, config.hidden, config.before, config.after)
    return KernelDetector(
        class_count, dimension, config.states, config.kernels, config.before, config.after, config.gamma
    )
