"""`mdetorch detect` and `Batch`."""

import csv
import io
import shutil

import numpy as np
import pytest
import soundfile

import mdetorch
from mdetorch.batch import Batch


def parse_table(text):
    return list(csv.DictReader(io.StringIO(text)))


def get_approximate_onsets(rows):
    return [(pytest.approx(float(row["onset"]), abs=1e-4), row["label"]) for row in rows]


@pytest.fixture
def paper_monitor(paper_run):
    return mdetorch.load(paper_run)


@pytest.fixture
def site_directory(room_path, tmp_path):
    """Two recordings with the same name, under a path with `=`, `,`, a space and a non-ASCII character."""
    directory = tmp_path / "site=1, café"
    for location in ("north", "south"):
        (directory / location).mkdir(parents=True)
        shutil.copy(room_path, directory / location)
    return directory


def test_table_matches_monitor_detect(run_command, paper_run, paper_monitor, room_path):
    result = run_command("detect", paper_run, room_path)
    assert (result.status, result.stderr) == (0, "")
    assert result.stdout.startswith("file,onset,offset,label,score\n")
    rows = parse_table(result.stdout)
    assert [(event.onset, event.label) for event in paper_monitor.detect(room_path)] == get_approximate_onsets(rows)
    assert {(row["file"], row["label"]) for row in rows} == {
        ("room.wav", label) for label in ("beep", "hiss", "irregular")
    }


def test_bands_option_writes_frequencies(
    run_command, read_command_table, paper_run, paper_monitor, room_path, tmp_path
):
    rows = read_command_table("detect", paper_run, room_path, "--bands")
    bands = [[float(row["low_hz"]), float(row["high_hz"])] for row in rows]
    np.testing.assert_allclose(bands, [event.band for event in paper_monitor.detect(room_path)], atol=0.5)
    for option, frequency_row_count in [("--bands", len(rows)), ("--no-bands", 0)]:
        run_command("detect", paper_run, room_path, option, "--out", tmp_path)
        assert (tmp_path / "room.txt").read_text().count("\\\t") == frequency_row_count


def test_reasons_option_adds_reason_column(
    run_command, read_command_table, paper_run, paper_monitor, room_path, tmp_path
):
    assert "reason" not in read_command_table("detect", paper_run, room_path)[0]
    rows = read_command_table("detect", paper_run, room_path, "--reasons")
    assert [row["reason"] for row in rows] == [event.reason for event in paper_monitor.detect(room_path)]
    assert [bool(row["reason"]) for row in rows] == [row["label"] == "irregular" for row in rows]
    assert any(row["reason"] for row in rows)
    run_command("detect", paper_run, room_path, "--reasons", "--format", "csv", "--out", tmp_path)
    assert parse_table((tmp_path / "room.csv").read_text()) == rows


@pytest.mark.parametrize(
    ("options", "expected_labels"),
    [
        (["--threshold", "beep=1000", "--sensitivity", "-1000"], {"hiss"}),
        (["--min-duration", "100"], set()),
    ],
)
def test_decision_options_change_detections(read_command_table, paper_run, room_path, options, expected_labels):
    assert {row["label"] for row in read_command_table("detect", paper_run, *options, room_path)} == expected_labels


def test_channel_option_selects_one_channel(run_command, paper_run, room_path, tmp_path):
    samples, sample_rate = soundfile.read(room_path)
    soundfile.write(tmp_path / "room.wav", np.stack([samples[::-1], samples], axis=1), sample_rate)
    assert run_command("detect", paper_run, tmp_path, "--channel", 1) == run_command("detect", paper_run, room_path)


@pytest.mark.parametrize(
    ("options", "file_name"),
    [([], "room.txt"), (["--format", "csv"], "room.csv"), (["--format", "raven"], "room.Table.1.selections.txt")],
)
def test_label_files_mirror_input_directories(run_command, paper_run, site_directory, tmp_path, options, file_name):
    result = run_command("detect", paper_run, site_directory, "--out", tmp_path / "out", *options)
    assert (result.status, result.stdout) == (0, "")
    for location in ("north", "south"):
        assert "irregular" in (tmp_path / "out" / location / file_name).read_text()


