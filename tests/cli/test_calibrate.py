"""`mdetorch calibrate`."""

import shutil
from pathlib import Path

import mdetorch

MODEL_DIRECTORY = Path(__file__).parents[1] / "models"


def test_calibrate_writes_model_and_reports_required_duration(run_command, monitor_run, monitor, room_path, tmp_path):
    output_path = tmp_path / "calibrated.ckpt"
    for rate in (100, 0.1):  # the second calibration replaces the first
        result = run_command("calibrate", monitor_run, room_path, "--alarms-per-hour", rate, "--out", output_path)
        assert result.status == 0
    assert "at least 30 hours" in result.stderr
    assert mdetorch.load(output_path).threshold > monitor.threshold


def test_calibrate_does_not_overwrite_other_files(run_command, monitor_run, paper_run, room_path, tmp_path):
    for source_path in (monitor_run / "model.ckpt", paper_run / "model.ckpt", room_path):
        output_path = shutil.copy(source_path, tmp_path / "out")
        model_path = output_path if source_path.parent == monitor_run else monitor_run
        result = run_command("calibrate", model_path, room_path, "--alarms-per-hour", 10, "--out", output_path)
        assert result.status == 2
        assert "Choose a new" in result.stderr
        assert output_path.read_bytes() == source_path.read_bytes()


def test_calibrate_overwrites_calibration_in_earlier_format(run_command, room_path, tmp_path):
    model_path = MODEL_DIRECTORY / "monitor-2.ckpt"
    output_path = shutil.copy(model_path, tmp_path / "calibrated.ckpt")
    assert run_command("calibrate", model_path, room_path, "--alarms-per-hour", 10, "--out", output_path).status == 0
    assert output_path.read_bytes() != model_path.read_bytes()


def test_paper_monitor_cannot_be_calibrated(run_command, paper_run, room_path, tmp_path):
    result = run_command("calibrate", paper_run, room_path, "--alarms-per-hour", 9, "--out", tmp_path / "model.ckpt")
    assert "rule=paper" in result.stderr
