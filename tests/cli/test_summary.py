"""`mdetorch summary`."""

import csv
import io
import shutil

import numpy as np
import pytest
import soundfile


def test_summary_counts_detected_events_in_input_order(read_command_table, monitor_run, monitor, scene, room_path):
    paths = [scene / "train" / "c.wav", room_path, scene / "train" / "a.wav"]
    rows = read_command_table("summary", monitor_run, *paths)
    assert list(rows[0]) == ["file", "onset", "seconds", "time", "score", "irregular_seconds", "beep", "hiss"]
    assert [float(row["score"]) for row in rows] == pytest.approx(monitor.summary(paths).score.tolist(), abs=1e-5)
    for row, path in zip(rows, paths, strict=True):
        labels = [event.label for event in monitor.detect(path)]
        assert row["file"].endswith(path.name)
        assert row["time"] == ""
        assert [int(row[label]) for label in ("beep", "hiss")] == [labels.count("beep"), labels.count("hiss")]


def test_each_recording_has_row_or_is_reported_as_failed(run_command, monitor_run, room_path, tmp_path):
    shutil.copy(room_path, tmp_path / "=cmd.wav")
    soundfile.write(tmp_path / "empty.wav", np.zeros(0), 8000)
    (tmp_path / "broken.wav").write_text("not audio")
    result = run_command("summary", monitor_run, tmp_path, "--every", 4, "--report", tmp_path / "page.html")
    rows = csv.DictReader(io.StringIO(result.stdout))
    assert [(row["file"], float(row["seconds"]), row["score"] != "") for row in rows] == [
        ("'=cmd.wav", 4, True),
        ("'=cmd.wav", 4, True),
        ("'=cmd.wav", 0.5, True),
        ("empty.wav", 0, False),
    ]
    assert result.status == 2
    assert "broken.wav" in result.stderr
    assert "broken.wav" in (tmp_path / "page.html").read_text()


def test_period_shorter_than_hop_is_rejected_before_output(run_command, monitor_run, room_path):
    result = run_command("summary", monitor_run, room_path, "--every", 1e-6)
    assert (result.status, result.stdout) == (2, "")
    assert "The shortest is one hop" in result.stderr


def test_paper_monitor_reports_irregular_seconds(read_command_table, paper_run, room_path):
    assert float(read_command_table("summary", paper_run, room_path)[0]["irregular_seconds"]) > 0.3
