"""Rendering part of a recording as a WAV file that a browser can play, with ultrasound slowed to be audible."""

import io
import math
from typing import NamedTuple

import numpy as np
import soundfile
import soxr

from mdetorch.review.recordings import AudioSource
from mdetorch.review.spectrogram import MAX_READ_SAMPLES, compute_spectrogram

OUTPUT_SAMPLE_RATE = 48_000
OUTPUT_PEAK = 0.5
MAX_PLAYBACK_SECONDS = 60.0
MIN_SPEED = 1 / 100

# Choice of the automatic speed.
MIN_PEAK_HZ = 1_000  # excludes rumble
MAX_AUDIBLE_HZ = 16_000
TARGET_PEAK_HZ = 5_000
WINDOW_SAMPLES = 256
MIN_PROMINENCE_DB = 20.0  # more than noise alone reaches


class PlaybackAudio(NamedTuple):
    """The content of a WAV file, and its speed relative to real time."""

    wav: bytes
    speed: float


def render_playback_audio(source: AudioSource, start: float, stop: float, speed: float | None) -> PlaybackAudio:
    """Render the loudest channel from `start` to `stop` seconds, peak-normalized. Without `speed`, slow ultrasound."""
    max_seconds = min(MAX_PLAYBACK_SECONDS * (speed or 1), MAX_READ_SAMPLES / max(source.sample_rate, 1))
    channels = source.read_samples(start, min(stop, start + max_seconds))
    samples = channels[channels.std(1).argmax()]
    speed = speed or _choose_audible_speed(samples, source.sample_rate)
    samples = samples[: math.ceil(MAX_PLAYBACK_SECONDS * speed * source.sample_rate)]
    samples = soxr.resample(samples - samples.mean(), source.sample_rate * speed, OUTPUT_SAMPLE_RATE)
    gain = OUTPUT_PEAK / np.abs(samples).max(initial=1e-4)
    buffer = io.BytesIO()
    soundfile.write(buffer, samples * gain, OUTPUT_SAMPLE_RATE, format="WAV")
    return PlaybackAudio(buffer.getvalue(), speed)


def _choose_audible_speed(samples: np.ndarray, sample_rate: int) -> float:
    """Return a speed that makes the loudest prominent frequency audible.

    A bin is prominent relative to its own median level or to that of all bins, whichever is lower.
    """
    if sample_rate <= 2 * MAX_AUDIBLE_HZ:
        return 1.0
    levels = compute_spectrogram(samples[None], WINDOW_SAMPLES, WINDOW_SAMPLES // 2)
    frequencies = np.arange(1, levels.shape[1] + 1) * sample_rate / WINDOW_SAMPLES
    median_levels = np.median(levels, 0)
    peak_levels = levels.max(0)
    prominent_mask = peak_levels > np.minimum(median_levels, np.median(median_levels)) + MIN_PROMINENCE_DB
    candidate_bins = np.flatnonzero(prominent_mask & (frequencies > MIN_PEAK_HZ))
    if not len(candidate_bins):
        return 1.0
    peak_hz = frequencies[candidate_bins[peak_levels[candidate_bins].argmax()]]
    if peak_hz <= MAX_AUDIBLE_HZ:
        return 1.0
    return max(MIN_SPEED, 1 / math.ceil(peak_hz / TARGET_PEAK_HZ))
