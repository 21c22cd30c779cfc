"""One named input of the service: its events, its health and its anomaly score."""

import math
import time
import warnings
from collections import Counter, deque
from typing import Any, NamedTuple

import numpy as np

from mdetorch.errors import UserError
from mdetorch.io.audio import get_channel_slice
from mdetorch.live.clips import ClipDirectory
from mdetorch.live.items import OUTAGE_REASONS, Chunk, EndOfInput, InputWarning, Notice, SignalLoss, is_interruption
from mdetorch.live.records import RecordHandler, create_record
from mdetorch.live.segment import ContinuousSegment
from mdetorch.monitor import Monitor
from mdetorch.monitor.stream import InferenceResult

SCORE_WINDOW_SECONDS = 60.0


class _NoveltySum(NamedTuple):
    position: float  # the input's `processed_seconds` when it was computed
    total: float
    frame_count: int


class LiveInput:
    """A monitor on one channel of a source, or on all of them if `channel` is None. Its records go to `report`.

    Only the service's thread modifies it. Other threads may read it.
    """

    def __init__(
        self,
        name: str,
        monitor: Monitor,
        channel: int | None,
        report: RecordHandler,
        clip_directory: ClipDirectory | None = None,
    ) -> None:
        self.name = name
        self.monitor = monitor
        self.channel = channel
        self.report = report
        self.clip_directory = clip_directory
        self.segment: ContinuousSegment | None = None
        self.is_up = False
        self.processed_seconds = 0.0
        self.event_counts: Counter[str] = Counter()  # of started events, by label
        self.loss_counts: Counter[str] = Counter()  # by reason
        self._outage: SignalLoss | None = None
        self._reported_warnings: set[str] = set()
        self._last_arrival_time = time.monotonic()
        self._novelty_sums: deque[_NoveltySum] = deque()

    @property
    def lag(self) -> float:
        """The seconds since the most recently processed audio arrived."""
        return time.monotonic() - self._last_arrival_time

    @property
    def score(self) -> float | None:
        """The mean anomaly score of the last minute of audio, or None if there is none."""
        sums = list(self._novelty_sums)
        if not sums:
            return None
        mean = sum(part.total for part in sums) / sum(part.frame_count for part in sums)
        return mean if math.isfinite(mean) else None

    @property
    def open_labels(self) -> list[str]:
        """The label of each event that has started and not ended."""
        segment = self.segment  # read once, as the service's thread may reset it
        return segment.open_labels if segment else []

    def accept_chunks(self, chunks: list[Chunk]) -> np.ndarray | None:
        """Return the samples [channel, sample] for `segment.stream` to process, or None if they are unusable."""
        try:
            channel_slice = get_channel_slice(self.channel, len(chunks[0].samples), "The audio")
            if self.segment is None:
                channel_count, sample_count = chunks[0].samples[channel_slice].shape
                if sample_count < channel_count and len(chunks) == 1:  # a new stream takes the longer axis as time
                    return None
                self.segment = self._create_segment(chunks[0].sample_rate)
        except UserError as error:
            self.handle_notice(SignalLoss("invalid", str(error)))
            return None
        if self._outage:
            self._report_status("resumed")
        samples = self.segment.append_chunks(chunks, channel_slice)
        self.is_up = True
        self._outage = None
        self._last_arrival_time = chunks[-1].arrival_time
        self.processed_seconds = self.segment.start_position + self.segment.duration
        return samples

    def report_result(self, result: InferenceResult, is_final: bool = False) -> None:
        """Update the score and report the events from a result of `segment.stream`."""
        assert self.segment
        frame_count = len(result.novelty)
        if frame_count:
            self._novelty_sums.append(_NoveltySum(self.processed_seconds, float(result.novelty.sum()), frame_count))
            while self._novelty_sums[0].position <= self.processed_seconds - SCORE_WINDOW_SECONDS:
                self._novelty_sums.popleft()
        if frame_count or result.events or is_final:
            for record in self.segment.generate_records(result.events, is_final):
                if record["type"] == "start":
                    self.event_counts[record["label"]] += 1
                self.report(record)

    def handle_notice(self, notice: Notice) -> None:
        """Report `notice`. If it is an interruption, first finalize the open events and end the segment."""
        if self.segment and is_interruption(notice):
            self.report_result(self.segment.stream.process_chunk(np.zeros(0), is_last=True), is_final=True)
            self.segment = None
        if isinstance(notice, InputWarning):
            self._report_status("warning", message=notice.message)
        elif isinstance(notice, SignalLoss):
            self._report_loss(notice)
        elif isinstance(notice, EndOfInput):
            self.is_up = False
            # If a single unnamed input is invalid, the command fails with that error and writes no record.
            if notice.failure and (self.name or notice.failure.reason != "invalid"):
                self._report_loss(notice.failure)

    def report_heartbeat(self) -> None:
        score = self.score
        self._report_status(
            "heartbeat",
            heard=round(self.processed_seconds, 3),
            open=self.open_labels,
            up=self.is_up,
            lag=round(self.lag, 3),
            score=None if score is None else round(score, 4),
        )

    def _create_segment(self, sample_rate: int) -> ContinuousSegment:
        """Create a segment, and report each new warning of the monitor, such as a low sample rate, as a record."""
        with warnings.catch_warnings(record=True) as caught_warnings:
            segment = ContinuousSegment(
                self.name, self.monitor, sample_rate, self.processed_seconds, self.clip_directory
            )
        for message in {str(warning.message) for warning in caught_warnings} - self._reported_warnings:
            self._reported_warnings.add(message)
            self.handle_notice(InputWarning(message))
        return segment

    def _report_loss(self, loss: SignalLoss) -> None:
        """Report `loss`, unless it is the current outage again, as when reconnecting keeps failing the same way."""
        if loss != self._outage:
            self.loss_counts[loss.reason] += 1
            self._report_status("lost", **{key: value for key, value in loss._asdict().items() if value is not None})
        if loss.reason in OUTAGE_REASONS:
            self.is_up = False
            self._outage = loss
            self._novelty_sums.clear()

    def _report_status(self, record_type: str, **fields: Any) -> None:
        self.report(create_record(record_type, self.name, **fields))
