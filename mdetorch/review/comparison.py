"""Comparison of a retrained model with a baseline model on the reviewed audio."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mdetorch.evaluation.event_metrics import compute_event_metrics
from mdetorch.evaluation.tracks import EventTracks
from mdetorch.events import BACKGROUND, IGNORE, Event
from mdetorch.inference.audio import analyze_audio
from mdetorch.io.corpus import Recording
from mdetorch.monitor import Monitor
from mdetorch.review.spans import is_mostly_covered, to_interval_set, to_spans

MAX_LISTED_EVENTS = 200
OUTCOMES = ("fixed", "regressed", "still_wrong", "still_correct")


def compare_monitors(
    baseline: Monitor | None, monitor: Monitor, recordings: Sequence[Recording], channel: int | None
) -> dict[str, Any]:
    """Return both models' metrics, and the labelled events that `monitor` gets wrong, followed by those that it fixes.

    Without a `baseline`, the comparison is with a model that detects nothing.
    """
    baseline_detections = [_detect_events(baseline, recording, channel) if baseline else [] for recording in recordings]
    detections = [_detect_events(monitor, recording, channel) for recording in recordings]
    outcome_counts = dict.fromkeys(OUTCOMES, 0)
    listed_events = []
    for index, recording in enumerate(recordings):
        events = [event for event in recording.events if event.label != IGNORE]
        baseline_labels = _get_predicted_labels(events, baseline_detections[index])
        predicted_labels = _get_predicted_labels(events, detections[index])
        for event, baseline_label, predicted_label in zip(events, baseline_labels, predicted_labels, strict=True):
            outcome = _get_outcome(was_correct=baseline_label == event.label, is_correct=predicted_label == event.label)
            outcome_counts[outcome] += 1
            if outcome != "still_correct":
                listed_events.append(
                    {
                        "recording_name": recording.name,
                        "onset": event.onset,
                        "offset": event.offset,
                        "label": event.label,
                        "baseline_label": baseline_label,
                        "predicted_label": predicted_label,
                        "outcome": outcome,
                    }
                )
    listed_events.sort(key=lambda event: event["outcome"] == "fixed")
    return {
        "baseline_metrics": _compute_metrics(recordings, baseline_detections) if baseline else None,
        "metrics": _compute_metrics(recordings, detections),
        "outcome_counts": outcome_counts,
        "events": listed_events[:MAX_LISTED_EVENTS],
    }


def _detect_events(monitor: Monitor, recording: Recording, channel: int | None) -> list[Event]:
    results = analyze_audio(monitor, recording.path, channel=channel, explain=False)
    return sorted(event for result in results for event in result.events)


def _get_predicted_labels(events: Sequence[Event], detections: Sequence[Event]) -> np.ndarray:
    """Return the label detected over most of each event, preferring the event's own, or `background` if none is."""
    spans = to_spans(events)
    true_labels = np.array([event.label for event in events], object)
    predicted_labels = np.full(len(events), BACKGROUND, object)
    for label in sorted({detection.label for detection in detections}):
        detected_time = to_interval_set(detection for detection in detections if detection.label == label)
        replaceable_mask = (predicted_labels != true_labels) | (true_labels == BACKGROUND)
        predicted_labels[is_mostly_covered(spans, detected_time) & replaceable_mask] = label
    return predicted_labels


def _get_outcome(was_correct: bool, is_correct: bool) -> str:
    if was_correct:
        return "still_correct" if is_correct else "regressed"
    return "fixed" if is_correct else "still_wrong"


def _compute_metrics(recordings: Sequence[Recording], detections: Sequence[Sequence[Event]]) -> dict[str, Any]:
    metrics = compute_event_metrics(EventTracks(recordings, detections))
    classes = {
        label: {"precision": class_metrics["precision"], "recall": class_metrics["recall"]}
        for label, class_metrics in metrics["classes"].items()
    }
    return {"frame_error": metrics["frame_error"], "seconds": metrics["seconds_measured"], "classes": classes}
