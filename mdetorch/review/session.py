"""The state of a review: the recordings, their labels, and one model's detections with their assigned labels."""

import secrets
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from threading import RLock, Thread
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mdetorch.errors import UserError
from mdetorch.events import BACKGROUND, IRREGULAR, REVIEWED, Event
from mdetorch.io.labels.decoding import NON_PRINTING
from mdetorch.io.labels.spelling import RESERVED_LABELS, resolve_spellings
from mdetorch.io.options import DataOptions
from mdetorch.io.paths import make_absolute
from mdetorch.io.text import normalize_name
from mdetorch.review.decisions import (
    UNDECIDED,
    apply_decisions,
    compute_assignments,
    compute_background_seconds,
    get_reviewed_time,
    replace_event,
)
from mdetorch.review.detections import DetectionTable, detect_in_blocks
from mdetorch.review.label_store import ConflictError, LabelStore
from mdetorch.review.recordings import find_sources
from mdetorch.review.spans import TICKS_PER_SECOND, get_times, to_spans

if TYPE_CHECKING:
    from mdetorch.monitor import Monitor


class Decision(NamedTuple):
    """Assign `label` to a span, provided that its assigned label is still `expected_label`, which the page showed."""

    recording: int
    onset: float
    offset: float
    expected_label: str
    label: str


class LabelDiff(NamedTuple):
    """The events that one change removed from and added to one recording."""

    removed: set[Event]
    added: set[Event]


class _IndexedSpans(NamedTuple):
    """A recording's detection spans, then any selections that equal none of them, and the index of each selection."""

    spans: np.ndarray
    selection_indices: np.ndarray


