"""Contrast features: the log power by which each band exceeds the stationary noise of its excerpt."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from mdetorch.features import MIN_POWER, LogFilterbank
from mdetorch.features.noise_floor import estimate_static_floor
from mdetorch.io.corpus import Recording
from mdetorch.training.monitor.data.waveforms import read_resampled_blocks

MAX_EXCERPT_SAMPLES = 1 << 22
READ_BLOCK_SECONDS = 10
FLOOR_QUANTILE = 0.2
MARGIN_DEVIATIONS = 2.5  # above that quantile; stationary noise exceeds this in one frame of twenty
DIFFERENCE_QUARTILE = 0.45  # the lower quartile of |x - y| for independent standard normal x and y


class ContrastReader:
    """Reads the contrast of excerpts in one pass over a recording.

    It never seeks, because a compressed file may have to be decoded from its start for every seek.
    """

    def __init__(self, recording: Recording, sample_rate: int, channel: int | None) -> None:
        self.blocks: Iterator[np.ndarray] = read_resampled_blocks(recording, sample_rate, channel, READ_BLOCK_SECONDS)
        self.buffer = torch.from_numpy(next(self.blocks))  # [channel, sample]
        self.buffer_start = 0  # the sample index of the buffer's first column

    def read_contrast(self, filterbank: LogFilterbank, start_time: float, frame_count: int) -> Tensor:
        """Return the contrast [frame, band], in which frame k is centered k + 1/2 hops after `start_time` seconds.

        Calls must come in ascending order of `get_window_start_time`. Time outside the recording is digital silence.
        """
        start = round(get_window_start_time(filterbank, start_time) * filterbank.sample_rate)
        samples = self._read_samples(start, filterbank.count_samples(frame_count))
        return compute_contrast(filterbank(samples).T)

    def _read_samples(self, start: int, count: int) -> Tensor:
        """Return [channel, count] from sample `start`, padded with zeros, and discard the samples before it."""
        stop = start + count
        while self.buffer_start + self.buffer.shape[1] < stop:
            block = next(self.blocks, None)
            if block is None:
                break
            discard_count = min(max(0, start - 1 - self.buffer_start), self.buffer.shape[1])
            self.buffer = torch.cat([self.buffer[:, discard_count:], torch.from_numpy(block)], 1)
            self.buffer_start += discard_count
        left_padding = max(0, self.buffer_start - start)
        samples = self.buffer[:, start + left_padding - self.buffer_start : stop - self.buffer_start]
        return nn.functional.pad(samples, [left_padding, count - left_padding - samples.shape[1]])


def get_window_start_time(filterbank: LogFilterbank, start_time: float) -> float:
    """Return the time at which the first analysis window of an excerpt at `start_time` begins."""
    return start_time - (filterbank.window - filterbank.hop) / 2 / filterbank.sample_rate


def compute_contrast(log_power: Tensor) -> Tensor:
    """Convert `log_power` [frame, band] to contrast, which is 0 in stationary noise and does not depend on gain."""
    non_silent = log_power[log_power.amax(1) > math.log(2 * MIN_POWER)]
    if len(non_silent) < 3:
        return torch.zeros_like(log_power)
    floor = estimate_static_floor(non_silent, FLOOR_QUANTILE)
    # Frames two hops apart share few samples. The smallest of their differences are due to noise even among events.
    noise_deviation = (non_silent[2:] - non_silent[:-2]).abs().quantile(0.25, 0) / DIFFERENCE_QUARTILE
    return (log_power - floor - MARGIN_DEVIATIONS * noise_deviation).clamp_min(0)
