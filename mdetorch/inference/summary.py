"""Per-period statistics of a recording: its anomaly score, its irregular time and its event counts."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import partial
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mdetorch.errors import UserError
from mdetorch.events import IRREGULAR, Event
from mdetorch.inference.audio import analyze_audio, get_sample_rate
from mdetorch.inference.files import FileAnalysis, FileSequenceProcessor
from mdetorch.inference.triggered import SkippedResult
from mdetorch.io.audio import find_audio, read_audio_info, to_channels
from mdetorch.io.clock_time import UTC_OFFSET_STEP_SECONDS, Clock, add_seconds, to_wall_clock_seconds
from mdetorch.io.consecutive import FileTimeline, TimedFile
from mdetorch.messages import log_info

if TYPE_CHECKING:
    import pandas as pd

    from mdetorch.monitor import Monitor

FIXED_COLUMNS = ("file", "onset", "seconds", "time", "score", "irregular_seconds")
MINUTE_SECONDS = 60
HOUR_SECONDS = 3600
DAY_SECONDS = 86_400


class PeriodSummary(NamedTuple):
    """The statistics of the `seconds` from `onset` in a recording. `time` is its start in ISO 8601, or empty.

    `score` and `peak_score` are the mean and the maximum anomaly score: NaN without frames, and for a survey monitor.
    `class_counts` follows `monitor.label_set.event_classes`. An event is counted in the period of its onset.
    Summary logs store the fields in this order.
    """

    onset: float
    seconds: float
    time: str
    score: float
    irregular_seconds: float
    class_counts: list[int]
    irregular_count: int
    peak_score: float

    def to_row(self, file_name: str) -> list[Any]:
        """Return the values of the columns of `get_summary_columns`."""
        return [file_name, self.onset, self.seconds, self.time, self.score, self.irregular_seconds, *self.class_counts]


class RecordingSummary(NamedTuple):
    """The statistics of one recording by the requested period, and by the hour for reports."""

    periods: list[PeriodSummary]
    hours: list[PeriodSummary]


def summarize_audio(
    monitor: Monitor,
    audio: Any,
    every: float | None = None,
    sample_rate: float | None = None,
    channel: int | None = None,
    clock: Clock | None = None,
) -> pd.DataFrame:
    """Return a table with a row for each recording, or for each `every` seconds of it.

    `audio` is an array with its `sample_rate`, a file, a directory, or a list of files and directories. `clock` sets
    how files are timed and joined. Files are processed in this process, and an unreadable one raises a `UserError`.
    """
    import pandas as pd

    check_period(every, monitor.hop_seconds)
    paths: Any = [audio] if isinstance(audio, str | PathLike) else audio
    if isinstance(paths, list | tuple) and all(isinstance(path, str | PathLike) for path in paths):
        rows = _summarize_paths(monitor, paths, every, channel, clock or Clock())
    else:
        duration = to_channels(audio).shape[1] / get_sample_rate(monitor, audio, sample_rate)
        analysis = FileAnalysis(monitor.first_time, analyze_audio(monitor, audio, sample_rate, channel, explain=False))
        rows = [period.to_row("") for period in _summarize_analysis(monitor, every, analysis, duration).periods]
    return pd.DataFrame(rows, columns=get_summary_columns(monitor))


def summarize_file(monitor: Monitor, every: float | None, file: TimedFile, analysis: FileAnalysis) -> RecordingSummary:
    """Aggregate the `analysis` of `file` over periods of `every` seconds, or over the whole file for None."""
    duration = file.duration or read_audio_info(file.path).duration
    return _summarize_analysis(monitor, every, analysis, duration, file.start)


def get_summary_columns(monitor: Monitor) -> list[str]:
    """Return the table's column names. A class that is named like a fixed column gets the suffix ` events`."""
    classes = monitor.label_set.event_classes
    return [*FIXED_COLUMNS, *(f"{label} events" if label in FIXED_COLUMNS else label for label in classes)]


def check_period(every: float | None, hop_seconds: float) -> None:
    """Raise a `UserError` unless `every` is None, or finite and at least `hop_seconds`."""
    if every is not None and not hop_seconds <= every < math.inf:
        raise UserError(f"A period of {every:g} s is not possible. The shortest is one hop, {hop_seconds:g} s.")


