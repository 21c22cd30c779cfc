"""Pure functions that apply decisions to a recording's labels, and that derive decisions from its labels.

The labels are a list of events. Those labelled `reviewed` mark the time that training may use, and are of two kinds:

- A *marker* lies within another event, and confirms that event alone.
- A *region* is any other `reviewed` event. All unlabelled time in a region is background.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from mdetorch.events import BACKGROUND, REVIEWED, Event
from mdetorch.intervals import IntervalSet
from mdetorch.review.spans import (
    TICKS_PER_SECOND,
    get_times,
    is_mostly_covered,
    is_nested,
    is_overlapping,
    match_spans,
    to_event,
    to_interval_set,
    to_spans,
)

UNDECIDED = ""
NO_EVENT = -1
MIN_MARKER_TICKS = 100  # the length of the marker of an event that undecided detections cover entirely


class Assignments(NamedTuple):
    """For each span, its assigned label or `UNDECIDED`, and the index of its matching event or `NO_EVENT`."""

    labels: np.ndarray
    event_indices: np.ndarray


def compute_assignments(spans: np.ndarray, events: Sequence[Event]) -> Assignments:
    """Return the label that `events` assign to each of `spans` [span, 2], which are in ticks.

    A span is decided if it matches an event that overlaps reviewed time, or if most of it lies in regions.
    """
    event_spans = to_spans(events)
    event_labels = np.array([event.label for event in events], object)
    reviewed_time = IntervalSet.from_pairs(event_spans[event_labels == REVIEWED])
    confirmed_indices = np.flatnonzero((event_labels != REVIEWED) & is_overlapping(event_spans, reviewed_time))

    labels = np.full(len(spans), UNDECIDED, object)
    regions = IntervalSet.from_pairs(event_spans[_is_region(events)])
    indices_in_regions = np.flatnonzero(is_mostly_covered(spans, regions))
    labels[indices_in_regions] = BACKGROUND
    for label in sorted(set(event_labels[confirmed_indices]) - {BACKGROUND}):
        label_time = IntervalSet.from_pairs(event_spans[event_labels == label])
        labels[indices_in_regions[is_mostly_covered(spans[indices_in_regions], label_time)]] = label

    matches = match_spans(spans, event_spans[confirmed_indices])
    matched_event_indices = confirmed_indices[matches.other_indices]
    labels[matches.span_indices] = event_labels[matched_event_indices]
    event_indices = np.full(len(spans), NO_EVENT)
    event_indices[matches.span_indices] = matched_event_indices
    return Assignments(labels, event_indices)


def apply_decisions(
    events: Sequence[Event],
    spans: np.ndarray,
    assignments: Assignments,
    new_labels: Mapping[int, str],
    known_class_mask: np.ndarray,
) -> list[Event]:
    """Return `events` after assigning `new_labels`, by index, to `spans`, whose current state is `assignments`.

    The label `UNDECIDED` clears a decision. `known_class_mask` marks the spans that are detections of a known class.
    While one is undecided, its time stays unreviewed even under another event, so that training does not treat the
    class as absent there.
    """
    new_events = []
    replaced_events = set()
    indices_to_erase: defaultdict[str, list[int]] = defaultdict(list)
    for index, label in new_labels.items():
        event_index = assignments.event_indices[index]
        old_label = assignments.labels[index]
        if event_index != NO_EVENT:
            replaced_events.add(events[event_index])
        elif old_label not in (label, UNDECIDED):
            indices_to_erase[old_label].append(index)
        if label == UNDECIDED:
            indices_to_erase[REVIEWED].append(index)
        elif event_index != NO_EVENT:
            new_events.append(events[event_index]._replace(label=label))
        elif label != old_label:
            new_events.append(to_event(spans[index], label))

    new_times = set(map(get_times, new_events))
    replaced_events.update(event for event in events if event.label != REVIEWED and get_times(event) in new_times)
    remaining_events = _remove_events(events, replaced_events)
    for label, indices in indices_to_erase.items():
        remaining_events = erase_time(remaining_events, label, IntervalSet.from_pairs(spans[indices]))

    is_undecided = assignments.labels == UNDECIDED
    pending_mask = known_class_mask & is_undecided & is_overlapping(spans, to_interval_set(new_events))
    pending_mask[list(new_labels)] = False
    return _add_events(remaining_events, new_events, pending_time=IntervalSet.from_pairs(spans[pending_mask]))


def replace_event(events: Sequence[Event], original: Event | None, replacement: Event | None) -> list[Event]:
    """Return `events` with one event or region replaced, created (no `original`) or deleted (no `replacement`)."""
    remaining_events = _remove_events(events, {original} if original else set())
    return _add_events(remaining_events, [replacement] if replacement else [], pending_time=IntervalSet())


def erase_time(events: Sequence[Event], label: str, intervals: IntervalSet) -> list[Event]:
    """Subtract `intervals`, in ticks, from the events with `label`, and return all events sorted."""
    spans = to_spans(events)
    remaining_events = []
    for event, span, overlaps in zip(events, spans, is_overlapping(spans, intervals), strict=True):
        if overlaps and event.label == label:
            remaining_events += [to_event(interval, label) for interval in intervals.complement(*span)]
        else:
            remaining_events.append(event)
    return sorted(remaining_events)


def get_regions(events: Sequence[Event]) -> list[Event]:
    """Return the `reviewed` events that are regions, without the markers."""
    return list(compress(events, _is_region(events)))


def get_reviewed_time(events: Iterable[Event]) -> IntervalSet:
    """Return the time, in ticks, of all regions and markers."""
    return to_interval_set(event for event in events if event.label == REVIEWED)


def compute_background_seconds(events: Sequence[Event]) -> float:
    """Return the duration of the reviewed time that is unlabelled or labelled `background`."""
    foreground = to_interval_set(event for event in events if event.label not in (REVIEWED, BACKGROUND))
    return (get_reviewed_time(events) - foreground).length / TICKS_PER_SECOND


def _add_events(events: list[Event], new_events: list[Event], pending_time: IntervalSet) -> list[Event]:
    """Add `new_events`, with markers for those that regions do not cover. The markers exclude `pending_time`."""
    regions = IntervalSet.from_pairs(to_spans(events)[_is_region(events)])
    spans = to_spans(event for event in new_events if event.label != REVIEWED)
    onsets, offsets = spans.T
    spans = spans[regions.compute_overlap(onsets, offsets) < offsets - onsets]
    markers = []
    for (start, stop), is_pending in zip(spans, is_overlapping(spans, pending_time), strict=True):
        if not is_pending:
            markers.append(to_event((start, stop), REVIEWED))
        elif reviewable_time := pending_time.complement(start, stop):
            markers += [to_event(interval, REVIEWED) for interval in reviewable_time]
        else:
            markers.append(to_event((start, min(stop, start + MIN_MARKER_TICKS)), REVIEWED))
    return sorted({*events, *new_events, *markers})


def _remove_events(events: Sequence[Event], removed_events: set[Event]) -> list[Event]:
    """Remove `removed_events`, and the markers that would otherwise become regions."""
    remaining_events = [event for event in events if event not in removed_events]
    removed_spans = to_spans(event for event in removed_events if event.label != REVIEWED)
    orphan_mask = is_nested(to_spans(remaining_events), removed_spans) & _is_region(remaining_events)
    return list(compress(remaining_events, ~orphan_mask))


def _is_region(events: Sequence[Event]) -> np.ndarray:
    spans = to_spans(events)
    reviewed_mask = np.array([event.label == REVIEWED for event in events], bool)
    return reviewed_mask & ~is_nested(spans, spans[~reviewed_mask])
