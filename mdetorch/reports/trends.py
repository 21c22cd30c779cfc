"""Charts by wall-clock time: the anomaly score over days, and each class's activity by day and hour."""

import math
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.patches import Patch

from mdetorch.events import IRREGULAR
from mdetorch.inference.summary import DAY_SECONDS, HOUR_SECONDS, PeriodSummary
from mdetorch.io.clock_time import to_wall_clock_seconds
from mdetorch.reports.style import BLACK, BLUE, DARK_GRAY, RED, Chart, escape_label, set_title

UNRECORDED_STYLE: dict[str, Any] = {"facecolor": "#e4e7eb", "edgecolor": "#b8c0c9", "hatch": "////", "linewidth": 0}
MAX_ACTIVITY_CLASSES = 10
MAX_SEASON_GAP_SECONDS = 90 * DAY_SECONDS


def split_seasons(hours: Iterable[PeriodSummary]) -> list[list[PeriodSummary]]:
    """Sort `hours` by wall-clock time, and split them at each gap over `MAX_SEASON_GAP_SECONDS`."""
    seasons: list[list[PeriodSummary]] = []
    previous_time = -math.inf
    for hour in sorted(hours, key=_get_wall_clock_seconds):
        time = _get_wall_clock_seconds(hour)
        if time - previous_time > MAX_SEASON_GAP_SECONDS:
            seasons.append([])
        seasons[-1].append(hour)
        previous_time = time
    return seasons


