"""Statistics of band envelopes, for modulation that is faster than the frame rate."""

import warnings
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mdetorch.features.config import FilterbankConfig, TextureConfig
from mdetorch.features.filterbank import LogFilterbank, build_filters


class Texture(NamedTuple):
    """Gain-invariant log statistics [channels, batch, rows, block], and a boolean `signal_mask` [batch, 1, block].

    `crest` uses mel bands, since impacts need narrow bands at low frequencies. `flatness` and `modulation` use linear
    bands. `signal_mask` is false for a block that contains digital silence.
    """

    crest: Tensor
    flatness: Tensor
    modulation: Tensor
    signal_mask: Tensor


class TextureExtractor(nn.Module):
    """Computes the `Texture` of blocks of `block_samples` samples."""

    modulation_indices: Tensor

    def __init__(self, bands: FilterbankConfig, block_samples: int, config: TextureConfig) -> None:
        super().__init__()
        self.block_samples = block_samples
        self.band_count = config.bands
        self.min_power = bands.min_power
        hop = max(1, min(round(config.hop_seconds * bands.sample_rate), block_samples // 8))
        window = min(max(64, 1 << (2 * hop - 1).bit_length()), block_samples // 2)
        mel = FilterbankConfig(
            sample_rate=bands.sample_rate, window=window, hop=hop, count=config.bands, scale="mel", top_hz=bands.top_hz
        )
        with warnings.catch_warnings(action="ignore"):  # at the lowest sample rates some bands are empty
            self.filterbank = LogFilterbank(mel)
            self.filterbank.filters = torch.cat([build_filters(mel), build_filters(mel.replace(scale="linear"))])
        self.fft_size = 1 << ((block_samples - window) // hop).bit_length()
        indices = _group_modulation_bins(self.fft_size, config.modulation_bins)
        self.register_buffer("modulation_indices", indices, persistent=False)

    def forward(self, blocks: Tensor) -> Texture:
        """Describe `blocks` [channels, batch, block, samples]."""
        power = self.filterbank.compute_power(blocks.flatten(0, 1)[None])
        signal_mask = power.amax(2).unflatten(0, blocks.shape[:2]).amax(0).amin(2)[:, None] > self.min_power
        power = power.clamp_min(self.min_power)
        mel_power, linear_power = (power / power.mean(3, keepdim=True)).split(self.band_count, 2)
        crest = mel_power.amax(3).log()
        flatness = (1e-3 - linear_power.log().mean(3)).clamp_min(1e-3).log()
        modulation = self._compute_modulation(linear_power.sqrt())
        crest, flatness, modulation = (rows.mT.unflatten(0, blocks.shape[:2]) for rows in (crest, flatness, modulation))
        return Texture(crest, flatness, modulation, signal_mask)

    def _compute_modulation(self, amplitude: Tensor) -> Tensor:
        """Return the log peak of each envelope's spectrum in each group of modulation frequencies."""
        spectrum = torch.view_as_real(torch.fft.rfft(amplitude / amplitude.mean(3, keepdim=True) - 1, self.fft_size))
        power = (spectrum[..., 0].square() + spectrum[..., 1].square()).flatten(0, 2)
        groups = power.index_select(1, self.modulation_indices.flatten())
        groups = groups.view(amplitude.shape[0], amplitude.shape[1], -1, self.modulation_indices.shape[1])
        return (groups.amax(3) / self.fft_size).clamp_min(1e-6).log()


def _group_modulation_bins(fft_size: int, group_count: int) -> Tensor:
    """Return the FFT bins [group, bin] of geometrically widening groups. A short group repeats its last bin."""
    edges = torch.logspace(0, 1, group_count + 1, base=fft_size / 2) + torch.arange(group_count + 1) / 2
    edges = (edges * (fft_size / 2) / edges[-1]).round().long().clamp_min(1)
    indices = edges[:-1, None] + torch.arange(int(edges.diff().max().clamp_min(1)))
    return indices.minimum(edges[1:, None] - 1).maximum(edges[:-1, None])
