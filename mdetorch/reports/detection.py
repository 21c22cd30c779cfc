"""The report of `detect`: a monitor's events in recordings that have no labels."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from markupsafe import Markup

from mdetorch.evaluation.collector import ResultCollector
from mdetorch.evaluation.event_metrics import to_percent
from mdetorch.evaluation.tracks import TICKS_PER_SECOND, EventTracks
from mdetorch.events import BACKGROUND, IGNORE, IRREGULAR, Event
from mdetorch.inference.boundaries import merge_boundary_events
from mdetorch.inference.files import FileAnalysis
from mdetorch.io.audio import inspect_audio
from mdetorch.io.consecutive import TimedFile
from mdetorch.io.corpus import Recording
from mdetorch.reports import page, sections
from mdetorch.reports.anomaly_sections import render_anomaly_blocks
from mdetorch.reports.charts import plot_detection_overview

if TYPE_CHECKING:
    from mdetorch.monitor import Monitor


class DetectionReport:
    """Call `add_file` as each file is processed, and then `write`, so that the monitor runs only once."""

    def __init__(self, monitor: Monitor, channel: int | None = None) -> None:
        self.results = ResultCollector(monitor, channel, labelled=False)
        self.files: list[TimedFile] = []

    def add_file(self, file: TimedFile, analysis: FileAnalysis | None = None) -> list[Event]:
        """Collect the results in `analysis`, or else run the monitor, and return the file's events.

        The intervals that a triggered recorder skipped count as ignored time.
        """
        info, header = inspect_audio(file.path)
        ignore_events = [Event(start, stop, IGNORE) for start, stop in header.skipped_intervals]
        recording = Recording(file.path, file.name, info.duration, info.sample_rate, ignore_events)
        events = self.results.add_recording(recording, analysis)
        self.files.append(file)
        return events

    def finalize_tracks(self) -> EventTracks:
        """Merge the events in `results` that cross file boundaries, and return the tracks."""
        merged = merge_boundary_events(zip(self.files, self.results.detections, strict=True))
        self.results.detections = [file_events.events for file_events in merged]
        return self.results.build_tracks()

    def write(self, path: Path, notes: Sequence[str] = ()) -> None:
        """Write the HTML page. `notes`, such as the errors of files that failed, appear in its summary."""
        tracks = self.finalize_tracks()
        event_labels = list(tracks.event_classes)
        anomaly_totals = None
        if self.results.anomalies:
            event_labels.append(IRREGULAR)
            irregular = tracks.detected[IRREGULAR]
            irregular_seconds = irregular.intervals.length / TICKS_PER_SECOND
            anomaly_totals = sections.AnomalyTotals(len(irregular.events), irregular_seconds, tracks.evaluated_seconds)
        class_counts = [len(tracks.detected[label].events) for label in tracks.event_classes]
        anomaly_blocks = render_anomaly_blocks(self.results, tracks)
        summary_section = page.render_section(
            "Summary",
            sections.render_event_totals(class_counts, anomaly_totals),
            page.render_collapsible_notes(notes),
            anomaly_blocks.score_figure,
            _render_overview(tracks, event_labels),
        )
        description = sections.format_audio_totals(tracks.evaluated_seconds, tracks.count_evaluated_recordings())
        page.write_page(
            path,
            title="Detected events",
            subtitle=sections.format_subtitle(description, self.results.monitor.settings),
            sections=[
                anomaly_blocks.peak_section,
                summary_section,
                anomaly_blocks.events_section,
                _render_classes_section(tracks, [BACKGROUND, *event_labels]),
                sections.render_timelines_section(self.results),
                sections.render_recordings_section(self.results, tracks),
            ],
        )


def _render_overview(tracks: EventTracks, labels: Sequence[str]) -> Markup:
    if not tracks.evaluated:
        return Markup()
    caption = "When each class was detected, with the recordings concatenated. Darker means a larger fraction of time."
    return page.render_figure(plot_detection_overview(tracks, labels), caption)


def _render_classes_section(tracks: EventTracks, labels: Sequence[str]) -> Markup:
    rows = []
    for label in labels:
        track = tracks.detected[label]
        ticks = track.intervals.length
        percent = to_percent(ticks, tracks.evaluated.length)
        rows.append([label, len(track.events) or None, ticks / TICKS_PER_SECOND, percent])
    return page.render_section("Classes", page.render_table(["Class", "Events", "Seconds", "% of the audio"], rows))
