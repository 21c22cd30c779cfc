"""The commands on files from field recorders, and the tables that they write for other tools."""

import csv
import io
import shutil
import struct

import numpy as np
import pytest
import soundfile

import mdetorch
from mdetorch.batch import Batch
from mdetorch.io.options import DataOptions
from mdetorch.io.recordings import find_recordings


def test_raven_format_prints_one_table_for_directory(run_command, read_command_table, paper_run, scene, tmp_path):
    for name in "ab":
        samples, sample_rate = soundfile.read(scene / "train" / f"{name}.wav")
        soundfile.write(tmp_path / f"{name}.wav", np.stack([np.zeros_like(samples), samples], 1), sample_rate)
    file_starts = {"a.wav": 0, "b.wav": len(samples) / sample_rate}
    csv_rows = read_command_table("detect", paper_run, tmp_path, "--channel", 1)
    raven_text = run_command("detect", paper_run, tmp_path, "--channel", 1, "--format", "raven").stdout
    raven_rows = csv.DictReader(io.StringIO(raven_text), delimiter="\t")
    assert {row["file"] for row in csv_rows} == {"a.wav", "b.wav"}
    for selection, (raven_row, csv_row) in enumerate(zip(raven_rows, csv_rows, strict=True), 1):
        assert raven_row["Selection"] == str(selection)
        assert raven_row["Channel"] == "2"
        assert raven_row["Begin Path"] == str(tmp_path / csv_row["file"])
        assert raven_row["File Offset (s)"] == csv_row["onset"]
        expected_end = file_starts[csv_row["file"]] + float(csv_row["offset"])
        assert float(raven_row["End Time (s)"]) == pytest.approx(expected_end)

    (tmp_path / "detections.txt").write_text(raven_text)
    with pytest.raises(mdetorch.UserError, match="unedited output of detect"):
        find_recordings(tmp_path, DataOptions())
    corpus = find_recordings(tmp_path / "detections.txt", DataOptions(channel=1))
    onsets = [event.onset for recording in corpus.recordings for event in recording.events]
    assert onsets == pytest.approx([float(row["onset"]) for row in csv_rows])


def test_output_directory_is_locked_against_different_job(run_command, paper_run, scene, tmp_path):
    running_batch = iter(Batch(mdetorch.load(paper_run), scene / "train", tmp_path))
    next(running_batch)
    different_job = ["detect", paper_run, scene / "train", "--out", tmp_path, "--sensitivity", 1]
    result = run_command(*different_job)
    assert result.status == 2
    assert "Another detect" in result.stderr
    assert run_command("detect", paper_run, scene / "test", "--out", tmp_path).status == 0
    assert len(list(running_batch)) == 2
    assert run_command(*different_job).status == 0


def test_skipped_intervals_of_triggered_file_raise_no_alarm(
    read_command_table, monitor_run, scene, tmp_path, write_triggered
):
    samples, sample_rate = soundfile.read(scene / "train" / "a.wav", dtype="int16")
    gap = np.zeros(20 * sample_rate, np.int16)
    path = tmp_path / "20240601_220000T.WAV"
    skipped_intervals = [(0, 20.02), (32.98, 53.02), (65.98, 85.9)]
    write_triggered(path, np.concatenate([gap, samples, gap, samples, gap]), sample_rate, skipped_intervals)

    source_rows = read_command_table("detect", monitor_run, scene / "train" / "a.wav")
    rows = read_command_table("detect", monitor_run, path, "--report", tmp_path / "report.html")
    rows = [row for row in rows if float(row["onset"]) < 85]
    assert source_rows
    assert [row["label"] for row in rows] == [row["label"] for row in source_rows] * 2
    expected_onsets = [start + float(row["onset"]) for start in (20, 53) for row in source_rows]
    assert [float(row["onset"]) for row in rows] == pytest.approx(expected_onsets, abs=0.07)

    periods = read_command_table("summary", monitor_run, path, "--every", 10)
    assert [row["score"] != "" for row in periods[:8]] == [False, False, True, True, False, True, True, False]


def test_time_expanded_file_has_real_time_in_tables_and_playback_time_in_labels(
    run_command, read_command_table, paper_run, room_path, tmp_path
):
    samples, sample_rate = soundfile.read(room_path)
    path = tmp_path / "bat.wav"
    soundfile.write(path, samples, sample_rate // 10)
    metadata = b"TE:10\nTimestamp:2024-06-01T22:10:00+01:00\n"
    path.write_bytes(path.read_bytes() + b"guan" + struct.pack("<I", len(metadata)) + metadata)

    (summary_row,) = read_command_table("summary", paper_run, path)
    assert float(summary_row["seconds"]) == len(samples) / sample_rate
    assert summary_row["time"] == "2024-06-01T22:10:00+01:00"
    expected_onsets = [event.onset for event in mdetorch.load(paper_run).detect(samples, sample_rate)]
    assert expected_onsets
    onsets = [float(row["onset"]) for row in read_command_table("detect", paper_run, path)]
    assert onsets == pytest.approx(expected_onsets, abs=1e-5)

    run_command("detect", paper_run, path, "--out", tmp_path)
    playback_onsets = [float(line.split()[0]) for line in (tmp_path / "bat.txt").read_text().splitlines()]
    assert playback_onsets == pytest.approx([10 * onset for onset in expected_onsets])


def test_labels_are_not_used_as_file_names(clip_directory, tmp_path):
    """These labels are reserved file names on Windows."""
    data = shutil.copytree(clip_directory, tmp_path / "clips")
    labels = {"hiss": "con", "hum": "aux", "warble": "NUL"}
    rows = [f"{path.relative_to(data)},{labels[path.parent.name]}\n" for path in data.glob("*/*")]
    (data / "clips.csv").write_text("path,label\n" + "".join(rows))
    model = mdetorch.train(data, "task=classify", "trainer.max_steps=2", out=tmp_path / "run")
    assert set(model.labels) == {"con", "aux", "NUL"}
    assert not {path.name.split(".")[0].lower() for path in (tmp_path / "run").rglob("*")} & {"con", "aux", "nul"}


def test_monitor_trains_on_triggered_files(scene, tmp_path, write_triggered):
    for day, source_path in enumerate(sorted((scene / "train").glob("*.wav")), 1):
        samples, sample_rate = soundfile.read(source_path, dtype="int16")
        path = tmp_path / f"2024060{day}_220000T.WAV"
        gap = np.zeros(20 * sample_rate, np.int16)
        write_triggered(path, np.concatenate([gap, samples]), sample_rate, [(0, 20.02)])
        rows = [line.split("\t") for line in source_path.with_suffix(".txt").read_text().splitlines()]
        lines = [f"{20 + float(onset)}\t{20 + float(offset)}\t{label}\n" for onset, offset, label in rows]
        path.with_suffix(".txt").write_text("".join(lines))
    monitor = mdetorch.train(tmp_path, "trainer.max_steps=30")
    assert [event.label for event in monitor.detect(path)] == ["beep", "hiss"] * 4
