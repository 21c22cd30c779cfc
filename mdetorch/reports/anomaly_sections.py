"""The parts of a report that only a monitor that detects anomalies has."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup

from mdetorch.evaluation.collector import AnomalyScoreSummary, ResultCollector
from mdetorch.evaluation.tracks import EventTracks
from mdetorch.events import IRREGULAR
from mdetorch.io.text import format_count
from mdetorch.reports import page
from mdetorch.reports.charts import plot_score_trace
from mdetorch.reports.media import MAX_CLIP_SECONDS, AudioSegment, read_segment, render_clip, render_clips
from mdetorch.reports.normal_excerpts import NormalExcerptPool
from mdetorch.reports.sections import render_timeline

MAX_CLIPS = 30
CLIP_LEGEND = (
    f"A green bar marks each segment. Each row is peak-normalized, and its players hold at most {MAX_CLIP_SECONDS:g} s."
)


class AnomalyBlocks(NamedTuple):
    """The figure of the anomaly score over time, and the sections on its peak and on the irregular events."""

    score_figure: Markup = Markup()
    peak_section: Markup = Markup()
    events_section: Markup = Markup()


def render_anomaly_blocks(results: ResultCollector, tracks: EventTracks) -> AnomalyBlocks:
    """Render the blocks on anomalies. All are empty for a monitor that detects none."""
    if results.anomalies is None:
        return AnomalyBlocks()
    return AnomalyBlocks(
        score_figure=_render_score_figure(results, results.anomalies),
        peak_section=_render_peak_section(results, results.anomalies),
        events_section=_render_events_section(results, tracks),
    )


def render_training_anomalies_section(results: ResultCollector, segments: Sequence[Mapping[str, Any]]) -> Markup:
    """Render players for `segments` of the training audio, each with a file, path, onset, offset and score."""
    if not segments:
        return Markup()
    monitor = results.monitor
    rows = []
    for segment in segments[:MAX_CLIPS]:
        onset = segment["onset"]
        offset = segment["offset"]
        clip = render_clip(Path(segment["path"]), onset, offset, monitor.sample_rate, results.channel)
        rows.append([segment["file"], _format_position(onset), offset - onset, segment["score"], clip])
    advice = (
        "The monitor was trained on all of this audio as normal, including these segments. Each is scored against the "
        f"rest of the training audio, and the threshold is {monitor.threshold:.1f}. Listen to them. If one contains a "
        "fault, label it “irregular” or “ignore” and train again."
    )
    return page.render_section(
        "Most anomalous training audio",
        page.render_paragraph(advice),
        page.render_paragraph(CLIP_LEGEND),
        page.render_collapsible_table(["Recording", "Start", "Seconds", "Anomaly score", "Audio"], rows),
    )


def _render_score_figure(results: ResultCollector, anomalies: AnomalyScoreSummary) -> Markup:
    if not anomalies.trace.frame_count:
        return Markup()
    chart = plot_score_trace(anomalies.trace, results.recording_ends, results.monitor.hop_seconds, anomalies.threshold)
    caption = "The anomaly score over time, with the recordings concatenated: maximum in black, mean in blue."
    return page.render_figure(chart, caption)


def _render_peak_section(results: ResultCollector, anomalies: AnomalyScoreSummary) -> Markup:
    excerpt = anomalies.peak_excerpt
    if excerpt is None:
        return Markup()
    peak_time = excerpt.times[excerpt.anomaly_scores.argmax()]
    caption = (
        f"The anomaly score reaches {excerpt.peak_anomaly_score:.1f} at {_format_position(peak_time)}, "
        f"against a threshold of {anomalies.threshold:.1f}"
    )
    reasons = [
        event.reason
        for event in results.detections[excerpt.recording_index]
        if event.label == IRREGULAR and event.onset <= peak_time <= event.offset
    ]
    if reasons and reasons[0]:
        caption += f": {reasons[0]}"
    return page.render_section("Highest anomaly score", render_timeline(results, excerpt, f"{caption}."))


def _render_events_section(results: ResultCollector, tracks: EventTracks) -> Markup:
    alarms = tracks.classify_alarms()
    alarm_count = len(alarms.events)
    if not alarm_count:
        return page.render_section("Irregular events", page.render_paragraph("Nothing was flagged as irregular."))
    pool = NormalExcerptPool(results.monitor, tracks, results.channel)
    rows = [
        _render_event_row(results, alarms.events[index], str(alarms.outcomes[index]), pool)
        for index in np.argsort(-alarms.events["score"], kind="stable")[:MAX_CLIPS]
    ]
    selection = format_count(alarm_count, "event")
    if len(rows) < alarm_count:
        selection = f"The top {len(rows)} of {selection}"
    return page.render_section(
        "Irregular events",
        page.render_paragraph(f"{selection}, highest anomaly score first. {CLIP_LEGEND}"),
        page.render_collapsible_table(list(rows[0]), [list(row.values()) for row in rows]),
    )


def _render_event_row(
    results: ResultCollector, alarm: np.void, outcome: str, pool: NormalExcerptPool
) -> dict[str, object]:
    """Return the table cells, by column heading, of one `alarm` record of `tracks.EVENT_DTYPE`."""
    recording_index = int(alarm["recording_index"])
    onset = float(alarm["onset"])
    offset = float(alarm["offset"])
    recording = results.recordings[recording_index]
    row: dict[str, object] = {
        "Recording": recording.name,
        "Start": _format_position(onset),
        "Seconds": offset - onset,
        "Over threshold": float(alarm["score"]),
    }
    if results.labelled:
        row["Reference"] = outcome
    row["Reason"] = next(
        event.reason
        for event in results.detections[recording_index]
        if event.onset == onset and event.label == IRREGULAR
    )

    sample_rate = results.monitor.sample_rate
    segment = read_segment(recording.path, onset, offset, sample_rate, results.channel)
    normal_excerpt = pool.find_nearest(segment.samples[:, segment.target])
    if normal_excerpt is None:
        (event_clip,) = render_clips([segment], sample_rate)
        normal_clip = Markup("–")
    else:
        normal_segment = AudioSegment(normal_excerpt.samples, target=slice(0, 0))
        event_clip, normal_clip = render_clips([segment, normal_segment], sample_rate)
        normal_clip += page.render_small_text(normal_excerpt.source)
    row["Audio"] = event_clip
    row["Nearest normal audio"] = normal_clip
    return row


def _format_position(seconds: float) -> str:
    """Format as [h:]mm:ss.ss, like an audio editor."""
    minutes, centiseconds = divmod(round(100 * seconds), 6000)
    return f"{minutes // 60}:{minutes % 60:02}:{centiseconds / 100:05.2f}".removeprefix("0:")
