"""`detect` and `summary` on one recording that a recorder split into consecutive files."""

import base64
import csv
import io
import re
import shutil
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path

import joblib
import numpy as np
import pytest
import soundfile

import mdetorch
from mdetorch.batch import Batch
from mdetorch.events import Event
from mdetorch.inference.summary import PeriodSummary
from mdetorch.inference.summary_job import SummaryJob
from mdetorch.io.clock_time import Clock
from mdetorch.io.options import DataOptions
from mdetorch.io.recordings import find_recordings
from mdetorch.reports.trends import HourlyGrid, plot_activity, split_seasons

MODEL_DIRECTORY = Path(__file__).parents[1] / "models"
MODEL_PATH = MODEL_DIRECTORY / "monitor-2.ckpt"
SAMPLE_RATE = 8000
START_TIME = datetime(2024, 6, 1, 23, 59)
FILE_BOUNDARIES = [0, 1.3, 14.3, 41.8, 66.3, 92.3, 105.3, 130, 150, 170, 195]  # most are inside a beep or a hiss
FAULT_ONSET = 112
FAULT_OFFSET = 185


def parse_table(text):
    return list(csv.DictReader(io.StringIO(text)))


def get_file_name(start_seconds):
    return f"pump_{START_TIME + timedelta(seconds=start_seconds):%Y%m%d_%H%M%S}.wav"


def parse_events(rows):
    """Convert rows of `detect` to events whose times are relative to the whole recording."""
    file_starts = {get_file_name(start): start for start in FILE_BOUNDARIES}
    events = []
    for row in rows:
        start = file_starts[row["file"]]
        onset = start + float(row["onset"])
        offset = start + float(row["offset"])
        events.append(Event(onset, offset, row["label"], float(row["score"])))
    return events


def get_bounds(events):
    return np.array([(event.onset, event.offset) for event in events])


def assert_events_close(actual, expected):
    """Compare label by label, because events with equal onsets can be in either order."""
    actual = sorted(actual, key=lambda event: (event.label, event.onset))
    expected = sorted(expected, key=lambda event: (event.label, event.onset))
    assert [event.label for event in actual] == [event.label for event in expected]
    assert get_bounds(actual) == pytest.approx(get_bounds(expected), abs=2e-3)
    assert [event.score for event in actual] == pytest.approx([event.score for event in expected], rel=0.05)


@pytest.fixture(scope="module")
def samples(scene):
    normal = np.tile(soundfile.read(scene / "train" / "a.wav")[0], 15)
    times = np.arange(len(normal)) / SAMPLE_RATE
    fault = 0.1 * np.sin(2 * np.pi * 2900 * times) + 0.003 * np.random.default_rng(0).normal(size=len(times))
    return np.where((times > FAULT_ONSET) & (times < FAULT_OFFSET), fault, normal)


@pytest.fixture
def whole_path(samples, tmp_path):
    soundfile.write(tmp_path / "whole.wav", samples, SAMPLE_RATE)
    return tmp_path / "whole.wav"


@pytest.fixture
def split_directory(samples, tmp_path):
    directory = tmp_path / "split"
    directory.mkdir()
    for start, stop in pairwise(FILE_BOUNDARIES):
        file_samples = samples[round(start * SAMPLE_RATE) : round(stop * SAMPLE_RATE)]
        soundfile.write(directory / get_file_name(start), file_samples, SAMPLE_RATE)
    return directory


@pytest.fixture
def short_segments(monkeypatch):
    monkeypatch.setattr("mdetorch.inference.files.SEGMENT_SECONDS", 30.0)


@pytest.mark.parametrize(
    ("model_name", "segment_seconds"), [("monitor", 1200), ("monitor", 30), ("normal", 30), ("paper", 30)]
)
def test_split_files_match_whole_recording(
    read_command_table, split_directory, whole_path, monkeypatch, model_name, segment_seconds
):
    monkeypatch.setattr("mdetorch.inference.files.SEGMENT_SECONDS", segment_seconds)
    model_path = MODEL_DIRECTORY / f"{model_name}-2.ckpt"
    monitor = mdetorch.load(model_path)
    expected = monitor.detect(whole_path)
    assert any(event.onset < boundary < event.offset for event in expected for boundary in FILE_BOUNDARIES)
    assert_events_close(parse_events(read_command_table("detect", model_path, split_directory)), expected)

    rows = monitor.summary(split_directory)
    whole_row = monitor.summary(whole_path).iloc[0]
    assert rows.file.tolist() == [get_file_name(start) for start in FILE_BOUNDARIES[:-1]]
    totals = rows.loc[:, "irregular_seconds":].sum()
    assert totals.tolist() == pytest.approx(whole_row["irregular_seconds":].tolist(), abs=1e-2)
    assert np.average(rows.score, weights=rows.seconds) == pytest.approx(whole_row.score, rel=1e-2)


