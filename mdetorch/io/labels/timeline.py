"""Conversion of a label file's annotations to the events of one recording.

Functions with a `note_counts` parameter count the labels that they adjust or drop in it, keyed by the `*_NOTE` texts.
"""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from mdetorch.errors import UserError
from mdetorch.events import IGNORE, REVIEWED, Event, merge_bands
from mdetorch.intervals import Interval, IntervalSet
from mdetorch.io.labels.annotations import LabelFile
from mdetorch.io.labels.frequencies import convert_band
from mdetorch.io.labels.times import PLAYED, get_units_per_second

POINT_RADIUS_SECONDS = 0.25
OVERLAP_TOLERANCE_SECONDS = 1e-9  # an offset computed as onset + duration has a rounding error

POINT_LABEL_NOTE = f"point labels have no duration, so the {POINT_RADIUS_SECONDS:g} s on each side of them is ignored"
WEAK_LABEL_NOTE = "weak labels have no onset and offset, so they are not used and their time is ignored"
PREDICTION_NOTE = "unreviewed detector rows are not used, and their time is ignored (see data.use_detections)"
OTHER_CHANNEL_NOTE = "events on channels other than data.channel were dropped"
TIME_EXPANSION_NOTE = "label files have playback times of time-expanded audio, which were converted to real time"
OUT_OF_RANGE_NOTE = "events slightly outside their recording were dropped"
UNREVIEWED_NOTE = f"events outside the `{REVIEWED}` intervals were dropped"
MERGED_NOTE = "events overlapped another event of the same class and were merged with it"


@dataclass
class RecordingLabels:
    """The labels of one recording by type, in seconds and clipped to its duration.

    Attributes:
        events: Labels with an onset and a later offset.
        point_labels: Labels of zero duration.
        weak_labels: Intervals in which a class occurs at an unknown time.
        predictions: Unreviewed detector output.
        scored_regions: `reviewed` events from a UEM file, which restrict all other labels. They are not clipped.
    """

    events: list[Event] = field(default_factory=list)
    point_labels: list[Event] = field(default_factory=list)
    weak_labels: list[Event] = field(default_factory=list)
    predictions: list[Event] = field(default_factory=list)
    scored_regions: list[Event] = field(default_factory=list)

    def extend(self, other: RecordingLabels) -> None:
        """Append all labels of `other`."""
        self.events += other.events
        self.point_labels += other.point_labels
        self.weak_labels += other.weak_labels
        self.predictions += other.predictions
        self.scored_regions += other.scored_regions


def convert_annotations(
    label_file: LabelFile,
    duration: float,
    sample_rate: int,
    note_counts: Counter[str],
    time_expansion: int = 1,
    channel: int | None = None,
) -> RecordingLabels:
    """Convert `label_file.annotations[""]` to real seconds, and clip them to a recording of `duration` seconds.

    Manually drawn labels may exceed the recording by 1 s of playback time or 5% of `duration`, whichever is larger.
    A larger excess suggests a wrong time unit and raises `UserError`. Labels on other channels than `channel` are
    dropped.
    """
    tolerance = compute_overrun_tolerance(duration, time_expansion)
    units_per_second = get_units_per_second(label_file.unit, sample_rate, time_expansion)
    frequency_scale = time_expansion if label_file.unit == PLAYED else 1
    annotations = label_file.annotations[""]
    note_counts[TIME_EXPANSION_NOTE] += int(bool(annotations) and frequency_scale > 1)

    labels = RecordingLabels()
    out_of_range_count = 0
    for annotation in annotations:
        onset = annotation.onset / units_per_second
        offset = annotation.offset / units_per_second
        may_exceed_duration = (
            annotation.end_file
            or annotation.file_start is not None
            or annotation.kind == "weak"
            or annotation.is_prediction
            or annotation.label == REVIEWED
            or offset == math.inf
        )
        if onset < -tolerance or (onset if may_exceed_duration else offset) > duration + tolerance:
            raise UserError(
                f"{label_file.format_location(annotation.line)}: {onset:g} to {offset:g} s is outside the recording, "
                f"whose duration is {duration:g} s. {_format_time_unit_hint(time_expansion)}"
            )
        if channel is not None and annotation.channel not in (None, channel):
            note_counts[OTHER_CHANNEL_NOTE] += 1
            continue
        if offset < 0 or onset > duration or (onset < offset and (offset == 0 or onset == duration)):
            out_of_range_count += 1
            continue

        band = convert_band(annotation.band, frequency_scale, sample_rate)
        event = Event(max(onset, 0.0), min(offset, duration), annotation.label).with_band(band)
        if annotation.is_prediction:
            labels.predictions.append(event)
        elif annotation.kind == "weak":
            labels.weak_labels.append(event)
        elif onset == offset:
            labels.point_labels.append(event)
        else:
            labels.events.append(event)

    if annotations and out_of_range_count == len(annotations):
        raise UserError(f"{label_file.format_location(annotations[0].line)}: every label is outside the recording.")
    note_counts[OUT_OF_RANGE_NOTE] += out_of_range_count
    return labels


