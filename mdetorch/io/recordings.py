"""Building a monitor's `Corpus` from audio files and their label files."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from mdetorch.errors import UserError
from mdetorch.events import IGNORE, REVIEWED, Band, Event, merge_bands
from mdetorch.io.audio import AudioInspection, NoAudioTrackError, get_channel_slice, inspect_audio
from mdetorch.io.corpus import Corpus, ExcludedRecording, Recording
from mdetorch.io.error_collector import ErrorCollector
from mdetorch.io.labels import timeline
from mdetorch.io.labels.annotations import LabelFile
from mdetorch.io.labels.discovery import discover_labels
from mdetorch.io.labels.raven_sequence import find_continued_events
from mdetorch.io.labels.search import LabelSearch
from mdetorch.io.labels.spelling import resolve_spellings
from mdetorch.io.labels.timeline import RecordingLabels
from mdetorch.io.options import DataOptions
from mdetorch.io.paths import deduplicate_files, expand_path
from mdetorch.io.text import format_list

RECORDER_GAP_NOTE = "intervals that a triggered recorder did not record are ignored"
NUMBERED_RAVEN_TABLE = re.compile(r"\.Table\.\d+\.")


def find_recordings(
    data: Path,
    options: DataOptions,
    known_labels: Sequence[str] = (),
    keep_unlabelled: bool = False,
    for_localization: bool = False,
) -> Corpus:
    """Find and validate the recordings and labels of `data`, which is a directory, a recording or a label table.

    `known_labels` are a model's classes, whose spellings take precedence. If any recording has labels, those without
    are excluded, unless `keep_unlabelled` is set. The time of point and weak labels is marked `ignore`, unless
    `for_localization` says that the caller will locate their events. The errors of all files are raised together.
    """
    errors = ErrorCollector()
    note_counts: Counter[str] = Counter()
    names, search = discover_labels(expand_path(data), options, errors)
    has_labels = bool(search.label_files)
    continued_events = find_continued_events(search)
    labelled = search.label_files.keys() | continued_events.keys()
    unlabelled = [path for path in names if path not in labelled] if has_labels and not keep_unlabelled else []
    excluded = []
    for path, reason in zip(unlabelled, search.explain_exclusions(unlabelled), strict=True):
        excluded.append(ExcludedRecording(names.pop(path), reason))

    inspections: dict[Path, AudioInspection] = {}
    labels_by_path: defaultdict[Path, RecordingLabels] = defaultdict(RecordingLabels)
    for path in deduplicate_files(names, search.skipped):
        with errors.catch_errors():
            try:
                inspection = inspect_audio(path, verify=True)
            except NoAudioTrackError:
                excluded.append(ExcludedRecording(names[path], "no audio track"))
                continue
            inspections[path] = inspection
            get_channel_slice(options.channel, inspection.info.channels, path)  # validates data.channel
            for labels in _convert_label_files(path, inspection, search, note_counts):
                labels_by_path[path].extend(labels)
            labels_by_path[path].events += continued_events.get(path, [])
            labels_by_path[path].scored_regions = _convert_scored_regions(path, inspection, search)

    class_names: dict[str, str] = {}
    with errors.catch_errors():
        label_texts = (
            event.label
            for labels in labels_by_path.values()
            for event in (*labels.events, *labels.point_labels, *labels.weak_labels)
        )
        class_names = resolve_spellings(label_texts, known_labels, options.case_sensitive)
    errors.raise_errors()

    recordings = []
    for path, inspection in inspections.items():
        labels = _apply_class_names(labels_by_path[path], class_names)
        recording = _build_recording(path, names[path], inspection, labels, note_counts, for_localization)
        if recording.duration:
            recordings.append(recording)
        else:
            excluded.append(ExcludedRecording(recording.name, "no samples"))
    if not recordings:
        raise UserError(f"{data} has no recording with any samples.")
    has_events_to_locate = for_localization and any(map(_has_untimed_labels, recordings))
    if not keep_unlabelled and not has_events_to_locate:
        _check_has_timed_events(recordings, search, note_counts)

    notes = search.skipped.format_messages() + _format_notes(class_names, note_counts)
    format_counts = {format: count for format, count in search.format_counts.most_common() if count}
    return Corpus(recordings, excluded, notes, has_labels, format_counts)


def _convert_label_files(
    path: Path, inspection: AudioInspection, search: LabelSearch, note_counts: Counter[str]
) -> list[RecordingLabels]:
    """Return the labels that each label file gives the recording at `path`."""
    info, header = inspection
    files = search.label_files.get(path, [])
    channel = search.options.channel if info.channels > 1 else None
    labels_per_file = [
        timeline.convert_annotations(file, info.duration, info.sample_rate, note_counts, header.time_expansion, channel)
        for file in files
    ]
    _check_files_agree(path, files, labels_per_file)
    return labels_per_file


def _check_files_agree(path: Path, files: list[LabelFile], labels_per_file: list[RecordingLabels]) -> None:
    """Require equal events in all label files of a recording, except numbered Raven tables and weak-label files."""
    if len(files) < 2 or all(NUMBERED_RAVEN_TABLE.search(file.path.name) for file in files):
        return
    event_lists = [sorted(labels.events + labels.point_labels) for labels in labels_per_file if not labels.weak_labels]
    if any(events != event_lists[0] for events in event_lists):
        raise UserError(f"{format_list([str(file.path) for file in files])} label {path} differently. Keep one.")


def _convert_scored_regions(path: Path, inspection: AudioInspection, search: LabelSearch) -> list[Event]:
    """Return the recording's UEM rows as `reviewed` events: those of `data.channel` if it has any, or else all."""
    regions = search.scored_regions.get(path, [])
    if search.options.channel is not None:
        regions = [region for region in regions if region.channel in (None, search.options.channel)] or regions
    scale = inspection.header.time_expansion
    return [Event(region.onset / scale, region.offset / scale, REVIEWED) for region in regions]


