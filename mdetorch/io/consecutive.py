"""Assigning start times to many files, and grouping the consecutive files of a recorder into one recording."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo
from pathlib import Path
from typing import NamedTuple

from mdetorch.errors import UserError
from mdetorch.io.audio import open_audio, read_audio_info
from mdetorch.io.clock_time import (
    UTC_OFFSET_STEP_SECONDS,
    Clock,
    resolve_local_time,
    to_timestamp,
    to_wall_clock_seconds,
)
from mdetorch.io.paths import make_absolute
from mdetorch.io.text import format_list
from mdetorch.messages import log_info

DATE_DIRECTORY_PATTERN = re.compile(r"(?<!\d)(?:19|20)\d\d([-_]?)[01]\d\1[0-3]\d(?=/[^/]*$)")
TOLERANCE_SECONDS = 2.0  # times that differ by less are considered equal

MISSING_TIME_WARNING = "No time was found in the metadata or name (--time-format gives a pattern)"
CONFLICTING_TIME_WARNING = (
    "The name and the metadata give different times, and the metadata's is used (--time-format picks the name's)"
)
AMBIGUOUS_TIME_WARNING = "The start time occurs twice, as daylight saving ends, so it is given without an offset"
NONEXISTENT_TIME_WARNING = (
    "The start time does not exist, as daylight saving begins, so it is given without an offset "
    "(for a recorder that ignores daylight saving, give a fixed offset such as --timezone UTC+1)"
)
OVERLAP_WARNING = (
    "Starts before the same recorder's previous file ends (across the end of daylight saving, give --timezone)"
)


@dataclass
class TimedFile:
    """An audio file's position in time. A file that has no start time or is unreadable keeps the defaults."""

    path: Path
    name: str
    index: int  # in the input order
    start: datetime | None = None
    path_template: str = ""  # the path, with "*" for the parts that vary among one recorder's files
    device: str = ""
    sample_rate: int = 1
    channels: int = 0
    sample_count: int = 0
    is_triggered: bool = False
    previous_index: int | None = None  # of the file that it continues
    sample_offset: int = 0  # the number of samples before it in its sequence

    @property
    def duration(self) -> float:
        return self.sample_count / self.sample_rate

    @property
    def start_timestamp(self) -> float:
        assert self.start
        return to_timestamp(self.start)


class _TimeSpan(NamedTuple):
    start: float
    duration: float

    def reverse(self) -> _TimeSpan:
        """Negate the time axis, so that the span's end becomes its start."""
        return _TimeSpan(-self.start - self.duration, self.duration)


