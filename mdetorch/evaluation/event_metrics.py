"""Metrics that compare detected events with reference events. Ratios are in percent, and None where undefined."""

from typing import Any

from scipy.special import gammaincinv

from mdetorch.confidence import compute_binomial_interval
from mdetorch.evaluation.matching import count_collar_matches, count_overlap_matches
from mdetorch.evaluation.tracks import FALSE_ALARM, TICKS_PER_SECOND, EventTracks
from mdetorch.events import BACKGROUND, IRREGULAR

TICKS_PER_HOUR = 3600 * TICKS_PER_SECOND


def compute_event_metrics(tracks: EventTracks) -> dict[str, Any]:
    """Return every entry of metrics.json that needs no frame scores. docs/evaluation.md defines the keys."""
    evaluated_ticks = tracks.evaluated.length
    classes = {label: _compute_class_metrics(tracks, label) for label in tracks.labels}
    event_count = sum(entry["reference_events"] + entry["detected_events"] for entry in classes.values())
    overlap_match_count = sum(entry["matched_events"] for entry in classes.values())
    collar_match_count = sum(
        count_collar_matches(tracks.reference[label].events, tracks.detected[label].events) for label in tracks.labels
    )
    class_error_ticks = [
        tracks.find_misses(label).length + tracks.find_false_positives(label).length
        for label in [BACKGROUND, *tracks.reference_classes]
    ]

    normal_ticks = evaluated_ticks - tracks.reference[IRREGULAR].intervals.length
    alarms = tracks.classify_alarms()
    false_alarms = alarms.events[alarms.outcomes == FALSE_ALARM]
    unignored_alarm_count = int(
        (tracks.ignored.compute_overlap(false_alarms["start"], false_alarms["stop"]) == 0).sum()
    )
    recorded_seconds = sum(recording.duration for recording in tracks.recordings)
    return {
        "frame_error": to_percent(tracks.find_errors().length, evaluated_ticks),
        "class_error": to_percent(sum(class_error_ticks), len(class_error_ticks) * evaluated_ticks),
        "irregular_error": classes[IRREGULAR]["error"],
        "irregular_f1": classes[IRREGULAR]["f1"],
        "false_irregular": to_percent(tracks.find_false_positives(IRREGULAR).length, normal_ticks),
        "alarms_per_hour": round(unignored_alarm_count * 3600 / recorded_seconds) if recorded_seconds else None,
        "event_f1": to_percent(2 * overlap_match_count, event_count),
        "class_f1": {label: classes[label]["f1"] for label in tracks.reference_classes},
        "segment_f1": _compute_segment_f1(tracks),
        "collar_event_f1": to_percent(2 * collar_match_count, event_count),
        "recordings": tracks.count_evaluated_recordings(),
        "seconds_measured": tracks.evaluated_seconds,
        "false_alarms": compute_alarm_rate(len(false_alarms), normal_ticks / TICKS_PER_HOUR),
        "classes": classes,
        "confusions": _compute_confusions(tracks),
    }


def to_percent(numerator: float, denominator: float = 1) -> float | None:
    """Return the ratio in percent, rounded to two decimals, or None if `denominator` is 0."""
    return round(100 * float(numerator / denominator), 2) if denominator else None


def compute_alarm_rate(count: int, hours: float) -> dict[str, float | None]:
    """Return the rate of `count` alarms in `hours`, with its one-sided 95% Poisson upper bound."""
    return {
        "count": count,
        "hours": round(hours, 6),
        "per_hour": round(count / hours, 3) if hours else None,
        "upper_bound": round(float(gammaincinv(count + 1, 0.95)) / hours, 3) if hours else None,
    }


def _compute_class_metrics(tracks: EventTracks, label: str) -> dict[str, Any]:
    """`error` is the detection error rate (Watanabe et al., eq. 5): misses plus false positives, over all time."""
    reference = tracks.reference[label]
    detected = tracks.detected[label]
    evaluated_ticks = tracks.evaluated.length
    reference_ticks = reference.intervals.length
    detected_ticks = detected.intervals.length
    missed_ticks = tracks.find_misses(label).length
    false_positive_ticks = tracks.find_false_positives(label).length
    true_positive_ticks = reference_ticks - missed_ticks
    match_count = count_overlap_matches(reference.events, detected.events)
    return {
        "error": to_percent(missed_ticks + false_positive_ticks, evaluated_ticks),
        "failures": to_percent(missed_ticks, evaluated_ticks),
        "false_alarms": to_percent(false_positive_ticks, evaluated_ticks),
        "recall": to_percent(true_positive_ticks, reference_ticks),
        "precision": to_percent(true_positive_ticks, detected_ticks),
        "f1": to_percent(2 * true_positive_ticks, reference_ticks + detected_ticks) if reference_ticks else None,
        "seconds": reference_ticks / TICKS_PER_SECOND,
        "reference_events": len(reference.events),
        "detected_events": len(detected.events),
        "matched_events": match_count,
        "event_precision": to_percent(match_count, len(detected.events)),
        "event_precision_interval": _compute_percent_interval(match_count, len(detected.events)),
        "event_recall": to_percent(match_count, len(reference.events)),
        "event_recall_interval": _compute_percent_interval(match_count, len(reference.events)),
    }


def _compute_percent_interval(success_count: int, trial_count: int) -> list[float | None] | None:
    if not trial_count:
        return None
    return [to_percent(bound) for bound in compute_binomial_interval(success_count, trial_count)]


def _compute_segment_f1(tracks: EventTracks) -> float | None:
    """Return the F1 over one-second segments. A label is active in each segment that it overlaps."""
    true_positive_count = 0.0
    active_count = 0.0
    for label in tracks.event_labels:
        reference = tracks.reference[label].intervals.to_segment_indices(TICKS_PER_SECOND)
        detected = tracks.detected[label].intervals.to_segment_indices(TICKS_PER_SECOND)
        true_positive_count += (reference & detected).length
        active_count += reference.length + detected.length
    return to_percent(2 * true_positive_count, active_count)


def _compute_confusions(tracks: EventTracks) -> dict[str, dict[str, float]]:
    """Return seconds by true label and then by detected label.

    Only false positives count off the diagonal, so two overlapping sounds that are both detected are no confusion.
    """
    seconds: dict[str, dict[str, float]] = {label: {} for label in tracks.labels}
    for detected_label in tracks.labels:
        false_positives = tracks.find_false_positives(detected_label)
        for true_label, reference in tracks.reference.items():
            detected = tracks.detected[detected_label].intervals if true_label == detected_label else false_positives
            if overlap_ticks := detected.compute_overlap(reference.intervals.starts, reference.intervals.stops).sum():
                seconds[true_label][detected_label] = float(overlap_ticks) / TICKS_PER_SECOND
    return seconds
