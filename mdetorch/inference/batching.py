"""Processing short files in batches. Processed separately, each would cost as much as several seconds of audio."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mdetorch.errors import UserError
from mdetorch.inference.audio import analyze_audio
from mdetorch.io.audio import MAX_BLOCK_SAMPLES, get_channel_slice, open_audio
from mdetorch.monitor.stream import InferenceResult, Stream, process_recordings

if TYPE_CHECKING:
    from mdetorch.monitor import Monitor

MAX_READ_AHEAD_FILES = 256  # fewer are read ahead once they hold MAX_BLOCK_SAMPLES in total


class _PendingFile(NamedTuple):
    path: Path
    stream: Stream | None  # has buffered the whole file; None if the file is long, triggered or unreadable


def analyze_files(
    monitor: Monitor, paths: Iterable[Path], channel: int | None = None, explain: bool = True
) -> Iterator[Iterable[InferenceResult]]:
    """Yield the results of `analyze_audio` for each of `paths`, in order.

    A long file is processed, and an unreadable one raises its `UserError`, only when its results are iterated.
    """
    pending: list[_PendingFile] = []
    sample_count = 0
    for path in paths:
        stream = _buffer_short_file(monitor, path, channel, explain)
        pending.append(_PendingFile(path, stream))
        if stream is not None:
            sample_count += (stream.channels or 1) * stream.buffered_samples
        if stream is None or sample_count >= MAX_BLOCK_SAMPLES or len(pending) == MAX_READ_AHEAD_FILES:
            yield from _process_pending_files(monitor, pending, channel, explain)
            pending = []
            sample_count = 0
    yield from _process_pending_files(monitor, pending, channel, explain)


def _process_pending_files(
    monitor: Monitor, pending: list[_PendingFile], channel: int | None, explain: bool
) -> Iterator[Iterable[InferenceResult]]:
    results = process_recordings([file.stream for file in pending if file.stream is not None])
    for file in pending:
        if file.stream is None:
            yield analyze_audio(monitor, file.path, channel=channel, explain=explain)
        else:
            yield [results[file.stream]]


def _buffer_short_file(monitor: Monitor, path: Path, channel: int | None, explain: bool) -> Stream | None:
    """Return a stream that has buffered the whole file, if the file is readable and fills at most half a batch."""
    with suppress(UserError), open_audio(path) as (reader, header):
        max_seconds = monitor.pipeline.max_chunk_frames * monitor.hop_seconds / 2
        max_length = min(round(max_seconds * reader.sample_rate), MAX_BLOCK_SAMPLES // 4 // reader.channels)
        if header.skipped_intervals or (reader.sample_count or 0) > max_length:
            return None
        blocks = [np.zeros((reader.channels, 0), np.float32)]
        length = 0
        for block in reader.read_blocks(max_length, 0):
            blocks.append(block)
            length += block.shape[1]
            if length > max_length:  # the header did not state the length
                return None
        samples = np.concatenate(blocks, 1)[get_channel_slice(channel, reader.channels, path)]
        stream = monitor.create_stream(reader.sample_rate, path, explain)
        stream.channels = len(samples)
        stream.buffer_chunk(samples, is_last=True)
        return stream
    return None
