"""The log spectrogram that every system takes as input, and basic operations on it."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from mdetorch.classifier.portable_ops import clamp_size, find_largest_indices, pool_adaptive_mean
from mdetorch.features import FilterbankConfig, LogFilterbank
from mdetorch.features.fast_paths import is_capturing

MAX_SECONDS = 30
DYNAMIC_RANGE = 8 * math.log(10)  # 80 dB below the peak, as a natural log of power
SILENCE_THRESHOLD = 7 * math.log(10)  # 70 dB below the loudest frame
MARGIN_FRAMES = 3  # of silence, retained on each side of the sound
WIDE_BAND_COUNT = 16


class ClipSpectrogram(nn.Module):
    """Log filterbank power relative to the clip's peak, with leading and trailing silence trimmed.

    A clip longer than `MAX_SECONDS` is reduced to its loudest seconds, which bounds the cost of any clip.
    """

    def __init__(self, config: FilterbankConfig) -> None:
        super().__init__()
        self.config = config
        self.filterbank = LogFilterbank(config)
        self.sample_rate = config.sample_rate
        self.max_sample_count = MAX_SECONDS * config.sample_rate
        self.max_frame_count = max(1, self.filterbank.count_frames(self.max_sample_count))

    @property
    def device(self) -> torch.device:
        return next(self.buffers()).device

    def forward(self, waveform: Tensor) -> Tensor:
        """Map `waveform` [sample] or [channel, sample] to [band, frame], with at least one frame and a maximum of 0."""
        if waveform.dim() == 1:
            waveform = waveform[None]
        if is_capturing() or waveform.shape[1] > self.max_sample_count:
            waveform = self.select_loudest_seconds(waveform)
        sample_count = waveform.shape[1]
        waveform = functional.pad(waveform, (0, clamp_size(sample_count, minimum=self.config.window) - sample_count))
        log_power = self.filterbank(waveform)
        log_power = torch.logaddexp(log_power, log_power.max() - DYNAMIC_RANGE)
        return _trim_silence(log_power) - log_power.max()

    def select_loudest_seconds(self, waveform: Tensor) -> Tensor:
        """Reduce `waveform` [channel, sample] to its `MAX_SECONDS` loudest whole seconds, in their original order.

        A waveform that is no longer than that is returned whole.
        """
        sample_count = waveform.shape[1]
        # Padding supplies enough seconds at any length. Incomplete seconds rank last, in their original order.
        seconds = functional.pad(waveform, (0, self.max_sample_count)).unfold(1, self.sample_rate, self.sample_rate)
        second_indices = torch.arange(seconds.shape[1], device=waveform.device)
        is_complete = (second_indices + 1) * self.sample_rate <= sample_count
        power = torch.where(is_complete, seconds.var(2).sum(0), -1.0)
        selected = seconds[:, find_largest_indices(power, MAX_SECONDS)].flatten(1)
        return selected.narrow(1, 0, clamp_size(sample_count, maximum=self.max_sample_count))


def _trim_silence(log_power: Tensor) -> Tensor:
    """Drop the leading and trailing frames of `log_power` [band, frame] that are below `SILENCE_THRESHOLD`."""
    frame_levels = log_power.logsumexp(0)
    frame_indices = torch.arange(log_power.shape[1], device=log_power.device)
    is_active = frame_levels >= frame_levels.max() - SILENCE_THRESHOLD
    first = (torch.where(is_active, frame_indices, log_power.shape[1]).min() - MARGIN_FRAMES).clamp_min(0)
    last = (frame_indices * is_active).max() + MARGIN_FRAMES
    # The first index is listed separately, so that torch.export can prove that the result is not empty.
    later_indices = frame_indices[(frame_indices > first) & (frame_indices <= last)]
    return log_power.index_select(1, torch.cat([first[None], later_indices]))


def compute_frame_weights(spectrograms: Tensor) -> Tensor:
    """Compute weights [clip, frame] that sum to 1 over each clip.

    A frame that is 12 dB louder has twice the weight, so that a brief sound is not averaged away.
    """
    return (spectrograms.exp().sum(1).log() / 4).softmax(1)


def average_frames(values: Tensor, weights: Tensor) -> Tensor:
    """Average `values` [clip, row, frame] with `weights` [clip, frame]. The result is [clip, row]."""
    return (weights[:, None] @ values.mT)[:, 0]


def delay_frames(frames: Tensor, delay: int) -> Tensor:
    """Shift the last axis of `frames` later by `delay`, or earlier if it is negative, repeating the edge frames."""
    padded = functional.pad(frames, (max(delay, 0), max(-delay, 0)), mode="replicate")
    return padded.narrow(-1, max(-delay, 0), frames.shape[-1])


def compute_wide_bands(spectrograms: Tensor) -> Tensor:
    """Pool `spectrograms` [clip, band, frame] into the log power of `WIDE_BAND_COUNT` bands."""
    identity = torch.eye(spectrograms.shape[1], device=spectrograms.device)
    return (pool_adaptive_mean(identity, WIDE_BAND_COUNT).T @ spectrograms.exp()).log()


def build_dct_matrix(band_count: int, coefficient_count: int) -> Tensor:
    """Build the orthonormal DCT-II [coefficient, band] from log bands to at most `band_count` cepstral coefficients."""
    orders = torch.arange(min(coefficient_count, band_count))[:, None]
    return functional.normalize((math.pi * orders * (torch.arange(band_count) + 0.5) / band_count).cos())
