"""Infers a new monitor's classes, filter bank and detector context from the training data."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from mdetorch.errors import UserError
from mdetorch.events import BACKGROUND, IGNORE, IRREGULAR
from mdetorch.features import FilterbankConfig
from mdetorch.intervals import IntervalSet
from mdetorch.io.corpus import Recording
from mdetorch.monitor import DetectorConfig
from mdetorch.training.monitor.config import DetectorSettings
from mdetorch.training.monitor.data.split import get_usable_seconds

# An inferred detector context is one typical event on either side, up to these limits, as more would blur boundaries.
MAX_CONTEXT_SECONDS = 0.125
MAX_CONTEXT_FRAMES = 32
MIN_EVENT_COUNT = 3  # for a class to determine the hop; fewer events may be labelling errors
MIN_BACKGROUND_FRACTION = 0.002  # of the usable audio that must be unlabelled for there to be a background class


class EventDurations(NamedTuple):
    """`shortest` is the lowest median duration of a class. `typical` is its geometric mean with the overall median."""

    typical: float
    shortest: float


def infer_classes(recordings: Sequence[Recording], known_classes: Sequence[str] = ()) -> list[str]:
    """Return the background if there is unlabelled audio, then `known_classes`, then the other labels in order."""
    labels: set[str] = set()
    unlabelled_seconds = 0.0
    for recording in recordings:
        events = [event for event in recording.events if event.label != BACKGROUND]
        labels.update(event.label for event in events)
        unlabelled_seconds += IntervalSet.from_pairs(events).complement(0.0, recording.duration).length
    min_background_seconds = max(MIN_BACKGROUND_FRACTION * sum(map(get_usable_seconds, recordings)), 1e-6)
    classes = [label for label in known_classes if label != BACKGROUND]
    classes += sorted(labels - {*classes, IGNORE, IRREGULAR})
    if BACKGROUND in known_classes or unlabelled_seconds > min_background_seconds:
        classes.insert(0, BACKGROUND)
    if not classes:
        raise UserError("All of the audio is labelled `ignore` or `irregular`, so there is no normal audio to learn.")
    return classes


def measure_event_durations(recordings: Sequence[Recording]) -> EventDurations:
    """Summarize the durations of the labelled events in seconds. Without events, both durations are 1 s."""
    durations_by_class = defaultdict(list)
    for recording in recordings:
        for event in recording.events:
            if event.label not in (BACKGROUND, IGNORE, IRREGULAR) and event.duration > 0:
                durations_by_class[event.label].append(event.duration)
    groups = list(durations_by_class.values())
    if not groups:
        return EventDurations(1.0, 1.0)
    min_count = min(MIN_EVENT_COUNT, max(map(len, groups)))
    shortest = min(statistics.median(group) for group in groups if len(group) >= min_count)
    median = statistics.median(duration for group in groups for duration in group)
    return EventDurations((median * shortest) ** 0.5, shortest)


def infer_detector_config(settings: DetectorSettings, bands: FilterbankConfig, event_seconds: float) -> DetectorConfig:
    """Complete `settings` with a context that suits events of `event_seconds`, where it gives none."""
    context = round(min(event_seconds, MAX_CONTEXT_SECONDS) * bands.sample_rate / bands.hop)
    context = max(min(context, MAX_CONTEXT_FRAMES), settings.states)
    before = context if settings.before is None else settings.before
    after = context if settings.after is None else settings.after
    if settings.kind == "kernel" and min(before, after) + 1 < settings.states:
        raise UserError(
            f"At the ends of a recording, a block would have fewer frames than the {settings.states} states. "
            f"Make monitor.detector.before and monitor.detector.after at least {settings.states - 1}."
        )
    return DetectorConfig(**settings.model_dump(exclude={"before", "after"}), before=before, after=after)