def test_no_join_processes_each_file_separately(read_command_table, split_directory):
    monitor = mdetorch.load(MODEL_PATH)
    expected = [monitor.detect(path) for path in sorted(split_directory.iterdir())]
    for result, events in zip(Batch(monitor, split_directory, clock=Clock(join_within=0)), expected, strict=True):
        assert [event[:3] for event in result.events] == [pytest.approx(event[:3], abs=1e-4) for event in events]
    separate_rows = read_command_table("detect", MODEL_PATH, split_directory, "--no-join")
    joined_rows = read_command_table("detect", MODEL_PATH, split_directory)
    assert sum(map(len, expected)) == len(separate_rows) > len(joined_rows)


def test_summary_preserves_input_order(read_command_table, split_directory):
    paths = sorted(split_directory.iterdir())[:4]
    rows = read_command_table("summary", MODEL_PATH, *paths)
    assert read_command_table("summary", MODEL_PATH, *reversed(paths)) == rows[::-1]


@pytest.mark.usefixtures("split_directory", "whole_path")
def test_time_option_adds_clock_times(run_command, tmp_path, caplog):
    result = run_command("detect", MODEL_PATH, tmp_path, "--time", "--timezone", "America/New_York")
    assert result.status == 0
    assert re.search("No time was found.*: whole.wav", caplog.text)
    rows = parse_table(result.stdout)
    assert {row["time"] for row in rows if row["file"] == "whole.wav"} == {""}

    timed_rows = [row for row in rows if row["file"] != "whole.wav"]
    assert re.fullmatch(r"2024-06-01T23:59:0\d\.\d{3}-04:00", timed_rows[0]["time"])
    last_row = timed_rows[-1]
    file_start = datetime.strptime(last_row["file"][-19:-4] + "-0400", "%Y%m%d_%H%M%S%z")
    onset = (datetime.fromisoformat(last_row["time"]) - file_start).total_seconds()
    assert onset == pytest.approx(float(last_row["onset"]), abs=1e-3)


def test_label_files_have_short_event_once_and_long_event_in_each_file(run_command, split_directory, whole_path):
    expected_labels = [event.label for event in mdetorch.load(MODEL_PATH).detect(whole_path)]
    options = ["--out", split_directory, "--format", "csv", "--time"]
    assert run_command("detect", MODEL_PATH, split_directory, *options).status == 0
    for path in split_directory.glob("*.csv"):  # only edited output is read as labels
        path.write_text(path.read_text() + "\n")
    recordings = find_recordings(split_directory, DataOptions()).recordings
    labels = [event.label for recording in recordings for event in recording.events]
    assert labels.count("beep") == expected_labels.count("beep") > 0
    assert [(event.onset, event.offset, event.label) for event in recordings[7].events] == [(0, 20, "irregular")]


def test_file_is_reprocessed_when_next_file_arrives(run_command, split_directory, tmp_path):
    last_path = max(split_directory.iterdir())
    moved_path = last_path.rename(tmp_path / "moved")
    command = ["detect", MODEL_PATH, split_directory, "--out", tmp_path / "out"]
    run_command(*command)
    moved_path.rename(last_path)
    assert "2 written, 8 skipped" in run_command(*command).stderr


def test_unreadable_file_does_not_fail_adjacent_files(run_command, split_directory):
    soundfile.write(split_directory / get_file_name(130), np.full(20 * SAMPLE_RATE, np.nan), SAMPLE_RATE, "FLOAT")
    result = run_command("detect", MODEL_PATH, split_directory)
    assert result.status == 2
    assert "1 of 10 files failed" in result.stderr
    assert get_file_name(130) in result.stderr
    events = parse_events(parse_table(result.stdout))
    faults = [event for event in events if event.label == "irregular" and event.duration > 5]
    assert get_bounds(faults) == pytest.approx(np.array([(FAULT_ONSET, 130), (150, FAULT_OFFSET)]), abs=4)