def _apply_class_names(labels: RecordingLabels, class_names: Mapping[str, str]) -> RecordingLabels:
    return replace(
        labels,
        events=_normalize_events(labels.events, class_names),
        point_labels=_normalize_events(labels.point_labels, class_names),
        weak_labels=_normalize_events(labels.weak_labels, class_names),
    )


def _normalize_events(events: list[Event], class_names: Mapping[str, str]) -> list[Event]:
    """Rename, deduplicate and sort `events`. Those that differ only in band, such as harmonics, become one event."""
    bands: dict[Event, Band | None] = {}
    for event in events:
        if class_names[event.label] != event.label:
            event = event._replace(label=class_names[event.label])
        bands[event] = merge_bands(bands.get(event), event.band)
    return sorted(event.with_band(band) for event, band in bands.items())


def _build_recording(
    path: Path,
    name: str,
    inspection: AudioInspection,
    labels: RecordingLabels,
    note_counts: Counter[str],
    for_localization: bool,
) -> Recording:
    """Merge overlapping events, and add `ignore` events for the time whose content is unknown."""
    info, header = inspection
    events = timeline.merge_overlapping_events(labels.events)
    note_counts[timeline.MERGED_NOTE] += len(labels.events) - len(events)
    note_counts[RECORDER_GAP_NOTE] += len(header.skipped_intervals)
    events = timeline.ignore_unreviewed_time(events, info.duration, note_counts)
    events = timeline.ignore_unreviewed_time(events + labels.scored_regions, info.duration, note_counts)

    if for_localization:
        weak_labels = timeline.get_unresolved_weak_labels(labels, info.duration)
        labels_to_ignore = replace(labels, point_labels=[], weak_labels=[])
    else:
        weak_labels = labels.weak_labels
        labels_to_ignore = labels
    ignore_events = timeline.compute_ignore_events(labels_to_ignore, info.duration, note_counts)
    ignore_events += [Event(start, stop, IGNORE) for start, stop in header.skipped_intervals]
    if ignore_events:
        events = timeline.merge_overlapping_events(events + ignore_events)
    return Recording(path, name, info.duration, info.sample_rate, events, labels.point_labels, weak_labels)


def _has_untimed_labels(recording: Recording) -> bool:
    return bool(recording.point_labels or recording.weak_labels)


def _check_has_timed_events(recordings: list[Recording], search: LabelSearch, note_counts: Counter[str]) -> None:
    """Raise `UserError` if the labels have classes but no usable event, which would leave a monitor without classes."""
    if any(event.label not in (IGNORE, REVIEWED) for recording in recordings for event in recording.events):
        return
    if note_counts[timeline.OTHER_CHANNEL_NOTE]:
        raise UserError(
            f"No label is for data.channel={search.options.channel}. That setting counts from 0, "
            "but Raven and RTTM from 1."
        )
    if recording := next(filter(_has_untimed_labels, recordings), None):
        file = next(file for file in search.label_files[recording.path] if file.annotations[""])
        raise UserError(
            f"{file.format_location(file.annotations[''][0].line)}: every label in this and all other files is a point "
            "label or a weak label. A monitor can be trained on those, but evaluation requires events with an onset "
            "and an offset."
        )


def _format_notes(class_names: Mapping[str, str], note_counts: Counter[str]) -> list[str]:
    notes = []
    if renamed := [f"{label!r} as {name!r}" for label, name in class_names.items() if label != name]:
        notes.append(f"Read {format_list(renamed)} (see data.case_sensitive).")
    return notes + [f"{count:,} {note}." for note, count in note_counts.items() if count]
