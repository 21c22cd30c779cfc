"""Spectrogram images of a bounded width, for audio of any length."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

FFT_SIZE = 512
COLUMNS_PER_BATCH = 50  # bounds the memory of the STFT
MIN_POWER = 1e-14
SILENCE_DB = -139  # just above MIN_POWER


def compute_spectrogram_images(waveforms: Sequence[np.ndarray], max_columns: int) -> list[np.ndarray]:
    """Return the log power [128, column] of each waveform [channel, sample], on a shared scale from 0 to 1.

    Digital silence is 0.
    """
    spectrograms = [_compute_log_spectrogram(waveform, max_columns) for waveform in waveforms]
    low_db, high_db = np.percentile(np.concatenate(spectrograms, 1), [5, 99.9])
    if high_db <= SILENCE_DB:
        return [np.zeros_like(spectrogram) for spectrogram in spectrograms]
    low_db = np.clip(low_db, high_db - 80, high_db - 20)
    return [np.clip((spectrogram - low_db) / (high_db - low_db), 0, 1) for spectrogram in spectrograms]


def compute_column_edges(frame_count: int, max_columns: int) -> np.ndarray:
    """Return the frame indices [column + 1] that divide `frame_count` frames into at most `max_columns` columns."""
    return np.linspace(0, frame_count, min(frame_count, max_columns) + 1).round().astype(int)


def _compute_log_spectrogram(waveform: np.ndarray, max_columns: int) -> np.ndarray:
    """Return power in dB [frequency, column]. Columns average their frames, so that every sample contributes."""
    waveform = np.atleast_2d(waveform)
    hop = int(np.clip(waveform.shape[1] // max_columns, FFT_SIZE // 16, FFT_SIZE // 2))
    padded = np.pad(waveform, ((0, 0), (FFT_SIZE // 2, FFT_SIZE // 2)))
    frames = sliding_window_view(padded, FFT_SIZE, axis=1)[:, ::hop]
    window = np.hanning(FFT_SIZE).astype(np.float32)
    edges = compute_column_edges(frames.shape[1], max_columns)
    columns = []
    for first_column in range(0, len(edges) - 1, COLUMNS_PER_BATCH):
        batch_edges = edges[first_column : first_column + COLUMNS_PER_BATCH + 1]
        spectra = np.fft.rfft(frames[:, batch_edges[0] : batch_edges[-1]] * window)[..., 1:]
        power = np.square(np.abs(spectra)).mean(0)
        columns.append(np.add.reduceat(power, batch_edges[:-1] - batch_edges[0]) / np.diff(batch_edges)[:, None])
    power = np.concatenate(columns).reshape(-1, FFT_SIZE // 4, 2).mean(2).T  # averages pairs of frequency bins
    return 10 * np.log10(power + MIN_POWER)
