"""The training and validation split. Each side keeps whole recordings, with the other side's time labelled `ignore`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mdetorch.events import BACKGROUND, IGNORE, Event
from mdetorch.intervals import Interval, IntervalSet
from mdetorch.io.corpus import Recording
from mdetorch.io.labels.timeline import merge_overlapping_events

MAX_EVENT_MARGIN_SECONDS = 5.0  # on each side of an event that is moved to validation individually
TOLERANCE_SECONDS = 1e-6  # shorter intervals are rounding errors
INVERSE_GOLDEN_RATIO = 0.618034
# As multiples of the validation fraction:
MIN_FILL = 0.5  # of a class's events and of the duration; below this, validation has too little
TARGET_FILL = 0.9  # of the duration; no more recordings are added from here
MAX_FILL = 1.75  # of the duration


class Split(NamedTuple):
    """`training` has every recording. `validation` has only those with any validation time."""

    training: list[Recording]
    validation: list[Recording]


def ignore_interval(recording: Recording, onset: float, offset: float) -> Recording:
    """Return a copy of `recording` in which `onset` to `offset` seconds is labelled `ignore`."""
    return ignore_intervals(recording, [Interval(onset, offset)])


def ignore_intervals(recording: Recording, intervals: Iterable[Interval]) -> Recording:
    """Return a copy of `recording` in which `intervals`, in seconds, are labelled `ignore`."""
    ignore_events = [Event(onset, offset, IGNORE) for onset, offset in intervals if onset < offset]
    return replace(recording, events=merge_overlapping_events([*recording.events, *ignore_events]))


def get_usable_seconds(recording: Recording) -> float:
    """Return the duration that is not labelled `ignore`."""
    return recording.duration - sum(event.duration for event in recording.events if event.label == IGNORE)


def split_recordings(
    recordings: Sequence[Recording], validation_fraction: float, groups: Sequence[range] = ()
) -> Split:
    """Hold out about `validation_fraction` of the audio for validation.

    Whole recordings are held out if training then keeps at least half of every class. Otherwise the end of each
    recording is. A class with too few validation events also gets intervals around further events.
    Each of `groups` is a range of `recordings` that are consecutive pieces of one recording, and is split as that
    recording would be.
    """
    if not validation_fraction:
        return Split(list(recordings), [])
    sources = [[recordings[index] for index in group] for group in groups] or [[entry] for entry in recordings]
    source_times = _select_validation_times([_concatenate_pieces(pieces) for pieces in sources], validation_fraction)
    split = Split(training=[], validation=[])
    for pieces, source_time in zip(sources, source_times, strict=True):
        for recording, validation_time in zip(pieces, _divide_among_pieces(source_time, pieces), strict=True):
            split.training.append(ignore_intervals(recording, validation_time))
            validation_recording = ignore_intervals(recording, validation_time.complement(0.0, recording.duration))
            if get_usable_seconds(validation_recording) > TOLERANCE_SECONDS:
                split.validation.append(validation_recording)
    return split


def _concatenate_pieces(pieces: Sequence[Recording]) -> Recording:
    """Return a recording with the total duration and all events of `pieces`. Its audio must not be read."""
    events = []
    start = 0.0
    for piece in pieces:
        events += [event._replace(onset=start + event.onset, offset=start + event.offset) for event in piece.events]
        start += piece.duration
    return replace(pieces[0], duration=start, events=events)


def _divide_among_pieces(source_time: IntervalSet, pieces: Sequence[Recording]) -> Iterator[IntervalSet]:
    """Yield the part of `source_time` in each of `pieces`, in seconds from the start of that piece."""
    start = 0.0
    for piece in pieces:
        stop = start + piece.duration
        yield IntervalSet.from_pairs(
            (onset - start, piece.duration if offset == stop else offset - start)
            for onset, offset in source_time.clip(start, stop)
            if offset - onset > TOLERANCE_SECONDS
        )
        start = stop


def _select_validation_times(recordings: Sequence[Recording], validation_fraction: float) -> list[IntervalSet]:
    held_out_indices = _select_whole_recordings(recordings, validation_fraction)
    if held_out_indices:
        split_times = [
            0.0 if index in held_out_indices else recording.duration for index, recording in enumerate(recordings)
        ]
    else:
        split_times = _compute_split_times(recordings, validation_fraction)
    event_intervals = _select_event_intervals(recordings, split_times, validation_fraction)
    return [
        IntervalSet.from_pairs([*intervals, (split_time, recording.duration)])
        for recording, split_time, intervals in zip(recordings, split_times, event_intervals, strict=True)
    ]


def _get_evaluated_events(recording: Recording) -> list[Event]:
    """Return the events that evaluation counts: those of which at most half is ignored."""
    ignored_time = IntervalSet.from_pairs(event for event in recording.events if event.label == IGNORE)
    events = [event for event in recording.events if event.label not in (IGNORE, BACKGROUND)]
    overlaps = ignored_time.compute_overlap([event.onset for event in events], [event.offset for event in events])
    return [event for event, overlap in zip(events, overlaps, strict=True) if 2 * overlap <= event.duration]


def _select_whole_recordings(recordings: Sequence[Recording], fraction: float) -> set[int]:
    """Return the indices of the validation recordings, or an empty set if whole recordings cannot fill `fraction`.

    Recordings are selected for each class, from the rarest, and then regardless of class.
    """
    durations = [get_usable_seconds(recording) for recording in recordings]
    event_counts = [Counter(event.label for event in _get_evaluated_events(recording)) for recording in recordings]
    total_seconds = sum(durations)
    total_counts = sum(event_counts, Counter[str]())
    selected_indices = set[int]()
    selected_seconds = 0.0
    selected_counts = Counter[str]()

    def select_if_allowed(index: int) -> None:
        nonlocal selected_seconds, selected_counts
        seconds = selected_seconds + durations[index]
        counts = selected_counts + event_counts[index]
        fits_duration = selected_seconds < seconds <= MAX_FILL * fraction * total_seconds
        if fits_duration and all(2 * count <= total_counts[label] for label, count in counts.items()):
            selected_indices.add(index)
            selected_seconds = seconds
            selected_counts = counts

    # A low-discrepancy order spreads the selection over a list of any length.
    order = sorted(range(len(recordings)), key=lambda index: (index + 1) * INVERSE_GOLDEN_RATIO % 1)
    for label in sorted(total_counts, key=total_counts.__getitem__):
        for index in order:
            if selected_counts[label] >= MIN_FILL * fraction * total_counts[label]:
                break
            if index not in selected_indices and event_counts[index][label]:
                select_if_allowed(index)
    for index in order:
        if selected_seconds >= TARGET_FILL * fraction * total_seconds:
            break
        if index not in selected_indices:
            select_if_allowed(index)
    return selected_indices if selected_seconds >= MIN_FILL * fraction * total_seconds else set()


def _compute_split_times(recordings: Sequence[Recording], fraction: float) -> list[float]:
    """Return the time at which each recording's validation part begins.

    It is delayed into the first event of any class that would otherwise be missing from training.
    """
    split_times = []
    training_labels = set[str]()
    for recording in recordings:
        split_time = (1 - fraction) * get_usable_seconds(recording)
        for event in recording.events:
            if event.label == IGNORE and event.onset <= split_time:
                split_time += event.duration
        split_times.append(split_time)
        training_labels.update(event.label for event in recording.events if event.offset <= split_time)
    for index, recording in enumerate(recordings):
        for event in recording.events:
            if event.label != IGNORE and event.label not in training_labels:
                training_labels.add(event.label)
                split_times[index] = max(split_times[index], event.onset + (1 - fraction) * event.duration)
    return split_times


def _select_event_intervals(
    recordings: Sequence[Recording], split_times: Sequence[float], fraction: float
) -> list[list[Interval]]:
    """Return further validation intervals for each recording, for the classes with too few events after `split_times`.

    Such a class gets its last events, up to `fraction` of them. Training keeps at least half of every class.
    """
    events_by_recording = [_get_evaluated_events(recording) for recording in recordings]
    events = [event for recording_events in events_by_recording for event in recording_events]
    recording_indices = np.repeat(np.arange(len(recordings)), [len(group) for group in events_by_recording])
    onsets = np.array([event.onset for event in events], dtype=float)
    offsets = np.array([event.offset for event in events], dtype=float)
    midpoints = (onsets + offsets) / 2
    _, class_indices = np.unique([event.label for event in events], return_inverse=True)
    total_counts = np.bincount(class_indices)
    is_validation = midpoints > np.array(split_times)[recording_indices]
    validation_counts = np.bincount(class_indices[is_validation], minlength=len(total_counts))

    intervals: list[list[Interval]] = [[] for _ in recordings]
    for class_index in total_counts.argsort(kind="stable"):
        if validation_counts[class_index] >= MIN_FILL * fraction * total_counts[class_index]:
            continue
        target_count = max(1, round(fraction * total_counts[class_index]))
        for event_index in np.flatnonzero(class_indices == class_index)[::-1]:
            if is_validation[event_index] or validation_counts[class_index] >= target_count:
                continue
            recording_index = recording_indices[event_index]
            peers = slice(*recording_indices.searchsorted([recording_index, recording_index + 1]))
            duration = recordings[recording_index].duration
            interval = _add_event_margins(events[event_index], onsets[peers], offsets[peers], duration)
            is_added = (interval.start < midpoints[peers]) & (midpoints[peers] < interval.stop) & ~is_validation[peers]
            added_counts = np.bincount(class_indices[peers][is_added], minlength=len(total_counts))
            if (2 * (validation_counts + added_counts) <= total_counts)[added_counts > 0].all():
                validation_counts += added_counts
                is_validation[peers] |= is_added
                intervals[recording_index].append(interval)
    return intervals


def _add_event_margins(event: Event, onsets: np.ndarray, offsets: np.ndarray, duration: float) -> Interval:
    """Extend `event` halfway to the adjacent events of its recording, by at most `MAX_EVENT_MARGIN_SECONDS`."""
    previous_offset = offsets[offsets <= event.onset].max(initial=-np.inf)
    next_onset = onsets[onsets >= event.offset].min(initial=np.inf)
    return Interval(
        start=max(0.0, event.onset - MAX_EVENT_MARGIN_SECONDS, float(previous_offset + event.onset) / 2),
        stop=min(duration, event.offset + MAX_EVENT_MARGIN_SECONDS, float(event.offset + next_onset) / 2),
    )
