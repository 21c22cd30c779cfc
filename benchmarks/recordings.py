"""Labelled recordings on disk: an audio file with an Audacity label file beside it. Independent of mdetorch."""

import math
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from benchmarks import BenchmarkError

BACKGROUND = "background"
IGNORE = "ignore"
IRREGULAR = "irregular"
AUDIO_SUFFIXES = (".flac", ".ogg", ".wav")
OFFSET_TOLERANCE_SECONDS = 0.05  # by which an event may exceed the end of its recording


class Event(NamedTuple):
    """A labelled interval, in seconds."""

    onset: float
    offset: float
    label: str


class Recording(NamedTuple):
    """An audio file with its `duration` in seconds and its reference `events`."""

    path: Path
    duration: float
    events: list[Event]

    @property
    def is_anomalous(self) -> bool:
        return any(event.label == IRREGULAR for event in self.events)


def read_events(path: Path, duration: float = math.inf) -> list[Event]:
    """Read an Audacity label file, omitting background. Every event must lie within `duration` seconds."""
    if not path.is_file():
        raise BenchmarkError(f"The label file {path} does not exist. A recording without events needs an empty one.")
    events = []
    for line_number, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), 1):
        try:
            onset, offset, label = line.split("\t")
            event = Event(float(onset), float(offset), label)
        except ValueError:
            raise BenchmarkError(f"{path}:{line_number}: expected onset, offset and label, but got {line!r}.") from None
        if not 0 <= event.onset <= event.offset <= duration + OFFSET_TOLERANCE_SECONDS:
            raise BenchmarkError(f"{path}:{line_number}: {onset} to {offset} s is reversed or outside the recording.")
        if label != BACKGROUND:
            events.append(event)
    return events


def write_events(path: Path, events: Iterable[Event]) -> None:
    path.write_text("".join(f"{onset:.6f}\t{offset:.6f}\t{label}\n" for onset, offset, label in events), "utf-8")


def read_split(directory: Path) -> list[Recording]:
    """Return the recordings in `directory`, sorted by name."""
    recordings = []
    for path in sorted(directory.glob("*")):
        if path.suffix in AUDIO_SUFFIXES:
            duration = soundfile.info(path).duration
            recordings.append(Recording(path, duration, read_events(path.with_suffix(".txt"), duration)))
    if not recordings:
        raise BenchmarkError(f"{directory} has no audio files ({', '.join(AUDIO_SUFFIXES)}).")
    return recordings


def link_split(recordings: Iterable[Recording], directory: Path) -> Path:
    """Fill `directory` with a symbolic link and a label file for each recording, and return it."""
    directory.mkdir(parents=True, exist_ok=True)
    for recording in recordings:
        link = directory / recording.path.name
        link.symlink_to(recording.path.resolve())
        write_events(link.with_suffix(".txt"), recording.events)
    return directory


def read_mono(path: Path) -> tuple[np.ndarray, int]:
    """Return the float32 mean of the channels of `path`, and its sample rate."""
    samples, sample_rate = soundfile.read(path, dtype="float32", always_2d=True)
    return samples.mean(1), sample_rate


def list_classes(recordings: Iterable[Recording]) -> list[str]:
    """Return the sorted labels of `recordings`, without `ignore` and `irregular`."""
    return sorted({event.label for recording in recordings for event in recording.events} - {IGNORE, IRREGULAR})


def replace_labels(recordings: Sequence[Recording], old_labels: Collection[str], new_label: str) -> list[Recording]:
    """Return `recordings` with `new_label` on every event that has one of `old_labels`."""

    def relabel_event(event: Event) -> Event:
        return event._replace(label=new_label) if event.label in old_labels else event

    return [recording._replace(events=list(map(relabel_event, recording.events))) for recording in recordings]
