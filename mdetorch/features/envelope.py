"""The broadband power envelope, at four times the frame rate."""

import torch
from torch import Tensor, nn

from mdetorch.features.config import FilterbankConfig

SUBFRAME_COUNT = 4


class LogEnvelope(nn.Module):
    """Log power in each quarter of the hop around a frame's centre."""

    def __init__(self, config: FilterbankConfig) -> None:
        super().__init__()
        self.config = config
        self.subframe_samples = max(1, config.hop // SUBFRAME_COUNT)
        self.start = (config.window - SUBFRAME_COUNT * self.subframe_samples) // 2
        self.highpass_radius = min(self.subframe_samples // 2, self.start)

    def forward(self, waveform: Tensor) -> Tensor:
        """Map [channels, ..., samples] to [..., 4, frames]. A running mean is subtracted first, to remove hum."""
        size = SUBFRAME_COUNT * self.subframe_samples
        radius = self.highpass_radius
        width = 2 * radius + 1
        frames = waveform.unfold(-1, self.config.window, self.config.hop)
        context = frames[..., max(0, self.start - radius - 1) : self.start + size + radius]
        if self.start <= radius:
            context = nn.functional.pad(context, [1, 0])
        sums = context.cumsum(-1)
        highpassed = frames.narrow(-1, self.start, size).sub(sums[..., width:] - sums[..., :size], alpha=1 / width)
        norms = torch.linalg.vector_norm(highpassed.unflatten(-1, [SUBFRAME_COUNT, self.subframe_samples]), dim=-1)
        power = norms.square().mean(0).mT / self.subframe_samples
        return power.clamp_min(self.config.min_power).log()
