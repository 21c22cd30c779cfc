"""Describes the main difference between an excerpt and its nearest normal profiles.

The texts become `Event.reason`, an output field that users' programs may parse.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mdetorch.events import Band
from mdetorch.explanation.periodicity import compute_periodicity, estimate_repetition_rate
from mdetorch.explanation.profiles import Profile, Profiler

# The smallest differences that are reported.
MIN_LEVEL_CHANGE_DB = 6
MIN_TONE_DB = 5
MIN_BAND_CHANGE_DB = 2.5
MIN_IMPULSIVENESS_RISE = 0.25

MEDIAN_FILTER_BINS = 17  # a tone is narrower than half of this
NOISE_PEAK_DB = 8  # height of the random peaks in a single window's spectrum of noise
MAX_TONE_BINS = 4  # more strong bins than this may be the harmonic comb of periodic impacts
BUZZ_RATE_HZ = 120  # faster impacts cannot be distinguished from a voiced sound


class Explanation(NamedTuple):
    """An event's `reason`, and its `band` in Hz, which is None for a broadband difference."""

    reason: str
    band: Band | None = None


def explain_difference(samples: np.ndarray, profile: Profile, neighbors: Profile, profiler: Profiler) -> Explanation:
    """Describe how `samples` [channel, sample], whose profile is `profile`, differ from normal audio.

    `neighbors` has one row for each of the nearest normal profiles. Bins in which those disagree are discounted.
    The order of precedence is: a uniform level change, impacts, a tone, a band's level, roughness.
    """
    comparison = _SpectrumComparison(profile, neighbors, profiler)
    if comparison.is_uniform_level_change():
        return comparison.describe_level()

    band_change = comparison.find_band_change()
    tone = comparison.find_tone(samples.shape[1], band_change)
    roughness = _find_roughness(profile, neighbors, profiler)
    if tone.is_significant:
        peak_index = tone.peak_index
        band = profiler.find_peak_band(tone.prominence_db, peak_index)
    else:
        peak_index = band_change.peak_index
        band = profiler.find_peak_band(band_change.change_db, peak_index)
    peak_hz = profiler.frequencies[peak_index]

    if profile.impulsiveness.any() and (not tone.is_significant or tone.is_comb):
        if roughness.rise > MIN_IMPULSIVENESS_RISE:
            rate = estimate_repetition_rate(compute_periodicity(samples, roughness.band_filter, profiler))
            if rate is not None:
                return Explanation(_format_impacts(rate, roughness.center_hz), roughness.band)
        if tone.is_significant or band_change.peak_db >= MIN_BAND_CHANGE_DB:
            rate = comparison.estimate_added_repetition_rate(samples, band_change, tone)
            if rate is not None:
                return Explanation(_format_impacts(rate, peak_hz), band)

    if tone.is_significant:
        tone_db = comparison.excess_db[peak_index]
        return Explanation(f"a new tone near {_format_frequency(peak_hz)}, {tone_db:.0f} dB over normal", band)
    if abs(band_change.peak_db) >= MIN_BAND_CHANGE_DB:
        return Explanation(_format_band_change(band_change.peak_db, band), band)
    if roughness.rise > MIN_IMPULSIVENESS_RISE / 3:
        return Explanation(f"a rougher sound than normal near {_format_frequency(roughness.center_hz)}", roughness.band)
    if abs(comparison.gain_db) >= MIN_LEVEL_CHANGE_DB:
        return comparison.describe_level()
    largest_db = abs(band_change.peak_db)
    return Explanation(f"many small changes, the largest {largest_db:.1f} dB near {_format_frequency(peak_hz)}")


def exceeds_baseline(profile: Profile, baseline: Profile) -> bool:
    """Return whether some part of the spectrum of `profile` is far above that of `baseline`."""
    return bool(_apply_median_filter(profile.spectrum - baseline.spectrum, 3).max() > 2 * MIN_LEVEL_CHANGE_DB)


class _BandChange(NamedTuple):
    """The smoothed level change [bin], the part of it beyond the neighbors' spread [bin], and that part's peak bin."""

    change_db: np.ndarray
    significant_change_db: np.ndarray
    peak_index: int

    @property
    def peak_db(self) -> float:
        return float(self.change_db[self.peak_index])


class _Tone(NamedTuple):
    """The prominence [bin] of new narrow peaks, and the bin of the highest."""

    prominence_db: np.ndarray
    peak_index: int
    is_significant: bool

    @property
    def is_comb(self) -> bool:
        strong_bin_count = np.sum(self.prominence_db > self.prominence_db[self.peak_index] - MIN_TONE_DB)
        return bool(strong_bin_count > MAX_TONE_BINS)


class _Roughness(NamedTuple):
    """The envelope band with the largest `rise` in impulsiveness over the neighbors."""

    rise: float
    band_filter: np.ndarray
    center_hz: float
    band: Band


