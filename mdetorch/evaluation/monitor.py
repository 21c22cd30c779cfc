"""Evaluates a monitor on labelled recordings."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mdetorch.evaluation.collector import ResultCollector
from mdetorch.evaluation.event_metrics import compute_event_metrics, to_percent
from mdetorch.evaluation.file_metrics import compute_file_auc
from mdetorch.evaluation.tracks import EventTracks
from mdetorch.events import IRREGULAR
from mdetorch.io.corpus import Recording

if TYPE_CHECKING:
    from mdetorch.monitor import Monitor

PARTIAL_AUC_MAX_FALSE_POSITIVE_RATE = 0.1  # as in DCASE's anomalous sound detection task
DETECTION_LIMIT_SNRS_DB = range(-39, 6, 3)  # the levels of the synthetic faults behind the `faintest` metric


def evaluate_monitor(
    monitor: Monitor, recordings: Sequence[Recording], channel: int | None = None, *, labelled: bool = True
) -> dict[str, Any]:
    """Run `monitor` on `recordings`, and return the contents of metrics.json.

    Without `labelled`, the recordings are unlabelled normal audio, and only the false-alarm metrics are meaningful.
    `reports.monitor.evaluate_and_report` also writes a report.
    """
    results = ResultCollector(monitor, channel, labelled=labelled, explain=False)
    for recording in recordings:
        results.add_recording(recording)
    return compute_monitor_metrics(results, results.build_tracks())


def compute_monitor_metrics(
    results: ResultCollector, tracks: EventTracks, *, is_training_run: bool = False
) -> dict[str, Any]:
    """Return the contents of metrics.json, from `results` and their `tracks`.

    In a training run the training audio is marked as ignored. With `is_training_run`, it is therefore left out of the
    duration in `alarms_per_hour`, which it would dilute, and out of the file scores.
    """
    metrics = compute_event_metrics(tracks)
    metrics["irregular_auc"] = _compute_anomaly_auc(results, 1.0)
    metrics["irregular_partial_auc"] = _compute_anomaly_auc(results, PARTIAL_AUC_MAX_FALSE_POSITIVE_RATE)
    metrics.update(_compute_file_metrics(results, tracks, is_training_run))
    false_alarms_per_hour = metrics["false_alarms"]["per_hour"]
    if is_training_run and false_alarms_per_hour is not None:
        metrics["alarms_per_hour"] = round(false_alarms_per_hour)
    metrics["unknown_labels"] = [label for label in tracks.reference_classes if label not in results.labels]
    metrics["unmeasured_classes"] = [
        label
        for label in results.monitor.label_set.event_classes
        if not (results.labelled and tracks.reference[label].events.size)
    ]
    metrics["labelled"] = results.labelled
    metrics["flags_irregular"] = results.anomalies is not None
    metrics["settings"] = results.monitor.settings
    return metrics


def _compute_file_metrics(results: ResultCollector, tracks: EventTracks, is_training_run: bool) -> dict[str, Any]:
    """A file is anomalous if any of its evaluated time is `irregular`. Files without evaluated frames are omitted."""
    means = [score.evaluated_frames if is_training_run else score.all_frames for score in results.file_scores]
    scores = np.array([mean.value for mean in means])
    scored_mask = np.array([score.evaluated_frames.count > 0 for score in results.file_scores], bool)
    anomalous_mask = tracks.compute_recording_overlap(tracks.reference[IRREGULAR].intervals) > 0
    metrics: dict[str, Any] = {}
    for key, max_rate in [("file_auc", 1.0), ("file_pauc", PARTIAL_AUC_MAX_FALSE_POSITIVE_RATE)]:
        area = compute_file_auc(scores[scored_mask], anomalous_mask[scored_mask], max_rate)
        metrics[key] = None if area is None or results.anomalies is None else to_percent(area)
    return metrics


def _compute_anomaly_auc(results: ResultCollector, max_false_positive_rate: float) -> float | None:
    area = results.histogram.compute_auc(results.monitor.label_set.irregular_index, max_false_positive_rate)
    return None if area is None else to_percent(area)
