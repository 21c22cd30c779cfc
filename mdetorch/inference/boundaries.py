"""Events that cross the boundary between consecutive files."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from mdetorch.events import Event
from mdetorch.io.consecutive import TimedFile

MIN_EXTENSION_SECONDS = 1e-3


class FileEvents(NamedTuple):
    """A file and its events, with times in seconds from the start of that file."""

    file: TimedFile
    events: list[Event]


class _OpenEvent(NamedTuple):
    """The location of an event that continues into the next file: `origin.events[event_index]`."""

    origin: FileEvents
    event_index: int


def merge_boundary_events(detections: Iterable[tuple[TimedFile, Sequence[Event]]]) -> Iterator[FileEvents]:
    """Extend each event to its true offset, across any number of files. A file is yielded once its events have ended.

    An event that continues from an earlier file keeps its negative onset, which marks it as a duplicate. If the
    earlier file is not in `detections`, the onset becomes 0.
    """
    pending: list[FileEvents] = []
    open_events: dict[str, _OpenEvent] = {}  # by label
    previous_index = None
    for file, events in detections:
        if file.previous_index != previous_index:
            open_events = {}
        current = FileEvents(file, list(events))
        open_events = _merge_continuations(current, open_events)
        previous_index = file.index
        pending.append(current)
        if not open_events:
            yield from pending
            pending = []
    yield from pending


def clip_event_to_file(event: Event, file: TimedFile, overrun_seconds: float) -> Event | None:
    """Return the part of `event` that belongs in the label file of `file`.

    Returns None for an event from an earlier file that ends within the first `overrun_seconds`: it is labelled once,
    in the file where it begins.
    """
    if event.onset < 0 and event.offset <= overrun_seconds:
        return None
    return event._replace(onset=max(0.0, event.onset), offset=min(event.offset, file.duration or math.inf))


def _merge_continuations(current: FileEvents, open_events: dict[str, _OpenEvent]) -> dict[str, _OpenEvent]:
    """Extend `open_events` in place by their continuations in `current`, and return those open at its end."""
    file = current.file
    next_open_events = {}
    for event_index, event in enumerate(current.events):
        location = _OpenEvent(current, event_index)
        if event.onset < 0 and event.label in open_events:
            location = open_events[event.label]
            origin, origin_index = location
            file_start = (file.sample_offset - origin.file.sample_offset) / file.sample_rate
            origin.events[origin_index] = _extend_event(origin.events[origin_index], event, file_start)
        elif event.onset < 0:
            current.events[event_index] = event._replace(onset=0.0)
        if event.offset > file.duration > 0:
            next_open_events[event.label] = location
    return next_open_events


def _extend_event(event: Event, continuation: Event, file_start: float) -> Event:
    """Extend `event` by its `continuation` in the file that starts at `file_start`. Scores are averaged over time."""
    offset = file_start + continuation.offset
    added_seconds = offset - event.offset
    if added_seconds < MIN_EXTENSION_SECONDS:
        return event
    score = (event.score * event.duration + continuation.score * added_seconds) / (event.duration + added_seconds)
    return event._replace(offset=offset, score=score)
