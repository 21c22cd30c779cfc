"""Streaming sample rate conversion."""

from functools import cache

import numpy as np
import soxr

from mdetorch import limits


class Resampler:
    """Resamples a stream of float32 [channel, sample] or [sample]. The output does not depend on the chunk sizes."""

    def __init__(self, from_rate: float, to_rate: float) -> None:
        limits.check_sample_rate(from_rate)
        limits.check_sample_rate(to_rate)
        self.from_rate = from_rate
        self.to_rate = to_rate
        self._stream: soxr.ResampleStream | None = None
        self._empty_chunk: np.ndarray = np.zeros((1, 0), np.float32)

    @property
    def delay(self) -> float:
        """The maximum duration of buffered audio, in seconds."""
        return 0.0 if self.from_rate == self.to_rate else _measure_max_delay(self.from_rate, self.to_rate)

    def push(self, chunk: np.ndarray) -> np.ndarray:
        """Consume `chunk` and return the output samples that are ready."""
        self._empty_chunk = np.zeros((*chunk.shape[:-1], 0), np.float32)
        if self.from_rate == self.to_rate:
            return chunk
        if self._stream is None:
            self._stream = soxr.ResampleStream(self.from_rate, self.to_rate, len(np.atleast_2d(chunk)))
        return np.ascontiguousarray(self._stream.resample_chunk(np.ascontiguousarray(chunk.T, np.float32)).T)

    def flush(self) -> np.ndarray:
        """Return the buffered output. The next `push` starts a new stream."""
        if self._stream is None:
            return self._empty_chunk
        stream = self._stream
        self._stream = None
        return np.ascontiguousarray(stream.resample_chunk(self._empty_chunk.T, last=True).T)


@cache
def _measure_max_delay(from_rate: float, to_rate: float) -> float:
    """soxr processes blocks of an undocumented size, so measure its delay over a few hundred of them."""
    stream = soxr.ResampleStream(from_rate, to_rate, 1)
    chunk = np.zeros(round(16 * max(1, from_rate / to_rate)), np.float32)
    delay = 0.0
    max_delay = 0.0
    for _ in range(4000):
        delay += len(chunk) / from_rate
        max_delay = max(max_delay, delay)
        delay -= len(stream.resample_chunk(chunk)) / to_rate
    return max_delay
