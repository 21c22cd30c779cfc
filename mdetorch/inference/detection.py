"""The per-file task of batch detection: collecting events, and classifying the irregular ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from mdetorch.events import IRREGULAR, Event
from mdetorch.inference.files import FileAnalysis, FileConsumer
from mdetorch.io.audio import read_audio
from mdetorch.io.consecutive import TimedFile

if TYPE_CHECKING:
    from mdetorch.classifier.model import Classifier, Prediction

MAX_CLASSIFIED_SECONDS = 30.0  # only the start of a longer event is classified


@dataclass(frozen=True)
class DetectionResult:
    """The outcome for one recording.

    `status` is `skipped` if its label file is up to date, and `kept` if that file was edited. `message` explains
    `kept` and `failed`. With a classifier, `guesses` has a prediction for each `irregular` event and None for each
    other event. `start` is the recording's clock time, if known.
    """

    path: Path
    name: str
    status: Literal["detected", "skipped", "kept", "failed"] = "detected"
    events: Sequence[Event] = ()
    guesses: Sequence[Prediction | None] | None = None
    message: str = ""
    start: datetime | None = None


class Detections(NamedTuple):
    """The events of one file. With a classifier, `guesses` has a prediction, or None, for each event."""

    events: list[Event]
    guesses: list[Prediction | None] | None


def collect_events(file: TimedFile, analysis: FileAnalysis) -> list[Event]:
    """Return the events of `analysis`, sorted by onset."""
    return sorted(event for result in analysis.results for event in result.events)


@dataclass(frozen=True)
class DetectionTask:
    """A picklable `FileConsumer` that gets a file's events from `find_events`, and classifies the irregular ones."""

    find_events: FileConsumer[list[Event]]
    classifier: Classifier | None
    channel: int | None

    def __call__(self, file: TimedFile, analysis: FileAnalysis) -> Detections:
        events = self.find_events(file, analysis)
        if self.classifier is None:
            return Detections(events, guesses=None)
        return Detections(
            events, [_classify_event(self.classifier, file.path, self.channel, event) for event in events]
        )


def _classify_event(classifier: Classifier, path: Path, channel: int | None, event: Event) -> Prediction | None:
    if event.label != IRREGULAR:
        return None
    stop = min(event.offset, max(0, event.onset) + MAX_CLASSIFIED_SECONDS)
    samples = read_audio(path, classifier.sample_rate, channel, event.onset, stop)
    return classifier.classify(samples, classifier.sample_rate) if samples.size else None
