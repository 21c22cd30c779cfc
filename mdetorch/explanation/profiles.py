"""Spectral profiles of short excerpts: the mean spectrum, and the impulsiveness of each band's envelope."""

import warnings
from typing import NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from mdetorch.events import Band
from mdetorch.features import MIN_POWER, FilterbankConfig, LogFilterbank

EXCERPT_SECONDS = 2.0
TARGET_BIN_HZ = 16  # frequency resolution of the spectrum
ENVELOPE_BAND_COUNT = 8
ENVELOPE_HOP_SECONDS = 0.004
MIN_ENVELOPE_SECONDS = 0.95  # shorter audio gets a spectrum but no impulsiveness
MIN_ENVELOPE_FRAMES = 16
GAIN_WEIGHT = 0.1  # weight of a broadband level difference, relative to a difference in spectral shape


class Profile(NamedTuple):
    """The profile of one excerpt, or of several along a leading dimension.

    `spectrum` [..., bin] is in dB at `Profiler.frequencies`. `impulsiveness` [..., band] is all zero if the excerpt
    is shorter than `MIN_ENVELOPE_SECONDS`.
    """

    spectrum: np.ndarray
    impulsiveness: np.ndarray

    def to_vector(self) -> np.ndarray:
        """Concatenate both fields to [..., `Profiler.vector_size`], the form that a model file stores."""
        return np.concatenate([self.spectrum, self.impulsiveness], -1)


class Profiler:
    """Computes profiles at the sample rate of `filterbank_config`, up to its `top_hz`.

    `band_filters` [band, bin] holds the power response of each envelope band at `frequencies`.
    """

    def __init__(self, filterbank_config: FilterbankConfig) -> None:
        sample_rate = filterbank_config.sample_rate
        self.sample_rate = sample_rate
        self.fft_size = int(np.clip(2 ** round(np.log2(sample_rate / TARGET_BIN_HZ)), 128, 4096))
        self.bins = slice(2, round(filterbank_config.top_hz / sample_rate * self.fft_size))
        self.frequencies = np.fft.rfftfreq(self.fft_size, 1 / sample_rate)[self.bins]
        self.vector_size = len(self.frequencies) + ENVELOPE_BAND_COUNT

        self.envelope_window = max(64, 2 ** round(np.log2(ENVELOPE_HOP_SECONDS * sample_rate)))
        envelope_config = FilterbankConfig(
            sample_rate=sample_rate,
            window=self.envelope_window,
            hop=self.envelope_window,
            count=ENVELOPE_BAND_COUNT,
            scale="mel",
            top_hz=filterbank_config.top_hz,
        )
        with warnings.catch_warnings(action="ignore"):
            self.envelope_filterbank = LogFilterbank(envelope_config)
        envelope_frequencies = np.fft.rfftfreq(self.envelope_window, 1 / sample_rate)
        filters = self.envelope_filterbank.filters[:, ::2].numpy()
        self.band_filters = np.array([np.interp(self.frequencies, envelope_frequencies, row) for row in filters])
        self.band_center_hz = (filters @ envelope_frequencies).clip(min=1)

    def compute_profile(self, samples: np.ndarray) -> Profile:
        """Return the profile of `samples` [channel, sample], with power averaged over the channels."""
        if not samples.size:
            samples = np.zeros((1, 1), np.float32)
        spectrum = self._compute_spectrum(samples)
        min_sample_count = max(MIN_ENVELOPE_SECONDS * self.sample_rate, MIN_ENVELOPE_FRAMES * self.envelope_window)
        if samples.shape[1] < min_sample_count:
            return Profile(spectrum, np.zeros(ENVELOPE_BAND_COUNT))
        envelopes = self.envelope_filterbank.compute_power(torch.from_numpy(samples.copy()))
        return Profile(spectrum, compute_impulsiveness(envelopes.double().numpy()))

    def _compute_spectrum(self, samples: np.ndarray) -> np.ndarray:
        """Return Welch's estimate of the power spectrum [bin], in dB."""
        window_length = min(self.fft_size, samples.shape[1])
        window = np.hanning(window_length + 2)[1:-1].astype(np.float32)
        hop = (window_length + 1) // 2
        frames = sliding_window_view(samples - samples.mean(1, keepdims=True), window_length, 1)[:, ::hop]
        spectra = torch.fft.rfft(torch.from_numpy(frames * window), self.fft_size)[..., self.bins].numpy()
        power = (spectra.real**2 + spectra.imag**2).mean((0, 1)) / (window @ window)
        return 10 * np.log10(power + MIN_POWER)

    def unpack_vectors(self, vectors: np.ndarray) -> Profile:
        """Invert `Profile.to_vector`."""
        bin_count = len(self.frequencies)
        return Profile(vectors[..., :bin_count], vectors[..., bin_count:])

    def find_peak_band(self, values: np.ndarray, peak_index: int) -> Band:
        """Return the band in Hz around bin `peak_index` where `values` [bin] keep half of the peak, with its sign."""
        peak = values[peak_index]
        outside = np.flatnonzero(values * np.sign(peak) < abs(peak) / 2)
        low_index = outside[outside < peak_index].max(initial=-1) + 1
        high_index = outside[outside > peak_index].min(initial=len(values)) - 1
        half_bin_hz = self.sample_rate / self.fft_size / 2
        return float(self.frequencies[low_index] - half_bin_hz), float(self.frequencies[high_index] + half_bin_hz)

    def compute_filter_response(self, power_gains: np.ndarray, fft_size: int) -> np.ndarray:
        """Convert `power_gains` [bin] at `frequencies` to amplitude gains for a real FFT of `fft_size` samples."""
        fft_frequencies = np.fft.rfftfreq(fft_size, 1 / self.sample_rate)
        return np.interp(fft_frequencies, self.frequencies, np.sqrt(power_gains), left=0, right=0).astype(np.float32)

    def synthesize_noise(self, profile: Profile) -> np.ndarray:
        """Return `EXCERPT_SECONDS` of stationary noise [1, sample] with the spectrum of `profile`."""
        sample_count = round(EXCERPT_SECONDS * self.sample_rate)
        white_noise = np.random.default_rng(0).normal(size=(1, sample_count))
        response = self.compute_filter_response(10 ** (profile.spectrum / 10), sample_count)
        return np.fft.irfft(np.fft.rfft(white_noise) * response, sample_count).astype(np.float32)


def compute_impulsiveness(power: np.ndarray) -> np.ndarray:
    """Return log(E[p²] / E[p]²) of the power envelopes `power` [..., frame].

    This is 0 for a constant envelope, log 2 for narrow-band noise, and larger for impacts.
    """
    power = power + MIN_POWER
    return np.log((power**2).mean(-1) / power.mean(-1) ** 2)


def rank_by_distance(query: Profile, vectors: np.ndarray) -> np.ndarray:
    """Return the row indices of the profile `vectors` [profile, value], nearest spectrum to that of `query` first."""
    differences = vectors[:, : len(query.spectrum)] - query.spectrum
    gains = differences.mean(1, keepdims=True)
    distances = np.abs(differences - gains).mean(1) + GAIN_WEIGHT * np.abs(gains[:, 0])
    return distances.argsort(kind="stable")


def find_nearest(query: Profile, vectors: np.ndarray) -> int:
    """Return the index of the row of `vectors` whose spectrum is nearest to that of `query`."""
    return int(rank_by_distance(query, vectors)[0])
