"""The JSON bodies that the server sends to the page. `page/api.js` declares their types."""

from collections import defaultdict
from dataclasses import asdict
from typing import Any

import numpy as np

from mdetorch.events import IRREGULAR, REVIEWED, Event
from mdetorch.review.decisions import UNDECIDED, get_regions, get_reviewed_time
from mdetorch.review.retraining import RetrainingManager
from mdetorch.review.search import SearchHit, SimilaritySearch
from mdetorch.review.session import Session
from mdetorch.review.spans import TICKS_PER_SECOND, is_overlapping, match_spans, to_spans

MAX_TIMELINE_ITEMS = 400  # of each kind: regions, events and detections
SERIALIZED_COLUMNS = ("recording", "label", "score", "novelty", "reason", "assigned_label")

type JsonObject = dict[str, Any]


def serialize_detections(rows: np.ndarray) -> list[JsonObject]:
    """Return one object for each detection row, with its times in seconds."""
    columns = {name: rows[name].tolist() for name in SERIALIZED_COLUMNS}
    columns["onset"], columns["offset"] = (rows["span"].T / TICKS_PER_SECOND).tolist()
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def serialize_state(session: Session, retraining: RetrainingManager) -> JsonObject:
    """Return the state that the page polls."""
    table = session.detections
    store = session.label_store
    undecided_mask = table.rows["assigned_label"] == UNDECIDED
    return {
        "audio_name": session.audio_path.name,
        "model": session.model_name,
        "model_max_hz": session.model_max_hz,
        "classes": session.classes,
        "detection_progress": _compute_progress(session, table.processed_seconds) if table.is_running else None,
        "detection_count": len(table.rows),
        "undecided_count": int(undecided_mask.sum()),
        "undecided_irregular_count": int((undecided_mask & (table.rows["label"] == IRREGULAR)).sum()),
        "problems": list(dict.fromkeys([*store.errors, *table.errors, *store.conversion_notices])),
        "base_model": retraining.base_model,
        "models": retraining.models,
        "training": asdict(retraining.status),
    }


def serialize_recordings(session: Session) -> list[JsonObject]:
    recordings = []
    for recording, source in enumerate(session.sources):
        events = session.get_events(recording)
        recordings.append(
            {
                "name": source.name,
                "duration": round(source.duration, 6),
                "sample_rate": source.sample_rate,
                "error": source.error,
                "reviewed_seconds": get_reviewed_time(events).length / TICKS_PER_SECOND if events else 0,
            }
        )
    return recordings


def serialize_timeline(session: Session, recording: int, start: float, stop: float) -> JsonObject:
    """Return the regions, events and undecided detections from `start` to `stop` seconds.

    Each list includes the nearest item outside that time on each side, for keyboard navigation.
    """
    all_events = session.get_events(recording)
    regions = get_regions(all_events)
    events = [event for event in all_events if event.label != REVIEWED]
    event_spans = to_spans(events)
    reviewed_mask = is_overlapping(event_spans, get_reviewed_time(all_events))
    rows = session.detections.get_recording_rows(recording)
    rows = rows[rows["assigned_label"] == UNDECIDED]

    region_indices = _select_visible(to_spans(regions), start, stop)
    event_indices = _select_visible(event_spans, start, stop)
    row_indices = _select_visible(rows["span"], start, stop)
    return {
        "regions": [regions[index]._asdict() for index in _subsample_indices(region_indices)],
        "events": [
            events[index]._asdict() | {"is_reviewed": bool(reviewed_mask[index])}
            for index in _subsample_indices(event_indices)
        ],
        "detections": serialize_detections(rows[_subsample_indices(row_indices)]),
        "is_subsampled": max(len(region_indices), len(event_indices), len(row_indices)) >= MAX_TIMELINE_ITEMS,
    }


def serialize_search(session: Session, search: SimilaritySearch) -> JsonObject:
    """Return the hits so far, nearest first."""
    is_running = search.is_running  # read before the hits, so that a finished search reports all of them
    hits_by_recording = defaultdict(list)
    for hit in search.poll_hits():
        hits_by_recording[hit.recording].append(hit)
    serialized_hits = []
    for recording, hits in hits_by_recording.items():
        serialized_hits += _serialize_hits(session, recording, hits)
    return {
        "hits": sorted(serialized_hits, key=lambda hit: hit["distance"]),
        "progress": _compute_progress(session, search.processed_seconds) if is_running else None,
        "errors": search.errors,
    }


def _serialize_hits(session: Session, recording: int, hits: list[SearchHit]) -> list[JsonObject]:
    """Serialize hits as detections. A hit that matches a real detection is replaced by it."""
    selections = [Event(hit.onset, hit.offset, "") for hit in hits]
    assigned_labels = session.get_assigned_labels(recording, selections)
    detections = [
        {"recording": recording, **selection._asdict(), "novelty": 0, "reason": "", "assigned_label": label}
        for selection, label in zip(selections, assigned_labels, strict=True)
    ]
    rows = session.detections.get_recording_rows(recording)
    row_indices, hit_indices = match_spans(rows["span"], to_spans(selections))
    for hit_index, detection in zip(hit_indices, serialize_detections(rows[row_indices]), strict=True):
        detections[hit_index] = detection
    return [detection | {"distance": hit.distance} for detection, hit in zip(detections, hits, strict=True)]


def _select_visible(spans: np.ndarray, start: float, stop: float) -> np.ndarray:
    """Return the indices, by onset, of the spans that overlap `start` to `stop`, and of one more on each side."""
    order = spans[:, 0].argsort(kind="stable")
    onsets, offsets = spans[order].T / TICKS_PER_SECOND
    mask = (offsets > start) & (onsets < stop)
    mask[np.flatnonzero(offsets <= start)[-1:]] = True
    mask[np.flatnonzero(onsets >= stop)[:1]] = True
    return order[mask]


def _subsample_indices(indices: np.ndarray) -> np.ndarray:
    return indices[:: 1 + len(indices) // MAX_TIMELINE_ITEMS]


def _compute_progress(session: Session, processed_seconds: float) -> float:
    total_seconds = sum(source.duration for source in session.sources)
    return min(1.0, processed_seconds / max(total_seconds, 1e-9))
