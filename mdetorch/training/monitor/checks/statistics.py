"""The statistics of one recording that the data checks use, computed in a single pass in bounded memory."""

from typing import NamedTuple

import numpy as np
from scipy import fft

from mdetorch.io.audio.triggered import read_gap_filled_blocks
from mdetorch.io.corpus import Recording

READ_BLOCK_SECONDS = 30
FRAME_COUNT = 16  # frames spread evenly over a recording, from which all of its spectra are computed
FRAME_SECONDS = 0.25  # several times a codec's delay, so that the frames of a re-encoded copy mostly overlap
MIN_FRAME_SAMPLES = 1024  # at the lowest sample rate of the data set, so that every band has several FFT bins
MIN_POWER = 1e-20
SPECTROGRAM_BAND_COUNT = 24
SPECTROGRAM_TOP_FRACTION = 0.85  # of the Nyquist frequency, which is below the roll-off of resamplers

# Quantization noise and dither span up to two steps of 16-bit audio. A live microphone's own noise spans more.
MAX_DEAD_RANGE = 2.5 / 32768
MIN_CLIPPING_RANGE = 0.01  # in quieter audio, quantization alone makes many samples equal to the extremes

BANDWIDTH_BAND_COUNT = 128
CUTOFF_DROP_DB = 20.0  # within `2 * CUTOFF_RADIUS` bands: less than any resampler's, and rare in acoustic spectra
CUTOFF_RADIUS = 3


class RecordingStatistics(NamedTuple):
    """The statistics of one recording.

    Attributes:
        dead_channel_mask: [channel] whether a channel is constant, apart from quantization noise.
        clipped_fraction: The highest fraction of a channel's samples that repeat its maximum or minimum.
        bandwidth_hz: The cutoff of a steep low-pass filter, or else the Nyquist frequency.
        spectrum: [band] mean levels in dB, in equal bands up to the recording's own Nyquist frequency.
        spectrogram: [frame, band] levels in dB, in bands that are the same for the whole data set.
    """

    dead_channel_mask: np.ndarray
    clipped_fraction: float
    bandwidth_hz: float
    spectrum: np.ndarray
    spectrogram: np.ndarray

    @property
    def is_dead(self) -> bool:
        return bool(self.dead_channel_mask.all())


def compute_statistics(recording: Recording, channel: int | None, min_sample_rate: int) -> RecordingStatistics:
    """Read `recording` once. `min_sample_rate` is the lowest of the data set, and sets the spectrogram's bands."""
    sample_rate = recording.sample_rate
    sample_count = round(recording.duration * sample_rate)
    frame_size = round(sample_rate * max(FRAME_SECONDS, MIN_FRAME_SAMPLES / min_sample_rate))
    frame_starts = np.linspace(0, max(0, sample_count - frame_size), FRAME_COUNT).astype(int)
    frames = np.zeros((FRAME_COUNT, frame_size), np.float32)
    block_extremes = []
    block_counts = []
    position = 0
    for block in read_gap_filled_blocks(recording.path, channel, READ_BLOCK_SECONDS):
        block = np.ascontiguousarray(block)
        extremes = np.stack([block.max(1), block.min(1)])
        block_extremes.append(extremes)
        block_counts.append((block == extremes[..., None]).sum(2))
        for frame, frame_start in zip(frames, frame_starts - position, strict=True):
            start = max(0, frame_start)
            stop = min(block.shape[1], frame_start + frame_size)
            if start < stop:
                frame[start - frame_start : stop - frame_start] = block[:, start:stop].mean(0)
        position += block.shape[1]

    all_extremes = np.stack(block_extremes)  # [block, maximum or minimum, channel]
    extremes = np.stack([all_extremes[:, 0].max(0), all_extremes[:, 1].min(0)])
    repeat_counts = ((np.stack(block_counts) * (all_extremes == extremes)).sum(0) - 1).sum(0)
    ranges = extremes[0] - extremes[1]
    power = np.abs(fft.rfft(frames * np.hanning(frame_size).astype(np.float32))).astype(float) ** 2 / frame_size**2
    spectrum = _compute_spectrum(power.mean(0))
    return RecordingStatistics(
        dead_channel_mask=ranges <= MAX_DEAD_RANGE,
        clipped_fraction=float((repeat_counts * (ranges >= MIN_CLIPPING_RANGE)).max() / position),
        bandwidth_hz=_estimate_bandwidth_fraction(spectrum) * sample_rate / 2,
        spectrum=spectrum,
        spectrogram=_compute_spectrogram(power, min_sample_rate / sample_rate),
    )


def _compute_spectrogram(power: np.ndarray, rate_ratio: float) -> np.ndarray:
    """Sum `power` [frame, bin] into bands that widen with frequency, below `rate_ratio` of the Nyquist frequency."""
    top_bin = SPECTROGRAM_TOP_FRACTION * rate_ratio * (power.shape[1] - 1)
    edges = np.rint(top_bin * np.linspace(0, 1, SPECTROGRAM_BAND_COUNT + 3)[2:] ** 2).astype(int)
    return _to_decibels(np.add.reduceat(power, edges, axis=1)[:, :-1]).astype(np.float32)


def _compute_spectrum(power: np.ndarray) -> np.ndarray:
    """Average `power` [bin] over equal bands in dB, which is insensitive to tones."""
    edges = np.linspace(0, len(power), BANDWIDTH_BAND_COUNT + 1).astype(int)[:-1]
    return np.add.reduceat(_to_decibels(power), edges) / np.diff(edges, append=len(power))


def _estimate_bandwidth_fraction(levels: np.ndarray) -> float:
    """Return the highest cutoff in `levels` [band] as a fraction of the Nyquist frequency, or 1 if there is none."""
    for index in range(BANDWIDTH_BAND_COUNT - CUTOFF_RADIUS - 1, 2 * CUTOFF_RADIUS, -1):
        passband_level = levels[index - 2 * CUTOFF_RADIUS : index - CUTOFF_RADIUS].min()
        if passband_level - levels[index + CUTOFF_RADIUS :].max() >= CUTOFF_DROP_DB:
            return (index - CUTOFF_RADIUS) / BANDWIDTH_BAND_COUNT
    return 1.0


def _to_decibels(power: np.ndarray) -> np.ndarray:
    return 10 * np.log10(power + MIN_POWER)
