"""The benchmark scorer, against cases that were worked by hand."""

from pathlib import Path

import numpy as np
import pytest

from benchmarks import BenchmarkError
from benchmarks.recordings import Event, Recording, read_events
from benchmarks.scoring import label_segments, score_events, score_files, score_segments, score_transients


def create_recording(duration, *events):
    return Recording(Path("recording.flac"), duration, [Event(*event) for event in events])


def score_detections(recording, *detections):
    return score_events([recording], [[Event(*detection) for detection in detections]])


def test_event_metrics_match_hand_calculation():
    recording = create_recording(12, (1, 3, "beep"), (5, 7, "irregular"), (10, 12, "ignore"))
    metrics = score_detections(
        recording, (1.5, 3, "beep"), (5, 5.5, "irregular"), (8, 9, "irregular"), (10.5, 11.5, "irregular")
    )
    assert metrics == pytest.approx(
        {
            "frame_error": 30,  # 0.5 s of beep and 1.5 s of irregular missed, and 1 s of false alarm, in 10 s
            "class_error": (5 + 30) / 2,
            "irregular_error": 25,
            "irregular_f1": 100 * 2 * 0.5 / (2 + 1.5),
            "false_irregular": 100 * 1 / 8,
            "class_f1": 100 * 2 * 1.5 / (2 + 1.5),
            "alarms_per_hour": 3600 / 12,
            "irregular_found": 100,  # exactly a quarter is flagged
            "event_f1": 100 * 2 * 1 / (2 + 3),  # the detection in ignored time is not counted
        }
    )


def test_normal_audio_without_detections_omits_undefined_metrics():
    expected_names = ["frame_error", "class_error", "irregular_error", "false_irregular", "alarms_per_hour"]
    assert score_detections(create_recording(10)) == dict.fromkeys(expected_names, 0)


def test_label_missing_from_reference_is_frame_error_but_not_false_alarm():
    metrics = score_detections(create_recording(10), (0, 2, "beep"))
    assert metrics["frame_error"] == pytest.approx(20)
    assert metrics["alarms_per_hour"] == 0


@pytest.mark.parametrize(("offset", "label", "expected"), [(1.0, "beep", 0), (1.01, "beep", 100), (2.0, "hum", 0)])
def test_event_match_needs_same_label_and_more_than_half_of_union(offset, label, expected):
    assert score_detections(create_recording(4, (0, 2, "beep")), (0, offset, label))["event_f1"] == expected


def test_file_auc_counts_ties_as_half_and_accepts_infinite_scores():
    recordings = 2 * [create_recording(1)] + 2 * [create_recording(1, (0, 1, "irregular"))]
    metrics = score_files(recordings, [-np.inf, 2, 2, 3])
    assert metrics["file_auc"] == pytest.approx(100 * 3.5 / 4)
    # The ROC curve rises from 0.5 to 0.6 by a false-positive rate of 0.1. Chance has an area of 0.005.
    assert metrics["file_pauc"] == pytest.approx(50 * (1 + (0.055 - 0.005) / (0.1 - 0.005)))


def test_file_auc_is_omitted_without_anomalous_recordings():
    assert score_files(2 * [create_recording(1)], [0, 1]) == {}


def test_transient_recall_excludes_collars_and_long_events():
    recording = create_recording(40, (5, 6, "irregular"), (15, 16, "irregular"), (25, 35, "irregular"))
    trace = np.ones(80)
    trace[10] = 2  # in the first event
    trace[33] = 9  # in the collar of the second: neither part of the event nor normal
    trace[60] = 9  # in the long event
    assert score_transients([recording], [trace], 0.5) == {"transient_recall": 50}


def test_segment_metrics_exclude_segments_with_little_overlap():
    recording = create_recording(12, (2, 3.2, "owl"), (9.5, 9.7, "owl"))
    assert label_segments([recording], "owl").tolist() == [1, -1, 0, 1]
    metrics = score_segments([recording], [{"owl": np.array([2.0, 5.0, 1.0, -1.0])}])
    assert metrics == pytest.approx({"segment_ap": 100 * (1 + 2 / 3) / 2, "segment_f1": 50})


@pytest.mark.parametrize("line", ["2\t1\tbeep", "1\t11\tbeep", "1 2 beep"])
def test_invalid_label_line_raises_error_with_line_number(line, tmp_path):
    path = tmp_path / "labels.txt"
    path.write_text(f"0\t1\tbeep\n{line}\n")
    with pytest.raises(BenchmarkError, match=r"labels\.txt:2"):
        read_events(path, duration=10)