class HourlyGrid:
    """Totals [day, hour] of `hours` by wall-clock time. No period in `hours` may cross an hour boundary.

    `first_day` counts days since 1970. `score_sums` is the anomaly score integrated over `scored_seconds`.
    `class_counts` has one grid for each event class, and `peak_scores` is NaN where there is no score.
    """

    def __init__(self, hours: Sequence[PeriodSummary]) -> None:
        epoch_hours = np.array([(_get_wall_clock_seconds(hour) + 1e-3) // HOUR_SECONDS for hour in hours], int)
        self.first_day = epoch_hours.min() // 24
        self.day_count = epoch_hours.max() // 24 - self.first_day + 1
        self._cell_indices = epoch_hours - 24 * self.first_day

        seconds = np.array([hour.seconds for hour in hours])
        scores = np.array([hour.score for hour in hours])
        self.recorded_seconds = self._sum_by_cell(seconds)
        self.irregular_seconds = self._sum_by_cell([hour.irregular_seconds for hour in hours])
        self.scored_seconds = self._sum_by_cell(seconds * ~np.isnan(scores))
        self.score_sums = self._sum_by_cell(np.nan_to_num(seconds * scores))
        counts_by_class = zip(*(hour.class_counts for hour in hours), strict=True)
        self.class_counts = [self._sum_by_cell(counts) for counts in counts_by_class]
        peak_scores = np.full(24 * self.day_count, np.nan)
        np.fmax.at(peak_scores, self._cell_indices, [hour.peak_score for hour in hours])
        self.peak_scores = peak_scores.reshape(-1, 24)

    def _sum_by_cell(self, values: Sequence[float] | np.ndarray) -> np.ndarray:
        return np.bincount(self._cell_indices, values, 24 * self.day_count).reshape(-1, 24)


class _Heatmap(NamedTuple):
    name: str
    unit: str
    color: str
    values: np.ndarray  # [day, hour], NaN where nothing was recorded


def plot_score_trend(grid: HourlyGrid, threshold: float) -> Chart:
    """Plot the hourly maximum, hourly mean and daily mean of the anomaly score against `threshold`."""
    hour_edges = grid.first_day + np.arange(24 * grid.day_count + 1) / 24
    hour_centers = hour_edges[:-1] + 1 / 48
    hourly_means = _divide_or_nan(grid.score_sums, grid.scored_seconds).ravel()
    daily_means = _divide_or_nan(grid.score_sums.sum(1), grid.scored_seconds.sum(1)).repeat(24)
    daily_means[np.isnan(hourly_means)] = np.nan

    chart = Chart(figsize=(11, 3.3))
    axes = chart.add_panel(0.7, 0.45, 9.95, 2.45)
    marker_size = 6 if grid.day_count < 8 else 2.5
    hourly_maxima = grid.peak_scores.ravel()
    axes.plot(hour_centers, hourly_maxima, ".", color=DARK_GRAY, alpha=0.5, markersize=marker_size, label="hourly max")
    axes.plot(hour_centers, hourly_means, ".-", color=BLUE, linewidth=0.7, markersize=marker_size, label="hourly mean")
    axes.stairs(daily_means, hour_edges, baseline=None, color=BLACK, linewidth=2, label="daily mean", zorder=3)
    axes.axhline(threshold, color=RED, linewidth=1.1, linestyle="--", label="threshold")

    is_unrecorded = grid.recorded_seconds.ravel() == 0
    gap_bounds = hour_edges[np.diff(is_unrecorded, prepend=False, append=False)].reshape(-1, 2)
    gaps = [(start, stop - start) for start, stop in gap_bounds]
    axes.broken_barh(gaps, (0, 1), transform=axes.get_xaxis_transform(), zorder=0, **UNRECORDED_STYLE)
    axes.set(xlim=(hour_edges[0], hour_edges[-1]), ylabel="anomaly score")
    _format_date_axis(axes, dates.AutoDateLocator(tz="UTC"))
    handles, _ = axes.get_legend_handles_labels()
    handles.append(Patch(label="not recorded", **UNRECORDED_STYLE))
    axes.legend(handles=handles, loc="lower left", bbox_to_anchor=(0, 1), ncols=5, frameon=False, fontsize=9)
    return chart


def plot_activity(grid: HourlyGrid, classes: Sequence[str], show_anomalies: bool) -> Chart:
    """Plot heatmaps by day and hour: the most frequent of `classes`, the irregular time, and the recording effort."""
    seconds = grid.recorded_seconds
    ranked_indices = np.argsort([-counts.sum() for counts in grid.class_counts], kind="stable")
    heatmaps = []
    for class_index in sorted(ranked_indices[:MAX_ACTIVITY_CLASSES]):
        rates = HOUR_SECONDS * _divide_or_nan(grid.class_counts[class_index], seconds)
        heatmaps.append(_Heatmap(classes[class_index], "events per recorded hour", BLUE, rates))
    if show_anomalies:
        irregular_percent = 100 * _divide_or_nan(grid.irregular_seconds, seconds)
        heatmaps.append(_Heatmap(IRREGULAR, "% of the recorded time", RED, irregular_percent))
    heatmaps.append(_Heatmap("effort", "minutes recorded", DARK_GRAY, np.where(seconds > 0, seconds / 60, np.nan)))

    row_count = math.ceil(len(heatmaps) / 2)
    chart = Chart(figsize=(11, 2.5 * row_count))
    for index, heatmap in enumerate(heatmaps):
        row_index, column_index = divmod(index, 2)
        _draw_heatmap(chart, 0.55 + 5.5 * column_index, 0.42 + 2.5 * (row_count - 1 - row_index), heatmap, grid)
    return chart


def _draw_heatmap(chart: Chart, left: float, bottom: float, heatmap: _Heatmap, grid: HourlyGrid) -> None:
    # An hour with only a few recorded seconds can have an extreme rate, so it does not set the color scale.
    seconds = grid.recorded_seconds
    is_well_covered = seconds >= np.median(seconds[seconds > 0]) / 2
    max_value = heatmap.values[is_well_covered].max() or np.nanmax(heatmap.values) or 1

    axes = chart.add_panel(left, bottom, 4.2, 1.75)
    axes.patch.set(**UNRECORDED_STYLE)
    image = axes.imshow(
        heatmap.values.T,
        LinearSegmentedColormap.from_list("", ["white", heatmap.color]),
        vmin=0,
        vmax=max_value,
        extent=(grid.first_day, grid.first_day + grid.day_count, 24, 0),
        aspect="auto",
        interpolation="none",
    )
    axes.set(yticks=range(0, 25, 6), ylabel="hour")
    set_title(axes, f"{escape_label(heatmap.name, 26)}: {heatmap.unit}")
    if grid.day_count > 6:
        _format_date_axis(axes, dates.AutoDateLocator(tz="UTC", maxticks=7, minticks=3))
    else:  # label each day at its noon
        axes.xaxis.set_major_locator(dates.HourLocator(12, tz="UTC"))
        axes.xaxis.set_major_formatter(dates.DateFormatter("%b %d", "UTC"))
    chart.colorbar(image, chart.add_panel(left + 4.28, bottom, 0.1, 1.75)).outline.set_linewidth(0.3)


def _format_date_axis(axes: Axes, locator: dates.DateLocator) -> None:
    """Label an x axis of wall-clock days since 1970. It is formatted as UTC, so that no offset is applied."""
    formats = ["%Y", "%b %Y", "%b %d", "%H:%M", "%H:%M", "%S"]
    zero_formats = ["%Y", "%b %Y", "%b %d", "%b %d", "%H:%M", "%H:%M"]
    formatter = dates.ConciseDateFormatter(locator, "UTC", formats, zero_formats=zero_formats, show_offset=False)
    axes.xaxis.set(major_locator=locator, major_formatter=formatter)


def _divide_or_nan(totals: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    return np.divide(totals, seconds, out=np.full(totals.shape, np.nan), where=seconds > 0)


def _get_wall_clock_seconds(hour: PeriodSummary) -> float:
    return to_wall_clock_seconds(datetime.fromisoformat(hour.time))
