"""Names the recordings that are dead, clipped, of a lower bandwidth or spectrally unlike the rest."""

from collections.abc import Sequence
from statistics import median_high

import numpy as np
from scipy.spatial import KDTree

from mdetorch.errors import UserError
from mdetorch.io.corpus import Recording
from mdetorch.io.text import format_list
from mdetorch.training.features import PASSBAND_FRACTION, FeaturesConfig
from mdetorch.training.monitor.checks.statistics import RecordingStatistics

MIN_CLIPPED_FRACTION = 0.001  # of the samples; a few clipped peaks change the spectrum too little to matter
MIN_BANDWIDTH_RATIO = 0.8  # of the median: it accepts 44.1 beside 48 kHz, but not 32 beside 44.1 kHz
MIN_STOPBAND_DEFICIT_DB = 15.0  # a loud band-limited sound also has a cutoff, but leaves the usual noise above it
MIN_COMPARED_RECORDINGS = 4  # with fewer, the typical distance between recordings is unknown
MIN_OUTLIER_DISTANCE_DB = 6.0  # in some band; a smaller difference is usual between takes of one machine
MIN_OUTLIER_DISTANCE_RATIO = 4.0  # of the median distance, so that a varied data set has no outliers


def check_sample_rates(recordings: Sequence[Recording], features: FeaturesConfig, top_hz: float) -> None:
    """Raise a `UserError` if a minority's low sample rate is what limits an inferred filter bank to `top_hz`."""
    sample_rates = [recording.sample_rate for recording in recordings]
    usual_rate = median_high(sample_rates)
    low_rate_recordings = [entry for entry in recordings if entry.sample_rate < MIN_BANDWIDTH_RATIO * usual_rate]
    is_limited = top_hz >= PASSBAND_FRACTION * min(sample_rates) / 2 and top_hz != features.top_hz
    if features.sample_rate or not low_rate_recordings or not is_limited:
        return
    names = format_list([f"{recording.name} ({recording.sample_rate} Hz)" for recording in low_rate_recordings])
    raise UserError(
        f"The sample rate of {names} is below the {usual_rate} Hz of the other recordings, and would make the monitor "
        f"ignore all sound above {top_hz:,.0f} Hz. Remove or replace that audio, or accept the limit with "
        f"features.sample_rate={min(sample_rates)}."
    )


def describe_defects(recordings: Sequence[Recording], statistics: Sequence[RecordingStatistics]) -> list[str]:
    """Return one note for each kind of defect, which names the recordings that have it."""
    usual_bandwidth_hz = median_high([entry.bandwidth_hz for entry in statistics if not entry.is_dead] or [0.0])
    narrowband_mask = _find_narrowband_recordings(recordings, statistics, usual_bandwidth_hz)
    dead_names = []
    clipped_names = []
    narrowband_names = []
    spectra = {}
    for recording, entry, is_narrowband in zip(recordings, statistics, narrowband_mask, strict=True):
        if entry.is_dead:
            dead_names.append(recording.name)
            continue
        if entry.dead_channel_mask.any():
            channels = format_list([str(index) for index in np.flatnonzero(entry.dead_channel_mask)])
            dead_names.append(f"{recording.name} (channel {channels})")
        if entry.clipped_fraction >= MIN_CLIPPED_FRACTION:
            clipped_names.append(f"{recording.name} ({entry.clipped_fraction:.1%} of samples)")
        if is_narrowband:
            narrowband_names.append(f"{recording.name} (about {entry.bandwidth_hz / 1000:.2g} kHz)")
        elif not recording.events:  # labelled sounds would dominate the comparison
            spectra[recording.name] = np.median(entry.spectrogram, 0)
    findings = [
        ("Dead audio, with no signal", dead_names, "Check the microphone and its cable."),
        ("Clipped audio", clipped_names, "Its distortion is learned as normal, so record again at a lower gain."),
        (
            f"Lower bandwidth than the usual {usual_bandwidth_hz / 1000:.3g} kHz",
            narrowband_names,
            "Such audio has a lower sample rate, or was upsampled or compressed. Remove it, or use its original.",
        ),
        (
            "Spectrum unlike that of any other recording",
            _find_spectral_outliers(spectra),
            "If it is a normal state, record more of it. If it is a fault, label it `irregular` or remove it.",
        ),
    ]
    return [f"{title}: {format_list(names)}. {advice}" for title, names, advice in findings if names]


def _find_narrowband_recordings(
    recordings: Sequence[Recording], statistics: Sequence[RecordingStatistics], usual_bandwidth_hz: float
) -> np.ndarray:
    """Return a mask of the recordings with a low cutoff, and much less power than the others above it."""
    frequencies = np.linspace(MIN_BANDWIDTH_RATIO, PASSBAND_FRACTION) * usual_bandwidth_hz
    levels = np.zeros(len(recordings))
    for index, (recording, entry) in enumerate(zip(recordings, statistics, strict=True)):
        band_frequencies = np.linspace(0, recording.sample_rate / 2, len(entry.spectrum))
        levels[index] = np.interp(frequencies, band_frequencies, entry.spectrum, right=-np.inf).mean()
    low_cutoff_mask = np.array([entry.bandwidth_hz < MIN_BANDWIDTH_RATIO * usual_bandwidth_hz for entry in statistics])
    return low_cutoff_mask & (levels <= median_high(levels[~low_cutoff_mask]) - MIN_STOPBAND_DEFICIT_DB)


def _find_spectral_outliers(spectra: dict[str, np.ndarray]) -> list[str]:
    """Name the `spectra` [band] whose largest band difference from their nearest neighbour is exceptional."""
    if len(spectra) < MIN_COMPARED_RECORDINGS:
        return []
    points = np.stack(list(spectra.values()))
    neighbour_distances, _ = KDTree(points).query(points, k=[2], p=np.inf)
    distances = neighbour_distances.ravel()
    min_distance = max(MIN_OUTLIER_DISTANCE_DB, MIN_OUTLIER_DISTANCE_RATIO * np.median(distances))
    return [
        f"{name} (by {distance:.0f} dB)"
        for name, distance in zip(spectra, distances, strict=True)
        if distance >= min_distance
    ]
