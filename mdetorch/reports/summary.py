"""The report of `summary`: totals and trends of all recordings, and excerpts of those with the highest scores."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from markupsafe import Markup

from mdetorch.errors import UserError
from mdetorch.inference.files import FileSequenceProcessor
from mdetorch.inference.summary import HOUR_SECONDS, PeriodSummary
from mdetorch.io.consecutive import FileTimeline, TimedFile
from mdetorch.io.paths import find_common_directory, get_relative_name
from mdetorch.io.text import format_count, format_list
from mdetorch.reports import page, sections, trends
from mdetorch.reports.anomaly_sections import render_anomaly_blocks
from mdetorch.reports.detection import DetectionReport

if TYPE_CHECKING:
    from mdetorch.monitor import Monitor

type HourlySummaries = Sequence[tuple[TimedFile, Sequence[PeriodSummary]]]

MAX_TREND_SECTIONS = 6  # one for each season of each recorder; with more, the recorders are pooled
MAX_REPROCESSED_SECONDS = HOUR_SECONDS
MAX_REPROCESSED_FILES = 200
TREND_CAPTION = (
    "The anomaly score by date and time. Audio that stays above the threshold is flagged. A rising mean is a warning."
)
ACTIVITY_CAPTION = "Each column is a day. White is an hour with no events, and hatching an hour that was not recorded."


class _AnomalyDetails(NamedTuple):
    """What a monitor that detects anomalies adds to the report. `errors` are those of reprocessing files."""

    threshold: float | None = None
    totals: sections.AnomalyTotals | None = None
    score_figure: Markup = Markup()
    final_sections: Sequence[Markup] = ()
    errors: Sequence[str] = ()


class _RecordingRow(NamedTuple):
    name: str
    seconds: float
    irregular_count: int
    irregular_percent: float
    mean_score: float


def write_summary_report(
    path: Path,
    monitor: Monitor,
    channel: int | None,
    timeline: FileTimeline,
    hourly_summaries: HourlySummaries,
    notes: Sequence[str],
) -> None:
    """Write the HTML page. `hourly_summaries` pairs each file with its hours, and `notes` appear at the top."""
    hours = [hour for _, file_hours in hourly_summaries for hour in file_hours]
    seconds = sum(hour.seconds for hour in hours)
    classes = monitor.label_set.event_classes
    class_counts = [sum(hour.class_counts[index] for hour in hours) for index in range(len(classes))]
    details = _AnomalyDetails()
    if monitor.detects_anomalies:
        details = _collect_anomaly_details(monitor, channel, timeline, hourly_summaries)
    summary_section = page.render_section(
        "Summary",
        sections.render_event_totals(class_counts, details.totals),
        page.render_collapsible_notes([*notes, *details.errors]),
        details.score_figure,
    )
    page.write_page(
        path,
        title="Summary of recordings",
        subtitle=sections.format_subtitle(
            sections.format_audio_totals(seconds, len(hourly_summaries)), monitor.settings
        ),
        sections=[
            summary_section,
            *_render_trend_sections(hourly_summaries, classes, details.threshold),
            _render_classes_section(classes, class_counts, seconds),
            *details.final_sections,
        ],
    )


def _collect_anomaly_details(
    monitor: Monitor, channel: int | None, timeline: FileTimeline, hourly_summaries: HourlySummaries
) -> _AnomalyDetails:
    """Run `monitor` again on the files with the highest scores, to get the excerpts and reasons that hours lack."""
    report = DetectionReport(monitor, channel)
    processor = FileSequenceProcessor(monitor, channel, explain=True)
    errors = []
    for segment in processor.split_segments(timeline.sequences, _select_most_anomalous_files(hourly_summaries)):
        for outcome in processor.process_segment(segment, report.add_file):
            if isinstance(outcome.value, UserError):
                errors.append(str(outcome.value))
    blocks = render_anomaly_blocks(report.results, report.finalize_tracks())

    score_figure = blocks.score_figure
    selection_section = Markup()
    if len(report.files) != len(hourly_summaries):
        score_figure = Markup()  # it would cover only the reprocessed files
        recordings = format_count(len(report.files), "recording")
        selection = f"The excerpts below come from the {recordings} with the highest anomaly scores."
        selection_section = page.render_section("Excerpts", page.render_paragraph(selection))
    return _AnomalyDetails(
        threshold=monitor.threshold,
        totals=_sum_anomalies([hour for _, hours in hourly_summaries for hour in hours]),
        score_figure=score_figure,
        final_sections=[
            _render_recordings_section(hourly_summaries),
            selection_section,
            blocks.peak_section,
            blocks.events_section,
        ],
        errors=errors,
    )


def _select_most_anomalous_files(hourly_summaries: HourlySummaries) -> set[int]:
    """Return the indices of the files with the highest peak scores: one, or as many as fit the reprocessing limits."""
    peak_scores = [np.fmax.reduce([-np.inf, *(hour.peak_score for hour in hours)]) for _, hours in hourly_summaries]
    file_indices: set[int] = set()
    total_seconds = 0.0
    for summary_index in np.argsort(np.negative(peak_scores), kind="stable")[:MAX_REPROCESSED_FILES]:
        file, hours = hourly_summaries[summary_index]
        total_seconds += sum(hour.seconds for hour in hours)
        if file_indices and total_seconds > MAX_REPROCESSED_SECONDS:
            break
        file_indices.add(file.index)
    return file_indices


def _sum_anomalies(hours: Sequence[PeriodSummary]) -> sections.AnomalyTotals:
    return sections.AnomalyTotals(
        event_count=sum(hour.irregular_count for hour in hours),
        irregular_seconds=sum(hour.irregular_seconds for hour in hours),
        recorded_seconds=sum(hour.seconds for hour in hours),
    )


def _group_by_recorder(hourly_summaries: HourlySummaries) -> dict[str, list[PeriodSummary]]:
    """Group the hours of the files that have a start time, by path template and device."""
    timed_summaries = [(file, hours) for file, hours in hourly_summaries if file.start and file.sample_count]
    root = find_common_directory(Path(file.path_template).parent for file, _ in timed_summaries)
    hours_by_recorder: dict[str, list[PeriodSummary]] = defaultdict(list)
    for file, hours in timed_summaries:
        name = f"{get_relative_name(Path(file.path_template), root)} {file.device}".strip()
        hours_by_recorder[name] += hours
    return hours_by_recorder


def _render_trend_sections(
    hourly_summaries: HourlySummaries, classes: Sequence[str], threshold: float | None
) -> list[Markup]:
    """`threshold` is None for a monitor that detects no anomalies."""
    hours_by_recorder = _group_by_recorder(hourly_summaries)
    seasons = [(name, season) for name, hours in hours_by_recorder.items() for season in trends.split_seasons(hours)]
    if len(seasons) > MAX_TREND_SECTIONS and len(hours_by_recorder) > 1:
        pooled_name = f"{len(hours_by_recorder):,} recorders together"
        pooled_hours = [hour for hours in hours_by_recorder.values() for hour in hours]
        seasons = [(pooled_name, season) for season in trends.split_seasons(pooled_hours)]
    return [_render_trend_section(name, hours, classes, threshold) for name, hours in seasons]


def _render_trend_section(
    name: str, hours: Sequence[PeriodSummary], classes: Sequence[str], threshold: float | None
) -> Markup:
    grid = trends.HourlyGrid(hours)
    start_times = [datetime.fromisoformat(hour.time) for hour in hours]
    time_zones = sorted({time.tzname() or "the recorder's own time" for time in start_times})
    date_range = f"{start_times[0].date()} to {start_times[-1].date()}, in {format_list(time_zones, 4, ' and ')}."
    blocks = [page.render_paragraph(date_range)]
    if threshold is not None:
        blocks.append(page.render_figure(trends.plot_score_trend(grid, threshold), TREND_CAPTION))
    caption = ACTIVITY_CAPTION
    if len(classes) > trends.MAX_ACTIVITY_CLASSES:
        caption += f" These are the {trends.MAX_ACTIVITY_CLASSES} most frequent classes."
    blocks.append(page.render_figure(trends.plot_activity(grid, classes, threshold is not None), caption))
    return page.render_section(f"Trends: {name}", *blocks)


def _render_classes_section(classes: Sequence[str], class_counts: Sequence[int], seconds: float) -> Markup:
    if not classes:
        return Markup()
    rows = [
        [label, count, HOUR_SECONDS * count / seconds if seconds else None]
        for label, count in zip(classes, class_counts, strict=True)
    ]
    return page.render_section("Classes", page.render_table(["Class", "Events", "Per recorded hour"], rows))


def _render_recordings_section(hourly_summaries: HourlySummaries) -> Markup:
    rows = []
    for file, hours in hourly_summaries:
        scored_hours = [hour for hour in hours if not np.isnan(hour.score)]
        if not scored_hours:
            continue
        mean_score = np.average([hour.score for hour in scored_hours], weights=[hour.seconds for hour in scored_hours])
        totals = _sum_anomalies(hours)
        irregular_percent = 100 * totals.irregular_seconds / totals.recorded_seconds
        rows.append(
            _RecordingRow(file.name, totals.recorded_seconds, totals.event_count, irregular_percent, mean_score)
        )
    rows.sort(key=attrgetter("mean_score"), reverse=True)
    header = ["Recording", "Seconds", "Irregular events", "Irregular time, %", "Anomaly score"]
    return sections.render_ranked_recordings(header, rows, "mean anomaly score")
