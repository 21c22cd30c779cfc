"""The HTML report of `detect`."""

import io

import numpy as np
import pytest
import soundfile

import mdetorch
from mdetorch.batch import Batch
from mdetorch.errors import UserError
from mdetorch.io.consecutive import TimedFile
from mdetorch.reports.detection import DetectionReport

pytestmark = pytest.mark.filterwarnings("error")


def generate_hum(seconds, tone_onset):
    """Return a 300 Hz hum in noise at 8 kHz, with a 2,500 Hz tone from `tone_onset` seconds."""
    time = np.arange(seconds * 8000) / 8000
    tones = np.sin(2 * np.pi * 300 * time) + 2 * np.sin(2 * np.pi * 2500 * time) * (time >= tone_onset)
    return 0.05 * tones + 0.01 * np.random.default_rng(seconds).normal(size=len(time))


def find_peak_frequency(mp3):
    samples, sample_rate = soundfile.read(io.BytesIO(mp3))
    return np.abs(np.fft.rfft(samples)).argmax() * sample_rate / len(samples)


def test_report_size_is_bounded_and_failed_file_is_omitted(create_stub_monitor, parse_html, tmp_path):
    def raise_after(results):
        yield from results
        raise UserError("truncated")

    monitor = create_stub_monitor(["background", *(f"class {index}" for index in range(50))])
    events = [
        (index / 10, index / 10 + 0.05, monitor.labels[1 + index % 51] if index % 2 else "irregular", index)
        for index in range(1190)
    ]
    valid = monitor.create_recording("valid", 120, [], events)
    broken = monitor.create_recording("broken", 30, [], [(0, 30, "irregular")])
    monitor.results_by_path[broken.path] = raise_after(monitor.results_by_path[broken.path])

    report = DetectionReport(monitor)
    assert report.add_file(TimedFile(valid.path, "valid", 0)) == events
    with pytest.raises(UserError):
        report.add_file(TimedFile(broken.path, "broken", 1))
    report.write(tmp_path / "report.html", ["One file is truncated."])
    texts = parse_html(tmp_path / "report.html").texts
    assert {"One file is truncated.", "class 49", "1,188.00"} <= set(texts)
    assert "broken" not in "".join(texts)
    assert (tmp_path / "report.html").stat().st_size < 5e6


@pytest.mark.parametrize(
    ("model_name", "tone_onset", "normal_source"),
    [("run", 45, "training audio"), ("file", 45, "late.wav at"), ("file", 0, "noise with")],
)
def test_report_starts_with_peak_excerpt_and_pairs_events_with_normal_audio(
    parse_html, tmp_path, model_name, tone_onset, normal_source
):
    soundfile.write(tmp_path / "normal.wav", generate_hum(30, 30), 8000)
    soundfile.write(tmp_path / "late.wav", generate_hum(60, tone_onset), 8000)
    mdetorch.train(tmp_path / "normal.wav", out=tmp_path / "run").save(tmp_path / "file")
    list(Batch(mdetorch.load(tmp_path / model_name), tmp_path / "late.wav", report=tmp_path / "report.html"))

    report = parse_html(tmp_path / "report.html")
    texts = [text for text in report.texts if text.strip()]
    peak_heading_index = texts.index("Highest anomaly score")
    assert peak_heading_index < texts.index("Summary")
    if tone_onset:
        assert texts[peak_heading_index + 1].startswith("late.wav, 40.0 to")
    assert all({"anomaly score", "threshold", "seconds"} <= set(chart) for chart in report.extract_chart_texts()[:2])
    assert any(text.startswith("a new tone near 2.5 kHz") for text in texts)
    assert any(text.startswith(normal_source) for text in texts)
    frequencies = [find_peak_frequency(mp3) for mp3 in report.decode_data_urls("audio")[1:3]]
    assert frequencies == pytest.approx([2500, 300], abs=20)


def test_report_without_recordings_is_written(create_stub_monitor, parse_html, tmp_path):
    DetectionReport(create_stub_monitor()).write(tmp_path / "report.html")
    assert "0 recordings" in "".join(parse_html(tmp_path / "report.html").texts)
