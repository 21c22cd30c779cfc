"""Synthesis of anomalous sounds directly as band powers [frame, band], as negative examples for the known classes."""

import torch
from torch import Tensor, nn

from mdetorch.training.monitor.augmentation.random_values import (
    LOG_POWER_PER_DB,
    sample_curves,
    sample_integer,
    sample_uniform,
)

IMPACT_PROBABILITY = 0.55  # the other sounds are sustained
HARMONIC_PROBABILITY = 0.3  # the other sounds are noise
MIN_LOG_POWER = -30  # keeps exp() from returning denormal numbers


def synthesize_sound(frame_count: int, noise_deviation: Tensor) -> Tensor:
    """Synthesize impacts or a sustained sound, either noisy or harmonic, as power [frame, band].

    `noise_deviation` [band] is the standard deviation of the log power of real noise from frame to frame.
    """
    band_count = len(noise_deviation)
    coarse_spectrum_db = sample_uniform(3, 12) * sample_curves(1, band_count, sample_integer(2, 7))[0]
    fine_spectrum_db = sample_uniform(0, 5) * sample_curves(1, band_count, max(2, band_count // 2))[0]
    log_spectrum = LOG_POWER_PER_DB * (coarse_spectrum_db + fine_spectrum_db)
    if sample_uniform(0, 1) < IMPACT_PROBABILITY:
        envelope = _synthesize_impacts(frame_count, log_spectrum)
    else:
        envelope = _synthesize_sustained_sound(frame_count, log_spectrum)
    noise = (torch.randn(frame_count, band_count) * noise_deviation).exp()
    if sample_uniform(0, 1) < HARMONIC_PROBABILITY:
        harmonics = _synthesize_harmonics(frame_count, band_count)
        return envelope * (harmonics + noise * 10 ** sample_uniform(-5, -0.7))
    return envelope * noise


def distort_event(power: Tensor) -> Tensor:
    """Rotate or mirror a real event's `power` [frame, band] in frequency, and reverse it with probability 0.5."""
    band_count = power.shape[1]
    if sample_uniform(0, 1) < 0.5:
        power = power.roll(sample_integer(band_count // 4, 3 * band_count // 4), 1)
    else:
        power = power.flip(1)
    return power.flip(0) if sample_uniform(0, 1) < 0.5 else power


def _synthesize_impacts(frame_count: int, log_spectrum: Tensor) -> Tensor:
    """Sum up to six impacts with exponential attack and decay. The first one is at frame 0."""
    impact_count = sample_integer(1, 6)
    band_count = log_spectrum.shape[1]
    onsets = 0.9 * frame_count * torch.rand(impact_count, 1, 1)
    onsets[0] = 0
    elapsed_frames = torch.arange(frame_count)[:, None] - onsets
    attack_frames = 0.1 + 0.65 * torch.rand(impact_count, 1, 1)
    mean_decay_frames = 0.3 + frame_count / impact_count * (1.7 * torch.rand(impact_count, 1, 1) - 2.2).exp()
    decay_frames = mean_decay_frames * (0.3 * sample_curves(impact_count, band_count, 3)).exp()
    gains_db = 3 * sample_curves(impact_count, band_count, 6) + 5 * torch.randn(impact_count, 1, 1)
    log_peaks = log_spectrum + LOG_POWER_PER_DB * gains_db
    log_envelopes = torch.where(elapsed_frames < 0, elapsed_frames / attack_frames, -elapsed_frames / decay_frames)
    return (log_peaks + log_envelopes).clamp_min(MIN_LOG_POWER).exp().sum(0)


def _synthesize_sustained_sound(frame_count: int, log_spectrum: Tensor) -> Tensor:
    """Modulate `log_spectrum` [1, band] by a random temporal envelope and a smooth time-frequency texture."""
    envelope_db = sample_uniform(0, 7) * sample_curves(1, frame_count, sample_integer(2, frame_count // 2 + 2))[0].T
    knots = torch.randn(1, 1, sample_integer(2, frame_count // 3 + 2), 5)
    shape = (frame_count, log_spectrum.shape[1])
    texture = nn.functional.interpolate(knots, shape, mode="bilinear", align_corners=True)[0, 0]
    return (log_spectrum + LOG_POWER_PER_DB * (envelope_db + sample_uniform(0, 5) * texture)).exp()


def _synthesize_harmonics(frame_count: int, band_count: int) -> Tensor:
    """Sum steady or gliding partials, on a frequency axis that is warped like the mel scale."""
    warp = 2.5 / band_count
    glide_depth = max(0, sample_uniform(-0.05, 1 / 12))
    glide = glide_depth * sample_curves(1, frame_count, sample_integer(2, 4))[0].T
    fundamental_band = band_count * (sample_uniform(0.05, 0.9) + glide)
    harmonic_numbers = torch.arange(1, round(15 ** sample_uniform(0, 1)) + 1)[:, None, None]
    center_bands = torch.log1p(harmonic_numbers * torch.expm1(warp * fundamental_band.clamp_min(1))) / warp
    return (-(torch.arange(band_count) - center_bands).square() / 0.8).clamp_min(MIN_LOG_POWER).exp().sum(0)
