"""The blocks and sections that several reports share."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup

from mdetorch.evaluation.collector import Excerpt, ResultCollector
from mdetorch.evaluation.event_metrics import to_percent
from mdetorch.evaluation.tracks import TICKS_PER_SECOND, EventTracks
from mdetorch.events import BACKGROUND, IRREGULAR
from mdetorch.io.audio import read_audio
from mdetorch.io.text import format_count
from mdetorch.reports import page
from mdetorch.reports.charts import plot_training_curves
from mdetorch.reports.media import render_player
from mdetorch.reports.plots import AnomalyCurve, plot_timeline
from mdetorch.reports.text import format_duration

MAX_RECORDING_ROWS = 50


class AnomalyTotals(NamedTuple):
    """The number of irregular events and their total duration, in `recorded_seconds` of audio."""

    event_count: int
    irregular_seconds: float
    recorded_seconds: float


def format_audio_totals(seconds: float, recording_count: int) -> str:
    return f"{format_duration(seconds)} of audio in {format_count(recording_count, 'recording')}"


def format_subtitle(description: str, settings: Mapping[str, Any]) -> str:
    """Append to `description` the decision settings, from `Monitor.settings`, that are not 0."""
    parts = [description]
    if settings["sensitivity"]:
        parts.append(f"sensitivity {settings['sensitivity']:g}")
    if settings["min_duration"]:
        parts.append(f"minimum duration {settings['min_duration']:g} s")
    parts += [f"threshold of {label} {value:g}" for label, value in settings["thresholds"].items()]
    return " · ".join(parts)


def render_event_totals(class_counts: Sequence[int], anomaly_totals: AnomalyTotals | None) -> Markup:
    """Render cards with the number of events. `anomaly_totals` is None for a monitor that detects no anomalies."""
    class_count = sum(count > 0 for count in class_counts)
    classes = "of 1 class" if class_count == 1 else f"of {class_count:,} classes"
    if anomaly_totals is None:
        return page.render_cards([page.Card(sum(class_counts), "Events", classes)])
    irregular_percent = to_percent(anomaly_totals.irregular_seconds, anomaly_totals.recorded_seconds) or 0
    irregular_duration = format_duration(anomaly_totals.irregular_seconds)
    return page.render_cards(
        [
            page.Card(anomaly_totals.event_count, "Irregular events", "anomalies: unlike the training audio"),
            page.Card(irregular_duration, "Irregular time", f"{irregular_percent}% of the audio"),
            page.Card(sum(class_counts), "Regular events", classes),
        ]
    )


def render_timelines_section(results: ResultCollector) -> Markup:
    """Render the collector's selected excerpts, except for the peak excerpt, which has a section of its own."""
    ranked = results.select_excerpts()
    error_criterion = "the most errors" if results.labelled else "the most irregular time"
    criteria = dict.fromkeys(ranked.most_active, "the most distinct classes")
    criteria |= dict.fromkeys(ranked.most_errors, error_criterion)
    peak_excerpt = results.anomalies.peak_excerpt if results.anomalies else None
    blocks = [
        render_timeline(results, excerpt, f"One of the excerpts with {criteria[excerpt]}.")
        for excerpt in sorted(criteria, key=lambda excerpt: (excerpt.recording_index, excerpt.times[0]))
        if excerpt is not peak_excerpt
    ]
    return page.render_section("Timelines", *blocks)


def render_timeline(results: ResultCollector, excerpt: Excerpt, caption: str) -> Markup:
    """Render a heading, the timeline and a player for one of the excerpts of `results`."""
    monitor = results.monitor
    recording = results.recordings[excerpt.recording_index]
    start = max(excerpt.times[0] - monitor.hop_seconds / 2, 0)
    stop = excerpt.times[-1] + monitor.hop_seconds / 2
    samples = read_audio(recording.path, monitor.sample_rate, results.channel, start, stop)
    chart = plot_timeline(
        samples,
        monitor.sample_rate,
        labels=results.labels,
        times=excerpt.times,
        scores=excerpt.scores,
        detected=results.detections[excerpt.recording_index],
        anomaly_curve=AnomalyCurve(excerpt.anomaly_scores, results.anomalies.threshold) if results.anomalies else None,
        reference=recording.events if results.labelled else None,
        start=start,
    )
    heading = page.render_heading(f"{recording.name}, {start:.1f} to {stop:.1f} s")
    return heading + page.render_figure(chart, caption) + render_player(samples, monitor.sample_rate)


def render_recordings_section(results: ResultCollector, tracks: EventTracks) -> Markup:
    """Rank the recordings by frame error or, without labels, by the fraction of time that the monitor flagged."""
    if results.anomalies:
        events_heading = "Irregular events"
        events = tracks.classify_alarms().events
        metric_name = "Irregular time"
        intervals = tracks.detected[IRREGULAR].intervals
    else:
        events_heading = "Detected events"
        events = np.concatenate([track.events for track in tracks.detected.values()])
        metric_name = "Detected time"
        intervals = tracks.evaluated - tracks.detected[BACKGROUND].intervals
    if results.labelled:
        metric_name = "Frame error"
        intervals = tracks.find_errors()

    evaluated_ticks = tracks.compute_recording_overlap(tracks.evaluated)
    percentages = 100 * tracks.compute_recording_overlap(intervals) / np.maximum(evaluated_ticks, 1)
    event_counts = np.bincount(events["recording_index"], minlength=len(tracks.recordings))
    seconds = evaluated_ticks / TICKS_PER_SECOND
    rows = [
        [tracks.recordings[index].name, seconds[index], event_counts[index], percentages[index]]
        for index in np.argsort(-percentages, kind="stable")
        if evaluated_ticks[index]
    ]
    header = ["Recording", "Seconds", events_heading, f"{metric_name}, %"]
    return render_ranked_recordings(header, rows, metric_name.lower())


def render_ranked_recordings(header: Sequence[str], rows: Sequence[Sequence[object]], metric_name: str) -> Markup:
    """Render the section "Recordings" from `rows` in descending order of `metric_name`, if there are at least two."""
    if len(rows) < 2:
        return Markup()
    selection = "Highest first"
    if len(rows) > MAX_RECORDING_ROWS:
        selection = f"The {MAX_RECORDING_ROWS} highest of {len(rows):,}"
    return page.render_section(
        "Recordings",
        page.render_paragraph(f"{selection}, by {metric_name}."),
        page.render_collapsible_table(header, rows[:MAX_RECORDING_ROWS]),
    )


def render_training_section(run_directory: Path | None) -> Markup:
    """Render the training curves in `run_directory`, if there are any."""
    chart = None if run_directory is None else plot_training_curves(run_directory)
    if chart is None:
        return Markup()
    return page.render_section("Training", page.render_figure(chart, "The values logged in each training stage."))
