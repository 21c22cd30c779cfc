"""The verdict that ends a training run: what was validated, what was not, and what to record next."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypedDict

from mdetorch.events import BACKGROUND, IRREGULAR
from mdetorch.io.text import format_count, format_list
from mdetorch.reports.text import format_duration, format_rate

MIN_VALIDATION_EVENTS = 10  # with fewer, the 95% interval of a perfect recall reaches below 70%
MIN_SOURCE_RECORDINGS = 3  # with fewer, the variation between recordings cannot be measured out of fold
MIN_ANOMALY_RECALL_PERCENT = 50  # below this, most of the anomalous time is missed
POISSON_ZERO_COUNT_BOUND = 3  # no alarm in h hours bounds the rate at 3/h per hour, with 95% confidence
HEADINGS = {"validated": "Validated", "not_validated": "Not validated", "next_steps": "Next"}


class Verdict(TypedDict):
    """The `verdict` entry of metrics.json. Each value is a list of sentences."""

    validated: list[str]
    not_validated: list[str]
    next_steps: list[str]


class ValidationSetup(NamedTuple):
    """How a training run was validated.

    `is_held_out` is false if the evaluated model was trained on the evaluated audio. `source_count` counts the training
    recordings, with consecutive pieces as one. `target_alarms_per_hour` is None if the monitor detects no anomalies.
    """

    is_held_out: bool
    source_count: int
    target_alarms_per_hour: float | None


def build_verdict(metrics: Mapping[str, Any], setup: ValidationSetup) -> Verdict:
    """Return the verdict on a training run whose validation gave `metrics`."""
    verdict = Verdict(validated=[], not_validated=[], next_steps=[])
    if setup.is_held_out and metrics["seconds_measured"]:
        _assess_classes(verdict, metrics)
        if setup.target_alarms_per_hour is not None:
            _assess_anomaly_detection(verdict, metrics)
            _assess_false_alarms(verdict, metrics, setup.target_alarms_per_hour)
    else:
        verdict["not_validated"].append("Any accuracy: no audio was evaluated that the model was not trained on.")
        verdict["next_steps"].append("Record and label new audio, and run `mdetorch evaluate` on it.")
    verdict["not_validated"].append("Days, sites, recorders and operating conditions that are not in this data.")
    if setup.source_count < MIN_SOURCE_RECORDINGS:
        verdict["next_steps"].append(
            f"Record on other days: the data is from {format_count(setup.source_count, 'continuous recording')}, "
            f"and at least {MIN_SOURCE_RECORDINGS} are needed to measure the variation between recordings."
        )
    if not verdict["next_steps"]:
        verdict["next_steps"].append("Record on a later day, label that audio, and run `mdetorch evaluate` on it.")
    return verdict


def list_verdict_entries(verdict: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Return the heading and the text of each entry of `verdict`."""
    return [(heading, text) for key, heading in HEADINGS.items() for text in verdict[key] or ["Nothing."]]


def format_verdict(verdict: Mapping[str, Any]) -> str:
    return "\n".join(["Verdict:", *(f"  {heading}: {text}" for heading, text in list_verdict_entries(verdict))])


def _assess_classes(verdict: Verdict, metrics: Mapping[str, Any]) -> None:
    event_counts = {
        label: entry["reference_events"] if metrics["labelled"] else 0
        for label, entry in metrics["classes"].items()
        if label not in (BACKGROUND, IRREGULAR)
    }
    if measured_labels := [label for label, count in event_counts.items() if count]:
        events = format_count(sum(event_counts.values()), "validation event")
        verdict["validated"].append(
            f"Detection of {format_list(measured_labels)}, on {events}: event F1 {metrics['event_f1']:.0f}%."
        )
    if unmeasured_labels := [label for label, count in event_counts.items() if not count]:
        verdict["not_validated"].append(f"Detection of {format_list(unmeasured_labels)}: no validation events.")
    if rare_labels := [label for label, count in event_counts.items() if count < MIN_VALIDATION_EVENTS]:
        verdict["next_steps"].append(
            f"Record and label more of {format_list(rare_labels)}: "
            f"fewer than {MIN_VALIDATION_EVENTS} validation events give only a rough estimate."
        )


def _assess_anomaly_detection(verdict: Verdict, metrics: Mapping[str, Any]) -> None:
    entry = metrics["classes"][IRREGULAR]
    if not metrics["labelled"] or not entry["seconds"]:
        verdict["not_validated"].append(
            "Fault detection. The validation audio has no anomaly, so no figure here shows that real faults are found."
        )
        verdict["next_steps"].append(
            "Record a real or staged fault, label it `irregular`, and run `mdetorch evaluate` on it and normal audio."
        )
        return
    result = f"{entry['recall']:.0f}% of {format_duration(entry['seconds'])} labelled `irregular` was flagged"
    if entry["recall"] >= MIN_ANOMALY_RECALL_PERCENT:
        verdict["validated"].append(f"Detection of the labelled anomalies: {result}.")
        verdict["not_validated"].append("Detection of other kinds of fault.")
    else:
        verdict["not_validated"].append(f"Fault detection failed: only {result}.")
        verdict["next_steps"].append("Record closer to the source, where the fault is louder than the background.")


def _assess_false_alarms(verdict: Verdict, metrics: Mapping[str, Any], target_per_hour: float) -> None:
    false_alarms = metrics["false_alarms"]
    target = f"The target false-alarm rate of {target_per_hour:g} per hour"
    if false_alarms["per_hour"] is None:
        verdict["not_validated"].append(f"{target}: the validation audio has no normal time.")
    else:
        verdict["validated"].append(
            f"False alarms: {false_alarms['count']:,} in {format_duration(3600 * false_alarms['hours'])} of normal "
            f"audio, with {metrics['false_irregular']:.1f}% of that time flagged."
        )
        if false_alarms["upper_bound"] <= target_per_hour:
            return
        upper_bound = format_rate(false_alarms["upper_bound"])
        verdict["not_validated"].append(f"{target}: the true rate may be as high as {upper_bound}.")
    duration = format_duration(3600 * POISSON_ZERO_COUNT_BOUND / target_per_hour)
    verdict["next_steps"].append(
        f"Record at least {duration} more of normal audio, at every normal speed and load, and run `mdetorch evaluate`."
    )
