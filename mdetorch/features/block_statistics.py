"""Statistics of each block of frames (about half a second), from which all long-term descriptors are built."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from mdetorch.features.config import FilterbankConfig, TextureConfig
from mdetorch.features.filterbank import average_channels
from mdetorch.features.noise_floor import BlockMinimum, NoiseFloor
from mdetorch.features.texture import TextureExtractor


class BlockStatistics(NamedTuple):
    """Log statistics and masks, each [batch, rows, block].

    Attributes:
        minimum: Each band's lowest level.
        flux: Spectral flux in groups of bands.
        peaks: Each band's highest level.
        deviation: The standard deviation of each band's level.
        crest, flatness, modulation: See `Texture`.
        valid_mask: 1 if the whole block is in range and free of digital silence.
        present_mask: 1 if enough of the block is valid to have a `minimum`.
    """

    minimum: Tensor
    flux: Tensor
    peaks: Tensor
    deviation: Tensor
    crest: Tensor
    flatness: Tensor
    modulation: Tensor
    valid_mask: Tensor
    present_mask: Tensor


class BlockStatisticsExtractor(nn.Module):
    """Computes `BlockStatistics`. `row_counts` has the number of rows of each field."""

    flux_weights: Tensor

    def __init__(self, bands: FilterbankConfig, noise_floor: NoiseFloor, config: TextureConfig) -> None:
        super().__init__()
        self.min_flux = noise_floor.config.min_flux
        self.hop = bands.hop
        self.block_frames = noise_floor.block_frames
        self.texture = TextureExtractor(bands, self.block_frames * bands.hop, config)
        group_count = min(noise_floor.config.flux_bands, bands.count)
        group_indices = torch.arange(bands.count) * group_count // bands.count
        membership = (group_indices == torch.arange(group_count)[:, None]).float()
        self.register_buffer("flux_weights", membership / membership.sum(1, keepdim=True), persistent=False)
        self.row_counts = {
            "minimum": bands.count,
            "flux": group_count,
            "peaks": bands.count,
            "deviation": bands.count,
            "crest": config.bands,
            "flatness": config.bands,
            "modulation": config.bands * config.modulation_bins,
            "valid_mask": 1,
            "present_mask": 1,
        }

    def forward(
        self, samples: Tensor, channel_bands: Tensor, channel_minimum: BlockMinimum, valid_mask: Tensor
    ) -> BlockStatistics:
        """Describe whole blocks of `samples` [channels, batch, samples], given each channel's log bands and minima.

        A mix of channels fluctuates less than one channel does. So each channel is described separately, and the
        results are weighted by the channels' power.
        """
        blocks = channel_bands.unflatten(3, [-1, self.block_frames])
        minimum, present_mask = channel_minimum
        peaks = blocks.amax(4)
        deviation = (blocks - blocks.mean(4, keepdim=True)).square().mean(4).clamp_min(1e-4).log() / 2
        samples = samples.narrow(2, 0, channel_bands.shape[3] * self.hop)
        texture = self.texture(samples.unflatten(2, [-1, self.texture.block_samples]))
        weights = peaks.logsumexp(2, keepdim=True).softmax(0) if channel_bands.shape[0] > 1 else None

        def combine_channels(values: Tensor) -> Tensor:
            return values[0] if weights is None else (values * weights).sum(0)

        return BlockStatistics(
            minimum=average_channels(minimum),
            flux=combine_channels(self._compute_flux(channel_bands, valid_mask)),
            peaks=average_channels(peaks),
            deviation=combine_channels(deviation),
            crest=combine_channels(texture.crest),
            flatness=combine_channels(texture.flatness),
            modulation=combine_channels(texture.modulation),
            valid_mask=valid_mask.unflatten(2, [-1, self.block_frames]).amin(3) * texture.signal_mask,
            present_mask=present_mask,
        )

    def _compute_flux(self, log_bands: Tensor, valid_mask: Tensor) -> Tensor:
        groups = (self.flux_weights @ log_bands).unflatten(-1, [-1, self.block_frames])
        valid_mask = valid_mask.unflatten(2, [-1, self.block_frames])
        pair_mask = valid_mask[..., 1:] * valid_mask[..., :-1]
        flux = ((groups[..., 1:] - groups[..., :-1]).abs() * pair_mask).sum(-1) / pair_mask.sum(3).clamp_min(1.0)
        return flux.clamp_min(self.min_flux).log()