class _SpectrumComparison:
    """A spectrum's level relative to its normal neighbors.

    `gain_db` is the broadband difference from the nearest neighbor. `excess_db` [bin] is the mean difference once all
    neighbors are scaled to that gain, and `spread_db` [bin] is its standard deviation across the neighbors.
    """

    def __init__(self, profile: Profile, neighbors: Profile, profiler: Profiler) -> None:
        self.spectrum = profile.spectrum
        self.profiler = profiler
        differences = profile.spectrum.astype(float) - neighbors.spectrum
        gains = np.median(differences, 1, keepdims=True)
        shape_differences = differences - gains
        self.gain_db = float(gains[0, 0])
        self.excess_db = shape_differences.mean(0) + self.gain_db
        self.smoothed_excess_db = _apply_median_filter(self.excess_db)
        self.spread_db = shape_differences.std(0)

    def is_uniform_level_change(self) -> bool:
        magnitude = abs(self.gain_db)
        return bool(
            magnitude >= MIN_LEVEL_CHANGE_DB
            and np.abs(self.smoothed_excess_db - self.gain_db).max() < magnitude / 2
            and self.excess_db.max() < self.gain_db + magnitude
        )

    def describe_level(self) -> Explanation:
        direction = "up" if self.gain_db > 0 else "down"
        return Explanation(f"level {direction} {abs(self.gain_db):.0f} dB")

    def find_band_change(self) -> _BandChange:
        change = self.smoothed_excess_db - (self.gain_db if self.gain_db < MIN_LEVEL_CHANGE_DB else 0)
        beyond_spread = (np.abs(change) - _apply_median_filter(self.spread_db)).clip(min=0)
        significant_change = np.sign(change) * beyond_spread + 1e-3 * change  # the last term breaks ties at zero
        # Most faults add sound, so a decrease is chosen only if it is three times the largest increase.
        is_increase = significant_change.max() > -significant_change.min() / 3
        peak_index = significant_change.argmax() if is_increase else significant_change.argmin()
        return _BandChange(change, significant_change, int(peak_index))

    def find_tone(self, sample_count: int, band_change: _BandChange) -> _Tone:
        """Find the highest narrow peak that is both in the spectrum and in its excess over normal."""
        prominence = np.minimum(
            self.excess_db - self.smoothed_excess_db - self.spread_db,
            self.spectrum - _apply_median_filter(self.spectrum),
        )
        peak_index = int(prominence[2:].argmax()) + 2
        window_count = max(1, 2 * sample_count / self.profiler.fft_size - 1)
        min_prominence = max(MIN_TONE_DB, NOISE_PEAK_DB / window_count**0.5 + abs(band_change.peak_db))
        return _Tone(prominence, peak_index, bool(prominence[peak_index] >= min_prominence))

    def estimate_added_repetition_rate(
        self, samples: np.ndarray, band_change: _BandChange, tone: _Tone
    ) -> float | None:
        """Return a repetition rate in Hz that the bins with added power have, and the other bins do not."""
        tone_db = tone.prominence_db * (tone.prominence_db > MIN_TONE_DB)
        added_power = 10 ** (np.maximum(band_change.significant_change_db, tone_db).clip(min=0) / 10) - 1
        whitening_gains = 10 ** ((self.excess_db - self.spectrum) / 10)
        in_band = compute_periodicity(samples, whitening_gains * added_power**2, self.profiler)
        if estimate_repetition_rate(in_band) is None:
            return None
        out_of_band = compute_periodicity(samples, whitening_gains * 0.001**added_power, self.profiler)
        return estimate_repetition_rate(in_band, baseline=out_of_band)


def _find_roughness(profile: Profile, neighbors: Profile, profiler: Profiler) -> _Roughness:
    if profile.impulsiveness.any() and neighbors.impulsiveness.any():
        rises = profile.impulsiveness - neighbors.impulsiveness.max(0)
    else:  # one side was too short for envelope analysis
        rises = np.zeros_like(profile.impulsiveness)
    band_index = int(rises.argmax())
    band_filter = profiler.band_filters[band_index]
    band = profiler.find_peak_band(band_filter, int(band_filter.argmax()))
    return _Roughness(rises[band_index], band_filter, profiler.band_center_hz[band_index], band)


def _apply_median_filter(values: np.ndarray, width: int = MEDIAN_FILTER_BINS) -> np.ndarray:
    return np.sort(values[_get_window_indices(len(values), width)], 1)[:, width // 2]


@cache
def _get_window_indices(length: int, width: int) -> np.ndarray:
    """Return the indices [length, width] of the window around each position, reflected at both ends."""
    return sliding_window_view(np.pad(np.arange(length), width // 2, "reflect"), width).copy()


def _format_band_change(change_db: float, band: Band) -> str:
    low_hz, high_hz = band
    frequency_range = f"from {_format_frequency(low_hz)} to {_format_frequency(high_hz)}"
    if change_db > 0:
        return f"more sound {frequency_range}, {change_db:.0f} dB over normal"
    return f"less sound {frequency_range}, {-change_db:.0f} dB under normal"


def _format_impacts(rate_hz: float, frequency_hz: float) -> str:
    kind = "impacts or a buzz" if rate_hz > BUZZ_RATE_HZ else "impacts"
    return f"{kind}, {_format_two_digits(rate_hz)} a second, near {_format_frequency(frequency_hz)}"


def _format_frequency(frequency_hz: float) -> str:
    if frequency_hz >= 995:
        return f"{frequency_hz / 1000:.1f} kHz"
    return f"{_format_two_digits(frequency_hz)} Hz"


def _format_two_digits(value: float) -> str:
    """Format `value` with two significant digits and no exponent."""
    rounded = float(f"{value:.2g}")
    return f"{rounded:g}"
