"""A monitor's data set: recordings with their labelled events."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from mdetorch.events import Event
from mdetorch.io.labels.annotations import EMPTY_FORMAT
from mdetorch.io.text import format_count, format_list


@dataclass(frozen=True)
class Recording:
    """An audio file and its labels. Times are in seconds.

    Attributes:
        path: Absolute path of the audio file.
        name: Path relative to the data directory, with forward slashes.
        duration: Length in seconds.
        sample_rate: Sample rate in Hz.
        events: Sorted events inside the recording. Events of the same class do not overlap.
        point_labels: Events of zero duration.
        weak_labels: Intervals in which a class occurs at an unknown time.

    The time around point labels and inside weak labels that no event covers is added to `events` as `ignore`, unless
    the recording was read with `find_recordings(for_localization=True)`.
    """

    path: Path
    name: str
    duration: float
    sample_rate: int
    events: list[Event]
    point_labels: Sequence[Event] = ()
    weak_labels: Sequence[Event] = ()


class ExcludedRecording(NamedTuple):
    """A recording that was found but is not part of the corpus."""

    name: str
    reason: str


@dataclass(frozen=True)
class Corpus:
    """The result of `find_recordings`.

    Attributes:
        recordings: The usable recordings.
        excluded: The recordings that were excluded, each with the reason.
        notes: Messages about skipped files and adjusted labels.
        has_labels: Whether any label file was found.
        format_counts: Number of label files per format description, most frequent first.
    """

    recordings: list[Recording]
    excluded: list[ExcludedRecording]
    notes: list[str]
    has_labels: bool
    format_counts: Mapping[str, int] = field(default_factory=dict)

    def format_summary(self) -> str:
        """Return a multi-line report of the total duration, label formats, classes, exclusions and notes."""
        lines = [self._format_totals()]
        if self.format_counts:
            format_lines = [_describe_format(format, count) for format, count in self.format_counts.items()]
            lines.append(format_list(format_lines, separator="\n"))
        lines += self._format_class_table()
        lines += self._format_exclusions()
        return "\n".join(lines + self.notes)

    def _format_totals(self) -> str:
        minutes = sum(recording.duration for recording in self.recordings) / 60
        sample_rates = sorted({recording.sample_rate for recording in self.recordings})
        rate_list = format_list([f"{sample_rate:,}" for sample_rate in sample_rates])
        return f"{format_count(len(self.recordings), 'recording')}, {minutes:,.1f} minutes, at {rate_list} Hz"

    def _format_class_table(self) -> list[str]:
        durations_by_label: defaultdict[str, list[float]] = defaultdict(list)
        for recording in self.recordings:
            for event in recording.events:
                durations_by_label[event.label].append(event.duration)
        if not durations_by_label:
            return []
        width = max(len("label"), *map(len, durations_by_label))
        lines = [f"  {'label':{width}}  events  seconds"]
        for label, durations in sorted(durations_by_label.items()):
            lines.append(f"  {label:{width}}  {len(durations):6,}  {sum(durations):7,.1f}")
        return lines

    def _format_exclusions(self) -> list[str]:
        names_by_reason: defaultdict[str, list[str]] = defaultdict(list)
        for recording in self.excluded:
            names_by_reason[recording.reason].append(recording.name)
        return [f"Excluded ({reason}): {format_list(names, 30)}" for reason, names in names_by_reason.items()]


def _describe_format(format: str, file_count: int) -> str:
    files = format_count(file_count, "label file")
    if format == EMPTY_FORMAT:
        return f"{files} {'has' if file_count == 1 else 'have'} no events"
    return f"Format of {files}: {format}"
