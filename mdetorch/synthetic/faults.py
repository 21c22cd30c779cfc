"""Synthetic machine faults, which are mixed into recordings to measure a monitor's detection limits."""

import numpy as np

FAULT_KINDS = ("whine", "impacts", "hiss")

# Frequencies and the impact rate are fractions of the bandwidth: MAX_BANDWIDTH_HZ, or the Nyquist frequency if lower.
MAX_BANDWIDTH_HZ = 8000
WHINE_FREQUENCY = 0.3
IMPACT_RATE = 0.011
IMPACT_BAND = (0.3, 0.45)
HISS_BAND = (0.5, 0.9)


def generate_fault(kind: str, sample_count: int, sample_rate: int) -> np.ndarray:
    """Return `sample_count` samples of one of `FAULT_KINDS`, with unit power. The result is deterministic."""
    bandwidth = _get_bandwidth(sample_rate)
    time = np.arange(sample_count) / sample_rate
    if kind == "whine":
        return np.sqrt(2) * np.sin(2 * np.pi * WHINE_FREQUENCY * bandwidth * time)
    if kind == "impacts":
        excitation = np.diff(np.floor(IMPACT_RATE * bandwidth * time), prepend=-1)
        low, high = IMPACT_BAND
    else:
        excitation = np.random.default_rng(0).normal(size=sample_count)
        low, high = HISS_BAND
    frequencies = np.fft.rfftfreq(sample_count, 1 / sample_rate) / bandwidth
    passband = (low < frequencies) & (frequencies < high)
    samples = np.fft.irfft(np.fft.rfft(excitation) * passband, sample_count)
    return samples / samples.std()


def describe_fault(kind: str, sample_rate: int) -> str:
    """Return a description for reports, such as "2,400 Hz tone"."""
    bandwidth = _get_bandwidth(sample_rate)
    low, high = HISS_BAND
    descriptions = {
        "whine": f"{WHINE_FREQUENCY * bandwidth:,.0f} Hz tone",
        "impacts": f"{IMPACT_RATE * bandwidth:.2g} impacts per second",
        "hiss": f"{low * bandwidth:,.0f}-{high * bandwidth:,.0f} Hz noise",
    }
    return descriptions[kind]


def _get_bandwidth(sample_rate: int) -> float:
    return min(MAX_BANDWIDTH_HZ, sample_rate / 2)
