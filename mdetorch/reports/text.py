"""Plain-text summaries of metrics, and the sentences and number formats that the HTML reports share."""

from collections.abc import Mapping
from operator import itemgetter
from typing import Any

from mdetorch.evaluation.monitor import DETECTION_LIMIT_SNRS_DB
from mdetorch.events import IRREGULAR
from mdetorch.io.text import format_count, format_list
from mdetorch.reports.metrics_view import ClassMetrics, MetricsView

MAX_TABLE_ROWS = 15
HEADLINE_METRICS = {"frame_error": "frame error", "event_f1": "event F1", "irregular_f1": "irregular F1"}


def format_monitor_summary(metrics: Mapping[str, Any], held_out: bool = False) -> str:
    """Summarize a monitor's metrics. With `held_out`, they are described as those of validation audio."""
    if not metrics["seconds_measured"]:
        return "Nothing was measured: the recordings are empty, or all of their time is ignored."
    view = MetricsView.from_metrics(metrics)
    duration = format_duration(metrics["seconds_measured"])
    audio = "validation audio" if held_out else "audio"
    heading = f"On {duration} of {audio} in {format_count(metrics['recordings'], 'recording')}:"
    names = dict(HEADLINE_METRICS)
    if view.has_untested_anomalies:
        names["frame_error"] = "frame error without anomalies"
    headline = ", ".join(
        f"{name} {view.percentages[key]:.2f}%" for key, name in names.items() if key in view.percentages
    )
    lines = [f"{heading} {headline}.", "", *_format_class_table(view.scored_classes), ""] if headline else [heading]
    if view.event_classes:
        lines += [*_format_event_table(view.event_classes), ""]
    lines += format_anomaly_results(metrics, view)
    lines += metrics.get("notes", [])
    lines += view.caveats
    return "\n".join(lines)


def format_classifier_summary(metrics: Mapping[str, Any]) -> str:
    """Summarize a classifier's metrics."""
    if not metrics["clips"]:
        return "\n".join(["Nothing was measured.", *metrics["notes"]])
    clips = format_count(metrics["clips"], "clip")
    if "measured_on" in metrics:
        clips += f" ({metrics['measured_on']})"
    lines = [f"On {clips}: accuracy {metrics['accuracy']:.2f}%, mean recall {metrics['mean_recall']:.2f}%."]

    recalls = sorted(metrics["recall"].items(), key=itemgetter(1))
    lines += ["", "  recall  class"]
    lines += [f"{recall:7.2f}%  {label}" for label, recall in recalls[:MAX_TABLE_ROWS]]
    if len(recalls) > MAX_TABLE_ROWS:
        lines.append(f"  and {len(recalls) - MAX_TABLE_ROWS} more, with equal or higher recall")

    lines += ["", "accuracy  single system"]
    lines += [f"{system['accuracy']:7.2f}%  {name}" for name, system in metrics["systems"].items()]
    lines.append("{accuracy:7.2f}%  selected by validation: {name}".format(**metrics["picked_system"]))
    lines.append("{accuracy:7.2f}%  best on these clips: {name}".format(**metrics["best_system"]))

    if metrics.get("gate_error") is not None:
        lines += ["", format_gate_error(metrics["gate_error"])]
    for group in metrics.get("groups", []):
        if group["accuracy"] is not None:
            lines.append(f"Accuracy within {format_list(group['labels'])}: {group['accuracy']:.2f}%.")
    return "\n".join([*lines, *metrics["notes"]])


def format_anomaly_results(metrics: Mapping[str, Any], view: MetricsView) -> list[str]:
    """Return a paragraph each on the file AUC, the false-alarm rate and the detection limits, where they apply."""
    paragraphs = []
    if "file_auc" in view.percentages:
        paragraphs.append(
            f"Files ranked by mean anomaly score: file AUC {metrics['file_auc']:.2f}%, "
            f"file pAUC {metrics['file_pauc']:.2f}%. Chance is 50%."
        )
    if view.false_alarms is not None:
        paragraphs.append(_format_false_alarms(view.false_alarms, metrics["false_irregular"]))
    if detection_limits := "; ".join(map(_format_detection_limit, metrics.get("faintest", []))):
        paragraphs.append(f"Detection limits for synthetic faults added to your audio: {detection_limits}.")
    return paragraphs


