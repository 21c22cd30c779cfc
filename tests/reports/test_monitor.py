"""The metrics.json, HTML report and text summary of an evaluated monitor."""

import io
import json

import numpy as np
import pytest
import soundfile
from scipy.stats import binomtest

from mdetorch.evaluation.monitor import evaluate_monitor
from mdetorch.io.consecutive import TimedFile
from mdetorch.reports.detection import DetectionReport
from mdetorch.reports.monitor import evaluate_and_report
from mdetorch.reports.text import format_monitor_summary

pytestmark = pytest.mark.filterwarnings("error")


def test_training_report_is_complete_and_self_contained(create_stub_monitor, parse_html, tmp_path):
    monitor = create_stub_monitor()
    reference = [(0, 20, "ignore"), (21, 22, "pump"), (25, 26, "irregular")]
    detected = [(3, 4, "irregular", 9.0), (21, 22, "pump"), (23, 24, "irregular", 0.25), (25, 26, "irregular", 0.75)]
    recording = monitor.create_recording("night.wav", 30, reference, detected)
    (tmp_path / "logs/mde").mkdir(parents=True)
    (tmp_path / "logs/mde/metrics.csv").write_text("epoch,loss,step,detection_error\n0,0.9,0,\n0,0.5,1,\n0,,1,0.2\n")
    segment = {"file": "day.wav", "path": recording.path, "onset": 1.0, "offset": 2.0, "score": 0.5}
    metrics = evaluate_and_report(
        monitor, [recording], tmp_path, run_directory=tmp_path, extra_metrics={"unfamiliar": [segment]}
    )

    saved_metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert saved_metrics == metrics | {"unfamiliar": [segment | {"path": str(recording.path)}]}
    assert saved_metrics["alarms_per_hour"] == 400  # one alarm in 9 s of normal validation audio

    summary = format_monitor_summary(metrics, held_out=True)
    assert summary.startswith("On 10.0 s of validation audio")
    assert summary.count("false alarm") == 1
    assert "1 false alarm in 9.0 s of normal audio: 400 per hour" in summary
    assert "under 1,898 with 95%" in summary

    report = parse_html(tmp_path / "report.html")
    assert all(url.startswith("data:") for url in report.urls)
    assert {"Classes", "Confusion matrix", "Most anomalous training audio", "day.wav", "false alarm"} <= set(
        report.texts
    )
    assert report.texts.index("0.75") < report.texts.index("0.25")
    assert [text for text in report.texts if text.startswith("night.wav,")] == ["night.wav, 20.0 to 30.0 s"]
    assert {"Stage mde: loss", "Stage mde: detection error, %"} <= set(report.extract_chart_texts()[-1])
    durations = [soundfile.info(io.BytesIO(mp3)).duration for mp3 in report.decode_data_urls("audio")]
    assert durations == pytest.approx([10, 1.5, 2, 1.5, 2, 1.5], abs=0.1)


def test_labels_and_file_names_are_escaped(create_stub_monitor, parse_html, tmp_path):
    labels = ["<b>", "$x^$ & $", "_hidden", "ポンプ", "مضخة", "{0}", r"\$"]
    monitor = create_stub_monitor(labels)
    events = [(index / 2, index / 2 + 0.4, label) for index, label in enumerate(monitor.labels)]
    name = '"><i>caf\udce9</i>.wav'
    evaluate_and_report(monitor, [monitor.create_recording(name, 5, events, events)], tmp_path)
    report = parse_html(tmp_path / "report.html")
    assert not {"b", "i"} & report.tags
    assert {*labels, '"><i>caf?</i>.wav'} <= set(report.texts)
    assert [set(labels) <= set(texts) for texts in report.extract_chart_texts()] == [False, True, True]


@pytest.mark.parametrize(
    ("seconds", "reference"), [(0, []), (0.001, []), (2, [(0, 2, "ignore")]), (2, [(0, 2, "irregular")])]
)
def test_undefined_metrics_are_null(create_stub_monitor, parse_html, tmp_path, seconds, reference):
    monitor = create_stub_monitor(["background"])
    recording = monitor.create_recording("a", seconds, reference, [])
    metrics = evaluate_and_report(monitor, [recording], tmp_path, run_directory=tmp_path)
    assert "NaN" not in (tmp_path / "metrics.json").read_text()
    assert metrics["irregular_auc"] is None
    assert "measured" in format_monitor_summary(metrics)
    assert "Nothing was flagged as irregular." in parse_html(tmp_path / "report.html").texts