class FileTimeline:
    """The start times of `recordings`, which are pairs of path and name.

    `files` is in the input order. `sequences` groups the same files into lists of consecutive files, each of which is
    processed as one recording.
    """

    def __init__(self, recordings: Sequence[tuple[Path, str]], clock: Clock) -> None:
        self.clock = clock
        self._names_by_warning: defaultdict[str, list[str]] = defaultdict(list)
        self.files = [self._inspect_file(path, name, index) for index, (path, name) in enumerate(recordings)]
        self.sequences = self._group_files()
        joined_counts = [len(sequence) for sequence in self.sequences if len(sequence) > 1]
        if joined_counts:
            log_info(
                "Consecutive files are processed as one recording: "
                f"{sum(joined_counts):,} files make {len(joined_counts):,}."
            )

    def format_warnings(self, times_expected: bool) -> list[str]:
        """Return a message for each kind of problem with start times.

        Missing times are reported only if `times_expected`, the clock has settings, or some file has a time.
        """
        reports_missing_times = (
            times_expected or self.clock.timezone or self.clock.time_format or any(file.start for file in self.files)
        )
        return [
            f"{warning}: {format_list(names, 5)}."
            for warning, names in self._names_by_warning.items()
            if reports_missing_times or warning != MISSING_TIME_WARNING
        ]

    def _inspect_file(self, path: Path, name: str, index: int) -> TimedFile:
        try:
            with open_audio(path) as (reader, header):
                path_timestamp = self.clock.parse_path(make_absolute(path))
            start = self.clock.select_start(path_timestamp, header.start)
            if start is None:
                self._names_by_warning[MISSING_TIME_WARNING].append(name)
                return TimedFile(path, name, index)
            sample_count = reader.sample_count
            if sample_count is None:
                sample_count = round(read_audio_info(path).duration * reader.sample_rate)
        except UserError:  # it is raised again, and reported, when the file is processed
            return TimedFile(path, name, index)
        if path_timestamp and not _is_same_time(start, path_timestamp.time):
            self._names_by_warning[CONFLICTING_TIME_WARNING].append(name)
        path_template = path_timestamp.template if path_timestamp else _mask_file_counter(make_absolute(path))
        return TimedFile(
            path=path,
            name=name,
            index=index,
            start=start,
            path_template=DATE_DIRECTORY_PATTERN.sub("*", path_template),
            device=header.device,
            sample_rate=reader.sample_rate,
            channels=reader.channels,
            sample_count=sample_count,
            is_triggered=bool(header.skipped_intervals),
        )

    def _group_files(self) -> list[list[TimedFile]]:
        sequences = [[file] for file in self.files if not file.start]
        files_by_recorder = defaultdict(list)
        for file in self.files:
            if file.start:
                files_by_recorder[file.path_template, file.device].append(file)
        zone = self.clock.get_timezone()
        for files in files_by_recorder.values():
            if zone:
                self._localize_starts(files, zone)
            sequences += self._join_consecutive([file for file in files if file.start and not file.start.tzinfo])
            sequences += self._join_consecutive([file for file in files if file.start and file.start.tzinfo])
        return sorted(sequences, key=lambda sequence: sequence[0].index)

    def _localize_starts(self, files: list[TimedFile], zone: tzinfo) -> None:
        """Convert one recorder's start times to `zone`.

        A start in the hour that daylight saving repeats is resolved by the consecutive files before or after it.
        """
        candidates_by_file = [_list_start_candidates(file, zone) for file in files]
        certain_spans: list[_TimeSpan] = []
        ambiguous_spans: list[_TimeSpan] = []
        for file, candidates in zip(files, candidates_by_file, strict=True):
            spans = certain_spans if len(candidates) == 1 else ambiguous_spans
            spans.extend(_TimeSpan(to_timestamp(start), file.duration) for start in candidates)
        forward_starts = _find_chained_starts(certain_spans, ambiguous_spans)
        backward_starts = _find_chained_starts(
            [span.reverse() for span in certain_spans], [span.reverse() for span in ambiguous_spans]
        )

        def is_chained(start: datetime, duration: float) -> bool:
            span = _TimeSpan(to_timestamp(start), duration)
            return span.start in forward_starts or span.reverse().start in backward_starts

        for file, candidates in zip(files, candidates_by_file, strict=True):
            starts = [start for start in candidates if len(candidates) == 1 or is_chained(start, file.duration)]
            if len(starts) == 1:
                file.start = starts[0]
            else:
                warning = AMBIGUOUS_TIME_WARNING if candidates else NONEXISTENT_TIME_WARNING
                self._names_by_warning[warning].append(file.name)

    def _join_consecutive(self, files: list[TimedFile]) -> list[list[TimedFile]]:
        sequences: list[list[TimedFile]] = []
        for file in sorted(files, key=lambda file: file.start_timestamp):
            previous = sequences[-1][-1] if sequences else None
            if previous and self._is_continuation(previous, file):
                file.previous_index = previous.index
                file.sample_offset = previous.sample_offset + previous.sample_count
                sequences[-1].append(file)
                continue
            if previous and previous.start_timestamp + previous.duration - file.start_timestamp > TOLERANCE_SECONDS:
                self._names_by_warning[OVERLAP_WARNING].append(file.name)
            sequences.append([file])
        return sequences

    def _is_continuation(self, previous: TimedFile, file: TimedFile) -> bool:
        if previous.is_triggered or file.is_triggered:
            return False
        if (previous.sample_rate, previous.channels) != (file.sample_rate, file.channels):
            return False
        gap = abs(file.start_timestamp - previous.start_timestamp - previous.duration)
        # The second bound excludes clips that are too short for the resolution of their start times.
        return gap < self.clock.join_within and gap < min(previous.duration, file.duration) / 2


def _list_start_candidates(file: TimedFile, zone: tzinfo) -> list[datetime]:
    assert file.start
    return [file.start.astimezone(zone)] if file.start.tzinfo else resolve_local_time(file.start, zone)


def _find_chained_starts(certain_spans: list[_TimeSpan], ambiguous_spans: list[_TimeSpan]) -> set[float]:
    """Return the starts of ambiguous spans that follow a certain span through a chain of adjacent spans (±1 s)."""
    chain_ends = {round(start + duration) for start, duration in certain_spans}
    chained_starts = set()
    for start, duration in sorted(ambiguous_spans):
        if any(round(start) + error in chain_ends for error in (-1, 0, 1)):
            chained_starts.add(start)
            chain_ends.add(round(start + duration))
    return chained_starts


def _is_same_time(start: datetime, path_time: datetime) -> bool:
    """Compare wall-clock readings. If `start` states a time zone, `path_time` may be in any other."""
    difference = abs(to_wall_clock_seconds(start) - to_wall_clock_seconds(path_time))
    if start.tzinfo and difference < 86_400:
        difference = min(difference % UTC_OFFSET_STEP_SECONDS, -difference % UTC_OFFSET_STEP_SECONDS)
    return difference < TOLERANCE_SECONDS


def _mask_file_counter(path: Path) -> str:
    """Replace the recorder's file counter with "*". It is the stem's longest number, or the last such."""
    name = path.name
    if numbers := list(re.finditer(r"\d+", path.stem)):
        counter = max(reversed(numbers), key=lambda number: len(number[0]))
        name = f"{name[: counter.start()]}*{name[counter.end() :]}"
    return f"{path.parent.as_posix()}/{name}"
