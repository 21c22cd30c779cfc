"""Conversion and matching of spans: int64 arrays [span, 2] of onsets and offsets, in ticks.

Unlike the intervals of an `IntervalSet`, spans may overlap, and each keeps its index.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mdetorch.events import Event
from mdetorch.intervals import IntervalSet

TICKS_PER_SECOND = 1_000_000  # label files have six decimals
MIN_MATCH_IOU = 0.5  # exclusive


class SpanMatches(NamedTuple):
    """Pairs of indices: `spans[span_indices[i]]` matches `others[other_indices[i]]`."""

    span_indices: np.ndarray
    other_indices: np.ndarray


def to_spans(events: Iterable[Event]) -> np.ndarray:
    """Return the spans [event, 2] of `events`, rounded to ticks."""
    seconds = np.array([time for event in events for time in event[:2]]).reshape(-1, 2)
    return np.rint(seconds * TICKS_PER_SECOND).astype(np.int64)


def to_interval_set(events: Iterable[Event]) -> IntervalSet:
    """Return the time that `events` cover, in ticks."""
    return IntervalSet.from_pairs(to_spans(events))


def to_event(span: Sequence[float], label: str) -> Event:
    """Return an event, in seconds, for one span."""
    onset, offset = span
    return Event(int(onset) / TICKS_PER_SECOND, int(offset) / TICKS_PER_SECOND, label)


def get_times(event: Event) -> tuple[float, float]:
    """Return the onset and the offset, which identify a decision in a label file."""
    return event.onset, event.offset


def is_overlapping(spans: np.ndarray, intervals: IntervalSet) -> np.ndarray:
    """Return a mask of the spans that intersect `intervals`."""
    return intervals.compute_overlap(*spans.T) > 0


def is_mostly_covered(spans: np.ndarray, intervals: IntervalSet) -> np.ndarray:
    """Return a mask of the spans of which more than half lies in `intervals`."""
    onsets, offsets = spans.T
    return 2 * intervals.compute_overlap(onsets, offsets) > offsets - onsets


def is_nested(spans: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return a mask of the spans that lie within a single one of `others`, as opposed to within their union."""
    onsets, offsets = spans.T
    other_onsets, other_offsets = others[others[:, 0].argsort()].T
    running_max_offsets = np.maximum.accumulate(np.append(-1, other_offsets))
    return running_max_offsets[other_onsets.searchsorted(onsets, "right")] >= offsets


def match_spans(spans: np.ndarray, others: np.ndarray) -> SpanMatches:
    """Match spans one to one with `others`, greedily by intersection over union, which must exceed `MIN_MATCH_IOU`."""
    span_indices, other_indices = _find_candidate_pairs(spans, others)
    min_onsets, min_offsets = np.minimum(spans[span_indices], others[other_indices]).T
    max_onsets, max_offsets = np.maximum(spans[span_indices], others[other_indices]).T
    iou = (min_offsets - max_onsets) / (max_offsets - min_onsets)
    ranking = (-iou).argsort(kind="stable")[: (iou > MIN_MATCH_IOU).sum()]

    matches: dict[int, int] = {}
    matched_others = set()
    for span_index, other_index in zip(span_indices[ranking].tolist(), other_indices[ranking].tolist(), strict=True):
        if span_index not in matches and other_index not in matched_others:
            matches[span_index] = other_index
            matched_others.add(other_index)
    return SpanMatches(np.array(list(matches), int), np.array(list(matches.values()), int))


def _find_candidate_pairs(spans: np.ndarray, others: np.ndarray) -> SpanMatches:
    """Pair each of `others` with the spans that start during it or at most its duration before it."""
    order = spans[:, 0].argsort(kind="stable")
    other_onsets, other_offsets = others.T
    durations = other_offsets - other_onsets
    starts, stops = spans[order, 0].searchsorted([other_onsets - durations, other_offsets])
    counts = stops - starts
    # The concatenation of range(start, stop) for each of `others`.
    ranks = np.arange(counts.sum()) + np.repeat(starts - (counts.cumsum() - counts), counts)
    return SpanMatches(order[ranks], np.repeat(np.arange(len(others)), counts))
