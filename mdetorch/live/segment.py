"""A continuous segment of one input's audio: its inference stream, and the records of its events."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from mdetorch.events import IRREGULAR, Event
from mdetorch.live.clips import ClipDirectory, ClipRecorder
from mdetorch.live.items import Chunk, SampleLocation
from mdetorch.live.records import Record, create_record, format_time
from mdetorch.monitor import Monitor

LATENCY_MARGIN_SECONDS = 1.0


class _ChunkStart(NamedTuple):
    position: float  # seconds from the start of the segment
    location: SampleLocation


class _EventStart(NamedTuple):
    time: datetime
    location: SampleLocation


class ContinuousSegment:
    """The audio of an input between two interruptions.

    `start_position` is the input's total duration before this segment, in seconds. It is added to the onsets and
    offsets in records.
    """

    def __init__(
        self,
        input_name: str,
        monitor: Monitor,
        sample_rate: int,
        start_position: float,
        clip_directory: ClipDirectory | None,
    ) -> None:
        self.input_name = input_name
        self.sample_rate = sample_rate
        self.start_position = start_position
        self.stream = monitor.stream(sample_rate)
        # The longest time from an event's onset to its "start" record.
        self._max_latency = (
            self.stream.delay + monitor.pipeline.event_decoder.get_max_latency() + LATENCY_MARGIN_SECONDS
        )
        self._clip_recorder = clip_directory and ClipRecorder(
            clip_directory, input_name, sample_rate, self._max_latency
        )
        self._sample_count = 0
        self._chunk_starts: deque[_ChunkStart] = deque()  # of the chunks within `_max_latency`
        self._open_event_starts: dict[tuple[str, float], _EventStart] = {}  # by label and onset

    @property
    def duration(self) -> float:
        return self._sample_count / self.sample_rate

    @property
    def open_labels(self) -> list[str]:
        """The label of each open event. Other threads may read this, so it iterates over a copy."""
        return [label for label, _ in list(self._open_event_starts)]

    def append_chunks(self, chunks: list[Chunk], channel_slice: slice) -> np.ndarray:
        """Record the chunks' locations, and return their samples [channel, sample] for `stream` to process."""
        while len(self._chunk_starts) > 1 and self._chunk_starts[1].position < self.duration - self._max_latency:
            self._chunk_starts.popleft()
        for chunk in chunks:
            self._chunk_starts.append(_ChunkStart(self.duration, chunk.location))
            self._sample_count += chunk.samples.shape[1]
        samples = np.concatenate([chunk.samples[channel_slice] for chunk in chunks], 1)
        if self._clip_recorder:
            self._clip_recorder.append_samples(samples)
        return samples

    def generate_records(self, finished_events: list[Event], is_final: bool = False) -> Iterator[Record]:
        """Yield the records of `finished_events`, of newly opened events, and of the clips that are now complete."""
        for event in finished_events:
            if not self._is_started(event):
                yield self._start_event(event)
            yield self._end_event(event)
        if not is_final:
            for event in self.stream.open_events:
                if not self._is_started(event):
                    yield self._start_event(event)
        if self._clip_recorder:
            for onset, fields in self._clip_recorder.save_completed_clips(is_final):
                yield create_record("clip", self.input_name, event_onset=self._to_input_position(onset), **fields)

    def _is_started(self, event: Event) -> bool:
        return (event.label, event.onset) in self._open_event_starts

    def _start_event(self, event: Event) -> Record:
        location = self._locate_position(event.onset)
        time = _get_record_time(location)
        self._open_event_starts[event.label, event.onset] = _EventStart(time, location)
        if self._clip_recorder and event.label == IRREGULAR:
            self._clip_recorder.start_clip(event.onset, time)
        return create_record("start", self.input_name, time, **self._build_event_fields(event, location))

    def _end_event(self, event: Event) -> Record:
        start = self._open_event_starts.pop((event.label, event.onset))
        if self._clip_recorder and event.label == IRREGULAR:
            self._clip_recorder.end_clip(event.onset, event.offset)
        return create_record(
            "end",
            self.input_name,
            _get_record_time(self._locate_position(event.offset)),
            **self._build_event_fields(event, start.location),
            started=format_time(start.time),
            offset=self._to_input_position(event.offset),
            score=round(event.score, 4),
        )

    def _build_event_fields(self, event: Event, onset_location: SampleLocation) -> dict[str, Any]:
        fields: dict[str, Any] = {"label": event.label}
        if event.label == IRREGULAR:
            fields["reason"] = event.reason
        if onset_location.file:
            fields["file"] = onset_location.file
            fields["file_onset"] = round(onset_location.file_seconds, 6)
        fields["onset"] = self._to_input_position(event.onset)
        if event.band:
            fields["band"] = [round(frequency, 1) for frequency in event.band]
        return fields

    def _locate_position(self, position: float) -> SampleLocation:
        index = bisect_right(self._chunk_starts, position, key=lambda chunk_start: chunk_start.position) - 1
        chunk_start = self._chunk_starts[max(0, index)]
        return chunk_start.location.add_seconds(position - chunk_start.position)

    def _to_input_position(self, position: float) -> float:
        return round(self.start_position + position, 6)


def _get_record_time(location: SampleLocation) -> datetime:
    """Return the location's time in UTC, or the current time if it has none. A naive time stays naive."""
    time = location.time or datetime.now(UTC)
    return time.astimezone(UTC) if time.tzinfo else time
