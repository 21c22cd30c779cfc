"""Saving the audio around irregular events, up to a disk quota."""

import io
from collections import deque
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile

from mdetorch.errors import UserError
from mdetorch.io.atomic import write_bytes

MARGIN_SECONDS = 2.0
MAX_EVENT_SECONDS = 30.0  # only the start of a longer event is saved


class ClipResult(NamedTuple):
    """The onset of a clip's event, and the fields of its "clip" record."""

    onset: float
    fields: dict[str, Any]


class _PendingClip(NamedTuple):
    stem: str
    stop: float  # seconds


class ClipDirectory:
    """A directory whose clips are never deleted or replaced. At `max_bytes`, saving stops until some are moved out."""

    def __init__(self, path: Path, max_bytes: float) -> None:
        path.mkdir(parents=True, exist_ok=True)
        self.path = path
        self.max_bytes = max_bytes

    def save_clip(self, stem: str, samples: np.ndarray, sample_rate: int) -> dict[str, Any]:
        """Save `samples` [channel, sample] as 16-bit WAV. Return the record's "path", or None and an "error"."""
        buffer = io.BytesIO()
        soundfile.write(buffer, samples.T, sample_rate, "PCM_16", format="WAV")
        content = buffer.getvalue()
        try:
            used_bytes = sum(clip.stat().st_size for clip in self.path.glob("irregular_*.wav"))
            if used_bytes + len(content) > self.max_bytes:
                return {"path": None, "error": f"the clips in {self.path} have reached {self.max_bytes / 1e6:g} MB"}
            path = self._find_unused_path(stem)
            write_bytes(path, content)
        except (OSError, UserError) as error:  # a full disk must not stop the service
            return {"path": None, "error": str(error)}
        return {"path": str(path)}

    def _find_unused_path(self, stem: str) -> Path:
        path = self.path / f"{stem}.wav"
        copy_number = 1
        while path.exists():
            copy_number += 1
            path = self.path / f"{stem}-{copy_number}.wav"
        return path


class ClipRecorder:
    """Buffers as much of a continuous segment as a clip may still need. Times are in seconds from its start.

    `max_latency` is the longest time from an event's onset to the call of `start_clip`.
    """

    def __init__(self, directory: ClipDirectory, input_name: str, sample_rate: int, max_latency: float) -> None:
        self.directory = directory
        self.input_name = input_name
        self.sample_rate = sample_rate
        self.max_latency = max_latency
        self._chunks: deque[np.ndarray] = deque()
        self._start_sample = 0  # of `_chunks`
        self._stop_sample = 0
        self._pending_by_onset: dict[float, _PendingClip] = {}

    def append_samples(self, samples: np.ndarray) -> None:
        """Buffer `samples` [channel, sample], and discard the audio that no clip can include any more."""
        earliest_onset = min([self._stop_sample / self.sample_rate - self.max_latency, *self._pending_by_onset])
        first_needed_sample = (earliest_onset - MARGIN_SECONDS) * self.sample_rate
        while self._chunks and self._start_sample + self._chunks[0].shape[1] <= first_needed_sample:
            self._start_sample += self._chunks.popleft().shape[1]
        self._chunks.append(samples)
        self._stop_sample += samples.shape[1]

    def start_clip(self, onset: float, time: datetime) -> None:
        """Start the clip of the event at `onset`. Its file is named after the input and the wall-clock `time`."""
        timestamp = f"{time:%Y%m%dT%H%M%S}_{time.microsecond // 1000:03}{'Z' if time.tzinfo else ''}"
        stem = "_".join(filter(None, ["irregular", self.input_name, timestamp]))
        self._pending_by_onset[onset] = _PendingClip(stem, onset + MAX_EVENT_SECONDS)

    def end_clip(self, onset: float, offset: float) -> None:
        """Set the offset of the event at `onset`, unless its clip has already been saved."""
        if clip := self._pending_by_onset.get(onset):
            self._pending_by_onset[onset] = clip._replace(stop=min(clip.stop, offset + MARGIN_SECONDS))

    def save_completed_clips(self, is_final: bool = False) -> Iterator[ClipResult]:
        """Save each pending clip whose audio is complete, or all of them if the segment has ended."""
        for onset, clip in list(self._pending_by_onset.items()):
            if is_final or clip.stop * self.sample_rate <= self._stop_sample:
                del self._pending_by_onset[onset]
                start_index = self._to_buffer_index(onset - MARGIN_SECONDS)
                stop_index = self._to_buffer_index(clip.stop)
                samples = np.concatenate(self._chunks, 1)[:, start_index:stop_index]
                yield ClipResult(onset, self.directory.save_clip(clip.stem, samples, self.sample_rate))

    def _to_buffer_index(self, seconds: float) -> int:
        return max(0, round(seconds * self.sample_rate) - self._start_sample)
