"""Level-invariant embeddings of arbitrary spans of audio, for clustering and similarity search.

An embedding describes the log band power above the noise floor: its mean spectrum, its time course, its spectral
contrast and its flux. It needs no encoder, so it works with every kind of monitor, and without one.
"""

import numpy as np
import torch
from scipy.ndimage import uniform_filter1d

from mdetorch.features import FilterbankConfig, LogFilterbank
from mdetorch.features.noise_floor import estimate_static_floor
from mdetorch.review.recordings import AudioSource

CHUNK_SECONDS = 30.0  # spans that start in the same chunk share one noise floor
CONTEXT_SECONDS = 5.0  # read on each side of a chunk
MAX_SPAN_SECONDS = 15.0  # the rest of a longer span is ignored
FLOOR_QUANTILE = 0.2
FLOOR_MARGIN = 1.0  # in natural log power; suppresses the fluctuation of the noise itself
SEGMENT_COUNT = 3  # the start, middle and end of a span
CONTRAST_BANDS = 5
MIN_TEXTURE_RATIO = 0.02  # relative to the norm of the mean spectrum

# Weights relative to the mean spectrum. The floor's shape matters only if little exceeds it, as in a stationary sound.
TIME_COURSE_WEIGHT = 0.5
FLOOR_WEIGHT = 0.1
CONTRAST_WEIGHT = 0.8
TEXTURE_WEIGHT = 0.7


class SpanEmbedder:
    """Computes embeddings with `dimension` values from the filterbank that `config` describes."""

    def __init__(self, config: FilterbankConfig) -> None:
        self.config = config
        self.filterbank = LogFilterbank(config)
        self.dimension = (SEGMENT_COUNT + 3) * config.count + 2

    def compute_embeddings(self, source: AudioSource, times: np.ndarray) -> np.ndarray:
        """Return [span, dimension] for onsets and offsets `times` [span, 2], in seconds. Only their chunks are read."""
        embeddings = np.zeros((len(times), self.dimension), np.float32)
        chunk_indices = times[:, 0] // CHUNK_SECONDS
        times = np.minimum(times, times[:, :1] + MAX_SPAN_SECONDS)
        for chunk_index in np.unique(chunk_indices):
            chunk_mask = chunk_indices == chunk_index
            start = max(0, chunk_index * CHUNK_SECONDS - CONTEXT_SECONDS)
            stop = max((chunk_index + 1) * CHUNK_SECONDS, times[chunk_mask].max()) + CONTEXT_SECONDS
            samples = source.read_samples(start, stop, self.config.sample_rate)
            embeddings[chunk_mask] = self._embed_chunk(samples, times[chunk_mask] - start)
        return embeddings

    def _embed_chunk(self, samples: np.ndarray, times: np.ndarray) -> np.ndarray:
        config = self.config
        samples = np.pad(samples, [(0, 0), (0, max(0, config.window - samples.shape[1]))])
        frames = self.filterbank(torch.from_numpy(samples)).T
        floor = estimate_static_floor(frames, FLOOR_QUANTILE).numpy()
        above_floor = (frames.numpy() - floor - FLOOR_MARGIN).clip(min=0)
        frame_flux = np.abs(np.diff(above_floor, axis=0, prepend=above_floor[:1]))
        frame_contrast = np.abs(above_floor - uniform_filter1d(above_floor, CONTRAST_BANDS))

        segment_times = np.linspace(times[:, 0], times[:, 1], SEGMENT_COUNT + 1, axis=1)
        segment_edges = (segment_times * config.sample_rate - config.window / 2) / config.hop + 0.5
        span_edges = segment_edges[:, ::SEGMENT_COUNT]
        segment_spectra = _average_frames(above_floor, segment_edges)
        flux = _average_frames(frame_flux, span_edges).squeeze(1)
        contrast = _average_frames(frame_contrast, span_edges).squeeze(1)

        spectrum = segment_spectra.mean(1)
        time_course = segment_spectra.reshape(len(times), -1) / SEGMENT_COUNT**0.5
        floor_shape = np.broadcast_to(floor - floor.mean(), spectrum.shape)
        shape = np.hstack([spectrum, TIME_COURSE_WEIGHT * time_course, FLOOR_WEIGHT * floor_shape])
        texture_ratios = np.hstack([_compute_norms(flux), _compute_norms(contrast)]) / _compute_norms(spectrum)
        return np.hstack(
            [
                shape / _compute_norms(shape),
                CONTRAST_WEIGHT * contrast / _compute_norms(contrast),
                TEXTURE_WEIGHT * np.log(texture_ratios + MIN_TEXTURE_RATIO),
            ]
        )


def _average_frames(frames: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Average `frames` [frame, band] between fractional `edges` [span, segment + 1], giving [span, segment, band]."""
    cumulative_sums = np.pad(frames.cumsum(0, np.float64), [(1, 0), (0, 0)])
    frame_indices = edges.astype(int).clip(0, len(frames) - 1)
    integrals = cumulative_sums[frame_indices] + (edges - frame_indices)[..., None] * frames[frame_indices]
    return np.diff(integrals, axis=1) / np.diff(edges)[..., None].clip(min=1e-6)


def _compute_norms(vectors: np.ndarray) -> np.ndarray:
    return np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-6)
