"""Runs a monitor over recordings once, and keeps all of its events but only a bounded summary of its scores."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mdetorch.evaluation.score_histogram import ScoreHistogram
from mdetorch.evaluation.score_trace import ScoreTrace
from mdetorch.evaluation.tracks import TICKS_PER_SECOND, EventTracks
from mdetorch.events import BACKGROUND, Event
from mdetorch.inference.audio import analyze_audio
from mdetorch.inference.files import FileAnalysis
from mdetorch.inference.triggered import SkippedResult
from mdetorch.io.corpus import Recording
from mdetorch.monitor.stream import InferenceResult

if TYPE_CHECKING:
    from mdetorch.monitor import Monitor

EXCERPT_FRAMES = 1000  # in frames, because a monitor's hop follows the time scale of its sounds
MAX_EXCERPT_SECONDS = 20.0
EXCERPTS_PER_RANKING = 2


class Activity(NamedTuple):
    """A sort key for an excerpt: its distinct event classes, then its evaluated frames plus those with an event."""

    class_count: int
    weighted_frame_count: int


@dataclass(frozen=True, eq=False)
class Excerpt:
    """Consecutive frames of one recording: their `times` [frame], `scores` [label, frame] and `anomaly_scores` [frame].

    `error_frame_count` counts the frames with a wrong label or, without a reference, those flagged irregular.
    """

    recording_index: int
    times: np.ndarray
    scores: np.ndarray
    anomaly_scores: np.ndarray
    peak_anomaly_score: float
    activity: Activity
    error_frame_count: int


class RankedExcerpts(NamedTuple):
    """The excerpts with the most errors and, among the others, those with the most `Activity`."""

    most_errors: list[Excerpt]
    most_active: list[Excerpt]


class AnomalyScoreSummary(NamedTuple):
    """The anomaly `threshold`, the `trace` of the evaluated frames' anomaly scores, and the highest one's excerpt."""

    threshold: float
    trace: ScoreTrace = ScoreTrace()
    peak_excerpt: Excerpt | None = None

    def append_excerpt(self, excerpt: Excerpt, evaluated_scores: np.ndarray) -> AnomalyScoreSummary:
        """Return a new summary that includes `excerpt`, whose evaluated frames have `evaluated_scores`."""
        peak_excerpt = max(self.peak_excerpt or excerpt, excerpt, key=attrgetter("peak_anomaly_score"))
        return AnomalyScoreSummary(self.threshold, self.trace.append_scores(evaluated_scores), peak_excerpt)


@dataclass
class RunningMean:
    """The mean of all scores added so far, which is NaN without any."""

    total: float = 0.0
    count: int = 0

    @property
    def value(self) -> float:
        return self.total / self.count if self.count else np.nan

    def add_scores(self, scores: np.ndarray) -> None:
        self.total += float(scores.sum(dtype=float))
        self.count += len(scores)


class FileScore(NamedTuple):
    """A recording's mean anomaly score over all of its frames, as `summary` gives it, and over the evaluated ones."""

    all_frames: RunningMean
    evaluated_frames: RunningMean


class _FrameBlock(NamedTuple):
    scores: np.ndarray
    anomaly_scores: np.ndarray


