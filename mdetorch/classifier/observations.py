"""The observation sequences that HMMs model. Each module maps [clip, band, frame] to [clip, step, feature].

`extract_features` is the fixed part of a module. `project` is the learned part, after which each feature has unit
variance.
"""

import torch
from torch import Tensor, nn

from mdetorch.classifier.portable_ops import clamp_size, gather_windows, pool_mean, search_sorted
from mdetorch.classifier.spectrogram import build_dct_matrix, compute_frame_weights, delay_frames
from mdetorch.classifier.summaries import SUMMARIES, count_features

CEPSTRAL_FRAMES = "frames"  # the name of CepstralFrames; SegmentSummaries takes the name of its summary
CEPSTRUM_SIZE = 13
SLOPE_COUNT = 5
FLUTTER_COUNT = 8


class CepstralFrames(nn.Module):
    """One step per `frames_per_step` frames: 13 mean cepstra, the first 5 slopes, and the first 8 flutter values.

    Flutter is the log of a coefficient's mean absolute change within the step.
    """

    transform: Tensor
    mean: Tensor
    scale: Tensor

    def __init__(self, band_count: int, frames_per_step: int) -> None:
        super().__init__()
        self.name = CEPSTRAL_FRAMES
        self.frames_per_step = frames_per_step
        self.feature_count = sum(min(band_count, count) for count in (CEPSTRUM_SIZE, SLOPE_COUNT, FLUTTER_COUNT))
        self.register_buffer("transform", build_dct_matrix(band_count, CEPSTRUM_SIZE))
        self.register_buffer("mean", torch.zeros(self.feature_count, 1))
        self.register_buffer("scale", torch.ones(self.feature_count, 1))

    def forward(self, spectrograms: Tensor) -> Tensor:
        return self.project(self.extract_features(spectrograms))

    def extract_features(self, spectrograms: Tensor) -> Tensor:
        frame_cepstra = self.transform @ spectrograms
        cepstra = pool_mean(frame_cepstra, 1, self.frames_per_step)
        changes = (frame_cepstra - delay_frames(frame_cepstra, 2))[:, :FLUTTER_COUNT].abs()
        flutter = (pool_mean(changes, 1, self.frames_per_step) + 0.1).log()
        slopes = (delay_frames(cepstra, -1) - delay_frames(cepstra, 1))[:, :SLOPE_COUNT]
        return torch.cat([cepstra, slopes, flutter], 1).mT

    def project(self, features: Tensor) -> Tensor:
        return (features - self.mean.T) / self.scale.T


class SegmentSummaries(nn.Module):
    """One step per segment of `frames_per_step` frames: its summary, projected onto `feature_count` directions."""

    directions: Tensor
    origin: Tensor

    def __init__(self, band_count: int, summary_name: str, frames_per_step: int, feature_count: int) -> None:
        super().__init__()
        self.name = summary_name
        self.frames_per_step = frames_per_step
        self.summary = SUMMARIES[summary_name](band_count)
        self.register_buffer("directions", torch.zeros(count_features(self.summary, band_count), feature_count))
        self.register_buffer("origin", torch.zeros(feature_count))

    @property
    def feature_count(self) -> int:
        return len(self.origin)

    def forward(self, spectrograms: Tensor) -> Tensor:
        return self.project(self.extract_features(spectrograms))

    def extract_features(self, spectrograms: Tensor) -> Tensor:
        segments = extract_segments(spectrograms, self.frames_per_step)
        return self.summary(segments.flatten(0, 1)).unflatten(0, segments.shape[:2])

    def project(self, features: Tensor) -> Tensor:
        return features @ self.directions - self.origin


type Observations = CepstralFrames | SegmentSummaries


def extract_segments(spectrograms: Tensor, segment_frames: int) -> Tensor:
    """Cut `spectrograms` into segments [clip, segment, band, frame], centred on equal quantiles of the frame weights.

    Segments tile a stationary sound, and concentrate on the loud parts of any other. A clip with fewer than
    `segment_frames` frames is one segment.
    """
    frame_count = spectrograms.shape[2]
    segment_count = clamp_size((frame_count + segment_frames // 2) // segment_frames, minimum=1)
    segment_length = clamp_size(frame_count, maximum=segment_frames)
    quantile_levels = (torch.arange(segment_count, device=spectrograms.device) + 0.5) / segment_count
    centers = search_sorted(compute_frame_weights(spectrograms).cumsum(1), quantile_levels)
    starts = (centers - segment_length // 2).clamp_min(0).clamp_max(frame_count - segment_length)
    return gather_windows(spectrograms, starts, segment_length)


def build_observations(band_count: int, name: str, frames_per_step: int, feature_count: int) -> Observations:
    """Build the untrained module for `name`, which is `CEPSTRAL_FRAMES` or a key of `SUMMARIES`."""
    if name == CEPSTRAL_FRAMES:
        return CepstralFrames(band_count, frames_per_step)
    return SegmentSummaries(band_count, name, frames_per_step, feature_count)
