"""The timeline of a recording: its spectrogram, its anomaly score, and one lane for each label."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import matplotlib
import numpy as np
import torch
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.patches import Patch

from mdetorch.events import BACKGROUND, IGNORE, IRREGULAR, Event
from mdetorch.inference.audio import analyze_audio, get_sample_rate
from mdetorch.io.audio import read_audio, to_channels
from mdetorch.reports.spectrograms import compute_column_edges, compute_spectrogram_images
from mdetorch.reports.style import AMBER, BLACK, BLUE, GREEN, LIGHT_GRAY, RED, Chart, escape_label

if TYPE_CHECKING:
    from mdetorch.monitor import Monitor

MAX_COLUMNS = 1000  # a longer timeline is pooled to this many points
MAX_LANES = 16


class AnomalyCurve(NamedTuple):
    """Anomaly `scores` [frame], and the `threshold` above which they are irregular."""

    scores: np.ndarray
    threshold: float


def plot_monitor(monitor: Monitor, audio: Any, sample_rate: float | None = None, channel: int | None = None) -> Chart:
    """Run `monitor` on `audio`, a path or an array with its `sample_rate`, and plot the timeline."""
    sample_rate = get_sample_rate(monitor, audio, sample_rate)
    if isinstance(audio, str | PathLike):
        samples = read_audio(Path(audio), channel=channel)
        results = list(analyze_audio(monitor, audio, channel=channel, explain=False))
    else:
        samples = to_channels(audio, channel)
        results = list(analyze_audio(monitor, samples, sample_rate, explain=False))
    scores = torch.cat([result.scores for result in results], 1).numpy()
    anomaly_scores = torch.cat([result.novelty for result in results]).numpy()
    return plot_timeline(
        samples,
        round(sample_rate),
        labels=monitor.label_set.labels,
        times=monitor.frame_times(scores.shape[1]).numpy(),
        scores=scores,
        detected=[event for result in results for event in result.events],
        anomaly_curve=AnomalyCurve(anomaly_scores, monitor.threshold) if monitor.detects_anomalies else None,
    )


def plot_timeline(
    samples: np.ndarray,
    sample_rate: int,
    labels: Sequence[str],
    times: np.ndarray,
    scores: np.ndarray,
    detected: Sequence[Event],
    anomaly_curve: AnomalyCurve | None,
    reference: Sequence[Event] | None = None,
    start: float = 0.0,
) -> Chart:
    """Plot `samples` [channel, sample], which begin at `start` seconds, above `scores` [label, frame] and the events.

    `times` [frame] are the frame centres. `anomaly_curve` is None for a monitor that detects no anomalies.
    If there are more than `MAX_LANES` labels, those with events or with the highest scores are shown.
    """
    stop = start + max(samples.shape[-1], 1) / sample_rate
    detected_events = _select_overlapping(detected, start, stop)
    reference_events = _select_overlapping(reference or [], start, stop)
    scores_by_label = dict(zip(labels, scores, strict=True))
    if anomaly_curve is None:
        scores_by_label.pop(IRREGULAR, None)
    lane_labels = _select_lane_labels(scores_by_label, [*detected_events, *reference_events])
    lanes_height = 0.27 * len(lane_labels) + 0.3
    anomaly_height = 0.0 if anomaly_curve is None else 1.07
    chart = Chart(figsize=(11, lanes_height + 3.55))

    spectrogram_axes = chart.add_panel(1.4, lanes_height + 0.58 + anomaly_height, 9.45, 2.67 - anomaly_height)
    _draw_spectrogram(spectrogram_axes, samples, sample_rate, start, stop)

    legend: list[Artist] = [] if reference is None else [Patch(color=AMBER, label="reference")]
    legend.append(Patch(color=BLUE, label="detected"))
    if anomaly_curve is not None:
        anomaly_axes = chart.add_panel(1.4, lanes_height + 0.58, 9.45, 0.95)
        column_starts = compute_column_edges(len(times), MAX_COLUMNS)[:-1]
        maxima = np.maximum.reduceat(anomaly_curve.scores, column_starts)
        draw_anomaly_scores(anomaly_axes, times[column_starts], maxima, anomaly_curve.threshold)
        anomaly_axes.set(xlim=(start, stop), xticks=[])
        legend.append(Patch(color=RED, label="flagged irregular"))

    lane_axes = chart.add_panel(1.4, 0.48, 9.45, lanes_height)
    lanes = {label: index for index, label in enumerate(lane_labels)}
    _format_lane_axes(lane_axes, lane_labels, start, stop)
    _draw_lane_scores(lane_axes, times, scores_by_label, lanes)
    _draw_lane_events(lane_axes, reference_events, detected_events, lanes)
    if ignored_events := [event for event in reference_events if event.label == IGNORE]:
        _draw_bars(lane_axes, ignored_events, {IGNORE: 0}, -0.5, len(lanes), facecolor=LIGHT_GRAY, alpha=0.7, zorder=3)
        legend.append(Patch(color=LIGHT_GRAY, label="ignored"))

    legend += lane_axes.plot([], [], color=BLACK, linewidth=0.7, label="score (active above the green line)")
    chart.legend(handles=legend, loc="upper right", ncols=5, frameon=False, fontsize=9, borderaxespad=0.1)
    return chart


def draw_anomaly_scores(axes: Axes, times: np.ndarray, scores: np.ndarray, threshold: float) -> None:
    """Draw `scores` and `threshold` on `axes`, and shade where the scores exceed it."""
    axes.plot(times, scores, color=BLACK, linewidth=0.7)
    axes.fill_between(times, scores, threshold, where=list(scores > threshold), color=RED, alpha=0.3, linewidth=0)
    axes.axhline(threshold, color=RED, linewidth=0.9, linestyle="--")
    axes.text(0.003, threshold, "threshold", transform=axes.get_yaxis_transform(), color=RED, size=8, va="bottom")
    low = np.percentile(scores, 1) if len(scores) else 0
    high = scores.max(initial=threshold + 1)
    axes.set(ylim=(min(low, threshold) - 1, high + 0.1 * abs(high - low)), ylabel="anomaly score")
    axes.locator_params("y", nbins=4)


def _select_overlapping(events: Sequence[Event], start: float, stop: float) -> list[Event]:
    return [event for event in events if event.offset > start and event.onset < stop]


def _select_lane_labels(scores_by_label: Mapping[str, np.ndarray], events: Sequence[Event]) -> list[str]:
    event_labels = {event.label for event in events} - {IGNORE, BACKGROUND}
    peak_scores = {label: scores.max(initial=-np.inf) for label, scores in scores_by_label.items()}
    labels = [*scores_by_label, *sorted(event_labels - set(scores_by_label))]
    ranked = sorted(
        labels, key=lambda label: (label == IRREGULAR, label in event_labels, peak_scores.get(label, 0)), reverse=True
    )
    return [label for label in labels if label in ranked[:MAX_LANES]]


def _draw_spectrogram(axes: Axes, samples: np.ndarray, sample_rate: int, start: float, stop: float) -> None:
    (image,) = compute_spectrogram_images([samples], MAX_COLUMNS)
    colormap = matplotlib.colormaps["magma"].resampled(24)  # an image with few colors compresses well
    extent = (start, stop, 0, sample_rate / 2000)
    axes.imshow(image, colormap, vmin=0, vmax=1, extent=extent, origin="lower", aspect="auto", interpolation="none")
    axes.set(xticks=[], ylabel="kHz")
    axes.locator_params("y", nbins=4)


def _format_lane_axes(axes: Axes, lane_labels: Sequence[str], start: float, stop: float) -> None:
    lane_indices = range(len(lane_labels))
    axes.set(xlim=(start, stop), ylim=(len(lane_labels) - 0.45, -0.5), xlabel="seconds")
    axes.ticklabel_format(axis="x", style="plain", useOffset=False)
    axes.set_yticks(lane_indices, [escape_label(label) for label in lane_labels])
    axes.hlines(lane_indices, start, stop, GREEN, linewidth=0.6)


def _draw_lane_scores(
    axes: Axes, times: np.ndarray, scores_by_label: Mapping[str, np.ndarray], lanes: Mapping[str, int]
) -> None:
    """Draw each lane's scores on its own scale. Columns are max-pooled, so that a short event stays visible."""
    if not len(times):
        return
    column_starts = compute_column_edges(len(times), MAX_COLUMNS)[:-1]
    for label, lane_index in lanes.items():
        if label in scores_by_label:
            maxima = np.maximum.reduceat(scores_by_label[label], column_starts)
            scale = max(np.percentile(np.abs(maxima), 90) / 1.5, 1e-6)
            axes.plot(times[column_starts], lane_index - 0.36 * np.tanh(maxima / scale), color=BLACK, linewidth=0.6)


