"""Reading a triggered recording, which skips quiet intervals: either its recorded segments, or with the gaps filled."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mdetorch.intervals import Interval
from mdetorch.io.audio.files import read_audio_header, read_audio_info, read_blocks

FILL_BLOCK_SAMPLES = 1 << 20
NO_GAP = Interval(math.inf, math.inf)


class RecordedBlock(NamedTuple):
    """`samples` [channel, sample] that start at `time` seconds. None marks the end of a recorded segment."""

    time: float
    samples: np.ndarray | None


def read_recorded_blocks(path: Path, channel: int | None, seconds: float) -> Iterator[RecordedBlock]:
    """Yield blocks of at most `seconds`, omitting skipped intervals. An ordinary file is a single segment."""
    header = read_audio_header(path)
    gaps = iter(header.skipped_intervals)
    gap = next(gaps, NO_GAP)
    position = 0
    is_in_segment = False
    for block in read_blocks(path, channel, seconds):  # no block crosses the edge of a gap
        time = position / header.sample_rate
        position += block.shape[1]
        if time >= gap.stop:
            gap = next(gaps, NO_GAP)
        if time < gap.start:
            yield RecordedBlock(time, block)
        elif is_in_segment:
            yield RecordedBlock(time, None)
        is_in_segment = time < gap.start
    if is_in_segment:
        yield RecordedBlock(position / header.sample_rate, None)


def read_gap_filled_blocks(path: Path, channel: int | None, seconds: float) -> Iterator[np.ndarray]:
    """Yield all blocks, with each gap filled by reflecting the adjacent audio, as zeros would lower the noise floor."""
    header = read_audio_header(path)
    position = 0
    last_block: np.ndarray = np.zeros((1, 1), np.float32)
    for time, block in read_recorded_blocks(path, channel, seconds):
        if block is None:
            continue
        start_sample = round(time * header.sample_rate)
        yield from _reflect_block(block, position - start_sample, 0)
        yield block
        position = start_sample + block.shape[1]
        last_block = block
    if header.skipped_intervals:
        missing_count = round(read_audio_info(path).duration * header.sample_rate) - position
        yield from _reflect_block(last_block, last_block.shape[1], last_block.shape[1] + missing_count)


def _reflect_block(block: np.ndarray, start: int, stop: int) -> Iterator[np.ndarray]:
    """Yield samples `start` to `stop` of the symmetric periodic extension of `block`. Indices may be negative."""
    period = 2 * block.shape[1]
    for first_index in range(start, stop, FILL_BLOCK_SAMPLES):
        indices = np.arange(first_index, min(first_index + FILL_BLOCK_SAMPLES, stop)) % period
        yield block[:, np.minimum(indices, period - 1 - indices)]
