"""Replacement of weak and point labels with model-labelled events."""

import math
import statistics
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mdetorch.errors import UserError
from mdetorch.events import BACKGROUND, IGNORE, REVIEWED, Event
from mdetorch.intervals import IntervalSet
from mdetorch.io.atomic import write_bytes
from mdetorch.io.corpus import Recording
from mdetorch.io.labels.timeline import RecordingLabels, compute_ignore_events, merge_overlapping_events
from mdetorch.io.labels.writers import format_csv_header, format_csv_rows
from mdetorch.io.text import format_list
from mdetorch.training.callbacks import seed_from_key
from mdetorch.training.config import RunConfig
from mdetorch.training.features import infer_filterbank_config
from mdetorch.training.monitor.data.prepared import PreparedRecordings
from mdetorch.training.monitor.data.split import get_usable_seconds
from mdetorch.training.monitor.weak.bags import BagDataset
from mdetorch.training.monitor.weak.config import WeakConfig
from mdetorch.training.monitor.weak.decoding import Candidates, decode_candidates
from mdetorch.training.monitor.weak.points import PointExpander
from mdetorch.training.monitor.weak.tagger import EPOCH_COUNT, Tagger, TaggerLoader
from mdetorch.training.run_directory import LOCATED_EVENTS_FILE
from mdetorch.training.trainer import fit_stage

MAX_COVERAGE = 0.95  # a class whose weak labels cover more of the audio than this has too few negative examples
MIN_WEAK_LABELS = 8  # per class


def localize_events(
    recordings: Sequence[Recording], weak_config: WeakConfig, config: RunConfig, run_directory: Path
) -> PreparedRecordings:
    """Replace weak and point labels with timed events, and with `ignore` where the result is uncertain.

    The added events are also written to `LOCATED_EVENTS_FILE` in `run_directory`.
    """
    recordings = [_resolve_reserved_labels(recording) for recording in recordings]
    if not any(recording.point_labels or recording.weak_labels for recording in recordings):
        return PreparedRecordings(recordings, notes=[])
    point_result = _localize_point_labels(recordings, weak_config, config)
    weak_result = _localize_weak_labels(point_result.recordings, weak_config, config, run_directory)
    if all(event.label == IGNORE for recording in weak_result.recordings for event in recording.events):
        raise UserError(
            "No event could be localized from the weak or point labels. Label a few events of each class with onset "
            "and offset, or set monitor.weak.event_seconds to their approximate duration. To classify whole clips, "
            "use task=classify."
        )

    table_parts = [format_csv_header()]
    event_count = 0
    for original, localized in zip(recordings, weak_result.recordings, strict=True):
        added_events = sorted(set(localized.events) - set(original.events))
        table_parts.append(format_csv_rows(added_events, localized.name))
        event_count += sum(event.label != IGNORE for event in added_events)
    write_bytes(run_directory / LOCATED_EVENTS_FILE, "".join(table_parts).encode())
    provenance_note = (
        f"Events that are model-labelled, from weak or point labels: {event_count:,}. Check them in "
        f"{LOCATED_EVENTS_FILE}. Metrics against them measure the agreement of two models, not accuracy."
    )
    return PreparedRecordings(weak_result.recordings, [provenance_note, *point_result.notes, *weak_result.notes])


def _resolve_reserved_labels(recording: Recording) -> Recording:
    """Remove the weak and point labels that name no class. A weak `ignore` label becomes an `ignore` event."""
    reserved_labels = (IGNORE, BACKGROUND, REVIEWED)
    ignore_events = [event for event in recording.weak_labels if event.label == IGNORE]
    return replace(
        recording,
        events=merge_overlapping_events(recording.events + ignore_events),
        weak_labels=[event for event in recording.weak_labels if event.label not in reserved_labels],
        point_labels=[event for event in recording.point_labels if event.label not in reserved_labels],
    )


def _add_events(recording: Recording, new_events: list[Event], uncertain_events: list[Event]) -> Recording:
    """Add `new_events`, and ignore the time of `uncertain_events` that no event covers."""
    events = merge_overlapping_events(recording.events + new_events)
    labels = RecordingLabels(events=events, predictions=uncertain_events)
    ignore_events = compute_ignore_events(labels, recording.duration, Counter())
    return replace(recording, events=merge_overlapping_events(events + ignore_events))


def _localize_point_labels(
    recordings: list[Recording], weak_config: WeakConfig, config: RunConfig
) -> PreparedRecordings:
    events: list[list[Event]] = [[] for _ in recordings]
    uncertain_events: list[list[Event]] = [[] for _ in recordings]
    unmeasured_counts = Counter[str]()
    excluded_counts = Counter[str]()
    expander = PointExpander(recordings, weak_config, config.features, config.data.channel)
    for point, event in expander.expand_points():
        if event is None:
            onset = max(0.0, point.time - weak_config.event_seconds)
            offset = min(recordings[point.recording_index].duration, point.time + weak_config.event_seconds)
            uncertain_events[point.recording_index].append(Event(onset, offset, point.label))
            excluded_counts[point.label] += 1
        else:
            events[point.recording_index].append(event)
            if not event.score:
                unmeasured_counts[point.label] += 1

    notes = []
    if unmeasured_counts:
        notes.append(
            "Point labels without a clear onset and offset were given their class's typical duration: "
            f"{_format_counts(unmeasured_counts)}."
        )
    if excluded_counts:
        notes.append(
            f"Point labels without any sound above the noise floor are excluded: {_format_counts(excluded_counts)}. "
            "Label a few events with onset and offset."
        )
    localized = [
        replace(_add_events(recording, _split_overlaps(events[index]), uncertain_events[index]), point_labels=())
        for index, recording in enumerate(recordings)
    ]
    return PreparedRecordings(localized, notes)


