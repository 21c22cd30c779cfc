"""Running a monitor on a triggered recording, whose skipped intervals are neither audio nor signal loss."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from mdetorch.io.audio import inspect_audio
from mdetorch.io.audio.triggered import read_recorded_blocks
from mdetorch.monitor.stream import InferenceResult

if TYPE_CHECKING:
    from mdetorch.monitor import Monitor

MAX_SKIPPED_FRAMES = 4096  # per result, to bound memory
SKIPPED_SCORE = -1.0  # every label is inactive in a skipped interval


class SkippedResult(InferenceResult):
    """Placeholder frames for a skipped interval, which keep later frame indices aligned with time."""


def analyze_triggered_file(
    monitor: Monitor, path: Path, sample_rate: float, channel: int | None, explain: bool, block_seconds: float
) -> Iterator[InferenceResult]:
    """Process each recorded interval as a separate recording, and fill the remaining time with `SkippedResult`s.

    Event times are relative to the start of the file.
    """
    stream = monitor.create_stream(sample_rate, path, explain)
    frame_count = 0
    interval_start = None
    for time, samples in read_recorded_blocks(path, channel, block_seconds):
        if interval_start is None:
            interval_start = time
            start_frame = round(interval_start / monitor.hop_seconds)
            yield from _create_skipped_results(len(monitor.labels), start_frame - frame_count)
            frame_count = max(frame_count, start_frame)
        is_interval_end = samples is None
        result = stream.process_chunk(np.zeros(0) if is_interval_end else samples, is_last=is_interval_end)
        frame_count += len(result.novelty)
        events = [
            event._replace(onset=interval_start + event.onset, offset=interval_start + event.offset)
            for event in result.events
        ]
        yield result._replace(events=events)
        if is_interval_end:
            interval_start = None
    info, header = inspect_audio(path)
    if any(interval.stop >= info.duration for interval in header.skipped_intervals):
        yield from _create_skipped_results(len(monitor.labels), int(info.duration / monitor.hop_seconds) - frame_count)


def _create_skipped_results(label_count: int, frame_count: int) -> Iterator[SkippedResult]:
    for start in range(0, frame_count, MAX_SKIPPED_FRAMES):
        size = min(frame_count - start, MAX_SKIPPED_FRAMES)
        yield SkippedResult(torch.full([label_count, size], SKIPPED_SCORE), torch.zeros(size), [])
