"""Descriptors of windows of several seconds. All but the level are invariant to gain."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from mdetorch.features import StreamState
from mdetorch.features.block_statistics import BlockStatistics
from mdetorch.features.fast_paths import select_smallest
from mdetorch.features.frame_ops import slice_at_lag
from mdetorch.features.noise_floor import compute_running_quantile
from mdetorch.features.stream_state import History
from mdetorch.novelty.config import LongTermConfig

BURST_OFFSET = 20  # makes log deviations positive, so that a masked block (0) never wins a maximum


class Descriptors(NamedTuple):
    """Each descriptor's `points` [batch, block, dimension], and the number of blocks [batch, block] behind them."""

    points: dict[str, Tensor]
    support: Tensor


class DescriptorExtractor(nn.Module):
    """Turns block statistics and the noise floor into `Descriptors`."""

    detrending: Tensor

    def __init__(self, band_count: int, config: LongTermConfig) -> None:
        super().__init__()
        self.band_count = band_count
        self.config = config
        self.texture_history = History(2 * config.radius)
        self.level_history = History(2 * config.radius)
        cosines = torch.cos(torch.arange(3)[:, None] * torch.pi * (torch.arange(band_count) + 0.5) / band_count)
        trend = cosines.T * torch.tensor([1.0, config.tilt_removal, config.tilt_removal]) @ cosines / band_count
        self.register_buffer("detrending", torch.eye(band_count) - trend, persistent=False)

    def describe_texture(self, blocks: BlockStatistics, state: StreamState) -> tuple[Descriptors, Descriptors]:
        """Describe the valid blocks of the window that ends at each block, and of its last `radius` blocks."""
        radius = self.config.radius
        peaks = self._fill_notches(blocks.peaks, self._compute_band_median(blocks.peaks))
        averaged = {
            "peaks": peaks - peaks.mean(1, keepdim=True),
            "deviation": blocks.deviation,
            "crest": blocks.crest,
            "flatness": blocks.flatness,
            "modulation": blocks.modulation,
        }
        row_counts = {name: rows.shape[1] for name, rows in averaged.items()}
        masked = torch.cat([*averaged.values(), blocks.deviation + BURST_OFFSET], 1) * blocks.valid_mask
        history = self.texture_history.prepend(torch.cat([masked, blocks.valid_mask], 1), state)
        windows = history.unfold(2, 2 * radius + 1, 1)
        subwindows = slice_at_lag(history, 0, masked.shape[2] + radius - 1).unfold(2, radius, 1)
        return self._pool_windows(windows, row_counts), self._pool_windows(subwindows, row_counts)

    def describe_floor(self, spectrum: Tensor, flux: Tensor, support: Tensor) -> Descriptors:
        """Describe the noise floor's shape, its spectral contrast (tones and resonances) and its spectral flux."""
        band_median = self._compute_band_median(spectrum)
        spectrum = self._fill_notches(spectrum, band_median)
        points = {
            "floor_shape": (self.detrending @ spectrum).mT,
            "floor_contrast": (spectrum - band_median).mT,
            "floor_flux": flux.mT,
        }
        return Descriptors(points, support[:, 0])

    def describe_level(self, block_minimum: Tensor, in_range_mask: Tensor, state: StreamState) -> Descriptors:
        """Describe the median level of the window that ends at each block, which is robust to dropouts and events."""
        level, in_range_mask = self.level_history.prepend_all([compute_level(block_minimum), in_range_mask], state)
        median = compute_running_quantile(level, in_range_mask, 2 * self.config.radius + 1, 0.5)
        return Descriptors({"level": median.values.mT}, median.support[:, 0])

    def _pool_windows(self, windows: Tensor, row_counts: dict[str, int]) -> Descriptors:
        averaged, bursts, valid_mask = windows.split([sum(row_counts.values()), self.band_count, 1], 1)
        support = valid_mask.sum(3).mT
        means = averaged.sum(3).mT / support.clamp_min(1.0)
        points = dict(zip(row_counts, means.split(list(row_counts.values()), 2), strict=True))
        points["bursts"] = bursts.amax(3).mT - BURST_OFFSET
        return Descriptors(points, support[:, :, 0])

    def _compute_band_median(self, spectrum: Tensor) -> Tensor:
        """Return the median over the third of the bands that is centred on each band."""
        radius = self.band_count // 6
        neighbours = nn.functional.pad(spectrum.mT, [radius, radius], mode="reflect").unfold(2, 2 * radius + 1, 1)
        return select_smallest(neighbours, radius + 1)[..., radius].mT.contiguous()

    def _fill_notches(self, spectrum: Tensor, band_median: Tensor) -> Tensor:
        return torch.maximum(spectrum, band_median - self.config.max_notch_depth)


def compute_level(log_bands: Tensor) -> Tensor:
    """Return the log of the total power [batch, 1, block] of `log_bands` [batch, band, block]."""
    return log_bands.logsumexp(1, keepdim=True)
