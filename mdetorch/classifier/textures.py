"""Summaries of a spectrogram's texture: its responses to fixed time-frequency filters, pooled over time."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from mdetorch.classifier.portable_ops import pool_adaptive_mean, pool_max, pool_mean
from mdetorch.classifier.spectrogram import average_frames, compute_frame_weights
from mdetorch.features.fast_paths import is_capturing

RATES = [0.35 / 2**octave for octave in range(7)] + [0.0]  # temporal modulation, in cycles per frame
# Spectral modulation, in cycles per band. The sign selects upward or downward sweeps.
RIPPLES = [0.0, 0.03, 0.06, 0.12, 0.25, 0.45, -0.03, -0.06, -0.12, -0.25]
CYCLES_PER_SIGMA = 0.55  # cycles in one standard deviation of a Gabor filter's envelope
FILTER_CENTER_COUNT = 16  # positions along the band axis; adjacent pairs are averaged

PATCH_SIZE = 8  # cells along each axis
PATCH_FILTER_COUNT = 128
PATCH_REGION_COUNT = 3  # frequency regions that are pooled separately
PATCHES_PER_BLOCK = 1024  # about as many as fit in the CPU cache
PATCH_SHRINKAGE = 0.75  # soft threshold on the filter responses


class Modulation(nn.Module):
    """The mean, standard deviation and peak of the modulation at each rate and ripple, in 8 frequency regions."""

    def __init__(self, band_count: int) -> None:
        super().__init__()
        self.rates = nn.ModuleList(ModulationRate(band_count, rate) for rate in RATES)

    def forward(self, spectrograms: Tensor) -> Tensor:
        loudness = (0.15 * spectrograms).exp() / 0.15
        weights = compute_frame_weights(spectrograms)
        return torch.cat([rate(loudness, weights) for rate in self.rates], 1)


class ModulationRate(nn.Module):
    """Separable complex Gabor filters in real arithmetic: one along time, then one per ripple along frequency."""

    time_filter: Tensor  # [frame, real and imaginary part]
    band_filters: Tensor  # [real and imaginary output, filter, real then imaginary input bands]

    def __init__(self, band_count: int, rate: float) -> None:
        super().__init__()
        sigma = CYCLES_PER_SIGMA / rate if rate else 2.0
        self.radius = int(3 * sigma) + 1
        self.stride = max(1, int(sigma / 2))
        time_filter = build_gabor_filter(torch.arange(-self.radius, self.radius + 1), rate, sigma)
        self.register_buffer("time_filter", torch.view_as_real(time_filter))

        centers = (torch.arange(FILTER_CENTER_COUNT)[:, None] + 0.5) * band_count / FILTER_CENTER_COUNT - 0.5
        offsets = torch.arange(band_count) - centers
        filters = torch.cat(
            [build_gabor_filter(offsets, ripple, CYCLES_PER_SIGMA / max(abs(ripple), RIPPLES[1])) for ripple in RIPPLES]
        )
        real = torch.cat([filters.real, -filters.imag], 1)
        imaginary = torch.cat([filters.imag, filters.real], 1)
        self.register_buffer("band_filters", torch.stack([real, imaginary]))

    def forward(self, loudness: Tensor, weights: Tensor) -> Tensor:
        """Map `loudness` [clip, band, frame] and frame `weights` [clip, frame] to [clip, feature]."""
        filtered = self._filter_in_time(loudness)
        real = filtered @ self.band_filters[0].T
        imaginary = filtered @ self.band_filters[1].T
        magnitude = real.square_().addcmul_(imaginary, imaginary).sqrt_().mT
        magnitude = (magnitude[:, 0::2] + magnitude[:, 1::2]) / 2
        weights = pool_max(weights, self.stride)
        weights = weights / weights.sum(1, keepdim=True)
        mean = average_frames(magnitude, weights) + 1e-3
        deviation = average_frames((magnitude - mean[:, :, None]).square_(), weights).sqrt() + 1e-3
        peak = magnitude.amax(2) + 1e-3
        return torch.cat([mean, deviation / mean, peak / mean], 1).log()

    def _filter_in_time(self, loudness: Tensor) -> Tensor:
        """Map `loudness` [clip, band, frame] to [clip, strided frame, real then imaginary bands]."""
        padded = functional.pad(loudness, (self.radius, self.radius), mode="replicate")
        windows = padded.mT.contiguous().unfold(1, 2 * self.radius + 1, self.stride).mT
        if is_capturing():
            return (self.time_filter.T @ windows).flatten(2)
        # One product per clip reads the overlapping windows in place, where a batched product would copy them.
        return torch.stack([self.time_filter.T @ clip for clip in windows.unbind(0)]).flatten(2)


def build_gabor_filter(offsets: Tensor, frequency: float, sigma: float) -> Tensor:
    """Sample a complex sinusoid under a Gaussian at `offsets`. It has no DC response unless `frequency` is 0."""
    envelope = (-((offsets / sigma) ** 2) / 2).softmax(-1)
    taps = envelope * torch.exp(2j * math.pi * frequency * offsets)
    if frequency:
        taps = taps - envelope * taps.sum(-1, keepdim=True)
    return taps * (envelope > 1e-12)  # the tails would be denormal numbers, which are slow


class Patches(nn.Module):
    """Responses of random filters to contrast-normalised patches of 8 by 8 cells, pooled in 3 frequency regions.

    A cell averages `cell_size` (bands, frames), and patches are `stride` cells apart. If `exponent` is positive, the
    input is band power raised to it, and otherwise log power. `variance_floor` is added to each patch's variance.
    """

    filters: Tensor

    def __init__(self, cell_size: tuple[int, int], stride: int, exponent: float, variance_floor: float) -> None:
        super().__init__()
        self.cell_size = cell_size
        self.stride = stride
        self.exponent = exponent
        self.variance_floor = variance_floor
        filters = torch.randn(PATCH_SIZE**2, PATCH_FILTER_COUNT)
        self.register_buffer("filters", functional.normalize(filters - filters.mean(0), dim=0))

    def forward(self, spectrograms: Tensor) -> Tensor:
        patches = self._extract_patches(spectrograms)
        weights = pool_adaptive_mean(compute_frame_weights(spectrograms), patches.shape[2])
        weights = (weights / weights.sum(1, keepdim=True))[:, None, None]
        row_blocks = [patches] if is_capturing() else patches.split(1 + PATCHES_PER_BLOCK // weights.numel(), 1)
        row_features = torch.cat([self._pool_responses(rows.flatten(3), weights) for rows in row_blocks], 1)
        means, peaks = pool_adaptive_mean(row_features.relu_().mT, PATCH_REGION_COUNT).chunk(2, 1)
        return torch.cat([means.sqrt(), peaks], 1).flatten(1)

    def _extract_patches(self, spectrograms: Tensor) -> Tensor:
        """Return the patches as a view [clip, row, column, PATCH_SIZE, PATCH_SIZE]."""
        image = spectrograms
        if self.exponent > 0:
            image = (self.exponent * image).exp() / self.exponent
        if self.cell_size != (1, 1):
            image = pool_mean(image, *self.cell_size)
        padding = (PATCH_SIZE // 2, PATCH_SIZE // 2, 0, max(0, PATCH_SIZE - image.shape[1]))
        image = functional.pad(image[:, None], padding, mode="replicate")[:, 0]
        return image.unfold(1, PATCH_SIZE, self.stride).unfold(2, PATCH_SIZE, self.stride)

    def _pool_responses(self, patches: Tensor, weights: Tensor) -> Tensor:
        """Pool the filter responses to `patches` [clip, row, column, cell] over the columns.

        The result is [clip, row, feature]: the weighted means, then the peaks, of each filter's positive and negative
        part.
        """
        patches = patches - patches.mean(3, keepdim=True)
        contrast = (patches.norm(2, 3, keepdim=True).square() / PATCH_SIZE**2 + self.variance_floor).sqrt()
        responses = functional.softshrink(patches.div_(contrast) @ self.filters, PATCH_SHRINKAGE)
        maximum = responses.amax(2)
        minimum = responses.amin(2)
        signed_mean = (weights @ responses)[:, :, 0]
        absolute_mean = (weights @ responses.abs_())[:, :, 0]
        return torch.cat([(absolute_mean + signed_mean) / 2, (absolute_mean - signed_mean) / 2, maximum, -minimum], 2)