class ResultCollector:
    """Accumulates a monitor's results, one recording at a time.

    Without `labelled`, the recordings have no reference and `histogram` stays empty. `explain` gives each irregular
    event its reason. `anomalies` is None for a monitor that detects none, and metrics and reports go by that.
    `recording_ends` has the cumulative number of evaluated frames after each recording.
    """

    def __init__(self, monitor: Monitor, channel: int | None, *, labelled: bool, explain: bool = True) -> None:
        self.monitor = monitor
        self.channel = channel
        self.labelled = labelled
        self.explain = explain
        self.labels = list(monitor.label_set.labels)
        self.recordings: list[Recording] = []
        self.detections: list[list[Event]] = []
        self.recording_ends: list[int] = []
        self.file_scores: list[FileScore] = []
        self.histogram = ScoreHistogram(len(self.labels))
        self.excerpts: list[Excerpt] = []
        self.anomalies = AnomalyScoreSummary(monitor.threshold) if monitor.detects_anomalies else None
        self._event_label_mask = np.array([label != BACKGROUND for label in self.labels])
        self._event_class_mask = np.isin(self.labels, monitor.label_set.event_classes)

    def add_recording(self, recording: Recording, analysis: FileAnalysis | None = None) -> list[Event]:
        """Collect the results in `analysis`, or else run the monitor, and return the recording's events by onset.

        If reading the audio fails, the recording is left out of the events, excerpts and anomaly scores.
        """
        reference = EventTracks([recording], [[]])
        if analysis is None:
            results = analyze_audio(self.monitor, recording.path, channel=self.channel, explain=self.explain)
            analysis = FileAnalysis(self.monitor.first_time, results)
        is_fully_ignored = reference.ignored and not reference.evaluated
        hop_seconds = self.monitor.hop_seconds
        block_size = max(1, min(EXCERPT_FRAMES, round(MAX_EXCERPT_SECONDS / hop_seconds)))

        events: list[Event] = []
        excerpts = self.excerpts
        anomalies = self.anomalies
        frame_count = self.recording_ends[-1] if self.recording_ends else 0
        file_score = FileScore(RunningMean(), RunningMean())
        results = _accumulate_scores([] if is_fully_ignored else analysis.results, file_score.all_frames)
        blocks = _split_into_blocks(results, block_size, events)
        for block_index, block in enumerate(blocks):
            frame_indices = block_index * block_size + np.arange(len(block.anomaly_scores))
            times = analysis.first_time + hop_seconds * frame_indices
            evaluated_indices = np.flatnonzero(reference.evaluated.contains(_to_ticks(times)))
            if not len(evaluated_indices):
                continue
            excerpt = self._evaluate_block(block, times, evaluated_indices, reference)
            ranked = _rank_excerpts([*excerpts, excerpt])
            excerpts = [*ranked.most_errors, *ranked.most_active]
            frame_count += len(evaluated_indices)
            file_score.evaluated_frames.add_scores(block.anomaly_scores[evaluated_indices])
            if anomalies is not None:
                anomalies = anomalies.append_excerpt(excerpt, block.anomaly_scores[evaluated_indices])

        events.sort()
        self.excerpts = excerpts
        self.anomalies = anomalies
        self.recording_ends.append(frame_count)
        self.file_scores.append(file_score)
        self.recordings.append(recording)
        self.detections.append(events)
        return events

    def select_excerpts(self) -> RankedExcerpts:
        """Rank the retained excerpts. `most_active` omits any that is at most a tenth as long as the longest."""
        ranked = _rank_excerpts(self.excerpts)
        min_length = max((len(excerpt.times) for excerpt in self.excerpts), default=0) / 10
        most_active = [excerpt for excerpt in ranked.most_active if len(excerpt.times) > min_length]
        return RankedExcerpts(ranked.most_errors, most_active)

    def build_tracks(self) -> EventTracks:
        """Return the tracks of all recordings that have been added."""
        return EventTracks(self.recordings, self.detections, self.labels)

    def _evaluate_block(
        self, block: _FrameBlock, times: np.ndarray, evaluated_indices: np.ndarray, reference: EventTracks
    ) -> Excerpt:
        """Add the block's evaluated frames to `histogram`, and return the excerpt that spans them."""
        scores = block.scores[:, evaluated_indices]
        detected_mask = scores > 0
        if self.labelled:
            present_mask = self._compute_reference_mask(reference, times[evaluated_indices])
            self.histogram.add_frames(scores, present_mask)
            error_mask = (detected_mask != present_mask)[self._event_label_mask].any(0)
        else:
            present_mask = detected_mask
            error_mask = detected_mask[self.monitor.label_set.irregular_index]
        class_mask = present_mask[self._event_class_mask]
        frames = slice(evaluated_indices[0], evaluated_indices[-1] + 1)
        return Excerpt(
            recording_index=len(self.recordings),
            times=times[frames],
            scores=block.scores[:, frames].copy(),
            anomaly_scores=block.anomaly_scores[frames].copy(),
            peak_anomaly_score=float(block.anomaly_scores[evaluated_indices].max()),
            activity=Activity(int(class_mask.any(1).sum()), int(class_mask.any(0).sum()) + len(evaluated_indices)),
            error_frame_count=int(error_mask.sum()),
        )

    def _compute_reference_mask(self, reference: EventTracks, times: np.ndarray) -> np.ndarray:
        """Return a mask [label, frame] of the labels that `reference` has at `times`."""
        ticks = _to_ticks(times)
        mask = np.zeros((len(self.labels), len(times)), bool)
        for label_index, label in enumerate(self.labels):
            if label in reference.reference:
                mask[label_index] = reference.reference[label].intervals.contains(ticks)
        return mask


def _to_ticks(times: np.ndarray) -> np.ndarray:
    return (times * TICKS_PER_SECOND).astype(np.int64)


def _rank_excerpts(excerpts: list[Excerpt]) -> RankedExcerpts:
    with_errors = [excerpt for excerpt in excerpts if excerpt.error_frame_count]
    most_errors = heapq.nlargest(EXCERPTS_PER_RANKING, with_errors, attrgetter("error_frame_count"))
    others = [excerpt for excerpt in excerpts if excerpt not in most_errors]
    return RankedExcerpts(most_errors, heapq.nlargest(EXCERPTS_PER_RANKING, others, attrgetter("activity")))


def _accumulate_scores(results: Iterable[InferenceResult], mean: RunningMean) -> Iterator[InferenceResult]:
    """Yield `results`, adding the anomaly scores of their recorded frames to `mean`."""
    for result in results:
        if not isinstance(result, SkippedResult):
            mean.add_scores(result.novelty.numpy())
        yield result


def _split_into_blocks(
    results: Iterable[InferenceResult], block_size: int, output_events: list[Event]
) -> Iterator[_FrameBlock]:
    """Yield the frames of `results` in blocks of `block_size`, the last possibly shorter.

    Their events are appended to `output_events`.
    """
    pending: _FrameBlock | None = None
    for result in results:
        output_events.extend(result.events)
        scores = result.scores.numpy()
        anomaly_scores = result.novelty.numpy()
        if pending is not None:
            scores = np.concatenate([pending.scores, scores], 1)
            anomaly_scores = np.concatenate([pending.anomaly_scores, anomaly_scores])
        complete_length = len(anomaly_scores) // block_size * block_size
        for start in range(0, complete_length, block_size):
            yield _FrameBlock(scores[:, start : start + block_size], anomaly_scores[start : start + block_size])
        pending = _FrameBlock(scores[:, complete_length:], anomaly_scores[complete_length:])
    if pending is not None and len(pending.anomaly_scores):
        yield pending
