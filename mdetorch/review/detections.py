"""One model's detections in all recordings, as a structured array that grows while the page is in use."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mdetorch.events import IRREGULAR, Event
from mdetorch.inference.audio import analyze_audio
from mdetorch.review.decisions import UNDECIDED
from mdetorch.review.embeddings import SpanEmbedder
from mdetorch.review.recordings import AudioSource
from mdetorch.review.spans import TICKS_PER_SECOND, get_times, to_spans

if TYPE_CHECKING:
    from mdetorch.monitor import Monitor

ROW_DTYPE = np.dtype(
    [
        ("recording", int),  # index into the session's sources
        ("span", np.int64, 2),  # onset and offset, in ticks
        ("score", float),
        ("novelty", float),  # mean over the detection's frames
        ("random_key", float),  # sort key of the random order
        ("label", object),  # the model's label
        ("reason", object),
        ("assigned_label", object),  # the user's label, or UNDECIDED
        ("embedding", object),  # a float16 vector, for `irregular` detections only
    ]
)


class DetectionBlock(NamedTuple):
    """The rows of the events that ended in one block of audio, and the seconds of audio that the block finalized."""

    rows: np.ndarray
    seconds: float


class DetectionTable:
    """An append-only array of `ROW_DTYPE`, in which each row keeps its index, and the status of the job that fills it.

    The rows of one recording must be appended consecutively.
    """

    def __init__(self) -> None:
        self.is_running = False
        self.processed_seconds = 0.0
        self.errors: list[str] = []
        self._buffer = np.zeros(0, ROW_DTYPE)
        self._row_count = 0
        self._recording_slices: dict[int, slice] = {}

    @property
    def rows(self) -> np.ndarray:
        """A writable view of all rows."""
        return self._buffer[: self._row_count]

    def get_recording_rows(self, recording: int) -> np.ndarray:
        """Return a writable view of the rows of the recording with this index."""
        return self._buffer[self._recording_slices.get(recording, slice(0))]

    def append_rows(self, recording: int, rows: np.ndarray) -> None:
        start = self._row_count
        stop = start + len(rows)
        if stop > len(self._buffer):
            self._buffer = np.concatenate([self._buffer, np.zeros(stop, ROW_DTYPE)])
        self._buffer[start:stop] = rows
        self._buffer["recording"][start:stop] = recording
        self._row_count = stop
        previous_slice = self._recording_slices.get(recording, slice(start, start))
        self._recording_slices[recording] = slice(previous_slice.start, stop)


def detect_in_blocks(monitor: Monitor, source: AudioSource) -> Iterator[DetectionBlock]:
    """Run `monitor` on one recording, and yield its detections block by block, with novelty and embeddings."""
    embedder = SpanEmbedder(monitor.design.bands)
    novelty = np.zeros(math.ceil(source.duration / monitor.hop_seconds) + 1, np.float32)
    frame_count = 0
    for result in analyze_audio(monitor, source.path, channel=source.channel):
        # A recorder may have appended to the file since its duration was read. That audio is dropped.
        block_novelty = novelty[frame_count : frame_count + len(result.novelty)]
        block_novelty[:] = result.novelty[: len(block_novelty)].numpy()
        frame_count += len(block_novelty)
        rows = create_rows([event for event in result.events if event.onset < source.duration], source.name)

        times = rows["span"] / TICKS_PER_SECOND
        frame_ranges = (times / monitor.hop_seconds).astype(int).clip(0, max(0, frame_count - 1))
        rows["novelty"] = [novelty[first : last + 1].mean() for first, last in frame_ranges]
        irregular_indices = np.flatnonzero(rows["label"] == IRREGULAR)
        embeddings = embedder.compute_embeddings(source, times[irregular_indices])
        for index, embedding in zip(irregular_indices, embeddings, strict=True):
            rows["embedding"][index] = embedding.astype(np.float16)
        yield DetectionBlock(rows, len(block_novelty) * monitor.hop_seconds)


def create_rows(events: Sequence[Event], recording_name: str) -> np.ndarray:
    """Return an undecided row for each event.

    A decision is identified by its times, so the onsets of events with equal times are moved one tick apart.
    """
    rows = np.zeros(len(events), ROW_DTYPE)
    rows["span"] = to_spans(events)
    duplicate_counts: Counter[tuple[float, float]] = Counter()
    for span, times in zip(rows["span"], map(get_times, events), strict=True):
        span[0] += duplicate_counts[times]
        duplicate_counts[times] += 1
    rows["score"] = [event.score for event in events]
    rows["label"] = [event.label for event in events]
    rows["reason"] = [event.reason for event in events]
    rows["assigned_label"] = UNDECIDED
    rows["random_key"] = [_compute_random_key(event, recording_name) for event in events]
    return rows


def _compute_random_key(event: Event, recording_name: str) -> int:
    """Hash the detection, so that the random order is the same in every session."""
    identity = ascii((recording_name, round(event.onset, 3), event.label))
    return int.from_bytes(hashlib.sha256(identity.encode()).digest()[:6])
