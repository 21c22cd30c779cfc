"""Spectrogram images and the timeline chart."""

import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter

from mdetorch.events import Event
from mdetorch.reports.plots import MAX_COLUMNS, MAX_LANES, AnomalyCurve, plot_timeline
from mdetorch.reports.spectrograms import compute_spectrogram_images

pytestmark = pytest.mark.filterwarnings("error")


def test_short_tone_in_long_audio_appears_at_its_time_and_frequency():
    samples = np.zeros((1, 600 * 8000), np.float32)
    samples[0, 450 * 8000 + 2000 :][:160] = np.sin(2 * np.pi * 1010 / 8000 * np.arange(160))
    (image,) = compute_spectrogram_images([samples + 1e-4 * np.random.default_rng(0).normal(size=samples.shape)], 100)
    rows, columns = np.nonzero(image == 1)
    assert set(columns) == {75}
    assert np.median(rows) + 0.5 == pytest.approx(1010 / 4000 * 128, abs=1)


def test_single_active_frame_survives_pooling_and_gets_lane():
    labels = [*(f"class {index}" for index in range(40)), "irregular"]
    scores = -np.ones((41, 6000))
    scores[30, 4321] = 1
    chart = plot_timeline(
        np.zeros((2, 60_000)),
        sample_rate=1000,
        labels=labels,
        times=100 + np.arange(6000) / 100,
        scores=scores,
        detected=[],
        anomaly_curve=AnomalyCurve(scores[-1], threshold=3),
        reference=[Event(110, 111, "dog")],
        start=100,
    )
    _, _, lane_axes = chart.axes
    lane_labels = [text.get_text() for text in lane_axes.get_yticklabels()]
    assert len(lane_labels) == MAX_LANES
    assert {"class 30", "irregular", "dog"} <= set(lane_labels)
    lane_index = lane_labels.index("class 30")
    x, y = lane_axes.lines[lane_index].get_data()
    assert len(x) == MAX_COLUMNS
    assert x[y < lane_index] == pytest.approx([143.21], abs=0.06)


@pytest.mark.parametrize("sample_count", [0, 8])
def test_timeline_without_frames_displays_in_notebook(sample_count):
    chart = plot_timeline(
        np.zeros((1, sample_count)),
        sample_rate=8000,
        labels=["background", "irregular"],
        times=np.zeros(0),
        scores=np.zeros((2, 0)),
        detected=[],
        anomaly_curve=AnomalyCurve(np.zeros(0), threshold=3),
    )
    mime_bundle, _ = DisplayFormatter().format(chart)
    assert ">irregular<" in mime_bundle["image/svg+xml"]
