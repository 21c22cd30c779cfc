"""One recording's labels, both as the rows of its label file and as training interprets those rows."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from mdetorch.events import IGNORE, REVIEWED, Event
from mdetorch.io.labels.annotations import Annotation, LabelFile
from mdetorch.io.labels.timeline import compute_ignore_events, convert_annotations
from mdetorch.review.decisions import erase_time
from mdetorch.review.recordings import AudioSource
from mdetorch.review.spans import to_interval_set


class LocatedEvent(NamedTuple):
    """An event and its one-based line number in a label file."""

    line: int
    event: Event


@dataclass
class LabelDocument:
    """The labels of `source`, stored at `path`.

    In `events`, all time that training may use is covered by a `reviewed` event. `rows` are the events that the file
    contains, in which that may be implicit: a file without `reviewed` rows labels its whole recording, unless an
    `ignore` row covers the whole recording.
    """

    source: AudioSource
    path: Path
    error: str = ""  # why the labels cannot be changed
    had_labels: bool = False  # whether the recording had timed labels when they were loaded
    rows: list[Event] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    implicit_regions: list[Event] = field(default_factory=list)  # of a file without `reviewed` rows

    def load_files(self, files: Sequence[LabelFile], spellings: Mapping[str, str]) -> None:
        """Set `rows` and `events` from the recording's label files, and `path` to that of the first."""
        source = self.source
        self.path = files[0].path
        self.had_labels = True
        rows: set[Event] = set()
        ignore_events = []
        for file in files:
            labels = convert_annotations(file, source.duration, source.sample_rate, Counter(), source.time_expansion)
            ignore_events += compute_ignore_events(replace(labels, point_labels=[]), source.duration, Counter())
            rows.update(event for _, event in extract_events(file.annotations[""], file.unit, source, spellings))
        self.rows = sorted(rows)
        ignored_time = to_interval_set(ignore_events)
        if any(row.label == REVIEWED for row in rows):
            self.events = erase_time(self.rows, REVIEWED, ignored_time)
        elif self._create_full_event(IGNORE) in rows:
            self.events = sorted(rows - {self._create_full_event(IGNORE)})
        else:
            self.implicit_regions = erase_time([self._create_full_event(REVIEWED)], REVIEWED, ignored_time)
            self.events = sorted([*rows, *self.implicit_regions])

    def to_rows(self, events: list[Event]) -> list[Event]:
        """Return the rows that represent `events` in the file. Regions that were implicit stay so while unchanged."""
        reviewed_events = {event for event in events if event.label == REVIEWED}
        if not reviewed_events:
            return sorted({*events, self._create_full_event(IGNORE)})
        other_events = [event for event in events if event.label != REVIEWED]
        removes_all_rows = bool(self.rows) and not other_events
        if reviewed_events == set(self.implicit_regions) and not removes_all_rows:
            return other_events
        return events

    def _create_full_event(self, label: str) -> Event:
        return Event(0.0, round(self.source.duration, 6), label)


def extract_events(
    annotations: Sequence[Annotation], unit: str, source: AudioSource, spellings: Mapping[str, str]
) -> Iterator[LocatedEvent]:
    """Yield the editable events, in seconds: not weak labels, a detector's predictions or other channels' events."""
    units_per_second = source.get_units_per_second(unit)
    for annotation in annotations:
        is_on_channel = source.channel is None or annotation.channel in (None, source.channel)
        if annotation.kind == "event" and not annotation.is_prediction and is_on_channel:
            onset = round(annotation.onset / units_per_second, 6)
            offset = round(annotation.offset / units_per_second, 6)
            label = spellings.get(annotation.label, annotation.label)
            yield LocatedEvent(annotation.line, Event(onset, offset, label))
