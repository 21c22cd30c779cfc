"""`classify`, `evaluate` and `export`, and the error handling and imports of every command."""

import csv
import io
import json
import shlex
import shutil
import subprocess
import sys

import pytest
import soundfile
import torch


def test_classify_labels_each_clip_and_reports_unreadable_file(run_command, classifier_run, clip_directory, tmp_path):
    shutil.copy(clip_directory / "hum/0.wav", tmp_path / "=one.wav")
    shutil.copy(clip_directory / "hiss/0.wav", tmp_path / "two.wav")
    (tmp_path / "broken.wav").write_text("not audio")
    result = run_command("classify", classifier_run, tmp_path)
    assert result.status == 2
    assert "broken.wav" in result.stderr
    rows = [row[:2] for row in csv.reader(io.StringIO(result.stdout))]
    assert rows == [["file", "label"], ["'=one.wav", "hum"], ["two.wav", "hiss"]]


def test_classify_irregular_option_rejects_unknown_clip(run_command, classifier_run, clip_directory, scene):
    clips = [clip_directory / "hum/0.wav", scene / "train/a.wav"]
    result = run_command("classify", classifier_run, *clips, "--irregular", "0.05")
    assert result.status == 0
    assert [row[1] for row in csv.reader(io.StringIO(result.stdout))] == ["label", "hum", "irregular"]

    result = run_command("classify", classifier_run, *clips, "--irregular", "5")
    assert (result.status, result.stdout) == (2, "")
    assert "below 1" in result.stderr


def test_evaluate_monitor_writes_metrics_and_report(run_command, monitor_run, scene, tmp_path):
    result = run_command("evaluate", monitor_run, scene / "test", "--out", tmp_path)
    assert result.status == 0
    assert "beep" in result.stdout
    assert json.loads((tmp_path / "metrics.json").read_text())["frame_error"] < 15
    assert (tmp_path / "report.html").is_file()


def test_evaluate_without_labels_reports_only_false_alarms(run_command, monitor_run, scene, tmp_path):
    result = run_command("evaluate", monitor_run, shutil.copy(scene / "train/a.wav", tmp_path))
    assert result.status == 0
    assert "only false alarms" in result.stdout
    assert "frame error" not in result.stdout


def test_evaluate_applies_data_overrides_and_decision_options(run_command, monitor_run, room_path, tmp_path):
    (tmp_path / "labels").mkdir()
    (tmp_path / "audio").mkdir()
    shutil.copy(room_path, tmp_path / "audio")
    (tmp_path / "labels/room.csv").write_text("start,end,label\n1000,3000,beep\n")
    options = ["--labels", tmp_path / "labels", "data.time_unit=ms", "--min-duration", 100, "--out", tmp_path / "out"]
    assert run_command("evaluate", monitor_run, tmp_path / "audio", *options).status == 0
    frame_error = json.loads((tmp_path / "out/metrics.json").read_text())["frame_error"]
    assert frame_error == pytest.approx(100 * 2 / 8.5, abs=0.5)  # no detections, so the 2 labelled seconds are errors


def test_evaluate_classifier_writes_metrics(run_command, classifier_run, clip_directory, tmp_path):
    result = run_command("evaluate", classifier_run, clip_directory, "--out", tmp_path)
    assert result.status == 0
    assert result.stdout.splitlines()[2] == "  recall  class"
    assert json.loads((tmp_path / "metrics.json").read_text())["accuracy"] > 90


@pytest.mark.torchscript
def test_export_applies_threshold_option(run_command, monitor_run, room_path, tmp_path):
    assert run_command("export", monitor_run, tmp_path / "site.pt", "--threshold", "beep=1000").status == 0
    exported = torch.jit.load(tmp_path / "site.pt")
    samples, _ = soundfile.read(room_path, dtype="float32")
    labels = {exported.labels[int(index)] for index in exported.detect(torch.from_numpy(samples))[:, 2]}
    assert "hiss" in labels
    assert "beep" not in labels


