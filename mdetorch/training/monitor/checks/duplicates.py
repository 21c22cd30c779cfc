"""Finds recordings with the same audio, also under another name, gain, sample rate or codec, and merges their labels.

Spectrograms select the candidates. Two files are duplicates only if their waveforms then match from start to end.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import median

import numpy as np
from scipy import fft

from mdetorch.events import IGNORE, Event
from mdetorch.intervals import IntervalSet
from mdetorch.io.audio import read_audio
from mdetorch.io.corpus import Recording
from mdetorch.io.labels.timeline import merge_overlapping_events
from mdetorch.training.monitor.checks.quality import MIN_BANDWIDTH_RATIO
from mdetorch.training.monitor.checks.statistics import RecordingStatistics

LOSSLESS_SUFFIXES = frozenset({".wav", ".wave", ".w64", ".rf64", ".flac", ".aif", ".aiff", ".aifc", ".au", ".caf"})
MAX_PADDING_SECONDS = 0.2  # MP3 and AAC encoders add up to about 0.15 s
MIN_SPECTROGRAM_CORRELATION = 0.6  # copies are near 1, and different recordings of a steady sound near 0
MAX_CANDIDATES = 2  # per recording, which bounds the number of waveform comparisons
CHUNK_SECONDS = 20.0
LOSSY_SAMPLE_RATE = 8000  # lossy codecs preserve the waveform only at low frequencies
MIN_LOSSY_CORRELATION = 0.9  # in each second: coding noise is at least 6 dB below the signal
MIN_LOSSLESS_CORRELATION = 0.999  # in each second: an added sound above -27 dB makes the files different
MIN_WHITENED_CORRELATION = 0.3  # equal tones over independent noise correlate as waveforms, but give about 0 here
MAX_SILENT_RMS = 1e-4  # below this, requantization alone decorrelates a copy


def group_duplicates(
    recordings: Sequence[Recording], statistics: Sequence[RecordingStatistics], channel: int | None
) -> list[list[int]]:
    """Partition the indices of `recordings` into groups with the same audio. Each group starts with its best copy."""
    signatures = np.stack([_compute_signature(entry) for entry in statistics])
    durations = np.array([recording.duration for recording in recordings])
    groups: dict[int, list[int]] = {}
    is_group_key = np.zeros(len(recordings), bool)
    for index, recording in enumerate(recordings):
        candidates = np.flatnonzero(is_group_key & (np.abs(durations - recording.duration) <= MAX_PADDING_SECONDS))
        correlations = signatures[candidates] @ signatures[index]
        for rank in np.argsort(-correlations)[:MAX_CANDIDATES]:
            candidate = int(candidates[rank])
            is_similar = correlations[rank] >= MIN_SPECTROGRAM_CORRELATION
            if is_similar and _has_same_audio(recordings[candidate], recording, channel):
                groups[candidate].append(index)
                break
        else:
            groups[index] = [index]
            is_group_key[index] = True
    median_rate = median(recording.sample_rate for recording in recordings)
    return sorted(_sort_by_quality(group, recordings, statistics, median_rate) for group in groups.values())


def merge_labels(copies: Sequence[Recording]) -> Recording:
    """Return the first of `copies` with the labels of all. `ignore` yields only to another copy's usable events."""
    original = copies[0]
    if all(_has_same_labels(original, copy) for copy in copies):
        return original
    ignored_times = [IntervalSet.from_pairs(event for event in copy.events if event.label == IGNORE) for copy in copies]
    labelled_time = IntervalSet.union(
        IntervalSet.from_pairs([*copy.events, *copy.weak_labels]) - ignored_time
        for copy, ignored_time in zip(copies, ignored_times, strict=True)
    )
    events = [event for copy in copies for event in copy.events if event.label != IGNORE]
    events += [Event(onset, offset, IGNORE) for onset, offset in IntervalSet.union(ignored_times) - labelled_time]
    return replace(
        original,
        events=merge_overlapping_events(_clip_events(events, original.duration)),
        point_labels=_clip_events([label for copy in copies for label in copy.point_labels], original.duration),
        weak_labels=_clip_events([label for copy in copies for label in copy.weak_labels], original.duration),
    )


