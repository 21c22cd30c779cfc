"""Sequential reading of a training recording at the model's sample rate."""

from collections.abc import Iterator

import numpy as np

from mdetorch.io.audio import Resampler
from mdetorch.io.audio.triggered import read_gap_filled_blocks
from mdetorch.io.corpus import Recording


def read_resampled_blocks(
    recording: Recording, sample_rate: int, channel: int | None, block_seconds: float
) -> Iterator[np.ndarray]:
    """Yield blocks [channel, sample] at `sample_rate`, with the gaps of a triggered recording filled.

    The last block is the resampler's remaining output, and may be empty.
    """
    resampler = Resampler(recording.sample_rate, sample_rate)
    for block in read_gap_filled_blocks(recording.path, channel, block_seconds):
        yield resampler.push(block)
    yield resampler.flush()
