"""Summaries of a spectrogram's levels. Each maps [clip, band, frame] to [clip, feature], for any number of frames."""

import torch
from torch import Tensor, nn

from mdetorch.classifier.portable_ops import compute_matrix_log, compute_quantiles
from mdetorch.classifier.spectrogram import (
    WIDE_BAND_COUNT,
    average_frames,
    build_dct_matrix,
    compute_frame_weights,
    compute_wide_bands,
    delay_frames,
)

CEPSTRUM_SIZE = 20
CEPSTRUM_LAGS = (1, 4, 16)  # frames
QUANTILE_LEVELS = (0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98)
QUANTILE_LAGS = (1, 3, 10)  # frames
ONSET_OFFSETS = (-16, -6, -2, 0, 2, 3, 5, 8, 12, 18, 27, 40)  # frames after the onset
MIN_ONSET_STRENGTH = 1e-12  # gives uniform weights to a clip without onsets
# The ONNX optimiser removes the addition of a constant below 1e-8. A power of two cancels exactly in the weights.
ONSET_SCALE = 2.0**40
COVARIANCE_RIDGE = 0.02


class Cepstra(nn.Module):
    """The mean and variance of each cepstral coefficient, and its mean absolute change over 1, 4 and 16 frames."""

    transform: Tensor

    def __init__(self, band_count: int) -> None:
        super().__init__()
        self.register_buffer("transform", build_dct_matrix(band_count, CEPSTRUM_SIZE))

    def forward(self, spectrograms: Tensor) -> Tensor:
        cepstra = self.transform @ spectrograms
        weights = compute_frame_weights(spectrograms)
        mean = average_frames(cepstra, weights)
        variance = average_frames((cepstra - mean[:, :, None]).square(), weights)
        changes = [average_frames((cepstra - delay_frames(cepstra, lag)).abs(), weights) for lag in CEPSTRUM_LAGS]
        return torch.cat([mean, (variance + 1e-3).log(), (torch.cat(changes, 1) + 1e-2).log()], 1)


class Quantiles(nn.Module):
    """Quantiles of each wide band's level, and of its changes over 1, 3 and 10 frames."""

    def forward(self, spectrograms: Tensor) -> Tensor:
        levels = compute_wide_bands(spectrograms)
        changes = torch.cat([levels - delay_frames(levels, lag) for lag in QUANTILE_LAGS], 1).asinh()
        quantile_levels = torch.tensor(QUANTILE_LEVELS, device=levels.device)
        level_quantiles = compute_quantiles(levels, quantile_levels)
        change_quantiles = compute_quantiles(changes, quantile_levels)
        features = torch.cat([level_quantiles, level_quantiles - levels.mean(2), change_quantiles], 2)
        return features.transpose(0, 1).flatten(1)


class Onsets(nn.Module):
    """The average attack and decay of each wide band around the clip's sharpest onsets."""

    def forward(self, spectrograms: Tensor) -> Tensor:
        levels = compute_wide_bands(spectrograms)
        loudness = (levels / 5).exp()
        rises = (loudness - delay_frames(loudness, 2)).relu().sum(1)
        onset_strength = ONSET_SCALE * rises**4 + ONSET_SCALE * MIN_ONSET_STRENGTH
        weights = onset_strength / onset_strength.sum(1, keepdim=True)
        peak = average_frames(delay_frames(levels, -1), weights)
        envelope = [average_frames(delay_frames(levels, -offset), weights) - peak for offset in ONSET_OFFSETS]
        return torch.cat([peak, *envelope], 1)


class Covariance(nn.Module):
    """The upper triangle of the matrix logarithm of the covariance of the wide bands and their slopes."""

    triangle_indices: Tensor

    def __init__(self) -> None:
        super().__init__()
        size = 2 * WIDE_BAND_COUNT
        rows, columns = torch.triu_indices(size, size)
        self.register_buffer("triangle_indices", rows * size + columns, persistent=False)

    def forward(self, spectrograms: Tensor) -> Tensor:
        levels = compute_wide_bands(spectrograms)
        weights = compute_frame_weights(spectrograms)
        values = torch.cat([levels, levels - delay_frames(levels, 2)], 1)
        centered = values - average_frames(values, weights)[:, :, None]
        covariance = ((centered * weights[:, None]) @ centered.mT).double()
        return compute_matrix_log(covariance, COVARIANCE_RIDGE).flatten(1)[:, self.triangle_indices].float()