def _clip_events(events: Sequence[Event], duration: float) -> list[Event]:
    return sorted({event._replace(offset=min(event.offset, duration)) for event in events if event.onset < duration})


def _has_same_labels(first: Recording, second: Recording) -> bool:
    return all(
        list(getattr(first, name)) == list(getattr(second, name)) for name in ("events", "point_labels", "weak_labels")
    )


def _is_lossy(recording: Recording) -> bool:
    return recording.path.suffix.lower() not in LOSSLESS_SUFFIXES


def _sort_by_quality(
    group: list[int], recordings: Sequence[Recording], statistics: Sequence[RecordingStatistics], median_rate: float
) -> list[int]:
    """Prefer full bandwidth, lossless coding, the usual sample rate, and then a short name, as "a" to "a copy"."""
    min_bandwidth_hz = MIN_BANDWIDTH_RATIO * max(statistics[index].bandwidth_hz for index in group)
    return sorted(
        group,
        key=lambda index: (
            statistics[index].bandwidth_hz < min_bandwidth_hz,
            _is_lossy(recordings[index]),
            abs(recordings[index].sample_rate - median_rate),
            len(recordings[index].path.stem),
        ),
    )


def _compute_signature(statistics: RecordingStatistics) -> np.ndarray:
    """Return a unit vector of each band's fluctuation over time, or zeros for a dead recording."""
    fluctuations = statistics.spectrogram - statistics.spectrogram.mean(0)
    fluctuations -= fluctuations.mean(1, keepdims=True)  # level changes alone often correlate by chance
    norm = np.linalg.norm(fluctuations)
    if statistics.is_dead or not norm:
        return np.zeros(fluctuations.size, np.float32)
    return fluctuations.ravel() / norm


def _has_same_audio(first: Recording, second: Recording, channel: int | None) -> bool:
    """Lossless files with different labels may be mixtures over one background, so they must match almost exactly."""
    sample_rate = min(first.sample_rate, second.sample_rate)
    min_correlation = MIN_LOSSLESS_CORRELATION
    is_resampled = first.sample_rate != second.sample_rate
    if is_resampled or _is_lossy(first) or _is_lossy(second) or _has_same_labels(first, second):
        sample_rate = min(sample_rate, LOSSY_SAMPLE_RATE)
        min_correlation = MIN_LOSSY_CORRELATION
    duration = min(first.duration, second.duration)
    for start, stop in pairwise(np.linspace(0, duration, math.ceil(duration / CHUNK_SECONDS) + 1)):
        first_samples = read_audio(first.path, sample_rate, channel, start, stop).mean(0)
        second_samples = read_audio(second.path, sample_rate, channel, start, stop).mean(0)
        if not _match_waveforms(first_samples, second_samples, sample_rate, min_correlation):
            return False
    return True


def _match_waveforms(first: np.ndarray, second: np.ndarray, sample_rate: int, min_correlation: float) -> bool:
    """Align the waveforms by their whitened cross-correlation (GCC-PHAT), and compare them second by second."""
    length = min(len(first), len(second))
    if np.array_equal(first[:length], second[:length]) or max(first.std(), second.std()) < MAX_SILENT_RMS:
        return True
    window = np.hanning(length)
    fft_size = fft.next_fast_len(length, real=True)
    cross_spectrum = fft.rfft(first[:length] * window, fft_size) * fft.rfft(second[:length] * window, fft_size).conj()
    correlations = fft.irfft(cross_spectrum / (np.abs(cross_spectrum) + np.finfo(float).tiny), fft_size)
    max_lag = min(round(MAX_PADDING_SECONDS * sample_rate), length // 2)
    lags = np.arange(-max_lag, max_lag + 1)
    lag = lags[correlations[lags].argmax()]
    if correlations[lag] < MIN_WHITENED_CORRELATION:
        return False
    aligned = np.stack([first[max(lag, 0) : length + min(lag, 0)], second[max(-lag, 0) : length - max(lag, 0)]])
    for segment in np.array_split(aligned, max(1, aligned.shape[1] // sample_rate), axis=1):
        covariance = np.cov(segment)
        if covariance.diagonal().max() < MAX_SILENT_RMS**2:
            continue
        if covariance[0, 1] <= min_correlation * math.sqrt(covariance.diagonal().prod()):
            return False
    return True
