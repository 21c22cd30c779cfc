"""Simulated effects of a room or a recorder.

Each function modifies one crop in place: its band `power` and its noise `floor`, both linear and [frame, band].
"""

import math

import torch
from torch import Tensor

from mdetorch.training.monitor.augmentation.random_values import (
    LOG_POWER_PER_DB,
    sample_integer,
    sample_power_gain,
    sample_uniform,
)

REVERB_DB_RANGE = (-24, -10)  # relative to the direct sound
RT60_SECONDS_RANGE = (0.15, 0.6)
HISS_DB_RANGE = (-35, -15)  # relative to the crop's mean power
CUTOFF_RANGE = (0.65, 1.0)  # as a fraction of the highest band's center frequency
ROLLOFF_EXPONENT_RANGE = (8, 40)  # above the cutoff, power falls with frequency to this exponent
AGC_SECONDS_RANGE = (0.3, 2.0)  # time constant of the automatic gain control
AGC_MAX_GAIN_DB = 10  # in either direction
AGC_INITIAL_DB_RANGE = (3, 12)  # the level before the crop, relative to the floor


def add_reverb(power: Tensor, floor: Tensor, hop_seconds: float) -> None:
    """Add an exponentially decaying tail to the power above the floor."""
    decay_per_frame = 60 * LOG_POWER_PER_DB * hop_seconds / sample_uniform(*RT60_SECONDS_RANGE)
    tail_matrix = _build_moving_average_matrix(len(power), decay_per_frame).tril(-1)
    power += sample_power_gain(*REVERB_DB_RANGE) * tail_matrix @ (power - floor).clamp_min(0)


def add_hiss(power: Tensor, floor: Tensor, bandwidths: Tensor, log_noise: Tensor) -> None:
    """Add white noise that fluctuates like `log_noise` [frame, band], real log power relative to its own floor."""
    level = (power @ bandwidths).mean() / bandwidths.sum() * sample_power_gain(*HISS_DB_RANGE)
    noise_indices = (sample_integer(0, len(log_noise)) + torch.arange(len(power))) % len(log_noise)
    power += level * log_noise[noise_indices].exp()
    floor += level


def apply_gain_control(power: Tensor, floor: Tensor, bandwidths: Tensor, hop_seconds: float) -> None:
    """Apply automatic gain control, which attenuates loud sounds and recovers slowly.

    The floor is a low quantile of the power, so it gets a low quantile of the gain.
    """
    initial_level = float(floor[0] @ bandwidths) * sample_power_gain(*AGC_INITIAL_DB_RANGE)
    smoothing_matrix = _build_moving_average_matrix(len(power), hop_seconds / sample_uniform(*AGC_SECONDS_RANGE))
    level = initial_level + smoothing_matrix @ (power @ bandwidths - initial_level)
    max_log_gain = LOG_POWER_PER_DB * AGC_MAX_GAIN_DB
    gain = (level.mean() / level).clamp(math.exp(-max_log_gain), math.exp(max_log_gain))
    power *= gain[:, None]
    floor *= gain.quantile(sample_uniform(0.1, 0.5))


def apply_lowpass(power: Tensor, floor: Tensor, center_frequencies: Tensor) -> None:
    """Apply a Butterworth-shaped low-pass filter with a random cutoff and slope."""
    relative_frequencies = center_frequencies / center_frequencies[-1] / sample_uniform(*CUTOFF_RANGE)
    gain = 1 / (1 + relative_frequencies ** sample_uniform(*ROLLOFF_EXPONENT_RANGE))
    power *= gain
    floor *= gain


def _build_moving_average_matrix(frame_count: int, decay_per_frame: float) -> Tensor:
    """Build a causal exponential moving average [frame, frame], whose log weights fall by `decay_per_frame`."""
    lags = torch.arange(frame_count)[:, None] - torch.arange(frame_count)
    return (-math.expm1(-decay_per_frame) * (-decay_per_frame * lags).clamp(-30, 0).exp()).tril()
