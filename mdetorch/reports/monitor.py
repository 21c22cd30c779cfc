"""The report of `train` and `evaluate` for a monitor: metrics.json and report.html."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from mdetorch.evaluation.collector import ResultCollector
from mdetorch.evaluation.monitor import compute_monitor_metrics
from mdetorch.evaluation.tracks import EventTracks
from mdetorch.io.corpus import Recording
from mdetorch.reports import page, sections
from mdetorch.reports.anomaly_sections import render_anomaly_blocks, render_training_anomalies_section
from mdetorch.reports.charts import add_anomaly_threshold_panel, plot_det_curves
from mdetorch.reports.metrics_view import MetricsView
from mdetorch.reports.style import CLASS_COLORS
from mdetorch.reports.text import format_anomaly_results, format_rate, format_with_interval
from mdetorch.reports.verdict import ValidationSetup, build_verdict, list_verdict_entries

if TYPE_CHECKING:
    from mdetorch.monitor import Monitor

# Key in metrics.json: (name, description)
HEADLINE_METRICS = {
    "frame_error": ("Frame error", "time where any label is wrong"),
    "event_f1": ("Event F1", "a match needs the same label and an IoU above 0.5"),
    "irregular_f1": ("Irregular F1", "of the time flagged as irregular"),
    "false_irregular": ("False-positive rate", "normal time that was flagged as irregular"),
    "file_auc": ("File AUC", "ROC AUC of each file's mean anomaly score; chance is 50"),
    "file_pauc": ("File pAUC", "the same, up to a false-positive rate of 10%"),
}
OTHER_METRICS = {
    "class_error": ("Class error", "the error above, averaged over background and the labelled regular classes"),
    "irregular_auc": ("Irregular AUC", "frame-level ROC AUC of the irregular score; chance is 50"),
    "irregular_partial_auc": ("Irregular partial AUC", "the same, up to a false-positive rate of 10%"),
    "segment_f1": ("Segment F1", "in segments of one second"),
    "collar_event_f1": ("Collar event F1", "onsets within 0.2 s, and offsets within 0.2 s or half the duration"),
}

# Key in a class's metrics: column heading
CLASS_COLUMNS = {
    "seconds": "Seconds",
    "error": "Error, %",
    "failures": "Misses, %",
    "false_alarms": "False positives, %",
    "recall": "Recall, %",
    "precision": "Precision, %",
    "f1": "F1, %",
}
EVENT_COLUMNS = {"reference_events": "Events", "detected_events": "Detected", "matched_events": "Matched"}


def evaluate_and_report(
    monitor: Monitor,
    recordings: Sequence[Recording],
    output_directory: Path,
    channel: int | None = None,
    *,
    run_directory: Path | None = None,
    extra_metrics: Mapping[str, Any] | None = None,
    labelled: bool = True,
    validation_setup: ValidationSetup | None = None,
) -> dict[str, Any]:
    """Evaluate `monitor`, write metrics.json and report.html to `output_directory`, and return the metrics.

    `run_directory` makes it the report of that training run, with its training curves. `extra_metrics` are merged into
    the metrics. Of those, the report shows `notes`, a list of sentences; `faintest`, the detection limits; and
    `unfamiliar`, segments of the training audio that each have a file, path, onset, offset and score.
    Without `labelled`, the recordings are unlabelled normal audio, and only false alarms are shown.
    With `validation_setup`, the metrics and the report get a `verdict`.
    """
    results = ResultCollector(monitor, channel, labelled=labelled)
    for recording in recordings:
        results.add_recording(recording)
    tracks = results.build_tracks()
    metrics = compute_monitor_metrics(results, tracks, is_training_run=run_directory is not None)
    metrics.update(extra_metrics or {})
    if validation_setup is not None:
        metrics["verdict"] = build_verdict(metrics, validation_setup)
    page.write_json(output_directory / "metrics.json", metrics)
    _write_report(output_directory / "report.html", results, tracks, metrics, run_directory)
    return metrics


def _write_report(
    path: Path, results: ResultCollector, tracks: EventTracks, metrics: Mapping[str, Any], run_directory: Path | None
) -> None:
    view = MetricsView.from_metrics(metrics)
    anomaly_blocks = render_anomaly_blocks(results, tracks)
    description = sections.format_audio_totals(tracks.evaluated_seconds, tracks.count_evaluated_recordings())
    classes_section = confusion_section = trade_off_section = Markup()
    if results.labelled:
        description = f"Measured on {description}"
        if view.scored_classes:
            classes_section = _render_classes_section(view)
            confusion_section = _render_confusion_section(metrics, view)
        trade_off_section = _render_trade_off_section(results, metrics)
    page.write_page(
        path,
        title="Evaluation report" if run_directory is None else "Training report",
        subtitle=sections.format_subtitle(description, results.monitor.settings),
        sections=[
            _render_verdict_section(metrics),
            _render_summary_section(metrics, view, anomaly_blocks.score_figure),
            _render_events_section(view),
            anomaly_blocks.peak_section,
            classes_section,
            anomaly_blocks.events_section,
            render_training_anomalies_section(results, metrics.get("unfamiliar", [])),
            sections.render_timelines_section(results),
            confusion_section,
            trade_off_section,
            sections.render_recordings_section(results, tracks),
            sections.render_training_section(run_directory),
        ],
    )


def _render_verdict_section(metrics: Mapping[str, Any]) -> Markup:
    if "verdict" not in metrics:
        return Markup()
    entries = list_verdict_entries(metrics["verdict"])
    return page.render_section("Verdict", *(page.render_paragraph(f"{heading}: {text}") for heading, text in entries))


def _render_summary_section(metrics: Mapping[str, Any], view: MetricsView, score_figure: Markup) -> Markup:
    cards = [
        page.Card(f"{view.percentages[key]:.1f}%", name, description)
        for key, (name, description) in HEADLINE_METRICS.items()
        if key in view.percentages
    ]
    if view.false_alarms is not None and view.false_alarms["per_hour"] is not None:
        upper_bound = f"95% upper bound: {format_rate(view.false_alarms['upper_bound'])}"
        cards.append(page.Card(format_rate(view.false_alarms["per_hour"]), "False alarms per hour", upper_bound))
    return page.render_section(
        "Summary",
        page.render_cards(cards),
        *map(page.render_paragraph, format_anomaly_results(metrics, view)),
        *map(page.render_note, [*metrics.get("notes", []), *view.caveats]),
        score_figure,
    )


def _render_events_section(view: MetricsView) -> Markup:
    if not view.event_classes:
        return Markup()
    rows = []
    for label, entry in view.event_classes.items():
        precision = format_with_interval(entry, "event_precision")
        recall = format_with_interval(entry, "event_recall")
        rows.append([label, *(entry[key] for key in EVENT_COLUMNS), precision, recall])
    return page.render_section(
        "Events",
        page.render_paragraph(
            "Precision is the fraction of detected events that match a reference event, and recall is the fraction of "
            "reference events that are matched. Each has its 95% confidence interval, which holds for similar audio."
        ),
        page.render_table(["Class", *EVENT_COLUMNS.values(), "Precision", "Recall"], rows),
    )


def _render_classes_section(view: MetricsView) -> Markup:
    class_rows = [[label, *(entry[key] for key in CLASS_COLUMNS)] for label, entry in view.scored_classes.items()]
    metric_rows = [
        [name, description, view.percentages[key]]
        for key, (name, description) in OTHER_METRICS.items()
        if key in view.percentages
    ]
    return page.render_section(
        "Classes",
        page.render_paragraph(
            "Error is misses plus false positives, each in percent of all evaluated time. "
            "Recall, precision and F1 are measured by time, not by events."
        ),
        page.render_table(["Class", *CLASS_COLUMNS.values()], class_rows),
        page.render_details("Other metrics", page.render_table(["Metric", "Definition", "%"], metric_rows)),
    )


def _render_confusion_section(metrics: Mapping[str, Any], view: MetricsView) -> Markup:
    labels = list(view.classes)
    seconds = [[metrics["confusions"][true_label].get(label, 0) for label in labels] for true_label in labels]
    return page.render_section(
        "Confusion matrix",
        page.render_paragraph("In percent of each true class's time. Where events overlap, a row can exceed 100."),
        page.render_confusion_matrix(labels, seconds, [entry["seconds"] for entry in view.classes.values()]),
    )


def _render_trade_off_section(results: ResultCollector, metrics: Mapping[str, Any]) -> Markup:
    f1_by_label = {
        label: metrics["classes"][label]["f1"]
        for label in results.monitor.label_set.classes
        if metrics["classes"][label]["f1"] is not None
    }
    lowest_labels = sorted(f1_by_label, key=f1_by_label.__getitem__)[: len(CLASS_COLORS)]
    histogram = results.histogram
    chart = plot_det_curves(histogram, results.labels, [label for label in f1_by_label if label in lowest_labels])
    caption = (
        "Scores are counted frame by frame, before they are decoded into events. A dot marks the current threshold."
    )
    if results.anomalies:
        anomaly_curve = histogram.compute_roc_curve(results.monitor.label_set.irregular_index)
        add_anomaly_threshold_panel(chart, anomaly_curve, histogram.thresholds)
        caption += " Raising the sensitivity by 1 is about the same as lowering the irregular threshold by 1."
    if len(lowest_labels) < len(f1_by_label):
        caption += f" The {len(lowest_labels)} classes with the lowest F1 are shown."
    return page.render_section("Misses and false positives", page.render_figure(chart, caption))