def test_changed_settings_rewrite_only_unedited_files(run_command, paper_run, site_directory):
    command = ["detect", paper_run, site_directory, "--out", site_directory]
    run_command(*command)
    (site_directory / "north/room.txt").write_text("1\t2\tcorrected\n")
    result = run_command(*command, "--min-duration", 100)
    assert result.status == 0
    assert "north/room.txt was edited" in result.stderr
    assert (site_directory / "north/room.txt").read_text() == "1\t2\tcorrected\n"
    assert (site_directory / "south/room.txt").read_text() == ""


def test_large_batch_reports_unreadable_files_and_retries_only_those(run_command, paper_run, tmp_path):
    audio_directory = tmp_path / "audio"
    output_directory = tmp_path / "out"
    audio_directory.mkdir()
    for index in range(1000):
        soundfile.write(audio_directory / f"{index}.wav", np.full(400, 0.001), 8000)
    unreadable_indices = (0, 500, 999)
    (audio_directory / "0.wav").write_text("not audio")
    (audio_directory / "500.wav").write_bytes((audio_directory / "1.wav").read_bytes()[:500])
    soundfile.write(audio_directory / "999.wav", np.full(400, np.nan), 8000, "FLOAT")

    result = run_command("detect", paper_run, audio_directory, "--out", output_directory)
    assert result.status == 2
    assert "3 of 1000 files failed" in result.stderr
    assert all(f"/{index}.wav" in result.stderr for index in unreadable_indices)
    modification_times = {path: path.stat().st_mtime_ns for path in output_directory.glob("*.txt")}
    assert len(modification_times) == 997

    for index in unreadable_indices:
        shutil.copy(audio_directory / "1.wav", audio_directory / f"{index}.wav")
    result = run_command("detect", paper_run, audio_directory, "--out", output_directory)
    assert result.status == 0
    assert "3 written, 997 skipped" in result.stderr
    assert modification_times == {path: path.stat().st_mtime_ns for path in modification_times}


def test_classifier_adds_guess_and_keeps_label(read_command_table, paper_run, classifier_run, room_path, tmp_path):
    command = ["detect", paper_run, room_path]
    rows = read_command_table(*command, "--classifier", classifier_run)
    assert [row["onset"] for row in rows] == [row["onset"] for row in read_command_table(*command)]
    assert {(row["label"], row["guess"]) for row in rows} == {("beep", ""), ("hiss", ""), ("irregular", "warble")}

    assert read_command_table(*command, "--classifier", classifier_run, "--out", tmp_path) == rows
    assert "warble" not in (tmp_path / "room.txt").read_text()


def test_report_includes_skipped_recordings(run_command, paper_run, site_directory, tmp_path):
    command = ["detect", paper_run, site_directory, "--out", tmp_path / "out"]
    run_command(*command)
    assert run_command(*command, "--report").status == 0
    page = (tmp_path / "out/report.html").read_text()
    assert "north/room.wav" in page
    assert "south/room.wav" in page


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_joblib_backends_match_monitor_detect(paper_monitor, site_directory, backend):
    from joblib import parallel_config

    (site_directory / "broken.wav").touch()
    with parallel_config(backend=backend):
        results = list(Batch(paper_monitor, site_directory, jobs=2))
    expected_events = paper_monitor.detect(site_directory / "north/room.wav")
    expected = [(pytest.approx(event.onset, abs=1e-4), event.label) for event in expected_events]
    assert [[(event.onset, event.label) for event in result.events] for result in results] == [[], expected, expected]
    assert [result.status for result in results] == ["failed", "detected", "detected"]


def test_dask_cluster_matches_local_table(run_command, read_command_table, paper_run, site_directory):
    from distributed import LocalCluster

    with LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as cluster:
        result = run_command("detect", paper_run, site_directory, "--dask", cluster.scheduler_address)
        assert cluster.scheduler.n_tasks > 0
    local_rows = read_command_table("detect", paper_run, site_directory)
    assert result.status == 0
    assert local_rows
    rows = parse_table(result.stdout)
    assert [(float(row["onset"]), row["label"]) for row in rows] == get_approximate_onsets(local_rows)