def format_gate_error(percent: float) -> str:
    return f"The gate selected the wrong group for {percent:.2f}% of the clips."


def format_with_interval(class_metrics: ClassMetrics, key: str) -> str:
    """Format the percentage at `key` with its confidence interval, as in "70% (35 to 93)"."""
    if class_metrics[key] is None:
        return "-"
    low, high = class_metrics[f"{key}_interval"]
    return f"{class_metrics[key]:.0f}% ({low:.0f} to {high:.0f})"


def format_duration(seconds: float) -> str:
    """Format as seconds under two minutes, as minutes under two hours, and otherwise as hours."""
    if seconds < 120:
        return f"{seconds:.1f} s"
    if seconds < 7200:
        return f"{seconds / 60:.1f} min"
    return f"{seconds / 3600:.1f} h"


def format_rate(per_hour: float) -> str:
    """Format as a whole number from 10 up, and with two significant digits below that."""
    return f"{per_hour:,.0f}" if per_hour >= 10 else f"{per_hour:.2g}"


def _format_false_alarms(false_alarms: Mapping[str, Any], flagged_percent: float) -> str:
    if false_alarms["per_hour"] is None:
        return "False alarms were not measured, as there was no normal audio."
    count = format_count(false_alarms["count"], "false alarm")
    duration = format_duration(false_alarms["hours"] * 3600)
    return (
        f"{count} in {duration} of normal audio: {format_rate(false_alarms['per_hour'])} per hour, "
        f"with {flagged_percent:.2f}% of the time flagged irregular. "
        f"The true rate is under {format_rate(false_alarms['upper_bound'])} with 95% confidence; "
        "more audio narrows that bound."
    )


def _format_detection_limit(limit: Mapping[str, Any]) -> str:
    if limit["db"] is None:
        return f"{limit['sound']}: not detected up to {max(DETECTION_LIMIT_SNRS_DB):+d} dB SNR"
    return f"{limit['sound']}: {limit['db']:+d} dB SNR"


def _format_class_table(classes: Mapping[str, ClassMetrics]) -> list[str]:
    """List `irregular` and the classes with the highest error, in their original order."""
    ranked = sorted(classes, key=lambda label: (label == IRREGULAR, classes[label]["error"]), reverse=True)
    lines = ["  error    misses  false positives      F1  class"]
    for label, entry in classes.items():
        if label in ranked[:MAX_TABLE_ROWS]:
            f1 = "-" if entry["f1"] is None else f"{entry['f1']:.1f}%"
            lines.append(
                f"{entry['error']:6.2f}% {entry['failures']:8.2f}% {entry['false_alarms']:15.2f}% {f1:>7}  {label}"
            )
    if len(classes) > MAX_TABLE_ROWS:
        lines.append(f"  and {len(classes) - MAX_TABLE_ROWS} more, with equal or lower error")
    return lines


def _format_event_table(classes: Mapping[str, ClassMetrics]) -> list[str]:
    """List the classes with the lowest event F1, in their original order."""
    ranked = sorted(classes, key=lambda label: _compute_event_f1(classes[label]))
    format_row = "{:>7} {:>9} {:>18} {:>18}  {}".format
    lines = ["Events, with 95% intervals:", format_row("events", "detected", "precision", "recall", "class")]
    for label, entry in classes.items():
        if label in ranked[:MAX_TABLE_ROWS]:
            precision = format_with_interval(entry, "event_precision")
            recall = format_with_interval(entry, "event_recall")
            lines.append(format_row(entry["reference_events"], entry["detected_events"], precision, recall, label))
    if len(classes) > MAX_TABLE_ROWS:
        lines.append(f"  and {len(classes) - MAX_TABLE_ROWS} more, with equal or higher F1")
    return lines


def _compute_event_f1(entry: ClassMetrics) -> float:
    return 2 * entry["matched_events"] / (entry["reference_events"] + entry["detected_events"])