class Session:
    """A review of the file or directory `audio_path`. Callers must hold `lock`.

    A `recording` argument is an index into `sources`. Each method that changes labels saves them, and returns a change
    ID for `undo_change`.
    """

    def __init__(self, audio_path: Path, options: DataOptions, known_labels: Sequence[str] = ()) -> None:
        self.lock = RLock()
        self.audio_path = make_absolute(audio_path) if audio_path.is_dir() else audio_path.resolve()
        self.sources = find_sources(self.audio_path, options.channel)
        self.label_store = LabelStore(self.audio_path, self.sources, options, known_labels)
        self.detections = DetectionTable()
        self.model_name: str | None = None
        self.model_max_hz: float | None = None
        self.classes: list[str] = []  # append-only, so that the keyboard shortcuts of classes do not change
        self._changes: dict[str, dict[int, LabelDiff]] = {}
        self._register_classes(known_labels)
        self._update_all_assignments()

    def start_detection(self, monitor: Monitor, model_name: str) -> None:
        """Replace the detections with those of `monitor`, which a background thread computes."""
        self.detections = DetectionTable()
        self.detections.is_running = True
        self.model_name = model_name
        self.model_max_hz = monitor.design.bands.top_hz
        self._register_classes(monitor.labels)
        Thread(target=self._run_detection, args=(monitor, self.detections), daemon=True).start()

    def get_events(self, recording: int) -> list[Event]:
        return self.label_store.documents[self.sources[recording].name].events

    def get_assigned_labels(self, recording: int, selections: Sequence[Event]) -> list[str]:
        """Return the label assigned to the times of each selection, or `UNDECIDED`."""
        spans, selection_indices = self._index_selections(recording, selections)
        return compute_assignments(spans, self.get_events(recording)).labels[selection_indices].tolist()

    def get_undecided_rows(self, recording: int, start: float, stop: float) -> np.ndarray:
        """Return the undecided detections that overlap `start` to `stop` seconds."""
        rows = self.detections.get_recording_rows(recording)
        onsets, offsets = rows["span"].T / TICKS_PER_SECOND
        return rows[(rows["assigned_label"] == UNDECIDED) & (offsets > start) & (onsets < stop)]

    def refresh_labels(self, recordings: Iterable[int] | None = None) -> None:
        """Reload all labels if another program changed those of `recordings`, which defaults to every recording."""
        sources = self.sources if recordings is None else [self.sources[recording] for recording in recordings]
        if any(map(self.label_store.is_stale, sources)):
            self.label_store.reload()
            self._update_all_assignments()

    def normalize_label(self, label: str) -> str:
        """Return `label` as training will read it: one that differs from a class only by case becomes that class."""
        label = normalize_name(NON_PRINTING.sub("", label))
        if not label or "\0" in label:
            raise UserError("A label must contain visible characters, and no null character.")
        return resolve_spellings([label], self.classes, self.label_store.options.case_sensitive)[label]

    def save_decisions(self, decisions: Sequence[Decision]) -> str:
        """Save all of `decisions` or none. Raise `ConflictError` if an `expected_label` is out of date."""
        decisions_by_recording = defaultdict(list)
        for decision in decisions:
            if decision.label == REVIEWED:
                raise UserError(f"`{REVIEWED}` is reserved for reviewed regions, and cannot be the label of a sound.")
            self._check_span(decision.recording, decision.onset, decision.offset)
            decisions_by_recording[decision.recording].append(decision)
        self.refresh_labels(decisions_by_recording)
        return self._save_events(
            {recording: self._apply_decisions(recording, group) for recording, group in decisions_by_recording.items()}
        )

    def edit_event(
        self, recording: int, original: Event | None, replacement: Event | None, accept_detections: bool = False
    ) -> str:
        """Replace, create (no `original`) or delete (no `replacement`) one event or region.

        With `accept_detections`, the undecided detections that overlap `replacement` are accepted first. A new region
        would otherwise make them background.
        """
        self.refresh_labels([recording])
        events = self.get_events(recording)
        if original and original not in events:
            raise ConflictError(self.sources[recording])
        if replacement:
            self._check_span(recording, replacement.onset, replacement.offset)
        if replacement and accept_detections:
            rows = self.get_undecided_rows(recording, replacement.onset, replacement.offset)
            times = (rows["span"] / TICKS_PER_SECOND).tolist()
            decisions = [
                Decision(recording, onset, offset, UNDECIDED, label)
                for (onset, offset), label in zip(times, rows["label"], strict=True)
            ]
            events = self._apply_decisions(recording, decisions)
        return self._save_events({recording: replace_event(events, original, replacement)})

    def undo_change(self, change_id: str) -> str:
        """Revert a change. The result is itself a change, and undoing that is a redo."""
        if change_id not in self._changes:
            raise UserError("Cannot undo a change from before the server started. Clear the decision instead.")
        diffs = self._changes[change_id]
        self.refresh_labels(diffs)
        restored_events = {}
        for recording, diff in diffs.items():
            current_events = set(self.get_events(recording))
            other_events = current_events - diff.added
            occupied_times = {get_times(event) for event in other_events if event.label != REVIEWED}
            restored_times = {get_times(event) for event in diff.removed if event.label != REVIEWED}
            if not diff.added <= current_events or restored_times & occupied_times:
                raise ConflictError(self.sources[recording])
            restored_events[recording] = sorted(other_events | diff.removed)
        return self._save_events(restored_events)

    def check_trainable(self, needs_background: bool) -> None:
        """Raise a `UserError` unless some audio is reviewed, since training treats unlabelled data as all normal."""
        self.refresh_labels()
        event_lists = [self.get_events(recording) for recording in range(len(self.sources))]
        if not any(map(get_reviewed_time, event_lists)):
            raise UserError("Nothing has been reviewed yet. Decide on some detections, or label a recording.")
        if needs_background and not any(map(compute_background_seconds, event_lists)):
            raise UserError(
                f"Training a first model requires reviewed {BACKGROUND} audio. Under Recordings, label every sound in "
                "a region, and mark the region as reviewed."
            )

    def check_recording(self, recording: int) -> None:
        """Raise a `UserError` unless `recording` is a valid index."""
        if not 0 <= recording < len(self.sources):
            raise UserError(f"The recording index must be from 0 to {len(self.sources) - 1}, not {recording}.")

    def _check_span(self, recording: int, onset: float, offset: float) -> None:
        self.check_recording(recording)
        source = self.sources[recording]
        if not 0 <= onset < offset <= source.duration + 1 / TICKS_PER_SECOND:
            raise UserError(
                source.error
                or f"{onset:g} to {offset:g} s is not an interval within {source.name} (0 to {source.duration:g} s)."
            )

    def _run_detection(self, monitor: Monitor, table: DetectionTable) -> None:
        for recording, source in enumerate(self.sources):
            if not source.duration:
                continue
            try:
                for block in detect_in_blocks(monitor, source):
                    with self.lock:
                        if table is not self.detections:  # another model has replaced this one
                            return
                        table.append_rows(recording, block.rows)
                        table.processed_seconds += block.seconds
                        self._update_assignments(recording)
            except UserError as error:
                table.errors.append(str(error))
            except Exception as error:  # otherwise the page would wait indefinitely
                table.errors.append(f"Detection failed in {source.name}: {error!r}")
        table.is_running = False

    def _apply_decisions(self, recording: int, decisions: Sequence[Decision]) -> list[Event]:
        events = self.get_events(recording)
        selections = [Event(decision.onset, decision.offset, decision.label) for decision in decisions]
        spans, selection_indices = self._index_selections(recording, selections)
        assignments = compute_assignments(spans, events)
        if assignments.labels[selection_indices].tolist() != [decision.expected_label for decision in decisions]:
            raise ConflictError(self.sources[recording])
        new_labels = dict(zip(selection_indices.tolist(), (decision.label for decision in decisions), strict=True))
        rows = self.detections.get_recording_rows(recording)
        known_class_mask = np.pad(rows["label"] != IRREGULAR, (0, len(spans) - len(rows)))
        return apply_decisions(events, spans, assignments, new_labels, known_class_mask)

    def _index_selections(self, recording: int, selections: Sequence[Event]) -> _IndexedSpans:
        detection_spans = self.detections.get_recording_rows(recording)["span"]
        selection_spans = to_spans(selections)
        candidates = np.flatnonzero(np.isin(detection_spans[:, 0], selection_spans[:, 0]))
        index_by_span = dict(zip(map(tuple, detection_spans[candidates].tolist()), candidates.tolist(), strict=True))
        indices = np.array([index_by_span.get(tuple(span), -1) for span in selection_spans.tolist()], int)
        unmatched_mask = indices < 0
        indices[unmatched_mask] = len(detection_spans) + np.arange(unmatched_mask.sum())
        return _IndexedSpans(np.concatenate([detection_spans, selection_spans[unmatched_mask]]), indices)

    def _save_events(self, events_by_recording: Mapping[int, list[Event]]) -> str:
        """Save the events of all recordings, or roll back if one cannot be written."""
        previous_events: dict[int, list[Event]] = {}
        try:
            for recording, events in events_by_recording.items():
                current_events = self.get_events(recording)
                if events != current_events:
                    self.label_store.save_events(self.sources[recording], events)
                    previous_events[recording] = current_events
        except UserError:
            self.refresh_labels(previous_events)
            for recording, events in previous_events.items():
                self.label_store.save_events(self.sources[recording], events)
            raise
        finally:
            for recording in previous_events:
                self._update_assignments(recording)
        diffs = {}
        for recording, events in previous_events.items():
            old_events = set(events)
            new_events = set(events_by_recording[recording])
            diffs[recording] = LabelDiff(removed=old_events - new_events, added=new_events - old_events)
        change_id = secrets.token_hex(8)
        self._changes[change_id] = diffs
        return change_id

    def _update_all_assignments(self) -> None:
        for recording in range(len(self.sources)):
            self._update_assignments(recording)

    def _update_assignments(self, recording: int) -> None:
        rows = self.detections.get_recording_rows(recording)
        events = self.get_events(recording)
        if len(rows):
            rows["assigned_label"] = compute_assignments(rows["span"], events).labels if events else UNDECIDED
        self._register_classes(sorted({event.label for event in events}))

    def _register_classes(self, labels: Sequence[str]) -> None:
        self.classes += [label for label in labels if label not in self.classes and label not in RESERVED_LABELS]