def compute_overrun_tolerance(duration: float, time_expansion: int) -> float:
    """Return the real seconds by which a label may exceed a recording of `duration` seconds."""
    return max(1.0 / time_expansion, duration / 20)


def merge_overlapping_events(events: Iterable[Event]) -> list[Event]:
    """Sort `events` and replace overlapping events of one class with their union, merging their bands.

    Unlike the intervals of an `IntervalSet`, events that only touch stay separate.
    """
    merged: list[Event] = []
    last_index_by_label: dict[str, int] = {}
    for event in sorted(events):
        index = last_index_by_label.get(event.label)
        if index is not None and event.onset < merged[index].offset - OVERLAP_TOLERANCE_SECONDS:
            previous = merged[index]
            band = merge_bands(previous.band, event.band)
            merged[index] = previous._replace(offset=max(previous.offset, event.offset)).with_band(band)
        else:
            last_index_by_label[event.label] = len(merged)
            merged.append(event)
    return sorted(merged)


def get_unresolved_weak_labels(labels: RecordingLabels, duration: float) -> list[Event]:
    """Return the weak labels, except those that span the whole recording and whose class also has timed events."""
    timed_classes = {event.label for event in labels.events}
    return [weak for weak in labels.weak_labels if weak.label not in timed_classes or weak.duration < duration]


def compute_ignore_events(labels: RecordingLabels, duration: float, note_counts: Counter[str]) -> list[Event]:
    """Return `ignore` events for the time around point labels, weak labels and predictions that no event covers."""
    weak_labels = get_unresolved_weak_labels(labels, duration)
    note_counts[POINT_LABEL_NOTE] += len(labels.point_labels)
    note_counts[WEAK_LABEL_NOTE] += len(weak_labels)
    note_counts[PREDICTION_NOTE] += len(labels.predictions)

    uncertain = [
        Event(max(0.0, point.onset - POINT_RADIUS_SECONDS), min(duration, point.onset + POINT_RADIUS_SECONDS), IGNORE)
        for point in (*labels.point_labels, *labels.predictions)
        if not point.duration
    ]
    uncertain += [Event(event.onset, event.offset, IGNORE) for event in weak_labels + labels.predictions]
    if not uncertain:
        return []

    # Subtracted per event, since an `IntervalSet` would join the events that touch.
    labelled_intervals = list(IntervalSet.from_pairs(event for event in labels.events if event.label != REVIEWED))
    ignore_events = []
    for event in merge_overlapping_events(uncertain):
        onset = event.onset
        for interval in _find_overlapping_intervals(labelled_intervals, event):
            ignore_events.append(Event(onset, interval.start, IGNORE))
            onset = interval.stop
        ignore_events.append(Event(onset, event.offset, IGNORE))
    return [event for event in ignore_events if event.duration > 0]


def ignore_unreviewed_time(events: list[Event], duration: float, note_counts: Counter[str]) -> list[Event]:
    """Replace the `reviewed` events with `ignore` events over their complement, and drop the events outside them.

    Without any `reviewed` event, the whole recording counts as reviewed and `events` is returned unchanged.
    """
    reviewed_events = [event for event in events if event.label == REVIEWED]
    if not reviewed_events:
        return events
    reviewed_time = IntervalSet.from_pairs(reviewed_events)
    reviewed_intervals = list(reviewed_time)
    result = [Event(start, stop, IGNORE) for start, stop in reviewed_time.complement(0.0, duration)]
    for event in events:
        if event.label == REVIEWED:
            continue
        if any(_find_overlapping_intervals(reviewed_intervals, event)):
            result.append(event)
        elif event.label != IGNORE:
            note_counts[UNREVIEWED_NOTE] += 1
    return merge_overlapping_events(result)


def _find_overlapping_intervals(intervals: list[Interval], event: Event) -> Iterator[Interval]:
    """Yield those of the sorted, disjoint `intervals` that overlap `event`."""
    index = bisect_right(intervals, event.onset, key=lambda interval: interval.stop)
    while index < len(intervals) and intervals[index].start < event.offset:
        yield intervals[index]
        index += 1


def _format_time_unit_hint(time_expansion: int) -> str:
    if time_expansion > 1:
        return (
            f"Its time expansion factor is {time_expansion}. "
            "If the times are those that an audio editor displays, set data.time_unit=played."
        )
    return "If the times are not in seconds, set data.time_unit to ms or samples."