@pytest.mark.usefixtures("short_segments")
def test_interrupted_summary_resumes(run_command, read_command_table, split_directory, tmp_path):
    output_directory = tmp_path / "out"
    table_path = output_directory / "summary.csv"
    command = ["summary", MODEL_PATH, split_directory, "--every", 60]
    expected = read_command_table(*command)
    assert [row["time"] for row in expected][3:5] == ["2024-06-01T23:59:41", "2024-06-02T00:00:00"]

    next(iter(SummaryJob(mdetorch.load(MODEL_PATH), split_directory, 60.0, output_directory)))
    with next(output_directory.glob(".*.jsonl")).open("a") as log:
        log.write('\n["truncated')
    for resumed_count in (1, 10):
        stderr = run_command(*command, "--out", output_directory).stderr
        assert f"10 recordings, {resumed_count} of them already done" in stderr
        rows = parse_table(table_path.read_text())
        expected_scores = [float(row["score"]) for row in expected]
        assert [float(row["score"]) for row in rows] == pytest.approx(expected_scores, abs=1e-3)
        assert [(row["time"], row["beep"]) for row in rows] == [(row["time"], row["beep"]) for row in expected]
    assert " 0 of them" in run_command(*command, "--out", output_directory, "--sensitivity", 1).stderr

    table_path.write_text("my notes")
    assert "was edited" in run_command("summary", MODEL_PATH, split_directory, "--out", output_directory).stderr
    assert table_path.read_text() == "my notes"


@pytest.mark.usefixtures("short_segments")
def test_summary_is_equal_with_jobs_and_dask(run_command, split_directory):
    from distributed import LocalCluster

    command = ["summary", MODEL_PATH, split_directory]
    expected = run_command(*command)
    with joblib.parallel_config(backend="threading"):
        assert run_command(*command, "--jobs", 2) == expected
    with LocalCluster(
        n_workers=1, processes=False, protocol="tcp://", host="127.0.0.1", dashboard_address=None
    ) as cluster:
        result = run_command(*command, "--dask", cluster.scheduler_address)
        assert (result.status, result.stdout) == (expected.status, expected.stdout)
        assert cluster.scheduler.n_tasks > 1


def test_manual_example_sums_each_hour(split_directory, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    split_directory.rename("archive")
    Path("runs/pump").mkdir(parents=True)
    shutil.copy(MODEL_PATH, "runs/pump/model.ckpt")
    page = (Path(__file__).parents[2] / "docs/time.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", page, re.S)
    exec(example, {})
    assert re.findall(r"(\d\d):00:00\+00:00 +([\d.]+)", capsys.readouterr().out) == [("21", "60.8"), ("22", "134.2")]


@pytest.mark.parametrize("command_name", ["summary", "detect"])
def test_report_counts_boundary_event_once(run_command, split_directory, whole_path, tmp_path, command_name):
    labels = [event.label for event in mdetorch.load(MODEL_PATH).detect(whole_path)]
    assert run_command(command_name, MODEL_PATH, split_directory, "--report", tmp_path / "page.html").status == 0
    page = (tmp_path / "page.html").read_text()
    cards = {title: value for value, title in re.findall("<strong>(.*?)</strong><span>(.*?)</span>", page)}
    irregular_count = labels.count("irregular")
    assert int(cards["Irregular events"]) == irregular_count
    assert int(cards["Regular events"]) == len(labels) - irregular_count
    charts = b"".join(map(base64.b64decode, re.findall(r'svg\+xml;base64,([^"]*)', page))).decode()
    for text in ("daily mean", "not recorded", "beep: events per recorded hour"):
        assert (text in charts) == (command_name == "summary")


def test_activity_plot_distinguishes_zero_events_from_unrecorded_hour():
    def create_hour(time, seconds, event_count):
        return PeriodSummary(
            onset=0,
            seconds=seconds,
            time=time,
            score=0.5,
            irregular_seconds=0,
            class_counts=[event_count],
            irregular_count=0,
            peak_score=1,
        )

    hours = [
        create_hour("2024-06-01T05:10:00", 600, 2),
        create_hour("2024-06-01T05:40:00", 600, 3),
        create_hour("2024-06-03T07:00:00", 60, 0),
        create_hour("1970-01-01T00:00:00", 60, 1),
    ]
    _, june = split_seasons(hours)
    rates = plot_activity(HourlyGrid(june), ["owl"], show_anomalies=True).axes[0].images[0].get_array()
    assert rates.shape == (24, 3)
    assert rates.count() == 2
    assert (rates[5, 0], rates[7, 2]) == (15, 0)
