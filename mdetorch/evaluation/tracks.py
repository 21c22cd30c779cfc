"""Reference and detected events of many recordings, concatenated on one time axis of millisecond ticks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mdetorch.events import BACKGROUND, IGNORE, IRREGULAR, Event
from mdetorch.intervals import IntervalSet
from mdetorch.io.corpus import Recording

TICKS_PER_SECOND = 1000

# `onset` and `offset` are seconds within the recording. `start` and `stop` are ticks on the common time axis.
EVENT_DTYPE = np.dtype(
    [("recording_index", int), ("onset", float), ("offset", float), ("score", float), ("start", int), ("stop", int)]
)

# How an alarm compares with the reference.
FALSE_ALARM = "false alarm"
PARTLY_IGNORED = "partly ignored"
TRUE_ALARM = IRREGULAR


@dataclass(frozen=True)
class Track:
    """One label of the reference or of the detections.

    `events` holds the evaluated events as `EVENT_DTYPE`, sorted by onset. `intervals` excludes ignored time.
    """

    events: np.ndarray
    intervals: IntervalSet


class Alarms(NamedTuple):
    """Detected `irregular` events as `EVENT_DTYPE`, each with `TRUE_ALARM`, `FALSE_ALARM` or `PARTLY_IGNORED`."""

    events: np.ndarray
    outcomes: np.ndarray


class EventTracks:
    """The `reference` and `detected` tracks of each label, for `recordings` and one list of `detections` for each.

    - `labels`: background, the `event_classes`, and irregular. `event_labels` is the same without background.
    - `event_classes`: those of the `labels` argument, then any others in the reference or in the detections.
    - `reference_classes`: the event classes that occur in the reference, sorted.
    - `starts`, `stops`: each recording's bounds, in ticks.
    - `evaluated`: all recorded time but the `ignored` time.
    """

    def __init__(
        self, recordings: Sequence[Recording], detections: Sequence[Sequence[Event]], labels: Sequence[str] = ()
    ) -> None:
        self.recordings = recordings
        lengths = np.array([int(recording.duration * TICKS_PER_SECOND) for recording in recordings], int)
        # Each recording starts on a whole second, at least one second after the end of the previous one.
        padded_lengths = (lengths // TICKS_PER_SECOND + 2) * TICKS_PER_SECOND
        self.starts = np.cumsum(padded_lengths) - padded_lengths
        self.stops = self.starts + lengths

        reference = self._group_by_label([recording.events for recording in recordings])
        detected = self._group_by_label(detections)
        self._alarm_events = _drop_continued_events(detected.get(IRREGULAR, _create_empty_table()))
        self.ignored = _to_intervals(reference.pop(IGNORE, _create_empty_table()))
        self.evaluated = IntervalSet.from_bounds(self.starts, self.stops) - self.ignored

        self.reference_classes = sorted(set(reference) - {IRREGULAR})
        all_labels = dict.fromkeys([*labels, *self.reference_classes, *detected])
        self.event_classes = [label for label in all_labels if label not in (BACKGROUND, IRREGULAR)]
        self.event_labels = [*self.event_classes, IRREGULAR]
        self.labels = [BACKGROUND, *self.event_labels]
        self.reference = self._build_tracks(reference)
        self.detected = self._build_tracks(detected)

    @property
    def evaluated_seconds(self) -> float:
        return self.evaluated.length / TICKS_PER_SECOND

    def count_evaluated_recordings(self) -> int:
        """Count the recordings that have some time that is not ignored."""
        return int((self.compute_recording_overlap(self.evaluated) > 0).sum())

    def compute_recording_overlap(self, intervals: IntervalSet) -> np.ndarray:
        """Return the ticks of `intervals` within each recording."""
        return intervals.compute_overlap(self.starts, self.stops)

    def assign_ticks(self, events: np.ndarray) -> np.ndarray:
        """Set `start` and `stop` of `events` in place, clipped to each event's recording, and return `events`."""
        start = self.starts[events["recording_index"]]
        stop = self.stops[events["recording_index"]]
        events["start"] = np.clip(start + np.rint(events["onset"] * TICKS_PER_SECOND), start, stop)
        events["stop"] = np.clip(start + np.rint(events["offset"] * TICKS_PER_SECOND), start, stop)
        return events

    def select_evaluated_events(self, events: np.ndarray) -> np.ndarray:
        """Drop the `events` that are more than half in ignored time, or that continue from the previous recording."""
        ignored_ticks = self.ignored.compute_overlap(events["start"], events["stop"])
        return _drop_continued_events(events[2 * ignored_ticks <= events["stop"] - events["start"]])

    def find_misses(self, label: str) -> IntervalSet:
        """Return the time where `label` is in the reference but was not detected."""
        return self.reference[label].intervals - self.detected[label].intervals

    def find_false_positives(self, label: str) -> IntervalSet:
        """Return the time where `label` was detected but is not in the reference."""
        return self.detected[label].intervals - self.reference[label].intervals

    def find_errors(self) -> IntervalSet:
        """Return the time where the set of detected labels differs from the reference."""
        misses = [self.find_misses(label) for label in self.event_labels]
        false_positives = [self.find_false_positives(label) for label in self.event_labels]
        return IntervalSet.union([*misses, *false_positives])

    def classify_alarms(self) -> Alarms:
        """Compare the evaluated `irregular` detections with the reference.

        An alarm that overlaps ignored time is no false alarm, unless it also covers a second of evaluated time.
        """
        starts = self._alarm_events["start"]
        stops = self._alarm_events["stop"]
        evaluated_ticks = self.evaluated.compute_overlap(starts, stops)
        is_long = evaluated_ticks >= TICKS_PER_SECOND
        outcomes = np.where(is_long | (evaluated_ticks == stops - starts), FALSE_ALARM, PARTLY_IGNORED)
        is_true = self.reference[IRREGULAR].intervals.compute_overlap(starts, stops) > 0
        outcomes = np.where(is_true, TRUE_ALARM, outcomes)
        is_evaluated = is_long | (2 * evaluated_ticks >= stops - starts)
        return Alarms(self._alarm_events[is_evaluated], outcomes[is_evaluated])

    def _group_by_label(self, events_by_recording: Sequence[Sequence[Event]]) -> dict[str, np.ndarray]:
        rows_by_label: dict[str, list[tuple]] = defaultdict(list)
        for recording_index, events in enumerate(events_by_recording):
            for event in events:
                rows_by_label[event.label].append((recording_index, event.onset, event.offset, event.score, 0, 0))
        rows_by_label.pop(BACKGROUND, None)
        return {label: self.assign_ticks(np.array(sorted(rows), EVENT_DTYPE)) for label, rows in rows_by_label.items()}

    def _build_tracks(self, events_by_label: dict[str, np.ndarray]) -> dict[str, Track]:
        tracks = {}
        for label in self.event_labels:
            events = events_by_label.get(label, _create_empty_table())
            tracks[label] = Track(self.select_evaluated_events(events), _to_intervals(events) - self.ignored)
        background = self.evaluated - IntervalSet.union(track.intervals for track in tracks.values())
        return {BACKGROUND: Track(_create_empty_table(), background), **tracks}


def _create_empty_table() -> np.ndarray:
    return np.zeros(0, EVENT_DTYPE)


def _drop_continued_events(events: np.ndarray) -> np.ndarray:
    """Drop events with a negative onset: they are counted in the earlier recording where they begin."""
    return events[events["onset"] >= 0]


def _to_intervals(events: np.ndarray) -> IntervalSet:
    return IntervalSet.from_bounds(events["start"], events["stop"])
