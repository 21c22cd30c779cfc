"""Novelty of short sounds, for a monitor that has no detectors."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from mdetorch.features import Features, StreamState
from mdetorch.features.frame_ops import upsample_frames
from mdetorch.features.stream_state import History
from mdetorch.novelty.config import TransientConfig
from mdetorch.novelty.memory_bank import MemoryBanks


class TransientDescriptors(NamedTuple):
    """`rise` over the noise floor and gain-normalised `spectrum` [batch, segment, band], and `valid_mask`."""

    rise: Tensor
    spectrum: Tensor
    valid_mask: Tensor


class TransientNovelty(nn.Module):
    """Scores segments of a few frames. Both descriptors must be novel.

    A machine that changes to another normal speed has only a novel rise. A site at another time of day has only a novel
    spectrum.
    """

    def __init__(self, band_count: int, config: TransientConfig, history_length: int) -> None:
        super().__init__()
        self.config = config
        self.banks = MemoryBanks({"rise": band_count, "spectrum": band_count})
        self.history = History(history_length // config.frames)

    def forward(self, features: Features, state: StreamState) -> Tensor:
        """Return novelty [batch, frame] of `history_length` past frames and the new ones. Both ends lack context."""
        config = self.config
        rise, spectrum, valid_mask = self.describe_segments(features.log_bands, features.floor, features.valid_mask)
        novelty = torch.minimum(self.banks["rise"](rise), self.banks["spectrum"](spectrum) + config.max_rise_excess)
        history = self.history.prepend(torch.stack([novelty * valid_mask, valid_mask], 1), state)
        novelty, _ = history.unbind(1)
        sums, counts = nn.functional.avg_pool1d(history, 2 * config.radius + 1, 1, config.radius).unbind(1)
        smoothed = config.gain * torch.minimum(sums / counts.clamp_min(1e-6), novelty + config.max_excess)
        return upsample_frames(smoothed, config.frames)

    def describe_segments(self, log_bands: Tensor, floor: Tensor, valid_mask: Tensor) -> TransientDescriptors:
        """Describe each `config.frames` frames of the inputs, which are [batch, rows, frame]."""
        size = self.config.frames
        spectrum = log_bands.mT.exp().unflatten(1, [-1, size]).mean(2).log()
        floor = floor.mT[:, ::size]
        return TransientDescriptors(
            rise=spectrum - floor,
            spectrum=spectrum - floor.mean(2, keepdim=True),
            valid_mask=valid_mask[:, 0].unflatten(1, [-1, size]).amin(2),
        )
