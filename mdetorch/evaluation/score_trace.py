"""A score over any length of audio, downsampled to a bounded number of bins."""

from typing import NamedTuple

import numpy as np

MAX_BINS = 1024


class TraceBins(NamedTuple):
    """The frame indices `edges` [bin + 1] between bins, and the maximum and mean score [bin] in each."""

    edges: np.ndarray
    maxima: np.ndarray
    means: np.ndarray


class ScoreTrace(NamedTuple):
    """The maximum and the sum of the scores in each bin. `frames_per_bin` doubles whenever the bins are full."""

    frame_count: int = 0
    frames_per_bin: int = 1
    maxima: np.ndarray = np.full(MAX_BINS, -np.inf)
    sums: np.ndarray = np.zeros(MAX_BINS)

    def append_scores(self, scores: np.ndarray) -> ScoreTrace:
        """Return a new trace with `scores` [frame] at its end."""
        frame_count = self.frame_count + len(scores)
        frames_per_bin = self.frames_per_bin
        maxima = self.maxima.copy()
        sums = self.sums
        while frame_count > frames_per_bin * MAX_BINS:
            frames_per_bin *= 2
            maxima = np.pad(maxima.reshape(-1, 2).max(1), (0, MAX_BINS // 2), constant_values=-np.inf)
            sums = np.pad(sums.reshape(-1, 2).sum(1), (0, MAX_BINS // 2))
        bin_indices = np.arange(self.frame_count, frame_count) // frames_per_bin
        np.maximum.at(maxima, bin_indices, scores)
        return ScoreTrace(frame_count, frames_per_bin, maxima, sums + np.bincount(bin_indices, scores, MAX_BINS))

    def get_bins(self) -> TraceBins:
        """Return the bins that hold at least one frame."""
        edges = np.append(np.arange(0, self.frame_count, self.frames_per_bin), self.frame_count)
        bin_count = len(edges) - 1
        return TraceBins(edges, self.maxima[:bin_count], self.sums[:bin_count] / np.diff(edges))
