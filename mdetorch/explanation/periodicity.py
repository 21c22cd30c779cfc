"""Envelope analysis: the repetition rate of impacts in a frequency band."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from mdetorch.explanation.profiles import Profiler, compute_impulsiveness

MAX_REPETITION_HZ = 300
ENVELOPE_SAMPLE_RATE = 2000
MIN_STRENGTH = 0.2  # a lower periodicity strength is not reported
NOISE_STRENGTH = 0.1  # the periodicity strength that noise reaches by chance
MIN_IMPULSIVENESS = 0.25  # an envelope up to this impulsiveness has ripple but no impacts
FUNDAMENTAL_STRENGTH_RATIO = 0.6  # the shortest period with this fraction of the top strength is the fundamental


class Periodicity(NamedTuple):
    """An envelope's `autocorrelation` [lag] and periodicity `strengths` [lag], at `lags_per_second`."""

    autocorrelation: np.ndarray
    strengths: np.ndarray
    lags_per_second: float


def compute_periodicity(samples: np.ndarray, power_gains: np.ndarray, profiler: Profiler) -> Periodicity:
    """Analyze the envelope of `samples` [channel, sample], filtered by `power_gains` [bin].

    A period is strong if the autocorrelation rises at that lag and again at twice that lag.
    """
    hop = max(1, round(profiler.sample_rate / ENVELOPE_SAMPLE_RATE))
    lags_per_second = profiler.sample_rate / hop
    autocorrelation = _compute_autocorrelation(_compute_envelope(samples, power_gains, profiler, hop))
    rises = np.minimum(autocorrelation - np.minimum.accumulate(autocorrelation), autocorrelation).clip(min=0)
    lags = np.arange(len(autocorrelation) // 2)
    rises_at_double_lag = np.maximum.reduce([rises[(2 * lags + shift).clip(min=0)] for shift in (-1, 0, 1)])
    strengths = np.minimum(rises[lags], rises_at_double_lag)
    strengths[lags < lags_per_second / MAX_REPETITION_HZ] = 0
    return Periodicity(autocorrelation, strengths, lags_per_second)


def estimate_repetition_rate(periodicity: Periodicity, baseline: Periodicity | None = None) -> float | None:
    """Return the fundamental repetition rate in Hz, or None if there is none.

    Periods that `baseline` has too are discounted.
    """
    strengths = periodicity.strengths
    if baseline is not None:
        baseline_strengths = sliding_window_view(np.pad(baseline.strengths - NOISE_STRENGTH, 2), 5).max(1)
        strengths = strengths - baseline_strengths.clip(min=0)
    if strengths.max() < MIN_STRENGTH:
        return None
    first_lag = int(np.argmax(strengths >= FUNDAMENTAL_STRENGTH_RATIO * strengths.max()))
    period = first_lag + int(strengths[first_lag : first_lag + first_lag // 2 + 1].argmax())

    # The peak at a multiple of the period gives the rate with a finer resolution.
    multiple = max(1, min(4, period // 2, len(periodicity.autocorrelation) // period - 1))
    search_start = multiple * period - multiple // 2
    peak_lag = search_start + int(periodicity.autocorrelation[search_start : search_start + multiple + 1].argmax())
    return periodicity.lags_per_second * multiple / peak_lag


def _compute_envelope(samples: np.ndarray, power_gains: np.ndarray, profiler: Profiler, hop: int) -> np.ndarray:
    """Return the power [frame] of the filtered analytic signal, summed over channels and scaled to a mean of 1."""
    channel_count, sample_count = samples.shape
    fft_size = 1 << (sample_count - 1).bit_length()
    response = torch.from_numpy(profiler.compute_filter_response(power_gains / (power_gains.max() or 1), fft_size))
    spectrum = torch.fft.rfft(torch.from_numpy(samples), fft_size) * response
    analytic_signal = torch.view_as_real(torch.fft.ifft(spectrum, fft_size))
    squares = analytic_signal[:, : sample_count // hop * hop].flatten(1).square()
    power = squares.view(channel_count, -1, 2 * hop).sum([0, 2]).double().numpy()
    return power / (power.mean() or 1)


def _compute_autocorrelation(envelope: np.ndarray) -> np.ndarray:
    """Return the normalized, unbiased autocorrelation up to 2/3 of the length; all zero if there are no impacts."""
    frame_count = len(envelope)
    lag_count = frame_count * 2 // 3
    if compute_impulsiveness(envelope) <= MIN_IMPULSIVENESS:
        return np.zeros(lag_count)
    power_spectrum = np.abs(np.fft.rfft(envelope - envelope.mean(), 1 << (2 * frame_count).bit_length())) ** 2
    autocorrelation = np.fft.irfft(power_spectrum)[:lag_count] / (frame_count - np.arange(lag_count))
    return autocorrelation * (1 / (autocorrelation[0] or 1))
