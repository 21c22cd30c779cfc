"""Processing consecutive files as one recording, in independent segments.

A monitor's state depends on a bounded span of past audio. A segment that is processed with enough context on each side
therefore gives the results of the whole recording, so a month of files can be split among workers and resumed anywhere.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, takewhile
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mdetorch.errors import UserError
from mdetorch.events import Event
from mdetorch.inference.audio import analyze_audio, analyze_blocks
from mdetorch.inference.batching import analyze_files
from mdetorch.io.audio import read_blocks
from mdetorch.io.consecutive import TimedFile
from mdetorch.monitor.stream import InferenceResult

if TYPE_CHECKING:
    from mdetorch.monitor import Monitor

SEGMENT_SECONDS = 1200.0  # the longest segment of several files; a longer file is a segment by itself


class FileSegment(NamedTuple):
    """Consecutive `files` to produce results for, and the adjacent files that provide their context."""

    left_context: Sequence[TimedFile]
    files: Sequence[TimedFile]
    right_context: Sequence[TimedFile]

    @property
    def is_standalone(self) -> bool:
        """Whether the segment is one file without context."""
        return len(self.files) == 1 and not self.left_context and not self.right_context

    def with_absolute_paths(self) -> FileSegment:
        """Return a copy for a worker in another directory, or on another machine that mounts the same files."""
        return FileSegment(*([replace(file, path=file.path.absolute()) for file in files] for files in self))


class FileAnalysis(NamedTuple):
    """A monitor's results for one file, with times in seconds from the start of that file.

    `first_time` is the centre of the first frame. `results` can be iterated once. They hold every event that overlaps
    the file, so an onset can be negative and an offset can lie past the end of the file.
    """

    first_time: float
    results: Iterable[InferenceResult]


class FileOutcome[T](NamedTuple):
    """The value computed for the file whose `TimedFile.index` is `file_index`, or the error that it failed with."""

    file_index: int
    value: T | UserError


type FileConsumer[T] = Callable[[TimedFile, FileAnalysis], T]


class _SampleRange(NamedTuple):
    """Sample positions from the start of a file sequence."""

    start: int
    stop: int


class FileSequenceProcessor:
    """Splits sequences of consecutive files into segments, and runs a monitor on the segments."""

    def __init__(self, monitor: Monitor, channel: int | None, explain: bool = False) -> None:
        self.monitor = monitor
        self.channel = channel
        self.explain = explain
        self.step_seconds = monitor.pipeline.step_frames * monitor.hop_seconds
        context = monitor.design.context
        latency = 2 * monitor.delay + monitor.pipeline.event_decoder.get_max_latency()
        self.left_context_seconds = latency + max(context.warmup_seconds, context.warmup_steps * self.step_seconds)
        self.right_context_seconds = latency + context.overrun_seconds

    def split_segments(
        self, sequences: Iterable[Sequence[TimedFile]], file_indices: Container[int]
    ) -> Iterator[FileSegment]:
        """Yield segments that cover the files whose `index` is in `file_indices`."""
        for sequence in sequences:
            start = 0
            duration = 0.0
            for position, file in enumerate(sequence):
                is_selected = file.index in file_indices
                if not is_selected or duration + file.duration > SEGMENT_SECONDS:
                    if start < position:
                        yield self.create_segment(sequence, start, position)
                    start = position if is_selected else position + 1
                    duration = 0.0
                if is_selected:
                    duration += file.duration
            if start < len(sequence):
                yield self.create_segment(sequence, start, len(sequence))

    def create_segment(self, sequence: Sequence[TimedFile], start: int, stop: int) -> FileSegment:
        """Return the segment of `sequence[start:stop]`, with the context files that it needs."""
        sample_range = self._get_sample_range(sequence[start], sequence[stop - 1])
        get_offset = attrgetter("sample_offset")
        context_start = max(0, bisect_right(sequence, sample_range.start, hi=start, key=get_offset) - 1)
        context_stop = bisect_left(sequence, sample_range.stop, lo=stop, key=get_offset)
        return FileSegment(sequence[context_start:start], sequence[start:stop], sequence[stop:context_stop])

    def process_segments[T](
        self, segments: Iterable[FileSegment], consume: FileConsumer[T]
    ) -> Iterator[FileOutcome[T]]:
        """Yield `consume(file, analysis)` or an error for each file. An unreadable file fails no other file.

        Short standalone files are processed in batches.
        """
        for is_standalone, group in groupby(segments, attrgetter("is_standalone")):
            if is_standalone:
                files = [segment.files[0] for segment in group]
                file_results = analyze_files(self.monitor, (file.path for file in files), self.channel, self.explain)
                analyses = (FileAnalysis(self.monitor.first_time, results) for results in file_results)
                yield from _consume_analyses(files, analyses, consume)
            else:
                for segment in group:
                    yield from self.process_segment(segment, consume)

    def process_segment[T](self, segment: FileSegment, consume: FileConsumer[T]) -> list[FileOutcome[T]]:
        """Return the outcomes of the files of one segment."""
        try:
            analyses = self._analyze_segment(segment)
        except UserError:
            return self._process_files_separately(segment, consume)
        return list(_consume_analyses(segment.files, analyses, consume))

    def _process_files_separately[T](self, segment: FileSegment, consume: FileConsumer[T]) -> list[FileOutcome[T]]:
        """Process each file as a segment of its own, so that only the unreadable ones fail."""
        sequence = [*segment.left_context, *segment.files, *segment.right_context]
        start = len(segment.left_context)
        outcomes = []
        for position in range(start, start + len(segment.files)):
            outcomes += self.process_segment(self.create_segment(sequence, position, position + 1), consume)
        return outcomes

    def _analyze_segment(self, segment: FileSegment) -> list[FileAnalysis]:
        """Several files are processed eagerly, in memory. A single file, which can have any length, is lazy."""
        first_file = segment.files[0]
        results: Iterable[InferenceResult]
        if segment.is_standalone:
            results = analyze_audio(self.monitor, first_file.path, channel=self.channel, explain=self.explain)
            return [FileAnalysis(self.monitor.first_time, results)]

        sample_range = self._get_sample_range(first_file, segment.files[-1])
        sequence = self._select_readable_files(segment, sample_range)
        sample_rate = first_file.sample_rate
        # Start on a step boundary, so that frames and steps are aligned with those of the whole recording.
        first_step = math.ceil(max(sample_range.start, sequence[0].sample_offset) / sample_rate / self.step_seconds)
        start = min(round(first_step * self.step_seconds * sample_rate), first_file.sample_offset)
        aligned_range = _SampleRange(start, sample_range.stop)

        blocks = (block for file in sequence for block in self._read_blocks(file, aligned_range))
        results = analyze_blocks(self.monitor, blocks, sample_rate, first_file.path, self.explain)
        if len(segment.files) > 1:
            results = list(results)
        return [
            self._slice_results(results, (file.sample_offset - start) / sample_rate, file.duration)
            for file in segment.files
        ]

    def _get_sample_range(self, first_file: TimedFile, last_file: TimedFile) -> _SampleRange:
        """Return the samples from `first_file` through `last_file`, extended by the context on each side."""
        end = last_file.sample_offset + last_file.sample_count
        return _SampleRange(
            start=first_file.sample_offset - round(self.left_context_seconds * first_file.sample_rate),
            stop=end + round(self.right_context_seconds * last_file.sample_rate),
        )

    def _select_readable_files(self, segment: FileSegment, sample_range: _SampleRange) -> list[TimedFile]:
        """Return the segment's files with its context, which ends before the nearest unreadable file on each side."""

        def is_readable(file: TimedFile) -> bool:
            try:
                return all(block.size for block in self._read_blocks(file, sample_range))
            except UserError:
                return False

        left_context = list(takewhile(is_readable, reversed(segment.left_context)))
        return [*reversed(left_context), *segment.files, *takewhile(is_readable, segment.right_context)]

    def _read_blocks(self, file: TimedFile, sample_range: _SampleRange) -> Iterator[np.ndarray]:
        start = sample_range.start - file.sample_offset
        stop = min(sample_range.stop - file.sample_offset, file.sample_count)
        return read_blocks(file.path, self.channel, start=start / file.sample_rate, stop=stop / file.sample_rate)

    def _slice_results(self, results: Iterable[InferenceResult], start_time: float, duration: float) -> FileAnalysis:
        """Select the frames and events of the file that starts `start_time` seconds into `results`."""
        start_frame = self._count_frames_before(start_time)
        stop_frame = self._count_frames_before(start_time + duration)

        def iterate_results() -> Iterator[InferenceResult]:
            frame_count = 0
            for result in results:
                frames = slice(max(0, start_frame - frame_count), max(0, stop_frame - frame_count))
                frame_count += len(result.novelty)
                events = _select_events(result.events, start_time, duration)
                yield InferenceResult(result.scores[:, frames], result.novelty[frames], events)

        first_time = self.monitor.first_time + start_frame * self.monitor.hop_seconds - start_time
        return FileAnalysis(first_time, iterate_results())

    def _count_frames_before(self, time: float) -> int:
        return max(0, math.ceil(round((time - self.monitor.first_time) / self.monitor.hop_seconds, 6)))


def _select_events(events: Iterable[Event], start_time: float, duration: float) -> list[Event]:
    """Return the events that overlap the `duration` seconds from `start_time`, with times relative to `start_time`."""
    shifted_events = (
        event._replace(onset=round(event.onset - start_time, 9), offset=round(event.offset - start_time, 9))
        for event in events
        if event.offset > start_time and event.onset < start_time + duration
    )
    # An overlap that disappears in the rounding is floating-point error.
    return [event for event in shifted_events if event.offset > 0 and event.onset < round(duration, 9)]


def _consume_analyses[T](
    files: Iterable[TimedFile], analyses: Iterable[FileAnalysis], consume: FileConsumer[T]
) -> Iterator[FileOutcome[T]]:
    for file, analysis in zip(files, analyses, strict=True):
        try:
            value: T | UserError = consume(file, analysis)
        except (UserError, OSError) as error:
            value = UserError(str(error))
        yield FileOutcome(file.index, value)
