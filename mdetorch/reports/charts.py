"""Charts for reports: error trade-offs, the anomaly score over time, detections over time, and training curves."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba

from mdetorch.evaluation.score_histogram import RocCurve, ScoreHistogram
from mdetorch.evaluation.score_trace import ScoreTrace
from mdetorch.evaluation.tracks import TICKS_PER_SECOND, EventTracks
from mdetorch.events import IRREGULAR
from mdetorch.reports.plots import MAX_LANES, draw_anomaly_scores
from mdetorch.reports.style import BLACK, BLUE, CLASS_COLORS, LIGHT_GRAY, RED, Chart, escape_label, set_title

PERCENT_TICKS = [0.01, 0.1, 1, 10, 100]
MAX_TRAINING_CURVES = 9
MAX_SEPARATED_RECORDINGS = 100  # with more, the boundaries between recordings are not drawn
OVERVIEW_COLUMNS = 600


class _TimeUnit(NamedTuple):
    name: str
    seconds: int


def plot_det_curves(histogram: ScoreHistogram, labels: Sequence[str], selected_labels: Sequence[str]) -> Chart:
    """Plot the miss rate against the false-positive rate for `selected_labels` and `irregular`.

    `labels` names the rows of `histogram`. The right part of the chart is left for `add_anomaly_threshold_panel`.
    """
    chart = Chart(figsize=(11, 3.7))
    axes = chart.add_panel(0.7, 0.5, 3.9, 2.9)
    current_threshold_index = histogram.thresholds.searchsorted(0)
    for label, color in [*zip(selected_labels, CLASS_COLORS, strict=False), (IRREGULAR, RED)]:
        curve = histogram.compute_roc_curve(labels.index(label))
        if curve.false_positive_rates is None or curve.true_positive_rates is None:
            continue
        axes.plot(
            _to_log_percent(curve.false_positive_rates),
            _to_log_percent(1 - curve.true_positive_rates),
            "o-",
            markevery=[current_threshold_index],
            markersize=5,
            linewidth=1.1,
            color=color,
            label=escape_label(label, 16),
        )
    _format_percent_axes(axes, "xy")
    axes.set(xlabel="false positives, % of the time without the class", ylabel="misses, % of the time with the class")
    set_title(axes, "Detection error trade-off")
    if axes.lines:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1.02), frameon=False, fontsize=8.5, labelspacing=0.4)
    return chart


def add_anomaly_threshold_panel(chart: Chart, curve: RocCurve, thresholds: np.ndarray) -> None:
    """Add the error rates of `irregular`, whose ROC is `curve`, against `thresholds` to a `plot_det_curves` chart."""
    axes = chart.add_panel(7.2, 0.5, 3.65, 2.9)
    x_limits = [-0.1, 0.1]
    if curve.false_positive_rates is not None:
        axes.plot(thresholds, _to_log_percent(curve.false_positive_rates), color=BLUE, label="normal time flagged")
        x_limits += _find_thresholds([0.95, 1e-4], curve.false_positive_rates, thresholds)
    if curve.true_positive_rates is not None:
        axes.plot(thresholds, _to_log_percent(1 - curve.true_positive_rates), color=RED, label="irregular time missed")
        x_limits += _find_thresholds([0.95, 0.2], curve.true_positive_rates, thresholds)
    axes.axvline(0, color=BLACK, linewidth=0.8, linestyle=":", label="current threshold")
    _format_percent_axes(axes, "y")
    axes.set(xlim=(1.1 * min(x_limits), 1.1 * max(x_limits)), xlabel="threshold on the irregular score", ylabel="%")
    axes.locator_params("x", nbins=6)
    axes.legend(loc="lower left", edgecolor="none", fontsize=8.5)
    set_title(axes, "Anomaly detection errors")


def plot_score_trace(trace: ScoreTrace, recording_ends: Sequence[int], hop_seconds: float, threshold: float) -> Chart:
    """Plot the maximum and mean anomaly score over time. `recording_ends` are frame indices in `trace`."""
    bins = trace.get_bins()
    unit = _select_time_unit(trace.frame_count * hop_seconds)
    units_per_frame = hop_seconds / unit.seconds
    times = (bins.edges[:-1] + bins.edges[1:]) / 2 * units_per_frame
    chart = Chart(figsize=(11, 2.5))
    axes = chart.add_panel(1.4, 0.48, 9.45, 1.9)
    if len(recording_ends) <= MAX_SEPARATED_RECORDINGS:
        for end in recording_ends[:-1]:
            axes.axvline(end * units_per_frame, color=LIGHT_GRAY, linewidth=0.8)
    draw_anomaly_scores(axes, times, bins.maxima, threshold)
    axes.plot(times, bins.means, color=BLUE, linewidth=0.9)
    y_min = min(bins.means.min(), threshold) - 0.5
    axes.set(xlim=(0, trace.frame_count * units_per_frame), ylim=(y_min, None), xlabel=unit.name)
    return chart


def plot_detection_overview(tracks: EventTracks, labels: Sequence[str]) -> Chart:
    """Plot when each of `labels` was detected, over all recordings concatenated."""
    intervals = {label: tracks.detected[label].intervals for label in labels}
    ranked = sorted(labels, key=lambda label: (label == IRREGULAR, intervals[label].length), reverse=True)
    lane_labels = [label for label in labels if label in ranked[:MAX_LANES]]

    # The time axis of `tracks` has gaps between recordings, and that of the chart has none.
    recording_ends = np.cumsum(tracks.stops - tracks.starts)
    total_ticks = max(recording_ends[-1], 1)
    chart_edges = np.linspace(0, total_ticks, OVERVIEW_COLUMNS + 1)
    recording_indices = recording_ends.searchsorted(chart_edges).clip(max=len(recording_ends) - 1)
    track_edges = tracks.stops[recording_indices] - (recording_ends[recording_indices] - chart_edges)
    detected_ticks = [intervals[label].compute_overlap(track_edges[:-1], track_edges[1:]) for label in lane_labels]
    fractions = np.array(detected_ticks) / (total_ticks / OVERVIEW_COLUMNS)
    colors = np.array([to_rgba(RED if label == IRREGULAR else BLUE) for label in lane_labels])
    image = np.repeat(colors[:, None], OVERVIEW_COLUMNS, 1)
    image[..., 3] = np.where(fractions > 0, 0.3 + 0.7 * fractions.clip(0, 1), 0)  # any event is at least 30% opaque

    unit = _select_time_unit(total_ticks / TICKS_PER_SECOND)
    duration = total_ticks / TICKS_PER_SECOND / unit.seconds
    bottom = len(lane_labels) - 0.5
    top = -0.5
    height = 0.24 * len(lane_labels) + 0.1
    chart = Chart(figsize=(11, height + 0.6))
    axes = chart.add_panel(1.4, 0.48, 9.45, height)
    axes.imshow(image, extent=(0, duration, bottom, top), aspect="auto", interpolation="none")
    axes.hlines(np.arange(len(lane_labels)) + 0.5, 0, duration, "white", linewidth=3)
    if len(recording_ends) <= MAX_SEPARATED_RECORDINGS:
        axes.vlines(recording_ends[:-1] / TICKS_PER_SECOND / unit.seconds, bottom, top, LIGHT_GRAY, linewidth=0.8)
    axes.set_yticks(range(len(lane_labels)), [escape_label(label) for label in lane_labels])
    axes.set(xlabel=unit.name)
    return chart


def plot_training_curves(run_directory: Path) -> Chart | None:
    """Plot what Lightning's CSV logger wrote in each stage of a run. Return None if it wrote nothing."""
    import pandas as pd

    curves = []
    for log_path in sorted(run_directory.glob("logs/*/metrics.csv"), key=lambda path: path.stat().st_mtime):
        if not log_path.stat().st_size:
            continue
        table = pd.read_csv(log_path).drop(columns="epoch", errors="ignore").groupby("step").last()
        for name, column in table.rename(columns={"detection_error": "detection error, %"}).items():
            if column.notna().any():
                curves.append((f"Stage {log_path.parent.name}: {name}", column.dropna()))
    curves = curves[:MAX_TRAINING_CURVES]
    if not curves:
        return None

    column_count = 3 if len(curves) % 3 == 0 or len(curves) > 4 else 2
    row_count = math.ceil(len(curves) / column_count)
    column_width = 11 / column_count
    chart = Chart(figsize=(11, 2.3 * row_count))
    for index, (title, values) in enumerate(curves):
        row_index, column_index = divmod(index, column_count)
        bottom = 0.5 + 2.3 * (row_count - 1 - row_index)
        axes = chart.add_panel(0.7 + column_width * column_index, bottom, column_width - 0.9, 1.5)
        axes.plot(values.index, values, color=BLUE, linewidth=1.1, marker="." if len(values) < 30 else "")
        axes.locator_params(nbins=4)
        axes.set(xlabel="step")
        set_title(axes, escape_label(title, 46))
    return chart