def compute_period_onsets(every: float | None, duration: float, start: datetime | None) -> list[float]:
    """Return the onsets in seconds of the periods of a recording that begins at `start`.

    If `start` is known, periods of whole minutes that divide a day are aligned to the clock. Others count from 0.
    """
    if every is None:
        return [0.0]
    if start is None or every % MINUTE_SECONDS or DAY_SECONDS % every:
        period_count = max(1, math.ceil(round(duration / every, 9)))
        return [float(index * every) for index in range(period_count)]

    def identify_period(onset: float) -> object:
        time = add_seconds(start, onset + 1e-3)
        # The offset separates the two passes through the hour that repeats when daylight saving ends.
        utc_offset = time.utcoffset() if every <= HOUR_SECONDS else None
        return to_wall_clock_seconds(time) // every, utc_offset

    # Every boundary lies on this grid, even if the UTC offset changes during the recording.
    grid_seconds = math.gcd(int(every), UTC_OFFSET_STEP_SECONDS)
    first_candidate = round(grid_seconds - to_wall_clock_seconds(start) % grid_seconds, 6)
    candidate_count = math.ceil(round((duration - first_candidate) / grid_seconds, 9))
    candidates = [first_candidate + grid_seconds * index for index in range(candidate_count)]
    onsets = [0.0]
    for previous, candidate in pairwise([0.0, *candidates]):
        if identify_period(candidate) != identify_period(previous):
            onsets.append(candidate)
    return onsets


def _summarize_paths(
    monitor: Monitor, paths: Iterable[str | Path], every: float | None, channel: int | None, clock: Clock
) -> list[list[Any]]:
    timeline = FileTimeline(find_audio(paths), clock)
    for warning in timeline.format_warnings(times_expected=False):
        log_info(warning)
    processor = FileSequenceProcessor(monitor, channel)
    segments = processor.split_segments(timeline.sequences, range(len(timeline.files)))
    summaries = {}
    for outcome in processor.process_segments(segments, partial(summarize_file, monitor, every)):
        if isinstance(outcome.value, UserError):
            raise outcome.value
        summaries[outcome.file_index] = outcome.value
    return [period.to_row(file.name) for file in timeline.files for period in summaries[file.index].periods]


def _summarize_analysis(
    monitor: Monitor, every: float | None, analysis: FileAnalysis, duration: float, start: datetime | None = None
) -> RecordingSummary:
    classes = monitor.label_set.event_classes
    periods = _PeriodAccumulator(every, duration, start, classes)
    hours = _PeriodAccumulator(HOUR_SECONDS, duration, start, classes)
    frame_count = 0
    for result in analysis.results:
        times = analysis.first_time + (frame_count + np.arange(len(result.novelty))) * monitor.hop_seconds
        frame_count += len(times)
        if isinstance(result, SkippedResult):
            continue
        for accumulator in (periods, hours):
            if monitor.detects_anomalies:
                accumulator.add_scores(times, result.novelty.numpy().astype(float))
            accumulator.add_events(result.events)
    return RecordingSummary(periods.build_summaries(), hours.build_summaries())


class _PeriodAccumulator:
    """Running statistics for each period of one recording."""

    def __init__(self, every: float | None, duration: float, start: datetime | None, classes: Sequence[str]) -> None:
        self.start = start
        self.classes = classes
        self.onsets = compute_period_onsets(every, duration, start)
        self.offsets = [*self.onsets[1:], duration]
        self.boundaries = np.array(self.onsets[1:])
        period_count = len(self.onsets)
        self.frame_counts = np.zeros(period_count)
        self.score_sums = np.zeros(period_count)
        self.peak_scores = np.full(period_count, np.nan)
        self.irregular_seconds = np.zeros(period_count)
        self.irregular_counts = np.zeros(period_count, int)
        self.class_counts = np.zeros((period_count, len(classes)), int)

    def add_scores(self, times: np.ndarray, anomaly_scores: np.ndarray) -> None:
        period_indices = self.boundaries.searchsorted(times, "right")
        np.add.at(self.frame_counts, period_indices, 1.0)
        np.add.at(self.score_sums, period_indices, anomaly_scores)
        np.fmax.at(self.peak_scores, period_indices, anomaly_scores)

    def add_events(self, events: Iterable[Event]) -> None:
        for event in events:
            first_period = max(0, bisect_right(self.onsets, event.onset) - 1)
            if event.label == IRREGULAR:
                for period in range(first_period, bisect_right(self.onsets, event.offset)):
                    overlap = min(event.offset, self.offsets[period]) - max(event.onset, self.onsets[period])
                    self.irregular_seconds[period] += overlap
            if event.onset < 0:  # counted in the earlier file where it begins
                continue
            if event.label == IRREGULAR:
                self.irregular_counts[first_period] += 1
            else:
                self.class_counts[first_period, self.classes.index(event.label)] += 1

    def build_summaries(self) -> list[PeriodSummary]:
        mean_scores = np.full(len(self.onsets), np.nan)
        np.divide(self.score_sums, self.frame_counts, out=mean_scores, where=self.frame_counts > 0)
        return [
            PeriodSummary(
                onset=onset,
                seconds=self.offsets[period] - onset,
                time=add_seconds(self.start, onset).isoformat() if self.start else "",
                score=float(mean_scores[period]),
                irregular_seconds=float(self.irregular_seconds[period]),
                class_counts=self.class_counts[period].tolist(),
                irregular_count=int(self.irregular_counts[period]),
                peak_score=float(self.peak_scores[period]),
            )
            for period, onset in enumerate(self.onsets)
        ]
