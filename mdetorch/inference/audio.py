"""Running a monitor on one recording, block by block, in constant memory.

`audio` is a path, or an array of shape [samples] or [channels, samples] with its `sample_rate`.
"""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mdetorch.errors import UserError
from mdetorch.events import Event
from mdetorch.inference.triggered import analyze_triggered_file
from mdetorch.io.audio import read_audio_header, read_blocks, to_channels
from mdetorch.monitor.stream import InferenceResult

if TYPE_CHECKING:
    from mdetorch.monitor import Monitor

BLOCK_SECONDS = 120


def detect_events(
    monitor: Monitor, audio: Any, sample_rate: float | None = None, channel: int | None = None
) -> list[Event]:
    """Return the events in `audio`, sorted by onset. Background is omitted, and `irregular` events have a `reason`."""
    return sorted(event for result in analyze_audio(monitor, audio, sample_rate, channel) for event in result.events)


def analyze_audio(
    monitor: Monitor, audio: Any, sample_rate: float | None = None, channel: int | None = None, explain: bool = True
) -> Iterator[InferenceResult]:
    """Yield the label scores, the anomaly scores and the completed events of each block of `audio`.

    Without `explain`, `irregular` events get no reason and no frequency band of their own, which is faster.
    """
    sample_rate = get_sample_rate(monitor, audio, sample_rate)
    if not isinstance(audio, str | PathLike):
        samples = to_channels(audio, channel)
        block_size = round(BLOCK_SECONDS * sample_rate)
        blocks = (samples[:, start : start + block_size] for start in range(0, samples.shape[1], block_size))
        yield from analyze_blocks(monitor, blocks, sample_rate, "The audio", explain)
        return
    path = Path(audio)
    if read_audio_header(path).skipped_intervals:
        yield from analyze_triggered_file(monitor, path, sample_rate, channel, explain, BLOCK_SECONDS)
    else:
        yield from analyze_blocks(monitor, read_blocks(path, channel, BLOCK_SECONDS), sample_rate, audio, explain)


def analyze_blocks(
    monitor: Monitor, blocks: Iterator[np.ndarray], sample_rate: float, source: object, explain: bool
) -> Iterator[InferenceResult]:
    """Yield a result for each of the `blocks` [channels, samples] of one recording, which messages call `source`."""
    stream = monitor.create_stream(sample_rate, source, explain)
    block: np.ndarray | None = next(blocks, np.zeros((1, 0)))
    while block is not None:
        next_block = next(blocks, None)
        stream.channels = len(block)  # or a block with fewer samples than channels would be transposed
        yield stream.process_chunk(block, is_last=next_block is None)
        block = next_block


def get_sample_rate(monitor: Monitor, audio: Any, sample_rate: float | None) -> float:
    """Return the sample rate in the header of a file, or `sample_rate` for an array."""
    if isinstance(audio, str | PathLike):
        return read_audio_header(Path(audio)).sample_rate
    if sample_rate is None:
        raise UserError(f"An array needs its sample_rate. The monitor's sample rate is {monitor.sample_rate} Hz.")
    return sample_rate
