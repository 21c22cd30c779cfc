"""The scorer behind every published accuracy figure. It imports nothing from mdetorch, so it can check that package.

Time is compared on a 1 ms grid, without the intervals labelled `ignore`. Unlabelled time is background. Metrics are in
percent, except `alarms_per_hour`. A metric that is undefined for the data is omitted.

frame_error       time in which the set of active labels differs from the reference
class_error       (misses + false positives) / time, averaged over the classes and background (MDE paper, equation 5)
irregular_error   the same for `irregular`
irregular_f1      F1 of the time flagged `irregular`
false_irregular   fraction of the normal time that is flagged `irregular`
alarms_per_hour   `irregular` detections that overlap no irregular or ignored time
irregular_found   reference `irregular` events of which at least a quarter is flagged
event_f1          F1 of events; a match has the same label and an intersection over union above 0.5
class_f1          F1 of each class's time, averaged over the classes
file_auc          ROC AUC of the file scores, for recordings with an `irregular` event against the others
file_pauc         the standardised partial AUC up to a false-positive rate of 0.1, as in DCASE task 2
transient_recall  `irregular` events of up to 6 s whose peak score exceeds that of 98% of the normal 2 s windows
segment_ap        average precision on 3 s segments, averaged over the classes
segment_f1        F1 on those segments, at the system's own threshold
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score

from benchmarks.recordings import IGNORE, IRREGULAR, Event, Recording, list_classes

TICKS_PER_SECOND = 1000
MIN_FLAGGED_FRACTION = 0.25
PAUC_MAX_FALSE_POSITIVE_RATE = 0.1
MAX_TRANSIENT_SECONDS = 6
NORMAL_WINDOW_SECONDS = 2
NORMAL_QUANTILE = 0.98
COLLAR_SECONDS = 1.5  # time this close to any event is not normal
SEGMENT_SECONDS = 3.0
MIN_SEGMENT_OVERLAP_SECONDS = 0.5
AMBIGUOUS = -1

# The rows of an activity matrix that follow those of the reference classes.
IRREGULAR_ROW = -3
UNKNOWN_LABEL_ROW = -2
IGNORE_ROW = -1

type Metrics = dict[str, float]


class AnomalyScores(NamedTuple):
    """The anomaly score of a whole recording, and a `trace` with one for each `hop_seconds`."""

    file_score: float
    trace: np.ndarray
    hop_seconds: float


class SystemOutput(NamedTuple):
    """What a system reports for one recording. A field is None if the system does not produce it.

    `segment_margins` has a value for each class and each of `get_segment_starts`, positive where the class is detected.
    """

    events: list[Event] | None = None
    anomaly_scores: AnomalyScores | None = None
    segment_margins: Mapping[str, np.ndarray] | None = None


def score_outputs(recordings: Sequence[Recording], outputs: Sequence[SystemOutput]) -> Metrics:
    """Return every metric that is defined for `outputs`, which has an item for each of `recordings`."""
    metrics: Metrics = {}
    if detections := [output.events for output in outputs if output.events is not None]:
        metrics |= score_events(recordings, detections)
    if scores := [output.anomaly_scores for output in outputs if output.anomaly_scores is not None]:
        metrics |= score_files(recordings, [score.file_score for score in scores])
        metrics |= score_transients(recordings, [score.trace for score in scores], scores[0].hop_seconds)
    if margins := [output.segment_margins for output in outputs if output.segment_margins is not None]:
        metrics |= score_segments(recordings, margins)
    return metrics


def score_events(recordings: Sequence[Recording], detections: Sequence[Sequence[Event]]) -> Metrics:
    """Return the metrics that depend on a threshold, from the `detections` in each of `recordings`."""
    classes = list_classes(recordings)
    reference_parts = []
    detected_parts = []
    found_flags = []
    match_count = 0
    event_count = 0
    false_alarm_count = 0
    for recording, events in zip(recordings, detections, strict=True):
        reference = _build_activity(recording.events, recording.duration, classes)
        detected = _build_activity(events, recording.duration, classes)
        ignore_mask = reference[IGNORE_ROW]
        reference_parts.append(reference.compress(~ignore_mask, 1))
        detected_parts.append(detected.compress(~ignore_mask, 1))

        expected_events = [event for event in recording.events if event.label != IGNORE]
        scored_events = [event for event in events if not _is_mostly_ignored(event, ignore_mask)]
        match_count += sum(any(_is_match(expected, event) for event in scored_events) for expected in expected_events)
        event_count += len(expected_events) + len(scored_events)
        for event in expected_events:
            if event.label == IRREGULAR:
                found_flags.append(detected[IRREGULAR_ROW, _to_ticks(event)].mean() >= MIN_FLAGGED_FRACTION)
        abnormal_mask = reference[IRREGULAR_ROW] | ignore_mask
        for event in scored_events:
            if event.label == IRREGULAR and not abnormal_mask[_to_ticks(event)].any():
                false_alarm_count += 1

    metrics = _score_activity(np.concatenate(reference_parts, 1), np.concatenate(detected_parts, 1))
    metrics["alarms_per_hour"] = 3600 * false_alarm_count / sum(recording.duration for recording in recordings)
    if found_flags:
        metrics["irregular_found"] = _average_percent(found_flags)
    if event_count:
        metrics["event_f1"] = 200 * match_count / event_count
    return metrics


def score_files(recordings: Sequence[Recording], file_scores: Sequence[float]) -> Metrics:
    """Return `file_auc` and `file_pauc`, if there are both normal and anomalous recordings."""
    targets = [recording.is_anomalous for recording in recordings]
    if len(set(targets)) < 2:
        return {}
    ranks = rankdata(file_scores)  # scikit-learn rejects infinite scores
    return {
        "file_auc": 100 * float(roc_auc_score(targets, ranks)),
        "file_pauc": 100 * float(roc_auc_score(targets, ranks, max_fpr=PAUC_MAX_FALSE_POSITIVE_RATE)),
    }


def score_transients(recordings: Sequence[Recording], traces: Sequence[np.ndarray], hop_seconds: float) -> Metrics:
    """Return `transient_recall`, from a score for every `hop_seconds` of each recording. It needs no threshold."""
    event_peaks = []
    normal_peaks = []
    window_length = round(NORMAL_WINDOW_SECONDS / hop_seconds)
    for recording, trace in zip(recordings, traces, strict=True):
        times = (np.arange(len(trace)) + 0.5) * hop_seconds
        collar_mask = np.zeros(len(trace), bool)
        for onset, offset, label in recording.events:
            collar_mask |= (times > onset - COLLAR_SECONDS) & (times < offset + COLLAR_SECONDS)
            if label == IRREGULAR and offset - onset <= MAX_TRANSIENT_SECONDS:
                event_peaks.append(trace[(times > onset - hop_seconds) & (times < offset + hop_seconds)].max())
        for start in range(0, len(trace) - window_length + 1, window_length):
            window = slice(start, start + window_length)
            if not collar_mask[window].any():
                normal_peaks.append(trace[window].max())
    if not event_peaks or not normal_peaks:
        return {}
    return {"transient_recall": _average_percent(np.array(event_peaks) > np.quantile(normal_peaks, NORMAL_QUANTILE))}


def score_segments(recordings: Sequence[Recording], margins: Sequence[Mapping[str, np.ndarray]]) -> Metrics:
    """Return `segment_ap` and `segment_f1`, over the classes of `margins` that have a positive segment."""
    average_precisions = []
    f1_scores = []
    for label in margins[0]:
        targets = label_segments(recordings, label)
        scored_mask = targets != AMBIGUOUS
        scores = np.concatenate([recording_margins[label] for recording_margins in margins])[scored_mask]
        if (targets == 1).any():
            average_precisions.append(average_precision_score(targets[scored_mask], scores))
            f1_scores.append(f1_score(targets[scored_mask], scores > 0))
    if not f1_scores:
        return {}
    return {"segment_ap": _average_percent(average_precisions), "segment_f1": _average_percent(f1_scores)}


def get_segment_starts(duration: float, stride: float = SEGMENT_SECONDS) -> np.ndarray:
    """Return the start times of the segments of a recording. No segment but the first starts in the last second."""
    return np.arange(0, max(duration - 1, 0.1), stride)


def label_segments(recordings: Sequence[Recording], label: str, stride: float = SEGMENT_SECONDS) -> np.ndarray:
    """Return a target for each segment of `recordings`: 1 if it has 0.5 s or half of an event of `label`.

    It is `AMBIGUOUS` if the segment has less of one, or any ignored time, and otherwise 0.
    """
    parts = []
    for recording in recordings:
        starts = get_segment_starts(recording.duration, stride)
        targets = np.zeros(len(starts), int)
        for event in recording.events:
            overlap = np.minimum(event.offset, starts + SEGMENT_SECONDS) - np.maximum(event.onset, starts)
            if event.label in (label, IGNORE):
                targets[(overlap > 0) & (targets == 0)] = AMBIGUOUS
            if event.label == label:
                min_overlap = min(MIN_SEGMENT_OVERLAP_SECONDS, (event.offset - event.onset) / 2)
                targets[(overlap > 0) & (overlap >= min_overlap)] = 1
        parts.append(targets)
    return np.concatenate(parts)


def _score_activity(reference: np.ndarray, detected: np.ndarray) -> Metrics:
    """Return the time-based metrics of two activity matrices [row, tick] that contain no ignored time."""
    error_mask = reference != detected
    background_error = (reference.any(0) != detected.any(0)).mean()
    irregular_mask = reference[IRREGULAR_ROW]
    metrics = {
        "frame_error": _average_percent(error_mask.any(0)),
        "class_error": _average_percent([*error_mask[:IRREGULAR_ROW].mean(1), background_error]),
        "irregular_error": _average_percent(error_mask[IRREGULAR_ROW]),
    }
    if irregular_mask.any():
        metrics["irregular_f1"] = 100 * _compute_f1(irregular_mask, detected[IRREGULAR_ROW])
    if not irregular_mask.all():
        metrics["false_irregular"] = _average_percent(detected[IRREGULAR_ROW][~irregular_mask])
    class_rows = np.flatnonzero(reference[:IRREGULAR_ROW].any(1))
    if len(class_rows):
        metrics["class_f1"] = _average_percent([_compute_f1(reference[row], detected[row]) for row in class_rows])
    return metrics


def _build_activity(events: Sequence[Event], duration: float, classes: Sequence[str]) -> np.ndarray:
    """Return a boolean matrix [row, tick]: `classes`, then `irregular`, any other label, and `ignore`."""
    rows = {label: row for row, label in enumerate(classes)} | {IRREGULAR: IRREGULAR_ROW, IGNORE: IGNORE_ROW}
    activity = np.zeros((len(classes) + 3, int(duration * TICKS_PER_SECOND)), bool)
    for event in events:
        activity[rows.get(event.label, UNKNOWN_LABEL_ROW), _to_ticks(event)] = True
    return activity


def _to_ticks(event: Event) -> slice:
    return slice(round(event.onset * TICKS_PER_SECOND), round(event.offset * TICKS_PER_SECOND))


def _is_mostly_ignored(event: Event, ignore_mask: np.ndarray) -> bool:
    event_mask = ignore_mask[_to_ticks(event)]
    return bool(2 * event_mask.sum() > event_mask.size)


def _is_match(first: Event, second: Event) -> bool:
    if first.label != second.label:
        return False
    intersection = min(first.offset, second.offset) - max(first.onset, second.onset)
    union = max(first.offset, second.offset) - min(first.onset, second.onset)
    return 2 * intersection > union


def _compute_f1(reference: np.ndarray, detected: np.ndarray) -> float:
    return float(2 * (reference & detected).sum() / (reference.sum() + detected.sum()))


def _average_percent(fractions: Sequence[float] | np.ndarray) -> float:
    return 100 * float(np.mean(fractions))
