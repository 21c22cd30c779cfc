"""Fits each class's maximum gap and minimum duration to its labelled events."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mdetorch.events import BACKGROUND, IGNORE, IRREGULAR
from mdetorch.io.corpus import Recording
from mdetorch.monitor.settings import MAX_GAP_SECONDS
from mdetorch.training.monitor.config import WholeEventsConfig

TIME_TOLERANCE_SECONDS = 1e-3  # label files round their times


class DurationRules(NamedTuple):
    """Seconds by class. The fields are named after the parameters of `Monitor.configure`."""

    max_gaps: dict[str, float]
    min_durations: dict[str, float]


@dataclass
class _ClassStatistics:
    """Seconds. An event is complete, and a gap is listed, only if it lies wholly in labelled time."""

    durations: list[float] = field(default_factory=list)
    complete_durations: list[float] = field(default_factory=list)
    gaps: list[float] = field(default_factory=list)


def fit_duration_rules(recordings: Sequence[Recording], config: WholeEventsConfig) -> DurationRules:
    """Return the longest gap to bridge within an event, and the shortest event to report, for each labelled class."""
    rules = DurationRules({}, {})
    for label, statistics in _collect_statistics(recordings).items():
        median_duration = float(np.median(statistics.complete_durations or statistics.durations))
        short_gap = _compute_quantile(statistics.gaps, config.quantile, default=math.inf)
        short_duration = _compute_quantile(statistics.complete_durations, config.quantile, default=0.0)
        max_gap = config.gap_share * short_gap if config.gap_share else 0.0  # 0 * inf is NaN
        rules.max_gaps[label] = min(MAX_GAP_SECONDS, config.gap_length_share * median_duration, max_gap)
        rules.min_durations[label] = min(config.always_enough, config.length_share * short_duration)
    return rules


def _collect_statistics(recordings: Sequence[Recording]) -> dict[str, _ClassStatistics]:
    """An event that touches ignored time or an end of its recording may be longer than its label, and a gap shorter."""
    statistics = defaultdict[str, _ClassStatistics](_ClassStatistics)
    for recording in recordings:
        ignored_bounds = []
        events_by_class = defaultdict(list)
        for event in recording.events:
            if event.label == IGNORE:
                ignored_bounds += [event.onset, event.offset]
            elif event.label not in (BACKGROUND, IRREGULAR):
                events_by_class[event.label].append(event)
        labelled_bounds = np.array([0.0, *ignored_bounds, recording.duration])
        for label, events in events_by_class.items():
            for event in events:
                statistics[label].durations.append(event.duration)
                start = event.onset - TIME_TOLERANCE_SECONDS
                stop = event.offset + TIME_TOLERANCE_SECONDS
                if _is_within_interval(start, stop, labelled_bounds):
                    statistics[label].complete_durations.append(event.duration)
            for previous, event in pairwise(events):
                if _is_within_interval(previous.offset, event.onset, labelled_bounds):
                    statistics[label].gaps.append(event.onset - previous.offset)
    return statistics


def _compute_quantile(seconds: list[float], quantile: float, default: float) -> float:
    return max(0.0, float(np.quantile(seconds, quantile))) if seconds else default


def _is_within_interval(start: float, stop: float, bounds: np.ndarray) -> bool:
    """Return whether `start` and `stop` lie in the same interval. `bounds` alternates between starts and stops."""
    start_index, stop_index = bounds.searchsorted([start, stop])
    return bool(start_index == stop_index and start_index % 2)
