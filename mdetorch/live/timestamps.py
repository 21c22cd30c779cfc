"""Mapping positions in a live stream to wall-clock time."""

import math
import time
from datetime import UTC, datetime

from mdetorch.live.items import Chunk, Item, SampleLocation, SignalLoss

DRIFT_WINDOW_SECONDS = 2.0
MIN_GAP_SECONDS = 1.0  # a smaller lag is attributed to the sound card's drift
HOLD_WINDOW_SECONDS = 1.0
MIN_CATCH_UP_SECONDS = 0.25  # by which the lag must fall in a hold window for the hold to be extended
MAX_HOLD_SECONDS = 5.0  # of wall-clock time
MAX_HELD_AUDIO_SECONDS = 30.0


class ChunkTimestamper:
    """Assigns each chunk a wall-clock time: the origin, which is `time.monotonic` at position 0, plus its position.

    A sample count alone drifts by seconds a day. So after each window the origin is reset to the earliest one that
    any chunk implies, as that chunk was buffered least. Input that is faster than real time, such as a file in a
    pipe, keeps the times of its samples.

    A late chunk was either delayed, in which case a backlog follows, or it comes after a gap. Late chunks are held
    until the two cases can be distinguished.
    """

    def __init__(self) -> None:
        self._position = 0.0  # seconds of audio received
        self._origin = -math.inf
        self._lag_tolerance = 0.0
        self._held_chunks: list[Chunk] = []
        self._held_position = 0.0  # of the first held chunk
        self._window_start_time = 0.0
        self._window_start_position = 0.0
        self._window_start_origin = math.inf
        self._min_origin = math.inf  # within the window

    def push(self, chunk: Chunk) -> list[Item]:
        """Add `chunk`, and return the chunks whose time is now known, preceded by any gap."""
        ready_items = self.release_expired(chunk.arrival_time)
        self._position += chunk.duration
        implied_origin = chunk.arrival_time - self._position  # assuming that this chunk was not delayed
        is_late = implied_origin - self._origin >= self._lag_tolerance
        if not is_late:
            self._correct_drift(chunk.arrival_time)
        elif not self._held_chunks:
            self._start_window(chunk.arrival_time, implied_origin)
        self._held_chunks.append(chunk)
        self._min_origin = min(self._min_origin, implied_origin)
        if not is_late:
            ready_items += self._release_chunks()
        elif self._position - self._held_position >= MAX_HELD_AUDIO_SECONDS:
            ready_items += self._resynchronize()
        return ready_items

    def release_expired(self, now: float) -> list[Item]:
        """Return the held chunks if, at monotonic time `now`, the input has stopped catching up."""
        if not self._held_chunks or now - self._window_start_time < HOLD_WINDOW_SECONDS:
            return []
        is_catching_up = self._min_origin < self._window_start_origin - MIN_CATCH_UP_SECONDS
        if is_catching_up and now - self._held_chunks[0].arrival_time < MAX_HOLD_SECONDS:
            self._start_window(now, self._min_origin)
            return []
        return self._resynchronize()

    def flush(self) -> list[Item]:
        """Return the held chunks at an interruption. The next chunk resets the origin, however short the pause."""
        ready_items = self._resynchronize() if self._held_chunks else []
        self._lag_tolerance = 0.0
        return ready_items

    def _start_window(self, now: float, origin: float) -> None:
        self._window_start_time = now
        self._window_start_position = self._position
        self._window_start_origin = origin
        self._min_origin = origin

    def _correct_drift(self, now: float) -> None:
        elapsed_seconds = now - self._window_start_time
        if elapsed_seconds < DRIFT_WINDOW_SECONDS:
            return
        is_faster_than_real_time = self._position - self._window_start_position >= elapsed_seconds + MIN_GAP_SECONDS
        if not is_faster_than_real_time and self._min_origin - self._origin < MIN_GAP_SECONDS:
            self._origin = self._min_origin
        self._start_window(now, math.inf)

    def _resynchronize(self) -> list[Item]:
        gap_seconds = self._min_origin - self._origin
        self._origin = self._min_origin
        if MIN_GAP_SECONDS <= gap_seconds < math.inf:
            return [SignalLoss("gap", seconds=round(gap_seconds, 3)), *self._release_chunks()]
        return self._release_chunks()

    def _release_chunks(self) -> list[Item]:
        timestamp = time.time() - time.monotonic() + self._origin + self._held_position
        ready_items: list[Item] = []
        for chunk in self._held_chunks:
            ready_items.append(chunk._replace(location=SampleLocation(datetime.fromtimestamp(timestamp, UTC))))
            timestamp += chunk.duration
        self._held_chunks = []
        self._held_position = self._position
        self._lag_tolerance = MIN_GAP_SECONDS
        return ready_items