@pytest.mark.parametrize(
    ("run_fixture", "model_class"), [("monitor_run", "monitor.Monitor"), ("classifier_run", "classifier.Classifier")]
)
def test_graph_export_prints_notice_first(run_command, request, tmp_path, monkeypatch, run_fixture, model_class):
    run_directory = request.getfixturevalue(run_fixture)
    monkeypatch.setattr(f"mdetorch.{model_class}.export", lambda *_: print("exporting", file=sys.stderr))
    assert "can take a minute.\nexporting" in run_command("export", run_directory, tmp_path / "site.pt2").stderr


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("detect nothing.ckpt ROOM", "nothing.ckpt"),
        ("detect ROOM MONITOR", "is audio, not a model. The model comes first"),
        ("detect MONITOR/config.yaml ROOM", "not a model file"),
        ("detect MONITOR ROOM --out found.csv", "> found.csv"),
        ("detect MONITOR ROOM min_duration=1", "write --min-duration 1"),
        ("detect MONITOR nothing.wav", "nothing.wav"),
        ("detect CLASSIFIER ROOM", "needs a monitor"),
        ("detect MONITOR ROOM --classifier MONITOR", "task=classify"),
        ("detect MONITOR ROOM --threshold bleep=1", "bleep"),
        ("detect MONITOR ROOM --threshold beep", "LABEL=X"),
        ("detect MONITOR ROOM --sensitivity nan", "--sensitivity"),
        ("detect MONITOR ROOM --min-duration -1", "duration"),
        ("detect MONITOR ROOM --channel 3", "channel 3"),
        ("detect MONITOR ROOM --device abacus", "--device abacus"),
        ("detect MONITOR ROOM --jobs 0", "jobs"),
        ("detect MONITOR ROOM --out ROOM", "is a file"),
        ("detect MONITOR --report ROOM ROOM", ".html"),
        ("detect MONITOR TRAIN --format audacity", "--out"),
        ("classify MONITOR ROOM", "is a monitor"),
        ("evaluate MONITOR TRAIN data.chanel=1", "data.channel"),
        ("evaluate MONITOR TRAIN data.channel=left", "data.channel"),
        ("evaluate MONITOR TRAIN --out MONITOR", "run directory"),
        ("evaluate CLASSIFIER TRAIN --sensitivity 1", "is a classifier"),
        ("export MONITOR MODEL", "the model itself"),
        ("export CLASSIFIER site.onnx --streaming", "no --streaming"),
        ("listen MONITOR --input - --rate 0", "sample rate"),
        ("train nothing", "nothing"),
        ("train TRAIN TRAIN/a.wav", "one DATA"),
        ("train TRAIN runs/x", "--out"),
        ("train TRAIN --seed 1", "seed=1"),
        ("train TRAIN sed=1", "no setting sed"),
        ("train TRAIN seed=one", "seed"),
        ("train TRAIN seed=-1", "seed"),
        ("train TRAIN seed=1,2", "--multirun"),
        ("train TRAIN monitor.nonsense=1", "monitor.nonsense"),
        ("train TRAIN data.tier=é,[", "quotes"),
        ("train TRAIN trainer.max_epocs=1", "trainer.max_epochs"),
        ("train TRAIN experiment=mdee", "mde_dmd"),
        ("train TRAIN init=nothing.ckpt", "nothing.ckpt"),
        ("train TRAIN init=MONITOR task=classify", "task=monitor"),
        ("train TRAIN freeze=[features]", "init=MODEL"),
        ("train TRAIN --out ROOM", "is a file"),
        ("train TRAIN --config-dir nowhere", "nowhere"),
    ],
)
def test_user_error_prints_one_message_and_writes_nothing(
    run_command, monitor_run, classifier_run, scene, tmp_path, monkeypatch, command_line, expected_message
):
    monkeypatch.chdir(tmp_path)
    placeholders = {
        "MONITOR": monitor_run,
        "MODEL": monitor_run / "model.ckpt",
        "CLASSIFIER": classifier_run,
        "ROOM": scene / "test/room.wav",
        "TRAIN": scene / "train",
    }
    for placeholder, path in placeholders.items():
        command_line = command_line.replace(placeholder, shlex.quote(str(path)))
    result = run_command(*shlex.split(command_line))
    assert result.status == 2
    assert expected_message in result.stderr
    assert result.stderr.startswith(("mdetorch: ", "usage: "))
    assert "Traceback" not in result.stderr
    assert not list(tmp_path.iterdir())


def list_imported_modules(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "mdetorch", *arguments]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0
    return {line.split("|")[-1].strip() for line in process.stderr.splitlines()}


def test_help_imports_no_heavy_library():
    assert not list_imported_modules("--help") & {"torch", "numpy", "hydra"}
    assert not list_imported_modules("train", "--help") & {"torch", "numpy"}


def test_short_detection_imports_no_heavy_library_except_torch(monitor_run, room_path):
    modules = list_imported_modules("detect", monitor_run, room_path)
    assert "torch" in modules
    assert not modules & {"lightning", "hydra", "numba", "scipy", "pandas", "matplotlib", "sklearn", "joblib"}
