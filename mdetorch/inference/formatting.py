"""Formatting the results of batch detection as label files and tables."""

from dataclasses import dataclass
from typing import NamedTuple

from mdetorch.events import Event
from mdetorch.inference.detection import DetectionResult
from mdetorch.io.audio import read_audio_header, read_audio_info
from mdetorch.io.clock_time import add_seconds
from mdetorch.io.labels.writers import (
    TableOffset,
    format_csv_header,
    format_csv_rows,
    format_events,
    format_raven_header,
    format_raven_rows,
)
from mdetorch.io.paths import make_absolute


@dataclass(frozen=True)
class ResultFormatter:
    """The label format of a detection job, and the optional columns that it writes."""

    format: str
    channel: int | None
    include_guesses: bool
    include_reasons: bool
    include_times: bool
    include_bands: bool

    @property
    def extra_column_names(self) -> list[str]:
        """The columns that follow `score` in a table."""
        names = []
        if self.include_guesses:
            names += ["guess", "guess_score"]
        if self.include_reasons:
            names.append("reason")
        if self.include_times:
            names.append("time")
        return names

    def format_extra_columns(self, result: DetectionResult) -> dict[str, list[str]]:
        """Return a cell for each event in each extra column. A skipped or kept result has no guess columns."""
        columns = {}
        if result.guesses is not None:
            columns["guess"] = [guess.label if guess else "" for guess in result.guesses]
            columns["guess_score"] = [f"{guess.score:.4f}" if guess else "" for guess in result.guesses]
        if self.include_reasons:
            columns["reason"] = [event.reason for event in result.events]
        if self.include_times:
            columns["time"] = [
                add_seconds(result.start, event.onset).isoformat(timespec="milliseconds") if result.start else ""
                for event in result.events
            ]
        return columns

    def format_label_file(self, result: DetectionResult) -> str:
        """Return the label file of one recording. CSV is in real time, and editors' formats are in playback time."""
        playback = _convert_to_playback_time(result)
        events = result.events if self.format == "csv" else playback.events
        columns = self.format_extra_columns(result)
        return format_events(
            events, self.format, result.name, playback.max_hz, columns, self.channel, self.include_bands
        )


class CsvTable:
    """One CSV table for many recordings."""

    def __init__(self, formatter: ResultFormatter) -> None:
        self.formatter = formatter

    def format_header(self) -> str:
        return format_csv_header(self.formatter.extra_column_names, self.formatter.include_bands)

    def format_rows(self, result: DetectionResult) -> str:
        columns = self.formatter.format_extra_columns(result)
        return format_csv_rows(result.events, result.name, columns, self.formatter.include_bands)


class RavenTable:
    """One Raven selection table for many recordings, which Raven concatenates in the order of `format_rows` calls."""

    def __init__(self, formatter: ResultFormatter) -> None:
        self.formatter = formatter
        self.start_time = 0.0
        self.row_count = 0

    def format_header(self) -> str:
        return format_raven_header(self.formatter.extra_column_names, multi_file=True)

    def format_rows(self, result: DetectionResult) -> str:
        """Return the rows of the next recording, and advance the table's time and selection number past it."""
        playback = _convert_to_playback_time(result)
        offset = TableOffset(make_absolute(result.path), self.start_time, self.row_count)
        self.start_time += playback.time_expansion * read_audio_info(result.path).duration
        self.row_count += len(playback.events)
        columns = self.formatter.format_extra_columns(result)
        return format_raven_rows(
            playback.events, playback.max_hz, columns, self.formatter.channel, offset, self.formatter.include_bands
        )


class _PlaybackEvents(NamedTuple):
    """Events and the Nyquist frequency as an editor shows a file that plays `time_expansion` times slower."""

    events: list[Event]
    max_hz: float
    time_expansion: int


def _convert_to_playback_time(result: DetectionResult) -> _PlaybackEvents:
    header = read_audio_header(result.path)
    factor = header.time_expansion
    events = [_apply_time_expansion(event, factor) for event in result.events]
    return _PlaybackEvents(events, header.sample_rate / factor / 2, factor)


def _apply_time_expansion(event: Event, factor: int) -> Event:
    expanded_event = event._replace(onset=factor * event.onset, offset=factor * event.offset)
    if event.band is None:
        return expanded_event
    low_hz, high_hz = event.band
    return expanded_event.with_band((low_hz / factor, high_hz / factor))
