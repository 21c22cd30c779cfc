"""Selects the parts of a monitor's metrics that are meaningful, once for both the text summary and the HTML report."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mdetorch.events import IRREGULAR

type ClassMetrics = Mapping[str, Any]

ERROR_KEYS = ("frame_error", "class_error")
F1_KEYS = ("event_f1", "segment_f1", "collar_event_f1")
ANOMALY_KEYS = ("irregular_f1", "false_irregular", "irregular_auc", "irregular_partial_auc", "file_auc", "file_pauc")


@dataclass(frozen=True)
class MetricsView:
    """What to display of a monitor's metrics.

    - `percentages`: the overall metrics, by key, that reflect the monitor rather than a missing or empty reference.
    - `classes`: each label's metrics. It has `irregular` only if the monitor detects it or the reference has it.
    - `scored_classes`: `classes` without the rows that would suggest that anomalies were detected where there are none.
    - `has_untested_anomalies`: whether the monitor detects anomalies, but the reference has none.
    - `event_classes`: the labels whose events were evaluated.
    - `false_alarms`: that entry of the metrics, or None for a monitor that detects no anomalies.
    - `caveats`: sentences on what the metrics do not show.
    """

    percentages: dict[str, float]
    classes: dict[str, ClassMetrics]
    scored_classes: dict[str, ClassMetrics]
    has_untested_anomalies: bool
    event_classes: dict[str, ClassMetrics]
    false_alarms: Mapping[str, Any] | None
    caveats: list[str]

    @classmethod
    def from_metrics(cls, metrics: Mapping[str, Any]) -> MetricsView:
        """Build the view of the contents of a metrics.json."""
        detects_anomalies = metrics["flags_irregular"]
        classes = dict(metrics["classes"])
        if not detects_anomalies and not classes[IRREGULAR]["seconds"]:
            del classes[IRREGULAR]
        percentages = _select_percentages(metrics, detects_anomalies)
        event_classes = _select_event_classes(metrics)
        scored_classes = dict(classes)
        has_untested_anomalies = detects_anomalies and not classes[IRREGULAR]["seconds"]
        if has_untested_anomalies:
            percentages.pop("irregular_f1", None)
            del scored_classes[IRREGULAR]
            if not event_classes:  # a monitor that never flags anything would have no error
                percentages = {key: value for key, value in percentages.items() if key == "false_irregular"}
                scored_classes = {}
        return cls(
            percentages=percentages,
            classes=classes,
            scored_classes=scored_classes,
            has_untested_anomalies=has_untested_anomalies,
            event_classes=event_classes,
            false_alarms=metrics["false_alarms"] if detects_anomalies else None,
            caveats=_collect_caveats(metrics, detects_anomalies),
        )


def _select_percentages(metrics: Mapping[str, Any], detects_anomalies: bool) -> dict[str, float]:
    keys = [*ERROR_KEYS, *F1_KEYS]
    if detects_anomalies:
        keys += ANOMALY_KEYS
    if not metrics["labelled"]:
        keys = [key for key in keys if key == "false_irregular"]
    elif not any(entry["reference_events"] for entry in metrics["classes"].values()):
        keys = [key for key in keys if not key.endswith("_f1")]
    return {key: metrics[key] for key in keys if metrics[key] is not None}


def _select_event_classes(metrics: Mapping[str, Any]) -> dict[str, ClassMetrics]:
    if not metrics["labelled"]:
        return {}
    return {
        label: entry
        for label, entry in metrics["classes"].items()
        if entry["reference_events"] or (entry["detected_events"] and label != IRREGULAR)
    }


def _collect_caveats(metrics: Mapping[str, Any], detects_anomalies: bool) -> list[str]:
    if not metrics["labelled"]:
        if detects_anomalies:
            return ["Without label files, all audio counts as normal, and only false alarms can be measured."]
        return ["Without label files, a survey monitor cannot be evaluated."]
    caveats = []
    if detects_anomalies and not metrics["classes"][IRREGULAR]["seconds"]:
        caveats.append("No measured audio is labelled irregular, so the recall of anomalies is unknown.")
    if unmeasured_classes := ", ".join(metrics["unmeasured_classes"]):
        caveats.append(f"Recall is unknown for classes with no reference events: {unmeasured_classes}.")
    if unknown_labels := ", ".join(metrics["unknown_labels"]):
        caveat = f"The monitor has no class for these labels, which count as misses: {unknown_labels}."
        if detects_anomalies:
            caveat += " If it should flag them, label them irregular."
        caveats.append(caveat)
    return caveats