def _select_time_unit(duration_seconds: float) -> _TimeUnit:
    if duration_seconds > 3 * 3600:
        return _TimeUnit("hours", 3600)
    if duration_seconds > 3 * 60:
        return _TimeUnit("minutes", 60)
    return _TimeUnit("seconds", 1)


def _find_thresholds(target_rates: Sequence[float], rates: np.ndarray, thresholds: np.ndarray) -> list[float]:
    """Interpolate the `thresholds` at which the decreasing `rates` reach `target_rates`."""
    return np.interp(-np.array(target_rates), -rates, thresholds).tolist()


def _to_log_percent(fractions: np.ndarray) -> np.ndarray:
    """Return log10 of the percentages, floored at the lowest tick. A logarithmic axis would be slower to draw."""
    return np.log10(np.maximum(100 * fractions, PERCENT_TICKS[0]))


def _format_percent_axes(axes: Axes, axis_names: str) -> None:
    """Label the axes in `axis_names` ("x", "y" or "xy") for values from `_to_log_percent`."""
    ticks = np.log10(PERCENT_TICKS)
    tick_labels = [f"≤{PERCENT_TICKS[0]}", *map(str, PERCENT_TICKS[1:])]
    limits = (ticks[0] - 0.1, ticks[-1] + 0.1)
    for name in axis_names:
        axes.set(**{f"{name}ticks": ticks, f"{name}ticklabels": tick_labels, f"{name}lim": limits})
    axes.grid(color=LIGHT_GRAY, linewidth=0.5)
