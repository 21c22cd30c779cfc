"""The verdict of a training run."""

import pytest

from mdetorch.reports.monitor import evaluate_and_report
from mdetorch.reports.text import format_monitor_summary
from mdetorch.reports.verdict import ValidationSetup, format_verdict

SETUP = ValidationSetup(is_held_out=True, source_count=5, target_alarms_per_hour=10)
FAULT = (6, 8, "irregular")
PUMP = (1, 4, "pump")


@pytest.fixture
def evaluate_events(create_stub_monitor, tmp_path):
    def compute_metrics(reference, detected, setup=SETUP):
        monitor = create_stub_monitor()
        recording = monitor.create_recording("a", 10, reference, detected)
        return evaluate_and_report(monitor, [recording], tmp_path, validation_setup=setup)

    return compute_metrics


@pytest.mark.parametrize(
    ("reference", "detected", "setup", "expected"),
    [
        ([FAULT], [FAULT], SETUP, "Validated: Detection of the labelled anomalies: 100% of 2.0 s"),
        ([FAULT], [], SETUP, "Not validated: Fault detection failed: only 0%"),
        ([PUMP], [PUMP], SETUP, "Validated: Detection of pump, on 1 validation event"),
        ([PUMP], [PUMP], SETUP, "Not validated: Fault detection."),
        ([], [], SETUP, "Next: Record at least 18.0 min more of normal audio"),
        ([], [], SETUP._replace(source_count=1), "Next: Record on other days"),
        ([FAULT], [FAULT], SETUP._replace(is_held_out=False), "Validated: Nothing."),
    ],
)
def test_verdict_follows_the_evidence(evaluate_events, reference, detected, setup, expected):
    assert expected in format_verdict(evaluate_events(reference, detected, setup)["verdict"])


def test_survey_verdict_does_not_mention_anomalies(evaluate_events):
    metrics = evaluate_events([PUMP], [PUMP], SETUP._replace(target_alarms_per_hour=None))
    text = format_verdict(metrics["verdict"]).lower()
    assert "fault" not in text and "alarm" not in text


@pytest.mark.parametrize("events", [[], [PUMP]])
def test_summary_without_anomalies_has_no_figure_for_them(evaluate_events, events):
    text = format_monitor_summary(evaluate_events(events, events))
    assert "frame error 0.00%" not in text and "irregular F1" not in text and "  irregular\n" not in text
    assert ("frame error without anomalies" in text) == bool(events)