def _split_overlaps(events: list[Event]) -> list[Event]:
    """Make overlapping events of one class meet at the middle of their overlap, so that two points stay two events."""
    events = sorted(events, key=lambda event: (event.label, event.onset + event.offset))
    for index in range(1, len(events)):
        previous = events[index - 1]
        current = events[index]
        boundary = (previous.offset + current.onset) / 2
        if previous.label == current.label and previous.onset < boundary < min(previous.offset, current.offset):
            events[index - 1] = previous._replace(offset=boundary)
            events[index] = current._replace(onset=boundary)
    return events


def _localize_weak_labels(
    recordings: list[Recording], weak_config: WeakConfig, config: RunConfig, run_directory: Path
) -> PreparedRecordings:
    classes = sorted({event.label for recording in recordings for event in recording.weak_labels})
    if not classes:
        return PreparedRecordings(recordings, notes=[])
    all_candidates = _detect_candidates(recordings, classes, weak_config, config, run_directory)

    localized = []
    unmatched_names = defaultdict(list)
    for recording, candidates in zip(recordings, all_candidates, strict=True):
        unmatched_labels = _find_unmatched_labels(recording.weak_labels, recording.events + candidates.confident)
        for weak_label in unmatched_labels:
            unmatched_names[weak_label.label].append(recording.name)
        with_events = _add_events(recording, candidates.confident, candidates.uncertain + unmatched_labels)
        localized.append(replace(with_events, weak_labels=()))
    notes = [
        f"No {label} event was localized in {len(names):,} of its weak labels, whose time is excluded: "
        f"{format_list(names, 5)}."
        for label, names in unmatched_names.items()
    ]
    return PreparedRecordings(localized, notes + _describe_ambiguous_labels(recordings, classes))


def _detect_candidates(
    recordings: list[Recording], classes: list[str], weak_config: WeakConfig, config: RunConfig, run_directory: Path
) -> list[Candidates]:
    """Train a tagger on the weak labels of `classes`, and decode its output for each recording."""
    durations = [event.duration for recording in recordings for event in recording.events if event.label in classes]
    event_seconds = min(weak_config.event_seconds, statistics.median(durations or [math.inf]))
    recorded_rate = min(recording.sample_rate for recording in recordings)
    filterbank_config = infer_filterbank_config(config.features, recorded_rate, event_seconds)
    with tempfile.TemporaryFile(dir=run_directory) as file:
        channel = config.data.channel
        dataset = BagDataset(recordings, classes, filterbank_config, weak_config.floor_seconds, channel, file)
        seed_from_key(f"{config.seed} before locating")
        tagger = Tagger(filterbank_config.count, len(classes))
        loader = TaggerLoader(dataset, tagger, math.ceil(weak_config.steps / EPOCH_COUNT), weak_config.sure)
        fit_stage(tagger, loader, config, run_directory, "locating", max_epochs=EPOCH_COUNT, gradient_clip_val=1.0)
        return decode_candidates(recordings, dataset, tagger.cpu(), weak_config)


def _find_unmatched_labels(weak_labels: Sequence[Event], events: Sequence[Event]) -> list[Event]:
    """Return the weak labels that overlap no event of their class."""
    event_time_by_label = {
        label: IntervalSet.from_pairs(event for event in events if event.label == label)
        for label in {weak_label.label for weak_label in weak_labels}
    }
    return [
        weak_label
        for weak_label in weak_labels
        if not event_time_by_label[weak_label.label].clip(weak_label.onset, weak_label.offset)
    ]


def _describe_ambiguous_labels(recordings: Sequence[Recording], classes: list[str]) -> list[str]:
    """Return notes on the classes without timed events whose weak labels cannot identify their sound."""
    timed_labels = {event.label for recording in recordings for event in recording.events}
    total_seconds = sum(get_usable_seconds(recording) for recording in recordings)
    intervals_by_label = defaultdict(list)
    for recording_index, recording in enumerate(recordings):
        for event in merge_overlapping_events(recording.weak_labels):
            intervals_by_label[event.label].append((recording_index, event.onset, event.offset))

    labels_by_intervals = defaultdict(list)
    ubiquitous_labels = []
    rare_labels = []
    for label in classes:
        if label in timed_labels:
            continue
        intervals = intervals_by_label[label]
        labels_by_intervals[tuple(intervals)].append(label)
        if sum(offset - onset for _, onset, offset in intervals) > MAX_COVERAGE * total_seconds:
            ubiquitous_labels.append(label)
        if len(intervals) < MIN_WEAK_LABELS:
            rare_labels.append(label)

    alternative = "or label a few events with onset and offset."
    notes = [
        f"{format_list(labels)} always occur together, so the weak labels cannot distinguish them. Add audio in which "
        f"they occur separately, {alternative}"
        for labels in labels_by_intervals.values()
        if len(labels) > 1
    ]
    if ubiquitous_labels:
        notes.append(
            f"Almost all audio is labelled {format_list(ubiquitous_labels)}, so any sound may be assigned to that "
            f"class. Add audio without it, {alternative}"
        )
    if rare_labels:
        notes.append(
            f"There are fewer than {MIN_WEAK_LABELS} weak labels of {format_list(rare_labels)}, so a sound that "
            "co-occurs by chance may be assigned to that class."
        )
    return notes


def _format_counts(counts: Counter[str]) -> str:
    return format_list([f"{count:,} of {label}" for label, count in counts.items()])