def _draw_lane_events(
    axes: Axes, reference: Sequence[Event], detected: Sequence[Event], lanes: Mapping[str, int]
) -> None:
    reference_events = [event for event in reference if event.label != BACKGROUND]
    class_events = [event for event in detected if event.label != IRREGULAR]
    irregular_events = [event for event in detected if event.label == IRREGULAR]
    _draw_bars(axes, reference_events, lanes, -0.44, 0.44, facecolor=AMBER, zorder=0)
    _draw_bars(axes, class_events, lanes, 0.28, 0.44, color=BLUE, linewidth=0.3)
    _draw_bars(axes, irregular_events, lanes, 0.28, 0.44, color=RED, linewidth=0.3)


def _draw_bars(
    axes: Axes, events: Sequence[Event], lanes: Mapping[str, int], top_offset: float, bottom_offset: float, **style: Any
) -> None:
    """Draw a rectangle for each event whose label has a lane, between the two offsets from that lane's centre."""
    rectangles = []
    for event in events:
        if event.label in lanes:
            top = lanes[event.label] + top_offset
            bottom = lanes[event.label] + bottom_offset
            rectangles.append([(event.onset, top), (event.offset, top), (event.offset, bottom), (event.onset, bottom)])
    axes.add_collection(PolyCollection(rectangles, **style), autolim=False)