def test_event_precision_and_recall_have_confidence_intervals(create_stub_monitor, parse_html, tmp_path):
    monitor = create_stub_monitor()
    reference = [(second, second + 0.5, "pump") for second in range(10)]
    recording = monitor.create_recording("a", 12, reference, [*reference[:7], (11, 11.5, "pump")])
    metrics = evaluate_and_report(monitor, [recording], tmp_path)
    for key, trial_count in [("event_precision", 8), ("event_recall", 10)]:
        expected = 100 * np.array(binomtest(7, trial_count).proportion_ci())
        assert metrics["classes"]["pump"][f"{key}_interval"] == pytest.approx(expected, abs=0.006)
    assert metrics["unmeasured_classes"] == ["door"]
    assert metrics["classes"]["door"]["event_recall"] is None
    for output in (format_monitor_summary(metrics), parse_html(tmp_path / "report.html").texts):
        assert "88% (47 to 100)" in output
        assert "70% (35 to 93)" in output


def test_survey_reports_do_not_mention_anomalies(create_stub_monitor, parse_html, tmp_path):
    monitor = create_stub_monitor()
    monitor.detects_anomalies = False
    reference = [(1, 2, "pump"), (2, 3, "dog")]
    recordings = [monitor.create_recording(name, 4, reference, [(1, 2, "pump")]) for name in "ab"]
    outputs = [format_monitor_summary(evaluate_and_report(monitor, recordings, tmp_path))]
    detection_report = DetectionReport(monitor)
    for index, recording in enumerate(recordings):
        detection_report.add_file(TimedFile(recording.path, recording.name, index))
    detection_report.write(tmp_path / "detections.html")
    for report in map(parse_html, tmp_path.glob("*.html")):
        outputs.append(" ".join(report.texts + [text for texts in report.extract_chart_texts() for text in texts]))
    assert len(outputs) == 3
    assert all("pump" in output for output in outputs)
    assert not any(word in output.lower() for output in outputs for word in ("irregular", "alarm", "anomal"))


def test_summary_lists_what_was_not_measured(create_stub_monitor):
    monitor = create_stub_monitor()
    recording = monitor.create_recording("a", 3, [(0, 1, "pump"), (2, 3, "dog")], [])
    summary = format_monitor_summary(evaluate_monitor(monitor, [recording]))
    assert "no reference events: door." in summary
    assert "count as misses: dog." in summary
    assert "No measured audio is labelled irregular" in summary


def test_summary_gives_detection_limits_as_snr(create_stub_monitor):
    monitor = create_stub_monitor()
    metrics = evaluate_monitor(monitor, [monitor.create_recording("a", 3, [], [])])
    metrics["faintest"] = [{"sound": "2,400 Hz tone", "db": None}, {"sound": "88 impacts per second", "db": -12}]
    expected = "2,400 Hz tone: not detected up to +3 dB SNR; 88 impacts per second: -12 dB SNR."
    assert expected in format_monitor_summary(metrics)


@pytest.mark.parametrize(("labelled", "hidden_metrics"), [(False, ["frame error", "event f1"]), (True, ["event f1"])])
def test_metrics_without_reference_are_saved_but_not_displayed(
    create_stub_monitor, parse_html, tmp_path, labelled, hidden_metrics
):
    monitor = create_stub_monitor()
    monitor.settings["min_duration"] = 0.048
    recording = monitor.create_recording("a", 10, [], [(1, 4, "pump"), (6, 7, "irregular")])
    metrics = evaluate_and_report(monitor, [recording], tmp_path, labelled=labelled)
    assert (metrics["frame_error"], metrics["event_f1"], metrics["labelled"]) == (40, 0, labelled)
    report_text = " ".join(parse_html(tmp_path / "report.html").texts).lower()
    assert "minimum duration 0.048 s" in report_text
    for text in (format_monitor_summary(metrics).lower(), report_text):
        assert "1 false alarm in 10.0 s" in text
        assert [name for name in ("frame error", "event f1") if name not in text] == hidden_metrics
