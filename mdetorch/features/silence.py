"""Digital silence as missing data, such as a recorder's start-up or a lost packet."""

import math

import torch
from torch import Tensor, nn

from mdetorch.features.config import ExtractorConfig
from mdetorch.features.stream_state import History, StreamState


class DigitalSilenceMask(nn.Module):
    """Marks frames that contain a dropout, and imputes short gaps. It does nothing if `silence_is_signal` is set."""

    def __init__(self, config: ExtractorConfig) -> None:
        super().__init__()
        bands = config.filterbank
        self.window = bands.window
        self.hop = bands.hop
        self.is_enabled = config.floor is not None and not config.silence_is_signal
        run_samples = max(config.dropout.min_samples, round(config.dropout.min_seconds * bands.sample_rate))
        self.run_samples = min(run_samples, bands.window)
        self.silent_level = math.log(bands.min_power)
        self.max_silent_amplitude = 3 * math.sqrt(bands.min_power)
        imputed_samples = config.floor.max_imputed_seconds * bands.sample_rate if config.floor else 0
        self.max_imputed_frames = math.ceil((imputed_samples + bands.window) / bands.hop)
        self.frame_history = History(self.max_imputed_frames)
        self.mask_history = History(self.max_imputed_frames)

    def find_dropouts(self, samples: Tensor) -> Tensor:
        """Map [channels, batch, samples] to a boolean [batch, 1, frame]: whether a frame contains a run of zeros."""
        amplitudes = samples[0].abs() if samples.shape[0] == 1 else samples.abs().amax(0)
        runs = amplitudes.unfold(1, self.window, self.hop).unfold(2, self.run_samples, self.run_samples)
        return runs.amax(3).amin(2)[:, None] < self.max_silent_amplitude

    def mute_dropouts(self, samples: Tensor, frames: Tensor) -> Tensor:
        """Set each of `frames` [batch, rows, frame] that contains a dropout to the silent level."""
        if not self.is_enabled:
            return frames
        return frames.masked_fill(self.find_dropouts(samples), self.silent_level)

    def compute_valid_mask(self, muted_frames: Tensor, in_range_mask: Tensor) -> Tensor:
        """Return [batch, 1, frame], which is 1 for frames that are in range and were not muted."""
        if not self.is_enabled:
            return in_range_mask
        return in_range_mask * (muted_frames.amax(1, keepdim=True) > self.silent_level + 1e-3)

    def impute_frames(self, frames: Tensor, valid_mask: Tensor, state: StreamState) -> tuple[Tensor, Tensor]:
        """Repeat the last valid frame over a short gap. Return the frames, and a mask of those valid or imputed."""
        if not self.is_enabled:
            return frames, valid_mask
        history = self.frame_history.prepend(frames, state)
        valid_mask = self.mask_history.prepend(valid_mask, state)
        one_based_indices = valid_mask * torch.arange(1, valid_mask.shape[2] + 1, device=valid_mask.device)
        last_valid = nn.functional.max_pool1d(one_based_indices, self.max_imputed_frames + 1, 1)
        indices = (last_valid.long() - 1).clamp_min(0).expand(-1, frames.shape[1], -1)
        return history.gather(2, indices), last_valid.clamp_max(1.0)
